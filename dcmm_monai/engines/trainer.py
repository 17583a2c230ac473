"""The one training engine."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import monai.engines
import numpy as np
import torch
from ignite.engine import Events
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from tqdm import tqdm

from dcmm_monai.engines.memory import keep_freed_memory
from dcmm_monai.errors import UserError
from dcmm_monai.networks import MASK, Loss, Network, Truth

STEPS_BETWEEN_LOOKS = 10


@dataclass(frozen=True)
class LeaveOut:
    """Maps come from leaving regions out, so training shows the network such images too. It also saves time.

    Args:
        every: patches are left out at one step in this many.
        kept: the range of the share of patches that such a step sees.
    """

    every: int = 2
    kept: Sequence[float] = (0.3, 0.8)

    def __call__(self, step: int, count: int, grid: tuple[int, int]) -> Tensor | None:
        """`keep` for a batch of `count`: whole regions, about as large as those of a map."""
        if step % self.every:
            return None
        regions = torch.rand(count, 1, *(side if grid[1] == 1 else min(side, 6) for side in grid))
        ranks = F.interpolate(regions, grid, mode="nearest-exact").flatten(1)
        share = self.kept[0] + (self.kept[1] - self.kept[0]) * torch.rand(()).item()
        # In eighths, since each new shape of a product costs a CPU a new kernel.
        return ranks.topk(max(1, round(round(8 * share) / 8 * ranks.shape[1])), sorted=False).indices


class Step(nn.Module):
    """Network and loss as one module, which is what gets distributed and compiled."""

    def __init__(self, network: Network, loss: Loss) -> None:
        super().__init__()
        self.network, self.loss = network, loss

    def forward(self, batch: dict[str, Tensor], keep: Tensor | None) -> dict[str, Tensor]:
        truth, masks = Truth(batch["label"], batch["values"], batch["covariates"]), batch.get("mask")
        output = self.network.analyse(batch["image"], [] if masks is None else [MASK], keep, batch.get("features"))
        pooled = output.scores
        if "case" in batch:  # as `SeveralPictures.weights`
            own = batch["case"] == torch.arange(len(truth.scores), device=pooled.device)[:, None]
            pooled = (pooled[:, -1].masked_fill(~own, -torch.inf).softmax(1)[..., None] * pooled).sum(1)
        self.network.learn(output, pooled, truth, batch["present"])
        return self.loss(output, truth, masks, batch["outlined"])


class Trainer(monai.engines.Trainer):
    """MONAI's trainer with an iteration of our own, since its `amp` does nothing on a CPU.

    Every epoch seeds its own randomness, so a run that resumes between epochs goes on as if unbroken. A step's output
    is a list of one dictionary, with "loss" and its terms. After an epoch, `state.metrics` holds their means.

    Args:
        average: the share of all steps over which a running mean of the weights reaches back. That mean is what is
            validated and kept.
        train_handlers: handlers, or lists of them. They are attached last, so they see each epoch's validation.
    """

    def __init__(
        self,
        max_epochs: int,
        train_data_loader: Any,
        network: Network,
        loss_function: Loss,
        optimizer: torch.optim.Optimizer,
        schedule: Callable[[float], float] | None = None,
        leave_out: LeaveOut | None = None,
        average: float | None = None,
        compile: bool = False,
        seed: int = 0,
        train_handlers: Sequence[Any] = (),
    ) -> None:
        self.dataset, self.hardware = train_data_loader.dataset, train_data_loader.dataset.hardware
        super().__init__(self.hardware.device, max_epochs, train_data_loader, decollate=False)
        keep_freed_memory()
        self.logger.disabled = True  # it would repeat every error that the workflow words for the user
        self.network, self.optimizer, self.schedule, self.leave_out = network, optimizer, schedule, leave_out
        self.seed, self.average = seed, average
        self.learning: list[Tensor] = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self.averaged = [parameter.detach().clone() for parameter in self.learning] if average else []
        groups = (each if isinstance(each, list) else [each] for each in train_handlers)
        self.train_handlers = [handler for group in groups for handler in group if handler is not None]
        loss_function.bind(self.dataset.cohort.task, self.dataset.truth)
        self.step: Any = Step(network, loss_function).to(self.hardware.device)
        if self.hardware.ranks > 1:  # without masks a decoder is unused
            self.step = DistributedDataParallel(self.step, broadcast_buffers=False, find_unused_parameters=True)
        if compile:
            self.step = torch.compile(self.step)
        self.add_event_handler(Events.EPOCH_STARTED, self._begin_epoch)
        self.add_event_handler(Events.ITERATION_COMPLETED, self._look)

    def run(self) -> None:  # type: ignore[override]
        while self.train_handlers:
            tell_trainer(handler := self.train_handlers.pop(0), self)
            handler.attach(self)
        super().run()

    @torch.no_grad()
    def swap_average(self) -> None:
        """Exchange the weights and their running mean."""
        for parameter, mean in zip(self.learning, self.averaged, strict=False):
            held = parameter.clone()
            parameter.copy_(mean)
            mean.copy_(held)

    def _begin_epoch(self) -> None:
        if hasattr(draws := getattr(self.data_loader, "batch_sampler", None), "set_epoch"):
            draws.set_epoch(self.state.epoch)  # type: ignore[union-attr]
        seeds = np.random.SeedSequence([self.seed, self.state.epoch, self.hardware.rank])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        self.step.train()
        self._terms: dict[str, list[Tensor]] = defaultdict(list)
        self._bar = tqdm(
            desc=f"Epoch {self.state.epoch}/{self.state.max_epochs}",
            total=self.state.epoch_length,
            leave=False,
            disable=self.hardware.rank > 0,
            mininterval=1,
        )

    def _iteration(self, engine: Any, batch: dict[str, Tensor]) -> list[dict[str, Tensor]]:  # type: ignore[override]
        step, steps = self.state.iteration, self.state.max_epochs * self.state.epoch_length
        for group in self.optimizer.param_groups if self.schedule else ():
            group["lr"] = group.setdefault("peak_lr", group["lr"]) * self.schedule((step - 0.5) / steps)  # type: ignore[misc]
        batch = {key: self.hardware.put(value) for key, value in batch.items()}
        images, masks = batch["image"].float(), batch["mask"] / 255 if "mask" in batch else None
        if "features" not in batch:
            images, masks = self.dataset.augmentation(images, masks)
        batch |= {"image": images} | ({} if masks is None else {"mask": masks})
        keep = self.leave_out(step, len(images), self.network.encoder.grid) if self.leave_out else None
        with self.hardware.autocast():
            terms = self.step(batch, None if keep is None else self.hardware.put(keep))
        terms["loss"] = torch.stack(list(terms.values())).sum()
        terms["loss"].backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        if self.average:
            with torch.no_grad():
                torch._foreach_lerp_(self.averaged, self.learning, min(1, max(1 / (self.average * steps), 4 / step)))
        for name, value in terms.items():
            self._terms[name].append(value.detach())
        return [{name: value.detach() for name, value in terms.items()}]

    def _look(self) -> None:
        """Reading the loss waits for the device, so it is done only now and then."""
        self._bar.update()
        steps = len(self._terms["loss"])
        if steps % STEPS_BETWEEN_LOOKS and steps < self.state.epoch_length:
            return
        self.state.metrics |= {name: torch.stack(values).mean().item() for name, values in self._terms.items()}
        self._bar.set_postfix(loss=f"{self.state.metrics['loss']:.3f}", refresh=False)
        if steps == self.state.epoch_length or not math.isfinite(self.state.metrics["loss"]):
            self._bar.close()
        if not math.isfinite(self.state.metrics["loss"]):
            raise UserError(
                f"The loss turned NaN or infinite in epoch {self.state.epoch}, by step {steps}, so training "
                "has stopped. Start a new run with a lower --optimizer#lr, or with --precision float32."
            )


def tell_trainer(handler: Any, trainer: Trainer) -> None:
    """`EarlyStopHandler` needs the trainer, which a handler of that trainer cannot refer to in a config."""
    if hasattr(handler, "set_trainer"):
        handler.set_trainer(trainer)
