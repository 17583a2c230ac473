"""A volume or a mask in one file: NIfTI, or any other format that ITK reads."""

import gzip
import zlib
from pathlib import Path
from typing import cast

import nibabel
import numpy as np
import SimpleITK as sitk

from dcmm_monai.errors import UserError
from dcmm_monai.images.limits import check_size
from dcmm_monai.images.volume import Volume, volume_of_array

_NIFTI_FLOATS = ("16", "64")
_PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
_DAMAGED = "is damaged, or is not a NIfTI, DICOM or other ITK volume"


def read_itk_header(path: Path) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
    except RuntimeError as error:
        raise UserError(f"{path}: {_DAMAGED}") from error
    return reader


def read_itk_volume(path: Path) -> Volume:
    """One file that holds a whole volume or mask, decoded at once."""
    if not path.is_file():
        raise UserError(f"{path}: no such file")
    if path.suffix.casefold() in _PICTURE_SUFFIXES:
        raise UserError(f"{path}: a picture has no HU values or position in the patient; give DICOM or NIfTI")
    reader = read_itk_header(path)
    try:
        size = reader.GetSize()
        check_size(path, (*size, 1) if len(size) == 2 else size)
        if reader.GetNumberOfComponents() > 1 or len(size) > 3:
            raise UserError(f"{path}: holds several values for each voxel (colours, phases or layers); give one")
        _check_complete(path, reader)
        image = reader.Execute()
    except (RuntimeError, OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path}: {_DAMAGED}") from error
    if len(size) == 2:
        image = sitk.JoinSeries(image)
    steps = (np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()).T[::-1]
    return volume_of_array(path, sitk.GetArrayFromImage(image), np.array(image.GetOrigin()), steps)


def _check_complete(path: Path, reader: sitk.ImageFileReader) -> None:
    """ITK fills in a NIfTI file that is cut short, turns NaN into 0 HU, and never looks at gzip's checksum."""
    if path.name.casefold().endswith((".nii", ".nii.gz")):
        offset, bits = (int(float(reader.GetMetaData(key))) for key in ("vox_offset", "bitpix"))
        with gzip.open(path) if path.suffix.casefold() == ".gz" else path.open("rb") as file:
            file.seek(offset + int(np.prod(reader.GetSize())) * bits // 8 - 1)
            if not file.read(2):
                raise EOFError
        if reader.GetMetaData("datatype") in _NIFTI_FLOATS:
            stored = cast(nibabel.Nifti1Image, nibabel.load(path)).dataobj
            if not np.isfinite(np.asarray(stored)).all():
                raise UserError(f"{path}: holds values that are not numbers (NaN or infinite)")
