"""SBM-Transformer (Cho et al. 2022), a baseline: attention under a mask sampled from a block model."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dcmm_monai.networks.communities import PaperModel, affinity
from dcmm_monai.networks.layers import Attention, Trace
from dcmm_monai.networks.vit import ViT


class SBMAttention(Attention):
    """σ_M(M ⊙ QKᵀ / √d) V with M_ij ~ Bernoulli(π_iᵀ B π_j) and a straight-through gradient.

    B is a softmax over all of CCᵀ, which keeps the probabilities in 0–1. A token always sees itself.
    Outside training the uniform draws are fixed, so that predictions repeat.
    """

    community_draws: Tensor

    def __init__(self, plain: Attention, count: int, tokens: int) -> None:
        super().__init__(plain)
        self.community_model = PaperModel(self.num_heads, self.head_dim, count)
        self.register_buffer("community_draws", torch.rand(self.num_heads, tokens, tokens))

    def attend(self, q: Tensor, k: Tensor, v: Tensor, rows: slice, trace: Trace) -> Tensor:
        clusters = self.community_model.clusters
        products = (clusters @ clusters.transpose(1, 2)).float()
        memberships = self.community_model.memberships(q.transpose(0, 1)).transpose(0, 1)
        chance = affinity(memberships, products.flatten(1).softmax(-1).view_as(products), rows)
        count = k.shape[2]
        draws = torch.rand_like(chance) if self.training else self.community_draws[:, :count, :count][:, rows]
        itself = torch.eye(count, device=k.device)[rows]
        linked = torch.maximum((draws < chance).float(), itself)

        logits = (linked + (chance - chance.detach())) * (q[:, :, rows] @ k.transpose(-1, -2) * self.scale)
        weights = logits.masked_fill(linked == 0, -torch.inf).softmax(-1)
        if trace.maps:
            trace.weights.append(weights.float().mean(1))
        return weights @ v


class SBMTransformer(ViT):
    """It takes the arguments of `ViT`, the `blocks` that carry the mask, and the number of `communities`."""

    def __init__(self, *labels: Any, blocks: Sequence[int] = (-1,), communities: int = 100, **options: Any) -> None:
        super().__init__(*labels, **options)
        tokens = self.encoder.prefix + self.encoder.grid[0] * self.encoder.grid[1]
        self.replace_attention(blocks, lambda plain: SBMAttention(plain, communities, tokens))
