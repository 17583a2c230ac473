"""Pictures of a nodule on its CT."""

import numpy as np

from dcmm_monai.explain.drawing import MODEL_COLOUR, READER_COLOUR, with_outline
from dcmm_monai.explain.lesions import Lesion
from dcmm_monai.images.outlines import Outline
from dcmm_monai.inputs.views import LUNG_WINDOW, SOFT_TISSUE_WINDOW, View, magnify, windowed
from dcmm_monai.transforms.samples import Samples

WINDOWS = {"Lung": LUNG_WINDOW, "Soft tissue": SOFT_TISSUE_WINDOW, "Bone": (-450, 1050)}
_CONTEXT_MM = 50


def window_for(name: str) -> str:
    """The one of `WINDOWS` in which a radiologist judges this label. Calcium and fat are both white in the lung's."""
    return "Soft tissue" if any(part in name.lower() for part in ("calci", "internal", "fat")) else "Lung"


def context_mm(nodule: Lesion) -> float:
    """The side of a view that shows the nodule's surroundings, as far as the scan has them."""
    scan = float(np.multiply(nodule.volume.shape[1:], nodule.volume.spacing).min())
    return max(nodule.window_mm, min(max(1.6 * nodule.window_mm, _CONTEXT_MM), scan))


def plain_slice(
    nodule: Lesion, index: int, side_mm: float, side: int, window: tuple[int, int] = LUNG_WINDOW
) -> np.ndarray:
    """(side, side, 3) uint8 of the volume's slice `index` around the nodule."""
    plane = windowed(nodule.volume.read([index])[0], window)
    return np.dstack([magnify(plane, *_square(nodule, side_mm), side)] * 3)


def context_view(nodule: Lesion, samples: Samples, side_mm: float, side: int) -> View:
    """`plain_slice` of the key slice, on which that sample's maps can be placed."""
    (corner, extent), to_source = _square(nodule, side_mm), samples.to_source[samples.key]
    step = extent / side
    from_input = np.column_stack([to_source[:, :2] / step[:, None], (to_source[:, 2] + 0.5 - corner) / step - 0.5])
    return View(plain_slice(nodule, nodule.key_slice, side_mm, side), from_input, samples.images.shape[2:])


def slice_picture(nodule: Lesion, index: int, side_mm: float, side: int) -> np.ndarray:
    """`plain_slice` with the user's and the model's marks."""
    return with_marks(plain_slice(nodule, index, side_mm, side), nodule, index, side_mm)


def with_marks(pixels: np.ndarray, nodule: Lesion, index: int, side_mm: float) -> np.ndarray:
    """On a square of `side_mm`: the user's mask or measurement, and the model's outline."""
    volume, side = nodule.volume, len(pixels)

    def inside(outline: Outline) -> np.ndarray:
        plane = outline.within((1, *volume.shape[1:]), (index, 0, 0))[0]
        return magnify(plane.astype(np.float32), *_square(nodule, side_mm), side) > 127

    if nodule.marked:
        pixels = with_outline(pixels, inside(nodule.marked), READER_COLOUR)
    else:
        across = ((np.arange(side) + 0.5) / side - 0.5) * side_mm
        along = volume.heights[index] - volume.normal @ nodule.centre
        radius = (nodule.marked_diameter_mm or 0) / 2
        pixels = with_outline(pixels, across[:, None] ** 2 + across**2 + along**2 < radius**2, READER_COLOUR)
    return with_outline(pixels, inside(nodule.outline), MODEL_COLOUR) if nodule.outline else pixels


def whole_slice(nodule: Lesion, side_mm: float, side: int) -> np.ndarray:
    """(side, side, 3) uint8 of all of the key slice, with a frame of `side_mm` around the nodule."""
    volume = nodule.volume
    extent = np.multiply(volume.shape[1:], volume.spacing).max() / volume.spacing
    corner = (volume.shape[1:] - extent) / 2
    pixels = magnify(windowed(volume.read([nodule.key_slice])[0]), corner, extent, side)
    places = corner[:, None] + np.outer(extent, (np.arange(side) + 0.5) / side) - 0.5
    near = np.abs(places - volume.to_voxel(nodule.centre)[1:, None]) * volume.spacing[:, None] < side_mm / 2
    return with_outline(np.dstack([pixels] * 3), np.outer(*near), READER_COLOUR)


def _square(nodule: Lesion, side_mm: float) -> tuple[np.ndarray, np.ndarray]:
    """Its corner and extent, in pixels."""
    extent = side_mm / nodule.volume.spacing
    return nodule.volume.to_voxel(nodule.centre)[1:] + 0.5 - extent / 2, extent
