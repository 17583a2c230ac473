"""NIfTI-1 and NIfTI-2 files, by the standard's geometry. ITK would drop a shear, and can read another file."""

from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.arrayproxy import ArrayProxy
from numpy.lib.recfunctions import structured_to_unstructured

from dcmm_monai.errors import UserError
from dcmm_monai.files import atomic
from dcmm_monai.images.decoding import medical_format, unzipped
from dcmm_monai.images.limits import check_size
from dcmm_monai.images.volume import Volume

_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # metres and microns; all else is taken as mm
_SCANNER, _TEMPLATES = 1, (3, 4, 5)  # codes of a transform's space


def read_nifti_header(path: Path) -> nibabel.Nifti1Header:
    kind = nibabel.Nifti2Header if medical_format(path) == "NIfTI-2" else nibabel.Nifti1Header
    with unzipped(path) as file:
        return kind(file.read(kind.sizeof_hdr), check=False)


def read_nifti_values(path: Path, header: nibabel.Nifti1Header) -> np.ndarray:
    """(i, j, k, components), with the header's scaling applied."""
    shape = (*header.get_data_shape(), 1, 1)
    sides = [side for side in shape if side != 1]
    check_size(path, sides if len(sides) > 1 else shape[:3])
    if header["magic"].item().startswith(b"ni"):  # the voxels of a .hdr lie beside it
        path = Path(nibabel.Nifti1Pair.filespec_to_file_map(path)["image"].filename or path)
    elif not header["vox_offset"]:
        header["vox_offset"] = header.single_vox_offset
    with unzipped(path) as file:
        stored = ArrayProxy(file, header, mmap=False)
        values = np.asarray(stored, None if (stored.slope, stored.inter) == (1, 0) else np.float32)
        file.read(1)  # at its end, gzip compares its checksum
    values = values.reshape(*shape[:3], -1, order="F")
    return structured_to_unstructured(values[..., 0]) if values.dtype.names else values


def nifti_affine(header: nibabel.Nifti1Header) -> np.ndarray | None:
    """(3, 4), from (i, j, k, 1) to LPS in mm. None where neither transform is in force."""
    sform, space = header.get_sform(coded=True)
    qform = _qform(header) if header["qform_code"] > 0 else None
    if qform is not None and (sform is None or (header["qform_code"] == _SCANNER and space in _TEMPLATES)):
        affine = qform
    elif sform is not None:
        affine = sform
    elif header["qform_code"] > 0:
        raise UserError("its header gives no size of the voxels (pixdim), or no valid rotation")
    else:
        return None
    axes = [axis for axis, side in enumerate(header.get_data_shape()[:3]) if side > 1]
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, axes]) < len(axes):
        raise UserError("its header's transform (sform or qform) is empty or flat, so the voxels have no place")
    if qform is not None and not _agree(affine, qform, axes):
        raise UserError(
            "its header contradicts itself: the sform and the qform put the voxels in different places."
            " Convert it again, or set the wrong one's code to 0"
        )
    for axis in axes:  # where the direction cosines were rounded, pixdim is the more exact
        if abs((ratio := header["pixdim"][1 + axis] / np.linalg.norm(affine[:3, axis])) - 1) < 2e-3:
            affine[:3, axis] *= ratio
    return affine[:3] * [[-1], [-1], [1]] * _MM_PER_UNIT.get(int(header["xyzt_units"]) & 7, 1)


def _qform(header: Any) -> np.ndarray | None:
    header = header.copy()
    sides = (*header.get_data_shape(), 1, 1)[:3]
    sizes = np.where(np.equal(sides, 1) & (header["pixdim"][1:4] == 0), 1, np.abs(header["pixdim"][1:4]))
    header["pixdim"][:4] = (-1 if header["pixdim"][0] < 0 else 1, *sizes)
    try:
        return header.get_qform() if (sizes > 0).all() else None
    except ValueError:
        return None


def _agree(sform: np.ndarray, qform: np.ndarray, axes: list[int]) -> bool:
    """A qform cannot hold the shear of a tilted gantry, and may differ by as much as that."""
    steps = sform[:3, axes]
    sizes = np.linalg.norm(steps, axis=0)
    shear = np.abs((steps.T @ steps) / np.outer(sizes, sizes) - np.eye(len(axes))).max(initial=0)
    apart = np.linalg.norm(steps - qform[:3, axes], axis=0) / sizes
    return bool((apart <= 0.01 + 1.5 * shear).all() and np.linalg.norm(sform[:3, 3] - qform[:3, 3]) <= 0.5)


def write_mask(inside: np.ndarray, volume: Volume, path: Path) -> None:
    """Booleans on the volume's grid, in the order of axes that its source stores."""
    stored = volume.layout.to_stored(inside)
    reach = np.maximum(np.array(stored.shape) - 1, 1)
    origin, *ends = volume.to_patient(volume.layout.indices(np.vstack([np.zeros(3), np.diag(reach)]), volume.shape))
    to_lps = nibabel.affines.from_matvec(((ends - origin) / reach[:, None])[::-1].T, origin)
    image = nibabel.Nifti1Image(stored.T.astype(np.uint8), np.diag([-1, -1, 1, 1]) @ to_lps)
    image.header.set_xyzt_units("mm")
    with atomic(path) as draft:
        nibabel.save(image, draft)
