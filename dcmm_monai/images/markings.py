"""Any region of a CT, outlined or only measured, as a centre, a diameter and the slices that it takes up."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from dcmm_monai.errors import Problems, UserError
from dcmm_monai.images.outlines import (
    APART_MM,
    MAX_DIAMETER_MM,
    Outline,
    box_distances,
    draw_contours,
    longest_diameter,
    read_mask,
)
from dcmm_monai.images.regions import Contours, MaskFile, Region, Sphere
from dcmm_monai.images.volume import Volume


@dataclass(frozen=True, eq=False)
class Marking:
    """One reader's marking of a nodule on a volume.

    Attributes:
        centre: fractional (slice, row, column).
        diameter: in mm.
        shares: each slice's share of the nodule, by slice index in rising order. They sum to 1.
        outline: the nodule's voxels.
        drawn: whether a reader drew `outline`. Otherwise it is a ball, and no ground truth.
    """

    centre: np.ndarray
    diameter: float
    shares: dict[int, float]
    outline: Outline
    drawn: bool


def locate_all(regions: Sequence[Region], volume: Volume) -> tuple[Marking, ...]:
    """Several readers' markings, which must be of the same nodule."""
    if not regions:
        raise UserError(f"{volume.source}: no nodule is marked; give a mask, or a centre and a diameter")
    markings, problems = [], Problems()
    for region in regions:
        with problems.at(""):
            markings.append(locate(region, volume))
    problems.raise_if_any()
    if len(markings) > 1 and not isinstance(regions[0], Contours):  # LIDC's own grouping is the reference
        ends = [(m.outline.start, m.outline.start + m.outline.mask.shape - 1) for m in markings]
        low, high = np.sort(volume.to_patient(ends), axis=1).transpose(1, 0, 2)
        gaps = box_distances(low, high)
        if connected_components(gaps <= APART_MM)[0] > 1:
            raise UserError(
                f"{volume.source}: this nodule's markings lie up to {gaps.max():.0f} mm apart;"
                " give each nodule a nodule_id of its own"
            )
    return tuple(markings)


def locate(region: Region, volume: Volume) -> Marking:
    if isinstance(region, Sphere):
        return _measured(region, volume)
    if isinstance(region, MaskFile):
        outline = read_mask(region.path, volume, region.segment)
        _check_no_gap(volume, *volume.heights[[outline.start[0], outline.start[0] + len(outline.mask) - 1]])
    elif isinstance(region, Contours):
        outline = draw_contours(region, volume)
    else:
        raise UserError(f"{volume.source}: a nodule is marked by a mask, or by a centre and a diameter")
    shares = _shares(outline.mask.sum(axis=(1, 2)), outline.start[0])
    return Marking(outline.centre, longest_diameter(outline.mask, volume.spacing), shares, outline, drawn=True)


def _measured(sphere: Sphere, volume: Volume) -> Marking:
    if sphere.diameter is None:
        raise UserError(f"{volume.source}: the nodule's centre is given without a diameter")
    if not 0 < sphere.diameter <= MAX_DIAMETER_MM:
        raise UserError(f"the diameter is {sphere.diameter:g} mm; it must be above 0 and at most {MAX_DIAMETER_MM}")
    centre, last = volume.to_voxel(sphere.centre), np.array(volume.shape) - 1
    if not ((centre >= -0.5) & (centre <= last + 0.5)).all():
        spans = np.sort(volume.to_patient([(0, 0, 0), last]), axis=0).T
        raise UserError(
            f"{volume.source}: the centre ({', '.join(f'{value:g}' for value in sphere.centre)}) lies outside the scan,"
            f" which spans {', '.join(f'{n} {a:.0f} to {b:.0f}' for n, (a, b) in zip('xyz', spans, strict=True))}."
            " Give DICOM patient coordinates (LPS) in mm; for RAS, as 3D Slicer shows, change the signs of x and y"
        )
    height, radius = float(volume.normal @ sphere.centre), sphere.diameter / 2
    _check_no_gap(volume, height - radius, height + radius)
    cuts = np.clip((volume.slabs - height) / radius, -1, 1)
    amounts = np.diff(cuts - cuts**3 / 3)  # ∫ (1 − h²) dh: the unit ball's volume in each slab, over π
    amounts[amounts < 1e-4 * amounts.max()] = 0  # a slab that only rounding lets the sphere touch
    nearest = np.clip(np.round(centre), 0, last).astype(int)
    amounts[nearest[0]] = max(amounts[nearest[0]], 1e-12)
    shares = _shares(amounts, 0)
    low, high = (np.clip(centre[1:] + sign * radius / volume.spacing, 0, last[1:]).astype(int) for sign in (-1, 1))
    rows, columns = np.ogrid[low[0] : high[0] + 1, low[1] : high[1] + 1]
    across = ((rows - centre[1]) * volume.spacing[0]) ** 2 + ((columns - centre[2]) * volume.spacing[1]) ** 2
    along = (volume.heights[min(shares) : max(shares) + 1, None, None] - height) ** 2
    ball = np.argwhere(across <= radius**2 - along) + np.array([min(shares), *low])
    return Marking(centre, sphere.diameter, shares, Outline.of(np.vstack([ball, nearest])), drawn=False)


def _shares(amounts: np.ndarray, first: int) -> dict[int, float]:
    return {int(first + index): float(amounts[index] / amounts.sum()) for index in np.flatnonzero(amounts)}


def _check_no_gap(volume: Volume, low: float, high: float) -> None:
    """Slices that overlap can lose one and still leave no part of the body unscanned."""
    volume.check_no_gap(low, high, tolerated=1.1)
