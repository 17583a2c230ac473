"""Predictions, metrics and the cohort report, as training, evaluation and cross-validation write them."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from dcmm_monai.cohorts.cohort import Cohort
from dcmm_monai.cohorts.linking import patient_key
from dcmm_monai.cohorts.sites import sites_of
from dcmm_monai.engines.predictor import Predictor, joint_calibration, tabulate
from dcmm_monai.engines.scoring import Scored
from dcmm_monai.engines.tables import Predictions
from dcmm_monai.errors import UserError
from dcmm_monai.explain import Explanation
from dcmm_monai.explain.maps import UNTESTED
from dcmm_monai.files import claimed, write_json
from dcmm_monai.metrics import Baselines, summarise
from dcmm_monai.reports import CohortReport, Flow, worst_cases, write_report
from dcmm_monai.reports.case import gallery_item
from dcmm_monai.reports.cohort_plots import PLOT_NAMES
from dcmm_monai.reports.gallery import Gallery
from dcmm_monai.reports.plots import FIGURES
from dcmm_monai.runs.folder import check_place
from dcmm_monai.runs.settings import new_folder_name
from dcmm_monai.tables import write_table
from dcmm_monai.task import THRESHOLD_RULE, Task
from dcmm_monai.workflows.compare import read_scored

PROTOTYPE_INFERENCE = "prototype_inference"
_RESULTS = ("predictions.csv", "slices.csv", "metrics.json", "report.html", "failures.csv", "unfinished")
_UNPOOLED = ("interval", "gain", "note")


@contextmanager
def results_folder(folder: Path | None, name: str) -> Iterator[Path]:
    """Where to write, which is never over earlier results, nor where another process is writing."""
    folder = folder or new_folder_name(name)
    check_place(folder)
    with claimed(folder):
        figures = (file.relative_to(folder) for plot in PLOT_NAMES for file in folder.glob(f"{FIGURES}/*{plot}.*"))
        for file in (*_RESULTS, "explanation.html", "explanation.json", "index.html", *map(str, figures)):
            if (folder / file).exists():
                raise UserError(f"{folder}: already holds {file}. Choose another output folder.")
        yield folder


def write_predictions(folder: Path, predictions: Predictions) -> None:
    if predictions.slices is not None:
        write_table(folder / "slices.csv", predictions.slices)
    write_table(folder / "predictions.csv", predictions.cases)


def read_predictions(folder: Path, task: Task) -> Predictions:
    slices = folder / "slices.csv"
    return Predictions(
        read_scored(folder / "predictions.csv", task), read_scored(slices, task) if slices.exists() else None
    )


def threshold_of(folds: Sequence[Predictor], by_prototypes: bool | None = None) -> float:
    """The first target's."""
    threshold = joint_calibration(folds, by_prototypes)[folds[0].task.target.name].threshold
    return 0.5 if threshold is None else threshold


def report_on(
    folds: Sequence[Predictor],
    cohort: Cohort,
    predictions: Predictions,
    baselines: Baselines | None,
    scored: Any,
    validation_cases: int,
    seen_patients: int = 0,
) -> CohortReport:
    first, threshold, calibrations = folds[0], threshold_of(folds), joint_calibration(folds)
    network = type(first.network).__name__
    inference: Any = "prototypes" if first.by_prototypes else "heads"
    site_column = first.bundle.config.get("site_column") if scored == "test" else None
    # Against another reference, the model's first target answers for the cohort's.
    judged = {
        label.name: calibrations[own.name] for label, own in zip(cohort.task.targets, first.task.targets, strict=False)
    }
    return CohortReport(
        task=cohort.task,
        cases=predictions.cases,
        slices=predictions.slices,
        summary=summarise(cohort.task, predictions.cases, predictions.slices, baselines, threshold),
        threshold=threshold,
        threshold_rule=first.bundle.metadata.get("threshold_rule", THRESHOLD_RULE)
        if scored in ("external", "calibration")
        else THRESHOLD_RULE,
        calibrations=judged,
        validation_cases=validation_cases,
        demo=first.demo,
        model_name=first.bundle.metadata["name"],
        network=network if len(folds) == 1 else f"an ensemble of {len(folds)} {network} models",
        inference=inference,
        scored=scored,
        flow=flow_of(cohort, seen_patients),
        notes=cohort.notes,
        validation=pooled(folds, "validation") if first.metrics.get("inference") == inference else None,
        explanations=pooled(folds, "explanations"),
        shortcuts=pooled(folds, "shortcuts"),
        # A run that is still being trained has no `scored`, and a calibrated one's shortcuts are its new cases'.
        learned_shortcuts=pooled(folds, "shortcuts") if first.metrics.get("scored") in ("test", "validation") else {},
        held_out_sites=[sites_of(cohort.part("test"), site_column)] if site_column else (),
    )


def pooled(folds: Sequence[Predictor], key: str) -> dict[str, Any]:
    """A part of the folds' metrics.json as one: mean figures, summed counts, and the verdict of most."""
    parts = [fold.metrics.get(key, {}) for fold in folds]
    return _pooled(parts) if len(parts) > 1 else parts[0]


def _pooled(parts: Sequence[Any], key: str = "") -> Any:
    if all(isinstance(part, Mapping) for part in parts):
        shared = [name for name in parts[0] if name not in _UNPOOLED and all(name in part for part in parts)]
        return {name: _pooled([part[name] for part in parts], name) for name in shared}
    if all(type(part) in (int, float) for part in parts):
        return sum(parts) if key == "n" else sum(parts) / len(parts)
    usual = next((part for part in parts if 2 * parts.count(part) > len(parts)), None)
    return UNTESTED if usual is None and key == "verdict" else usual


def gallery(report: CohortReport, explained: Callable[[str], Explanation]) -> Gallery:
    """The worst errors, `explained` by their case id. One whose file has gone meanwhile is listed without a picture."""
    items, explained = {}, cache(explained)
    for target, case_id in worst_cases(report.task, report.cases, report.threshold):
        with suppress(UserError):
            why = explained(case_id)
            items[target, case_id] = gallery_item(why if target == report.task.target.name else why.about(target))
    return items


def by_prototypes(
    folder: Path, folds: Sequence[Predictor], scores: Sequence[Sequence[Scored]], baselines: Baselines | None
) -> dict[str, Any]:
    """For HierViT's heads: write the same cases as decided by prototypes, and return their part of metrics.json."""
    if scores[0][0].prototype_scores is None or folds[0].by_prototypes:
        return {}
    task, tables = folds[0].task, tabulate(folds, scores, by_prototypes=True)
    write_prototype_inference(folder, task, tables)
    return {PROTOTYPE_INFERENCE: summarise(task, tables.cases, tables.slices, baselines, threshold_of(folds, True), 0)}


def write_prototype_inference(folder: Path, task: Task, predictions: Predictions) -> None:
    """As a folder that `compare` takes."""
    write_predictions(folder / PROTOTYPE_INFERENCE, predictions)
    task.save(folder / PROTOTYPE_INFERENCE / "task.json")


def write_results(folder: Path, report: CohortReport, extra: dict[str, Any]) -> None:
    """`metrics.json` comes last, so it stands only beside complete results."""
    write_predictions(folder, Predictions(report.cases, report.slices))
    write_report(folder, report)
    about: dict[str, Any] = {"demo": report.demo, "scored": report.scored, "inference": report.inference}
    tests = {"explanations": report.explanations, "shortcuts": report.shortcuts}
    referrals = {
        name: {"thresholds": None if "fold" in report.cases else own.referral, "bounds": own.bounds}
        for name, own in report.calibrations.items()
        if own.referral
    }
    about |= {"overlap_checked": report.overlap_checked} | ({"referrals": referrals} if referrals else {})
    write_json(folder / "metrics.json", {**about, **report.summary, **tests, **extra})


def flow_of(cohort: Cohort, seen_patients: int = 0) -> Flow:
    parts = {split: cohort.part(split) for split in ("train", "val", "test")}
    return Flow(
        found=len(cohort.cases) + len(cohort.exclusions),
        exclusions=Counter(exclusion.reason for exclusion in cohort.exclusions),
        splits={split: (len(cases), len(set(map(patient_key, cases)))) for split, cases in parts.items() if cases},
        seen_patients=seen_patients,
        pictures=Counter(len(case.files) for case in cohort.cases) if cohort.task.case_column else {},
    )
