"""A case's own image in its true proportions, and where the network's input lies on it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.images.grid import to_source_grid
from dcmm_monai.images.picture import load_picture
from dcmm_monai.images.pixels import to_bytes, to_image
from dcmm_monai.transforms.picture import single_file
from dcmm_monai.transforms.samples import Samples

LUNG_WINDOW, SOFT_TISSUE_WINDOW = (-1400, 200), (-160, 240)
PICTURE_SIDE = 512


@dataclass(frozen=True)
class View:
    """Attributes:
    pixels: (H, W, 3) uint8, with square pixels.
    from_input: (2, 3), from a (row, column, 1) of the network's input to the view's.
    smooth: False for a matrix, whose neighbouring cells have nothing to do with each other.
    """

    pixels: np.ndarray
    from_input: np.ndarray
    input_shape: tuple[int, ...]
    smooth: bool = True

    def place(self, values: np.ndarray) -> np.ndarray:
        """A map ([C,] h, w) of the network's input on the view's pixels; NaN where the network did not look."""
        return to_source_grid(values, self.from_input, self.input_shape, self.pixels.shape[:2], int(self.smooth))

    def resized(self, side: int) -> "View":
        """With `side` pixels along its longer side."""
        return _fitted(Image.fromarray(self.pixels), (1, 1), side, self.from_input, self.input_shape, self.smooth)

    def covered(self, grid: tuple[int, ...]) -> np.ndarray:
        """Which of a `grid` of patches reach onto the image. The others are padding."""
        inside = []
        for axis, count in enumerate(grid):
            edges = np.linspace(-0.5, self.input_shape[axis] - 0.5, count + 1)
            edges = np.clip(
                self.from_input[axis, axis] * edges + self.from_input[axis, 2], -0.5, self.pixels.shape[axis] - 0.5
            )
            inside.append(np.abs(np.diff(edges)) > 1e-3)
        return np.outer(*inside)


def whole_view(case: Case, samples: Samples) -> View:
    """All of a picture or a connectivity matrix."""
    if "region_count" in samples.facts:
        return input_view(samples.images[0], samples.facts, PICTURE_SIDE)
    picture = load_picture(single_file(case.image))
    return _fitted(
        _image(picture.pixels), picture.spacing, PICTURE_SIDE, samples.to_source[0], samples.images.shape[2:]
    )


def input_view(image: np.ndarray, facts: Mapping[str, Any], side: int) -> View:
    """The network's input (C, H, W) itself. A matrix shows its connections' strengths, without its padding."""
    count = facts.get("region_count")
    planes = image[: 3 if len(image) == 3 else 1, :count, :count].astype(np.float32)
    planes = windowed(planes) if "diameter_mm" in facts else np.abs(planes).clip(0, 1)
    return _fitted(_image(planes), (1, 1), side, np.eye(2, 3), image.shape[1:], smooth=not count)


def crop_view(plane: np.ndarray, to_source: np.ndarray, input_shape: tuple[int, ...], side: int) -> View:
    """The part of a CT slice (rows, columns) that the network saw."""
    extent = np.diag(to_source) * input_shape
    corner = to_source[:, 2] - np.diag(to_source) / 2 + 0.5
    pixels = magnify(windowed(plane), corner, extent, side)
    return View(np.dstack([pixels] * 3), _onto_view(to_source, corner, extent / side), input_shape)


def windowed(plane: np.ndarray, window: tuple[int, int] = LUNG_WINDOW) -> np.ndarray:
    low, high = window
    return np.clip((plane - low) / (high - low), 0, 1)


def magnify(plane: np.ndarray, corner: np.ndarray, extent: np.ndarray, side: int) -> np.ndarray:
    """A rectangle of `plane` in 0–1 as (side, side) uint8, black past its edges. `corner` counts from their edge."""
    box = (*corner[::-1], *(corner + extent)[::-1])
    return np.asarray(
        _image(plane[None]).transform((side, side), Image.Transform.EXTENT, box, Image.Resampling.BICUBIC)
    )


def _image(pixels: np.ndarray) -> Image.Image:
    return to_image(to_bytes(pixels))


def _fitted(
    image: Image.Image,
    spacing: tuple[float, float],
    side: int,
    to_source: np.ndarray,
    input_shape: tuple[int, ...],
    smooth: bool = True,
) -> View:
    shape = np.array(image.size[::-1])
    height, width = np.maximum(np.rint(side * shape * spacing / (shape * spacing).max()), 1).astype(int)
    resized = image.resize((width, height), Image.Resampling.BICUBIC if smooth else Image.Resampling.NEAREST)
    from_input = _onto_view(to_source, np.zeros(2), shape / (height, width))
    return View(np.asarray(resized.convert("RGB")), from_input, input_shape, smooth)


def _onto_view(to_source: np.ndarray, corner: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Continues `to_source` onto a view that begins at `corner`, and has `step` source pixels to each of its own."""
    return np.column_stack([to_source[:, :2] / step[:, None], (to_source[:, 2] + 0.5 - corner) / step - 0.5])
