"""One trained network with its preprocessing and calibration, and the tables that one or several of them give."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.engines.hardware import Hardware
from dcmm_monai.engines.scoring import Item, Scored, Scorer
from dcmm_monai.engines.tables import Predictions, case_columns, dice_columns, label_table
from dcmm_monai.errors import UserError
from dcmm_monai.inputs import input_for
from dcmm_monai.inputs.base import Sighting
from dcmm_monai.inputs.flags import INSISTED, NO_RESULT, input_flags, objection_to
from dcmm_monai.networks import MASK, PROTOTYPES, Network
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.runs.folder import MODEL, Calibrations, check_format, load_calibrations, load_weights
from dcmm_monai.task import Calibration, Task
from dcmm_monai.transforms.samples import Samples


class Predictor(Scorer):
    """It computes in float32 everywhere, so that every interface gives the same numbers.

    Attributes:
        metrics: the run's `metrics.json`.
        community_head: the attention head whose communities are shown.
        finds_lesions: whether it may turn a mark down. One that missed real nodules in validation may not.
    """

    def __init__(self, bundle: Bundle, task: Task, network: Network, hardware: Hardware, demo: bool) -> None:
        self.bundle, self.demo, self.community_head = bundle, demo, 0
        self.calibrations: Calibrations = {}
        self.metrics: dict[str, Any] = {}
        self.preprocessing, self.by_prototypes = bundle.preprocessing, network.prototype_inference
        self.finds_lesions = getattr(network, "decoder", None) is not None
        inferer, pool = bundle.build("inferer"), bundle.build("postprocessing")
        kind = input_for(self.preprocessing, task)
        super().__init__(network.to(hardware.device).eval(), task, kind, inferer, pool, hardware.exact())

    @classmethod
    def load(cls, run: Path, **overrides: Any) -> "Predictor":
        """The model in the folder `run`. Overrides are top-level keys, such as `device` or `prototype_inference`."""
        check_format(run)
        return cls.of(Bundle.open(run, "inference", overrides=overrides))

    @classmethod
    def of(cls, bundle: Bundle) -> "Predictor":
        weights, task = load_weights(bundle.root), bundle.task
        with torch.device("meta"):
            network = bundle.build("network_def")
        if not type(network).__module__.startswith("dcmm_monai."):  # it may have tensors that its weights do not hold
            network = bundle.build("network_def")
        if (network.num_values, network.ordinal) != (task.heads["num_values"], task.heads["ordinal"]):
            raise UserError(f"{bundle.root}: configs/task.json does not describe the outputs of this model")
        try:
            network.load_state_dict(weights, assign=True)
        except RuntimeError as error:
            cause = str(error).splitlines()[1].strip()[:200]
            raise UserError(f"{bundle.root / MODEL}: does not fit network_def ({cause})") from error
        predictor = cls(bundle, task, network, Hardware.choose(bundle.config["device"]), bundle.metadata["demo"])
        predictor.calibrations, predictor.metrics = load_calibrations(bundle.root, weights, task), bundle.metrics
        predictor.community_head = bundle.metadata.get("community_head", 0)
        predictor.finds_lesions &= bundle.metadata.get("finds_lesions", True)
        return predictor

    def calibration(self, by_prototypes: bool | None = None) -> dict[str, Calibration]:
        """Each label's."""
        return self.calibrations["prototypes" if self.uses_prototypes(by_prototypes) else "heads"]

    def uses_prototypes(self, by_prototypes: bool | None) -> bool:
        return self.by_prototypes if by_prototypes is None else by_prototypes

    def prepare(self, case: Case) -> Samples:
        def look(samples: Samples) -> Sighting:
            return self.sighting(self.analyse(samples.images, [MASK]))

        samples = self.input.examine(case, self.preprocessing, look if self.finds_lesions else None)
        self.input.check(case, samples, self.task)
        return samples

    def score(self, items: Iterable[Item], wanted: Any = ()) -> list[Scored]:
        scored = super().score(items, {*wanted, *[PROTOTYPES] * self.by_prototypes})
        return scored if self.finds_lesions else [replace(item, objection="") for item in scored]

    def raw_scores(self, scored: Sequence[Scored], by_prototypes: bool | None = None) -> np.ndarray:
        """(cases, sum of widths)."""
        return self.conclude(self.pooled(scored, self.uses_prototypes(by_prototypes)), [item.case for item in scored])

    def estimates(self, raw: np.ndarray, by_prototypes: bool | None = None) -> dict[str, np.ndarray]:
        calibrations, outputs = self.calibration(by_prototypes), self.task.outputs
        return {
            label.name: label.estimate(raw[:, outputs[label.name]].astype(float), calibrations[label.name])
            for label in self.task.labels
        }

    def distances(self, scored: Sequence[Scored]) -> np.ndarray:
        """Above 1 for a case that is unlike the training cases."""
        return (
            self.network.out_of_distribution(self.tensor(np.stack([item.embedding for item in scored]))).cpu().numpy()
        )


def joint_calibration(folds: Sequence[Predictor], by_prototypes: bool | None = None) -> dict[str, Calibration]:
    """An ensemble decides by the mean of its folds' thresholds."""

    def joint(own: list[Calibration]) -> Calibration:
        means: dict[str, Any] = {"fitted": all(each.fitted for each in own)}
        for key in ("threshold", "referral", "margin"):
            values = [getattr(each, key) for each in own]
            means[key] = None if None in values else np.mean(values, 0).tolist()
        return replace(own[0], **means)

    return {name: joint([fold.calibration(by_prototypes)[name] for fold in folds]) for name in folds[0].task.outputs}


def mean_estimates(estimates: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.mean([own[name] for own in estimates], 0) for name in estimates[0]}


def tabulate(
    folds: Sequence[Predictor],
    scores: Sequence[Sequence[Scored]],
    by_prototypes: bool | None = None,
    insist: bool = False,
) -> Predictions:
    """The tables for what each fold scored. An ensemble averages its folds' ratings and probabilities.

    A case gets no result where its pixels, or most folds, object to one, unless the user insists.
    """
    task, scored, pairs = folds[0].task, scores[0], list(zip(folds, scores, strict=True))
    calibrations, cases = joint_calibration(folds, by_prototypes), [item.case for item in scored]
    objections = [
        objection_to(own[0].info.facts, task) or sorted((item.objection for item in own), key=bool)[len(own) // 2]
        for own in zip(*scores, strict=True)
    ]
    withheld = np.array([bool(objection) and not insist for objection in objections])
    estimates = [fold.estimates(fold.raw_scores(own, by_prototypes), by_prototypes) for fold, own in pairs]
    table = label_table(task, cases, mean_estimates(estimates), calibrations, withheld)
    distances = np.mean([fold.distances(own) for fold, own in pairs], 0)
    table["flags"] = [
        "; ".join(
            [(INSISTED if insist else NO_RESULT) + objection] * bool(objection)
            + input_flags(item.info.facts, task, distance)
            + [
                f"{label.name} is not given, and counts as typical"
                for label in task.covariates
                if label.name not in item.case.votes
            ]
        )
        for item, objection, distance in zip(scored, objections, distances, strict=True)
    ]
    for label in task.targets[1:]:  # the first target's is the run's own
        if (threshold := calibrations[label.name].threshold) is not None:
            table[label.column("threshold")] = threshold
    table = table.join(case_columns(scored))

    dice = [dice_columns(own) for own in scores]
    if not folds[0].input.marked and not dice[0]:
        return Predictions(table, None)
    counts = [len(item.scores) for item in scored]
    cases = [case for case, count in zip(cases, counts, strict=True) for _ in range(count)]
    estimates = []
    for fold, own in pairs:
        nearest = fold.uses_prototypes(by_prototypes)
        raw = np.concatenate([item.prototype_scores if nearest else item.scores for item in own])
        estimates.append(fold.estimates(fold.conclude(raw, cases), by_prototypes))
    slices = label_table(task, cases, mean_estimates(estimates), calibrations, np.repeat(withheld, counts))
    slices.insert(2, "region", np.concatenate([item.info.regions for item in scored]))
    slices.insert(3, "slice", np.concatenate([item.info.slices for item in scored]))
    return Predictions(table, slices.assign(**{name: np.mean([each[name] for each in dice], 0) for name in dice[0]}))
