"""Which of a study's radiographs, mammograms or photographs are scored."""

import re
from collections.abc import Callable, Sequence
from itertools import groupby
from pathlib import Path

from pydicom import Dataset

from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.deploy.app.headers import read_header, words
from dcmm_monai.dicom.series import PRODUCT
from dcmm_monai.dicom.sources import laterality
from dcmm_monai.errors import UserError
from dcmm_monai.images.series import Series
from dcmm_monai.inputs.flags import is_other_body_part
from dcmm_monai.task import Task

_LATERAL = {"LL", "RL", "LAT", "LATERAL", "LEFT LATERAL", "RIGHT LATERAL"}
_WHOLE_STUDY = re.compile("patient|subject|participant|study|exam|visit|accession", re.I)
# Of the images of one side and view, in this order: each rule applies only if it leaves one.
_PASSED_OVER: dict[str, Callable[[Dataset], object]] = {
    "a secondary copy of this view": lambda image: "SECONDARY" in words(image, "ImageType"),
    "a special view, such as a spot compression": lambda image: _view(image).get("ViewModifierCodeSequence"),
}


def picture_cases(
    folder: Path, found: Sequence[Series], task: Task, together: bool
) -> tuple[list[Case], dict[str, str]]:
    """A case for each image that no rule passes over, and why the others were.

    Pictures that count `together` are a case for each side, unless the model's cases were patients or studies.
    """
    files, images, reasons = {}, {}, {}
    for path in (path for series in found for path in series.files):
        image = read_header(path)
        files[name := str(image.get("SOPInstanceUID") or path.name)] = path
        if reason := _unusable(image, task):
            reasons[name] = reason
        else:
            images[name] = image
    if not images:
        raise UserError(f"{folder}: no image matches this model; found only {'; '.join(sorted({*reasons.values()}))}")

    def pass_over(names: list[str], reason: str, applies: Callable[[Dataset], object]) -> None:
        if len(worse := [name for name in names if applies(images[name])]) < len(names):
            for name in worse:
                reasons[name] = reason
                del images[name]

    pass_over(list(images), "another body part", lambda image: is_other_body_part(_body_part(image), task))
    for reason, applies in _PASSED_OVER.items():
        for view in set(map(_side_and_view, images.values())):
            pass_over([name for name, image in images.items() if _side_and_view(image) == view], reason, applies)
    order = sorted(images, key=lambda name: (_side_and_view(images[name]), name))
    if not together:
        return [Case(name, "", files[name], origin=str(files[name])) for name in order], reasons
    sides = groupby(order, lambda name: _WHOLE_STUDY.search(task.case_column) is None and laterality(images[name]))
    groups = [list(names) for _, names in sides]
    return [Case(" + ".join(names), "", tuple(files[name] for name in names)) for names in groups], reasons


def _unusable(image: Dataset, task: Task) -> str:
    if image.get("Manufacturer") == PRODUCT:
        return "an earlier result"
    if "Rows" not in image and "Image" not in getattr(image.get("SOPClassUID"), "name", "Image"):
        return "an object that is no image"
    if image.get("Modality") == "SEG" or int(image.get("NumberOfFrames") or 1) > 1:
        return "an image with several frames, such as tomosynthesis"
    if words(image, "PresentationIntentType") == ["FOR PROCESSING"]:
        return "a raw image, meant for processing"
    if "CHEST" in map(str.upper, task.intended_use.body_parts) and _side_and_view(image)[1] in _LATERAL:
        return "a lateral view of the chest"
    return ""


def _body_part(image: Dataset) -> str:
    return words(image, "BodyPartExamined")[0]


def _view(image: Dataset) -> Dataset:
    return (image.get("ViewCodeSequence") or [Dataset()])[0]


def _side_and_view(image: Dataset) -> tuple[str, str]:
    return str(laterality(image)), words(image, "ViewPosition")[0] or words(_view(image), "CodeMeaning")[0]
