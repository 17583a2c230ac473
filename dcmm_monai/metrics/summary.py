"""All figures of one predictions table: the body of metrics.json."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dcmm_monai.metrics import columns
from dcmm_monai.metrics.baselines import Baselines
from dcmm_monai.metrics.bootstrap import RESAMPLES, Estimate, Sample, patient_codes
from dcmm_monai.metrics.measures import measure, miscalibrated, stated_and_seen
from dcmm_monai.task import Label, Task

AnyBaselines = Baselines | Mapping[Any, Baselines] | None

# Section, metric, the model's column, the baseline and its column.
_OVERLAPS = (
    ("mask", "dice", "dice", "disc", "dice_disc"),
    ("map", "overlap", "map_overlap", "position", "map_overlap_position"),
)


def summarise(
    task: Task,
    cases: pd.DataFrame,
    slices: pd.DataFrame | None,
    baselines: AnyBaselines,
    threshold: float,
    resamples: int = RESAMPLES,
) -> dict[str, Any]:
    """Every metric with its 95 % interval and baselines, per case and per slice.

    For pooled folds, `baselines` maps each value of the `fold` column to that fold's, and a `threshold` column takes
    the place of `threshold`. Without resamples there are no intervals.
    """
    per_slice, every, cases = {}, cases, columns.with_result(task, cases)
    thresholds = {label.name: thresholds_in(task, label, every, threshold) for label in task.targets if label.question}
    single = {name: own[0] if len(own) == 1 and "fold" not in every else None for name, own in thresholds.items()}
    if slices is not None and len(slices):
        shared = ("diameter_mm", "fold", "threshold", *(label.column("threshold") for label in task.targets))
        inherited = [name for name in shared if name in cases and name not in slices]
        slices = slices.merge(cases[["case_id", *inherited]], on="case_id")
        per_slice = _sections(task, slices, baselines, threshold, resamples)
    return {
        "counts": count_cases(cases)
        | {"slices": 0 if slices is None else len(slices), "flagged": int(flagged(cases).sum())}
        | {"turned_down": len(every) - len(cases)},
        "threshold": single.get(task.target.name),
        "thresholds": single,
        "per_case": _sections(task, cases.reset_index(drop=True), baselines, threshold, resamples),
        "per_slice": per_slice,
    }


def for_target(task: Task, label: Label, table: pd.DataFrame) -> tuple[Task, pd.DataFrame]:
    """The task and the table as if `label` were the one target."""
    own, task = label.column("threshold"), task if label == task.target else replace(task, attributes=(), checklist="")
    return replace(task, targets=(label,)), table.assign(threshold=table[own]) if own in table else table


def thresholds_in(task: Task, label: Label, table: pd.DataFrame, threshold: float) -> list[float]:
    """One target's, from the lowest: pooled folds have one each."""
    own = for_target(task, label, table)[1]
    return sorted(map(float, own["threshold"].dropna().unique() if "threshold" in own else [])) or [float(threshold)]


def count_cases(cases: pd.DataFrame) -> dict[str, int]:
    return {"cases": len(cases), "patients": int(patient_codes(cases).max(initial=-1)) + 1}


def flagged(cases: pd.DataFrame) -> np.ndarray:
    """Whether each case's input was flagged."""
    flags = cases.reindex(columns=["flags"])["flags"]
    return (flags.astype("string").fillna("") != "").to_numpy(dtype=bool)


def target_estimates(
    task: Task, cases: pd.DataFrame, threshold: float = 0.5, resamples: int = RESAMPLES
) -> dict[str, Estimate]:
    """The model's metrics of the target alone. Tables of the same patients get the same resamples."""
    cases = columns.with_result(task, cases).reset_index(drop=True)
    sample = Sample.of(cases, resamples).joined(columns.model_answers(task.target, cases, threshold))
    return measure(task.target, sample, target=True)


def _sections(
    task: Task, table: pd.DataFrame, baselines: AnyBaselines, threshold: float, resamples: int
) -> dict[str, Any]:
    sample = Sample.of(table, resamples)
    labels = [*task.labels, *([columns.checklist_label(task)] if task.checklist and "checklist_pred" in table else [])]
    sections = {label.name: _label_section(task, label, table, sample, baselines, threshold) for label in labels}
    for section, metric, column, baseline, baseline_column in _OVERLAPS:
        values = {"model": columns.numbers(table, column), baseline: columns.numbers(table, baseline_column)}
        rows = sample.joined(pd.DataFrame(values).dropna(subset="model"))
        if len(rows.rows):
            entry = _entry(rows.mean(rows["model"]), {baseline: rows.mean(rows[baseline])})
            sections.setdefault(section, {})[metric] = entry
    return sections


def _label_section(
    task: Task, label: Label, table: pd.DataFrame, sample: Sample, baselines: AnyBaselines, threshold: float
) -> dict[str, Any]:
    target = label in task.targets
    answers = columns.model_answers(label, table, threshold if target else None)
    model = measure(label, sample.joined(answers), target)
    rivals = {
        name: measure(label, (sample if target or name == "constant" else sample.unresampled()).joined(rows), target)
        for name, rows in (_baseline_answers(label, table, baselines) | columns.rival_answers(label, table)).items()
    }
    read = not (target and task.reference_is_outcome)  # an outcome is nobody's reading
    if read and (readers := columns.reader_answers(label, table)) is not None:
        rivals["readers"] = measure(label, sample.unresampled().joined(readers), target)
    section = {
        metric: _entry(estimate, {name: results[metric] for name, results in rivals.items() if metric in results})
        for metric, estimate in model.items()
    }
    if target and label.probability_names and len(answers):
        section[label.calibration_metric]["poor"] = miscalibrated(*stated_and_seen(answers))
    return section


def _baseline_answers(label: Label, table: pd.DataFrame, baselines: AnyBaselines) -> dict[str, pd.DataFrame]:
    if baselines is None:
        return {}
    if isinstance(baselines, Baselines):
        return baselines.answer(label, table)
    folds = [baselines[fold].answer(label, part) for fold, part in table.groupby("fold")]
    shared = [name for name in ("constant", "diameter") if folds and all(name in fold for fold in folds)]
    return {name: pd.concat([fold[name] for fold in folds], join="inner") for name in shared}


def _entry(estimate: Estimate, rivals: dict[str, Estimate]) -> dict[str, Any]:
    """`gain` is the paired interval of the model minus each baseline that was resampled with it."""
    entry = estimate.entry()
    if estimate.value is None:
        return entry
    entry["baselines"] = {name: rival.value for name, rival in rivals.items() if rival.value is not None}
    gains = {name: estimate.interval_of_difference(rival) for name, rival in rivals.items() if len(rival.draws) > 1}
    return entry | ({"gain": gain} if (gain := {name: found for name, found in gains.items() if found}) else {})
