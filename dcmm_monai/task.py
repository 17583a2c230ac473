"""What is predicted: a target and its attributes, each an ordinal scale or a set of classes."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from dcmm_monai.errors import UserError
from dcmm_monai.files import read_json, write_json
from dcmm_monai.tables import as_number, spelling


@dataclass(frozen=True)
class Label:
    """One thing that is predicted.

    A *vote* is one reader's answer: a number on the scale, or the index of a class.

    Attributes:
        scale: lowest and highest rating of an ordinal label.
        classes: the classes of a nominal label. With neither, the classes are taken from the training data.
        title: the label in a clinician's words.
        words: each value in a clinician's words.
        finding: the yes-or-no question asked of a target. It is one of the classes or, for a scale, the name of
            a mean rating above `cutoff`.
        points: what each value adds to the task's checklist score.
    """

    name: str
    scale: tuple[int, int] | None = None
    classes: tuple[str, ...] = ()
    title: str = ""
    words: tuple[str, ...] = ()
    finding: str = ""
    cutoff: float | None = None
    points: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if self.scale and (self.classes or self.scale[0] >= self.scale[1]):
            raise UserError(f"{self.name}: give either classes or a scale from a lower to a higher rating")
        if len(set(map(spelling, self.classes))) < len(self.classes):
            raise UserError(f"{self.name}: a class is named twice in {list(self.classes)}")
        for key, given in (("words", self.words), ("points", self.points)):
            if given and len(given) != len(self.values):
                raise UserError(f"{self.name}: {len(given)} {key} for {len(self.values)} values")
        if self.ordinal and bool(self.finding) != (self.cutoff is not None):
            raise UserError(f"{self.name}: on a scale, finding and cutoff go together")
        if self.finding and self.classes and self.finding not in self.classes:
            raise UserError(f"{self.name}: the finding {self.finding!r} is not one of {list(self.classes)}")

    @property
    def ordinal(self) -> bool:
        return self.scale is not None

    @property
    def values(self) -> tuple[str, ...]:
        """Each rating or class as a table spells it."""
        return tuple(map(str, range(self.scale[0], self.scale[1] + 1))) if self.scale else self.classes

    @property
    def caption(self) -> str:
        return self.title or self.name.replace("_", " ").capitalize()

    @property
    def class_numbers(self) -> tuple[int, ...]:
        """The classes as numbers, where tables number them. Papers average these as if they were a scale."""
        return tuple(map(int, self.classes)) if all(name.isdecimal() for name in self.classes) else ()

    def word(self, index: int) -> str:
        return (self.words or self.values)[index]

    def parse(self, text: str) -> float:
        """The vote that a table's cell stands for."""
        typed = spelling(text)
        for names in (self.values, self.words):
            for index, name in enumerate(names):
                if typed == spelling(name):
                    return float(index + self.scale[0] if self.scale else index)
        number = as_number(typed)
        if self.scale is None:
            for index, name in enumerate(self.classes):
                if number == as_number(name):
                    return float(index)
            raise UserError(f"{self.name} is {text!r}, which is not one of {', '.join(self.classes)}")
        if not self.scale[0] <= number <= self.scale[1]:
            raise UserError(f"{self.name} is {text!r}, which is not on its scale of {self.scale[0]} to {self.scale[1]}")
        return number

    def consensus(self, votes: Sequence[float]) -> float:
        """The mean rating, or the index of the class with most votes (of tied classes, the last)."""
        return sum(votes) / len(votes) if self.ordinal else max(votes, key=lambda vote: (votes.count(vote), vote))

    def index(self, vote: float) -> int:
        """The position in `values` nearest to a vote or a prediction. Halves round to even."""
        if self.scale is None:
            return int(vote)
        return min(max(round(vote), self.scale[0]), self.scale[1]) - self.scale[0]

    def column(self, part: str) -> str:
        """This label's column `true`, `pred`, `votes`... in a predictions table."""
        return f"{self.name}_{part}"

    def probability_column(self, value: str) -> str:
        return self.column(f"prob_{value}")


@dataclass(frozen=True)
class IntendedUse:
    """The inputs that a model is meant for. An empty field rules nothing out. Training sets `region_counts`."""

    summary: str = ""
    modalities: tuple[str, ...] = ()
    body_parts: tuple[str, ...] = ()
    ages: tuple[float, float] | None = None
    slice_thickness_mm: tuple[float, float] | None = None
    region_counts: tuple[int, ...] = ()


@dataclass(frozen=True)
class Task:
    """The content of a bundle's `configs/task.json`.

    Attributes:
        reference_standard: where the target's labels come from, such as "biopsy".
        reference_is_outcome: whether that is a real outcome, and not someone's reading of the image.
        case_noun: what one case is called.
        checklist: the name of the score to which the attributes' points add up.
        columns: the user's own header for a column that we would otherwise look up by its name.
        one_image_per_patient: the user's statement that stands in for missing patient identifiers.
    """

    target: Label
    attributes: tuple[Label, ...] = ()
    reference_standard: str = "not stated"
    reference_is_outcome: bool = False
    intended_use: IntendedUse = IntendedUse()
    case_noun: str = "image"
    checklist: str = ""
    columns: dict[str, str] = field(default_factory=dict)
    one_image_per_patient: bool = False

    def __post_init__(self) -> None:
        names = [label.name for label in self.labels]
        if len(set(names)) < len(names):
            raise UserError(f"a label is named twice in {names}")

    @property
    def labels(self) -> tuple[Label, ...]:
        """The target, then the attributes: the order of every network's outputs."""
        return (self.target, *self.attributes)

    @property
    def heads(self) -> dict[str, list[Any]]:
        """The arguments that give a network this task's outputs."""
        return {
            "num_values": [len(label.values) for label in self.labels],
            "ordinal": [label.ordinal for label in self.labels],
        }

    def with_classes_as_scales(self) -> "Task":
        """Numbered classes of attributes as scales, as the HierViT paper has them."""
        attributes = (
            replace(label, classes=(), scale=(min(numbers), max(numbers)))
            if (numbers := label.class_numbers)
            else label
            for label in self.attributes
        )
        return replace(self, attributes=tuple(attributes))

    @classmethod
    def load(cls, path: Path) -> "Task":
        content = read_json(path)
        try:
            parts = {
                "target": Label(**_with_tuples(content["target"])),
                "attributes": tuple(Label(**_with_tuples(label)) for label in content.get("attributes", ())),
                "intended_use": IntendedUse(**_with_tuples(content.get("intended_use", {}))),
            }
            return cls(**content | parts)
        except (AttributeError, IndexError, KeyError, TypeError, UserError) as error:
            raise UserError(f"{path}: not a valid task ({error})") from error

    def save(self, path: Path) -> None:
        write_json(
            path, asdict(self, dict_factory=lambda items: {k: v for k, v in items if v not in (None, "", (), {})})
        )


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}
