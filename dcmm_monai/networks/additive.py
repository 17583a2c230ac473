"""HierViT whose result is a sum: a baseline, and one term for each rating."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dcmm_monai.networks.base import PROTOTYPES, Output, Truth
from dcmm_monai.networks.curves import Curves
from dcmm_monai.networks.layers import StackedLinear, Trace
from dcmm_monai.networks.rating import RatingNetwork, Remembered

NEIGHBOURS = 3
SIZE, OTHER, PRESENCE = "size", "other", "presence"
_MOST_PRESENCE, _PRESENCE_MARGIN = 2.0, 0.5  # logits
_SIDES_MM, _SIZE_KNOTS = (10, 64), 7  # the size's curve runs over the logarithm of the crop's side


class AdditiveHierViT(RatingNetwork):
    """Each attribute pools the encoder's tokens by a query of its own, into a few features and from those a rating.

    The targets read nothing but the case's pooled ratings and size, through one curve each.

    Args:
        other: whether one more term, read from the image, carries what the ratings leave. The curves learn without
            it, and it learns from what they leave. A task without attributes always has it.
        features: how many each attribute has. Similar cases are those nearest in them.
        presence_weight: that of the loss of a further score, which says if the crop holds a lesion at all.
        curve_weight: that of `Curves.roughness` in the loss.
        orders, direction: see `Curves`. Training sets them from the task.
        cases, crop_size: how many training cases are remembered, and the longer side of their pictures. Training
            sets the first from the data.
    """

    target_parts = ("curves", "baseline", "other_head", "covariate_curves")
    case_features: Tensor
    case_scores: Tensor
    case_values: Tensor
    case_crops: Tensor
    case_sizes: Tensor
    case_rows: Tensor
    other_mean: Tensor

    def __init__(
        self,
        *labels: Any,
        other: bool = False,
        features: int = 32,
        dropout: float = 0.0,
        presence_weight: float = 0.0,
        curve_weight: float = 1e-3,
        orders: Sequence[Sequence[int]] = (),
        direction: Sequence[float] = (),
        cases: int = NEIGHBOURS,
        crop_size: int = 96,
        **options: Any,
    ) -> None:
        super().__init__(*labels, **options)
        widths, dim, sized = self.attribute_widths, self.encoder.dim, self.size_embed is not None
        other, presence = other or not widths, presence_weight > 0
        self.presence_weight, self.curve_weight = presence_weight, curve_weight
        self.extras = {SIZE: int(sized), OTHER: self.target_width * other, PRESENCE: int(presence)}
        self.rating_heads = Heads(dim, features, widths, dropout) if widths else None
        self.other_head = Heads(dim, features, [self.target_width], dropout) if other else None
        self.presence_head = Heads(dim, features, [1], dropout) if presence else None
        knots, inputs = self.num_values[self.targets :] + [_SIZE_KNOTS] * sized, widths + [1] * sized
        self.curves = Curves(knots, inputs, self.target_width, orders, direction) if inputs else None
        self.baseline = nn.Parameter(torch.zeros(self.target_width))
        self.register_buffer("other_mean", torch.zeros(self.extras[OTHER]))

        _, height, width = self.input_shape
        crop = [round(side * min(1, crop_size / max(height, width))) for side in (height, width)]
        self.register_buffer("case_features", torch.zeros(cases, len(widths), features))
        self.register_buffer("case_scores", torch.zeros(cases, self.label_width))
        self.register_buffer("case_values", torch.full((cases, len(self.widths)), -1))
        self.register_buffer("case_crops", torch.zeros(cases, self.channels, *crop, dtype=torch.uint8))
        self.register_buffer("case_sizes", torch.zeros(cases, 2))  # the crop's side and the diameter, in mm
        self.register_buffer("case_rows", torch.full((cases, 2), -1))  # its own, and its patient's first

    def rate(self, images: Tensor, tokens: Tensor, wanted: Collection[str], trace: Trace) -> Output:
        nothing = tokens.new_zeros(tokens.shape[0], 0, dtype=torch.float32)
        ratings, features = self.rating_heads(tokens, trace) if self.rating_heads else (nothing, None)
        extras = [
            size_input(images[:, -1, 0, :1]) if self.extras[SIZE] else nothing,
            self.other_head(tokens, Trace() if self.rating_heads else trace)[0] if self.other_head else nothing,
            self.presence_head(tokens, Trace())[0] if self.presence_head else nothing,
        ]

        def scores(ratings: Tensor) -> Tensor:
            known = torch.cat([ratings, *extras], 1)
            return torch.cat([self.read_targets(F.pad(known, (self.target_width, 0))), known], 1)

        output = Output(scores(ratings), tokens[:, self.encoder.prefix :].mean(1), attribute_features=features)
        if PROTOTYPES in wanted and features is not None:
            output.prototype_scores = scores(
                torch.cat([self._vote(a, own) for a, own in enumerate(features.unbind(1))], 1)
            )
        return output

    def read_targets(self, pooled: Tensor) -> Tensor:
        return self.baseline + self.curve_terms(self.curve_inputs(pooled)).sum(1) + self.other_term(pooled)

    def curve_inputs(self, pooled: Tensor) -> Tensor:
        """Each rating, in 0–1 or as its classes' probabilities, and then the size."""
        ratings = pooled[:, self.target_width : self.label_width].split(self.attribute_widths or [0], 1)
        return torch.cat(
            [*(own.softmax(1) if own.shape[1] > 1 else own for own in ratings), self.extra(pooled, SIZE)], 1
        )

    def curve_terms(self, inputs: Tensor) -> Tensor:
        """(n, attributes and size, `target_width`)."""
        return inputs.new_zeros(inputs.shape[0], 0, self.target_width) if self.curves is None else self.curves(inputs)

    def other_term(self, pooled: Tensor) -> Tensor | float:
        return 0.0 if self.other_head is None else self.extra(pooled, OTHER) - self.other_mean

    def learn(self, output: Output, pooled: Tensor, truth: Truth, present: Tensor) -> None:
        """The curves also learn from the true values of random ratings, so that they follow a correction."""
        inputs, count = self.curve_inputs(pooled), self.label_width - self.target_width
        known = self.baseline + self.covariate_terms(truth.covariates).sum(1)
        explained = known + self.curve_terms(inputs).sum(1)
        if count:
            rated = truth.values[:, self.targets :] >= 0
            chosen = rated & (torch.rand_like(rated, dtype=torch.float32) < 1.25 * torch.rand_like(inputs[:, :1]))
            chosen = torch.cat([chosen[:, [a]].expand(-1, width) for a, width in enumerate(self.attribute_widths)], 1)
            mixed = torch.where(chosen, truth.scores[:, self.target_width :], inputs[:, :count].detach())
            corrected = self.curve_terms(torch.cat([mixed, inputs[:, count:]], 1))
            output.other_targets["intervened_target"] = known + corrected.sum(1)
        if count and self.other_head:
            output.other_targets["target_from_ratings"], explained = explained, explained.detach()
        if self.presence_head:
            errors = F.binary_cross_entropy_with_logits(
                self.extra(pooled, PRESENCE)[:, 0], present.clamp_min(0), reduction="none"
            )
            output.penalties[PRESENCE] = self.presence_weight * (errors * (present >= 0)).mean()
        if self.curves is not None:  # or the value of a class that hardly any case has would drift
            output.penalties["curves"] = self.curve_weight * self.curves.roughness()
        output.scores = torch.cat(
            [explained + self.other_term(pooled), pooled[:, self.target_width : self.label_width]], 1
        )

    @torch.no_grad()
    def start_at(self, usual: Tensor) -> None:
        self.baseline.copy_(usual[: self.target_width])
        for index, own in enumerate(
            usual[self.target_width :].split(self.attribute_widths) if self.rating_heads else ()
        ):
            self.rating_heads.scores.bias[index, 0, : len(own)] = own  # type: ignore[union-attr]
        if self.curves is not None:
            self.curves.centre(self.curve_inputs(F.pad(usual, (0, self.columns - len(usual)), value=0.4)[None]))

    @torch.no_grad()
    def centre(self, pooled: Tensor) -> None:
        """Move the mean of these cases' terms into the baseline. No result changes."""
        if self.curves is not None:
            self.baseline.add_(self.curves.centre(self.curve_inputs(pooled)))
        if self.other_head is not None:
            self.baseline.add_(moved := self.extra(pooled, OTHER).mean(0) - self.other_mean)
            self.other_mean += moved

    @torch.no_grad()
    def admit(self, pooled: Tensor) -> bool:
        """Move the zero of the presence score to safely below these real lesions. Returns whether there is one."""
        if self.presence_head is not None:
            lowest = self.extra(pooled, PRESENCE).quantile(0.02)
            self.presence_head.scores.bias.sub_((lowest - _PRESENCE_MARGIN).clamp_max(_MOST_PRESENCE))
        return self.presence_head is not None

    def keep_cases_of(self, parent: "AdditiveHierViT") -> None:
        """For the same attributes. What those cases' targets were says nothing of ours."""
        pictures = ["case_crops"] * (parent.case_crops.numel() > 0)  # a shared model has none
        for name in ("case_features", "case_sizes", *pictures):
            self.get_buffer(name).copy_(parent.get_buffer(name))
        self.case_rows[:, 1] = parent.case_rows[:, 1]
        self.case_scores[:, self.target_width :] = parent.case_scores[:, parent.target_width :]
        self.case_values[:, self.targets :] = parent.case_values[:, parent.targets :]

    def remembered(self, attribute: int) -> Remembered:
        label = self.targets + attribute
        scores = self.case_scores.split(self.widths, 1)
        targets = scores[0].masked_fill(self.case_values[:, :1] < 0, torch.nan)
        return Remembered(
            self.case_values[:, label],
            scores[label],
            self.case_crops,
            self.case_sizes[:, 0],
            self.case_rows[:, 0],
            self.case_rows[:, 1],
            targets,
        )

    def distances(self, attribute: int, features: Tensor) -> Tensor:
        cases = self.case_features[:, attribute]
        return features.square().sum(1, keepdim=True) - 2 * features @ cases.T + cases.square().sum(1)

    def _vote(self, attribute: int, features: Tensor) -> Tensor:
        """The mean true rating of the nearest cases, in the form of the head's output."""
        cases = self.remembered(attribute)
        nearest = (self.distances(attribute, features) + 1e9 * (cases.values < 0)).topk(NEIGHBOURS, largest=False)[1]
        rated = (cases.values[nearest] >= 0)[..., None]
        votes = (cases.scores[nearest] * rated).sum(1) / rated.sum(1).clamp_min(1)
        return votes if cases.scores.shape[1] == 1 else (votes + 0.01).log()


class Heads(nn.Module):
    """For each of several outputs: attention pooling by one query, a small layer of features, and a linear score."""

    def __init__(self, dim: int, features: int, widths: Sequence[int], dropout: float) -> None:
        super().__init__()
        self.widths, self.dropout = list(widths), nn.Dropout(dropout)
        self.queries = nn.Parameter(torch.empty(len(widths), dim).normal_(std=0.02))
        self.features = StackedLinear(len(widths), dim, features, dim**-0.5)
        self.scores = StackedLinear(len(widths), features, max(widths), 0.01)

    def forward(self, tokens: Tensor, trace: Trace) -> tuple[Tensor, Tensor]:
        """Tokens (B, N, D) to scores (B, sum of widths) and features (B, outputs, F)."""
        weights = (tokens @ self.queries.T).mT.softmax(-1)
        if trace.maps:
            trace.weights.append(weights.float().transpose(0, 1).flatten(0, 1)[:, None])
        pooled = (weights @ tokens).transpose(0, 1).float()
        with torch.autocast(tokens.device.type, enabled=False):
            features = F.gelu(self.features(self.dropout(F.layer_norm(pooled, (self.queries.shape[1],)))))
            scores = self.scores(features)
        own = [scores[i, :, :width] for i, width in enumerate(self.widths)]
        return torch.cat(own, 1), features.transpose(0, 1)


def size_input(side_mm: Tensor) -> Tensor:
    return (side_mm / _SIDES_MM[0]).log() / math.log(_SIDES_MM[1] / _SIDES_MM[0])
