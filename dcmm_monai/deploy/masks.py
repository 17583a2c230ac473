"""Masks of nodules as files, on the grid on which a viewer holds the volume."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.sparse.csgraph import connected_components

from dcmm_monai.errors import UserError
from dcmm_monai.images.outlines import APART_MM, Outline, box_distances
from dcmm_monai.images.volume import Volume

MAX_PIECES = 1000


class Grid:
    """A volume's voxels as ITK, 3D Slicer and OHIF number them: (i, j, k), i running fastest.

    A file keeps its own order. DICOM slices keep their rows and columns, and rise along their normal.
    """

    def __init__(self, volume: Volume) -> None:
        self.volume, self.layout = volume, volume.layout
        self.size = np.take(volume.shape, np.argsort(self.layout.order))[::-1]
        if volume.dicom and self.left_handed:
            self.layout = replace(self.layout, flipped=tuple({*self.layout.flipped} ^ {self.layout.order.index(0)}))

    @property
    def steps(self) -> np.ndarray:
        """(3, 3), in mm, a row for each of i, j and k."""
        reach = np.maximum(self.size - 1, 1)
        return (self.to_patient(np.diag(reach)) - self.to_patient((0, 0, 0))) / reach[:, None]

    @property
    def left_handed(self) -> bool:
        return bool(np.linalg.det(self.steps) < 0)

    def to_patient(self, indices: ArrayLike) -> np.ndarray:
        """(..., 3) of (i, j, k) to points (LPS, mm)."""
        stored = np.asarray(indices, dtype=float)[..., ::-1]
        return self.volume.to_patient(self.layout.indices(stored, self.volume.shape))

    def mask(self, outline: Outline | None) -> sitk.Image:
        marked = outline.within(self.volume.shape) if outline else np.zeros(self.volume.shape, bool)
        image = sitk.GetImageFromArray(self.layout.to_stored(marked.view(np.uint8)))
        spacing = np.linalg.norm(self.steps, axis=1)
        image.SetOrigin(self.to_patient((0, 0, 0)).tolist())
        image.SetSpacing(spacing.tolist())
        image.SetDirection((self.steps.T / spacing).ravel().tolist())
        return image


def nodule_masks(voxels: np.ndarray, volume: Volume, stem: Path) -> list[Path]:
    """A mask file for each nodule among (n, 3) `voxels`. Pieces that lie close together are one nodule."""
    everything = Outline.of(voxels)
    pieces, count = ndimage.label(everything.mask, np.ones((3, 3, 3)))
    if count > MAX_PIECES:
        raise UserError(f"the segment has {count:,} separate pieces, and the limit is {MAX_PIECES:,}")
    ends = [[(axis.start, axis.stop - 1) for axis in box] for box in ndimage.find_objects(pieces)]
    low, high = np.sort(volume.to_patient(np.swapaxes(ends, 1, 2) + everything.start), axis=1).swapaxes(0, 1)
    count, nodule_of_piece = connected_components(box_distances(low, high) <= APART_MM)
    nodules, grid = nodule_of_piece[pieces[tuple((voxels - everything.start).T)] - 1], Grid(volume)
    paths = [stem.with_name(f"{stem.name}-{number + 1}.nrrd") for number in range(count)]
    for number, path in enumerate(paths):
        write_mask(grid.mask(Outline.of(voxels[nodules == number])), path)
    return paths


def write_mask(image: sitk.Image, path: Path, fields: Mapping[str, str] = {}, compress: bool = True) -> None:
    for key, text in fields.items():
        image.SetMetaData(key, text)
    sitk.WriteImage(image, str(path), compress, compressionLevel=1)
