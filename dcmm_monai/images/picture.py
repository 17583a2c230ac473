"""One loader for 2-D images, which tells their format from their content."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dcmm_monai.errors import UserError
from dcmm_monai.images.array_picture import array_picture, itk_picture, read_nifti
from dcmm_monai.images.decoding import medical_format, reading
from dcmm_monai.images.dicom_picture import read_dicom, read_header
from dcmm_monai.images.limits import check_size
from dcmm_monai.images.memory import InMemory, Source
from dcmm_monai.images.metadata import identifier
from dcmm_monai.images.pixels import Picture
from dcmm_monai.images.raster_picture import open_raster, pillow_picture, read_raster

_SUFFIXES = (  # a file so named is meant as a picture, whatever it holds
    *(".png", ".jpg", ".jpeg", ".jp2", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".avif", ".pgm", ".ppm"),
    *(".nii", ".nii.gz", ".dcm", ".dicom"),
)
_COLOUR_SPREAD = 0.04  # between a pixel's channels; JPEG tints grey pictures by less
_COLOUR_SHARE = 0.02  # of the pixels; coloured lettering on a radiograph covers less


def load_picture(source: Source) -> Picture:
    """A picture as a viewer shows it: DICOM, NIfTI, whatever Pillow opens, or an image in memory."""
    with reading(source):
        picture = _in_memory(source.value) if isinstance(source, InMemory) else _in_file(source)
    pixels = picture.pixels
    if len(pixels) == 3 and (pixels[1:] == pixels[0]).all():
        pixels = pixels[:1]
    colour = len(pixels) == 3 and (np.ptp(pixels[:, ::4, ::4], axis=0) > _COLOUR_SPREAD).mean() > _COLOUR_SHARE
    return Picture(np.ascontiguousarray(pixels), picture.spacing, {**picture.facts, "colour": bool(colour)})


def _in_file(path: Path) -> Picture:
    kind = medical_format(path)
    return read_raster(path) if kind is None else read_dicom(path) if kind == "DICOM" else read_nifti(path)


def _in_memory(value: Any) -> Picture:
    if isinstance(value, np.ndarray):
        return array_picture(value)
    if isinstance(value, Image.Image):
        # One that is not yet decoded is still its file, of which we read more than Pillow does.
        if (
            getattr(value, "tile", None)
            and not value.tell()
            and (file := Path(getattr(value, "filename", ""))).is_file()
        ):
            return read_raster(file)
        check_size("", value.size)
        return pillow_picture(value)
    import SimpleITK as sitk

    if isinstance(value, sitk.Image):
        return itk_picture(value)
    raise UserError(f"is a {type(value).__name__}, and not a NumPy array, a PIL image or a SimpleITK image")


def picture_format(source: Source) -> str | None:
    """DICOM, NIfTI-1, NIfTI-2, or Pillow's name for the format, such as JPEG."""
    if isinstance(source, InMemory):
        return getattr(source.value, "format", None)
    if kind := medical_format(source):
        return kind
    with source.open("rb") as file:
        return getattr(open_raster(file), "format", None)


def is_picture(path: Path) -> bool:
    """Whether a file in a folder is meant as a picture. A damaged one is, so that it gets reported and not skipped."""
    named_so = path.name.casefold().endswith(_SUFFIXES)
    try:
        with reading(path):
            kind = picture_format(path)
    except UserError:
        return named_so and not path.is_dir()
    if kind == "DICOM":
        with suppress(UserError), reading(path):
            header = read_header(path)
            kind = getattr(header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID"), "name", "")
            return "Image Storage" in kind or ("Segmentation" not in kind and ("Rows" in header or not kind))
    return named_so or kind is not None


def dicom_patient_id(path: Path) -> str | None:
    """The header's patient identifier; None for placeholders, other formats and unreadable files."""
    with suppress(UserError), reading(path):
        if medical_format(path) == "DICOM":
            return identifier(read_header(path), "PatientID") or None
    return None
