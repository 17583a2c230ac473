"""From a CT and its markings of one nodule to square crops, one for each marking and slice."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from monai.transforms import Transform

from dcmm_monai.errors import UserError
from dcmm_monai.images.markings import Marking, locate_all
from dcmm_monai.images.volume import Volume
from dcmm_monai.images.volume_files import open_volume
from dcmm_monai.images.windows import cut_window, window_affine
from dcmm_monai.transforms.nodule_facts import nodule_facts


class LoadNoduled(Transform):
    """Opens "image" as "volume", and places each of "regions" on it as "markings"."""

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        volume = open_volume(data["image"])
        return {**data, "volume": volume, "markings": locate_all(data.get("regions", ()), volume)}


class CropNoduled(Transform):
    """Cuts a sample from each slice of each marking, in a square of side `scale` × the nodule's size + `margin_mm`.

    Args:
        spatial_size: a crop's side in pixels.
        fit: "nodule" cuts all slices with one window, from the centre and the diameter alone, so that an outline and a
            measurement give the same crops. "slice", the paper's, fits a square of pixels to each slice's outline.
        size_channel: whether a second, constant channel holds the window's side in mm, which resizing throws away.
        empty_slices: slices to add beyond each end, with weight 0, from which a decoder learns where nodules end.
    """

    def __init__(
        self,
        spatial_size: int = 48,
        fit: str = "nodule",
        scale: float = 1.1,
        margin_mm: float = 8.0,
        size_channel: bool = True,
        empty_slices: int = 1,
    ) -> None:
        if fit not in ("nodule", "slice"):
            raise UserError(f'CropNoduled: fit is {fit!r}, but must be "nodule" or "slice"')
        if min(spatial_size, scale) <= 0 or min(margin_mm, empty_slices) < 0:
            raise UserError(
                "CropNoduled: spatial_size and scale must be above 0, margin_mm and empty_slices at least 0"
            )
        self.spatial_size, self.fit, self.scale, self.margin_mm = spatial_size, fit, scale, margin_mm
        self.size_channel, self.empty_slices = size_channel, empty_slices

    def __call__(self, data: Mapping[str, Any]) -> list[dict[str, Any]]:
        volume, markings = data["volume"], data["markings"]
        wanted = [self._slices(marking, volume) for marking in markings]
        first = min(indices[0] for indices in wanted)
        slices = volume.read(range(first, max(indices[-1] for indices in wanted) + 1))
        if not np.isfinite(slices).all():
            raise UserError(f"{volume.source}: the nodule's slices hold values that are not numbers")
        facts, samples = nodule_facts(volume, markings, slices, first), []
        for region, (marking, indices) in enumerate(zip(markings, wanted, strict=True)):
            outlined = marking.outline.within(slices.shape, (first, 0, 0))
            for group, centre, size_mm in self._windows(marking, indices, volume.spacing):
                side = self.scale * size_mm + self.margin_mm
                to_source = window_affine(centre, side / volume.spacing, self.spatial_size)
                span = slice(group[0] - first, group[-1] - first + 1)
                images, masks = (cut_window(stack[span], to_source, self.spatial_size) for stack in (slices, outlined))
                channels = np.stack([images, np.full_like(images, side)] if self.size_channel else [images], axis=1)
                for index in group:
                    sample = {"image": torch.from_numpy(channels[index - group[0]]), "to_source": to_source.copy()}
                    sample |= {"size_channel": self.size_channel, "source_shape": volume.shape[1:]}
                    if marking.drawn:
                        sample["mask"] = torch.from_numpy(masks[None, index - group[0]].clip(0, 1))
                    weight = marking.shares.get(index, 0.0)
                    samples.append(sample | {"weight": weight, "region": region, "slice": index, "facts": facts})
        return samples

    def _slices(self, marking: Marking, volume: Volume) -> list[int]:
        low, high = min(marking.shares), max(marking.shares)
        below = range(max(low - self.empty_slices, 0), low)
        return [*below, *marking.shares, *range(high + 1, min(high + 1 + self.empty_slices, volume.shape[0]))]

    def _windows(
        self, marking: Marking, indices: list[int], spacing: np.ndarray
    ) -> Iterator[tuple[list[int], np.ndarray, float]]:
        """The slices that share a window, its centre (row, column), and the nodule's size there in mm."""
        if self.fit == "nodule":
            yield indices, marking.centre[1:], marking.diameter
            return
        voxels = marking.outline.voxels
        for index in indices:
            distances = np.abs(voxels[:, 0] - index)
            pixels = voxels[distances == distances.min(), 1:]
            extent = np.ptp(pixels, axis=0) + 1
            side = (extent * spacing).max()
            square = (side / spacing).round(3)
            yield [index], pixels.min(axis=0) - (square - extent) // 2 + (square - 1) / 2, float(side)
