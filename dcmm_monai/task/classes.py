"""A label whose values have no order, such as a diagnosis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dcmm_monai.errors import UserError
from dcmm_monai.tables import as_number, spelling
from dcmm_monai.task.calibration import Calibration, enough, fit_softmax
from dcmm_monai.task.label import Answer, Contrast, Label, Votes

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Classes(Label):
    """A vote is the index of a class, and the head gives one logit for each."""

    key = "classes"
    ordinal = False
    answer_noun = "class"

    def __post_init__(self) -> None:
        if len(set(map(spelling, self.classes))) < len(self.classes):
            raise UserError(f"{self.name}: a class is named twice in {list(self.classes)}")
        if self.finding and self.classes and self.finding not in self.classes:
            raise UserError(f"{self.name}: the finding {self.finding!r} is not one of {list(self.classes)}")
        super().__post_init__()

    @property
    def values(self) -> tuple[str, ...]:
        return self.classes

    @property
    def width(self) -> int:
        return len(self.classes)

    @property
    def question(self) -> str:
        """Two classes always pose one."""
        return self.finding or (self.classes[1] if len(self.classes) == 2 else "")

    @property
    def question_word(self) -> str:
        return self.question and self.word(self.classes.index(self.question))

    @property
    def probability_names(self) -> tuple[str, ...]:
        return self.classes

    @property
    def main_metrics(self) -> tuple[str, ...]:
        if not self.question:
            return ("accuracy", "balanced_accuracy", "auc")
        return (self.finding_metric("auc"), "sensitivity", "specificity", "accuracy")

    @property
    def agreement_metrics(self) -> tuple[str, ...]:
        return ("accuracy", "balanced_accuracy", *(("auc", "ece", "brier") if self.width > 2 else ()))

    def describe(self, vote: float) -> str:
        return self.word(int(vote))

    @property
    def direction(self) -> list[float]:
        """Every other class falls behind the finding."""
        return [-float(name != self.question) for name in self.classes]

    def has_finding(self, truth: np.ndarray) -> np.ndarray:
        return truth == self.classes.index(self.question)

    def parse(self, text: str) -> float:
        if (index := self._named(text)) is not None:
            return float(index)
        for index, name in enumerate(self.classes):
            if as_number(spelling(text)) == as_number(name):
                return float(index)
        raise UserError(f"{self.name} is {text!r}, which is not one of {', '.join(self.classes)}")

    def consensus(self, votes: Votes) -> float:
        """The class with most votes; of tied classes, the last."""
        return max(votes, key=lambda vote: (votes.count(vote), vote))

    def index(self, vote: float) -> int:
        return int(vote)

    def spell(self, vote: float) -> str:
        return self.classes[int(vote)]

    def encode(self, votes: Votes) -> list[float]:
        return [votes.count(index) / len(votes) for index in range(self.width)]

    def as_scores(self, votes: Votes) -> np.ndarray:
        return np.log(np.maximum(self.encode(votes), 1e-12))

    def loss(self, scores: "Tensor", wanted: "Tensor", smoothing: float) -> "Tensor":
        """Cross-entropy against the readers' votes."""
        return -(((1 - smoothing) * wanted + smoothing / self.width) * scores.log_softmax(1)).sum(1)

    def fit(self, scores: np.ndarray, truth: np.ndarray) -> Calibration:
        fitted = enough(truth) and (not self.question or enough(self.has_finding(truth)))
        slope, offset = fit_softmax(scores, truth.astype(int)) if fitted else (1.0, np.zeros(self.width))
        counts = np.bincount(truth.astype(int), minlength=self.width).clip(0.5)
        typical = (np.log(counts / counts.sum()) - offset) / slope
        return Calibration(slope, tuple(offset.tolist()), tuple(typical.tolist()), fitted)

    def estimate(self, scores: np.ndarray, calibration: Calibration) -> np.ndarray:
        """Each class's probability."""
        logits = calibration.logits(scores)
        odds = np.exp(logits - logits.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True)

    def columns(self, estimates: np.ndarray, calibration: Calibration) -> dict[str, Any]:
        """Of two classes the threshold decides, and of more the likeliest wins."""
        chosen = estimates.argmax(1)
        if calibration.threshold is not None and self.width == 2:
            finding = self.classes.index(self.question)
            chosen = np.where(estimates[:, finding] >= calibration.threshold, finding, 1 - finding)
        columns = {self.column("pred"): np.take(self.classes, chosen).tolist()}
        columns |= self._probability_columns(estimates, calibration)
        return columns | ({self.column("expected"): estimates @ self.numbered} if self.numbered else {})

    def truth_columns(self, votes: Sequence[Votes]) -> dict[str, Any]:
        columns = super().truth_columns(votes)
        if numbers := self.numbered:
            means = [sum(numbers[int(vote)] for vote in own) / len(own) if own else np.nan for own in votes]
            columns[self.column("mean")] = means
        return columns

    def answer(self, row: Mapping[str, Any]) -> Answer:
        return self._answer(row, self.classes.index(row[self.column("pred")]))

    def known(self, encoded: Sequence[float]) -> Answer:
        return Answer(self, max(range(self.width), key=lambda index: (encoded[index], index)))

    def contrast(self, answer: Answer, calibration: Calibration, finding: str | None = None) -> Contrast:
        """The calibrated log-odds of a class against the likeliest other one. By default, of the finding."""
        own = int(self.parse(finding or self.question)) if finding or self.question else answer.index
        other = max((i for i in range(self.width) if i != own), key=lambda i: answer.probabilities[self.classes[i]])
        signs = np.eye(self.width)[own] - np.eye(self.width)[other]
        constant = float(signs @ calibration.offset)
        return Contrast(calibration.slope * signs, constant, "log-odds", self.word(own), self.word(other))

    def score(self, estimate: np.ndarray, contrast: Contrast) -> float:
        return float(np.sign(contrast.weights) @ np.log(np.maximum(estimate, 1e-300)))

    def word_for(self, answer: Answer) -> str:
        return self.word(answer.index)
