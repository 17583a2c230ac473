"""Metrics in words: their names, and the console's tables."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dcmm_monai.task import Task

# Each baseline at the head of a column, and in a sentence.
BASELINES = {
    "constant": ("Constant answer", "always giving the same answer"),
    "diameter": ("Diameter alone", "the diameter alone"),
    "edges": ("Regression on the edges", "a regression on the matrix’s edges"),
    "site": ("Site alone", "the site alone"),
    "covariates": ("Clinical columns alone", "the clinical columns alone"),
    "readers": ("One reader", "one reader"),
    "disc": ("Fixed disc", "a fixed disc"),
    "position": ("Position alone", "the position alone"),
}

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


def plural(noun: str) -> str:
    if noun.endswith("y") and noun[-2:-1] not in "aeiou":
        return noun[:-1] + "ies"
    return noun if noun.endswith("series") else noun + ("es" if noun.endswith(("s", "x", "ch", "sh")) else "s")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else plural(noun)}"


def format_counts(task: Task, counts: Mapping[str, int], noun: str = "") -> str:
    """Such as "40 nodules of 31 patients", or "395 lesions" where the data knows nothing above a case."""
    if task.patient_noun == task.case_noun and counts["cases"] == counts["patients"]:
        return counted(counts["cases"], task.case_noun)
    return f"{counted(counts['cases'], noun or task.case_noun)} of {counted(counts['patients'], task.patient_noun)}"


def metric_name(metric: str) -> str:
    return _NAMES[metric.removesuffix("_decided")] + (", decided cases" if metric.endswith("_decided") else "")


def is_share(metric: str) -> bool:
    return metric.removesuffix("_decided") in _PERCENTAGES


def format_value(metric: str, value: float | None, unit: bool = True, signed: bool = False) -> str:
    """A share as a percentage, anything else with three decimals or, from 10, one."""
    if value is None:
        return "n/a"
    sign = "+" if signed else ""
    if is_share(metric):
        return f"{100 * value:{sign}z.1f}" + ("%" if unit else "")
    if metric in ("mae", "bias") and not signed and 1e-9 < abs(value) < 0.01:  # a number's unit may be large
        return f"{value:.2g}"
    return f"{value:{sign}z.{3 if abs(value) < 10 else 1}f}"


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
    lines = [f"{format_counts(task, counts, 'case')}, {counts['flagged']} flagged", _table(rows, 2)]
    if count := counts.get("turned_down"):
        lines.append(f"\nThe model gave no result for {count} more, which count in no figure.")
    if cutoffs := " or ".join(dict.fromkeys(f"{x.cutoff:g}" for x in task.targets if x.cutoff is not None)):
        lines.append(f"\nDecided cases, and the AUC, leave out a mean rating of exactly {cutoffs}.")
    if "readers" in baselines:
        lines.append("\nA reader is held against the other readers, which is a harder test than the model's.")
    if len(task.targets) > 1 and (known := {k: v for k, v in summary.get("thresholds", {}).items() if v is not None}):
        lines.append("\nThresholds: " + ", ".join(f"{name} {value:.1%}" for name, value in known.items()))
    return "\n".join(lines)


def format_comparison(task: Task, comparison: Mapping[str, Any]) -> str:
    """What `compare` returned, for the console."""
    counts = comparison["counts"]
    heading = f"{format_counts(task, counts, 'case')}; differences to {comparison['reference']}"
    if count := counts["turned_down"]:
        heading += f"\nLeft out: {count} for which a run gave no result."
    return f"{heading}\n\n{_each_target(comparison, _comparison_table)}"


def format_folds(folds: Mapping[str, Any]) -> str:
    """What `by_fold` returned, for the console."""
    return _each_target(folds, _fold_table)


def _each_target(result: Mapping[str, Any], table: Callable[[Mapping[str, Any]], str]) -> str:
    return "\n\n".join(f"{name}\n{table(own)}" for name, own in result.get("targets", {}).items()) or table(result)


def _comparison_table(comparison: Mapping[str, Any]) -> str:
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
    return _table(rows, 2)


def _fold_table(folds: Mapping[str, Any]) -> str:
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
