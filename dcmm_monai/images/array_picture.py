"""Pictures that are arrays of values: one slice as NIfTI or as a SimpleITK image, or a NumPy array."""

from pathlib import Path
from typing import Any

import numpy as np

from dcmm_monai.errors import UserError
from dcmm_monai.images.brightness import to_unit_range
from dcmm_monai.images.limits import check_size
from dcmm_monai.images.nifti import nifti_affine, read_nifti_header, read_nifti_values
from dcmm_monai.images.pixels import Picture, valid_spacing

# Down and to the right on the screen, in LPS, for a sagittal, a coronal and an axial plane.
_SCREENS = np.array([[(0, 0, -1), (0, 1, 0)], [(0, 0, -1), (1, 0, 0)], [(0, 1, 0), (1, 0, 0)]])


def array_picture(values: np.ndarray, spacing: Any = None) -> Picture:
    """(H, W) or (H, W, channels) values. Of 2 or 4 channels the last is alpha, and the picture lies over black."""
    if values.ndim not in (2, 3) or values.shape[2:] > (4,) or values.dtype.kind not in "buif":
        raise UserError(
            f"is an array of shape {values.shape} and type {values.dtype}, where a picture is numbers in the shape"
            " (H, W), (H, W, 3) or (H, W, 4). A volume needs its geometry: give a SimpleITK image or a file"
        )
    check_size("", values.shape[:2])
    planes = np.moveaxis(np.atleast_3d(values), -1, 0)
    alpha = len(planes) in (2, 4)
    pixels = to_unit_range(planes[:-1]) * to_unit_range(planes[-1]) if alpha else to_unit_range(planes)
    return Picture(pixels, valid_spacing(spacing) or (1.0, 1.0))


def read_nifti(path: Path) -> Picture:
    header = read_nifti_header(path)
    shape = header.get_data_shape()
    axes = _two_axes(shape[:4] if shape[4:] in ((3,), (4,)) else shape)  # the fifth axis holds colours
    values = read_nifti_values(path, header)
    if (affine := nifti_affine(header)) is not None:
        return _upright(values, affine[:, 3], affine[:, axes].T)
    if header["regular"] != b"r" or b"Time=" not in header["descrip"].item():
        raise UserError("its header does not say which way is up (it has no sform or qform); save it with one")
    rows = _plane(values)[::-1]  # dcm2niix writes them from the bottom up
    return array_picture(rows, header["pixdim"][1:4][axes[::-1]])


def itk_picture(image: Any) -> Picture:
    from dcmm_monai.images.itk_volume import itk_voxels

    axes, voxels = _two_axes(image.GetSize()), itk_voxels(image)
    return _upright(voxels.values.transpose(3, 2, 1, 0), voxels.origin, voxels.steps[::-1][axes])


def _two_axes(shape: tuple[int, ...]) -> list[int]:
    if len(axes := [axis for axis, side in enumerate(shape) if side != 1]) != 2 or axes[1] > 2:
        raise UserError(f"is {' × '.join(map(str, shape))} voxels, where one 2-D picture is expected")
    return axes


def _plane(values: np.ndarray) -> np.ndarray:
    """(rows, columns, channels) of (i, j, k, channels), whose first long axis runs along the rows."""
    return values.reshape(*(side for side in values.shape[:3] if side != 1), -1).swapaxes(0, 1)


def _upright(values: np.ndarray, origin: np.ndarray, steps: np.ndarray) -> Picture:
    """As a viewer shows the plane whose two stored axes take these (2, 3) steps in LPS."""
    plane, steps = _plane(values), steps[::-1]
    spacing = np.linalg.norm(steps, axis=1)
    # An identity matrix in RAS is what programs write who know no geometry.
    if origin.any() or not np.allclose(steps / spacing[:, None], [(0, -1, 0), (-1, 0, 0)]):
        towards = (steps / spacing[:, None]) @ _SCREENS[np.abs(np.cross(*steps)).argmax()].T
        if abs(towards[0, 1]) > abs(towards[0, 0]):
            plane, towards, spacing = plane.swapaxes(0, 1), towards[::-1], spacing[::-1]
        plane = np.flip(plane, tuple(np.flatnonzero(np.diag(towards) < 0)))
    return array_picture(plane, spacing)
