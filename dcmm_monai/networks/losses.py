"""The loss of every network."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dcmm_monai.errors import UserError
from dcmm_monai.networks.base import Output, Truth
from dcmm_monai.task import Task


class Loss(nn.Module):
    """Mean of targets + mean of attributes + mask + the network's own penalties. What is unlabelled drops out.

    Args:
        class_weight: the weight of a cross-entropy beside a squared error.
        intervention_weight: the weight of the targets' error by each other route, as with some attributes corrected.
        balance: classes are weighted by their training frequency to the power of −balance.
        mask_loss: the paper's "mse", or "dice", which is soft Dice plus cross-entropy.
    """

    rarity: Tensor

    def __init__(
        self,
        attribute_weight: float = 1.0,
        class_weight: float = 1.0,
        intervention_weight: float = 0.5,
        balance: float = 1.0,
        label_smoothing: float = 0.0,
        mask_weight: float = 1.0,
        mask_loss: str = "mse",
    ) -> None:
        super().__init__()
        if mask_loss not in ("mse", "dice"):
            raise UserError(f"mask_loss is {mask_loss!r}, but must be 'mse' or 'dice'")
        self.attribute_weight, self.class_weight, self.balance = attribute_weight, class_weight, balance
        self.intervention_weight = intervention_weight
        self.label_smoothing, self.mask_weight, self.mask_loss = label_smoothing, mask_weight, mask_loss

    def bind(self, task: Task, training: Truth) -> None:
        """Take the outputs' layout from the task, and the classes' weights from the training cases."""
        self.labels, self.targets, self.outputs = task.labels, len(task.targets), list(task.outputs.values())
        weights = []
        for counts in training.scores.sum(0).split([label.width for label in task.labels]):
            weight = counts.clamp_min(1) ** -self.balance
            weights.append(weight * counts.sum() / (weight * counts).sum().clamp_min(1e-9))
        self.register_buffer("rarity", torch.cat(weights))

    def label_errors(self, scores: Tensor, truth: Truth) -> dict[str, Tensor]:
        """Equations 3 and 1."""
        errors = {"target": self._mean_error(range(self.targets), scores, truth)}
        if attributes := range(self.targets, len(self.labels)):
            errors["attributes"] = self.attribute_weight * self._mean_error(attributes, scores, truth)
        return errors

    def forward(self, output: Output, truth: Truth, masks: Tensor | None, outlined: Tensor) -> dict[str, Tensor]:
        """The terms to add up. `outlined` (B,) says which of `masks` (B, 1, H, W) are known."""
        terms = self.label_errors(output.scores, truth) | output.penalties
        for name, scores in output.other_targets.items():
            terms[name] = self.intervention_weight * self._mean_error(range(self.targets), scores, truth)
        if output.mask is not None and masks is not None:
            terms["mask"] = self.mask_weight * _mean_where(self._mask_error(output.mask, masks), outlined)
        return terms

    def _mean_error(self, indices: range, scores: Tensor, truth: Truth) -> Tensor:
        """Equation 4 for each label."""
        means = []
        for index in indices:
            own, wanted = self.outputs[index], truth.scores[:, self.outputs[index]]
            errors = self.labels[index].loss(scores[:, own], wanted, self.label_smoothing)
            weights = self.class_weight * (wanted * self.rarity[own]).sum(1) if wanted.shape[1] > 1 else 1
            means.append(_mean_where(weights * errors, truth.values[:, index] >= 0))
        return torch.stack(means).mean()

    def _mask_error(self, logits: Tensor, masks: Tensor) -> Tensor:
        logits, masks = logits.flatten(1), masks.flatten(1)
        predicted = logits.sigmoid()
        if self.mask_loss == "mse":
            return (predicted - masks).square().mean(1)  # Equation 5.
        dice = (2 * (predicted * masks).sum(1) + 5) / (predicted.sum(1) + masks.sum(1) + 5)
        return 1 - dice + 2 * F.binary_cross_entropy_with_logits(logits, masks, reduction="none").mean(1)


def _mean_where(values: Tensor, known: Tensor) -> Tensor:
    return (values * known).sum() / known.sum().clamp_min(1)
