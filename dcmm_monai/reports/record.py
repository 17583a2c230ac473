"""What a case page may say of its model's errors: no more than was measured."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from dcmm_monai.explain import Explanation
from dcmm_monai.files import read_json
from dcmm_monai.metrics.text import format_probability
from dcmm_monai.reports.page import counted
from dcmm_monai.reports.verdicts import verdict
from dcmm_monai.task import Label

_SCORED = {
    "test": "On {} held out for testing",
    "external": "On {} of other data",
    "cross-validation": "On {}, each scored by one fold that had not seen it",
    "validation": "No test case was scored. On {} that also chose the model, which flatters it",
    "calibration": "No test case was scored. On {} that also set the threshold, which flatters it",
}
_SHARES = {
    "sensitivity": "found {} of those with the finding",
    "specificity": "cleared {} of the others",
    "referred": "referred {} to a person",
    "missed": "cleared {} of those with the finding",
    "false_alarms": "raised a false alarm for {} of the others",
    "accuracy": "named the right class for {}",
    "coverage": "had {} within its interval",
}
_POOR_CALIBRATION = 0.1  # as an expected calibration error


class TrackRecord:
    """From the run's `metrics.json` or, for an ensemble, from its cross-validation's."""

    def __init__(self, why: Explanation) -> None:
        self.why, path = why, why.fold.bundle.root.parent / "metrics.json"
        self.metrics = why.fold.metrics if len(why.readings) == 1 else read_json(path) if path.is_file() else {}

    @cached_property
    def sections(self) -> Mapping[str, Any]:
        """Each label's metrics, by the kind of inference that gave this result."""
        same = self.why.fold.by_prototypes == (self.metrics.get("inference") == "prototypes")
        return (self.metrics if same else self.metrics.get("prototype_inference", {})).get("per_case", {})

    def entries(self, label: Label) -> dict[str, Any]:
        return {name: own for name, own in self.sections.get(label.name, {}).items() if own["value"] is not None}

    def is_weak(self, label: Label) -> bool:
        """Whether a constant answer did as well."""
        entries = self.entries(label)
        order = label.main_metrics if label in self.why.task.targets else ["mae" if label.ordinal else "accuracy"]
        metric = next((name for name in order if "constant" in entries.get(name, {}).get("baselines", {})), "")
        if not metric:
            return False
        baselines = {"constant": entries[metric]["baselines"]["constant"]}
        return verdict(metric, entries[metric] | {"baselines": baselines})[0] == "behind"

    def warnings(self, label: Label) -> list[str]:
        """Of a target. They stand also where the input is flagged."""
        entries, noun = self.entries(label), "rating" if label.ordinal else "answer"
        gap = entries.get("finding_ece", entries.get("ece", {})).get("value", 0)
        poor = gap > _POOR_CALIBRATION and self.why.calibrations[label.name].fitted
        return [f"When it was scored, this model did no better than a constant {noun}."] * self.is_weak(label) + [
            f"Do not take the probability at face value: when scored, it was off by {100 * gap:.0f} percentage "
            "points on average."
        ] * poor

    def errors(self, label: Label) -> str:
        """How often and how far the model was wrong. A flagged case gets no assurance."""
        entries, parts = self.entries(label), []
        if self.why.flags:
            return "This input is flagged, so the errors that were measured do not apply to it."
        if not entries:
            return "This run holds no figures on its errors."
        if label.ordinal and (mae := entries.get("mae")):
            unit = self.why.contrast_of(label).unit
            parts.append(f"was off by {mae['value']:.2f} {unit} on average" + _beside_constant(mae, "{:.2f}".format))
        shares = ["missed", "false_alarms", "referred"] if "referred" in entries else ["sensitivity", "specificity"]
        if label not in self.why.task.targets:
            shares = []
        for name in [*shares, "coverage", *["accuracy"] * (len(label.classes) > 2 or not shares)]:
            if own := entries.get(name):
                part = _SHARES[name].format(_percent(own["value"]))
                ends = own.get("interval") and " (95% interval {} to {})".format(*map(_percent, own["interval"]))
                parts.append(part + (_beside_constant(own, _percent) if name == "accuracy" else ends or ""))
        cases = counted(max(own["n"] for own in entries.values()), self.why.task.case_noun)
        listed = " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
        return f"{_SCORED[self.metrics['scored']].format(cases)}, it {listed}."


def _percent(share: float) -> str:
    return f"{share:.0%}" if share in (0, 1) else format_probability(share)


def _beside_constant(entry: Mapping[str, Any], spell: Any) -> str:
    constant = entry.get("baselines", {}).get("constant")
    return "" if constant is None else f" (a constant answer: {spell(constant)})"
