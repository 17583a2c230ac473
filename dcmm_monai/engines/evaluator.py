"""Validation after each epoch, as a MONAI evaluator with an Ignite metric."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import monai.engines
import numpy as np
import torch
from ignite.metrics import Metric

from dcmm_monai.engines.datasets import truth_of
from dcmm_monai.engines.scoring import Item, Scorer, mean_statistics
from dcmm_monai.networks import Loss, Network, Output


class Evaluator(monai.engines.Evaluator):
    """Its output is a dictionary for each case: "pred", the first target's raw scores, and "label", what they should
    be (a number in 0–1, or each class's share of the votes). Metrics take them with `from_engine(["pred", "label"])`.
    """

    def __init__(
        self,
        val_data_loader: Any,
        network: Network,
        inferer: Callable[..., Output],
        postprocessing: Callable[[np.ndarray, np.ndarray], np.ndarray],
        key_val_metric: Mapping[str, Metric],
        additional_metrics: Mapping[str, Metric] | None = None,
        val_handlers: Sequence[Any] = (),
    ) -> None:
        source, self.network, self.val_handlers = val_data_loader.dataset.source, network, list(val_handlers)
        self.scorer = Scorer(network, source.cohort.task, source.cache.input, inferer, postprocessing, source.hardware)
        metrics: dict[str, Any] = {"key_val_metric": dict(key_val_metric), "additional_metrics": additional_metrics}
        super().__init__(source.hardware.device, val_data_loader, val_handlers=val_handlers, decollate=False, **metrics)
        self.logger.disabled = True

    def _iteration(self, engine: Any, batch: list[Item]) -> list[dict[str, Any]]:  # type: ignore[override]
        if not (scored := self.scorer.score(batch)):
            return []
        cases, width = [item.case for item in scored], self.network.widths[0]
        scores = torch.from_numpy(self.scorer.conclude(self.scorer.pooled(scored), cases))
        return [
            {"pred": own[:width], "label": wanted[:width], "scores": own, "scored": item}
            for own, wanted, item in zip(scores, truth_of(cases, self.scorer.task).scores, scored, strict=True)
        ]


class ValidationScore(Metric):
    """Minus the loss of the targets and the attributes, for each case: higher is better, as MONAI's handlers expect.

    It also gives the engine `val_loss`, that loss's parts, `val_dice`, and the network's own statistics.
    """

    def __init__(self, loss: Loss) -> None:
        super().__init__()
        self.loss = loss

    def reset(self) -> None:
        self.outputs: list[dict[str, Any]] = []

    def iteration_completed(self, engine: Any) -> None:
        self.update(engine.state.output)

    def update(self, output: list[dict[str, Any]]) -> None:
        self.outputs += output

    def compute(self) -> float:
        return -self.figures["loss"]

    def completed(self, engine: Any, name: str) -> None:
        self.figures = self._figures(engine.scorer, engine.scorer.hardware.gather(self.outputs))
        engine.state.metrics |= {f"val_{key}": value for key, value in self.figures.items()} | {name: self.compute()}

    def _figures(self, scorer: Scorer, outputs: Sequence[dict[str, Any]]) -> dict[str, float]:
        scored, scores = [each["scored"] for each in outputs], torch.stack([each["scores"] for each in outputs])
        truth, task = truth_of([item.case for item in scored], scorer.task), scorer.task
        on_device = type(truth)(*map(scorer.hardware.put, vars(truth).values()))
        figures = {
            key: error.item() for key, error in self.loss.label_errors(scorer.hardware.put(scores), on_device).items()
        }
        if not any(label.ordinal for label in task.targets) and scores.isfinite().all():
            # A shift or a stretch of the logits, which calibration will undo, should not count against an epoch.
            entropies = []
            for label, values in zip(task.targets, truth.values.T, strict=False):
                own, classes = scores[values >= 0, task.outputs[label.name]].numpy(), values[values >= 0].numpy()
                chances = label.estimate(own, label.fit(own, classes))[np.arange(len(own)), classes]
                entropies += [-np.log(chances.clip(1e-12)).mean()] if len(own) else []
            figures["target"] = self.loss.class_weight * float(np.mean(entropies or [0]))
        figures["loss"] = sum(figures.values())
        if dice := [item.dice for item in scored if item.dice is not None and not np.isnan(item.dice).all()]:
            figures["dice"] = float(np.nanmean(np.concatenate(dice)))
        return figures | mean_statistics(scored)
