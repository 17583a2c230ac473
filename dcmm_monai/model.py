"""`Model`, the one door to a trained model."""

import math
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from dcmm_monai.cohorts.cohort import Case, Cohort
from dcmm_monai.engines.memory import keep_freed_memory
from dcmm_monai.engines.predictor import Predictor, tabulate
from dcmm_monai.engines.scoring import Item, Scored
from dcmm_monai.engines.tables import Predictions
from dcmm_monai.errors import Problems, UserError
from dcmm_monai.explain import Explanation, explain
from dcmm_monai.images.marks import mark_at_pixel, read_marks
from dcmm_monai.images.memory import InMemory
from dcmm_monai.images.regions import MaskFile, Region, Sphere
from dcmm_monai.images.volume_files import open_volume
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.runs.folder import check_format
from dcmm_monai.runs.hub import HUB, download
from dcmm_monai.tables import header_key, is_missing, is_table
from dcmm_monai.task import Task
from dcmm_monai.transforms.samples import for_each_case

_CHUNK = 64


@dataclass(frozen=True)
class Nodule:
    """A place in a CT, marked in one way: by `mask`, `centre`, `pixel` or `marks`.

    Attributes:
        image: a volume's file, a DICOM series' folder, or a SimpleITK image.
        centre: in DICOM patient coordinates (LPS), mm.
        diameter: in mm, with `centre` or `pixel`. Without it the model finds the nodule's extent.
        mask, segment: a mask of any kind and, if it has several, the name or number of the nodule's segment.
        pixel: (slice, column, row). A DICOM slice goes by its Instance Number, and all else counts from 0.
        marks: a 3D Slicer markups file or a DICOM SR. If it has several marks, `segment` is the number of one.
    """

    image: Any
    centre: Sequence[float] | None = None
    diameter: float | None = None
    mask: Any = None
    segment: str | int = ""
    pixel: Sequence[float] | None = None
    marks: str | Path | None = None

    def regions(self, image: Any) -> list[Region]:
        """One for each nodule that it marks."""
        given = [name for name in ("mask", "centre", "pixel", "marks") if getattr(self, name) is not None]
        if len(given) != 1 or (self.diameter is not None and given[0] in ("mask", "marks")):
            raise UserError(
                "this model rates a nodule that you mark in one way: give a mask, a file of marks, or a centre or a "
                "pixel with or without a diameter"
            )
        if self.mask is not None:
            return [MaskFile(_source(self.mask, "the mask"), str(self.segment))]
        if self.marks is not None:
            marks = read_marks(Path(self.marks), open_volume(image))
            if self.segment and str(self.segment) not in map(str, range(1, len(marks) + 1)):
                raise UserError(f"{self.marks}: its marks are numbered 1 to {len(marks)}, and none {self.segment}")
            return [marks[int(self.segment) - 1]] if self.segment else [*marks]
        try:
            x, y, z = point = tuple(map(float, getattr(self, given[0])))
        except (TypeError, ValueError):
            point = (math.nan,)
        if not all(map(math.isfinite, point)):
            raise UserError(f"a {given[0]} is three numbers, and not {getattr(self, given[0])!r}")
        try:
            diameter = None if self.diameter is None else float(self.diameter)
        except (TypeError, ValueError):
            raise UserError(f"a diameter is one number of mm, and not {self.diameter!r}") from None
        if self.pixel is None:
            return [Sphere((x, y, z), diameter)]
        return [mark_at_pixel(open_volume(image), round(x), y, z, diameter)]


class Model:
    """A run, or the folds of a cross-validation as one."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle, names = bundle, check_format(bundle.root).get("members")
        self.folds = [Predictor.of(own) for own in (map(bundle.fold, names) if names else [bundle])]

    @classmethod
    def load(
        cls,
        source: str | Path,
        device: str = "auto",
        prototype_inference: bool = False,
        trust_remote_code: bool = False,
    ) -> "Model":
        """From a run's or a cross-validation's folder, or from "hf-hub:owner/name", optionally with "@revision".

        A config is a program. One from the hub may name only this package's classes, unless `trust_remote_code`.
        """
        folder = download(str(source), trust_remote_code) if str(source).startswith(HUB) else Path(source).expanduser()
        check_format(folder)
        overrides = {"device": device} | ({"prototype_inference": True} if prototype_inference else {})
        return cls(Bundle.open(folder, "inference", overrides=overrides))

    @property
    def task(self) -> Task:
        return self.folds[0].task

    @property
    def name(self) -> str:
        return self.bundle.metadata["name"]

    @property
    def demo(self) -> bool:
        """Whether it learned from generated images."""
        return self.folds[0].demo

    def predict(self, data: Any, insist: bool = False) -> pd.DataFrame:
        """A row of `predictions.csv` for each case. Any that cannot be read are raised as one `UserError`.

        Args:
            data: a file, a folder, a table's file, a DataFrame, or a list of what `explain` takes.
            insist: give a result also where the model finds no nodule, or another kind of picture. It is flagged.
        """
        problems = Problems()
        cohort = self.read(data)
        for exclusion in cohort.exclusions:
            problems.add(exclusion.case_id, exclusion.reason)
        predictions = self.tabulate(self.score(self.prepared(cohort.cases, problems)), insist)
        problems.raise_if_any()
        for note in cohort.notes:
            print(note)
        return predictions.cases if predictions else pd.DataFrame()

    def explain(
        self,
        case: Any,
        target: str | None = None,
        finding: str | None = None,
        covariates: Mapping[str, Any] | None = None,
        insist: bool = False,
    ) -> Explanation:
        """Why the model answers as it does for one case.

        Args:
            case: a path, an array, a PIL or SimpleITK image, a `Nodule`, or a list of one case's several pictures.
            target, finding: the target and the class that the score is about, if not the task's first and its finding.
            covariates: the clinical columns that the model learned with, by name.
        """
        if len(cases := self._cases(case, "the image")) > 1:
            raise UserError(f"{case.marks}: has {len(cases)} marks. Give the number of one as the segment.")
        votes = dict(cases[0].votes) | self._votes(covariates or {})
        return explain(self.folds, replace(cases[0], votes=votes), target, finding, insist)

    def read(self, data: Any) -> Cohort:
        """The cases of anything that `predict` takes."""
        if isinstance(data, pd.DataFrame):
            return self._read_frame(data)
        if isinstance(data, str | os.PathLike):
            if not (path := Path(data).expanduser()).exists():
                raise UserError(f"{path}: no such file or folder")
            if self.folds[0].input.marked and path.is_file() and not is_table(path) and path.suffix != ".txt":
                raise UserError(f"{path}: this model rates a nodule that you mark. Give a table of them, or a Nodule.")
            return self.bundle.reader.read_unlabelled(path, self.task)
        items = data if isinstance(data, list | tuple) else [data]
        cases = [case for number, item in enumerate(items, 1) for case in self._cases(item, f"image {number}")]
        if len({case.case_id for case in cases}) < len(cases):
            cases = [replace(case, case_id=f"{number}: {case.case_id}") for number, case in enumerate(cases, 1)]
        return Cohort(self.task, tuple(cases))

    def prepared(self, cases: Sequence[Case], problems: Problems) -> Iterator[Item]:
        """The readable cases with their samples, which are held for a few cases at a time, and never stored."""
        return for_each_case(cases, self.folds[0].prepare, problems, "Scoring")

    def score(self, items: Iterator[Item], wanted: Sequence[str] = ()) -> list[list[Scored]]:
        """What each fold makes of the cases."""
        scores: list[list[Scored]] = [[] for _ in self.folds]
        while chunk := list(islice(items, _CHUNK)):
            if len(chunk) == _CHUNK:
                keep_freed_memory()
            for fold, scored in zip(self.folds, scores, strict=True):
                scored += fold.score(chunk, wanted)
        return scores

    def tabulate(self, scores: Sequence[Sequence[Scored]], insist: bool = False) -> Predictions | None:
        return tabulate(self.folds, scores, insist=insist) if scores[0] else None

    def __repr__(self) -> str:
        folds = f", {len(self.folds)} folds" * (len(self.folds) > 1)
        return (
            f"<Model {self.name}{' (demo)' * self.demo}: {', '.join(label.name for label in self.task.targets)}{folds}>"
        )

    def _cases(self, item: Any, name: str) -> list[Case]:
        kind = self.folds[0].input
        if isinstance(item, Case):
            return [item]
        if isinstance(item, Nodule) and not kind.marked:
            raise UserError("this model reads the whole image, and takes no mask, centre or diameter")
        if isinstance(item, list | tuple) and not kind.together:
            raise UserError(f"a case of this model is one {self.task.case_noun}, and not {len(item)}")
        marked = item if isinstance(item, Nodule) else Nodule(item)
        images = tuple(map(partial(_source, name=name), item if isinstance(item, list | tuple) else [marked.image]))
        if not images or (not kind.marked and isinstance(images[0], Path) and images[0].is_dir()):
            raise UserError(
                f"{images[0] if images else name}: is no file, and a case of this model is a {self.task.case_noun}"
            )
        case_id = Path(images[0].absolute().name.removesuffix(".gz")).stem if isinstance(images[0], Path) else name
        case = Case(case_id, "", images if kind.together else images[0])
        if not kind.marked:
            return [case]
        regions = marked.regions(images[0])
        return [
            replace(case, case_id=case_id + f"_{n}" * (len(regions) > 1), regions=(own,))
            for n, own in enumerate(regions, 1)
        ]

    def _votes(self, covariates: Mapping[str, Any]) -> dict[str, tuple[float, ...]]:
        names = {
            header_key(self.task.columns.get(label.name, label.name)): label.name for label in self.task.covariates
        }
        labels = [self.task.label(names.get(header_key(key), key), self.task.covariates) for key in covariates]
        texts = ["" if value is None else str(value) for value in covariates.values()]
        return {
            label.name: (label.parse(text),) for label, text in zip(labels, texts, strict=True) if not is_missing(text)
        }

    def _read_frame(self, frame: pd.DataFrame) -> Cohort:
        """As a table in the working directory would be read."""
        with tempfile.TemporaryDirectory() as scratch:

            def absolute(cell: Any) -> Any:
                return str(Path(cell).absolute()) if isinstance(cell, str | os.PathLike) and str(cell).strip() else cell

            usual = {"image", "imagepath", "file", "filename", "filepath", "path", "mask"}
            own = (self.task.columns.get(name, name) for name in (*self.task.image_columns, "mask"))
            files = usual | set(map(header_key, own))
            paths = {name: frame[name].map(absolute) for name in frame if header_key(str(name)) in files}
            frame.assign(**paths).to_csv(table := Path(scratch, "DataFrame.csv"), index=False)
            return self.read(table)


def _source(value: Any, name: str) -> Any:
    if not isinstance(value, str | os.PathLike):
        return InMemory(value, name)
    if not (path := Path(value).expanduser()).exists():
        raise UserError(f"{path}: no such file or folder")
    return path
