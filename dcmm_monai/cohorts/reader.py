"""What a bundle's `cohort` is."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path

from dcmm_monai.cohorts.cohort import Case, Cohort
from dcmm_monai.errors import Problems, UserError
from dcmm_monai.task import Task


class FaultyTable(UserError):
    """A table's `problems`, with the `cases` whose files are there, so that their images can be checked too."""

    problems: Problems
    cases: list[Case]

    @classmethod
    def raise_if_any(cls, problems: Problems, cases: Iterable[Case]) -> None:
        if problems.messages:
            error = cls(str(problems))
            error.problems = problems
            error.cases = [case for case in cases if all(map(Path.exists, case.files))]
            raise error


class Reader(ABC):
    """Turns one data set's files into a Cohort. It opens tables and headers, but decodes no pixels.

    Attributes:
        cache: a folder in which it may keep an archive's headers, so that it reads again only the files that change.
    """

    cache: Path | None = None

    @abstractmethod
    def read(self, path: Path, task: Task) -> Cohort:
        """The labelled cases at `path` (a folder or a table), for training or evaluation.

        Raises one `UserError` that lists every problem by file and row.
        """

    @abstractmethod
    def read_unlabelled(self, path: Path, task: Task) -> Cohort:
        """Every case at `path` that can be scored, with or without labels, for inference."""

    @abstractmethod
    def write_demo(self, folder: Path, task: Task) -> None:
        """Generate a small cohort that `read` opens, whose labels follow from how its images are drawn."""
