"""A run for another hospital: the same weights, with calibration and thresholds from that hospital's cases."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.cohorts.linking import patient_key
from dcmm_monai.engines import calibrating
from dcmm_monai.engines.predictor import Predictor, mean_estimates
from dcmm_monai.engines.scoring import Scored
from dcmm_monai.errors import UserError
from dcmm_monai.files import copy_files, new_folder, write_json, write_text
from dcmm_monai.metrics import format_summary
from dcmm_monai.metrics.thresholds import bounded_threshold, check_enough, referral_bounds
from dcmm_monai.model import Model
from dcmm_monai.reports.model_card import model_card
from dcmm_monai.runs.configs import copy_belongings
from dcmm_monai.runs.folder import FORMAT_VERSION, check_place, save_calibrations
from dcmm_monai.runs.lineage import LINEAGE, Lineage, Source
from dcmm_monai.task import Label, Task
from dcmm_monai.task.calibration import MIN_CASES, MIN_PER_SIDE
from dcmm_monai.workflows.data import existing
from dcmm_monai.workflows.evaluate import report_of, score_unseen
from dcmm_monai.workflows.results import write_results

_KEPT = ("configs", "models", "scripts", "LICENSE", "atlas.html", "baselines.json", "splits.csv")


def calibrate(
    run: Path,
    data: Path,
    output_dir: Path,
    sensitivity: float | None = None,
    specificity: float | None = None,
    max_missed: float | None = None,
    max_false_alarms: float | None = None,
    other_numbering: bool = False,
    device: str = "auto",
) -> Path:
    """The cases join the new run's lineage, so that they never count as its test cases."""
    if (max_missed is None) != (max_false_alarms is None):
        raise UserError("--max-missed and --max-false-alarms go together")
    check_place(output_dir)
    model = Model.load(run, device)
    task, bounds = model.task, {"max_missed": max_missed, "max_false_alarms": max_false_alarms}
    with new_folder(output_dir) as draft:
        cohort = model.bundle.reader.read(existing(data), task)
        check_bounds_can_be_set(task, cohort.cases, bounds | {"sensitivity": sensitivity, "specificity": specificity})
        unseen = score_unseen(model, cohort, cohort.cases, other_numbering, data)
        count, rule = len(unseen.cohort.cases), _rule(len(unseen.cohort.cases), sensitivity, specificity)
        for fold, scored in zip(model.folds, unseen.scores, strict=True):
            fold.calibrations = calibrating.calibrate(fold, scored, task.targets)
            if unfitted := [
                x.name for x in task.targets if not fold.calibration()[x.name].fitted and (x.question or not x.scale)
            ]:
                raise UserError(
                    f"{data}: calibrating {unfitted[0]} needs at least {MIN_CASES} cases, with {MIN_PER_SIDE} on each "
                    f"side. There are {count} of patients whom the model has not learned from."
                )
        set_thresholds(model.folds, unseen.scores, sensitivity, specificity, max_missed, max_false_alarms)
        report = replace(
            report_of(model, unseen, "calibration"), threshold_rule=rule, validation_cases=count, validation=None
        )
        source = Source.of(
            unseen.cohort.cases, {item.case.case_id: item.info.facts for item in unseen.scores[0]}, cohort.register
        )
        copy_files(run / "configs", draft / "configs")
        copy_belongings(model.bundle, draft)
        for fold in model.folds:
            own = draft / fold.bundle.root.relative_to(model.bundle.root)
            for name in _KEPT:
                copy_files(fold.bundle.root / name, own / name)
            save_calibrations(own, fold.calibrations)
            (Lineage.load(fold.bundle.root / LINEAGE) + Lineage((source,))).save(own / LINEAGE)
            write_json(own / "metrics.json", {"explanations": fold.metrics.get("explanations", {})})
            about = {"format_version": FORMAT_VERSION, "validation_cases": count, "threshold_rule": rule}
            write_json(own / "configs" / "metadata.json", fold.bundle.metadata | about)
        write_results(draft, report, {})
        figures = format_summary(task, report.summary)
        write_text(draft / "docs" / "README.md", model_card(report, figures))
    print(*unseen.cohort.notes, rule, "On the cases that set it, which flatters the figures:", figures, sep="\n")
    print(f"\nWrote {output_dir}. Evaluate it on other patients of this hospital.")
    return output_dir


def check_bounds_can_be_set(task: Task, cases: Sequence[Case], asked: Mapping[str, Any]) -> None:
    """Before any time is spent on training or scoring."""
    shares = [(asked.get("sensitivity"), True), (asked.get("specificity"), False)]
    shares += [
        (1 - asked[key], key == "max_missed") for key in ("max_missed", "max_false_alarms") if asked[key] is not None
    ]
    for share, found in ((share, found) for share, found in shares if share is not None):
        if not any(label.question for label in task.targets):
            raise UserError(f"a threshold needs a yes-or-no question, and {task.target.name} names no finding")
        for label in (label for label in task.targets if label.question):
            rated, present = _sides(label, cases)
            patients = {patient_key(case) for case, own in zip(cases, rated & (present == found), strict=True) if own}
            check_enough(len(patients), share, found, label.question_word)


def set_thresholds(
    folds: Sequence[Predictor],
    scores: Sequence[Sequence[Scored]],
    sensitivity: float | None = None,
    specificity: float | None = None,
    missed: float | None = None,
    false_alarms: float | None = None,
) -> None:
    """For each finding, on these cases. An ensemble's are set on its mean probability, and shared by its folds."""
    cases = [item.case for item in scores[0]]
    patients = np.array(list(map(patient_key, cases)))
    for inference in folds[0].calibrations if sensitivity or specificity or missed else ():
        own = inference == "prototypes"
        estimates = mean_estimates(
            [fold.estimates(fold.raw_scores(each, own), own) for fold, each in zip(folds, scores, strict=True)]
        )
        for label in (label for label in folds[0].task.targets if label.question):
            columns = label.columns(estimates[label.name], folds[0].calibration(own)[label.name])
            chances, (rated, present), changes = (
                columns[label.probability_column(label.question)],
                _sides(label, cases),
                dict[str, Any](),
            )
            if share := sensitivity or specificity:
                side = rated & (present == bool(sensitivity))
                changes["threshold"] = bounded_threshold(
                    chances[side], patients[side], share, bool(sensitivity), label.question_word
                )
            if missed and false_alarms:
                changes["bounds"] = (missed, false_alarms)
                changes["referral"] = referral_bounds(
                    chances[rated], present[rated], patients[rated], missed, false_alarms, label.question_word
                )
            for fold in folds:
                fold.calibration(own)[label.name] = replace(fold.calibration(own)[label.name], **changes)


def _sides(label: Label, cases: Sequence[Case]) -> tuple[np.ndarray, np.ndarray]:
    """Which cases are rated, and which have the finding."""
    truth = np.array([case.consensus(label) for case in cases], float)
    return ~np.isnan(truth), label.has_finding(truth)


def _rule(count: int, sensitivity: float | None, specificity: float | None) -> str:
    cases = f"{count:,} cases of the hospital for which this run was calibrated"
    if share := sensitivity or specificity:
        name = "sensitivity" if sensitivity else "specificity"
        bound = f"so that the lower end of the 95% interval of its {name} is at least {share:.1%}"
        return f"The threshold was set on {cases}, {bound}."
    return f"The threshold is the share that has the finding among {cases}."
