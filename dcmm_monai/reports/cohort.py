"""The cohort report: can a clinician trust this model?"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from dcmm_monai.metrics import by_fold
from dcmm_monai.metrics.bootstrap import FEW_PATIENTS, patient_codes
from dcmm_monai.metrics.columns import checklist_label, model_answers, rounded, with_result
from dcmm_monai.metrics.summary import count_cases, flagged
from dcmm_monai.reports.gallery import GalleryItem, gallery_cards
from dcmm_monai.reports.page import render
from dcmm_monai.reports.plots import cohort_plots
from dcmm_monai.reports.privacy import redacted
from dcmm_monai.reports.subgroups import subgroup_metrics, subgroups
from dcmm_monai.reports.verdicts import advantage, verdict
from dcmm_monai.task import THRESHOLD_RULE, Label, Task

_MOST_FLAGS = 8
_WIDEST_MATRIX = 20


@dataclass(frozen=True)
class Flow:
    """How the scored cases were arrived at.

    Attributes:
        exclusions: the number of cases left out for each reason.
        splits: the cases and patients of `train`, `val` and `test`.
        seen_patients: patients left out of the figures because the model or its parents trained on them.
    """

    found: int = 0
    exclusions: Mapping[str, int] = field(default_factory=dict)
    splits: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    seen_patients: int = 0


@dataclass(frozen=True)
class CohortReport:
    """All that the cohort report says.

    Attributes:
        cases: the predictions table, in the order of predictions.csv.
        summary: what `metrics.summarise` gave for `cases` and `slices`.
        calibrated: whether the target's calibration and threshold were fitted, on `validation_cases` cases.
        scored: which cases these are. Pooled folds have the columns `fold` and `threshold`.
        baseline_cases: those on which the simple baselines were fitted.
        gallery: by case id, for the cases that `worst_cases` picks.
        validation: the like of `summary` for the run's validation cases.
        explanations, shortcuts: as in metrics.json.
        overlap_checked: whether it could be checked that the model has not learned from these patients.
    """

    task: Task
    cases: pd.DataFrame
    summary: Mapping[str, Any]
    slices: pd.DataFrame | None = None
    threshold: float = 0.5
    calibrated: bool = False
    validation_cases: int = 0
    demo: bool = False
    model_name: str = ""
    network: str = ""
    inference: Literal["heads", "prototypes"] = "heads"
    scored: Literal["test", "validation", "external", "cross-validation", "calibration"] = "test"
    baseline_cases: str = "the training cases"
    flow: Flow = field(default_factory=Flow)
    notes: Sequence[str] = ()
    gallery: Mapping[str, GalleryItem] = field(default_factory=dict)
    threshold_rule: str = THRESHOLD_RULE
    validation: Mapping[str, Any] | None = None
    explanations: Mapping[str, Any] = field(default_factory=dict)
    shortcuts: Mapping[str, Any] = field(default_factory=dict)
    overlap_checked: bool = True


def cohort_report(context: CohortReport) -> str:
    """One self-contained HTML page."""
    task, label, cases = (
        context.task,
        context.task.target,
        with_result(context.task, context.cases).reset_index(drop=True),
    )
    rows = model_answers(label, cases, context.threshold)
    rows["patient"] = patient_codes(cases)[rows.index]
    finding = label.question
    groups, hidden_groups = subgroups(task, cases, context.threshold)
    flags = Counter(redacted(flag) for text in cases[flagged(cases)].get("flags", ()) for flag in text.split("; "))
    return render(
        "cohort.html",
        report=context,
        demo=context.demo,
        task=task,
        label=label,
        noun=task.case_noun,
        finding=label.question_word,
        results=context.summary["per_case"][label.name],
        rated=count_cases(cases.loc[rows.index]),
        without_patient=int((cases["patient_id"].astype("string").fillna("") == "").sum()),
        at_cutoff=int((rows["truth"] == label.cutoff).sum()),
        thresholds=sorted(set(cases["threshold"])) if "threshold" in cases else [context.threshold],
        calls=_count(rows["present"], rows["called"], 2)[::-1, ::-1].tolist() if finding else None,
        confusion=_confusion(label, rows),
        plots=cohort_plots(task, rows),
        checklist=checklist_label(task) if task.checklist else None,
        folds=by_fold(task, cases) if "fold" in cases and len(cases) else None,
        groups=groups,
        hidden_groups=hidden_groups,
        group_metrics=subgroup_metrics(label),
        flags=flags.most_common(_MOST_FLAGS),
        more_flags=max(len(flags) - _MOST_FLAGS, 0),
        cards=gallery_cards(task, cases, context.gallery),
        few_patients=FEW_PATIENTS,
        threshold_rule=context.threshold_rule,
        advantage=advantage,
        verdict=verdict,
    )


def _count(truth: pd.Series, answer: pd.Series, size: int) -> np.ndarray:
    cells = truth.to_numpy(dtype=int) * size + answer.to_numpy(dtype=int)
    return np.bincount(cells, minlength=size**2).reshape(size, size)


def _confusion(label: Label, rows: pd.DataFrame) -> list[list[int]] | None:
    """References down, answers across."""
    if len(label.values) > _WIDEST_MATRIX:
        return None
    if label.scale is None:
        return _count(rows["truth"], rows["choice"], len(label.classes)).tolist()
    truth = pd.Series(rounded(label, rows["truth"].to_numpy()))
    return _count(truth - label.scale[0], rows["whole"] - label.scale[0], len(label.values)).tolist()
