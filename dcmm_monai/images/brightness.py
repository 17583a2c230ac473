"""Which values are black and white in a picture that has no window."""

import math

import numpy as np

from dcmm_monai.errors import UserError

_USUAL_WHITES = [2**bits - 1 for bits in (10, 12, 14, 16)]
_SAMPLED = 2**19


def to_unit_range(values: np.ndarray, ends: tuple[float, float] | None = None) -> np.ndarray:
    """float32 from 0 to 1 between `ends`, which are the values' own `black_and_white` unless given."""
    if values.dtype.kind == "f" and not np.isfinite([values.min(), values.max()]).all():
        raise UserError("some pixels are not numbers (NaN or infinite)")
    black, white = ends or black_and_white(sampled(values))
    pixels = np.divide(np.subtract(values, black, dtype=np.float32) if black else values, white - black, dtype="f4")
    return pixels.clip(0, 1, out=pixels)


def sampled(values: np.ndarray) -> np.ndarray:
    """Evenly spread pixels of (..., H, W) values, enough to judge their range."""
    step = math.ceil(math.sqrt(values.size / _SAMPLED))
    return values[..., ::step, ::step]


def black_and_white(values: np.ndarray, stated_white: int = 0) -> tuple[float, float]:
    """8-bit values keep their scale. Of others, white is the brightest level, leaving out outliers.

    A picture that nearly fills a usual depth, or half of the one that its header states, is scaled by that depth. White
    passes from the one rule to the other gradually, so that no small change of a picture changes its scale much.
    """
    if values.dtype.itemsize == 1 and values.dtype.kind in "ub":
        return 0, 1 if values.dtype.kind == "b" else 255
    levels = _without_outliers(np.sort(values, axis=None))
    low, high, lit = float(levels[0]), float(levels[-1]), levels[levels > 0].astype(np.float64)
    if low < 0:
        return low, high if high > low else low + 1
    if high <= 1 and values.dtype.kind == "f":
        return 0, 1
    if high <= 255 and _nearly_all(lit % 1 == 0):
        return 0, 255
    widened = _nearly_all(lit % 257 == 0) or _nearly_all(lit % 256 == 0)  # 8 bits, saved as 16
    if high <= 65535 and widened and len(np.unique(lit)) > 16:
        return 0, 65535
    ramps = [(0.8 * white, 0.9 * white, white) for white in (255, *_USUAL_WHITES)]
    ramps.append((stated_white / 4, stated_white / 2, stated_white))
    return 0, max(high, *(float(np.interp(high, (a, b), (a, white), left=0)) for a, b, white in ramps))


def _without_outliers(levels: np.ndarray) -> np.ndarray:
    """Sorted values without hot and dead pixels, and without one level far from all others, as of burnt-in text."""
    few = min(4 + len(levels) // 20_000, len(levels) // 50)
    levels = levels[few : len(levels) - few]
    if len(distinct := np.unique(levels).astype(np.float64)) > 32:
        reach = (distinct[-2] - distinct[1]) / 4
        levels = levels[(levels >= distinct[1] - reach) & (levels <= distinct[-2] + reach)]
    few = min(few, len(levels) // 50)
    return levels[few : len(levels) - few]


def _nearly_all(truths: np.ndarray) -> bool:
    return bool(truths.sum() >= 0.99 * truths.size)
