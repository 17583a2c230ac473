"""From a folder to the cases in it, and from their explanations to the application's output."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.deploy.app.nodules import nodule_cases
from dcmm_monai.deploy.app.views import picture_cases
from dcmm_monai.deploy.covariates import with_covariates
from dcmm_monai.deploy.replies import result_json
from dcmm_monai.dicom import SIDE_RULE, Side, per_side, write_results
from dcmm_monai.dicom.sources import SIDES, Subject, source_images
from dcmm_monai.errors import UserError
from dcmm_monai.explain import Explanation, wording
from dcmm_monai.files import check_unused, new_folder, write_json
from dcmm_monai.images.series import find_series
from dcmm_monai.inputs import Input
from dcmm_monai.task import Task


@dataclass(frozen=True)
class Study:
    """The `cases` to score, and why each other series or image of the model's modality was `passed_over`, by UID."""

    cases: list[Case]
    passed_over: dict[str, str]


def check_output(folder: Path, output: Path) -> None:
    if not folder.is_dir():
        raise UserError(f"{folder}: is not a folder. Give the folder of one DICOM study.")
    check_unused(output)


def read_study(folder: Path, task: Task, kind: Input, nodules: Path | None, scratch: Path) -> Study:
    """`nodules` is a file of positions outside the study. Masks are written into `scratch`."""
    if not (found := find_series(folder)):
        raise UserError(f"{folder}: holds no DICOM files")
    if (count := len({series.study_uid for series in found})) > 1:
        raise UserError(f"{folder}: holds {count} studies. Give one at a time.")
    wanted = task.intended_use.modalities
    if not (matching := [series for series in found if not wanted or series.modality in wanted]):
        present = ", ".join(sorted({series.modality or "none stated" for series in found}))
        raise UserError(f"{folder}: no series matches this model, which is for {', '.join(wanted)}; found {present}")
    if kind.marked:
        cases, passed_over = nodule_cases(folder, matching, task, nodules, found, scratch)
    elif nodules:
        raise UserError(f"{nodules}: this model scores whole images, and takes no positions")
    else:
        cases, passed_over = picture_cases(folder, matching, task, kind.together)
    return Study([with_covariates(case, task) for case in cases], passed_over)


def write_study(study: Study, explanations: Sequence[Explanation], output: Path) -> str:
    """Write the DICOM objects and `results.json`, all or nothing. Returns a line for each result."""
    subjects = [Subject(number, each, source_images(each)) for number, each in enumerate(explanations, 1)]
    cases = [
        {"id": subject.why.case.case_id, "title": subject.title}
        | {"series_instance_uid": subject.images[0].SeriesInstanceUID}
        | result_json(subject.why)
        for subject in subjects
    ]
    sides = {SIDES[side.laterality]: _side_json(side) for side in per_side(explanations)}
    with new_folder(output) as draft:
        write_results(explanations, draft)
        write_json(draft / "results.json", {"cases": cases, "sides": sides, "passed_over": study.passed_over})
    lines = [f"{subject.title}: {wording.summary(subject.why)}" for subject in subjects]
    lines += [f"The {name} side: {side['summary']}" for name, side in sides.items()]
    return "\n".join([*lines, f"For research use only. Results are in {output}"])


def _side_json(side: Side) -> dict[str, Any]:
    """The first target's result, and then every target's."""
    results = {name: wording.answer_json(answer) for name, answer in side.answers.items()}
    return next(iter(results.values())) | {
        "summary": "; ".join(wording.result(why, why.answers[name]) for name, why in side.worst.items()),
        "results": {name: own | {"case": side.worst[name].case.case_id} for name, own in results.items()},
        "cases": [why.case.case_id for why in side.views],
        "rule": SIDE_RULE,
    }
