"""Learning rates: by part of the network, and over the course of training."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn
from torch.optim import Optimizer

from dcmm_monai.errors import UserError

# A covariate's term is a few numbers in the score's own unit. At a pretrained encoder's rate they would never move.
_COVARIATES, _COVARIATE_RATE = "covariate_curves", 0.03


@dataclass(frozen=True)
class WarmupCosine:
    """A linear rise over the first `warmup` share of the steps, then half a cosine down to zero."""

    warmup: float = 0.1

    def __call__(self, progress: float) -> float:
        if progress < self.warmup:
            return progress / self.warmup
        return (1 + math.cos(math.pi * (progress - self.warmup) / (1 - self.warmup))) / 2


def make_optimizer(network: nn.Module, factory: Callable[..., Optimizer], lr_factors: Mapping[str, float]) -> Optimizer:
    """A parameter's rate is multiplied by the factor of the last key of `lr_factors` that its name contains.

    Only weight matrices decay. The covariates have a rate of their own, unless a key is "covariate_curves".
    """
    groups: dict[tuple[float | None, bool], list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            factors = [1.0, *(factor for part, factor in lr_factors.items() if part in name)]
            factor = lr_factors.get(_COVARIATES) if _COVARIATES in name else factors[-1]
            groups.setdefault((factor, name.endswith("weight") and parameter.ndim > 1), []).append(parameter)
    options: list[dict[str, Any]] = [
        {"params": parameters, "factor": factor} | ({} if decays else {"weight_decay": 0.0})
        for (factor, decays), parameters in groups.items()
    ]
    try:
        optimizer = factory(options)
    except (TypeError, ValueError) as error:
        raise UserError(f"optimizer in the config: {error}") from error
    for group in optimizer.param_groups:
        group["peak_lr"] = group["lr"] = _COVARIATE_RATE if group["factor"] is None else group["lr"] * group["factor"]
    return optimizer
