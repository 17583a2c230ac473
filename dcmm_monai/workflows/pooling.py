"""The finished folds of a cross-validation as one set of results."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from dcmm_monai.engines.predictor import Predictor
from dcmm_monai.engines.tables import Predictions
from dcmm_monai.errors import UserError
from dcmm_monai.explain import Explanation, explain
from dcmm_monai.explain.maps import UNTESTED
from dcmm_monai.files import read_json
from dcmm_monai.metrics import Baselines, by_fold, summarise
from dcmm_monai.reports import CohortReport
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.task import Task
from dcmm_monai.workflows.compare import task_of
from dcmm_monai.workflows.data import TrainingData
from dcmm_monai.workflows.results import (
    PROTOTYPE_INFERENCE,
    flow_of,
    gallery,
    read_predictions,
    write_prototype_inference,
    write_results,
)


def pool_folds(folder: Path, folds: Sequence[Path], data: TrainingData, device: str) -> CohortReport:
    """Write the pooled tables, metrics and report into `folder`."""
    task, first, cohort = task_of(folds[0]), Bundle.open(folds[0]), data.unsplit
    if any(task_of(fold) != task for fold in folds):
        raise UserError(f"{folder}: an attribute is rated for so few patients that some folds cannot learn it")
    metrics = [read_json(fold / "metrics.json") for fold in folds]
    baselines = baselines_of(folds)
    pooled = _pooled(folds, task, metrics)
    extra = {"by_fold": by_fold(task, pooled.cases)}
    if PROTOTYPE_INFERENCE in metrics[0]:
        other = _pooled([fold / PROTOTYPE_INFERENCE for fold in folds], task, [m[PROTOTYPE_INFERENCE] for m in metrics])
        extra[PROTOTYPE_INFERENCE] = summarise(task, other.cases, other.slices, baselines, 0.5)
        write_prototype_inference(folder, task, other)

    validation = metrics[0]["scored"] == "validation"
    notes = list(cohort.notes)
    if validation:
        notes.append(
            "No test case was scored: these are the folds' validation cases, on which their models were chosen. "
            "A case that several folds validated on counts once, for the first."
        )
    elif unscored := len(cohort.cases) - len(pooled.cases):
        notes.append(f"{unscored:,} cases were not scored, since the parent run was trained on their patients.")
    fold_of, cases = pooled.cases.set_index("case_id")["fold"], {case.case_id: case for case in cohort.cases}
    model = cache(lambda fold: Predictor.load(fold, device=device))

    def explained(case_id: str) -> Explanation:
        return explain([model(folds[fold_of[case_id]])], cases[case_id], samples=data.cache[cases[case_id]])

    report = CohortReport(
        task=task,
        cases=pooled.cases,
        slices=pooled.slices,
        summary=summarise(task, pooled.cases, pooled.slices, baselines, 0.5),
        calibrated=all(model(fold).calibration()[label.name].fitted for fold in folds for label in task.targets),
        demo=metrics[0]["demo"],
        model_name=first.metadata["name"],
        network=first.config["network_def"]["_target_"].rpartition(".")[2],
        inference=metrics[0]["inference"],
        scored="validation" if validation else "cross-validation",
        flow=replace(flow_of(cohort), splits={}),
        notes=notes,
        gallery=gallery(task, pooled.cases, explained),
        overlap_checked=data.ancestry.complete,
        explanations=_pooled_tests([own.get("explanations", {}) for own in metrics]),
        shortcuts=_pooled_tests([own.get("shortcuts", {}) for own in metrics]) | data.shortcuts(),
    )
    write_results(folder, report, extra)
    return report


def baselines_of(folds: Sequence[Path]) -> dict[int, Baselines]:
    return {index: Baselines.from_dict(read_json(fold / "baselines.json")) for index, fold in enumerate(folds)}


def _pooled_tests(parts: Sequence[Any], key: str = "") -> Any:
    """The folds' tests of their explanations as one: mean figures, summed counts, and the verdict of most."""
    if isinstance(parts[0], dict):
        shared = (
            name for name in parts[0] if name not in ("interval", "gain", "note") and all(name in own for own in parts)
        )
        return {name: _pooled_tests([own[name] for own in parts], name) for name in shared}
    if isinstance(parts[0], str | bool) or None in parts:
        return next(
            (word for word in parts if 2 * parts.count(word) > len(parts)), UNTESTED if key == "verdict" else None
        )
    return sum(parts) if key == "n" else sum(parts) / len(parts)


def _pooled(folds: Sequence[Path], task: Task, summaries: Sequence[dict[str, Any]]) -> Predictions:
    """Every case once, with the fold that scored it and that fold's threshold."""
    cases, slices = [], []
    for index, (fold, summary) in enumerate(zip(folds, summaries, strict=True)):
        tables = read_predictions(fold, task)
        threshold = {} if summary["threshold"] is None else {"threshold": summary["threshold"]}
        cases.append(tables.cases.assign(fold=index, **threshold))
        slices += [] if tables.slices is None else [tables.slices.assign(fold=index)]
    once = pd.concat(cases).drop_duplicates("case_id", ignore_index=True)
    return Predictions(once, pd.concat(slices).merge(once[["case_id", "fold"]]) if slices else None)
