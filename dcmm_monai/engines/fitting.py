"""A whole training: epochs, validation, pushes and checkpoints, ending on the best weights."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ignite.engine import Events
from monai.handlers import EarlyStopHandler, ValidationHandler

from dcmm_monai.engines.evaluator import Evaluator
from dcmm_monai.engines.push import Push
from dcmm_monai.engines.trainer import Trainer, tell_trainer
from dcmm_monai.errors import UserError
from dcmm_monai.networks import HierViT
from dcmm_monai.runs.folder import load_checkpoint, save_tensors

_OF_THE_KEY_METRIC = ("key_metric_name", "best_metric", "best_metric_epoch")


class Fitting:
    """The best epoch is the one with the highest key metric."""

    def __init__(self, trainer: Trainer, evaluator: Evaluator, push: Push | None) -> None:
        self.trainer, self.evaluator = trainer, evaluator
        self.network, self.hardware = trainer.network, trainer.hardware
        learning = isinstance(self.network, HierViT) and any(bank.vectors.requires_grad for bank in self.network.banks)
        if learning and push is None:
            raise UserError("push is missing from the config, and without it prototypes would not be real cases")
        self.push = push if learning else None
        self.best: dict[str, Any] = {"rank": (False, -math.inf)}
        self.history: list[dict[str, float]] = []
        for handler in evaluator.val_handlers:
            tell_trainer(handler, trainer)
        # The zoo's configs validate through a handler. Here that would be a second time in each epoch.
        trainer.train_handlers = [
            handler
            for handler in trainer.train_handlers
            if not (isinstance(handler, ValidationHandler) and handler.validator is evaluator)
        ]
        handlers = (*trainer.train_handlers, *evaluator.val_handlers)
        self.early_stops = [handler for handler in handlers if isinstance(handler, EarlyStopHandler)]

    def run(self, checkpoint: Path, seconds: float, log: Callable[[dict[str, float], int], None]) -> None:
        """Train, or go on from `checkpoint`, which is written at most every so many `seconds`.

        The network ends with its best weights, pushed once more.
        """
        trainer, self._saved = self.trainer, time.monotonic()
        stopped = checkpoint.exists() and self._restore(checkpoint)
        trainer.add_event_handler(Events.EPOCH_COMPLETED, lambda: self._end_epoch(log))
        trainer.train_handlers.append(_Last(lambda: self._save(checkpoint, seconds)))
        if len(self.history) < trainer.state.max_epochs and not stopped:
            trainer.run()
            if len(self.history) < trainer.state.epoch:  # a handler has stopped it within an epoch
                self._end_epoch(log)
        trainer.optimizer.state.clear()
        self.network.load_state_dict(self.best.pop("weights"))
        if self.push:
            self.push(self.evaluator.scorer, trainer.dataset, exact=True)

    def _end_epoch(self, log: Callable[[dict[str, float], int], None]) -> None:
        state, validated = self.trainer.state, self.evaluator.state
        self.trainer.swap_average()
        self.evaluator.run(state.epoch)
        key_metric = validated.key_metric_name
        if not math.isfinite(score := float(validated.metrics[key_metric])):
            raise UserError(f"{key_metric} turned NaN in epoch {state.epoch}. Try a lower --optimizer#lr.")
        if better := (rank := (self._settled(state.epoch), score)) > self.best["rank"]:
            weights = {name: value.to("cpu", copy=True) for name, value in self.network.state_dict().items()}
            self.best = {"rank": rank, "epoch": state.epoch, "weights": weights}
        self.trainer.swap_average()
        if self.push and self.push.due(state.epoch) and state.epoch < state.max_epochs:
            self.push(self.evaluator.scorer, self.trainer.dataset)
        figures = {f"train/{name}": value for name, value in state.metrics.items() if name not in validated.metrics}
        figures |= {f"val/{name.removeprefix('val_')}": value for name, value in validated.metrics.items()}
        numbers = sorted(name for name, value in figures.items() if isinstance(value, int | float))
        self.history.append({name: float(figures[name]) for name in numbers})
        state.metrics |= validated.metrics
        vars(state).update({key: getattr(validated, key) for key in _OF_THE_KEY_METRIC})
        log(self.history[-1], state.epoch)
        communities = figures.get("val/communities_in_use")
        name, value = ("validation loss", figures["val/loss"]) if "val/loss" in figures else (key_metric, score)
        self.hardware.say(
            f"Epoch {state.epoch}/{state.max_epochs}: training loss {figures.get('train/loss', math.nan):.4f}, "
            + f"{name} {value:.4f}"
            + ("" if communities is None else f", {communities:.1f} communities in use")
            + (" (best so far)" if better and rank[0] else "")
        )

    def _settled(self, epoch: int) -> bool:
        """Not in the prototypes' warm-up, nor while a falling rate is high: such an epoch would win by luck."""
        epochs, schedule = self.trainer.state.max_epochs, self.trainer.schedule
        warming_up = self.push and epoch <= self.push.warmup_epochs
        falling = schedule and max(schedule(later / epochs) for later in range(epoch, epochs + 1)) > schedule(1) + 0.3
        return epoch == epochs or not (warming_up or falling)

    def _stops(self) -> list[Any]:
        """Ignite's part of each `EarlyStopHandler`, which counts the epochs without a gain."""
        return [handler._handler for handler in self.early_stops]

    def _save(self, checkpoint: Path, seconds: float) -> None:
        if self.hardware.rank == 0 and time.monotonic() - self._saved >= seconds:
            state = {
                "network": self.network.state_dict(),
                "optimizer": self.trainer.optimizer.state_dict(),
                "averaged": self.trainer.averaged,
                "stopped": self.trainer.should_terminate,
                "early_stops": [(stop.counter, stop.best_score and float(stop.best_score)) for stop in self._stops()],
                "best": self.best,
                "history": self.history,
            }
            save_tensors(checkpoint, state)
            self._saved = time.monotonic()

    def _restore(self, checkpoint: Path) -> bool:
        """Returns whether a handler had ended the training."""
        state, trainer = load_checkpoint(checkpoint), self.trainer
        try:
            self.network.load_state_dict(state["network"])
            trainer.optimizer.load_state_dict(state["optimizer"])
            trainer.averaged = [mean.to(self.hardware.device) for mean in state["averaged"]]
            self.best, self.history = state["best"], state["history"]
        except (KeyError, RuntimeError, ValueError) as error:
            raise UserError(f"{checkpoint}: is not a checkpoint of this run") from error

        @trainer.on(Events.STARTED)
        def restore_patience() -> None:
            for stop, progress in zip(self._stops(), state.get("early_stops", ()), strict=False):
                stop.counter, stop.best_score = progress

        trainer.state.epoch, trainer.state.iteration = len(self.history), len(self.history) * trainer.state.epoch_length
        self.hardware.say(f"Resuming after epoch {len(self.history)}")
        return state["stopped"]


class _Last:
    """A handler that acts at an epoch's end, after the user's."""

    def __init__(self, action: Callable[[], None]) -> None:
        self.action = action

    def attach(self, trainer: Trainer) -> None:
        trainer.add_event_handler(Events.EPOCH_COMPLETED, lambda: self.action())
