"""The one training engine."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import monai.engines
import numpy as np
import torch
from ignite.engine import Events
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from tqdm import tqdm

from dcmm_monai.engines.batches import Batch, Batches
from dcmm_monai.engines.memory import keep_freed_memory
from dcmm_monai.errors import UserError
from dcmm_monai.networks import Loss, Network, Truth

Augmentation = Callable[[Tensor, Tensor | None], tuple[Tensor, Tensor | None]]
STEPS_BETWEEN_LOOKS = 10


class Step(nn.Module):
    """Network and loss as one module, which is what gets distributed and compiled."""

    def __init__(self, network: Network, loss: Loss) -> None:
        super().__init__()
        self.network, self.loss = network, loss

    def forward(self, images: Tensor, masks: Tensor | None, outlined: Tensor, truth: Truth) -> dict[str, Tensor]:
        return self.loss(self.network.learn(images, truth.values), truth, masks, outlined)


class Trainer(monai.engines.Trainer):
    """MONAI's trainer with an iteration of our own, since its `amp` does nothing on a CPU.

    Every epoch seeds its own randomness, so a run that resumes between epochs goes on as if unbroken.
    After an epoch, `state.metrics` holds the mean of each term of the loss.
    """

    def __init__(
        self,
        step: Step,
        batches: Batches,
        optimizer: torch.optim.Optimizer,
        schedule: Callable[[float], float] | None,
        augmentation: Sequence[Augmentation],
        epochs: int,
        compiled: bool = False,
    ) -> None:
        self.hardware = hardware = batches.hardware
        super().__init__(hardware.device, epochs, batches, decollate=False)
        keep_freed_memory()
        self.logger.disabled = True  # it would repeat every error that the workflow words for the user
        self.network, self.optimizer, self.schedule, self.augmentation = step.network, optimizer, schedule, augmentation
        self.batches = batches
        self.step: Any = step.to(hardware.device)
        if hardware.ranks > 1:  # without masks a decoder is unused
            self.step = DistributedDataParallel(step, broadcast_buffers=False, find_unused_parameters=True)
        if compiled:
            self.step = torch.compile(self.step)
        self.add_event_handler(Events.EPOCH_STARTED, self._begin_epoch)
        self.add_event_handler(Events.ITERATION_COMPLETED, self._look)

    def _begin_epoch(self) -> None:
        self.batches.epoch = self.state.epoch
        seeds = np.random.SeedSequence([self.batches.seed, self.state.epoch, self.hardware.rank])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        self.step.train()
        self._sums, self._steps = torch.zeros(()), 0
        self._bar = tqdm(
            desc=f"Epoch {self.state.epoch}/{self.state.max_epochs}",
            total=self.state.epoch_length,
            leave=False,
            disable=self.hardware.rank > 0,
            mininterval=1,
        )

    def _iteration(self, engine: Any, batch: Batch) -> dict[str, Tensor]:  # type: ignore[override]
        progress = (self.state.iteration - 0.5) / (self.state.max_epochs * self.state.epoch_length)
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak_lr"] * (self.schedule(progress) if self.schedule else 1)
        images, masks = batch.images, batch.masks
        for augment in self.augmentation:
            images, masks = augment(images, masks)
        with self.hardware.autocast():
            terms = self.step(images, masks, batch.outlined, batch.truth)
        values = torch.stack(list(terms.values()))
        values.sum().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        values = values.detach()
        self._sums, self._steps = self._sums + values, self._steps + 1
        return dict(zip(terms, values, strict=True)) | {"loss": values.sum()}

    def _look(self) -> None:
        """Reading the loss waits for the device, so it is done only now and then."""
        self._bar.update()
        last = self._steps == self.state.epoch_length
        if self._steps % STEPS_BETWEEN_LOOKS and not last:
            return
        means = (self._sums / self._steps).tolist()
        if not math.isfinite(sum(means)):
            self._bar.close()
            raise UserError(
                f"The loss turned NaN or infinite in epoch {self.state.epoch}, by step {self._steps}, so training "
                "has stopped. Start a new run with a lower --optimizer#lr, or with --precision float32."
            )
        self._bar.set_postfix(loss=f"{sum(means):.3f}", refresh=False)
        if last:
            self._bar.close()
            self.state.metrics = dict(zip(self.state.output, [*means, sum(means)], strict=True))
