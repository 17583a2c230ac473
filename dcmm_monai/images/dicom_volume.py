"""A CT in DICOM files. A slice is decoded only when it is read."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom

from dcmm_monai.errors import UserError
from dcmm_monai.images.dicom_picture import decode_pixels
from dcmm_monai.images.limits import check_size
from dcmm_monai.images.metadata import FACT_TAGS, dicom_facts
from dcmm_monai.images.series import Instance, Series
from dcmm_monai.images.volume import AxisOrder, Volume, volume_of_array


def read_dicom_volume(source: Path, found: Sequence[Series]) -> Volume:
    """The one stack of slices, or the one multi-frame CT, among the series `found` at `source`."""
    stacks = [series for series in found if series.slices]
    stacks = [series for series in stacks if series.modality == "CT"] or stacks
    if len(stacks) > 1:
        listed = ", ".join(f"{series.uid} ({len(series.slices)} slices)" for series in stacks[:5])
        raise UserError(f"{source}: holds {len(stacks)} DICOM series; give the folder of one of them: {listed}")
    if stacks:
        volume, dicom = _stack(source, stacks[0]), tuple(instance.path for instance in stacks[0].slices)
    elif len(frames := [i for s in found for i in s.instances if i.frames > 1 and i.modality == "CT"]) == 1:
        volume, dicom = _read_frames(frames[0]), (frames[0].path,)
    else:
        others = f", only {', '.join(sorted({series.modality for series in found}))} files" if found else ""
        raise UserError(f"{source}: holds no DICOM CT slices with a position and a pixel spacing{others}")
    header = pydicom.dcmread(dicom[0], stop_before_pixels=True, force=True, specific_tags=list(FACT_TAGS))
    return replace(volume, facts=dicom_facts(header), dicom=dicom)


def _read_frames(instance: Instance) -> Volume:
    """An Enhanced CT file, whose frames may be in any order."""
    import highdicom

    check_size(instance.path, (instance.frames, *instance.shape))
    try:
        stored = highdicom.imread(instance.path).get_volume(dtype=np.float32)
    except Exception as error:  # each codec and each check of the frames has its own kind
        raise UserError(f"{instance.path}: its frames cannot be decoded, or are not one evenly spaced stack") from error
    return volume_of_array(instance.path, stored.array, stored.affine[:3, 3], stored.affine[:3, :3].T)


def _stack(source: Path, series: Series) -> Volume:
    first = series.slices[0]
    grids = np.array([(*s.shape, *s.spacing, *s.orientation) for s in series.slices])
    if (odd := np.flatnonzero(np.abs(grids - grids[0]).max(axis=1) > 1e-2)).size:
        names = f"{first.path.name} and {series.slices[odd[0]].path.name}"
        raise UserError(f"{source}: {names} differ in size, pixel spacing or orientation")
    check_size(first.path, first.shape)
    check_size(source, (len(series.slices), *first.shape))
    steps = np.reshape(first.orientation, (2, 3))[::-1] * np.reshape(first.spacing, (2, 1))
    normal = np.cross(steps[1], steps[0]) / np.prod(first.spacing)
    if abs(np.linalg.norm(normal) - 1) > 1e-2:
        raise UserError(f"{first.path}: its Image Orientation is not two perpendicular directions")
    normal *= np.sign(normal[np.abs(normal).argmax()])
    slices = _in_order(series.slices, normal)
    origins, files = np.array([s.position for s in slices]), tuple(s.path for s in slices)
    gaps = np.diff(origins @ normal)
    thickness = first.thickness if first.thickness > 0 else float(np.median(gaps)) if gaps.size else 1.0
    layout = AxisOrder.of(np.vstack([normal, steps]))
    if layout.order[0] != 0:
        if gaps.size and np.ptp(gaps) > 0.1 * gaps.min():
            raise UserError(f"{source}: this coronal or sagittal series has missing or unevenly spaced slices")
        across = (origins[-1] - origins[0]) / gaps.size if gaps.size else normal
        return volume_of_array(source, _decode(files, first.shape), origins[0], np.vstack([across, steps]))
    # One slice's grid, turned like any other volume, says how far each slice's first pixel moves.
    grid = volume_of_array(source, np.empty((1, *first.shape), bool), np.zeros(3), np.vstack([normal, steps]))

    def decode(indices: list[int]) -> np.ndarray:
        return layout.from_stored(_decode([files[index] for index in indices], first.shape))

    shape = (len(files), *grid.shape[1:])
    return Volume(source, shape, origins + grid.origins, grid.steps, thickness, decode, files, layout)


def _in_order(slices: tuple[Instance, ...], normal: np.ndarray) -> list[Instance]:
    """From foot to head. Of slices at one position the lowest Instance Number is kept, as in pylidc."""
    kept: dict[float, Instance] = {}
    for instance in sorted(slices, key=lambda instance: instance.number):
        kept.setdefault(round(float(normal @ instance.position), 3), instance)
    return [kept[height] for height in sorted(kept)]


def _decode(files: Sequence[Path], shape: tuple[int, int]) -> np.ndarray:
    """(files, rows, columns) in HU."""
    slices = np.empty((len(files), *shape), np.float32)
    for path, values in zip(files, slices, strict=True):
        try:
            dataset = pydicom.dcmread(path, force=True)
            stored, slope = decode_pixels(dataset).reshape(shape), float(dataset.get("RescaleSlope") or 1)
            np.multiply(stored, slope, out=values, dtype=np.float32)
            values += float(dataset.get("RescaleIntercept") or 0)
        except Exception as error:  # each codec has its own kinds
            raise UserError(f"{path}: its pixels are damaged, cut short or not grey values") from error
    return slices
