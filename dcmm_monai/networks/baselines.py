"""The baselines of the DCMM paper, and any other timm model, each in the place of a bundle's network."""

import inspect
import math
from dataclasses import fields
from typing import Any

import timm
import torch
from timm.layers import resample_abs_pos_embed
from torch import Tensor
from torch.nn import functional as F

from dcmm_monai.errors import UserError
from dcmm_monai.networks.base import Network
from dcmm_monai.networks.encoders import EncoderOptions, TimmEncoder, blanked
from dcmm_monai.networks.layers import Trace
from dcmm_monai.networks.sbm import SBMTransformer
from dcmm_monai.networks.vit import ViT

TIMM_BASELINES = {
    "deit": "deit_small_patch16_224.fb_in1k",
    "swin": "swin_small_patch4_window7_224.ms_in1k",
    "maxvit": "maxvit_small_tf_224.in1k",
    "convit": "convit_small.fb_in1k",
}
_CELL = 32  # windowed attention needs a multiple of it


class WholeModel(TimmEncoder):
    """A timm model up to its own pooling, on pixels padded to whole cells. That one vector is all its tokens."""

    def __init__(self, options: EncoderOptions, channels: int) -> None:
        super().__init__(options, 3)
        self.grid = (-(-options.size[0] // _CELL), -(-options.size[1] // _CELL))
        if self.config.fixed_input_size:
            self.arguments["img_size"] = (_CELL * self.grid[0], _CELL * self.grid[1])
        with torch.device("cpu"):
            model = self.timm_model(drop_path_rate=options.drop_path)
        # Its parts are ours, so that the weights have timm's own names.
        vars(self).update({key: vars(model)[key] for key in ("_modules", "_parameters", "_buffers")}, model=model)
        self._non_persistent_buffers_set = model._non_persistent_buffers_set
        self.dim = getattr(model, "head_hidden_size", model.num_features)

    def stem(self, pixels: Tensor, keep: Tensor | None = None, trace: Trace | None = None) -> Tensor:
        height, width = self.options.size
        pixels = self.normalised(F.pad(pixels, (0, -width % _CELL, 0, -height % _CELL)), self.options.size)
        return vars(self)["model"].train(self.training)(blanked(pixels, keep, self.grid))[:, None].expand(-1, 2, -1)

    def load_pretrained(self, source: str) -> None:
        self.load_state_dict(self.timm_weights(source))

    def adapted(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """ConViT's loader is the one that does not resize its position embedding."""
        if "convit" not in self.options.architecture:
            return state
        grid, old = [2 * count for count in self.grid], [math.isqrt(state["pos_embed"].shape[1])] * 2
        return state | {"pos_embed": resample_abs_pos_embed(state["pos_embed"], grid, old, num_prefix_tokens=0)}


class TimmClassifier(ViT):
    """The timm model `architecture` as its authors use it for classification."""

    make_encoder = staticmethod(WholeModel)

    def __init__(self, *labels: Any, architecture: str, **options: Any) -> None:
        super().__init__(*labels, encoder=architecture, **options)


def baseline_definition(name: str, network_def: dict[str, Any]) -> dict[str, Any]:
    """The config of the baseline `name`, with those of `network_def`'s arguments that it shares."""
    kind = {"vit": ViT, "sbm": SBMTransformer}.get(name, TimmClassifier)
    taken = {key for base in kind.__mro__ if issubclass(base, Network) for key in inspect.signature(base).parameters}
    own = {}
    if kind is TimmClassifier:
        own["architecture"] = TIMM_BASELINES.get(name, name.removeprefix("timm/"))
        if not timm.is_model(own["architecture"]):
            known = ", ".join(["vit", "sbm", *TIMM_BASELINES])
            raise UserError(f"baseline is {name!r}, but must be one of {known}, or a timm model's name")
    taken |= {"img_size", "drop_path"} if own else {field.name for field in fields(EncoderOptions)}
    shared = {key: value for key, value in network_def.items() if key in taken}
    return {"_target_": f"dcmm_monai.networks.{kind.__name__}", **shared, **own}
