"""How far an input lies from the training data."""

import torch
from torch import Tensor, nn


class OutOfDistribution(nn.Module):
    """Mahalanobis distance to the training cases' embeddings, as a multiple of the limit for a usual input."""

    MARGIN = 1.25
    SHRINKAGE = 0.02

    centre: Tensor
    whitening: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("whitening", torch.zeros(size, size))

    def forward(self, embeddings: Tensor) -> Tensor:
        """(cases, D) to (cases,), above 1 for an unfamiliar input."""
        return ((embeddings - self.centre) @ self.whitening).norm(dim=-1)

    def fit(self, training: Tensor, validation: Tensor) -> None:
        """Take the shape from training cases, and the limit from cases that did not shape it."""
        variances, axes = torch.linalg.eigh(training.double().T.cov(correction=0))
        variances = variances.clamp_min(0) + self.SHRINKAGE * variances.mean() + 1e-12
        self.centre.copy_(training.mean(0))
        self.whitening.copy_(axes * variances.rsqrt())
        self.whitening /= self.MARGIN * self(validation).quantile(0.99).clamp_min(1e-6)
