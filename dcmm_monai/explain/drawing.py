"""Maps and outlines on a view, in colours that stay apart for colour-blind readers."""

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_rgb
from scipy import ndimage

from dcmm_monai.inputs.views import View

MODEL_COLOUR, READER_COLOUR = "#ffb000", "#56b4e9"
# Paul Tol's muted scheme and three of Okabe and Ito's. No twelve colours are distinct for all: pages add numbers.
_COMMUNITY_COLOURS = (
    *("#332288", "#88ccee", "#44aa99", "#117733", "#999933", "#ddcc77"),
    *("#cc6677", "#882255", "#aa4499", "#e69f00", "#0072b2", "#d55e00"),
)
_LEAST_TOP = 2.0


def community_colour(index: int) -> str:
    return _COMMUNITY_COLOURS[index % len(_COMMUNITY_COLOURS)]


def heat_colours(levels: np.ndarray) -> np.ndarray:
    """Levels in 0–1 to (..., 3) colours in 0–255, without the ramp's nearly black start."""
    return colormaps["inferno"](0.3 + 0.65 * levels, bytes=True)[..., :3]


def degree_colours(levels: np.ndarray) -> np.ndarray:
    return colormaps["viridis"](levels, bytes=True)[..., :3]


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
    return _blend(view, heat_colours(levels), 0.55 * np.minimum(3 * levels, 1), np.isnan(placed))


def with_degrees(view: View, degrees: np.ndarray) -> np.ndarray:
    """From the least to the greatest of `degrees` (h, w)."""
    placed = view.place((degrees - degrees.min()) / max(np.ptp(degrees), 1e-6))
    return _blend(view, degree_colours(np.nan_to_num(placed)), np.full(placed.shape, 0.5), np.isnan(placed))


def strongest_communities(view: View, memberships: np.ndarray) -> np.ndarray:
    """(H, W), from `memberships` (h, w, L); −1 where the network did not look."""
    used = np.unique(memberships.argmax(-1))
    placed = view.place(np.moveaxis(memberships[..., used], -1, 0))
    return np.where(np.isnan(placed[0]), -1, used[np.nan_to_num(placed).argmax(0)])


def with_communities(view: View, strongest: np.ndarray) -> np.ndarray:
    palette = 255 * np.array([to_rgb(community_colour(index)) for index in range(strongest.max() + 2)])
    pixels = _blend(view, palette[strongest], np.full(strongest.shape, 0.45), strongest < 0)
    pixels[ndimage.maximum_filter(strongest, 2) != ndimage.minimum_filter(strongest, 2)] = 235
    return pixels


def with_outline(pixels: np.ndarray, inside: np.ndarray, colour: str) -> np.ndarray:
    """`pixels` (H, W, 3) with a line along the edge of `inside` (H, W)."""
    width = 2 if len(pixels) < 400 else 3
    drawn = pixels.copy()
    drawn[ndimage.maximum_filter(inside, width) != ndimage.minimum_filter(inside, width)] = np.rint(
        255 * np.array(to_rgb(colour))
    )
    return drawn


def _blend(view: View, colours: np.ndarray, opacity: np.ndarray, unseen: np.ndarray) -> np.ndarray:
    """What the network did not see is dimmed."""
    opacity = opacity.astype(np.float32)[..., None]
    mixed = view.pixels * (1 - opacity) + colours * opacity
    return np.where(unseen[..., None], view.pixels // 3, mixed.astype(np.uint8))
