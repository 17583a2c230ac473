"""Whether the model beats its baselines, from an entry of metrics.json."""

from collections.abc import Collection, Mapping
from typing import Any

from dcmm_monai.task import Label

_LOWER_IS_BETTER = ("mae", "ece", "brier", "missed", "false_alarms")
_NO_CONTEST = ("bias", "coverage", "referred")  # neither more nor less is better


def advantage(metric: str, difference: float) -> float:
    """The model's value minus a baseline's, signed so that more is better."""
    return -difference if any(name in metric for name in _LOWER_IS_BETTER) else difference


def is_matched(metric: str, value: float, baseline: float) -> bool:
    return metric not in _NO_CONTEST and advantage(metric, value - baseline) <= 0


def verdict(metric: str, entry: Mapping[str, Any], among: Collection[str] = ()) -> tuple[str, str]:
    """`behind`, `unproven` or `ahead`, and the baseline that decides it; two empty strings without a baseline.

    The model is ahead only if the paired interval of its gain over every trivial baseline, or over those `among`
    which to look, is clear of zero.
    """
    standings = []
    for name, value in entry.get("baselines", {}).items():
        if metric not in _NO_CONTEST and (name in among if among else name != "readers"):
            lead = advantage(metric, entry["value"] - value)
            proven = min(advantage(metric, end) for end in entry.get("gain", {}).get(name, [0])) > 0
            standings.append((0 if lead <= 0 else 2 if proven else 1, lead, name))
    if not standings:
        return "", ""
    standing, _, name = min(standings)
    return ("behind", "unproven", "ahead")[standing], name


def against_constant(label: Label, per_case: Mapping[str, Any]) -> str:
    """An attribute's standing against one answer for every case, by its mean error or its accuracy."""
    metric = label.agreement_metrics[0]
    return verdict(metric, per_case.get(label.name, {}).get(metric, {}), ["constant"])[0]
