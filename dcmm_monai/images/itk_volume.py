"""A volume or a mask that is one array: NIfTI, any other format that ITK reads, or a SimpleITK image."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from dcmm_monai.errors import UserError
from dcmm_monai.images.decoding import medical_format, reading
from dcmm_monai.images.limits import check_size
from dcmm_monai.images.memory import InMemory, Source
from dcmm_monai.images.nifti import nifti_affine, read_nifti_header, read_nifti_values
from dcmm_monai.images.volume import Volume, volume_of_array

_PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
_DAMAGED = "is damaged, or is not a NIfTI, DICOM or other ITK volume"


@dataclass(frozen=True)
class Voxels:
    """(layers, k, j, i) `values` as stored, the first one's place in LPS, and the (3, 3) `steps` along k, j and i."""

    values: np.ndarray
    origin: np.ndarray
    steps: np.ndarray
    fields: dict[str, str] = field(default_factory=dict)

    def volume(self, source: Source, layer: int = 0) -> Volume:
        return volume_of_array(Path(str(source)), self.values[layer], self.origin, self.steps)


def read_itk_header(path: Path) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    with reading(path, _DAMAGED):
        reader.ReadImageInformation()
    return reader


def read_itk_volume(source: Source) -> Volume:
    """A whole volume or mask, decoded at once."""
    voxels = read_voxels(source)
    if len(voxels.values) > 1:
        raise UserError(f"{source}: holds several values for each voxel (colours, phases or layers); give one")
    return voxels.volume(source)


def read_voxels(source: Source) -> Voxels:
    with reading(source, _DAMAGED):
        if not isinstance(source, InMemory):
            voxels = _read_file(source)
        elif isinstance(source.value, sitk.Image) and source.value.GetDimension() > 2:
            voxels = itk_voxels(source.value)
        else:
            raise UserError(
                "has no voxel size or position in the patient, as a bare array or a picture has none;"
                " give a 3-D SimpleITK image or a file"
            )
        if voxels.values.dtype.kind == "f" and not np.isfinite([voxels.values.min(), voxels.values.max()]).all():
            raise UserError("holds values that are not numbers (NaN or infinite)")
    return voxels


def itk_voxels(image: sitk.Image) -> Voxels:
    axes, size = image.GetDimension(), (*image.GetSize(), 1)[:3]
    check_size("", size)
    steps, used = np.eye(3), min(axes, 3)
    steps[:used, :used] = (np.reshape(image.GetDirection(), (axes, axes)) * image.GetSpacing()).T[:used, :used]
    values = sitk.GetArrayFromImage(image).reshape(-1, *size[::-1], image.GetNumberOfComponentsPerPixel())
    layers = np.moveaxis(values, -1, 0).reshape(-1, *size[::-1])
    fields = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys() if key.startswith("Segment")}
    return Voxels(layers, np.array((*image.GetOrigin(), 0)[:3]), steps[::-1], fields)


def _read_file(path: Path) -> Voxels:
    if not path.is_file():
        raise UserError("no such file")
    if path.suffix.casefold() in _PICTURE_SUFFIXES:
        raise UserError("a picture has no HU values or position in the patient; give DICOM or NIfTI")
    if (medical_format(path) or "").startswith("NIfTI"):
        return _read_nifti(path)
    if path.name.casefold().endswith((".nii", ".nii.gz")):  # ITK would read its namesake with the other suffix
        raise UserError(_DAMAGED)
    reader = read_itk_header(path)
    check_size(path, (*reader.GetSize(), reader.GetNumberOfComponents()))
    return itk_voxels(reader.Execute())


def _read_nifti(path: Path) -> Voxels:
    header = read_nifti_header(path)
    values = read_nifti_values(path, header).T
    if (affine := nifti_affine(header)) is None:  # the axes are taken as LPS, as ITK and 3D Slicer do
        sizes = np.abs(header["pixdim"][1:4])
        if (sizes[np.greater(values.shape[:0:-1], 1)] == 0).any():
            raise UserError("its header gives no size of the voxels (pixdim)")
        affine = np.eye(3, 4) * [*np.where(sizes > 0, sizes, 1), 0]
    if not affine[:, 2].any():  # a single slice
        affine[:, 2] = np.cross(affine[:, 0], affine[:, 1])
    return Voxels(values, affine[:, 3], affine[:, :3].T[::-1])
