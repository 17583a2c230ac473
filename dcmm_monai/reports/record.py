"""What a case page may say of its model's errors: no more than was measured."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from dcmm_monai.explain import Explanation, wording
from dcmm_monai.files import read_json
from dcmm_monai.metrics.text import counted, format_probability
from dcmm_monai.reports.verdicts import against_constant, verdict
from dcmm_monai.task import Label

_SCORED = {
    "test": "On {} held out for testing",
    "external": "On {} of other data",
    "cross-validation": "On {}, each scored by one fold that had not seen it",
    "validation": "No test case was scored, so this flatters. On {} that were also used to choose it",
    "calibration": "No test case was scored, so this flatters. On {} that were also used to set its threshold",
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
_POOR_CALIBRATION = 0.1  # the expected calibration error that counts as poor in a run that did not test it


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
        if label not in self.why.task.targets:
            return against_constant(label, self.sections) == "behind"
        metric = label.main_metrics[0]
        return verdict(metric, self.entries(label).get(metric, {}), ["constant"])[0] == "behind"

    def warnings(self, label: Label) -> list[str]:
        """Of a target. They stand also where the input is flagged."""
        calibration = self.entries(label).get(label.calibration_metric, {})
        poor = calibration.get("poor", calibration.get("value", 0) > _POOR_CALIBRATION)
        lines = ["When it was scored, this model did no better than a constant answer."] * self.is_weak(label)
        if poor and self.why.calibrations[label.name].fitted:
            gap = f"{100 * calibration['value']:.0f} percentage points"
            lines.append(f"Do not take the probability at face value: when scored, it was off by {gap} on average.")
        return lines

    def errors(self, label: Label) -> str:
        """How often and how far the model was wrong. A flagged case gets no assurance."""
        if self.why.flags:
            return "This input is flagged, so the errors that were measured do not apply to it."
        if not (entries := self.entries(label)):
            return "This run holds no figures on its errors."
        cases = counted(max(own["n"] for own in entries.values()), self.why.task.case_noun)
        return f"{_SCORED[self.metrics['scored']].format(cases)}, the model {self.figures(label)}."

    def figures(self, label: Label) -> str:
        """Such as "was off by 0.43 points on average"; empty where `errors` has none."""
        entries, parts = {} if self.why.flags else self.entries(label), []
        if label.ordinal and (mae := entries.get("mae")):
            unit = label.error_unit
            parts.append(f"was off by {mae['value']:.2f} {unit} on average" + _beside_constant(mae, "{:.2f}".format))
        shares = ["missed", "false_alarms", "referred"] if "referred" in entries else ["sensitivity", "specificity"]
        if label not in self.why.task.targets:
            shares = []
        for name in [*shares, "coverage", *["accuracy"] * (len(label.classes) > 2 or not shares)]:
            if own := entries.get(name):
                part = _SHARES[name].format(_percent(own["value"]))
                ends = own.get("interval") and " (95% interval {} to {})".format(*map(_percent, own["interval"]))
                parts.append(part + (_beside_constant(own, _percent) if name == "accuracy" else ends or ""))
        return wording.series(parts, "and")


def _percent(share: float) -> str:
    return f"{share:.0%}" if share in (0, 1) else format_probability(share)


def _beside_constant(entry: Mapping[str, Any], spell: Any) -> str:
    constant = entry.get("baselines", {}).get("constant")
    return "" if constant is None else f" (a constant answer: {spell(constant)})"
