"""HierViT: the target is derived from one transformer branch for each attribute."""

from collections.abc import Iterator, Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dcmm_monai.errors import UserError
from dcmm_monai.networks.attention import Trace
from dcmm_monai.networks.base import Network, Output
from dcmm_monai.networks.block import CLASS_TOKEN, Block
from dcmm_monai.networks.calibration import Calibration
from dcmm_monai.networks.decoder import Decoder
from dcmm_monai.networks.encoder import Encoder
from dcmm_monai.networks.prototypes import Prototypes, as_branch


class HierViT(Network):
    """Encoder → a block and a head for each attribute → linear mix of their token maps → target block and head.

    Args:
        in_channels: channels of the input, the size channel included.
        windows: HU ranges, each of which becomes one of the encoder's channels. Without, the input is in 0–1.
        size_channel: whether the input's last channel is constant, and holds the crop's side in mm.
        dim, depth, num_heads, drop_path: the encoder, which takes the first `depth` pretrained blocks.
        mlp_ratio: of the attribute, target and decoder blocks.
        decoder_depth: the decoder's blocks; None for no decoder.
        decoder_detail: see `Decoder`.
        prototype_loss: "nearest", with a different case in each slot, or the paper's "mean".
        intervention: whether the target also reads the ratings, and training swaps random branches for prototypes
            of their true values. Both teach it to follow a corrected rating.
        prototype_inference: whether results come from the nearest prototypes, not from the attribute heads.
    """

    def __init__(
        self,
        num_values: Sequence[int],
        ordinal: Sequence[bool],
        img_size: int = 224,
        patch_size: int = 16,
        in_channels: int = 3,
        windows: Sequence[Sequence[float]] = (),
        size_channel: bool = False,
        dim: int = 384,
        depth: int = 6,
        num_heads: int = 6,
        drop_path: float = 0.0,
        mlp_ratio: float = 2.0,
        decoder_depth: int | None = None,
        decoder_detail: int = 0,
        prototypes_per_value: int = 16,
        prototype_loss: str = "nearest",
        prototype_weight: float = 0.01,
        intervention: bool = True,
        prototype_inference: bool = False,
    ) -> None:
        super().__init__(num_values, ordinal, dim)
        self.input_shape = (in_channels, img_size, img_size)
        if prototype_loss not in ("nearest", "mean"):
            raise UserError(f"prototype_loss is {prototype_loss!r}, but must be 'nearest' or 'mean'")
        count = len(self.widths) - 1
        if prototype_inference and not count:
            raise UserError("prototype_inference needs attributes, and this task has none")
        self.windows, self.prototype_loss, self.prototype_weight = list(windows), prototype_loss, prototype_weight
        self.intervention, self.prototype_inference = intervention, prototype_inference
        channels = len(windows) or in_channels - size_channel

        self.encoder = Encoder(img_size, patch_size, channels, dim, depth, num_heads, drop_path)
        self.size_embed = nn.Sequential(nn.Linear(1, 64), nn.GELU(), nn.Linear(64, dim)) if size_channel else None
        self.branches = Block(dim, num_heads, mlp_ratio, copies=count) if count else None
        self.attribute_heads = nn.ModuleList(_head(dim, width) for width in self.widths[1:])
        self.mix = nn.Parameter(torch.full((count,), 1 / max(count, 1)), requires_grad=count > 0)
        self.rating_mix = nn.Linear(sum(self.widths[1:]), dim, bias=False) if intervention and count else None
        self.target_block = Block(dim, num_heads, mlp_ratio)
        self.target_head = _head(dim, self.widths[0])
        self.decoder = (
            None
            if decoder_depth is None
            else Decoder(dim, num_heads, mlp_ratio, decoder_depth, patch_size, channels, decoder_detail)
        )
        size, crop = (1 + self.encoder.grid**2) * dim, (1 if windows else channels, img_size, img_size)
        self.prototypes = nn.ModuleList(
            Prototypes(values, prototypes_per_value, size, width, crop, prototype_loss == "nearest")
            for values, width in zip(self.num_values[1:], self.widths[1:], strict=True)
        )
        self.prototype_calibration = Calibration(self.widths)

    @property
    def banks(self) -> Iterator[Prototypes]:
        return cast(Iterator[Prototypes], iter(self.prototypes))

    def load_pretrained(self, source: str) -> None:
        self.encoder.load_pretrained(source)

    def pixels(self, images: Tensor) -> Tensor:
        """The encoder's channels, in 0–1."""
        if self.windows:
            return torch.cat([((images[:, :1] - low) / (high - low)).clamp(0, 1) for low, high in self.windows], 1)
        return images if self.size_embed is None else images[:, :-1]

    def analyse(self, images: Tensor, maps: bool = False) -> Output:
        return self._pass(images, maps, None)

    def learn(self, images: Tensor, values: Tensor) -> Output:
        return self._pass(images, False, values)

    def _pass(self, images: Tensor, maps: bool, values: Tensor | None) -> Output:
        pixels = self.pixels(images)
        tokens = self.encoder.embed(pixels)
        if self.size_embed is not None:
            with torch.autocast(images.device.type, enabled=False):
                tokens = tokens + self.size_embed(2 * (images[:, -1, :1, :1] / 20).log())
        trace = Trace(maps)
        for block in self.encoder.blocks:
            tokens = block(tokens, trace=trace)
        tokens = self.encoder.norm(tokens)

        if self.branches is None:
            branches, scores = None, [self._target(tokens, trace)]
        else:
            stacked = self.branches(tokens.expand(len(self.prototypes), -1, -1, -1), trace=trace)
            stacked = F.layer_norm(stacked, self.encoder.norm.normalized_shape)
            classes = stacked[:, :, 0].unbind(0)
            ratings = [_score(head, token) for head, token in zip(self.attribute_heads, classes, strict=True)]
            branches = torch.stack([as_branch(*each) for each in zip(stacked.unbind(0), ratings, strict=True)], 1)
            scores = [self.score_target(branches), *ratings]
        output = Output(torch.cat(scores, 1), tokens[:, 1:].mean(1), attribute_tokens=branches)
        output.attention = trace.class_map(self.encoder.grid)
        if branches is not None and not self.training:
            swapped, ratings = self.nearest_prototypes(branches, scores[1:])
            output.prototype_scores = torch.cat([self.score_target(swapped), *ratings], 1)
        if branches is not None and values is not None:
            self._learn_prototypes(output, branches, values)
        # Last, so that the backward pass frees its memory before it makes the prototypes' large gradients.
        if self.decoder is not None:
            output.mask = self.decoder(tokens, pixels)
        return output

    def _learn_prototypes(self, output: Output, branches: Tensor, values: Tensor) -> None:
        losses, swapped = [], []
        share = torch.rand(len(branches), device=branches.device) if self.intervention else None
        for bank, tokens, value in zip(self.banks, branches.unbind(1), values.T[1:], strict=True):
            distances = bank.distances(tokens)
            losses.append((bank.mean_loss if self.prototype_loss == "mean" else bank.nearest_loss)(distances, value))
            if share is not None:
                slot, found = bank.nearest(distances.detach(), value)
                swapped.append(bank.swap(tokens, slot, found & (torch.rand_like(share) < 1.25 * share)))
        # Equation 7. No slot is valid before the first push, so the warm-up's loss is equation 6.
        output.penalties["prototypes"] = self.prototype_weight * torch.stack(losses).mean()
        if swapped:
            output.intervened_target = self.score_target(torch.stack(swapped, 1))

    def score_target(self, branches: Tensor) -> Tensor:
        """The target's score (B, width) from the attributes' branches (B, A, N + 1, D), and from nothing else."""
        tokens = (branches * self.mix[:, None, None]).sum(1)[:, :-1]
        if self.rating_mix is not None:
            rows = branches[:, :, -1].detach()
            ratings = torch.cat([rows[:, index, :width] for index, width in enumerate(self.widths[1:])], 1)
            tokens = torch.cat([tokens[:, :1] + self.rating_mix(ratings)[:, None], tokens[:, 1:]], 1)
        return self._target(tokens, Trace())

    def nearest_prototypes(self, branches: Tensor, ratings: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Prototype inference: each token map and rating (B, width) become its nearest prototype's.

        The target gets what the head reads from that map. One case's true rating would pass for a correction.
        """
        maps, labels = [], []
        parts = zip(self.banks, self.attribute_heads, branches.unbind(1), ratings, strict=True)
        for bank, head, branch, rating in parts:
            slot, found = bank.nearest(bank.distances(branch))
            tokens = bank.swap(branch, slot, found)[:, :-1]
            maps.append(as_branch(tokens, _score(head, tokens[:, 0])))
            labels.append(torch.where(found[:, None], bank.scores.flatten(0, 1)[slot], rating))
        return torch.stack(maps, 1), labels

    def intervene(self, branches: Tensor, values: Tensor) -> Tensor:
        """`branches` with the nearest prototype of each corrected value (B, A); −1 leaves a branch."""
        corrected = [
            bank.swap(tokens, *bank.nearest(bank.distances(tokens), value))
            for bank, tokens, value in zip(self.banks, branches.unbind(1), values.unbind(1), strict=True)
        ]
        return torch.stack(corrected, 1)

    def _target(self, tokens: Tensor, trace: Trace) -> Tensor:
        token = self.target_block(tokens, CLASS_TOKEN, trace)[:, 0]
        return _score(self.target_head, F.layer_norm(token, self.encoder.norm.normalized_shape))


def _head(dim: int, width: int) -> nn.Linear:
    head = nn.Linear(dim, width)
    nn.init.normal_(head.weight, std=0.005)
    nn.init.constant_(head.bias, 0.5 if width == 1 else 0.0)
    return head


def _score(head: nn.Module, token: Tensor) -> Tensor:
    with torch.autocast(token.device.type, enabled=False):
        return head(token.float())
