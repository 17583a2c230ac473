"""Pictures as a page holds them: encoded, with the labels and scale bar that lie over them."""

import base64
import io
from dataclasses import dataclass, field

import numpy as np
from PIL import Image
from scipy import ndimage

from dcmm_monai.explain.drawing import (
    degree_colours,
    heat_colours,
    heat_top,
    strongest_communities,
    with_attention,
    with_communities,
    with_degrees,
)
from dcmm_monai.explain.similar import TrainingCase
from dcmm_monai.inputs.views import View

_BARS_MM = (1, 2, 5, 10, 20, 50, 100)
_LABELLED_SHARE = 0.006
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


def figure(pixels: np.ndarray, width_mm: float = 0, marks: tuple[tuple[str, float, float], ...] = ()) -> Figure:
    return Figure(data_uri(pixels), list(marks), _bar(width_mm))


def prototype_figure(prototype: TrainingCase, longest: int) -> Figure:
    return Figure(data_uri(np.dstack([prototype.crop[0]] * 3), longest), bar=_bar(prototype.side_mm))


def attention_figure(view: View, attention: np.ndarray) -> Figure:
    return Figure(data_uri(with_attention(view, attention)), legend=(heat_ramp(), 1, heat_top(attention)))


def degree_figure(view: View, degrees: np.ndarray) -> Figure:
    legend = (_ramp(degree_colours(_RAMP)), float(degrees.min()), float(degrees.max()))
    return Figure(data_uri(with_degrees(view, degrees)), legend=legend)


def community_figure(view: View, memberships: np.ndarray) -> Figure:
    """A community's number lies deep inside each of its pieces that has room for it."""
    strongest, marks = strongest_communities(view, memberships), []
    coarse = strongest[2::4, 2::4]
    for index in np.unique(coarse[coarse >= 0]):
        pieces, _ = ndimage.label(coarse == index)
        depth = ndimage.distance_transform_edt(np.pad(pieces, 1))[1:-1, 1:-1]
        for piece in np.flatnonzero(np.bincount(pieces.ravel())[1:] >= _LABELLED_SHARE * pieces.size) + 1:
            deepest = np.argwhere((pieces == piece) & (depth == depth[pieces == piece].max()))
            row, column = 100 * (deepest[len(deepest) // 2] + 0.5) / depth.shape
            marks.append((str(index + 1), column, row))
    return Figure(data_uri(with_communities(view, strongest)), marks)


def heat_ramp() -> str:
    return "transparent, " + _ramp(heat_colours(_RAMP[1:]))


def _ramp(colours: np.ndarray) -> str:
    return ", ".join(f"#{colour.tobytes().hex()}" for colour in colours)


def _bar(width_mm: float) -> tuple[int, float] | None:
    length = max((mm for mm in _BARS_MM if mm <= 0.4 * width_mm), default=0)
    return (length, 100 * length / width_mm) if length else None
