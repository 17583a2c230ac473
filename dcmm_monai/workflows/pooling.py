"""The finished folds of a cross-validation as one set of results."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from dcmm_monai.cohorts.sites import sites_of
from dcmm_monai.engines.predictor import Predictor, joint_calibration
from dcmm_monai.engines.tables import Predictions
from dcmm_monai.errors import UserError
from dcmm_monai.explain import Explanation, explain
from dcmm_monai.files import read_json
from dcmm_monai.metrics import Baselines, by_fold, summarise
from dcmm_monai.metrics.columns import RIVAL
from dcmm_monai.reports import CohortReport
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.task import Task
from dcmm_monai.workflows.compare import task_of
from dcmm_monai.workflows.data import TrainingData, shortcuts_among
from dcmm_monai.workflows.results import (
    PROTOTYPE_INFERENCE,
    flow_of,
    gallery,
    pooled,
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
    site_column = first.config.get("site_column")
    tables = _joined(folds, task, metrics, bool(site_column))
    extra = {"by_fold": by_fold(task, tables.cases)}
    if PROTOTYPE_INFERENCE in metrics[0]:
        other = _joined([fold / PROTOTYPE_INFERENCE for fold in folds], task, [m[PROTOTYPE_INFERENCE] for m in metrics])
        extra[PROTOTYPE_INFERENCE] = summarise(task, other.cases, other.slices, baselines, 0.5)
        write_prototype_inference(folder, task, other)

    validation = metrics[0]["scored"] == "validation"
    notes = list(cohort.notes)
    if validation:
        notes.append(
            "No test case was scored: these are the folds' validation cases, on which their models were chosen. "
            "A case that several folds validated on counts once, for the first."
        )
    elif unscored := len(cohort.cases) - len(tables.cases):
        notes.append(f"{unscored:,} cases were not scored, since the parent run was trained on their patients.")
    fold_of, cases = tables.cases.set_index("case_id")["fold"], {case.case_id: case for case in cohort.cases}
    members = [[cases[name] for name in fold_of.index[fold_of == index]] for index in range(len(folds))]
    models = [Predictor.load(fold, device=device) for fold in folds]

    def explained(case_id: str) -> Explanation:
        return explain([models[fold_of[case_id]]], cases[case_id], samples=data.cache[cases[case_id]])

    report = CohortReport(
        task=task,
        cases=tables.cases,
        slices=tables.slices,
        summary=summarise(task, tables.cases, tables.slices, baselines, 0.5),
        calibrations={label.name: joint_calibration(models)[label.name] for label in task.targets},
        demo=metrics[0]["demo"],
        model_name=first.metadata["name"],
        network=first.config["network_def"]["_target_"].rpartition(".")[2],
        inference=metrics[0]["inference"],
        scored="validation" if validation else "cross-validation",
        flow=replace(flow_of(cohort), splits={}),
        notes=notes,
        validation=pooled(models, "validation"),
        overlap_checked=data.ancestry.complete,
        explanations=pooled(models, "explanations"),
        shortcuts=pooled(models, "shortcuts")
        | shortcuts_among(task, [(case, data.cache.infos[name]) for name, case in cases.items()]),
        held_out_sites=[sites_of(own, site_column) for own in members] if site_column else (),
    )
    report = replace(report, gallery=gallery(report, explained))
    write_results(folder, report, extra)
    return report


def baselines_of(folds: Sequence[Path]) -> dict[int, Baselines]:
    return {index: Baselines.from_dict(read_json(fold / "baselines.json")) for index, fold in enumerate(folds)}


def _joined(
    folds: Sequence[Path], task: Task, summaries: Sequence[dict[str, Any]], by_site: bool = False
) -> Predictions:
    """Every case once, with the fold that scored it and that fold's threshold.

    A fitted baseline stays if every fold has it. That of the site knows nothing of a site that is held out.
    """
    cases, slices = [], []
    for index, (fold, summary) in enumerate(zip(folds, summaries, strict=True)):
        tables = read_predictions(fold, task)
        threshold = {} if summary["threshold"] is None else {"threshold": summary["threshold"]}
        cases.append(tables.cases.assign(fold=index, **threshold))
        slices += [] if tables.slices is None else [tables.slices.assign(fold=index)]
    once = pd.concat(cases).drop_duplicates("case_id", ignore_index=True)
    rivals = once.columns[once.columns.str.startswith(RIVAL.partition("{")[0])]
    partial = [name for name in rivals if not all(name in own for own in cases)]
    once = once.drop(columns=partial + [name for name in rivals if by_site and name.startswith(RIVAL.format("site"))])
    return Predictions(once, pd.concat(slices).merge(once[["case_id", "fold"]]) if slices else None)
