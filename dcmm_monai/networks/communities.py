"""The degree-corrected mixed-membership model behind DCMM attention, in each of its formulations."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dcmm_monai.networks.layers import StackedLinear


@dataclass
class BlockModel:
    """One layer's memberships π (B, heads, N, L), degrees θ (B, heads, N) and block matrix B (heads, L, L)."""

    memberships: Tensor
    degrees: Tensor
    block_matrix: Tensor

    def entropy(self) -> Tensor:
        """Equation 8: −(1 / n) Σ_i Σ_l π_il log max(π_il, ε)."""
        return _entropy(self.memberships).mean()

    def usage_entropy(self) -> Tensor:
        """The entropy of the batch's mean membership, which is greatest when all communities are used alike."""
        return _entropy(self.memberships.mean((0, 2))).mean()

    def spread(self, traits: Tensor) -> Tensor:
        """How far patches lie from their communities' means in `traits` (B, patches, T): Σ_l π_il ‖t_i − μ_l‖²."""
        shares = self.memberships[:, :, -traits.shape[1] :].transpose(0, 1).flatten(1, 2)
        traits = traits.flatten(0, 1)
        with torch.autocast(traits.device.type, enabled=False):
            explained = (shares.transpose(1, 2) @ traits).square().sum(-1) / (shares.sum(1) + 1e-6)
        return traits.square().sum(-1).mean() - explained.sum(-1).mean() / len(traits)

    def in_use(self, prefix: int) -> Tensor:
        """How many communities are some patch's strongest, on average over images and heads."""
        strongest = self.memberships[:, :, prefix:].argmax(-1)
        return torch.zeros_like(self.memberships[:, :, 0]).scatter_(-1, strongest, 1.0).sum(-1).mean()


def _entropy(shares: Tensor) -> Tensor:
    return -(shares * shares.clamp_min(1e-8).log()).sum(-1)


class PaperModel(nn.Module):
    """The paper's equations 6 and 7. Every head has its own parameters, and queries come as (heads, B, N, d)."""

    def __init__(self, num_heads: int, head_dim: int, count: int) -> None:
        super().__init__()
        std = head_dim**-0.5
        self.mlp = nn.Sequential(
            StackedLinear(num_heads, head_dim, head_dim, std),
            nn.ReLU(),
            StackedLinear(num_heads, head_dim, head_dim, std),
        )
        self.clusters = nn.Parameter(torch.empty(num_heads, count, head_dim).normal_(std=std))

    def memberships(self, q: Tensor) -> Tensor:
        return self._match(self.mlp(q), self.clusters).sigmoid()  # π = sigmoid(MLP(q) Cᵀ)

    def block_matrix(self) -> Tensor:
        return (self.clusters @ self.clusters.transpose(1, 2)).float().softmax(-1)  # B = row softmax of CCᵀ

    @staticmethod
    def _match(features: Tensor, clusters: Tensor) -> Tensor:
        return (features.flatten(1, 2) @ clusters.transpose(1, 2)).reshape(*features.shape[:3], -1).float()


class BalancedModel(PaperModel):
    """Memberships that sum to 1, from what sets a token apart within its image. P stays in 0–1."""

    def memberships(self, q: Tensor) -> Tensor:
        features = F.normalize(self.mlp(q - q.mean(2, keepdim=True)), dim=-1)
        return self._match(features, F.normalize(self.clusters, dim=-1) / 0.05).softmax(-1)

    def block_matrix(self) -> Tensor:
        clusters = F.normalize(self.clusters, dim=-1)
        return ((clusters @ clusters.transpose(1, 2)).float() / 0.1).softmax(-1)


class ReferenceModel(nn.Module):
    """What the authors' code computes."""

    def __init__(self, num_heads: int, head_dim: int, count: int) -> None:
        super().__init__()
        self.linear = StackedLinear(num_heads, head_dim, count, head_dim**-0.5)
        self.blocks = nn.Parameter(torch.randn(num_heads, count, count))

    def memberships(self, q: Tensor) -> Tensor:
        return self.linear(q).float().softmax(-1)

    def block_matrix(self) -> Tensor:
        return self.blocks.sigmoid()


def affinity(memberships: Tensor, block_matrix: Tensor, rows: slice) -> Tensor:
    """π_iᵀ B π_j (B, heads, rows, N)."""
    return (memberships[:, :, rows] @ block_matrix @ memberships.transpose(-1, -2)).float()
