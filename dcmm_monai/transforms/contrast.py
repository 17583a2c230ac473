"""Taking exposure and contrast out of radiographs."""

import numpy as np
import torch
from monai.config import KeysCollection
from torch import Tensor

from dcmm_monai.errors import UserError
from dcmm_monai.transforms.geometry import Sample, on_distinct_planes
from dcmm_monai.transforms.keyed import SampleTransform

_QUANTILES = {"percentile": np.array([0.01, 0.99]), "equalize": np.linspace(0, 1, 129)}
_SAMPLED_SIDE = 256


class NormalizeContrastd(SampleTransform):
    """Spreads a picture's levels over 0–1. The darkest level, which is padding or collimation, stays black.

    Args:
        method: `percentile` undoes any change of brightness and contrast; `equalize` any change of tone curve.
    """

    def __init__(self, method: str = "percentile", *, keys: KeysCollection = "image") -> None:
        super().__init__(keys=keys)
        if method not in _QUANTILES:
            raise UserError(f"NormalizeContrastd: method is percentile or equalize, not {method!r}")
        self.quantiles = _QUANTILES[method]

    def apply(self, data: Sample) -> Sample:
        return {**data, "image": on_distinct_planes(self._spread, data["image"]).contiguous()}

    def _spread(self, planes: Tensor) -> Tensor:
        pixels = planes.numpy()
        step = max(min(pixels.shape[1:]) // _SAMPLED_SIDE, 1)
        sampled = pixels[:, ::step, ::step]
        lit = sampled[sampled > pixels.min()]
        if not lit.size:
            return planes
        levels = np.quantile(lit, self.quantiles)
        return torch.from_numpy(np.interp(pixels, levels, np.linspace(0, 1, len(levels))).astype(np.float32))
