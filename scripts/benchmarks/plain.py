"""What a good engineer would write without us: timm's own model, with our allocator, precision and optimiser."""

from collections.abc import Callable, Sequence
from typing import Any

import timm
import torch
from torch import Tensor
from torch.nn import functional as F

from dcmm_monai.engines.hardware import Hardware
from dcmm_monai.engines.memory import keep_freed_memory


def plain_model(architecture: str, classes: int, size: Sequence[int], pretrained: bool = False, **shape: Any) -> Any:
    keep_freed_memory()
    fixed = getattr(timm.get_pretrained_cfg(architecture), "fixed_input_size", False)
    sized: dict[str, Any] = {"img_size": tuple(size)} if fixed else {}
    return timm.create_model(architecture, pretrained, num_classes=classes, **sized, **shape)


def normalised(model: Any, images: Tensor) -> Tensor:
    """Grey or colour pixels in 0–1 (B, C, H, W), as the model's weights expect them."""
    mean, std = (images.new_tensor(model.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    return (images - mean) / std


def plain_step(model: Any, optimizer: torch.optim.Optimizer, hardware: Hardware) -> Callable[[Tensor, Tensor], None]:
    def step(images: Tensor, labels: Tensor) -> None:
        with hardware.autocast():
            loss = F.cross_entropy(model(normalised(model, images)), labels, label_smoothing=0.05)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step
