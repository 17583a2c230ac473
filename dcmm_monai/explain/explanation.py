"""What the model made of one case, and why: the one source of the case page, DICOM output and the servers."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.engines.predictions import Predictions
from dcmm_monai.explain.views import View
from dcmm_monai.images.outlines import Outline
from dcmm_monai.images.volume import Volume
from dcmm_monai.task import Label, Task


@dataclass(frozen=True)
class Answer:
    """One label's result, with the very numbers of `predictions.csv`.

    Attributes:
        index: the position in `label.values` of the predicted class, or of the nearest rating.
        rating: unrounded, for a scale.
        probabilities: calibrated, by class or, for a scale, of its finding.
    """

    label: Label
    index: int
    rating: float | None
    probabilities: dict[str, float]

    @property
    def word(self) -> str:
        return self.label.word(self.index)


@dataclass(frozen=True)
class Nodule:
    """Attributes:
    centre: in DICOM patient coordinates (LPS), mm.
    marked_diameter_mm: of the user's mask or measurement. It sets the crop, and so is an input to the result.
    outline, measured_diameter_mm: the model's own, on the volume's grid; None if it outlines nothing.
    marked: the user's mask as the network's crops hold it; None for a measurement.
    slices: the volume's slices that count towards the result.
    key_slice, window_mm: the one of them on which maps are shown, and the side of its crop.
    """

    volume: Volume
    centre: tuple[float, float, float]
    marked_diameter_mm: float
    outline: Outline | None
    measured_diameter_mm: float | None
    marked: Outline | None = None
    slices: tuple[int, ...] = ()
    key_slice: int = 0
    window_mm: float = 0.0


@dataclass(frozen=True)
class Prototype:
    """A training case, without anything that says whose it is.

    Attributes:
        crop: (H, W, 3) uint8, as the network saw it. `side_mm` is 0 where the input has no size.
        index, rating: its true value's position in `label.values` and, for a scale, the readers' mean.
    """

    crop: np.ndarray
    side_mm: float
    index: int
    rating: float | None


@dataclass(frozen=True)
class Evidence:
    """What stands behind one attribute's answer.

    Attributes:
        attention: (h, w) over the network's input, summing to 1.
        prototype: the nearest, of whatever value.
        corrections: the target if this attribute alone had each of its values; None where that has no prototype.
    """

    attention: np.ndarray
    prototype: Prototype | None
    calibrated: bool
    corrections: tuple[Answer | None, ...] = ()


@dataclass(frozen=True)
class Communities:
    """π (h, w, L) and θ (h, w) of one of the `heads` of the last block that has communities."""

    head: int
    heads: int
    memberships: np.ndarray
    degrees: np.ndarray


@dataclass(frozen=True)
class Explanation:
    """Attributes:
    picture: (H, W, 3) uint8, the case's own image with the outline or the attention map. It shows no prototype.
    picture_caption: what `picture` shows.
    predictions: the case's rows of `predictions.csv` and `slices.csv`.
    checklist: the score to which the attributes' points add up, where the task has one.
    view: the image on which maps are drawn: the whole picture or matrix, or the crop of a nodule's key slice.
    evidence: one for each attribute, where the network has a branch for each.
    attention: (h, w), the one map of a network without such branches.
    region_names: a connectome's, or their numbers.
    """

    case: Case
    task: Task
    model_name: str
    demo: bool
    by_prototypes: bool
    calibrated: bool
    threshold: float
    target: Answer
    attributes: tuple[Answer, ...]
    flags: tuple[str, ...]
    nodule: Nodule | None
    picture: np.ndarray
    picture_caption: str
    predictions: Predictions
    view: View
    network: str = ""
    model_sha256: str = ""
    facts: dict[str, Any] = field(default_factory=dict)
    size_is_input: bool = False
    checklist: int | None = None
    evidence: tuple[Evidence, ...] = ()
    attention: np.ndarray | None = None
    communities: Communities | None = None
    lesion: np.ndarray | None = None
    region_names: tuple[str, ...] = ()

    @property
    def finding_beside_answer(self) -> bool:
        """Whether the finding reaches its threshold while another of several classes is the likeliest."""
        label, chances = self.target.label, self.target.probabilities
        other = bool(label.classes and label.finding) and label.classes[self.target.index] != label.finding
        return other and chances[label.finding] >= self.threshold
