"""Choosing one stack of one acquisition among the slices of a folder."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np

from dcmm_monai.errors import UserError
from dcmm_monai.images.decoding import reading
from dcmm_monai.images.dicom_picture import read_header
from dcmm_monai.images.headers import frame_headers, numbers
from dcmm_monai.images.limits import check_size
from dcmm_monai.images.series import Instance, Series

_FEW = 3  # slices: so many can be reference pictures, or the overlap where one table position meets the next


def choose_stack(source: Path, found: Sequence[Series]) -> list[list[Instance]]:
    """The slices at each position, from foot to head: the one to use, and others that nothing tells from it.

    Where `source` is a file, the stack is the one that it belongs to.
    """
    slices = _of_one_series(source, found)
    named = next((s for s in slices if s.path == source and s.frame is None), None)
    slices = _of_one_grid(source, slices, named)
    normal = slice_normal(slices[0])
    slices = _of_one_acquisition(source, slices, named, normal)
    places = _by_position(slices, normal)
    if sum(len({s.acquisition for s in place}) > 1 for place in places) > max(_FEW, len(places) / 2):
        raise UserError(f"{source}: holds several acquisitions of the same slices; give each a folder of its own")
    # Of slices at one position the lowest Instance Number is kept, as in pylidc, or the named file's rank.
    rank = next((place.index(named) for place in places if named in place), 0)
    chosen = [place[min(rank, len(place) - 1)] for place in places]
    return [
        [slice_, *(s for s in place if s is not slice_ and s.number == slice_.number and slice_ is not named)]
        for slice_, place in zip(chosen, places, strict=True)
    ]


def first_at_each_position(slices: Sequence[Instance]) -> list[Instance]:
    """pylidc's choice among a series' slices, on which LIDC-IDRI's outlines lie."""
    return [place[0] for place in _by_position(slices, slice_normal(slices[0]))] if slices else []


def slice_normal(instance: Instance) -> np.ndarray:
    """Towards the head, the back or the patient's left."""
    normal = np.cross(instance.orientation[:3], instance.orientation[3:])
    if abs(np.linalg.norm(normal) - 1) > 1e-2:
        raise UserError(f"{instance.path}: its Image Orientation is not two perpendicular directions")
    return normal * np.sign(normal[np.abs(normal).argmax()])


def frames_of(instance: Instance) -> list[Instance]:
    """An enhanced file's frames, each as if it were a file of its own."""
    check_size(instance.path, (instance.frames, *instance.shape))
    with reading(instance.path, "its DICOM header is damaged"):
        return [
            replace(
                instance,
                position=numbers(frame, "ImagePositionPatient"),
                orientation=numbers(frame, "ImageOrientationPatient"),
                spacing=numbers(frame, "PixelSpacing"),
                thickness=sum(numbers(frame, "SliceThickness")[:1]),
                frames=1,
                localizer="LOCALIZER" in (frame.get("FrameType") or ()),
                acquisition=str(frame.get("FrameAcquisitionNumber") or instance.acquisition),
                frame=index,
            )
            for index, frame in enumerate(frame_headers(read_header(instance.path)))
        ]


def _of_one_series(source: Path, found: Sequence[Series]) -> list[Instance]:
    stacks = {}
    for series in found:
        enhanced = [i for i in series.instances if i.modality == "CT" and all(i.shape) and not i.localizer]
        if slices := series.slices or [frame for i in enhanced for frame in frames_of(i) if frame.is_slice]:
            stacks[series.uid] = list(slices)
    if not stacks:
        others = f", only {', '.join(sorted({series.modality for series in found}))} files" if found else ""
        raise UserError(f"{source}: holds no DICOM CT slices with a position and a pixel spacing{others}")
    stacks = {uid: slices for uid, slices in stacks.items() if slices[0].modality == "CT"} or stacks
    stacks = {uid: slices for uid, slices in stacks.items() if len(slices) > 1 or not slices[0].derived} or stacks
    if len(stacks) > 1:
        listed = ", ".join(f"{uid} ({len(slices)} slices)" for uid, slices in list(stacks.items())[:5])
        raise UserError(f"{source}: holds {len(stacks)} DICOM series; give the folder or a file of one: {listed}")
    return stacks.popitem()[1]


def _of_one_grid(source: Path, slices: list[Instance], named: Instance | None) -> list[Instance]:
    """Without the reformatted and reference pictures that scanners file among a series' slices."""
    originals = [s for s in slices if not s.derived]
    if len(originals) > _FEW and not (named and named.derived):
        slices = originals
    grids = np.array([(*s.shape, *s.spacing, *s.orientation) for s in slices])
    planes = np.abs(np.cross(grids[:, 4:7], grids[:, 7:])).argmax(axis=1)
    usual = 2 if (planes == 2).sum() > _FEW else np.bincount(planes).argmax()
    if named:
        kept = np.abs(grids - grids[slices.index(named)]).max(axis=1) <= 1e-2
    elif (odd := np.flatnonzero((kept := planes == usual) & (np.abs(grids - grids[kept][0]).max(axis=1) > 1e-2))).size:
        names = f"{slices[kept.argmax()].path.name} and {slices[odd[0]].path.name}"
        raise UserError(
            f"{source}: {names} differ in size, pixel spacing or orientation; give a file of the one to use"
        )
    return [slices[index] for index in np.flatnonzero(kept)]


def _of_one_acquisition(
    source: Path, slices: list[Instance], named: Instance | None, normal: np.ndarray
) -> list[Instance]:
    """Acquisitions that follow one another along the table are one stack. Those that cover the same ground are not."""
    groups = defaultdict(list)
    for instance in slices:
        groups[instance.acquisition, round(instance.thickness, 2)].append(instance)
    heights = {
        key: np.array([s.position for s in group]) @ normal for key, group in groups.items() if len(group) > _FEW
    }
    for one, other in combinations(heights, 2):
        low, high = max(heights[one].min(), heights[other].min()), min(heights[one].max(), heights[other].max())
        if max(((heights[key] >= low - 1e-3) & (heights[key] <= high + 1e-3)).sum() for key in (one, other)) > _FEW:
            if named:
                return groups[named.acquisition, round(named.thickness, 2)]
            listed = " and ".join(
                f"{groups[key][0].path.name} (Acquisition Number {key[0] or 'absent'}, {key[1]:g} mm slices)"
                for key in (one, other)
            )
            raise UserError(
                f"{source}: the series holds several acquisitions of the same part of the body, such as those of"
                f" {listed}; give a file of the one to use"
            )
    return slices


def _by_position(slices: Sequence[Instance], normal: np.ndarray) -> list[list[Instance]]:
    places = defaultdict(list)
    for instance in sorted(slices, key=lambda instance: instance.number):
        places[round(float(normal @ instance.position), 3)].append(instance)
    return [places[height] for height in sorted(places)]
