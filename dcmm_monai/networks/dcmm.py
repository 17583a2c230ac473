"""DCMM-Transformer: a ViT whose attention is biased by learned communities of patches."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from dcmm_monai.errors import UserError
from dcmm_monai.networks.base import Output
from dcmm_monai.networks.dcmm_attention import FORMULATIONS, DCMMAttention
from dcmm_monai.networks.vit import ViT


class DCMMTransformer(ViT):
    """It takes the arguments of `ViT`, and these.

    Args:
        formulation: "paper" (its equations), "reference" (its authors' code), "balanced" (which also rewards an even
            use of the communities) or "anatomical" (which also keeps each one alike in `patch_traits`).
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
        **sizes: Any,
    ) -> None:
        super().__init__(*labels, **sizes)
        if formulation not in FORMULATIONS:
            raise UserError(f"formulation is {formulation!r}, but must be one of {', '.join(FORMULATIONS)}")
        self.formulation, self.entropy_weight = formulation, entropy_weight
        self.replace_attention(
            blocks,
            lambda dim, heads: DCMMAttention(dim, heads, formulation, communities, strength, degree, mixed_membership),
        )

    def analyse(self, images: Tensor, maps: bool = False) -> Output:
        output, trace = self.traced(images, maps)
        layers = trace.communities
        if not layers:
            return output
        if self.training:
            terms = {"entropy": [self.entropy_weight * layer.entropy() for layer in layers]}
            if self.formulation in ("balanced", "anatomical"):
                terms["balance"] = [-self.BALANCE_WEIGHT * layer.usage_entropy() for layer in layers]
            if self.formulation == "anatomical":
                traits = self.patch_traits(images)
                terms["spread"] = [self.SPREAD_WEIGHT * layer.spread(traits) for layer in layers]
            output.penalties = {name: torch.stack(values).mean() for name, values in terms.items()}
        elif not torch.jit.is_tracing():
            output.statistics["communities_in_use"] = layers[-1].in_use()
        if maps:
            grid = (self.encoder.grid, self.encoder.grid)
            output.memberships = layers[-1].memberships[:, :, 1:].unflatten(2, grid)
            output.degrees = layers[-1].degrees[:, :, 1:].unflatten(2, grid)
            output.block_matrix = layers[-1].block_matrix
        return output

    def patch_traits(self, images: Tensor) -> Tensor:
        """(B, patches, 2C + 2): each patch's brightness, texture, row and distance from the midline.

        Brightness and texture are standardised within the image. Texture is the change from row to row, which ribs
        have and empty space lacks. Left and right are alike, so that paired organs can share a community.
        """
        grid, halved = self.encoder.grid, F.avg_pool2d(images, 2)
        texture = (F.adaptive_avg_pool2d(halved.diff(dim=2).abs(), grid) + 0.004).log()
        looks = [
            weight * F.layer_norm(trait.flatten(2), (grid**2,), eps=1e-4).transpose(1, 2) / images.shape[1] ** 0.5
            for weight, trait in ((1.0, F.adaptive_avg_pool2d(halved, grid)), (0.6, texture))
        ]
        steps = torch.linspace(-1, 1, grid, device=images.device)
        places = torch.cartesian_prod(0.75 * steps, 1.5 * steps.abs())
        return torch.cat([*looks, places.expand(len(images), -1, -1)], -1)
