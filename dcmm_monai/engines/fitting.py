"""A whole training: epochs, validation, pushes and checkpoints, ending on the best weights."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from torch.nn import functional as F

from dcmm_monai.cohorts.cohort import Case, Cohort
from dcmm_monai.engines.batches import Batches, truth_of
from dcmm_monai.engines.evaluator import Evaluator, Item, mean_statistics
from dcmm_monai.engines.hardware import Hardware
from dcmm_monai.engines.optimisation import make_optimizer
from dcmm_monai.engines.trainer import Step, Trainer
from dcmm_monai.errors import UserError
from dcmm_monai.metrics import fit_calibration
from dcmm_monai.networks import HierViT, Network
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.runs.cache import SampleCache
from dcmm_monai.runs.folder import load_checkpoint, save_tensors
from dcmm_monai.runs.settings import Settings


class Fitting:
    """The best epoch is the one whose validation cases have the least loss for target and attributes."""

    def __init__(
        self,
        bundle: Bundle,
        settings: Settings,
        cohort: Cohort,
        cache: SampleCache,
        network: Network,
        hardware: Hardware,
    ) -> None:
        self.settings, self.cache, self.network, self.hardware = settings, cache, network.to(hardware.device), hardware
        self.inferer, self.pool, self.loss = map(bundle.build, ("inferer", "postprocessing", "loss"))
        self.target, self.validation = cohort.task.target, cohort.part("val")
        self.validation_truth = truth_of(self.validation, cohort.task).to(hardware.device)
        self.rows = [row for row, case in enumerate(cohort.cases) if case.split == "train"]
        self.batches = Batches(
            cohort.part("train"),
            cohort.task,
            cache,
            bundle.build("sampler"),
            settings.batch_size,
            settings.seed,
            hardware,
        )
        self.loss.bind(network.widths, self.batches.truth)
        learning = isinstance(network, HierViT) and any(bank.vectors.requires_grad for bank in network.banks)
        self.push = bundle.build("push") if learning else None
        if learning and self.push is None:
            raise UserError("push is missing from the config, and without it prototypes would not be real cases")
        self.trainer = Trainer(
            Step(network, self.loss),
            self.batches,
            make_optimizer(network, bundle.build("optimizer"), bundle.build("lr_factors") or {}),
            bundle.build("schedule"),
            bundle.build("augmentation") or (),
            settings.epochs,
            settings.compile,
        )
        self.handlers = bundle.build("handlers") or ()
        self.best: dict[str, Any] = {"loss": math.inf}
        self.history: list[dict[str, float]] = []

    def run(self, checkpoint: Path, log: Callable[[dict[str, float], int], None]) -> None:
        """Train, or go on from `checkpoint`. The network ends with its best weights, pushed once more."""
        if checkpoint.exists():
            try:
                self._restore(load_checkpoint(checkpoint))
            except (KeyError, RuntimeError, ValueError) as error:
                raise UserError(f"{checkpoint}: is not a checkpoint of this run") from error
            self.hardware.say(f"Resuming after epoch {len(self.history)}")
        self._saved = time.monotonic()
        self.trainer.add_event_handler(Events.EPOCH_COMPLETED, lambda: self._end_epoch(checkpoint, log))
        for handler in self.handlers:
            handler.attach(self.trainer)
        if len(self.history) < self.settings.epochs:
            self.trainer.run()
        self.trainer.optimizer.state.clear()
        self.network.load_state_dict(self.best.pop("weights"))
        if self.push:
            self.push(self.network, self.inferer, self.batches, self.rows, self.hardware.exact())

    def _end_epoch(self, checkpoint: Path, log: Callable[[dict[str, float], int], None]) -> None:
        epoch, epochs = self.trainer.state.epoch, self.settings.epochs
        figures = {f"train/{name}": value for name, value in self.trainer.state.metrics.items()} | self._validate()
        if not math.isfinite(figures["val/loss"]):
            raise UserError(f"The validation loss turned NaN in epoch {epoch}. Try a lower --optimizer#lr.")
        if better := self._may_be_kept(epoch) and figures["val/loss"] < self.best["loss"]:
            weights = {name: value.to("cpu", copy=True) for name, value in self.network.state_dict().items()}
            self.best = {"loss": figures["val/loss"], "epoch": epoch, "weights": weights}
        if self.push and self.push.due(epoch) and epoch < epochs:
            self.push(self.network, self.inferer, self.batches, self.rows, self.hardware)
        self.history.append(figures)
        log(figures, epoch)
        communities = figures.get("val/communities_in_use")
        self.hardware.say(
            f"Epoch {epoch}/{epochs}: training loss {figures['train/loss']:.4f}, "
            f"validation loss {figures['val/loss']:.4f}"
            + ("" if communities is None else f", {communities:.1f} communities in use")
            + (" (best so far)" if better else "")
        )
        if self.hardware.rank == 0 and time.monotonic() - self._saved >= self.settings.checkpoint_seconds:
            state = {"network": self.network.state_dict(), "optimizer": self.trainer.optimizer.state_dict()}
            save_tensors(checkpoint, state | {"best": self.best, "history": self.history})
            self._saved = time.monotonic()

    def _may_be_kept(self, epoch: int) -> bool:
        """Not in the prototypes' warm-up, nor while a falling rate is high: such an epoch would win by luck."""
        epochs, schedule = self.settings.epochs, self.trainer.schedule
        warming_up = self.push and epoch <= self.push.warmup_epochs
        falling = schedule and max(schedule(later / epochs) for later in range(epoch, epochs + 1)) > schedule(1) + 0.3
        return epoch == epochs or not (warming_up or falling)

    def _restore(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self.trainer.optimizer.load_state_dict(state["optimizer"])
        self.best, self.history = state["best"], state["history"]
        self.trainer.state.epoch = len(self.history)
        self.trainer.state.iteration = len(self.history) * len(self.batches)

    def _validate(self) -> dict[str, float]:
        items = (self._one_outline(case) for case in self.hardware.share(self.validation))
        scored = self.hardware.gather(Evaluator(self.network, self.inferer, self.hardware).score(items))
        pooled = np.stack([self.pool(item.scores, item.layout.weights) for item in scored])
        scores = torch.from_numpy(pooled).float().to(self.hardware.device)
        figures = {name: error.item() for name, error in self.loss.label_errors(scores, self.validation_truth).items()}
        if not self.target.ordinal and np.isfinite(pooled).all():
            figures["target"] = self.loss.class_weight * self._calibrated_entropy(pooled[:, : self.network.widths[0]])
        figures["loss"] = sum(figures.values())
        if dice := [item.dice for item in scored if item.dice is not None and not np.isnan(item.dice).all()]:
            figures["dice"] = float(np.nanmean(np.concatenate(dice)))
        return {f"val/{name}": value for name, value in (figures | mean_statistics(scored)).items()}

    def _calibrated_entropy(self, logits: np.ndarray) -> float:
        """A shift or a stretch of the logits, which calibration will undo, should not count against an epoch."""
        classes = self.validation_truth.values[:, 0].cpu()
        slope, offset, _ = fit_calibration(self.target, logits, classes.numpy())
        return F.cross_entropy(torch.from_numpy(slope * logits + offset), classes).item()

    def _one_outline(self, case: Case) -> Item:
        """Further readers' outlines show the same nodule again, which is not worth the time in every epoch."""
        samples = self.cache[case]
        return case, samples.take(samples.regions == samples.regions[0])
