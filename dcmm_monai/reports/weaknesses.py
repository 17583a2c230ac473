"""What a reader of the report must be told first, found by the same checks for every model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dcmm_monai.metrics.measures import calibration_bins, stated_and_seen
from dcmm_monai.metrics.shortcuts import SOURCES
from dcmm_monai.metrics.text import counted, format_interval, format_probability, format_value, metric_name, plural
from dcmm_monai.reports.subgroups import Groups
from dcmm_monai.reports.verdicts import advantage, against_constant
from dcmm_monai.task import Label, Task
from dcmm_monai.task.numbers import COVERAGE

PLACES = {"outside_body": "outside the body", "on_border": "on the picture’s border"}
_COMPARABLE = ("auc", "finding_auc", "sensitivity", "mae")
_LEAST_FALL = 0.05  # of the metric's value on validation


@dataclass(frozen=True)
class Weakness:
    """`section` is the id of the part of the page that shows it."""

    headline: str
    detail: str
    section: str


def shortcut_weaknesses(shortcuts: Mapping[str, Any], learned: Mapping[str, Any]) -> Iterator[Weakness]:
    for entries, headline in (
        (shortcuts, "A shortcut gives the label away"),
        (learned, "In its training data, a shortcut gave the label away"),
    ):
        own = {name: entries[name]["value"] for name in SOURCES if entries.get(name, {}).get("alarming")}
        if found := " or from ".join(f"{SOURCES[name]} (AUC {auc:.2f})" for name, auc in own.items()):
            yield Weakness(
                headline, f"It can be told from {found}, so the model may not need the anatomy.", "shortcuts"
            )
    alarming = {name: entry for name, entry in shortcuts.items() if entry.get("alarming")}
    for name in [name for name in PLACES if name in alarming][:1]:
        share, area = alarming[name]["value"], alarming[name]["baselines"]["area"]
        detail = f"{share:.0%} of it does, and that is {area:.0%} of the picture."
        yield Weakness(f"Much of its evidence lies {PLACES[name]}", detail, "shortcuts")


def explanation_weaknesses(task: Task, per_case: Mapping[str, Any], maps: Mapping[str, Any]) -> Iterator[Weakness]:
    if weak := [label.caption for label in task.attributes if against_constant(label, per_case) == "behind"]:
        headline = f"On {len(weak)} of {counted(len(task.attributes), 'attribute')} it is no better than a constant"
        yield Weakness(headline, ", ".join(weak) + ".", "attributes")
    if failed := [label.caption for label in task.labels if maps.get(label.name, {}).get("verdict") == "failed"]:
        headline = f"{len(failed)} of {counted(len(maps), 'map')} failed the run’s test"
        yield Weakness(headline, f"Not shown on case pages: {', '.join(failed)}.", "explanations")


def broken_bounds(results: Mapping[str, Any], bounds: tuple[float, float] | None) -> Iterator[Weakness]:
    errors = {
        "missed": "clear at most {} of the findings",
        "false_alarms": "raise an alarm on at most {} of the others",
    }
    details = [
        f"They were set to {promise.format(format_value(metric, bound))}; here it is {_measured(metric, entry)}."
        for (metric, promise), bound in zip(errors.items(), bounds or (), strict=False)
        if ((entry := results.get(metric, {})).get("value") or 0) > bound
    ]
    if details:
        yield Weakness("The two thresholds do not keep their bounds here", " ".join(details), "finding")


def fall(
    label: Label, results: Mapping[str, Any], validation: Mapping[str, Any], section: str, folds: bool
) -> Iterator[Weakness]:
    """Main metrics that are worse than on validation by more than the chance of both samples.

    Validation has no intervals of its own, so its spread is that of these cases, scaled to its size.
    """
    details = []
    for metric in label.main_metrics:
        now, before = results.get(metric, {}), validation.get(metric, {})
        if metric in ("bias", "coverage") or not now.get("interval") or before.get("value") is None:
            continue
        chance = (now["interval"][1] - now["interval"][0]) / 2 * np.sqrt(1 + now["n"] / before["n"])
        if advantage(metric, before["value"] - now["value"]) > max(chance, _LEAST_FALL * before["value"]):
            values = (format_value(metric, entry["value"]) for entry in (before, now))
            details.append(f"{metric_name(metric)} went from {' to '.join(values)}.")
    if details:
        details += ["AUC, accuracy and MAE are the folds’ means."] * folds
        yield Weakness("It does worse here than on its validation cases", " ".join(details), section)


def poor_calibration(
    task: Task, label: Label, results: Mapping[str, Any], rows: pd.DataFrame, section: str
) -> Iterator[Weakness]:
    if not results.get(label.calibration_metric, {}).get("poor"):
        return
    stated, seen = stated_and_seen(rows)
    bins = pd.DataFrame({"stated": stated, "seen": seen}).groupby(calibration_bins(stated))
    worst = bins.get_group((bins["stated"].sum() - bins["seen"].sum()).abs().idxmax())
    what = f"were “{label.question_word}”" if label.question else "were right"
    detail = (
        f"Of the {counted(len(worst), task.case_noun)} to which it gave about "
        f"{format_probability(worst['stated'].mean()).lstrip('<>')}, {worst['seen'].mean():.0%} {what}. "
        "Do not take its probabilities at face value."
    )
    yield Weakness("Poor calibration", detail, section)


def weak_subgroups(metrics: Sequence[str], results: Mapping[str, Any], groups: Groups) -> Iterator[Weakness]:
    """The subgroup whose interval lies furthest on the wrong side of that of all cases, in the first metric with one.

    Specificity and accuracy are left out: they follow how common the finding is in a group.
    """
    for metric in (name for name in metrics if name in _COMPARABLE and results[name].get("interval")):
        worst = min(advantage(metric, end) for end in results[metric]["interval"])
        gaps = {
            (title, group.name): (worst - max(advantage(metric, end) for end in entry["interval"]), entry)
            for title, members in groups.items()
            for group in members
            if (entry := group.entries[metric]).get("interval")
        }
        for (title, name), (gap, entry) in sorted(gaps.items(), key=lambda item: -item[1][0])[:1]:
            if gap > 0:
                overall = format_value(metric, results[metric]["value"])
                own = f"{title} “{name[:60]}”: {metric_name(metric)} {_measured(metric, entry)}"
                detail = f"{own}, against {overall} over all cases."
                yield Weakness("It does much worse in one subgroup", detail, "subgroups")
                return


def lopsided_calls(task: Task, label: Label, results: Mapping[str, Any]) -> Iterator[Weakness]:
    cases = f"“{label.question_word}” {plural(task.case_noun)}"
    for metric, headline, detail in (
        ("sensitivity", "It misses most findings", f"Of the {cases} it finds"),
        ("specificity", "It raises a false alarm on most other cases", "Of them it clears"),
    ):
        if (value := results.get(metric, {}).get("value")) is not None and value < 0.5:
            yield Weakness(headline, f"{detail} {_measured(metric, results[metric])}.", "finding")


def narrow_intervals(results: Mapping[str, Any]) -> Iterator[Weakness]:
    if (results.get("coverage", {}).get("interval") or (1, 1))[1] < COVERAGE:
        detail = (
            f"They should hold {COVERAGE:.0%} of the references, and hold {_measured('coverage', results['coverage'])}."
        )
        yield Weakness("Its prediction intervals are too narrow", detail, "agreement")


def _measured(metric: str, entry: Mapping[str, Any]) -> str:
    interval = f" (95% interval {format_interval(metric, entry['interval'])})" if entry.get("interval") else ""
    return format_value(metric, entry["value"]) + interval
