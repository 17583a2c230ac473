"""What kind of images a user's data holds."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.cohorts.image_table import named_path
from dcmm_monai.errors import Problems, UserError
from dcmm_monai.images.dicom_picture import read_header
from dcmm_monai.images.matrix import MATRIX_SUFFIXES
from dcmm_monai.images.metadata import dicom_facts
from dcmm_monai.images.picture import load_picture, picture_format, reading
from dcmm_monai.images.volume_files import open_volume
from dcmm_monai.inputs import Input, MatrixInput, NoduleInput, PictureInput
from dcmm_monai.tables import Table

_LOOKED_AT = 50


def kind_of_rows(table: Table) -> type[Input]:
    """A row is a nodule if it says so, or if it marks a place in a volume."""
    if any(map(table.has, ("nodule_id", "centre_z", "center_z"))):
        return NoduleInput
    images = (named_path(row, "image") for row in table.rows)
    if (first := next((image for image in images if image.exists()), None)) is None:
        return PictureInput
    if first.suffix.casefold() in MATRIX_SUFFIXES:
        return MatrixInput
    with suppress(UserError):
        if table.has("mask") and open_volume(first).shape[0] > 1:
            return NoduleInput
    return PictureInput


def in_colour(cases: Sequence[Case]) -> bool:
    """Whether any of some evenly spread pictures is. Files that cannot be read are left to `check`."""
    files, problems = _files(cases)[:: max(1, len(cases) // _LOOKED_AT)], Problems()
    for file in files:
        with problems.at(str(file)):
            if load_picture(file).facts["colour"]:
                return True
    if len(problems.messages) == len(files):
        raise UserError(problems.messages[0])
    return False


def modalities(cases: Sequence[Case]) -> tuple[str, ...]:
    found = set()
    for file in _files(cases):
        with suppress(UserError), reading(file):
            if picture_format(file) == "DICOM":
                found.add(dicom_facts(read_header(file)).get("modality", ""))
    return tuple(sorted(found - {""}))


def _files(cases: Sequence[Case]) -> list[Path]:
    return [case.image for case in cases if isinstance(case.image, Path)]
