"""From a user's files to a checked and split cohort: all that happens before a first training step."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from dcmm_monai.cohorts import check_split, link_duplicates, split_cohort
from dcmm_monai.cohorts.cohort import Cohort
from dcmm_monai.cohorts.linking import patient_key
from dcmm_monai.cohorts.reader import FaultyTable, Reader
from dcmm_monai.cohorts.splits import for_rotation
from dcmm_monai.engines.hardware import Hardware
from dcmm_monai.engines.inheriting import same_outputs, unrated_attributes
from dcmm_monai.errors import Problems, UserError
from dcmm_monai.metrics.shortcuts import find_shortcuts
from dcmm_monai.runs.cache import SampleCache
from dcmm_monai.runs.folder import check_one_model
from dcmm_monai.runs.lineage import LINEAGE, UNCHECKED, Lineage
from dcmm_monai.runs.settings import RUNS, as_path
from dcmm_monai.task import Task
from dcmm_monai.transforms.pipelines import Preprocessing
from dcmm_monai.workflows.baselines import site_of

OTHER_NUMBERING = "If they are another hospital's patients, state that with --other_numbering true."
_NEARLY_ALL = 0.98


@dataclass(frozen=True)
class Split:
    """How patients are dealt to training, validation and test.

    Attributes:
        rotate: as in a cross-validation, the fold decides even where the data gives a split.
        parent: the run to be fine-tuned, whose patients never become test cases.
    """

    fold: int
    folds: int
    seed: int
    site_column: str | None = None
    rotate: bool = False
    parent: str | None = None
    other_numbering: bool = False


@dataclass(frozen=True)
class TrainingData:
    """A cohort with its prepared samples.

    Attributes:
        parent, ancestry: the run to be fine-tuned, if there is one, and what it learned from.
        unsplit: the cohort before its split and thinning, which is the same for every fold.
    """

    cohort: Cohort
    cache: SampleCache
    parent: Path | None
    ancestry: Lineage
    unsplit: Cohort

    @property
    def facts(self) -> dict[str, dict[str, Any]]:
        return {case_id: info.facts for case_id, info in self.cache.infos.items()}

    @property
    def shape(self) -> list[int]:
        """(C, H, W) of every sample."""
        return self.cache.infos[self.cohort.cases[0].case_id].facts["shape"]

    def shortcuts(self) -> dict[str, Any]:
        """Among the cases that a model learns from."""
        cases = [case for case in self.cohort.cases if case.split != "test"]
        return shortcuts_among(self.cohort.task, [(case, self.cache.infos[case.case_id]) for case in cases])


def shortcuts_among(task: Task, items: list[Any]) -> dict[str, Any]:
    """From cases and their `SampleInfo`. Copies of an image count as one patient."""
    rows = [
        {"case_id": case.case_id, "patient_id": case.group or patient_key(case), "truth": case.consensus(task.target)}
        | {"site": site_of(case), "device": info.facts.get("device", "")}
        | (
            dict(zip(("rows", "columns"), info.source_shapes[0], strict=True), bytes=info.facts["file_bytes"])
            if "file_bytes" in info.facts
            else {}
        )
        for case, info in items
    ]
    thumbnails = [own.reshape(-1, *own.shape[-2:])[0] for _, info in items if (own := info.thumbnail) is not None]
    table = pd.DataFrame(rows).astype({"truth": float})
    return find_shortcuts(task.target, table, thumbnails if len(thumbnails) == len(items) else None)


def existing(dataset_dir: Path | None) -> Path:
    if dataset_dir is None:
        raise UserError("--dataset_dir is missing: give the folder or table of the cases")
    if not dataset_dir.exists():
        raise UserError(f"{dataset_dir}: no such file or folder")
    return dataset_dir


def training_data(split: Split, thinning: Any = None, **sources: Any) -> TrainingData:
    """Read, prepare, link copies and split. Every problem with the data is raised in one error.

    `sources` are the arguments of `readable_data`.
    """
    data, problems = readable_data(split, **sources)
    problems.raise_if_any()
    return split_data(data, split, thinning)


def readable_data(
    split: Split,
    task: Task,
    dataset_dir: str | None,
    reader: Reader,
    preprocessing: Any,
    cache_dir: str | None = None,
    hardware: Hardware | None = None,
) -> tuple[TrainingData, Problems]:
    """The cases that can be prepared, and what is wrong with the data. The ranks of `hardware` share the work."""
    parent, ancestry = as_path(split.parent, "parent"), Lineage()
    if parent:
        check_one_model(parent)
        ancestry = Lineage.load(parent / LINEAGE)
    folder = as_path(cache_dir, "cache_dir") or RUNS.absolute() / "cache"
    cache, problems = SampleCache(folder, Preprocessing(preprocessing), task), Problems()
    reader.cache = folder
    try:
        cohort = reader.read(existing(as_path(dataset_dir, "dataset_dir")), task)
    except FaultyTable as error:
        cohort, problems = Cohort(task, tuple(error.cases)), error.problems
    if hardware and hardware.ranks > 1:  # without waiting for each other: a rank prepares what it then finds missing
        cache.fill(hardware.share(cohort.cases), cohort.task, Problems())
    cache.fill(cohort.cases, cohort.task, problems)
    cohort = cohort.without(
        (case.case_id for case in cohort.cases if case.case_id not in cache.infos), "cannot be read"
    )
    data = TrainingData(cohort, cache, parent, ancestry, cohort)
    for case in cohort.cases:
        if (shape := cache.infos[case.case_id].facts["shape"]) != data.shape:
            problems.add(case.origin, f"preprocessing gives it the shape {shape}, and the first case {data.shape}")
    return data, problems


def split_data(data: TrainingData, split: Split, thinning: Any) -> TrainingData:
    cohort, facts = data.cohort, data.facts
    fingerprints = {case_id: fact.get("fingerprints") or [fact["fingerprint"]] for case_id, fact in facts.items()}
    thumbnails = {case_id: each.thumbnail for case_id, each in data.cache.infos.items() if each.thumbnail is not None}
    seen, namesakes = data.ancestry.seen(cohort.cases, facts, cohort.register, split.other_numbering)
    shared = f"{len(namesakes):,} patients have the identifier of one of the parent run's, and are no test cases."
    notes = [f"{shared} {OTHER_NUMBERING}"] * bool(namesakes) + [UNCHECKED] * (not data.ancestry.complete)
    cohort = link_duplicates(
        _with_what_it_has_seen(replace(cohort, notes=(*cohort.notes, *notes)), facts), fingerprints, thumbnails
    )
    data = replace(data, unsplit=for_rotation(cohort) if split.rotate else cohort)
    try:
        cohort = split_cohort(data.unsplit, split.fold, split.folds, split.seed, seen, split.site_column)
    except UserError as error:
        raise UserError(" ".join([f"{error}.", *notes[: bool(namesakes)]]).removesuffix(".")) from None
    check_split(cohort)
    parent_task = Task.load(data.parent / "configs" / "task.json") if data.parent else None
    return replace(data, cohort=_with_learnable_attributes(thinning(cohort) if thinning else cohort, parent_task))


def _with_what_it_has_seen(cohort: Cohort, facts: dict[str, dict[str, Any]]) -> Cohort:
    """A matrix of another atlas could fit the input, and so could a colour photograph that is turned grey."""
    counts = tuple(sorted({fact["region_count"] for fact in facts.values() if "region_count" in fact}))
    colours = [fact["colour"] for fact in facts.values() if "colour" in fact]
    colour = (
        "all"
        if sum(colours) >= _NEARLY_ALL * len(colours)
        else "none"
        if colours.count(False) >= _NEARLY_ALL * len(colours)
        else "some"
    )
    use = replace(cohort.task.intended_use, region_counts=counts, colour=colour if colours else "")
    note = f"The matrices have {' or '.join(map(str, counts))} regions, so they cannot all follow one atlas."
    return replace(
        cohort, task=replace(cohort.task, intended_use=use), notes=cohort.notes + (note,) * (len(counts) > 1)
    )


def _with_learnable_attributes(cohort: Cohort, parent: Task | None) -> Cohort:
    """An attribute that nobody rated and no parent run knows could only be shown with made-up ratings."""
    unrated = unrated_attributes(cohort)
    if not unrated or (parent and same_outputs(parent.attributes, cohort.task.attributes)):
        return cohort
    kept = tuple(label for label in cohort.task.attributes if label not in unrated)
    note = f"No training case has a rating of {', '.join(label.name for label in unrated)}: left out of the model."
    return replace(cohort, task=replace(cohort.task, attributes=kept, checklist=""), notes=(*cohort.notes, note))
