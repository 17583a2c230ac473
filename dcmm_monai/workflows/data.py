"""From a user's files to a checked and split cohort: all that happens before a first training step."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dcmm_monai.cohorts import check_split, link_duplicates, split_cohort
from dcmm_monai.cohorts.cohort import Cohort
from dcmm_monai.cohorts.reader import FaultyTable
from dcmm_monai.cohorts.splits import for_rotation
from dcmm_monai.engines.hardware import Hardware
from dcmm_monai.engines.inheriting import same_outputs, unrated_attributes
from dcmm_monai.errors import Problems, UserError
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.runs.cache import SampleCache
from dcmm_monai.runs.folder import check_one_model
from dcmm_monai.runs.lineage import Lineage
from dcmm_monai.runs.settings import Settings
from dcmm_monai.task import Task


@dataclass(frozen=True)
class TrainingData:
    """A cohort with its prepared samples.

    Attributes:
        ancestry: what the parent run, if there is one, learned from.
        unsplit: the cohort before its split and thinning, which is the same for every fold.
    """

    cohort: Cohort
    cache: SampleCache
    ancestry: Lineage
    unsplit: Cohort

    @property
    def facts(self) -> dict[str, dict[str, Any]]:
        return {case_id: layout.facts for case_id, layout in self.cache.layouts.items()}

    @property
    def shape(self) -> list[int]:
        """(C, H, W) of every sample."""
        return self.cache.layouts[self.cohort.cases[0].case_id].facts["shape"]


def existing(dataset_dir: Path | None) -> Path:
    if dataset_dir is None:
        raise UserError("--dataset_dir is missing: give the folder or table of the cases")
    if not dataset_dir.exists():
        raise UserError(f"{dataset_dir}: no such file or folder")
    return dataset_dir


def is_demo(settings: Settings) -> bool:
    """Whether the model will have learned from generated images, itself or through its parent."""
    return not settings.dataset_dir or bool(settings.parent and check_one_model(settings.parent)["demo"])


def training_data(
    bundle: Bundle, settings: Settings, demo: bool = False, rotating: bool = False, hardware: Hardware | None = None
) -> TrainingData:
    """Read, prepare, link copies and split. Every problem with the data is raised in one error.

    With `rotating`, as in a cross-validation, the fold decides the split even where the data gives one.
    The ranks of `hardware` share the cache, and each prepares a part of the cases.
    """
    data, problems = readable_data(bundle, settings, demo, hardware)
    problems.raise_if_any()
    return split_data(data, bundle, settings, rotating)


def readable_data(
    bundle: Bundle, settings: Settings, demo: bool = False, hardware: Hardware | None = None
) -> tuple[TrainingData, Problems]:
    """The cases that can be prepared, and what is wrong with the data."""
    ancestry = Lineage()
    if settings.parent:
        check_one_model(settings.parent)
        ancestry = Lineage.load(settings.parent / "lineage.json")
    cache, problems = SampleCache(settings.cache_dir, bundle), Problems()
    try:
        cohort = replace(bundle.build("cohort").read(existing(settings.dataset_dir), bundle.task), demo=demo)
    except FaultyTable as error:
        cohort, problems = Cohort(bundle.task, tuple(error.cases)), error.problems
    if hardware and hardware.ranks > 1:  # without waiting for each other: a rank prepares what it then finds missing
        cache.fill(hardware.share(cohort.cases), cohort.task, Problems())
    cache.fill(cohort.cases, cohort.task, problems)
    unreadable = (case.case_id for case in cohort.cases if case.case_id not in cache.layouts)
    cohort = cohort.without(unreadable, "cannot be read")
    data = TrainingData(cohort, cache, ancestry, cohort)
    facts = data.facts
    for case in cohort.cases:
        if (shape := facts[case.case_id]["shape"]) != data.shape:
            problems.add(case.origin, f"preprocessing gives it the shape {shape}, and the first case {data.shape}")
    return data, problems


def split_data(data: TrainingData, bundle: Bundle, settings: Settings, rotating: bool = False) -> TrainingData:
    cohort, cache, facts = data.cohort, data.cache, data.facts
    fingerprints = {case_id: fact["fingerprint"] for case_id, fact in facts.items()}
    thumbnails = {case_id: each.thumbnail for case_id, each in cache.layouts.items() if each.thumbnail is not None}
    seen, _ = data.ancestry.seen(cohort.cases, facts, cohort.register)
    cohort = link_duplicates(_with_region_counts(cohort, facts), fingerprints, thumbnails)
    cohort = for_rotation(cohort) if rotating else cohort
    data = replace(data, unsplit=cohort)
    cohort = split_cohort(cohort, settings.fold, settings.folds, settings.split_seed, seen)
    check_split(cohort)
    if thinning := bundle.build("thinning"):
        cohort = thinning(cohort)
    parent_task = Task.load(settings.parent / "configs" / "task.json") if settings.parent else None
    return replace(data, cohort=_with_learnable_attributes(cohort, parent_task))


def _with_region_counts(cohort: Cohort, facts: dict[str, dict[str, Any]]) -> Cohort:
    """A matrix of another atlas would fit the padded input, with each connection in another's place."""
    counts = tuple(sorted({fact["region_count"] for fact in facts.values() if "region_count" in fact}))
    task = replace(cohort.task, intended_use=replace(cohort.task.intended_use, region_counts=counts))
    note = f"The matrices have {' or '.join(map(str, counts))} regions, so they cannot all follow one atlas."
    return replace(cohort, task=task, notes=cohort.notes + (note,) * (len(counts) > 1))


def _with_learnable_attributes(cohort: Cohort, parent: Task | None) -> Cohort:
    """An attribute that nobody rated and no parent run knows could only be shown with made-up ratings."""
    unrated = unrated_attributes(cohort)
    if not unrated or (parent and same_outputs(parent.attributes, cohort.task.attributes)):
        return cohort
    kept = tuple(label for label in cohort.task.attributes if label not in unrated)
    note = f"No training case has a rating of {', '.join(label.name for label in unrated)}: left out of the model."
    return replace(cohort, task=replace(cohort.task, attributes=kept, checklist=""), notes=(*cohort.notes, note))
