"""Mammograms of any unit and side, made alike."""

from functools import partial

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from dcmm_monai.transforms.foreground import Foreground, find_foreground, flagged
from dcmm_monai.transforms.geometry import Sample, cut, mirror, on_distinct_planes
from dcmm_monai.transforms.keyed import SampleTransform

_find_breast = partial(find_foreground, share=0.15, margin=4)  # the margin keeps the faint skin line and the nipple


class NormalizeMammogramd(SampleTransform):
    """Crops to the breast, turns the chest wall to the left, blacks out the rest and spreads the breast over 0–1."""

    def apply(self, data: Sample) -> Sample:
        pixels = data["image"].numpy()
        breast = _find_breast(pixels)
        turned = breast is not None and ndimage.center_of_mass(breast.inside)[1] > (breast.inside.shape[1] - 1) / 2
        if turned:  # look again, so that a mirror image is sampled at the very same pixels
            breast = _find_breast(pixels[..., ::-1])
        if breast is None:
            return flagged(data, "no breast was found in the picture")
        left = pixels.shape[2] - breast.left - breast.width if turned else breast.left
        sample = cut(data, breast.top, left, breast.height, breast.width)
        sample = mirror(sample) if turned else sample
        return {**sample, "image": on_distinct_planes(partial(_spread, breast), sample["image"])}


def _spread(breast: Foreground, planes: Tensor) -> Tensor:
    dark, bright = np.percentile(breast.levels[breast.inside], (1, 99.9)).tolist()
    gains = breast.inside.repeat(breast.step, axis=1)[:, : breast.width] / np.float32(bright - dark or 1)
    pixels, spread = planes.numpy(), np.empty(planes.shape, np.float32)
    for row, gain in enumerate(gains):
        band = np.s_[:, row * breast.step : (row + 1) * breast.step]
        np.clip((pixels[band] - dark) * gain, 0, 1, out=spread[band])
    return torch.from_numpy(spread)
