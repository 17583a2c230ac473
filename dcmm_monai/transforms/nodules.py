"""From a CT and its markings of one nodule to square crops, one for each marking and slice."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection

from dcmm_monai.errors import UserError
from dcmm_monai.images.markings import Marking, locate_all
from dcmm_monai.images.outlines import Outline, longest_diameter, outline_volume
from dcmm_monai.images.volume import Volume
from dcmm_monai.images.volume_files import open_volume
from dcmm_monai.images.windows import cut_window, window_affine
from dcmm_monai.transforms.keyed import SampleTransform
from dcmm_monai.transforms.nodule_facts import nodule_facts
from dcmm_monai.transforms.teaching import background_crops, rough_crops

_BALL_TO_SIZE = 1.25
_SOLID_SHARE = 0.4  # of the largest slice's area, from which a slice surely shows a nodule


class LoadNoduled(SampleTransform):
    """Opens "image" as "volume", and places each of "regions" on it as "markings"."""

    def apply(self, data: Mapping[str, Any]) -> dict[str, Any]:
        volume = open_volume(data["image"])
        return {**data, "volume": volume, "markings": locate_all(data.get("regions", ()), volume)}


class CropNoduled(SampleTransform):
    """Cuts a sample from each slice of a nodule, in a square of side `scale` × the nodule's size + `margin_mm`.

    Args:
        spatial_size: a crop's side in pixels.
        fit: "volume" joins the readers' markings into one, whose size is 1.25 × the diameter of a ball of their mean
            volume: on average the longest diameter, and steadier. "nodule" keeps each reader's, sized by its longest
            diameter. With both, an outline and a measurement give like crops. "slice", the paper's, fits a square of
            pixels to each slice's outline.
        size_channel: whether a second, constant channel holds the window's side in mm, which resizing throws away.
        empty_slices: slices to add beyond each end, with weight 0, from which a decoder learns where nodules end.
        rough_crops, background_crops: in training, further samples with weight 0 that teach it to follow a click:
            the nodule off centre and at other sizes, and places around it that hold none.
    """

    def __init__(
        self,
        spatial_size: int = 48,
        fit: str = "nodule",
        scale: float = 1.1,
        margin_mm: float = 8.0,
        size_channel: bool = True,
        empty_slices: int = 1,
        rough_crops: int = 0,
        background_crops: int = 0,
        *,
        keys: KeysCollection = "image",
    ) -> None:
        super().__init__(keys=keys)
        if fit not in ("volume", "nodule", "slice"):
            raise UserError(f'CropNoduled: fit is {fit!r}, but must be "volume", "nodule" or "slice"')
        if min(spatial_size, scale) <= 0 or min(margin_mm, empty_slices, rough_crops, background_crops) < 0:
            raise UserError("CropNoduled: spatial_size and scale must be above 0, and the other numbers at least 0")
        self.spatial_size, self.fit, self.scale, self.margin_mm = spatial_size, fit, scale, margin_mm
        self.size_channel, self.empty_slices = size_channel, empty_slices
        self.rough_crops, self.background_crops = rough_crops, background_crops

    def apply(self, data: Mapping[str, Any]) -> list[dict[str, Any]]:
        volume, readers = data["volume"], data["markings"]
        groups = [readers] if self.fit == "volume" else [[marking] for marking in readers]
        markings = [self._joined(group, volume) if self.fit == "volume" else group[0] for group in groups]
        wanted = [self._slices(marking, volume) for marking in markings]
        needed = np.concatenate([*wanted, *(marking.outline.voxels[:, 0] for marking in readers)])
        first = int(needed.min())
        slices = volume.read(range(first, needed.max() + 1))
        if not np.isfinite(slices).all():
            raise UserError(f"{volume.source}: the nodule's slices hold values that are not numbers")
        facts, samples = nodule_facts(volume, readers, slices, first), []
        shared = {"facts": facts, "size_channel": self.size_channel, "source_shape": volume.shape[1:]}

        def cut(indices: Sequence[int], centre: np.ndarray, size_mm: float, outlined: np.ndarray | None) -> list[dict]:
            side, rows = self._side(size_mm), np.subtract(indices, first)
            to_source, span = (
                window_affine(centre, side / volume.spacing, self.spatial_size),
                slice(rows[0], rows[-1] + 1),
            )
            images = cut_window(slices[span], to_source, self.spatial_size)
            channels = np.stack([images, np.full_like(images, side)] if self.size_channel else [images], axis=1)
            masks = None if outlined is None else cut_window(outlined[span], to_source, self.spatial_size).clip(0, 1)
            return [
                shared
                | {"image": torch.from_numpy(channels[row]), "to_source": to_source.copy(), "slice": index, "weight": 0}
                | ({} if masks is None else {"mask": torch.from_numpy(masks[None, row])})
                for index, row in zip(indices, rows - rows[0], strict=True)
            ]

        for region, (group, marking, indices) in enumerate(zip(groups, markings, wanted, strict=True)):
            drawn = [each.outline.within(slices.shape, (first, 0, 0)) for each in group if each.drawn]
            outlined = np.asarray(np.mean(drawn, axis=0, dtype=np.float32)) if drawn else None
            for window in self._windows(marking, indices, volume.spacing):
                for sample in cut(*window, outlined):
                    weight = marking.shares.get(sample["slice"], 0.0)
                    samples.append(
                        sample | {"weight": weight, "region": region, "present": _present(marking, sample["slice"])}
                    )
        if data.get("teaching") and outlined is not None:
            random = np.random.default_rng(int(facts["fingerprint"][:8], 16))
            for index, centre, size in rough_crops(marking, volume.spacing, self.rough_crops, random):
                samples.append(cut([index], centre, size, outlined)[0] | {"present": _present(marking, index)})
            taken = np.any([each.outline.within(slices.shape, (first, 0, 0)).any(0) for each in readers], axis=0)
            plain = {key: value for key, value in samples[0].items() if key not in ("mask", "region")}
            for crop, side, vessel in background_crops(
                slices, taken, volume.spacing, self.background_crops, self._side, self.spatial_size, random
            ):
                image = torch.from_numpy(np.stack([crop, np.full_like(crop, side)][: 1 + self.size_channel]))
                # A vessel is outlined as anything else is, and its shape in three dimensions then gives it away.
                mask = {} if vessel else {"mask": torch.zeros_like(image[:1])}
                samples.append(plain | {"image": image, "weight": 0, "present": 0} | mask)
        return samples

    def _side(self, size_mm: float) -> float:
        return self.scale * size_mm + self.margin_mm

    def size_of(self, outline: Outline, volume: Volume) -> float:
        if self.fit == "volume":
            return _BALL_TO_SIZE * (6 / np.pi * outline_volume(outline, volume)) ** (1 / 3)
        return longest_diameter(outline.mask, volume.spacing)

    def _joined(self, markings: Sequence[Marking], volume: Volume) -> Marking:
        sizes = [self.size_of(each.outline, volume) if each.drawn else each.diameter for each in markings]
        centres = [each.outline.voxels.mean(axis=0) if each.drawn else each.centre for each in markings]
        indices = sorted({index for each in markings for index in each.shares})
        shares = {index: float(np.mean([each.shares.get(index, 0) for each in markings])) for index in indices}
        size = float(np.mean(np.power(sizes, 3)) ** (1 / 3))
        return replace(markings[0], centre=np.mean(centres, axis=0), diameter=size, shares=shares)

    def _slices(self, marking: Marking, volume: Volume) -> list[int]:
        low, high = min(marking.shares), max(marking.shares)
        below = range(max(low - self.empty_slices, 0), low)
        return [*below, *marking.shares, *range(high + 1, min(high + 1 + self.empty_slices, volume.shape[0]))]

    def _windows(
        self, marking: Marking, indices: list[int], spacing: np.ndarray
    ) -> Iterator[tuple[list[int], np.ndarray, float]]:
        """The slices that share a window, its centre (row, column), and the nodule's size there in mm."""
        if self.fit != "slice":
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


def _present(marking: Marking, index: int) -> int:
    return 1 if marking.shares.get(index, 0) >= _SOLID_SHARE * max(marking.shares.values()) else -1
