"""Random changes to a training batch, drawn for each sample on the batch's device."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from dcmm_monai.errors import UserError

Batch = tuple[Tensor, Tensor | None]  # images (B, C, H, W) and masks (B, 1, H, W)


@dataclass
class RandomWarp:
    """One random affine map for each sample, applied to its image and its mask.

    Attributes:
        rotate_degrees: the largest rotation, either way.
        zoom: the range of magnifications; above 1 zooms in.
        aspect: the largest ratio between the two sides' magnifications; 1 keeps shapes.
        shift: the largest shift, as a fraction of the side.
        padding: what lies beyond the edge: border, zeros or reflection.
        size_channel: whether the last channel holds the side in mm, which zooming changes.
        prob: the share of samples that are warped.
    """

    rotate_degrees: float = 0.0
    zoom: Sequence[float] = (1.0, 1.0)
    aspect: float = 1.0
    shift: float = 0.0
    flip_horizontal: bool = False
    flip_vertical: bool = False
    padding: str = "border"
    size_channel: bool = False
    prob: float = 1.0

    def __post_init__(self) -> None:
        if self.padding not in ("border", "zeros", "reflection"):
            raise UserError(f"RandomWarp: padding is border, zeros or reflection, not {self.padding!r}")
        if len(self.zoom) != 2 or min(self.zoom) <= 0:
            raise UserError(f"RandomWarp: zoom is two magnifications such as [0.9, 1.1], not {self.zoom}")
        if self.aspect < 1:
            raise UserError(f"RandomWarp: aspect is a ratio of at least 1, such as 1.1, not {self.aspect}")

    def __call__(self, images: Tensor, masks: Tensor | None = None) -> Batch:
        chosen = chance(images, self.prob)
        zoom = factor(images, *self.zoom) ** chosen
        channels = images.shape[1] - self.size_channel
        planes = images[:, :channels] if masks is None else torch.cat([images[:, :channels], masks], 1)
        planes = F.grid_sample(planes, self._grid(images, zoom, chosen), padding_mode=self.padding, align_corners=False)
        warped = torch.cat([planes[:, :channels], images[:, channels:] / zoom], 1)
        return warped, None if masks is None else planes[:, channels:]

    def _grid(self, images: Tensor, zoom: Tensor, chosen: Tensor) -> Tensor:
        """(B, H, W, 2): where each pixel comes from. Built in pixels, so that oblong images turn without shear."""
        height, width = images.shape[2:]
        angle = uniform(images, -1, 1) * math.radians(self.rotate_degrees) * chosen
        stretch = factor(images, 1 / self.aspect, self.aspect).sqrt() ** chosen

        def axis(size: int, shape: tuple[int, ...], flip: bool) -> Tensor:
            centred = (torch.arange(size, device=images.device) - (size - 1) / 2).view(shape)
            shifted = centred + uniform(images, -self.shift, self.shift) * size * chosen
            return torch.where(chosen & chance(images, 0.5 * flip), -shifted, shifted)

        x = axis(width, (1, 1, -1, 1), self.flip_horizontal) / (zoom * stretch)
        y = axis(height, (1, -1, 1, 1), self.flip_vertical) / (zoom / stretch)
        cos, sin = angle.cos(), angle.sin()
        return torch.cat([(cos * x - sin * y) * (2 / width), (sin * x + cos * y) * (2 / height)], -1)


@dataclass
class RandomTone:
    """For pictures in 0–1. Each strength s draws a factor between 1 / (1 + s) and 1 + s."""

    brightness: float = 0.0
    contrast: float = 0.0
    gamma: float = 0.0
    saturation: float = 0.0

    def __call__(self, images: Tensor, masks: Tensor | None = None) -> Batch:
        def draw(strength: float) -> Tensor:
            return factor(images, 1 / (1 + strength), 1 + strength)

        if self.gamma:
            images = images.clamp_min(0) ** draw(self.gamma)
        if self.saturation:
            images = images.mean(1, keepdim=True).lerp(images, draw(self.saturation))
        if self.contrast:
            images = images.mean((1, 2, 3), keepdim=True).lerp(images, draw(self.contrast))
        return (images * draw(self.brightness)).clamp_(0, 1), masks


@dataclass
class RandomSharpness:
    """Adds or takes away up to `strength` times the finest detail; at 1, from a 3 × 3 blur to doubled detail."""

    strength: float
    size_channel: bool = False

    def __call__(self, images: Tensor, masks: Tensor | None = None) -> Batch:
        channels = images.shape[1] - self.size_channel
        planes = images[:, :channels]
        blurred = F.pad(planes, (1, 1, 1, 1), mode="replicate")
        for _ in range(2):  # two 2 × 2 means make the binomial kernel
            blurred = blurred[..., 1:] + blurred[..., :-1]
            blurred = blurred[..., 1:, :] + blurred[..., :-1, :]
        amount = uniform(images, -self.strength, min(self.strength, 1))
        return torch.cat([planes.lerp(blurred / 16, amount), images[:, channels:]], 1), masks


@dataclass
class RandomNoise:
    """Gaussian noise whose deviation, in the images' units, is drawn for each sample up to `std`.

    All channels get the same noise, so that grey pictures stay grey. A size channel gets none.
    """

    std: float
    size_channel: bool = False

    def __call__(self, images: Tensor, masks: Tensor | None = None) -> Batch:
        noisy = images.clone()
        noisy[:, : images.shape[1] - self.size_channel] += torch.randn_like(images[:, :1]) * uniform(
            images, 0, self.std
        )
        return noisy, masks


@dataclass
class RandomErase:
    """Fills a rectangle, whose share of the image lies in the range `area`, with each channel's mean. Masks stay."""

    prob: float = 0.25
    area: Sequence[float] = (0.02, 0.2)

    def __call__(self, images: Tensor, masks: Tensor | None = None) -> Batch:
        def span(size: int, share: Tensor) -> Tensor:
            start = uniform(images, 0, 1) * (1 - share)
            position = (torch.arange(size, device=images.device) + 0.5) / size
            return (position >= start) & (position < start + share)

        area, aspect = uniform(images, *self.area), factor(images, 1 / 3, 3)
        rows = span(images.shape[2], (area * aspect).sqrt()).mT & chance(images, self.prob)
        columns = span(images.shape[3], (area / aspect).sqrt())
        return torch.where(rows & columns, images.mean((2, 3), keepdim=True), images), masks


@dataclass
class RandomEdges:
    """Removes a share `dropout` of the connections and scales the rest by up to ± `jitter`, symmetrically."""

    dropout: float = 0.0
    jitter: float = 0.0

    def __call__(self, images: Tensor, masks: Tensor | None = None) -> Batch:
        kept = torch.rand_like(images[:, :1]) >= self.dropout
        gain = kept * (1 + self.jitter * (2 * torch.rand_like(images[:, :1]) - 1))
        return (images * (gain.triu() + gain.triu(1).mT)).clamp_(-1, 1), masks


def uniform(images: Tensor, low: float, high: float) -> Tensor:
    """(B, 1, 1, 1) numbers between `low` and `high`."""
    return low + (high - low) * torch.rand(len(images), 1, 1, 1, device=images.device)


def factor(images: Tensor, low: float, high: float) -> Tensor:
    """(B, 1, 1, 1) factors between `low` and `high`, halving as likely as doubling."""
    return uniform(images, math.log(low), math.log(high)).exp()


def chance(images: Tensor, prob: float) -> Tensor:
    """(B, 1, 1, 1) booleans, each true with probability `prob`."""
    return uniform(images, 0, 1) < prob
