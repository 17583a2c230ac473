"""Metrics in words: their names, and the console's tables."""

from collections.abc import Mapping, Sequence
from typing import Any

from dcmm_monai.task import Task

_PERCENTAGES = {
    "within_1": "Within-1",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "npv": "NPV",
    "dice": "Dice",
    "overlap": "Overlap",
    "coverage": "In the interval",
    "referred": "Referred",
    "missed": "Findings cleared",
    "false_alarms": "False alarms",
}
_NAMES = _PERCENTAGES | {
    "mae": "MAE",
    "bias": "Mean difference",
    "kappa": "Weighted kappa",
    "auc": "AUC",
    "auc_all": "AUC, all cases",
    "average_precision": "Average precision",
    "ece": "ECE",
    "brier": "Brier score",
    "finding_auc": "AUC of the finding",
    "finding_ece": "ECE of the finding",
    "finding_brier": "Brier score of the finding",
}
_CONSOLE_TARGET = {"within_1", "within_1_decided", "mae", "mae_decided", "kappa", "accuracy", "balanced_accuracy"}
_CONSOLE_TARGET |= {"auc", "finding_auc", "sensitivity", "specificity", "ece", "bias", "coverage"}
_CONSOLE_TARGET |= {"referred", "missed", "false_alarms"}
_CONSOLE_OTHERS = ("accuracy", "within_1", "mae", "dice", "overlap")
_CONSOLE_SLICES = ("within_1", "within_1_decided", "dice")


def metric_name(metric: str) -> str:
    return _NAMES[metric.removesuffix("_decided")] + (", decided cases" if metric.endswith("_decided") else "")


def format_value(metric: str, value: float | None, unit: bool = True, signed: bool = False) -> str:
    """A share as a percentage, anything else with three decimals."""
    if value is None:
        return "n/a"
    sign = "+" if signed else ""
    if metric.removesuffix("_decided") in _PERCENTAGES:
        return f"{100 * value:{sign}z.1f}" + ("%" if unit else "")
    return f"{value:{sign}z.3f}"


def format_probability(probability: float) -> str:
    """Rounding never claims certainty."""
    return "<1%" if probability < 0.01 else ">99%" if probability > 0.99 else f"{probability:.0%}"


def format_interval(metric: str, interval: Sequence[float] | None, signed: bool = False) -> str:
    return " to ".join(format_value(metric, end, unit=False, signed=signed) for end in interval or ())


def format_summary(task: Task, summary: Mapping[str, Any]) -> str:
    """The main metrics beside their baselines, for the console."""
    targets = {label.name for label in task.targets}
    entries = [
        (level, section, metric, entry)
        for level in ("per_case", "per_slice")
        for section, metrics in summary[level].items()
        for metric, entry in metrics.items()
        if (metric in _CONSOLE_TARGET if section in targets else metric in _CONSOLE_OTHERS)
        and (level == "per_case" or metric in _CONSOLE_SLICES)
        and (section in targets or entry["value"] is not None)
    ]
    baselines = list(dict.fromkeys(name for *_, entry in entries for name in entry.get("baselines", ())))
    rows: list[list[str]] = []
    last: tuple[str, str] = ("", "")
    for level, section, metric, entry in entries:
        if level != last[0]:
            unit = task.case_noun if level == "per_case" else "slice"
            rows += [[], [f"Per {unit}", "", "model", "95% interval", "n", *baselines]]
        row = ["" if (level, section) == last else section, metric_name(metric)]
        if entry["value"] is None:
            row.append(f"undefined: {entry['why']}")
        else:
            row += [format_value(metric, entry["value"]), format_interval(metric, entry["interval"]), str(entry["n"])]
            row += [format_value(metric, entry["baselines"][b]) if b in entry["baselines"] else "" for b in baselines]
        rows.append(row)
        last = (level, section)
    counts = summary["counts"]
    lines = [f"{counts['cases']} cases of {counts['patients']} patients, {counts['flagged']} flagged", _table(rows, 2)]
    if count := counts.get("turned_down"):
        lines.append(f"\nThe model gave no result for {count} more, which count in no figure.")
    if task.target.cutoff is not None:
        lines.append(f"\nDecided cases, and the AUC, leave out a mean rating of exactly {task.target.cutoff:g}.")
    return "\n".join(lines)


def format_comparison(comparison: Mapping[str, Any]) -> str:
    """What `compare` returned, for the console."""
    rows = [["", "run", "value", "95% interval", "difference", "95% interval"]]
    for metric in comparison["runs"][comparison["reference"]]:
        for index, (name, run) in enumerate(comparison["runs"].items()):
            entry = run.get(metric, {"value": None})
            row = ["" if index else metric_name(metric), name, format_value(metric, entry["value"])]
            row.append(format_interval(metric, entry.get("interval")))
            if difference := entry.get("difference"):
                row.append(format_value(metric, difference["value"], unit=False, signed=True))
                row.append(format_interval(metric, difference["interval"], signed=True))
            rows.append(row)
    counts = comparison["counts"]
    heading = f"{counts['cases']} cases of {counts['patients']} patients; differences to {comparison['reference']}"
    return f"{heading}\n\n{_table(rows, 2)}"


def format_folds(folds: Mapping[str, Any]) -> str:
    """What `by_fold` returned, for the console."""
    columns = [*folds["folds"].values(), folds["mean"], folds["sd"]]
    rows = [["fold", *folds["folds"], "mean", "SD"]]
    rows += [[count, *(str(column.get(count, "")) for column in columns)] for count in ("cases", "patients")]
    rows += [[metric_name(name), *(format_value(name, column[name]) for column in columns)] for name in folds["mean"]]
    return _table(rows, 1)


def _table(rows: Sequence[Sequence[str]], left: int) -> str:
    """The first `left` columns are aligned left. A row that ends just after them holds a remark of any length."""
    sized = [row[:left] if len(row) == left + 1 else row for row in rows]
    widths = [max((len(row[i]) for row in sized if i < len(row)), default=0) for i in range(max(map(len, rows)))]
    return "\n".join(
        "  ".join(cell.ljust(widths[i]) if i < left else cell.rjust(widths[i]) for i, cell in enumerate(row)).rstrip()
        for row in rows
    )
