"""The one form that every data set takes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from dcmm_monai.images.regions import Region
from dcmm_monai.tables import header_key
from dcmm_monai.task import Label, Task

SPLITS = ("train", "val", "test")
MIXED = "differs between rows"  # the subgroup of a case whose rows give several values


@dataclass(frozen=True)
class Case:
    """What a clinician decides on: a nodule, otherwise an image or several.

    Attributes:
        patient_id: empty where the data does not say.
        image: a file, the files of one DICOM series, or a case's several pictures.
        votes: for each label that anyone rated, every reader's vote (see `Label`); of a covariate, its value.
        regions: each reader's marking of the lesion.
        subgroups: further columns by which results can be broken down.
        split: train, val or test, where the data or `split_cohort` has said so.
        group: shared by patients who must stay on one side of a split because their images are copies.
        origin: the file and row that the case comes from, for messages.
        augmented: whether the publisher made it from another case's image.
        cells: its row of the table, for `cell`. They can identify the patient, so they are never written out.
    """

    case_id: str
    patient_id: str
    image: Path | tuple[Path, ...]
    votes: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    regions: tuple[Region, ...] = ()
    subgroups: Mapping[str, str] = field(default_factory=dict)
    split: str = ""
    group: str = ""
    origin: str = ""
    augmented: bool = False
    cells: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)

    @property
    def files(self) -> tuple[Path, ...]:
        return self.image if isinstance(self.image, tuple) else (self.image,)

    def cell(self, column: str) -> str:
        """Its value in any column of its table, or in a subgroup; empty where it has none."""
        subgroups = {header_key(name): value for name, value in self.subgroups.items() if value != MIXED}
        return self.cells.get(header_key(column)) or subgroups.get(header_key(column), "")

    def consensus(self, label: Label) -> float | None:
        votes = self.votes.get(label.name)
        return label.consensus(votes) if votes else None

    def inputs(self) -> dict[str, Any]:
        """What a bundle's `preprocessing` starts from."""
        return {"image": self.image, "regions": self.regions}


@dataclass(frozen=True)
class Exclusion:
    """A case that was found and left out. Cases that are left out alike share one `reason`."""

    case_id: str
    reason: str


@dataclass(frozen=True)
class Cohort:
    """Cases, and the account of how they were arrived at.

    Attributes:
        task: the task that was asked for, with any classes that it left open filled in from the data.
        notes: quirks that were handled, each a sentence with a count.
        register: the public collection that issued the patient identifiers; empty for a user's own.
        demo: whether the cases are generated.
    """

    task: Task
    cases: tuple[Case, ...]
    exclusions: tuple[Exclusion, ...] = ()
    notes: tuple[str, ...] = ()
    register: str = ""
    demo: bool = False

    @property
    def unrated(self) -> list[str]:
        """The ids of the cases that have none of the targets."""
        return [c.case_id for c in self.cases if not any(label.name in c.votes for label in self.task.targets)]

    def part(self, split: str) -> tuple[Case, ...]:
        return tuple(case for case in self.cases if case.split == split)

    def without(self, case_ids: Iterable[str], reason: str) -> "Cohort":
        left_out = set(case_ids)
        return replace(
            self,
            cases=tuple(case for case in self.cases if case.case_id not in left_out),
            exclusions=self.exclusions
            + tuple(Exclusion(c.case_id, reason) for c in self.cases if c.case_id in left_out),
        )
