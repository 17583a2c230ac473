"""A case's own image in its true proportions, and where the network's input lies on it."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from dcmm_monai.images.grid import to_source_grid
from dcmm_monai.images.pixels import to_bytes, to_image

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
        return fitted_view(
            np.moveaxis(self.pixels, -1, 0) / 255, (1, 1), side, self.from_input, self.input_shape, self.smooth
        )

    def covered(self, grid: tuple[int, ...]) -> np.ndarray:
        """Which of a `grid` of patches reach onto the image. The others are padding."""
        cells = to_source_grid(
            np.arange(np.prod(grid)).reshape(grid), self.from_input, self.input_shape, self.pixels.shape[:2], 0
        )
        return np.isin(np.arange(np.prod(grid)), cells).reshape(grid)


def input_view(planes: np.ndarray, input_shape: tuple[int, ...] = (), smooth: bool = True) -> View:
    """The network's input itself, or its upper left corner: (1 or 3, H, W) in 0–1."""
    planes = planes[: 3 if len(planes) == 3 else 1].astype(np.float32).clip(0, 1)
    return fitted_view(planes, (1, 1), PICTURE_SIDE, np.eye(2, 3), input_shape or planes.shape[1:], smooth)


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


def fitted_view(
    planes: np.ndarray,
    spacing: tuple[float, float],
    side: int,
    to_source: np.ndarray,
    input_shape: tuple[int, ...],
    smooth: bool = True,
) -> View:
    """`planes` (1 or 3, H, W) in 0–1, with `side` pixels along their longer side."""
    image, shape = _image(planes), np.array(planes.shape[1:])
    height, width = np.maximum(np.rint(side * shape * spacing / (shape * spacing).max()), 1).astype(int)
    resized = image.resize((width, height), Image.Resampling.BICUBIC if smooth else Image.Resampling.NEAREST)
    from_input = _onto_view(to_source, shape / (height, width))
    return View(np.asarray(resized.convert("RGB")), from_input, input_shape, smooth)


def _onto_view(to_source: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Continues `to_source` onto a view that has `step` source pixels to each of its own."""
    return np.column_stack([to_source[:, :2] / step[:, None], (to_source[:, 2] + 0.5) / step - 0.5])
