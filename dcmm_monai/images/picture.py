"""One loader for 2-D images, which tells their format from their content."""

import gzip
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from dcmm_monai.errors import UserError
from dcmm_monai.images.dicom_picture import read_dicom, read_header
from dcmm_monai.images.metadata import identifier
from dcmm_monai.images.nifti_picture import read_nifti
from dcmm_monai.images.pixels import Picture
from dcmm_monai.images.raster_picture import read_raster

_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".nii", ".nii.gz", ".dcm", ".dicom")
_SIGNATURES = (  # offset, bytes, format; DICOM comes first, as its preamble may be a TIFF header
    (128, b"DICM", "DICOM"),
    (0, b"\x89PNG", "PNG"),
    (0, b"\xff\xd8\xff", "JPEG"),
    (0, (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"), "TIFF"),
    (344, b"n+1\0", "NIfTI-1"),
    (4, b"n+2\0", "NIfTI-2"),
    (0, (b"\x08\0\0\0", b"\x08\0\x05\0", b"\x08\0\x08\0", b"\x02\0\0\0UL"), "DICOM"),  # without a preamble
)
_COLOUR_SPREAD = 0.04  # between a pixel's channels; JPEG tints grey pictures by less
_COLOUR_SHARE = 0.02  # of the pixels; coloured lettering on a radiograph covers less


def load_picture(path: Path) -> Picture:
    """A DICOM, NIfTI, PNG, JPEG or TIFF picture as a viewer shows it."""
    with reading(path):
        kind = picture_format(path)
        if kind is None:
            raise UserError("is not a DICOM, NIfTI, PNG, JPEG or TIFF image")
        if kind == "DICOM":
            picture = read_dicom(path)
        else:
            picture = read_nifti(path, kind) if kind.startswith("NIfTI") else read_raster(path, kind)
    pixels = picture.pixels
    if len(pixels) == 3 and (pixels[1:] == pixels[0]).all():
        pixels = pixels[:1]
    colour = len(pixels) == 3 and (np.ptp(pixels[:, ::4, ::4], axis=0) > _COLOUR_SPREAD).mean() > _COLOUR_SHARE
    return Picture(np.ascontiguousarray(pixels), picture.spacing, {**picture.facts, "colour": bool(colour)})


def picture_format(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(348)
    if start.startswith(b"\x1f\x8b"):
        with gzip.open(path) as unzipped:
            start = unzipped.read(348)
    return next((name for offset, marks, name in _SIGNATURES if start.startswith(marks, offset)), None)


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
        if picture_format(path) == "DICOM":
            return identifier(read_header(path), "PatientID") or None
    return None


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file in whatever goes wrong: on damaged files, decoders raise errors of every type."""
    try:
        yield
    except UserError as error:
        if str(error).startswith(str(path)):
            raise
        raise UserError(f"{path}: {error}") from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise UserError(f"{path}: cannot be opened ({error.strerror})") from error
    except MemoryError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        raise UserError(f"{path}: cannot be decoded; it may be damaged or cut short ({cause})") from error
