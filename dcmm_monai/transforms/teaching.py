"""Crops from which a network learns to follow a click: a nodule as a click finds it, and places that hold none."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import ndimage

from dcmm_monai.images.markings import Marking
from dcmm_monai.images.windows import cut_window, window_affine

Crop = tuple[int, np.ndarray, float]  # a slice, the centre (row, column), and the size in mm for which it is cut
CLICK_SIZE_MM = 14.0  # what a search starts from
_CLICK_ERROR_MM, _CLEAR_MM, _EDGE_PIXELS, _MOST_SLICES = 3.0, 5.0, 4, 12
_SHARES = {"vessel": 0.75, "rib": 0.1, "wall": 0.1, "lung": 0.05}
_MIRRORED_PIXELS, _LUNG_HU, _MOST_ZOOM = 48, -850, 2.5


def rough_crops(marking: Marking, spacing: np.ndarray, count: int, random: np.random.Generator) -> Iterator[Crop]:
    """Every other one is as large as a search's first, and the rest within a factor of about two of the right size."""
    for number, index in enumerate(random.choice(list(marking.shares), count).tolist()):
        size = (
            marking.diameter * np.exp(random.uniform(-1, 0.8))
            if number % 2
            else CLICK_SIZE_MM * 1.5 ** random.uniform(-1, 1)
        )
        yield index, marking.centre[1:] + random.uniform(-1, 1, 2) * _CLICK_ERROR_MM / spacing, float(size)


def background_crops(
    slices: np.ndarray,
    taken: np.ndarray,
    spacing: np.ndarray,
    count: int,
    side_for: Callable[[float], float],
    pixels: int,
    random: np.random.Generator,
) -> Iterator[tuple[np.ndarray, float, bool]]:
    """On vessels, ribs, the chest wall and clear lung of `slices` in HU, clear of the pixels that are `taken`.

    Gives each crop, its side in mm, and whether it is a vessel's. Around a nodule there are seldom any but small
    vessels, so half of them are enlarged. Beyond the slice's edge a crop is mirrored: streaks would give it away.
    """
    if not count:
        return
    rows = np.sort(random.permutation(len(slices))[:_MOST_SLICES])
    free = np.zeros_like(taken)
    free[_EDGE_PIXELS:-_EDGE_PIXELS, _EDGE_PIXELS:-_EDGE_PIXELS] = True
    free &= ndimage.distance_transform_edt(~taken, spacing) > _CLEAR_MM

    def within(mm: float) -> tuple[int, ...]:
        return (1, *(int(pixels) | 1 for pixels in mm / spacing))

    smooth = ndimage.gaussian_filter(slices[rows], (0, *0.8 / spacing))
    air = ndimage.uniform_filter((smooth < -600).astype(np.float32), within(16))
    kinds = {
        "vessel": (smooth == ndimage.maximum_filter(smooth, within(3)))
        & (smooth > -350)
        & (smooth < 400)
        & (air > 0.3),
        "rib": (smooth > 250) & (air < 0.4),
        "wall": (np.abs(smooth) < 150) & (air > 0.1) & (air < 0.45),
        "lung": (smooth < -750) & (air > 0.6),
    }
    places = {kind: random.permutation(np.argwhere(where & free)) for kind, where in kinds.items()}
    for kind, wanted in zip(_SHARES, random.multinomial(count, list(_SHARES.values())), strict=True):
        for row, *centre in places[kind][:wanted].tolist():
            side = side_for(np.exp(random.uniform(np.log(4), np.log(22))))
            zoom = _MOST_ZOOM ** max(random.uniform(-1, 1), 0) if kind == "vessel" else 1
            middle = np.add(centre, _MIRRORED_PIXELS) + random.normal(0, 0.6, 2) / spacing / zoom
            mirrored = np.pad(slices[rows[row]], _MIRRORED_PIXELS, mode="reflect")[None]
            crop = cut_window(mirrored, window_affine(middle, side / zoom / spacing, pixels), pixels)[0]
            if zoom > 1:  # a larger vessel fills its voxels, and so is as dense as blood
                blood = max(random.uniform(20, 250), smooth[(row, *centre)])
                gain = (blood - _LUNG_HU) / (smooth[(row, *centre)] - _LUNG_HU)
                crop = np.minimum(crop + (gain - 1) * (crop + 700).clip(0), np.maximum(crop, blood))
            yield crop.astype(np.float32), side, kind == "vessel"
