"""HierViT as published: the target reads the token maps of one transformer branch for each attribute."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dcmm_monai.errors import UserError
from dcmm_monai.networks.base import PROTOTYPES, Output, Truth
from dcmm_monai.networks.layers import CLASS_TOKEN, Trace, in_float32, new_block
from dcmm_monai.networks.prototypes import Prototypes, as_branch
from dcmm_monai.networks.rating import RatingNetwork, Remembered, head


class HierViT(RatingNetwork):
    """Encoder → a block and a head for each attribute → linear mix of their token maps → target block and head.

    Args:
        prototype_loss: "nearest", with a different case in each slot, or the paper's "mean".
        intervention: whether the target also reads the ratings, and training swaps random branches for prototypes
            of their true values. Both teach it to follow a corrected rating.
    """

    target_parts = ("mix", "rating_mix", "target_block", "target_head", "covariate_curves")

    def __init__(
        self,
        *labels: Any,
        prototypes_per_value: int = 16,
        prototype_loss: str = "nearest",
        prototype_weight: float = 0.01,
        intervention: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(*labels, **options)
        if prototype_loss not in ("nearest", "mean"):
            raise UserError(f"prototype_loss is {prototype_loss!r}, but must be 'nearest' or 'mean'")
        if self.gate is not None:
            raise UserError("the paper's HierViT takes one picture for each case")
        self.prototype_loss, self.prototype_weight, self.intervention = prototype_loss, prototype_weight, intervention
        encoder, widths, count = self.encoder, self.attribute_widths, len(self.attribute_widths)
        self.branches = new_block(encoder.dim, encoder.num_heads, self.mlp_ratio, copies=count) if count else None
        self.attribute_heads = nn.ModuleList(head(encoder.dim, width) for width in widths)
        self.mix = nn.Parameter(torch.full((count,), 1 / max(count, 1)), requires_grad=count > 0)
        self.rating_mix = nn.Linear(sum(widths), encoder.dim, bias=False) if intervention and count else None
        self.target_block = new_block(encoder.dim, encoder.num_heads, self.mlp_ratio)
        self.target_head = head(encoder.dim, self.target_width)
        size = (encoder.prefix + encoder.grid[0] * encoder.grid[1]) * encoder.dim
        crop = (1 if self.windows else self.channels, *self.input_shape[1:])
        self.prototypes = nn.ModuleList(
            Prototypes(values, prototypes_per_value, size, width, crop, prototype_loss == "nearest")
            for values, width in zip(self.num_values[self.targets :], widths, strict=True)
        )

    @property
    def banks(self) -> Iterator[Prototypes]:
        return cast(Iterator[Prototypes], iter(self.prototypes))

    def rate(self, images: Tensor, tokens: Tensor, wanted: Collection[str], trace: Trace) -> Output:
        embedding = tokens[:, self.encoder.prefix :].mean(1)
        if self.branches is None:
            return Output(self._target(tokens, trace), embedding)
        stacked = self.branches(tokens.expand(len(self.prototypes), -1, -1, -1), trace=trace)
        stacked = F.layer_norm(stacked, (self.encoder.dim,))
        classes = stacked[:, :, 0].unbind(0)
        ratings = [in_float32(layer, token) for layer, token in zip(self.attribute_heads, classes, strict=True)]
        branches = torch.stack([as_branch(*each) for each in zip(stacked.unbind(0), ratings, strict=True)], 1)
        output = Output(torch.cat([self.score_target(branches), *ratings], 1), embedding, attribute_features=branches)
        if PROTOTYPES in wanted:
            swapped, ratings = self.nearest_prototypes(branches, ratings)
            output.prototype_scores = torch.cat([self.score_target(swapped), *ratings], 1)
        return output

    def learn(self, output: Output, pooled: Tensor, truth: Truth, present: Tensor) -> None:
        super().learn(output, pooled, truth, present)
        if (branches := output.attribute_features) is None:
            return
        losses, swapped = [], []
        share = torch.rand(len(branches), device=branches.device) if self.intervention else None
        for bank, tokens, value in zip(self.banks, branches.unbind(1), truth.values.T[self.targets :], strict=True):
            distances = bank.distances(tokens)
            losses.append((bank.mean_loss if self.prototype_loss == "mean" else bank.nearest_loss)(distances, value))
            if share is not None:
                slot, found = bank.nearest(distances.detach(), value)
                swapped.append(bank.swap(tokens, slot, found & (torch.rand_like(share) < 1.25 * share)))
        # Equation 7. No slot is valid before the first push, so the warm-up's loss is equation 6.
        output.penalties["prototypes"] = self.prototype_weight * torch.stack(losses).mean()
        if swapped:
            known = self.covariate_terms(truth.covariates).sum(1)
            output.other_targets["intervened_target"] = self.score_target(torch.stack(swapped, 1)) + known

    def score_target(self, branches: Tensor) -> Tensor:
        """The targets' scores (B, width) from the attributes' branches (B, A, N + 1, D), and from nothing else."""
        tokens = (branches * self.mix[:, None, None]).sum(1)[:, :-1]
        if self.rating_mix is not None:
            rows = branches[:, :, -1].detach()
            ratings = torch.cat([rows[:, index, :width] for index, width in enumerate(self.attribute_widths)], 1)
            tokens = torch.cat([tokens[:, :1] + self.rating_mix(ratings)[:, None], tokens[:, 1:]], 1)
        return self._target(tokens, Trace())

    def nearest_prototypes(self, branches: Tensor, ratings: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Prototype inference: each token map and rating (B, width) become its nearest prototype's.

        The target gets what the head reads from that map. One case's true rating would pass for a correction.
        """
        maps, labels = [], []
        parts = zip(self.banks, self.attribute_heads, branches.unbind(1), ratings, strict=True)
        for bank, layer, branch, rating in parts:
            slot, found = bank.nearest(bank.distances(branch))
            tokens = bank.swap(branch, slot, found)[:, :-1]
            maps.append(as_branch(tokens, in_float32(layer, tokens[:, 0])))
            labels.append(torch.where(found[:, None], bank.scores.flatten(0, 1)[slot], rating))
        return torch.stack(maps, 1), labels

    def corrected_targets(self, branches: Tensor, values: Sequence[int]) -> Tensor:
        """The targets' scores with the nearest prototype of each attribute's value as its branch; −1 leaves one."""
        rest = branches
        if self.prototype_inference:
            rest = self.nearest_prototypes(
                branches, [branches.new_zeros(len(branches), w) for w in self.attribute_widths]
            )[0]
        corrected = [
            bank.swap(left, *bank.nearest(bank.distances(own), torch.full((len(own),), value, device=own.device)))
            for bank, own, left, value in zip(self.banks, branches.unbind(1), rest.unbind(1), values, strict=True)
        ]
        return self.score_target(torch.stack(corrected, 1))

    def remembered(self, attribute: int) -> Remembered:
        bank = list(self.banks)[attribute]
        values = torch.where(bank.valid, torch.arange(len(bank.valid), device=bank.valid.device)[:, None], -1)
        parts = (
            part.flatten(0, 1) for part in (values, bank.scores, bank.crops, bank.side_mm, bank.source, bank.source)
        )
        return Remembered(*parts)

    def distances(self, attribute: int, features: Tensor) -> Tensor:
        return list(self.banks)[attribute].distances(features).flatten(1)

    def _target(self, tokens: Tensor, trace: Trace) -> Tensor:
        token = self.target_block(tokens, CLASS_TOKEN, trace)[:, 0]
        return in_float32(self.target_head, F.layer_norm(token, (self.encoder.dim,)))
