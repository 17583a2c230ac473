"""The one predictor, behind training's own test, evaluation, inference, explanations and the servers."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.engines.evaluator import Evaluator, Item, Scored, analyse
from dcmm_monai.engines.flags import input_flags
from dcmm_monai.engines.hardware import Hardware
from dcmm_monai.engines.predictions import Estimate, Predictions, case_columns, dice_columns, label_table
from dcmm_monai.errors import UserError
from dcmm_monai.networks import DCMMTransformer, HierViT, Network, Output
from dcmm_monai.networks.calibration import Calibration
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.runs.folder import MODEL, check_format, load_weights
from dcmm_monai.task import Task
from dcmm_monai.transforms.samples import Samples, check_modality, prepare

# These need no initialising. Others, such as Swin, make tensors in their constructors that are not saved.
_ALL_IN_WEIGHTS = (DCMMTransformer, HierViT)


class Predictor:
    """A trained network with its preprocessing, pooling and calibration. It computes in float32 everywhere."""

    def __init__(self, bundle: Bundle, task: Task, network: Network, hardware: Hardware, demo: bool) -> None:
        self.bundle, self.task, self.demo, self.hardware = bundle, task, demo, hardware.exact()
        self.network = network.to(hardware.device).eval()
        self.preprocessing, self.inferer, self.pool = map(bundle.build, ("preprocessing", "inferer", "postprocessing"))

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
        if type(network) not in _ALL_IN_WEIGHTS:
            network = bundle.build("network_def")
        try:
            network.load_state_dict(weights, assign=True)
        except RuntimeError as error:
            cause = str(error).splitlines()[1].strip()[:200]
            raise UserError(f"{bundle.root / MODEL}: does not fit network_def ({cause})") from error
        if (network.num_values, network.ordinal) != tuple(task.heads.values()):
            raise UserError(f"{bundle.root}: configs/task.json does not describe the outputs of this model")
        return cls(bundle, task, network, Hardware.choose(bundle.config["device"]), bundle.metadata["demo"])

    @property
    def by_prototypes(self) -> bool:
        return self.network.prototype_inference

    @property
    def threshold(self) -> float:
        """The probability of the target's finding from which a case is called positive."""
        return self.calibration().threshold.item()

    @property
    def calibrated(self) -> bool:
        return bool(self.calibration().fitted[0])

    def calibration(self, by_prototypes: bool | None = None) -> Calibration:
        if isinstance(self.network, HierViT) and (self.by_prototypes if by_prototypes is None else by_prototypes):
            return self.network.prototype_calibration
        return self.network.calibration

    def prepare(self, case: Case) -> Samples:
        samples = prepare(case, self.preprocessing)
        check_modality(case, samples, self.task)
        return samples

    def analyse(self, images: np.ndarray, maps: bool = False) -> Output:
        return analyse(self.network, self.inferer, images, self.hardware, maps)

    def score(self, items: Iterable[Item]) -> list[Scored]:
        return Evaluator(self.network, self.inferer, self.hardware).score(items)

    def predict(self, cases: Iterable[Case]) -> Predictions:
        return tabulate([self], [self.score((case, self.prepare(case)) for case in cases)])

    def raw_scores(self, item: Scored, by_prototypes: bool | None = None) -> np.ndarray:
        wanted = self.by_prototypes if by_prototypes is None else by_prototypes
        return item.prototype_scores if wanted and item.prototype_scores is not None else item.scores

    def pooled(self, scored: Sequence[Scored], by_prototypes: bool | None = None) -> np.ndarray:
        """(cases, sum of widths)."""
        pairs = ((self.raw_scores(item, by_prototypes), item.layout.weights) for item in scored)
        return np.stack([self.pool(scores[weights > 0], weights[weights > 0]) for scores, weights in pairs])

    def estimates(self, scores: np.ndarray, by_prototypes: bool | None = None) -> list[Estimate]:
        """Each label's rating and calibrated probabilities, from raw `scores` (n, sum of widths)."""
        tensor = torch.as_tensor(scores, dtype=torch.float32, device=self.hardware.device)
        parts = zip(tensor.split(self.network.widths, 1), self.calibration(by_prototypes)(tensor), strict=True)
        return [
            Estimate(
                np.interp(raw[:, 0].cpu().numpy(), (0, 1), label.scale) if label.scale else None,
                probabilities.cpu().numpy().astype(float),
            )
            for label, (raw, probabilities) in zip(self.task.labels, parts, strict=True)
        ]

    def unfamiliarity(self, embeddings: np.ndarray) -> np.ndarray:
        return self.network.familiarity(torch.from_numpy(embeddings).to(self.hardware.device)).cpu().numpy()


def mean_threshold(members: Sequence[Predictor], by_prototypes: bool | None = None) -> float:
    return float(np.mean([member.calibration(by_prototypes).threshold.item() for member in members]))


def tabulate(
    members: Sequence[Predictor], scores: Sequence[Sequence[Scored]], by_prototypes: bool | None = None
) -> Predictions:
    """The tables for what each member scored. An ensemble averages its members' ratings and probabilities."""
    task, scored, pairs = members[0].task, scores[0], list(zip(members, scores, strict=True))
    threshold = mean_threshold(members, by_prototypes)

    def table(cases: list[Case], raw: list[np.ndarray]) -> pd.DataFrame:
        estimates = [member.estimates(own, by_prototypes) for member, own in zip(members, raw, strict=True)]
        return label_table(task, cases, [_mean(each) for each in zip(*estimates, strict=True)], threshold)

    cases = table([item.case for item in scored], [member.pooled(own, by_prototypes) for member, own in pairs])
    distance = np.mean([member.unfamiliarity(np.stack([item.embedding for item in own])) for member, own in pairs], 0)
    cases["flags"] = [
        "; ".join(input_flags(item.layout.facts, task, far)) for item, far in zip(scored, distance, strict=True)
    ]
    cases = cases.join(case_columns(scored))
    dice = [dice_columns(own) for own in scores]
    if scored[0].layout.regions[0] < 0 and not dice[0]:
        return Predictions(cases, None)

    raw = [np.concatenate([member.raw_scores(item, by_prototypes) for item in own]) for member, own in pairs]
    slices = table([item.case for item in scored for _ in item.scores], raw)
    slices.insert(2, "region", np.concatenate([item.layout.regions for item in scored]))
    slices.insert(3, "slice", np.concatenate([item.layout.slices for item in scored]))
    slices = slices.assign(**{name: np.mean([each[name] for each in dice], 0) for name in dice[0]})
    return Predictions(
        cases, slices[np.concatenate([item.layout.weights for item in scored]) > 0].reset_index(drop=True)
    )


def _mean(estimates: Sequence[Estimate]) -> Estimate:
    ratings = [estimate.rating for estimate in estimates if estimate.rating is not None]
    return Estimate(np.mean(ratings, 0) if ratings else None, np.mean([e.probabilities for e in estimates], 0))
