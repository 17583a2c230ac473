"""The training cases that a network finds most like a case, one attribute at a time."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import torch

from dcmm_monai.explain.reading import Reading
from dcmm_monai.networks import RatingNetwork
from dcmm_monai.networks.additive import NEIGHBOURS
from dcmm_monai.networks.rating import Remembered
from dcmm_monai.runs.lineage import rows_of_patient
from dcmm_monai.task import Answer, Label, Task


@dataclass(frozen=True)
class TrainingCase:
    """Without anything that says whose it is.

    Attributes:
        rating, diagnosis: the readers' answers for the attribute and, if it was kept, for the first target.
        crop: (channels, H, W) uint8, as the network saw it: grey, colour, or one channel for each of its windows.
            None in a model that was shared without pictures.
        side_mm: 0 where the input has no size.
    """

    rating: Answer
    diagnosis: Answer | None
    crop: np.ndarray | None
    side_mm: float


@dataclass(frozen=True)
class Similar:
    """The `nearest` cases of other patients, whatever their rating, and the nearest with a `contrast`ing rating."""

    nearest: tuple[TrainingCase, ...]
    contrast: TrainingCase | None


@torch.no_grad()
def similar_cases(reading: Reading, answers: dict[str, Answer]) -> dict[str, Similar]:
    fold, network, features = reading.fold, reading.fold.network, reading.output.attribute_features
    if not isinstance(network, RatingNetwork) or features is None:
        return {}
    own = rows_of_patient(fold.bundle.root, reading.case, reading.samples.facts)
    # A few features are pooled as the rating is. A whole token map is one slice's.
    pooled = np.tensordot(reading.shares, features, 1) if features.ndim == 3 else features[reading.samples.key].numpy()
    found = {}
    for index, label in enumerate(fold.task.attributes):
        cases = network.remembered(index)
        order = _of_different_patients(cases, network.distances(index, fold.tensor(pooled[index])[None])[0], own)
        others = [row for row in order[NEIGHBOURS:] if cases.values[row] != answers[label.name].index]
        farthest = max(others, key=lambda row: _unlike(answers[label.name], int(cases.values[row])), default=None)
        found[label.name] = Similar(
            tuple(training_case(fold.task, label, cases, row) for row in order[:NEIGHBOURS]),
            None if farthest is None else training_case(fold.task, label, cases, farthest),
        )
    return found


def training_case(task: Task, label: Label, cases: Remembered, row: int) -> TrainingCase:
    known = cases.targets is not None and bool(cases.targets[row].isfinite().all())
    diagnosis = task.target.known(cases.targets[row].tolist()) if cases.targets is not None and known else None
    crop = cases.crops[row].cpu().numpy()
    return TrainingCase(
        label.known(cases.scores[row].tolist()), diagnosis, crop if crop.any() else None, cases.side_mm[row].item()
    )


def _of_different_patients(cases: Remembered, distances: torch.Tensor, own_rows: Collection[int]) -> list[int]:
    """The rated cases, nearest first: each patient's nearest, and none of the patient who is explained."""
    values, rows, patients = (each.tolist() for each in (cases.values, cases.rows, cases.patients))
    nearest: dict[int, int] = {}
    for row in distances.argsort().tolist():
        if values[row] >= 0 and rows[row] not in own_rows:
            nearest.setdefault(patients[row], row)
    return list(nearest.values())


def _unlike(answer: Answer, value: int) -> float:
    """The far end of a scale, or the class that the model hesitated over."""
    return answer.probabilities[answer.label.classes[value]] if answer.rating is None else abs(value - answer.index)
