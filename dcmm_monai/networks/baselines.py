"""The baselines of the DCMM paper, each in the place of a bundle's network."""

import inspect
import math
from collections.abc import Sequence
from typing import Any

import timm
import torch
from timm.layers import resample_abs_pos_embed
from torch import Tensor, nn
from torch.nn import functional as F

from dcmm_monai.errors import UserError
from dcmm_monai.networks.base import Network, Output
from dcmm_monai.networks.pretrained import pretrained_state
from dcmm_monai.networks.sbm import SBMTransformer
from dcmm_monai.networks.vit import ViT

TIMM_BASELINES = {
    "deit": "deit_small_patch16_224.fb_in1k",
    "swin": "swin_small_patch4_window7_224.ms_in1k",
    "maxvit": "maxvit_small_tf_224.in1k",
    "convit": "convit_small.fb_in1k",
}


class TimmClassifier(Network):
    """A timm model on pixels in 0–1, padded to the multiple of 32 that windowed attention needs. It has no maps."""

    def __init__(
        self,
        num_values: Sequence[int],
        ordinal: Sequence[bool],
        architecture: str,
        img_size: int = 224,
        in_channels: int = 3,
        drop_path: float = 0.0,
    ) -> None:
        padding = -img_size % 32
        options = {"img_size": img_size + padding, "num_classes": 0, "drop_path_rate": drop_path}
        encoder: Any = timm.create_model(architecture, **options)  # type: ignore[arg-type]
        size = getattr(encoder, "head_hidden_size", encoder.num_features)
        super().__init__(num_values, ordinal, size)
        self.input_shape = (in_channels, img_size, img_size)
        self.architecture, self.options, self.padding, self.in_channels = architecture, options, padding, in_channels
        self.encoder, self.target_head = encoder, nn.Linear(size, sum(self.widths))

    def load_pretrained(self, source: str) -> None:
        state = pretrained_state(source)
        try:
            if "convit" in self.architecture:  # the one whose loader does not resize its position embedding
                grid = math.isqrt(self.encoder.pos_embed.shape[1])
                state["pos_embed"] = resample_abs_pos_embed(state["pos_embed"], [grid, grid], num_prefix_tokens=0)
            options: dict[str, Any] = {"pretrained_cfg_overlay": {"state_dict": state}, **self.options}
            self.encoder.load_state_dict(timm.create_model(self.architecture, pretrained=True, **options).state_dict())
        except (KeyError, RuntimeError) as error:
            raise UserError(f"The pretrained weights {source!r} are not those of {self.architecture}") from error

    def analyse(self, images: Tensor, maps: bool = False) -> Output:
        mean, std = (images.new_tensor(self.encoder.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
        features = self.encoder((F.pad(images, (0, self.padding, 0, self.padding)) - mean) / std)
        return Output(self.target_head(features).to(torch.float32), features)


def baseline_definition(name: str, network_def: dict[str, Any]) -> dict[str, Any]:
    """The config of the baseline `name`, with those of `network_def`'s arguments that it shares."""
    classes: dict[str, type] = {"vit": ViT, "sbm": SBMTransformer} | dict.fromkeys(TIMM_BASELINES, TimmClassifier)
    if name not in classes:
        raise UserError(f"baseline is {name!r}, but must be one of {', '.join(classes)}")
    bases = [base for base in classes[name].__mro__ if issubclass(base, Network)]
    taken = {key for base in bases for key in inspect.signature(base).parameters}
    shared = {key: value for key, value in network_def.items() if key in taken}
    architecture = {"architecture": TIMM_BASELINES[name]} if name in TIMM_BASELINES else {}
    return {"_target_": f"dcmm_monai.networks.{classes[name].__name__}", **shared, **architecture}
