"""DCMM-Transformer: a ViT whose attention is biased by learned communities of patches."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dcmm_monai.errors import UserError
from dcmm_monai.networks.base import ATTENTION, Output
from dcmm_monai.networks.communities import BalancedModel, BlockModel, PaperModel, ReferenceModel, affinity
from dcmm_monai.networks.encoders import take
from dcmm_monai.networks.layers import Attention, StackedLinear, Trace
from dcmm_monai.networks.vit import ViT

FORMULATIONS: dict[str, type[PaperModel | ReferenceModel]] = {
    "anatomical": BalancedModel,
    "balanced": BalancedModel,
    "paper": PaperModel,
    "reference": ReferenceModel,
}


class DCMMAttention(Attention):
    """Equation 5: softmax(QKᵀ / √d + λP) V."""

    def __init__(
        self, plain: Attention, formulation: str, count: int, strength: float, degree: bool, mixed: bool
    ) -> None:
        super().__init__(plain)
        self.reference, self.mixed = formulation == "reference", mixed
        self.community_model = FORMULATIONS[formulation](self.num_heads, self.head_dim, count)
        self.community_degree = StackedLinear(self.num_heads, self.head_dim, 1) if degree else None
        self.strength = strength
        self.community_gain = nn.Parameter(torch.ones(()), requires_grad=self.reference)  # the authors learn λ

    def bias(self, q: Tensor, rows: slice, trace: Trace) -> Tensor:
        by_head = q.transpose(0, 1).contiguous()
        memberships = self.community_model.memberships(by_head).transpose(0, 1)
        if not self.mixed:
            one_hot = torch.zeros_like(memberships).scatter_(-1, memberships.argmax(-1, keepdim=True), 1.0)
            memberships = one_hot + (memberships - memberships.detach())
        if self.community_degree is None:
            degrees = torch.ones_like(memberships[..., 0])
        else:
            degrees = self.community_degree(by_head).transpose(0, 1)[..., 0].float()
            degrees = degrees.relu() if self.reference else degrees.sigmoid()
        block_matrix = self.community_model.block_matrix()
        trace.communities.append(BlockModel(memberships, degrees, block_matrix))
        links = affinity(memberships, block_matrix, rows)
        links = links.tanh() if self.reference else links
        # Equation 7: P_ij = θ_i θ_j π_iᵀ B π_j
        return self.strength * self.community_gain * degrees[:, :, rows, None] * degrees[:, :, None] * links


class DCMMTransformer(ViT):
    """It takes the arguments of `Network`, and these.

    Args:
        formulation: "paper" (its equations), "reference" (its authors' code), "balanced" (which also rewards an even
            use of the communities) or "anatomical" (which also keeps each one alike in the encoder's `traits`).
        blocks: the blocks that carry the bias; −1 is the last.
        strength: λ.
        entropy_weight: α. The ablation without the entropy term sets it to 0.
        degree: False for the ablation with θ = 1.
        mixed_membership: False for the ablation with one-hot π.
    """

    BALANCE_WEIGHT = 0.05
    SPREAD_WEIGHT = 0.1

    def __init__(
        self,
        *labels: Any,
        formulation: str = "anatomical",
        blocks: Sequence[int] = (-1,),
        communities: int = 100,
        strength: float = 10.0,
        entropy_weight: float = 0.1,
        degree: bool = True,
        mixed_membership: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(*labels, **options)
        if formulation not in FORMULATIONS:
            raise UserError(f"formulation is {formulation!r}, but must be one of {', '.join(FORMULATIONS)}")
        self.formulation, self.entropy_weight = formulation, entropy_weight
        self.replace_attention(
            blocks, lambda plain: DCMMAttention(plain, formulation, communities, strength, degree, mixed_membership)
        )

    def look(self, images: Tensor, wanted: Collection[str], keep: Tensor | None, features: Tensor | None) -> Output:
        output, trace = self.traced(images, wanted, keep, features)
        layers, prefix = trace.communities, self.encoder.prefix
        if not layers:
            return output
        if self.training:
            terms = {"entropy": [self.entropy_weight * layer.entropy() for layer in layers]}
            if self.formulation in ("balanced", "anatomical"):
                terms["balance"] = [-self.BALANCE_WEIGHT * layer.usage_entropy() for layer in layers]
            if self.formulation == "anatomical":
                traits = self.encoder.traits(self.pixels(images))
                traits = traits if keep is None else take(traits, keep)
                terms["spread"] = [self.SPREAD_WEIGHT * layer.spread(traits) for layer in layers]
            output.penalties = {name: torch.stack(values).mean() for name, values in terms.items()}
        elif not torch.jit.is_tracing():
            output.statistics["communities_in_use"] = layers[-1].in_use(prefix)
        if ATTENTION in wanted:
            output.memberships = layers[-1].memberships[:, :, prefix:].unflatten(2, self.encoder.grid)
            output.degrees = layers[-1].degrees[:, :, prefix:].unflatten(2, self.encoder.grid)
        return output
