"""Bringing a picture to the network's size."""

from collections.abc import Sequence

import numpy as np
from monai.config import KeysCollection

from dcmm_monai.errors import UserError
from dcmm_monai.images.decoding import memory_errors
from dcmm_monai.transforms.geometry import Sample, cut_centre, height_and_width, resize
from dcmm_monai.transforms.keyed import SampleTransform


class FitPictured(SampleTransform):
    """Resizes with anti-aliasing. `pad` and `crop` keep true shapes, also where pixels are not square.

    Args:
        mode: `pad` shows the whole picture between black bars, `crop` its middle, `stretch` all of it, distorted.
        trim: the share of each side that is first cut off at either end, where frames and labels lie.
    """

    def __init__(
        self, spatial_size: int | Sequence[int], mode: str = "pad", trim: float = 0.0, *, keys: KeysCollection = "image"
    ) -> None:
        super().__init__(keys=keys)
        if mode not in ("pad", "stretch", "crop"):
            raise UserError(f"FitPictured: mode is pad, stretch or crop, not {mode!r}")
        if not 0 <= trim < 0.5:
            raise UserError(f"FitPictured: trim is a share from 0 to below 0.5, not {trim}")
        self.size, self.mode, self.trim = height_and_width(spatial_size), mode, trim

    def apply(self, data: Sample) -> Sample:
        sample = dict(data)
        if self.trim:
            sample = cut_centre(sample, *_whole(np.array(sample["image"].shape[1:]) * (1 - 2 * self.trim)))
        shape = np.array(sample["image"].shape[1:])
        zooms = self.size / (shape * sample.pop("spacing", 1))
        if self.mode == "crop":
            sample = cut_centre(sample, *_whole(shape * zooms / zooms.max()))
        size = _whole(self.size * (zooms.min() / zooms)) if self.mode == "pad" else self.size
        with memory_errors():
            sample = cut_centre(resize(sample, *size), *self.size)
        return {**sample, "image": sample["image"].contiguous()}


class CentreCropPictured(SampleTransform):
    """Keeps the middle `spatial_size` pixels, or the same share of a larger picture. A shorter side stays whole.

    Args:
        reference_side: the shorter side of the pictures for which `spatial_size` is meant, give or take a twentieth.
            A `spatial_size` above it, or None, keeps that many pixels of every picture.
    """

    def __init__(
        self, spatial_size: int | Sequence[int], reference_side: int | None = 512, *, keys: KeysCollection = "image"
    ) -> None:
        super().__init__(keys=keys)
        self.size = height_and_width(spatial_size)
        self.reference_side = reference_side if reference_side and min(self.size) <= reference_side else np.inf

    def apply(self, data: Sample) -> Sample:
        shape = data["image"].shape[1:]
        zoom = min(shape) / self.reference_side
        return cut_centre(data, *_whole(np.minimum(np.multiply(self.size, zoom if zoom > 1.05 else 1), shape)))


def _whole(size: np.ndarray) -> tuple[int, int]:
    return height_and_width(np.maximum(size.round(), 1))
