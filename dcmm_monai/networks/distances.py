"""Distances between token maps, which at the paper's size have 151,296 numbers each."""

from typing import Any

import torch
from torch import Tensor


def squared_distances(maps: Tensor, vectors: Tensor) -> Tensor:
    """(B, D) and (P, D) to (B, P)."""
    learning = maps.requires_grad and not torch.jit.is_tracing()
    return _Lean.apply(maps, vectors) if learning else _by_products(maps, vectors)


def _by_products(maps: Tensor, vectors: Tensor) -> Tensor:
    return maps.square().sum(1, keepdim=True) - 2 * maps @ vectors.T + vectors.square().sum(1)


class _Lean(torch.autograd.Function):
    """Autograd would make four tensors of the prototypes' size on the way to their gradient, and this makes one."""

    @staticmethod
    def forward(context: Any, maps: Tensor, vectors: Tensor) -> Tensor:
        context.save_for_backward(maps, vectors)
        return _by_products(maps, vectors)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        def towards(own: Tensor, others: Tensor, weights: Tensor) -> Tensor:
            return (own * weights.sum(1, keepdim=True)).addmm_(weights, others, alpha=-1)  # Σ_j w_ij (own_i − other_j)

        maps, vectors = context.saved_tensors
        return towards(maps, vectors, 2 * gradient), towards(vectors, maps, 2 * gradient.T)
