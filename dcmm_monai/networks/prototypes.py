"""One attribute's prototypes: token maps of real training cases, a fixed number for each of its values."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

FAR = 1e9


def as_branch(tokens: Tensor, scores: Tensor) -> Tensor:
    """A *branch* (B, N + 1, D): an attribute's token map (B, N, D), then a row with its rating (B, width).

    The rating, centred or as class probabilities, travels with the map, so that a prototype brings its true one.
    """
    rating = 4 * scores - 2 if scores.shape[1] == 1 else 2 * scores.softmax(1)
    return torch.cat([tokens, F.pad(rating.detach(), (0, tokens.shape[2] - scores.shape[1]))[:, None]], 1)


class Prototypes(nn.Module):
    """V values × P slots. Shapes are fixed, and `valid` says which slots hold a case.

    With `class_first`, the class token, which the rating is read from, weighs as much in a distance as all patches
    together. Otherwise the nodule's pose decides which prototype is nearest.

    Attributes:
        vectors: (V, P, N × D) token maps.
        scores: (V, P, width), each case's true label in the form of the attribute head's output.
        crops: (V, P, channels, H, W) uint8, the pictures that the network saw.
        side_mm: (V, P), the crops' sides; 0 where the input has no size.
        source: (V, P), the cases' zero-based rows in the `splits.csv` of the run that chose them.
    """

    valid: Tensor
    scores: Tensor
    crops: Tensor
    side_mm: Tensor
    source: Tensor

    def __init__(
        self,
        num_values: int,
        per_value: int,
        size: int,
        width: int,
        crop_shape: tuple[int, ...],
        class_first: bool = False,
    ) -> None:
        super().__init__()
        self.class_first = class_first
        slots = (num_values, per_value)
        self.vectors = nn.Parameter(torch.empty(*slots, size).normal_(std=0.1))
        self.register_buffer("valid", torch.zeros(slots, dtype=torch.bool))
        self.register_buffer("scores", torch.zeros(*slots, width))
        self.register_buffer("crops", torch.zeros(*slots, *crop_shape, dtype=torch.uint8))
        self.register_buffer("side_mm", torch.zeros(slots))
        self.register_buffer("source", torch.full(slots, -1))

    def distances(self, branch: Tensor) -> Tensor:
        """Squared Euclidean distances (B, V, P) from a branch's token maps, to valid and empty slots alike."""
        with torch.autocast(branch.device.type, enabled=False):
            maps, vectors = branch[:, :-1].flatten(1).float(), self.vectors.flatten(0, 1)
            squared = squared_distances(maps, vectors)
            if self.class_first:
                dim, tokens = branch.shape[2], branch.shape[1] - 1
                of_class = squared_distances(maps[:, :dim], vectors[:, :dim])
                squared = (of_class + (squared - of_class) / (tokens - 1)) * tokens / 2
        return squared.clamp_min(1e-6).reshape(-1, *self.valid.shape)

    def nearest(self, distances: Tensor, values: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Each sample's nearest slot in 0..V × P, of any value or of its `values` (B,), and whether there is one."""
        allowed = self.valid if values is None else self.valid & self._of_value(values)
        least, slot = distances.masked_fill(~allowed, FAR).flatten(1).min(1)
        return slot, least < FAR

    def swap(self, branch: Tensor, slot: Tensor, where: Tensor) -> Tensor:
        """`branch` with the prototypes `slot` (B,) in place of the samples `where` (B,)."""
        tokens = self.vectors.detach().flatten(0, 1)[slot].view_as(branch[:, :-1])
        return torch.where(where[:, None, None], as_branch(tokens, self.scores.flatten(0, 1)[slot]), branch)

    def mean_loss(self, distances: Tensor, values: Tensor) -> Tensor:
        """The paper's equation 2: (1 / P) Σ_p ‖c − p‖₂ over the prototypes of the true value."""
        own = self._of_value(values) & self.valid
        return (distances.sqrt() * own).sum() / own.sum().clamp_min(1)

    def nearest_loss(self, distances: Tensor, values: Tensor, temperature: float = 0.1) -> Tensor:
        """Cross-entropy of a soft nearest-prototype vote. It leaves one value's prototypes free to differ."""
        logits = (-distances / (self.vectors.shape[-1] * temperature)).masked_fill(~self.valid, -1e4).logsumexp(-1)
        known = (self._of_value(values) & self.valid).flatten(1).any(1)
        return (F.cross_entropy(logits, values.clamp_min(0), reduction="none") * known).sum() / known.sum().clamp_min(1)

    def choose(self, distances: np.ndarray, values: np.ndarray, cases: np.ndarray, distinct: bool) -> np.ndarray:
        """Push: the candidate for each slot (V, P), or −1 where a value has too few cases.

        Args:
            distances: (candidates, P), to the prototypes of each candidate's own value.
            values, cases: (candidates,), each candidate's value (−1 if unrated) and the case that it is cut from.
            distinct: whether one value's prototypes must be different cases.
        """
        from scipy.optimize import linear_sum_assignment

        chosen = np.full(tuple(self.valid.shape), -1)
        for value in np.unique(values[values >= 0]):
            own = np.flatnonzero(values == value)
            if not distinct:
                chosen[value] = own[distances[own].argmin(0)]
                continue
            own = own[np.argsort(cases[own], kind="stable")]
            by_case = np.split(own, np.flatnonzero(np.diff(cases[own])) + 1)
            best = np.stack([rows[distances[rows].argmin(0)] for rows in by_case])
            case, slot = linear_sum_assignment(np.take_along_axis(distances, best, 0))
            chosen[value, slot] = best[case, slot]
        return chosen

    def _of_value(self, values: Tensor) -> Tensor:
        """(B,) to (B, V, 1)."""
        return (values[:, None] == torch.arange(self.valid.shape[0], device=values.device))[..., None]


def squared_distances(maps: Tensor, vectors: Tensor) -> Tensor:
    """(B, D) and (P, D) to (B, P). At the paper's size, D is 151,296."""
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
