"""Judging a model's finding by another reference standard than its own, such as biopsy for a rated suspicion."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dcmm_monai.cohorts.cohort import Case, Cohort
from dcmm_monai.cohorts.image_table import only_table
from dcmm_monai.cohorts.reader import Reader
from dcmm_monai.engines.predictor import Predictor, joint_calibration
from dcmm_monai.engines.tables import Predictions, label_table
from dcmm_monai.errors import Problems, UserError
from dcmm_monai.metrics import Baselines
from dcmm_monai.tables import header_key, spelling
from dcmm_monai.task import Classes, Task


def read_against_reference(reader: Reader, path: Path, task: Task, config: dict[str, Any]) -> Cohort:
    """The cohort, with the two-class column `reference` as its target."""
    if not task.target.question:
        raise UserError(
            f"--reference needs a model that answers a yes-or-no question, and {task.target.name} names none"
        )
    # A reader would otherwise take class folders, or a column called label, for the reference.
    if (table := only_table(path, task)) is None:
        raise UserError(f"{path}: --reference names a column, and this folder holds no table of images")
    column = table.header(str(config["reference"]))
    name = "reference" if header_key(column) == header_key(task.target.name) else header_key(column)
    asked = replace(
        task, targets=(Classes(name, title=column),), attributes=(), checklist="", columns=task.columns | {name: column}
    )
    cohort = reader.read(table.path, replace(asked, findings_column="", empty_cells=""))
    target = cohort.task.target
    finding = next((value for value in target.classes if spelling(value) == spelling(str(config["finding"]))), None)
    if len(target.classes) != 2 or finding is None:
        raise UserError(
            f"{path}: the column {column!r} must hold two classes, and --finding must name the one that the model's "
            f"{task.target.question!r} stands for. It holds {', '.join(target.classes)}."
        )
    judged = replace(
        cohort.task,
        targets=(replace(target, finding=finding),),
        reference_standard=column,
        reference_is_outcome=config["reference_is_outcome"] is True,
    )
    cases = _with_one_reference(cohort.cases, judged, task)
    note = (
        f"The model was trained on, and its probabilities and threshold were set against, another reference "
        f"({task.reference_standard}). The simple baselines are fitted on these very cases, which favours them."
    )
    return replace(cohort, task=judged, cases=cases, notes=(*cohort.notes, note))


def _with_one_reference(cases: Sequence[Case], judged: Task, trained: Task) -> tuple[Case, ...]:
    """A reference is a fact about a case, however many readers' rows repeat it. Their ratings are no subgroups."""
    target, problems = judged.target, Problems()
    rated = {header_key(name) for x in trained.labels for name in (x.name, trained.columns.get(x.name, x.name))}
    settled = []
    for case in cases:
        votes = case.votes.get(target.name, ())
        if judged.reference_is_outcome and len(set(votes)) > 1:
            both = " and ".join(target.classes)
            problems.add(case.origin, f"{case.case_id} has one outcome, and its rows give {target.title} as {both}")
        own = {target.name: (target.consensus(votes),)} if votes else {}
        subgroups = {name: value for name, value in case.subgroups.items() if header_key(name) not in rated}
        settled.append(replace(case, votes={**case.votes, **own}, subgroups=subgroups))
    problems.raise_if_any()
    return tuple(settled)


def against_reference(
    predictions: Predictions, cohort: Cohort, folds: Sequence[Predictor]
) -> tuple[Predictions, Baselines]:
    """The model's probability of its finding, as that of the reference's finding.

    Of its own columns only the answers stay: what is true of them was not read.
    """
    own, trained, target = predictions.cases, folds[0].task.target, cohort.task.target
    chance = own[trained.probability_column(trained.question)].to_numpy()
    probabilities = np.stack([chance if value == target.finding else 1 - chance for value in target.classes], 1)
    calibration = {target.name: joint_calibration(folds)[trained.name]}
    table = label_table(cohort.task, cohort.cases, {target.name: probabilities}, calibration, np.isnan(chance))
    table = table.join(own[own.columns.difference(table.columns, sort=False)].dropna(axis=1, how="all"))
    return Predictions(table, None), Baselines.fit(cohort.task, table)
