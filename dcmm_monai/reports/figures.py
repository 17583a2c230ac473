"""Pictures as a page holds them: encoded, with the labels and scale bar that lie over them."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image
from scipy import ndimage

from dcmm_monai.explain.drawing import (
    community_layer,
    degree_colours,
    heat_colours,
    heat_top,
    over,
    strongest_communities,
    with_attention,
    with_degrees,
)
from dcmm_monai.explain.nodules import WINDOWS, window_for
from dcmm_monai.inputs.views import View

_BARS_MM = (1, 2, 5, 10, 20, 50, 100)
_LABELLED_SHARE, _CROP_SIDE = 0.006, 160
_RAMP = np.linspace(0, 1, 8)


@dataclass(frozen=True)
class Figure:
    """Attributes:
    marks: a text and its place, in per cent from the left and from the top.
    bar: a scale bar's length in mm, and in per cent of the width.
    legend: a colour ramp's CSS colours, and the values at its ends.
    """

    uri: str
    marks: list[tuple[str, float, float]] = field(default_factory=list)
    bar: tuple[int, float] | None = None
    legend: tuple[str, float, float] | None = None


def data_uri(pixels: np.ndarray, longest: int | None = None) -> str:
    """(H, W, 3) uint8 as a JPEG without metadata. Colour is kept at full resolution, for thin outlines."""
    image, encoded = Image.fromarray(pixels), io.BytesIO()
    if longest:
        image.thumbnail((longest, longest))
    image.save(encoded, "JPEG", quality=85, subsampling=0, optimize=True)
    return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()


def layer_uri(layer: np.ndarray) -> str:
    """(H, W, 4) uint8 as a PNG."""
    Image.fromarray(layer).save(encoded := io.BytesIO(), "PNG")
    return "data:image/png;base64," + base64.b64encode(encoded.getvalue()).decode()


def figure(pixels: np.ndarray, width_mm: float = 0, longest: int | None = None) -> Figure:
    return Figure(data_uri(pixels, longest), bar=scale_bar(width_mm))


def crop_figure(crop: np.ndarray, side_mm: float, windows: Sequence[Sequence[float]], name: str) -> Figure:
    """A crop (channels, H, W) uint8 as a network with these `windows` keeps it, to show the label `name`."""
    if windows:
        crop = crop[[nearest_window(windows[: len(crop)], name)]]
    return figure(np.dstack(list(crop) if len(crop) == 3 else [crop[0]] * 3), side_mm, _CROP_SIDE)


def nearest_window(windows: Sequence[Sequence[float]], name: str) -> int:
    """Of a network's `windows`, the one most like that in which the label `name` is judged."""
    return int(np.abs(np.subtract(windows, WINDOWS[window_for(name)])).sum(1).argmin())


def attention_figure(view: View, attention: np.ndarray) -> Figure:
    return Figure(data_uri(with_attention(view, attention)), legend=(heat_ramp(), 1, heat_top(attention)))


def degree_figure(view: View, degrees: np.ndarray) -> Figure:
    legend = (_ramp(degree_colours(_RAMP)), 0, max(float(degrees.max()), 1))
    return Figure(data_uri(with_degrees(view, degrees)), legend=legend)


def community_figure(view: View, memberships: np.ndarray) -> Figure:
    strongest = strongest_communities(view, memberships)
    return Figure(data_uri(over(view.pixels, community_layer(strongest))), community_numbers(strongest))


def community_numbers(strongest: np.ndarray) -> list[tuple[str, float, float]]:
    """A community's number lies deep inside each of its pieces that has room for it."""
    coarse, marks = strongest[2::4, 2::4], []
    for index in np.unique(coarse[coarse >= 0]):
        pieces, _ = ndimage.label(coarse == index)
        depth = ndimage.distance_transform_edt(np.pad(pieces, 1))[1:-1, 1:-1]
        for piece in np.flatnonzero(np.bincount(pieces.ravel())[1:] >= _LABELLED_SHARE * pieces.size) + 1:
            deepest = np.argwhere((pieces == piece) & (depth == depth[pieces == piece].max()))
            row, column = 100 * (deepest[len(deepest) // 2] + 0.5) / depth.shape
            marks.append((str(index + 1), column, row))
    return marks


def heat_ramp() -> str:
    return "transparent, " + _ramp(heat_colours(_RAMP[1:]))


def _ramp(colours: np.ndarray) -> str:
    return ", ".join(f"#{colour.tobytes().hex()}" for colour in colours)


def scale_bar(width_mm: float, most: float = 0.4) -> tuple[int, float] | None:
    length = max((mm for mm in _BARS_MM if mm <= most * width_mm), default=0)
    return (length, 100 * length / width_mm) if length else None
