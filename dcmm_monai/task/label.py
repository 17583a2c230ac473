"""What every kind of label knows: its head, loss, calibration, metrics, columns and wording."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from dcmm_monai.errors import UserError
from dcmm_monai.tables import spelling
from dcmm_monai.task.calibration import Calibration

if TYPE_CHECKING:
    from torch import Tensor

Votes = Sequence[float]
REFER, CLEAR, CALL = "refer", "no finding", "finding"


@dataclass(frozen=True)
class Answer:
    """One label's result for one case, with the very numbers of `predictions.csv`.

    Attributes:
        index: the position in `label.values` of the predicted class, or of the nearest rating.
        rating: unrounded, for a scale or a number.
        probabilities: calibrated, by class or, for a scale, of its finding.
        interval: a number's prediction interval.
        referred: whether the probability lies between the run's two thresholds.
    """

    label: "Label"
    index: int
    rating: float | None = None
    probabilities: dict[str, float] = field(default_factory=dict)
    interval: tuple[float, float] | None = None
    referred: bool = False

    @property
    def value(self) -> float | str:
        """As the `_pred` column has it."""
        return self.label.values[self.index] if self.rating is None else self.rating

    @property
    def word(self) -> str:
        return self.label.word_for(self)


@dataclass(frozen=True)
class Contrast:
    """The one number that an explanation accounts for: `weights` · raw scores + `constant`.

    Attributes:
        unit: "log-odds", "points", or a number's own unit.
        towards, against: what a higher and a lower score speak for, in a clinician's words.
    """

    weights: np.ndarray
    constant: float
    unit: str
    towards: str
    against: str

    def __call__(self, scores: np.ndarray) -> Any:
        return scores @ self.weights + self.constant


@dataclass(frozen=True)
class Label(ABC):
    """One thing that is predicted or, as a covariate, known. A *vote* is one reader's answer, as a number.

    Attributes:
        classes: those of a nominal label. Left open, they are taken from the training data.
        scale: lowest and highest rating of an ordinal label.
        title, words: the label, and each of its values, in a clinician's words.
        finding: the yes-or-no question asked of a target. It is one of the classes or, for a scale, the name of
            a mean rating above `cutoff`.
        points: what each value adds to the task's checklist score.
        order: values of an attribute, from the one that speaks least for the finding to the one that speaks most.
    """

    name: str
    _: KW_ONLY
    classes: tuple[str, ...] = ()
    scale: tuple[int, int] | None = None
    title: str = ""
    words: tuple[str, ...] = ()
    finding: str = ""
    cutoff: float | None = None
    points: tuple[int, ...] = ()
    order: tuple[str, ...] = ()

    key: ClassVar[str]  # of task.json, which marks a label of this kind
    ordinal: ClassVar[bool] = True  # whether its head gives one number, and not logits
    answer_noun: ClassVar[str]  # what one of its answers is called
    continuous: ClassVar[bool] = False  # whether its `values` are mere ranges, between which no answer is chosen
    tolerance: ClassVar[float] = 0.5  # between two votes that count as the same answer

    def __post_init__(self) -> None:
        for key, given in (("words", self.words), ("points", self.points)):
            if given and len(given) != len(self.values):
                raise UserError(f"{self.name}: {len(given)} {key} for {len(self.values)} values")
        if len(set(self.ranking)) < len(self.order):
            raise UserError(f"{self.name}: order names a value twice")

    @property
    @abstractmethod
    def values(self) -> tuple[str, ...]:
        """Each rating or class as a table spells it."""

    @property
    @abstractmethod
    def main_metrics(self) -> tuple[str, ...]:
        """Those by which a model of this target is judged first, the most telling one leading."""

    @property
    @abstractmethod
    def agreement_metrics(self) -> tuple[str, ...]:
        """Those that judge its answers as a whole, whatever the finding, the most telling one leading."""

    @abstractmethod
    def describe(self, vote: float) -> str:
        """A vote, a consensus or a prediction, short enough for a table."""

    @abstractmethod
    def parse(self, text: str) -> float:
        """The vote that a table's cell stands for."""

    @abstractmethod
    def consensus(self, votes: Votes) -> float:
        """One vote for several."""

    @abstractmethod
    def index(self, vote: float) -> int:
        """The position in `values` nearest to a vote or a prediction."""

    @abstractmethod
    def encode(self, votes: Votes) -> list[float]:
        """What the head should give for these votes, `width` numbers."""

    @abstractmethod
    def loss(self, scores: "Tensor", wanted: "Tensor", smoothing: float) -> "Tensor":
        """(B,) from the head's `scores` and encoded votes, both (B, width)."""

    @abstractmethod
    def fit(self, scores: np.ndarray, truth: np.ndarray) -> Calibration:
        """From rated cases' raw `scores` (n, width) and consensus (n,). With too few, the prior's."""

    @abstractmethod
    def estimate(self, scores: np.ndarray, calibration: Calibration) -> np.ndarray:
        """(n, any) calibrated numbers from raw `scores` (n, width), in the form in which an ensemble averages them."""

    @abstractmethod
    def columns(self, estimates: np.ndarray, calibration: Calibration) -> dict[str, Any]:
        """This label's columns of `predictions.csv`."""

    @abstractmethod
    def answer(self, row: Mapping[str, Any]) -> Answer:
        """One row of those columns."""

    @abstractmethod
    def known(self, encoded: Sequence[float]) -> Answer:
        """The readers' answer, from `encode`."""

    @abstractmethod
    def contrast(self, answer: Answer, calibration: Calibration, finding: str | None = None) -> Contrast:
        """What an explanation of `answer` accounts for."""

    @abstractmethod
    def score(self, estimate: np.ndarray, contrast: Contrast) -> float:
        """The value of `contrast` that one case's `estimate` stands for."""

    @abstractmethod
    def word_for(self, answer: Answer) -> str:
        """The answer in a clinician's words."""

    @property
    def width(self) -> int:
        return 1

    @property
    def caption(self) -> str:
        return self.title or self.name.replace("_", " ").capitalize()

    @property
    def question(self) -> str:
        """The finding, if the label poses a yes-or-no question."""
        return self.finding

    @property
    def question_word(self) -> str:
        return self.question

    @property
    def probability_names(self) -> tuple[str, ...]:
        return (self.finding,) if self.finding else ()

    @property
    def numbered(self) -> tuple[int, ...]:
        """The values as whole numbers, where tables number them. Papers average such classes like a scale."""
        return tuple(map(int, self.values)) if all(name.isdecimal() for name in self.values) else ()

    @property
    def ranking(self) -> list[int]:
        """`order` as positions in `values`."""
        return [self.index(self.parse(str(value))) for value in self.order]

    @property
    def direction(self) -> list[float]:
        """(width,): how a target's scores may move when its finding gets likelier."""
        return [1.0]

    @property
    def error_unit(self) -> str:
        return ""

    @property
    def calibration_metric(self) -> str:
        return self.finding_metric("ece") if self.question else "ece"

    def finding_metric(self, name: str) -> str:
        """The key of the finding's `auc`, `ece` or `brier`. Of several classes, the plain one is over them all."""
        return f"finding_{name}" if self.width > 2 else name

    def has_finding(self, truth: np.ndarray) -> np.ndarray:
        return truth > (np.inf if self.cutoff is None else self.cutoff)

    def word(self, index: int) -> str:
        return (self.words or self.values)[index]

    def spell(self, vote: float) -> float | str:
        """A vote as our tables hold it."""
        return vote

    def as_scores(self, votes: Votes) -> np.ndarray:
        """The raw scores of a head that is sure of these votes."""
        return np.array(self.encode(votes))

    def calibrate(self, scores: np.ndarray, truth: np.ndarray, target: bool) -> Calibration:
        """`fit` on the cases that are rated (`truth` is not NaN). A target also gets its threshold."""
        rated = ~np.isnan(truth)
        calibration = self.fit(np.asarray(scores, float)[rated], truth[rated])
        if not (target and self.question):
            return calibration
        share = float(self.has_finding(truth[rated]).mean()) if calibration.fitted else 0.5
        return replace(calibration, threshold=share)

    def truth_columns(self, votes: Sequence[Votes]) -> dict[str, Any]:
        """What is known of each case."""
        columns: dict[str, Any] = {"true": [self.spell(self.consensus(own)) if own else np.nan for own in votes]}
        if any(len(own) > 1 for own in votes):
            texts = [
                [f"{cell:g}" if isinstance(cell, float) else cell for cell in map(self.spell, own)] for own in votes
            ]
            columns["votes"] = ["|".join(map(str, own)) or np.nan for own in texts]
        return {self.column(part): values for part, values in columns.items()}

    def column(self, part: str) -> str:
        """This label's column `true`, `pred`, `votes`... in a predictions table."""
        return f"{self.name}_{part}"

    def probability_column(self, value: str) -> str:
        return self.column(f"prob_{value}")

    def _named(self, text: str) -> int | None:
        """The position of the value or word that `text` spells."""
        found = (index for names in (self.values, self.words) for index, name in enumerate(names) if _same(name, text))
        return next(found, None)

    def _probability_columns(self, probabilities: np.ndarray, calibration: Calibration) -> dict[str, Any]:
        names = self.probability_names
        columns: dict[str, Any] = {self.probability_column(name): probabilities[:, i] for i, name in enumerate(names)}
        if calibration.referral:
            chance, (low, high) = probabilities[:, names.index(self.question)], calibration.referral
            columns[self.column("decision")] = np.select([chance < low, chance >= high], [CLEAR, CALL], REFER)
        return columns

    def _answer(self, row: Mapping[str, Any], index: int, rating: float | None = None) -> Answer:
        chances = {name: float(row[self.probability_column(name)]) for name in self.probability_names}
        return Answer(self, index, rating, chances, referred=row.get(self.column("decision")) == REFER)


def _same(one: str, other: str) -> bool:
    return one == other or spelling(one) == spelling(other)
