"""A CT volume in one axial order, however it was stored."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dcmm_monai.errors import UserError

AIR_HU = -1024
_BELOW_ANY_TISSUE_HU = -1500
_MANY_PIXELS = 8


@dataclass(frozen=True)
class AxisOrder:
    """How a stored array turns into (slice, row, column) running to the head, the back and the patient's left.

    Attributes:
        order: the stored axis behind each of these three.
        flipped: which of these three are stored backwards.
    """

    order: tuple[int, ...] = (0, 1, 2)
    flipped: tuple[int, ...] = ()

    @classmethod
    def of(cls, steps: np.ndarray) -> "AxisOrder":
        """From the patient-space vector (LPS) of a step along each stored axis, (3, 3)."""
        towards = (steps / np.linalg.norm(steps, axis=1, keepdims=True))[:, ::-1]
        order = max(permutations(range(3)), key=lambda axes: sum(abs(towards[a, i]) for i, a in enumerate(axes)))
        return cls(order, tuple(i for i, axis in enumerate(order) if towards[axis, i] < 0))

    def from_stored(self, array: np.ndarray) -> np.ndarray:
        return np.flip(array.transpose(self.order), self.flipped)

    def to_stored(self, array: np.ndarray) -> np.ndarray:
        return np.flip(array, self.flipped).transpose(np.argsort(self.order))

    def indices(self, stored: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
        """(..., 3) indices into the stored array as (slice, row, column) of a volume of this shape."""
        voxels = np.asarray(stored)[..., self.order]
        return np.where(np.isin(range(3), self.flipped), np.array(shape) - 1 - voxels, voxels)


@dataclass(frozen=True, eq=False)
class Volume:
    """A CT in HU, indexed (slice, row, column) as in `AxisOrder`. Points are DICOM patient coordinates (LPS) in mm.

    Attributes:
        source: the file or folder, for messages.
        origins: (slices, 3), each slice's first pixel. Slices may be unevenly spaced.
        steps: (2, 3), the vectors from one row, and from one column, to the next.
        thickness: of a usual slice, in mm.
        decode: gives the slices with these indices.
        files: each slice's own DICOM file; empty where slices have none.
        layout: `layout.to_stored` turns slices into the rows and columns of `files`, or into the stored array.
        dicom: the DICOM files that it was read from, whether or not they are its slices.
        numbers: what DICOM viewers call each stored slice: its Instance Number, or its frame's number.
        thicknesses: (slices,), where they differ.
    """

    source: Path
    shape: tuple[int, ...]
    origins: np.ndarray
    steps: np.ndarray
    thickness: float
    decode: Callable[[list[int]], np.ndarray] = field(repr=False)
    files: tuple[Path, ...] = field(default=(), repr=False)
    layout: AxisOrder = AxisOrder()
    facts: dict[str, Any] = field(default_factory=dict)
    dicom: tuple[Path, ...] = field(default=(), repr=False)
    numbers: tuple[int, ...] = field(default=(), repr=False)
    thicknesses: np.ndarray | None = field(default=None, repr=False)

    def read(self, slices: Iterable[int]) -> np.ndarray:
        """Whole slices, as float32 (slices, rows, columns). What lies outside the scanner's field of view is air."""
        values = self.decode(list(slices)).astype(np.float32, copy=False)
        # Converters drop the header's padding value, but it remains one level far below air, in many pixels.
        if (lowest := values.min(initial=0)) < _BELOW_ANY_TISSUE_HU and (values == lowest).sum() >= _MANY_PIXELS:
            return np.where(values == lowest, np.float32(AIR_HU), values)
        return values

    @cached_property
    def spacing(self) -> np.ndarray:
        """The distance between rows, and between columns."""
        return np.linalg.norm(self.steps, axis=1)

    @cached_property
    def normal(self) -> np.ndarray:
        return np.cross(self.steps[1], self.steps[0]) / np.linalg.norm(np.cross(*self.steps))

    @cached_property
    def heights(self) -> np.ndarray:
        """(slices,), each slice's position along the normal."""
        return self.origins @ self.normal

    @cached_property
    def slabs(self) -> np.ndarray:
        """(slices + 1,), the heights at which one slice's part of the body ends and the next one's begins."""
        heights = np.r_[self.heights[0] - self.thickness, self.heights, self.heights[-1] + self.thickness]
        return (heights[1:] + heights[:-1]) / 2

    def to_patient(self, voxels: ArrayLike) -> np.ndarray:
        """(..., 3) fractional (slice, row, column) to (..., 3) points."""
        voxels = np.asarray(voxels, dtype=float)
        return self._origin(voxels[..., 0]) + voxels[..., 1:] @ self.steps

    def to_voxel(self, points: ArrayLike) -> np.ndarray:
        """The inverse of `to_patient`. Both go on beyond the volume's ends."""
        points = np.asarray(points, dtype=float)
        height = points @ self.normal
        beyond = height - np.clip(height, self.heights[0], self.heights[-1])
        index = np.interp(height, self.heights, np.arange(self.shape[0])) + beyond / self.thickness
        in_plane = (points - self._origin(index)) @ np.linalg.pinv(self.steps)
        return np.concatenate([np.expand_dims(index, -1), in_plane], axis=-1)

    def check_no_gap(self, low: float = -np.inf, high: float = np.inf, tolerated: float = 0) -> None:
        """Refuse where slices are missing between two heights, or right next to them.

        Args:
            tolerated: a step of up to so many slice thicknesses is no gap.
        """
        if not (steps := np.diff(self.heights)).size:
            return
        each = np.full(self.shape[0], self.thickness) if self.thicknesses is None else self.thicknesses
        thicker, usual = np.maximum(each[1:], each[:-1]), np.empty(len(steps))
        for thickness in np.unique(thicker):
            usual[thicker == thickness] = np.quantile(steps[thicker == thickness], 0.5, method="lower")
        wide = steps > np.maximum(1.5 * usual, tolerated * thicker)
        if (gaps := np.flatnonzero(wide & (self.heights[1:] >= low) & (self.heights[:-1] <= high))).size:
            below, above = self.origins[gaps[0] : gaps[0] + 2, 2]
            raise UserError(
                f"{self.source}: slices are missing{' at the nodule,' * math.isfinite(low)}"
                f" between z = {below:g} and {above:g} mm (the others are {usual[gaps[0]]:g} mm apart)"
            )

    def _origin(self, index: np.ndarray) -> np.ndarray:
        beyond = index - np.clip(index, 0, self.shape[0] - 1)
        within = np.stack([np.interp(index, np.arange(self.shape[0]), axis) for axis in self.origins.T], axis=-1)
        return within + np.multiply.outer(beyond * self.thickness, self.normal)


def volume_of_array(source: Path, stored: np.ndarray, origin: np.ndarray, steps: np.ndarray) -> Volume:
    """`stored` in any order of axes, with its first voxel's place and the (3, 3) step along each axis."""
    layout = AxisOrder.of(steps)
    array, steps = layout.from_stored(stored), steps[list(layout.order)]
    if 1 in array.shape[1:]:
        raise UserError(f"{source}: is a single coronal or sagittal slice; axial slices are needed")
    for axis in layout.flipped:
        origin = origin + steps[axis] * (array.shape[axis] - 1)
        steps[axis] *= -1
    origins = origin + np.outer(np.arange(len(array)), steps[0])
    thickness = abs(np.linalg.det(steps)) / np.linalg.norm(np.cross(*steps[1:]))  # less than the step, if tilted
    return Volume(source, array.shape, origins, steps[1:], float(thickness), array.__getitem__, layout=layout)
