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
from dcmm_monai.images.picture import is_picture, load_picture, picture_format, reading
from dcmm_monai.images.volume_files import open_volume
from dcmm_monai.inputs import Input, MatrixInput, NoduleInput, PictureInput
from dcmm_monai.tables import Table

_LOOKED_AT = 50


def kind_of_rows(table: Table) -> type[Input]:
    """A row is a nodule if it says so, or if it marks a place in a volume."""
    if any(map(table.has, ("nodule_id", "centre_z", "center_z"))):
        return NoduleInput
    if (image := _first(table, "image")) is None:
        return PictureInput
    if image.suffix.casefold() in MATRIX_SUFFIXES:
        return MatrixInput
    # One slice of a series opens as the whole series, so a mask that is a picture says that the slice is meant.
    if table.has("mask") and not _is_flat(_first(table, "mask") or image):
        with suppress(UserError):
            if open_volume(image).shape[0] > 1:
                return NoduleInput
    return PictureInput


def _first(table: Table, name: str) -> Path | None:
    return next(filter(Path.exists, (named_path(row, name) for row in table.rows)), None)


def _is_flat(file: Path) -> bool:
    with suppress(UserError):
        return file.is_file() and is_picture(file) and load_picture(file) is not None
    return False


def in_colour(cases: Sequence[Case]) -> bool:
    """Whether any of some evenly spread pictures is. Files that cannot be read are left to `check`."""
    files, problems = _files(cases[:: max(1, len(cases) // _LOOKED_AT)]), Problems()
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
    return [file for case in cases for file in case.files]
