"""Labels whose head gives one number: a rating on a scale, or a measured quantity."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dcmm_monai.errors import UserError
from dcmm_monai.tables import as_number, as_quantity, spelling
from dcmm_monai.task.calibration import Calibration, enough, fit_softmax
from dcmm_monai.task.label import Answer, Contrast, Label, Votes

if TYPE_CHECKING:
    from torch import Tensor

COVERAGE = 0.9  # of a number's prediction interval
_LOGITS_PER_RATING = 3.0
_EVEN_ABOVE_CUTOFF = 0.15  # a mean rating at the cutoff does not have the finding


@dataclass(frozen=True)
class Regressed(Label):
    """The head gives 0 and 1 at the two `ends`, and learns by squared error."""

    @property
    @abstractmethod
    def ends(self) -> tuple[float, float]: ...

    def consensus(self, votes: Votes) -> float:
        return sum(votes) / len(votes)

    def encode(self, votes: Votes) -> list[float]:
        return [(self.consensus(votes) - self.ends[0]) / (self.ends[1] - self.ends[0])]

    def decode(self, scores: np.ndarray) -> np.ndarray:
        return self.ends[0] + (self.ends[1] - self.ends[0]) * scores

    def loss(self, scores: "Tensor", wanted: "Tensor", smoothing: float) -> "Tensor":
        return (scores - wanted).square()[:, 0]

    def known(self, encoded: Sequence[float]) -> Answer:
        value = round(float(self.decode(np.array(encoded[0]))), 4)
        return Answer(self, self.index(value), value)

    def score(self, estimate: np.ndarray, contrast: Contrast) -> float:
        return float(estimate[0])

    def _unfitted(self, truth: np.ndarray) -> Calibration:
        return Calibration(1.0, (0.0,), tuple(self.encode(truth.tolist())) if len(truth) else (0.5,))

    def _contrast(self, finding: str | None, unit: str, towards: str, against: str) -> Contrast:
        if finding not in (None, self.finding):
            raise UserError(f"{self.name} has no classes, so there is no finding {finding!r} to choose")
        return Contrast(np.array([self.ends[1] - self.ends[0]], float), self.ends[0], unit, towards, against)


@dataclass(frozen=True)
class Scale(Regressed):
    """Whole ratings in order. A vote is a rating."""

    key = "scale"
    answer_noun = "rating"

    def __post_init__(self) -> None:
        if self.classes or self.ends[0] >= self.ends[1]:
            raise UserError(f"{self.name}: give either classes or a scale from a lower to a higher rating")
        if bool(self.finding) != (self.cutoff is not None):
            raise UserError(f"{self.name}: on a scale, finding and cutoff go together")
        super().__post_init__()

    @property
    def ends(self) -> tuple[int, int]:
        return self.scale or (0, 0)

    @property
    def values(self) -> tuple[str, ...]:
        return tuple(map(str, self.numbered))

    @property
    def numbered(self) -> tuple[int, ...]:
        return tuple(range(self.ends[0], self.ends[1] + 1))

    @property
    def main_metrics(self) -> tuple[str, ...]:
        return ("auc", "sensitivity", "specificity", "mae") if self.finding else ("mae", "within_1", "kappa")

    @property
    def agreement_metrics(self) -> tuple[str, ...]:
        return ("mae", "kappa", "within_1")

    @property
    def error_unit(self) -> str:
        return "points"

    def describe(self, vote: float) -> str:
        return f"{vote:.1f}"

    def parse(self, text: str) -> float:
        index, (low, high) = self._named(text), self.ends
        number = as_number(spelling(text)) if index is None else float(low + index)
        if not low <= number <= high:
            raise UserError(f"{self.name} is {text!r}, which is not on its scale of {low} to {high}")
        return number

    def index(self, vote: float) -> int:
        """Halves round to even."""
        return min(max(round(vote), self.ends[0]), self.ends[1]) - self.ends[0]

    def fit(self, scores: np.ndarray, truth: np.ndarray) -> Calibration:
        """The logit is that of the finding."""
        calibration, (low, high) = self._unfitted(truth), self.ends
        if self.cutoff is None:
            return calibration
        slope, offset = _LOGITS_PER_RATING * (high - low), _LOGITS_PER_RATING * (low - self.cutoff - _EVEN_ABOVE_CUTOFF)
        if fitted := enough(present := self.has_finding(truth)):
            factor, shifts = fit_softmax(np.hstack([0 * scores, slope * scores + offset]), present.astype(int))
            slope, offset = factor * slope, float(factor * offset + shifts[1] - shifts[0])
        return replace(calibration, slope=slope, offset=(offset,), fitted=fitted)

    def estimate(self, scores: np.ndarray, calibration: Calibration) -> np.ndarray:
        """The rating, held to the scale, and the finding's probability."""
        return np.hstack([self.decode(scores.clip(0, 1)), (1 + np.tanh(calibration.logits(scores) / 2)) / 2])

    def columns(self, estimates: np.ndarray, calibration: Calibration) -> dict[str, Any]:
        return {self.column("pred"): estimates[:, 0]} | self._probability_columns(estimates[:, 1:], calibration)

    def answer(self, row: Mapping[str, Any]) -> Answer:
        rating = float(row[self.column("pred")])
        return self._answer(row, self.index(rating), rating)

    def contrast(self, answer: Answer, calibration: Calibration, finding: str | None = None) -> Contrast:
        return self._contrast(finding, "points", self.word(-1), self.word(0))

    def word_for(self, answer: Answer) -> str:
        return self.word(answer.index)


@dataclass(frozen=True)
class Number(Regressed):
    """A quantity such as an age. A vote is its value.

    Attributes:
        number: its usual range, to which the head is scaled. Values may lie outside it.
    """

    number: tuple[float, float] = field(default=(0, 1), kw_only=True)
    unit: str = field(default="", kw_only=True)

    key = "number"
    answer_noun = "estimate"
    continuous = True
    tolerance = 0

    def __post_init__(self) -> None:
        if self.classes or self.scale or self.finding or not self.number[0] < self.number[1]:
            raise UserError(f"{self.name}: a number has a range from low to high, and no classes, scale or finding")
        super().__post_init__()

    @property
    def ends(self) -> tuple[float, float]:
        return self.number

    @property
    def values(self) -> tuple[str, ...]:
        """The thirds of its range, by which cases are counted and splits are stratified."""
        first, second = (f"{edge:.3g}" for edge in self.decode(np.array([1, 2]) / 3))
        return (f"under {first}", f"{first} to {second}", f"over {second}")

    @property
    def main_metrics(self) -> tuple[str, ...]:
        return ("mae", "bias", "coverage")

    @property
    def agreement_metrics(self) -> tuple[str, ...]:
        return self.main_metrics

    @property
    def error_unit(self) -> str:
        return self.unit

    def describe(self, vote: float) -> str:
        return Answer(self, 0, vote).word

    def parse(self, text: str) -> float:
        if not math.isfinite(number := as_quantity(spelling(text).removesuffix(spelling(self.unit)))):
            raise UserError(f"{self.name} is {text!r}, which is not a number")
        return number

    def index(self, vote: float) -> int:
        return min(max(math.floor(3 * self.encode([vote])[0]), 0), 2)

    def fit(self, scores: np.ndarray, truth: np.ndarray) -> Calibration:
        """A split-conformal interval: the error that is not exceeded by `COVERAGE` of n + 1 cases."""
        errors, rank = np.sort(np.abs(self.decode(scores[:, 0]) - truth)), math.ceil(COVERAGE * (len(truth) + 1))
        calibration = self._unfitted(truth)
        return replace(calibration, fitted=True, margin=float(errors[rank - 1])) if rank <= len(truth) else calibration

    def estimate(self, scores: np.ndarray, calibration: Calibration) -> np.ndarray:
        return self.decode(scores)

    def columns(self, estimates: np.ndarray, calibration: Calibration) -> dict[str, Any]:
        value, margin = estimates[:, 0], calibration.margin
        parts = {"pred": value} | ({} if margin is None else {"low": value - margin, "high": value + margin})
        return {self.column(part): values for part, values in parts.items()}

    def answer(self, row: Mapping[str, Any]) -> Answer:
        value, low, high = (row.get(self.column(part), math.nan) for part in ("pred", "low", "high"))
        return Answer(
            self, self.index(value), float(value), interval=(float(low), float(high)) if low <= high else None
        )

    def contrast(self, answer: Answer, calibration: Calibration, finding: str | None = None) -> Contrast:
        return self._contrast(finding, self.unit, "higher", "lower")

    def word_for(self, answer: Answer) -> str:
        decimals = max(0, 2 - math.floor(math.log10(self.ends[1] - self.ends[0])))
        return f"{answer.rating:.{decimals}f} {self.unit}".strip()
