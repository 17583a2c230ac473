"""A config's `preprocessing` and `augmentation`, in which MONAI's own dictionary transforms can stand among ours."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Compose, GridDistortiond, MapTransform, Randomizable, RandomizableTrait
from monai.utils import ensure_tuple
from torch import Tensor
from torch.nn import functional as F

from dcmm_monai.errors import UserError, first_line, user_error_behind
from dcmm_monai.transforms.augmentation import Batch
from dcmm_monai.transforms.geometry import Sample


class Preprocessing:
    """The `fixed` steps run for every case, and are cached. The `random` ones join the augmentation."""

    def __init__(self, compose: Any) -> None:
        steps = compose.flatten().transforms if type(compose) is Compose else ensure_tuple(compose)
        self.fixed: list[Any] = [step for step in steps if not isinstance(step, RandomizableTrait)]
        self.random: list[Any] = [step for step in steps if isinstance(step, RandomizableTrait)]

    def __call__(self, data: Sample, start: int = 0, end: int | None = None) -> list[Sample]:
        items = [data]
        for step in self.fixed[start:end]:
            results = (_applied(step, item) for item in items)
            items = [item for result in results for item in (result if isinstance(result, list) else [result])]
            for item in items:
                if isinstance(item.get("image"), Tensor):
                    item.setdefault("source_shape", item["image"].shape[1:])
        return items


class Augmentation:
    """Steps on a batch's `(images, masks)`, or MONAI's dictionary transforms, which get one sample at a time.

    All draw from torch's generator, so that one seed decides them.
    """

    def __init__(self, steps: Sequence[Callable[..., Any]], size_channel: bool) -> None:
        self.steps, self.size_channel = list(steps), size_channel

    def __call__(self, images: Tensor, masks: Tensor | None) -> Batch:
        for step in self.steps:
            by_sample = isinstance(step, MapTransform | Compose)
            images, masks = self._by_sample(step, images, masks) if by_sample else step(images, masks)
        return images, masks

    def _by_sample(self, step: Any, images: Tensor, masks: Tensor | None) -> Batch:
        if isinstance(step, Randomizable):
            step.set_random_state(int(torch.randint(2**31, ())))
        results = [
            _tracked(
                step,
                {"image": image, "size_channel": self.size_channel} | ({} if masks is None else {"mask": masks[i]}),
            )
            for i, image in enumerate(images)
        ]
        if any(result["image"].shape != images.shape[1:] for result in results):
            raise UserError(
                f"{type(step).__name__} changes the image's size at random. Random steps run after all others, in "
                "training only, so they must keep it."
            )
        changed = torch.stack([result["image"] for result in results]).to(images)
        return changed, None if masks is None else torch.stack([result["mask"] for result in results]).to(masks)


def _applied(step: Any, sample: Sample) -> Any:
    if type(step).__module__.startswith("dcmm_monai.") or not isinstance(sample.get("image"), Tensor):
        return step(sample)
    if isinstance(step, GridDistortiond):
        raise UserError("GridDistortiond bends the image, so maps could not be drawn back onto it")
    return _tracked(step, sample)


def _tracked(step: Any, sample: Sample) -> Sample:
    """MONAI records how it moved pixels in a MetaTensor's affine. The mask, the size and `to_source` follow it."""
    name, sized = type(step).__name__, bool(sample.get("size_channel"))
    before = sample["image"][: len(sample["image"]) - sized].contiguous()
    mask = sample.get("mask", torch.zeros_like(before[:1]))
    try:
        result = dict(step(sample | {"image": MetaTensor(before.clone()), "mask": MetaTensor(mask.clone())}))
    except Exception as error:
        cause = user_error_behind(error) or first_line(error.__cause__ or error)
        raise UserError(f'{name} cannot take a sample, a dictionary with "image" and "mask": {cause}') from error
    moved, mask_moved = (
        np.asarray(getattr(result[key], "affine", np.eye(4)))[:2, [0, 1, -1]] for key in ("image", "mask")
    )
    image, own_mask = (
        torch.as_tensor(np.asarray(torch.as_tensor(result[key]).cpu())).to(before) for key in ("image", "mask")
    )
    if not np.allclose(moved, np.eye(2, 3)):
        to_before = np.vstack([moved, [0, 0, 1]])
        result["to_source"] = sample.get("to_source", np.eye(2, 3)) @ to_before
        result["spacing"] = tuple(np.linalg.norm(np.diag(sample.get("spacing", (1, 1))) @ moved[:, :2], axis=0))
        own_mask = own_mask if np.allclose(moved, mask_moved) else _resampled(mask, moved, image.shape[1:])
    elif (
        "to_source" in sample and np.array_equal(result["to_source"], sample["to_source"]) and _shuffled(before, image)
    ):
        raise UserError(
            f'{name} moves pixels without saying how, so maps would not line up. It must update "to_source".'
        )
    if sized:
        zoom = np.sqrt(abs(np.linalg.det(moved[:, :2])) * image[0].numel() / before[0].numel())
        image = torch.cat([image, torch.full_like(image[:1], float(sample["image"][-1, 0, 0]) * zoom)])
    del result["mask"]
    return result | {"image": image} | ({"mask": own_mask.clamp(0, 1)} if "mask" in sample else {})


def _shuffled(before: Tensor, after: Tensor) -> bool:
    """Whether the image has another size, or the same values in other places."""
    if before.shape[1:] != after.shape[1:]:
        return True
    alike = before.shape == after.shape and not torch.equal(before, after) and torch.isclose(before.sum(), after.sum())
    return bool(alike) and torch.equal(before.flatten().sort().values, after.flatten().sort().values)


def _resampled(planes: Tensor, to_planes: np.ndarray, shape: Sequence[int]) -> Tensor:
    places = np.moveaxis(np.indices(shape), 0, -1) @ to_planes[:, :2].T + to_planes[:, 2]
    grid = torch.from_numpy((2 * places + 1) / planes.shape[1:] - 1).flip(-1).to(planes)
    return F.grid_sample(planes[None], grid[None], align_corners=False)[0]
