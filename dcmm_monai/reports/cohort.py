"""The cohort report: can a clinician trust this model?"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from dcmm_monai.files import write_text
from dcmm_monai.metrics import by_fold
from dcmm_monai.metrics.bootstrap import FEW_PATIENTS, patient_codes
from dcmm_monai.metrics.columns import checklist_label, model_answers, numbers, rival_answers, with_result
from dcmm_monai.metrics.shortcuts import ALARMING_AUC, SOURCES
from dcmm_monai.metrics.summary import count_cases, flagged, for_target, thresholds_in
from dcmm_monai.metrics.text import BASELINES, format_counts
from dcmm_monai.reports import weaknesses
from dcmm_monai.reports.cohort_plots import cohort_plots, subgroup_plot
from dcmm_monai.reports.gallery import Gallery, gallery_cards
from dcmm_monai.reports.page import render
from dcmm_monai.reports.plots import Plot, write_plots
from dcmm_monai.reports.privacy import redacted
from dcmm_monai.reports.subgroups import subgroups
from dcmm_monai.reports.verdicts import against_constant, is_matched, verdict
from dcmm_monai.reports.weaknesses import Weakness
from dcmm_monai.task import THRESHOLD_RULE, Calibration, Label, Task
from dcmm_monai.task.numbers import COVERAGE

_TERMS = {
    "against_constant": against_constant,
    "alarming_auc": ALARMING_AUC,
    "baselines": BASELINES,
    "coverage": COVERAGE,
    "few_patients": FEW_PATIENTS,
    "format_counts": format_counts,
    "is_matched": is_matched,
    "places": weaknesses.PLACES,
    "sources": SOURCES,
    "verdict": verdict,
}


@dataclass(frozen=True)
class Flow:
    """How the scored cases were arrived at.

    Attributes:
        exclusions: the number of cases left out for each reason.
        splits: the cases and patients of `train`, `val` and `test`.
        seen_patients: patients left out of the figures because the model or its parents trained on them.
        pictures: where a case is several, how many cases have each number of them.
    """

    found: int = 0
    exclusions: Mapping[str, int] = field(default_factory=dict)
    splits: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    seen_patients: int = 0
    pictures: Mapping[int, int] = field(default_factory=dict)


@dataclass(frozen=True)
class CohortReport:
    """All that the cohort report says.

    Attributes:
        cases: the predictions table, in the order of predictions.csv.
        summary: what `metrics.summarise` gave for `cases` and `slices`.
        threshold: the first target's, unless `cases` has its own.
        calibrations: each target's, fitted on `validation_cases` cases.
        scored: which cases these are. Pooled folds have the columns `fold` and `threshold`.
        baseline_cases: those on which the simple baselines were fitted.
        gallery: for the cases that `worst_cases` picks.
        validation: the like of `summary` for the run's validation cases.
        explanations, shortcuts: as in metrics.json.
        learned_shortcuts: where `shortcuts` are those of new cases, what was found in the model's training data.
        overlap_checked: whether it could be checked that the model has not learned from these patients.
        held_out_sites: where whole sites were kept from training, those of each fold.
    """

    task: Task
    cases: pd.DataFrame
    summary: Mapping[str, Any]
    slices: pd.DataFrame | None = None
    threshold: float = 0.5
    calibrations: Mapping[str, Calibration] = field(default_factory=dict)
    validation_cases: int = 0
    demo: bool = False
    model_name: str = ""
    network: str = ""
    inference: Literal["heads", "prototypes"] = "heads"
    scored: Literal["test", "validation", "external", "cross-validation", "calibration"] = "test"
    baseline_cases: str = "the training cases"
    flow: Flow = field(default_factory=Flow)
    notes: Sequence[str] = ()
    gallery: Gallery = field(default_factory=dict)
    threshold_rule: str = THRESHOLD_RULE
    validation: Mapping[str, Any] | None = None
    explanations: Mapping[str, Any] = field(default_factory=dict)
    shortcuts: Mapping[str, Any] = field(default_factory=dict)
    learned_shortcuts: Mapping[str, Any] = field(default_factory=dict)
    overlap_checked: bool = True
    held_out_sites: Sequence[Sequence[str]] = ()

    @cached_property
    def targets(self) -> list["TargetReport"]:
        return [TargetReport(self, label) for label in self.task.targets]

    @property
    def maps(self) -> Mapping[str, Any]:
        """The test of each label's map."""
        return self.explanations.get("evidence", {})


class TargetReport:
    """What the page shows of one target.

    Attributes:
        anchor: ends the ids of its sections.
        main: the metric by which it is judged, and `standing` how that compares with the baseline `rival`.
    """

    def __init__(self, report: CohortReport, label: Label) -> None:
        self.report, self.label, self.finding = report, label, label.question_word
        self.task, table = for_target(report.task, label, report.cases)
        self.cases = with_result(self.task, table).reset_index(drop=True)
        self.rows = model_answers(label, self.cases, report.threshold)
        self.rows["patient"] = patient_codes(self.cases)[self.rows.index]
        self.results = report.summary["per_case"][label.name]
        self.rated = count_cases(self.cases.loc[self.rows.index])
        self.at_cutoff = int((self.rows["truth"] == label.cutoff).sum())
        self.thresholds = thresholds_in(report.task, label, report.cases, report.threshold)
        self.calibration = report.calibrations.get(label.name) or Calibration(1, (), ())
        self.anchor = "" if label == report.task.target else f"-{report.task.targets.index(label) + 1}"
        self.metrics = [metric for metric in label.main_metrics if metric in self.results]
        self.main = (
            self.metrics[0] if self.results[self.metrics[0]]["value"] is not None else label.agreement_metrics[0]
        )
        self.standing, self.rival = verdict(self.main, self.results[self.main])
        self.groups, self.hidden_groups = subgroups(self.task, self.cases, report.threshold, report.task.labels)
        self.folds = by_fold(self.task, self.cases) if "fold" in self.cases and len(self.cases) else None
        self.cards = gallery_cards(report.task, label, report.cases, report.threshold, report.gallery)

    @cached_property
    def plots(self) -> list[Plot]:
        rivals = rival_answers(self.label, self.cases)
        return cohort_plots(self.label, self.rows, rivals, self.task.reference_is_outcome)

    @cached_property
    def forest(self) -> Plot | None:
        metric = self.metrics[0]
        entries = [("All", self.results[metric])] + [
            (f"{title}: {group.name}"[:80], group.entries[metric])
            for title, own in self.groups.items()
            for group in own
        ]
        defined = [(name, entry) for name, entry in entries if entry["value"] is not None]
        return subgroup_plot(metric, defined) if self.groups and defined else None

    @cached_property
    def weaknesses(self) -> list[Weakness]:
        label, section = self.label, "finding" if self.finding else "agreement"
        validation = (self.report.validation or {}).get("per_case", {}).get(label.name, {})
        # Validation figures are the folds' mean, and pooling their cases alone can lower an AUC.
        means = {name: {"value": mean} for name, mean in (self.folds or {}).get("mean", {}).items() if mean is not None}
        alike = {name: entry | means.get(name, {}) for name, entry in self.results.items()}
        return [
            *weaknesses.broken_bounds(self.results, self.calibration.bounds),
            *weaknesses.fall(label, alike, validation, section, bool(means)),
            *weaknesses.lopsided_calls(self.task, label, self.results),
            *weaknesses.poor_calibration(self.task, label, self.results, self.rows, section),
            *weaknesses.narrow_intervals(self.results),
            *weaknesses.weak_subgroups(self.metrics, self.results, self.groups),
        ]

    @property
    def calls(self) -> list[list[int]]:
        """The findings, then the others: how many are called, and how many not."""
        return _count(~self.rows["present"], ~self.rows["called"], 2, 2)

    @property
    def decisions(self) -> list[list[int]] | None:
        """Likewise with two thresholds: called, referred, and cleared."""
        if "cleared" not in self.rows:
            return None
        return _count(~self.rows["present"], 1 + self.rows["cleared"] - self.rows["alarmed"].astype(int), 2, 3)

    @property
    def confusion(self) -> list[list[int]] | None:
        """References down, answers across."""
        if self.label.continuous or (size := len(self.label.values)) < 3:
            return None
        answers = self.rows["rating" if self.label.ordinal else "choice"]
        return _count(self.rows["truth"].map(self.label.index), answers.map(self.label.index), size, size)

    @property
    def margin(self) -> float:
        """Half the mean width of the prediction intervals."""
        low, high = (numbers(self.cases, self.label.column(end)) for end in ("low", "high"))
        return float(np.mean(high - low) / 2)


def cohort_report(report: CohortReport) -> str:
    """One self-contained HTML page."""
    task, cases = report.task, with_result(report.task, report.cases)
    return render(
        "cohort.html",
        report=report,
        demo=report.demo,
        task=task,
        targets=report.targets,
        noun=task.case_noun,
        patient=task.patient_noun,
        without_patient=int((cases["patient_id"].astype("string").fillna("") == "").sum()),
        checklist=checklist_label(task) if task.checklist else None,
        flags=_flags(cases),
        refusals=_flags(report.cases[report.cases[task.target.column("pred")].isna()], first_only=True),
        shortcuts=list(weaknesses.shortcut_weaknesses(report.shortcuts, report.learned_shortcuts)),
        unexplained=list(weaknesses.explanation_weaknesses(task, report.summary["per_case"], report.maps)),
        **_TERMS,
    )


def write_report(folder: Path, report: CohortReport) -> None:
    """`report.html`, and each of its plots in `figures/`."""
    write_text(folder / "report.html", cohort_report(report))
    for target in report.targets:
        write_plots(folder, report.task, target.label, [*target.plots, *filter(None, [target.forest])])


def _flags(cases: pd.DataFrame, first_only: bool = False) -> list[tuple[str, int]]:
    """With their counts, the commonest first. Of a case without a result, the first is the reason."""
    texts = cases[flagged(cases)].get("flags", ())
    flags = (flag for text in texts for flag in ([text.partition("; ")[0]] if first_only else text.split("; ")))
    return Counter(map(redacted, flags)).most_common()


def _count(truth: pd.Series, answer: pd.Series, down: int, across: int) -> list[list[int]]:
    cells = truth.to_numpy(dtype=int) * across + answer.to_numpy(dtype=int)
    return np.bincount(cells, minlength=down * across).reshape(down, across).tolist()
