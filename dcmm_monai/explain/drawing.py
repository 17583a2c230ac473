"""Maps and outlines on a view, in colours that stay apart for colour-blind readers."""

from collections.abc import Iterable

import numpy as np
from matplotlib import colormaps
from PIL import Image
from scipy import ndimage

from dcmm_monai.inputs.views import View
from dcmm_monai.task import Contrast, Label

MODEL_COLOUR, READER_COLOUR = "#ffb000", "#56b4e9"
FOR_COLOUR, AGAINST_COLOUR = "#e03c1c", "#1f6fe0"
# Okabe and Ito's, then Paul Tol's. No twelve colours are distinct for all: pages add numbers.
_COMMUNITY_COLOURS = (
    *("#e69f00", "#56b4e9", "#009e73", "#f0e442", "#0033b2", "#d52e00"),
    *("#e879c7", "#6a1b9a", "#999933", "#882255", "#44ddcc", "#7a4a12"),
)
_SHADES, _UNSEEN = 12, (0, 0, 0, 170)
_LEAST_TOP = 2.0


def community_colour(index: int) -> str:
    return _COMMUNITY_COLOURS[index % len(_COMMUNITY_COLOURS)]


def noticeable(label: Label, contrast: Contrast) -> float:
    """The least change of a score that a picture may show as large: a sixteenth of a scale, or 0.5 in log-odds."""
    return float(contrast.weights[0]) / 16 if label.ordinal else 0.5


def evidence_top(maps: Iterable[np.ndarray], label: Label, contrast: Contrast) -> float:
    """What a tenth of the image adds where its `maps` have full colour: their peak, if that is `noticeable`."""
    return max(noticeable(label, contrast), *(float(np.abs(values).max()) * values.size / 10 for values in maps))


def evidence_layer(view: View, values: np.ndarray, top: float) -> np.ndarray:
    """(H, W, 4) uint8 to lay `over` the view. Opacity is in proportion to `values` (h, w); see `evidence_top`."""
    placed = view.place(values * values.size / 10 / top)
    levels = np.rint(np.nan_to_num(placed).clip(-1, 1) * _SHADES) / _SHADES
    colours = np.where(levels[..., None] > 0, _rgb(FOR_COLOUR), _rgb(AGAINST_COLOUR))
    return _layer(colours, 0.65 * np.abs(levels), np.isnan(placed))


def over(pixels: np.ndarray, layer: np.ndarray) -> np.ndarray:
    """`pixels` (H, W, 3) turn grey, so that all colour is the `layer`'s."""
    under = Image.fromarray(pixels).convert("L").convert("RGBA")
    return np.asarray(Image.alpha_composite(under, Image.fromarray(layer)).convert("RGB"))


def heat_colours(levels: np.ndarray) -> np.ndarray:
    """Levels in 0–1 to (..., 3) colours in 0–255, without the ramp's nearly black start."""
    return colormaps["inferno"](0.3 + 0.65 * levels, bytes=True)[..., :3]


def degree_colours(levels: np.ndarray) -> np.ndarray:
    return colormaps["bone"](levels, bytes=True)[..., :3]


def heat_top(attention: np.ndarray) -> float:
    """The multiple of an even spread that gets the brightest colour. A nearly even map stays nearly clear."""
    return max(float(attention.max()) * attention.size, _LEAST_TOP)


def with_attention(view: View, attention: np.ndarray) -> np.ndarray:
    """Colours what gets more than an even share of `attention` (h, w)."""
    return with_heat(view, (attention * attention.size - 1) / (heat_top(attention) - 1))


def with_heat(view: View, levels: np.ndarray) -> np.ndarray:
    """Clear where `levels` (h, w) are 0 or less, and brightest at 1."""
    placed = view.place(levels)
    levels = np.nan_to_num(placed).clip(0, 1)
    return over(view.pixels, _layer(heat_colours(levels), 0.55 * np.minimum(3 * levels, 1), np.isnan(placed)))


def with_degrees(view: View, degrees: np.ndarray) -> np.ndarray:
    """`degrees` (h, w), from 0 to 1 or their greatest, in quiet colours: they are no evidence."""
    placed = view.place(degrees / max(degrees.max(), 1))
    return over(view.pixels, _layer(degree_colours(np.nan_to_num(placed)), 0.8, np.isnan(placed)))


def strongest_communities(view: View, memberships: np.ndarray) -> np.ndarray:
    """(H, W), from `memberships` (h, w, L); −1 where the network did not look."""
    used = np.unique(memberships.argmax(-1))
    placed = view.place(np.moveaxis(memberships[..., used], -1, 0))
    return np.where(np.isnan(placed[0]), -1, used[np.nan_to_num(placed).argmax(0)])


def community_layer(strongest: np.ndarray, only: int | None = None) -> np.ndarray:
    """Each community in its colour or, with `only`, that one clear and all else dimmed."""
    if only is not None:
        inside = strongest == only
        return with_outline(_layer(np.zeros((*inside.shape, 3)), 0, ~inside), inside, community_colour(only))
    palette = np.array([_rgb(community_colour(index)) for index in range(strongest.max() + 2)])
    layer = _layer(palette[strongest], 0.5, strongest < 0)
    layer[ndimage.maximum_filter(strongest, 2) != ndimage.minimum_filter(strongest, 2)] = 235
    return layer


def with_outline(pixels: np.ndarray, inside: np.ndarray, colour: str) -> np.ndarray:
    """`pixels` (H, W, 3 or 4) with a line along the edge of `inside` (H, W)."""
    width, drawn = 2 if len(pixels) < 400 else 3, pixels.copy()
    edge = ndimage.maximum_filter(inside, width) != ndimage.minimum_filter(inside, width)
    drawn[edge] = (*_rgb(colour), 255)[: pixels.shape[2]]
    return drawn


def _rgb(colour: str) -> tuple[int, ...]:
    return tuple(bytes.fromhex(colour[1:]))


def _layer(colours: np.ndarray, opacity: np.ndarray | float, unseen: np.ndarray) -> np.ndarray:
    """What the network did not see is dimmed."""
    layer = np.dstack([colours, np.broadcast_to(255 * opacity, unseen.shape)]).astype(np.uint8)
    layer[unseen] = _UNSEEN
    return layer
