"""A picture as it is displayed, and the arithmetic that its formats share."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

THUMBNAIL_SIDE = 32
_BAND = 64  # rows that stay in the processor's cache


@dataclass(frozen=True)
class Picture:
    """A 2-D image.

    Attributes:
        pixels: (1, H, W) or, where the channels differ, (3, H, W); float32 from 0 (black) to 1 (white).
        spacing: a pixel's height and width. Only their ratio is meaningful in every format.
    """

    pixels: np.ndarray
    spacing: tuple[float, float] = (1.0, 1.0)
    facts: dict[str, Any] = field(default_factory=dict)


def to_grey(pixels: np.ndarray) -> np.ndarray:
    """(1, H, W) brightness of (1 or 3, H, W) pixels, by ITU-R BT.601."""
    return pixels if len(pixels) == 1 else 0.299 * pixels[:1] + 0.587 * pixels[1:2] + 0.114 * pixels[2:]


def to_bytes(pixels: np.ndarray) -> np.ndarray:
    """(C, H, W) pixels in 0–1 as uint8."""
    levels = np.empty(pixels.shape, np.uint8)
    for rows in bands(pixels.shape[1]):
        levels[:, rows] = pixels[:, rows] * 255 + 0.5
    return levels


def to_image(levels: np.ndarray) -> Image.Image:
    """(1 or 3, H, W) uint8 for Pillow."""
    return Image.fromarray(levels[0] if len(levels) == 1 else np.moveaxis(levels, 0, -1))


def thumbnail(picture: Image.Image) -> np.ndarray:
    """What the search for copies compares."""
    return np.array(picture.convert("L").resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BOX, reducing_gap=8))


def bands(height: int) -> list[slice]:
    """Rows in small groups, to work on a mammogram without full-size temporary arrays."""
    return [slice(top, top + _BAND) for top in range(0, height, _BAND)]


def valid_spacing(spacing: Any) -> tuple[float, float] | None:
    """Two positive numbers, or None: headers also hold zeros and empty values."""
    try:
        height, width = map(float, spacing)
    except (TypeError, ValueError):
        return None
    return (height, width) if 0 < height < np.inf and 0 < width < np.inf else None
