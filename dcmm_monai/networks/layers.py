"""Self-attention and the transformer block, under timm's parameter names, with a record of where they looked."""

from collections import OrderedDict
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

ALL_TOKENS, CLASS_TOKEN = slice(None), slice(0, 1)
_OWN_SHARE = 0.7  # of a token after a block, what it keeps through the residual connection


@dataclass
class Trace:
    """What layers leave behind for the network that runs them.

    Attributes:
        maps: whether to keep `weights`.
        weights: (B, rows, N) for each layer, its attention averaged over heads.
        communities: the block model of each layer that has one.
        before_last: (B, N, D), the tokens that the encoder's last block was given.
    """

    maps: bool = False
    weights: list[Tensor] = field(default_factory=list)
    communities: list[Any] = field(default_factory=list)
    before_last: Tensor | None = None

    def attention(self, batch: int, grid: tuple[int, int]) -> Tensor | None:
        """(B, maps, h, w): the class token's attention in the last layer, over the patches, summing to 1.

        A last layer of several copies gives a map for each. Attention is followed back through any earlier layers
        (attention rollout), since a token that is attended to may have gathered its content from other patches.
        """
        if not self.weights:
            return None
        *earlier, last = self.weights
        looks = last[:, 0].unflatten(0, (-1, batch)).transpose(0, 1)
        for layer in reversed(earlier):
            looks = _OWN_SHARE * looks + (1 - _OWN_SHARE) * looks @ layer
        patches = looks[..., -grid[0] * grid[1] :]
        return (patches / patches.sum(-1, keepdim=True).clamp_min(1e-30)).unflatten(-1, grid)


class StackedLinear(nn.Module):
    """Independent linear layers as one batched product: (copies, ..., in) to (copies, ..., out)."""

    def __init__(self, copies: int, in_features: int, out_features: int, std: float = 0.02) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(copies, in_features, out_features).normal_(std=std))
        self.bias = nn.Parameter(torch.zeros(copies, 1, out_features))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x.flatten(1, -2), self.weight).reshape(*x.shape[:-1], self.weight.shape[-1])


class Attention(nn.Module):
    """It takes over the layers of `parts`: timm's attention, or one of ours."""

    def __init__(self, parts: Any) -> None:
        super().__init__()
        self.num_heads, self.head_dim, self.qkv, self.proj = parts.num_heads, parts.head_dim, parts.qkv, parts.proj
        self.q_norm, self.k_norm = (getattr(parts, name, nn.Identity()) for name in ("q_norm", "k_norm"))
        self.scale = self.head_dim**-0.5

    def forward(self, tokens: Tensor, rows: slice, trace: Trace) -> Tensor:
        """(..., N, D) to (..., rows, D)."""
        qkv = self.qkv(tokens).flatten(0, -3).unflatten(-1, (3, self.num_heads, -1))
        q, k, v = qkv.permute(2, 0, 3, 1, 4).unbind(0)
        mixed = self.attend(self.q_norm(q), self.k_norm(k), v, rows, trace)
        return self.proj(mixed.transpose(1, 2).reshape(*tokens.shape[:-2], mixed.shape[2], -1))

    def attend(self, q: Tensor, k: Tensor, v: Tensor, rows: slice, trace: Trace) -> Tensor:
        """q, k, v (B, heads, N, d) to (B, heads, rows, d)."""
        bias = self.bias(q, rows, trace)
        # On a CPU, the fused kernel's bf16 backward pass is several times slower than the plain products.
        if (q.is_cuda or not q.requires_grad) and not trace.maps:
            return F.scaled_dot_product_attention(q[:, :, rows], k, v, None if bias is None else bias.to(q.dtype))
        logits = (q[:, :, rows] * self.scale) @ k.transpose(-1, -2)
        weights = (logits if bias is None else logits + bias).softmax(-1)
        if trace.maps:
            trace.weights.append(weights.float().mean(1))
        return weights @ v

    def bias(self, q: Tensor, rows: slice, trace: Trace) -> Tensor | None:
        """(B, heads, rows, N), added to the logits."""
        return None


class Block(nn.Module):
    """A pre-norm block. It takes over the layers of `parts`, such as timm's block."""

    def __init__(self, parts: Any) -> None:
        super().__init__()
        self.norm1, self.attn, self.norm2, self.mlp = parts.norm1, Attention(parts.attn), parts.norm2, parts.mlp
        self.ls1, self.ls2, self.drop_path = (
            getattr(parts, key, nn.Identity()) for key in ("ls1", "ls2", "drop_path1")
        )

    def forward(self, tokens: Tensor, rows: slice = ALL_TOKENS, trace: Trace | None = None) -> Tensor:
        """(..., N, D) to (..., rows, D). A last block needs only the class token's row."""
        tokens = tokens[..., rows, :] + self.drop_path(self.ls1(self.attn(self.norm1(tokens), rows, trace or Trace())))
        return tokens + self.drop_path(self.ls2(self.mlp(self.norm2(tokens))))


def new_block(dim: int, num_heads: int, mlp_ratio: float, copies: int = 0) -> Block:
    """With `copies`, that many independent blocks on tokens (copies, B, N, D).

    Copies have no scales in their norms: the linear layers that follow can express them.
    """
    linear = partial(StackedLinear, copies) if copies else _linear
    norm, hidden = partial(nn.LayerNorm, dim, eps=1e-6, elementwise_affine=not copies), int(dim * mlp_ratio)
    heads = SimpleNamespace(
        num_heads=num_heads, head_dim=dim // num_heads, qkv=linear(dim, 3 * dim), proj=linear(dim, dim)
    )
    mlp = nn.Sequential(OrderedDict(fc1=linear(dim, hidden), act=nn.GELU(), fc2=linear(hidden, dim)))
    return Block(SimpleNamespace(norm1=norm(), attn=heads, norm2=norm(), mlp=mlp))


def in_float32(head: nn.Module, features: Tensor) -> Tensor:
    """bfloat16 would round a rating to a fortieth of a point."""
    with torch.autocast(features.device.type, enabled=False):
        return head(features.float())


def _linear(in_features: int, out_features: int) -> nn.Linear:
    layer = nn.Linear(in_features, out_features)
    nn.init.normal_(layer.weight, std=0.02)
    nn.init.zeros_(layer.bias)
    return layer
