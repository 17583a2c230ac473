"""How many altered copies of real radiographs the duplicate search finds."""

import io
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from dcmm_monai.cohorts.lookalikes import near_copies
from dcmm_monai.images.pixels import thumbnail
from scripts.benchmarks.measure import Line, Options

_EACH, _LARGE = 60, 60_000


def _recompressed(picture: Image.Image) -> Image.Image:
    picture.reduce(2).save(file := io.BytesIO(), "JPEG", quality=60)
    return Image.open(file)


def _turned(degrees: int, picture: Image.Image) -> Image.Image:
    return picture.rotate(degrees, Image.Resampling.BILINEAR)


def _zoomed(percent: int, picture: Image.Image) -> Image.Image:
    return ImageOps.crop(picture, round(picture.width * percent / (100 + percent) / 2))


_ALTERATIONS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "mirrored": ImageOps.mirror,
    "halved and re-compressed": _recompressed,
    "20 % brighter": lambda picture: ImageEnhance.Brightness(picture).enhance(1.2),
    **{f"turned by {degrees}°": partial(_turned, degrees) for degrees in (3, 6, 10)},
    **{f"zoomed by {percent} %": partial(_zoomed, percent) for percent in (5, 10)},
}


def copies(options: Options) -> Iterator[Line]:
    """The larger set is filled up with blends of radiographs that were not altered."""
    files, random = sorted((options.data / "chest_xray").rglob("*.jpeg")), np.random.default_rng(0)
    pictures = [Image.open(files[index]).convert("L") for index in random.permutation(len(files))]
    altered = [alter(pictures[_EACH * k + n]) for k, alter in enumerate(_ALTERATIONS.values()) for n in range(_EACH)]
    real = np.stack([thumbnail(picture) for picture in pictures + altered])
    parts = real[random.integers(len(altered), len(pictures), (max(0, (options.cases or _LARGE) - len(real)), 3))]
    for thumbnails in (real, np.concatenate([real, parts.mean(1).astype(np.uint8)])):
        start, linked = time.perf_counter(), {tuple(pair) for pair in near_copies(thumbnails)}
        found = np.reshape([(index, len(pictures) + index) in linked for index in range(len(altered))], (-1, _EACH))
        shown = "; ".join(f"{name} {count}" for name, count in zip(_ALTERATIONS, found.sum(1), strict=True))
        what = f"found of {_EACH} copies of each kind, among {len(thumbnails):,} images"
        yield Line(what, f"{shown}; in {time.perf_counter() - start:.1f} s")
