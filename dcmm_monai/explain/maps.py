"""The methods by which an image gets a map."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from dcmm_monai.explain.reading import Reading
from dcmm_monai.task import Contrast, Label

PASSED, FAILED, UNTESTED = "passed", "failed", "untested"


class Map(ABC):
    """One method. Every run tests each of `MAPS` that `claims` to show what mattered."""

    name: ClassVar[str]
    claims: ClassVar[bool]

    @abstractmethod
    def values(self, reading: Reading, row: int, label: Label, contrast: Contrast) -> np.ndarray | None:
        """(h, w) for one label on one of the case's samples; None if the network gives none."""

    def verdict(self, reading: Reading, label: Label) -> str:
        """How it fared in the run's test."""
        tests = reading.fold.metrics.get("explanations", {}).get(self.name, {})
        return tests.get(label.name, {}).get("verdict", UNTESTED)


class Evidence(Map):
    """What each patch adds to the label's score, or takes from it: see `shapley`."""

    name, claims = "evidence", True

    def values(self, reading: Reading, row: int, label: Label, contrast: Contrast) -> np.ndarray:
        return reading.values(row)[..., reading.fold.task.outputs[label.name]] @ contrast.weights


class AttentionMap(Map):
    """Where the network looks, as the papers show it. It sums to 1, and says neither for nor against."""

    name, claims = "attention", False

    def values(self, reading: Reading, row: int, label: Label, contrast: Contrast) -> np.ndarray | None:
        task, maps = reading.fold.task, reading.output.attention
        owners = task.attributes if reading.fold.network.has_prototypes else task.targets[:1]
        return maps[row, owners.index(label)].numpy() if maps is not None and label in owners else None


MAPS: dict[str, Map] = {method.name: method for method in (Evidence(), AttentionMap())}
