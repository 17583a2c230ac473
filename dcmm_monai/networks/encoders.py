"""Encoders: any timm model, as tokens on a grid of patches, any of which can be left out."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import timm
import torch
from timm.layers import Attention as TimmAttention
from timm.layers import to_2tuple
from timm.models import VisionTransformer, vision_transformer
from torch import Tensor, nn
from torch.nn import functional as F

from dcmm_monai.errors import UserError, first_line
from dcmm_monai.networks.layers import ALL_TOKENS, Block, Trace
from dcmm_monai.networks.pretrained import encoder_of, pretrained_state


@dataclass(frozen=True)
class EncoderOptions:
    """The arguments of `network_def` that shape its encoder. What is None comes from timm.

    Attributes:
        encoder: a timm model's name, or its `architecture` with the `mean` and `std` of other weights. Training sets
            it from `pretrained`.
        img_size: the input's side, or its height and width.
        depth: how many of a ViT's first blocks are used.
        dim, num_heads: another width than timm's, for random weights.
        frozen: how many of the first blocks do not learn, or "all".
    """

    encoder: str | Mapping[str, Any] = "vit_small_patch16_224"
    img_size: int | Sequence[int] = 224
    patch_size: int | None = None
    depth: int | None = None
    dim: int | None = None
    num_heads: int | None = None
    drop_path: float = 0.0
    frozen: int | str = 0

    def __post_init__(self) -> None:
        if self.frozen != "all" and not (type(self.frozen) is int and self.frozen >= 0):
            raise UserError(f"frozen is {self.frozen!r}, but must be a number of blocks, or all")

    @property
    def size(self) -> tuple[int, int]:
        return to_2tuple(self.img_size)

    @property
    def architecture(self) -> str:
        return self.encoder if isinstance(self.encoder, str) else self.encoder["architecture"]


class Encoder(nn.Module, ABC):
    """Pixels in 0–1 (B, C, H, W) to tokens (B, prefix + patches, dim), a class token first.

    `keep` (B, K) lists the patches that are seen, and the tokens then hold only those.

    Attributes:
        cached: whether `stem` is frozen and worth keeping from one epoch to the next.
        head_std: of a new linear head's weights. Pretrained tokens are large, and a small head spares them.
    """

    dim: int
    grid: tuple[int, int]
    num_heads = 4
    prefix = 1
    cached = False
    head_std = 0.005

    @abstractmethod
    def stem(self, pixels: Tensor, keep: Tensor | None = None, trace: Trace | None = None) -> Tensor:
        """The tokens before the first layer that learns."""

    def rest(self, tokens: Tensor, trace: Trace, rows: slice) -> Tensor:
        trace.before_last = tokens
        return tokens[:, rows]

    @abstractmethod
    def load_pretrained(self, source: str) -> None: ...

    def prepare(self, images: Iterable[Tensor]) -> None:
        """Take what a new encoder needs to know of its input from some training `images`."""

    def forward(
        self,
        pixels: Tensor,
        keep: Tensor | None = None,
        features: Tensor | None = None,
        trace: Trace | None = None,
        shift: Tensor | None = None,
        rows: slice = ALL_TOKENS,
    ) -> Tensor:
        """`features` stand in for `stem(pixels)`, and `shift` (B, 1, dim) is added to them. It returns only `rows`."""
        tokens = self.stem(pixels, keep, trace) if features is None else self.kept(features.float(), keep)
        return self.rest(tokens if shift is None else tokens + shift, trace or Trace(), rows)

    def kept(self, tokens: Tensor, keep: Tensor | None) -> Tensor:
        if keep is None:
            return tokens
        return torch.cat([tokens[:, : self.prefix], take(tokens[:, self.prefix :], keep)], 1)

    def traits(self, pixels: Tensor) -> Tensor:
        """(B, patches, 2C + 2) by which patches are alike: brightness, texture, row and distance from the midline.

        Brightness and texture are standardised within the image. Texture is the change from row to row, which ribs
        have and empty space lacks. Left and right are alike, so that paired organs can share a community.
        """
        halved, (rows, columns) = F.avg_pool2d(pixels, 2), self.grid
        texture = (F.adaptive_avg_pool2d(halved.diff(dim=2).abs(), self.grid) + 0.004).log()
        looks = [
            weight * F.layer_norm(trait.flatten(2), (rows * columns,), eps=1e-4).mT / pixels.shape[1] ** 0.5
            for weight, trait in ((1.0, F.adaptive_avg_pool2d(halved, self.grid)), (0.6, texture))
        ]
        down, across = (torch.linspace(-1, 1, count, device=pixels.device) for count in self.grid)
        return torch.cat(
            [*looks, torch.cartesian_prod(0.75 * down, 1.5 * across.abs()).expand(len(pixels), -1, -1)], -1
        )


class BlockEncoder(Encoder):
    """One whose transformer `blocks` DCMM can give a bias. The first `fixed` of them belong to the stem."""

    blocks: nn.ModuleList
    norm: nn.Module
    fixed = 0

    @abstractmethod
    def embed(self, pixels: Tensor, keep: Tensor | None) -> Tensor: ...

    def stem(self, pixels: Tensor, keep: Tensor | None = None, trace: Trace | None = None) -> Tensor:
        tokens = self.embed(pixels, keep)
        for block in self.blocks[: self.fixed]:
            tokens = block(tokens, ALL_TOKENS, trace)
        return tokens

    def rest(self, tokens: Tensor, trace: Trace, rows: slice) -> Tensor:
        blocks = list(self.blocks)[self.fixed :]
        for block in blocks[:-1]:
            tokens = block(tokens, ALL_TOKENS, trace)
        trace.before_last = tokens
        return self.norm(blocks[-1](tokens, rows, trace) if blocks else tokens[:, rows])


class TimmEncoder(Encoder):
    """What all timm models share: their weights and normalisation."""

    def __init__(self, options: EncoderOptions, channels: int) -> None:
        super().__init__()
        self.options, self.arguments = options, dict[str, Any](num_classes=0)
        self.config = _timm_config(options.architecture)
        stated = vars(self.config) | ({} if isinstance(options.encoder, str) else dict(options.encoder))
        self.mean, self.std = tuple(stated["mean"]), tuple(stated["std"])
        if channels != len(self.mean) and (channels > 1 or len({*self.mean}) == len({*self.std}) == 1):
            # Summing the first layer over colours is exact only if they share their normalisation.
            self.mean, self.std = ((sum(values) / len(values),) * channels for values in (self.mean, self.std))
        self.arguments["in_chans"] = len(self.mean)

    def timm_model(self, **arguments: Any) -> Any:
        return timm.create_model(self.options.architecture, **self.arguments | arguments)

    def normalised(self, pixels: Tensor, size: tuple[int, int]) -> Tensor:
        if self.options.size != size:
            pixels = F.interpolate(pixels, size, mode="bilinear")
        return (pixels - pixels.new_tensor(self.mean)[:, None, None]) / pixels.new_tensor(self.std)[:, None, None]

    def adapted(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        return state

    def timm_weights(self, source: str) -> dict[str, Tensor]:
        """timm fits them to our input's channels, size and patches.

        Where it drops a classifier itself, it also overlooks every tensor that is missing or left over.
        """
        heads = {name.partition(".")[0] for name in to_2tuple(self.config.classifier or "")}
        with torch.device("meta"):
            own = self.timm_model().state_dict()
        state = self.adapted(pretrained_state(source))
        state = {name: value for name, value in state.items() if name in own or name.partition(".")[0] not in heads}
        try:
            overlay = {"state_dict": state, "num_classes": 0, "label_offset": 0}
            return self.timm_model(pretrained=True, pretrained_cfg_overlay=overlay).state_dict()
        except (KeyError, RuntimeError) as error:
            raise UserError(
                f"The pretrained weights {source!r} are not those of {self.options.architecture} "
                f"({' '.join(str(error).split())[:200]}). Name their model with --network_def#encoder."
            ) from error


class ViTEncoder(TimmEncoder, BlockEncoder):
    """timm's VisionTransformer: ViT, DeiT, DINOv2 and others. A patch that is left out has no token in any block."""

    def __init__(self, options: EncoderOptions, channels: int) -> None:
        super().__init__(options, channels)
        usual = _outline(options.architecture)
        patch = options.patch_size or usual.patch_embed.patch_size[0]
        self.dim, self.num_heads = options.dim or usual.embed_dim, options.num_heads or usual.blocks[0].attn.num_heads
        self.grid = to_2tuple([max(1, round(side / patch)) for side in options.size])
        self.size, self.usual_heads = to_2tuple([count * patch for count in self.grid]), usual.blocks[0].attn.num_heads
        if self.dim % self.num_heads or not (depth := options.depth or len(usual.blocks)) > 0:
            raise UserError(f"the width {self.dim} must be a multiple of the {self.num_heads} heads, and depth above 0")
        self.arguments |= {
            "img_size": self.size,
            "patch_size": patch,
            "embed_dim": self.dim,
            "num_heads": self.num_heads,
        }
        self.arguments["depth"] = depth
        model = self.timm_model(drop_path_rate=options.drop_path)
        self.patch_embed, self.norm_pre, self.pos_embed = model.patch_embed, model.norm_pre, model.pos_embed
        self.cls_token, self.reg_token = model.cls_token, model.reg_token
        self.dist_token, self.prefix = getattr(model, "dist_token", None), model.num_prefix_tokens
        self.blocks, self.norm = nn.ModuleList(map(Block, model.blocks)), model.norm
        self.fixed = depth if options.frozen == "all" else min(int(options.frozen), depth)
        if self.fixed:
            self.cached = True
            self.requires_grad_(False)
            self.blocks[self.fixed :].requires_grad_()
            self.norm.requires_grad_(self.fixed < depth)
            for block in self.blocks[: self.fixed]:
                block.drop_path = nn.Identity()

    def embed(self, pixels: Tensor, keep: Tensor | None) -> Tensor:
        patches = self.patch_embed(self.normalised(pixels, self.size))
        first = torch.cat(
            [token for token in (self.cls_token, self.dist_token, self.reg_token) if token is not None], 1
        )
        places = F.pad(self.pos_embed, (0, 0, self.prefix + patches.shape[1] - self.pos_embed.shape[1], 0))
        return self.norm_pre(self.kept(torch.cat([first.expand(patches.shape[0], -1, -1), patches], 1) + places, keep))

    def adapted(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """Without the blocks beyond our depth."""
        numbers = {name: int(found[1]) for name in state if (found := re.match(r"blocks\.(\d+)\.", name))}
        return {name: value for name, value in state.items() if numbers.get(name, 0) < len(self.blocks)}

    def load_pretrained(self, source: str) -> None:
        if self.num_heads != self.usual_heads and encoder_of(source):
            raise UserError(
                f"network_def has {self.num_heads} heads, and {self.options.architecture} has {self.usual_heads}. "
                "Leave out dim and num_heads, which follow from the weights."
            )
        self.load_state_dict(self.timm_weights(source), strict=False)  # any communities stay as they are


class FeatureEncoder(TimmEncoder):
    """Any other timm model, such as a ResNet. Its class token is the mean of the patches'.

    A patch that is left out is painted in the mean colour before the first layer, and has no token after the last.
    With a `patch_size`, the input is enlarged until each such patch is one cell of the model's last feature map.
    """

    def __init__(self, options: EncoderOptions, channels: int) -> None:
        super().__init__(options, channels)
        if options.frozen not in (0, "all"):
            raise UserError(f"frozen is {options.frozen}, and {options.architecture} is no ViT: freeze all, or 0")
        config, self.cached = self.config, options.frozen == "all"
        self.size = options.size
        if config.fixed_input_size:
            self.size = config.input_size[1:]
        elif options.patch_size:
            stride = config.input_size[1] // (config.pool_size or (7,))[0]
            self.size = to_2tuple([max(1, round(side / options.patch_size)) * stride for side in options.size])
        with torch.device("cpu"), torch.no_grad():  # some models make tensors that their weights do not hold
            self.model = self.timm_model(**({"drop_path_rate": options.drop_path} if options.drop_path else {})).eval()
            _, self.dim, rows, columns = self._features(torch.zeros(1, len(self.mean), *self.size)).shape
        self.grid = rows, columns
        self.model.requires_grad_(not self.cached)

    def stem(self, pixels: Tensor, keep: Tensor | None = None, trace: Trace | None = None) -> Tensor:
        pixels = blanked(self.normalised(pixels, self.size), keep, self.grid)
        patches = self._features(pixels.contiguous(memory_format=torch.channels_last)).flatten(2).mT
        patches = patches if keep is None else take(patches, keep)
        return torch.cat([patches.mean(1, keepdim=True), patches], 1)

    def _features(self, pixels: Tensor) -> Tensor:
        """(B, D, h, w), in whichever form the model gives them."""
        features = self.model.forward_features(pixels)
        if features.ndim == 3:
            side = int((features.shape[1] - getattr(self.model, "num_prefix_tokens", 0)) ** 0.5)
            return features[:, -(side**2) :].mT.unflatten(2, (side, side))
        return features.permute(0, 3, 1, 2) if getattr(self.model, "output_fmt", "") == "NHWC" else features

    def train(self, mode: bool = True) -> "FeatureEncoder":
        """Frozen batch norms keep their statistics."""
        return super().train(mode and not self.cached)

    def load_pretrained(self, source: str) -> None:
        self.model.load_state_dict(self.timm_weights(source))


def make_encoder(options: EncoderOptions, channels: int) -> Encoder:
    if options.architecture == "regions":
        from dcmm_monai.networks.regions import RegionEncoder

        return RegionEncoder(options)
    model = _outline(options.architecture)
    plain = (
        isinstance(model, VisionTransformer)
        and model.cls_token is not None
        and model.pos_embed is not None
        and type(model.patch_embed) is timm.layers.PatchEmbed
        and not model.dynamic_img_size
        and all(type(block) is vision_transformer.Block and _plain(block.attn) for block in model.blocks)
    )
    return (ViTEncoder if plain else FeatureEncoder)(options, channels)


def take(patches: Tensor, keep: Tensor) -> Tensor:
    """(B, N, D) to (B, K, D)."""
    return patches.gather(1, keep[..., None].expand(-1, -1, patches.shape[2]))


def blanked(pixels: Tensor, keep: Tensor | None, grid: tuple[int, int]) -> Tensor:
    """Normalised `pixels`, with 0 in every patch but those to `keep`."""
    if keep is None:
        return pixels
    seen = pixels.new_zeros(len(keep), grid[0] * grid[1]).scatter_(1, keep, 1)
    return pixels * F.interpolate(seen.view(-1, 1, *grid), pixels.shape[2:], mode="nearest-exact")


@cache
def _outline(architecture: str) -> Any:
    """timm's model at its usual size, without weights."""
    _timm_config(architecture)
    # Even without weights, a ViT's initialisation would be most of the time that a model takes to load.
    plain = timm.model_entrypoint(architecture).__module__ == vision_transformer.__name__
    with torch.device("meta"):
        return timm.create_model(architecture, weight_init="skip" if plain else None)


def _plain(attention: Any) -> bool:
    return (
        type(attention) is TimmAttention and not getattr(attention, "gate", None) and not [*attention.norm.parameters()]
    )


def _timm_config(architecture: str) -> Any:
    try:
        return timm.get_pretrained_cfg(architecture, allow_unregistered=False)
    except RuntimeError as error:
        raise UserError(f"timm has no model {architecture!r} ({first_line(error)})") from error
