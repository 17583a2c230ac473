"""What is known about a nodule before any network has seen it."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from dcmm_monai.images.markings import Marking
from dcmm_monai.images.volume import Volume

_AIR_HU = -780  # the upper quartile of LIDC's faintest ground-glass nodules is about -750
_LUNG_HU = -300
_HU_RANGE = (-1100, 4000)
_FINGERPRINT_RADIUS = 3


def nodule_facts(volume: Volume, markings: Sequence[Marking], slices: np.ndarray, first: int) -> dict[str, Any]:
    """A sample's "facts". `slices` (n, rows, columns) hold every marking, and begin at the volume's slice `first`."""
    voxels = np.concatenate([marking.outline.voxels for marking in markings]) - (first, 0, 0)
    values = slices[tuple(voxels.T)]
    reach = np.ceil(10 / volume.spacing).astype(int)
    (top, left), (bottom, right) = np.maximum(voxels.min(axis=0)[1:] - reach, 0), voxels.max(axis=0)[1:] + reach + 1
    flags = []
    if slices[:, top:bottom, left:right].min() > _LUNG_HU:
        flags.append("no lung is seen around the marked position, or the values are not Hounsfield units")
    elif not _HU_RANGE[0] <= np.median(values) <= _HU_RANGE[1]:
        flags.append("the values at the marked position are not plausible Hounsfield units")
    elif np.percentile(values, 75) < _AIR_HU:
        flags.append("the marked position lies in empty air or clear lung")
    diameter = float(np.mean([marking.diameter for marking in markings]))
    if volume.shape[0] == 1 and diameter > 2 * volume.thickness:
        flags.append("the scan is a single slice, which shows only part of the nodule")
    facts = {"slice_thickness_mm": round(volume.thickness, 3), **volume.facts}
    if volume.thicknesses is not None:
        facts["slice_thickness_mm"] = float(volume.thicknesses[voxels[:, 0] + first].max())
    return facts | {
        "diameter_mm": round(diameter, 3),
        "fingerprint": _fingerprint(slices, voxels, values),
        "flags": flags,
    }


def _fingerprint(slices: np.ndarray, voxels: np.ndarray, values: np.ndarray) -> str:
    """Of the pixels around the nodule's densest voxel, which depends less on who outlined it than its centre does."""
    index, *pixel = min(voxels[values == values.max()].tolist())
    rows, columns = (slice(max(at - _FINGERPRINT_RADIUS, 0), at + _FINGERPRINT_RADIUS + 1) for at in pixel)
    patch = slices[index, rows, columns]
    telling = patch if len(np.unique(patch)) > 8 else values  # without noise, different nodules share a patch
    return hashlib.sha256((telling.round(2) + 0.0).astype("<f4").tobytes()).hexdigest()
