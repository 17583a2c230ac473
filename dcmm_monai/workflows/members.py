"""The models behind a run's folder: its own, or the folds of a cross-validation as an ensemble."""

from collections.abc import Iterator, Sequence
from itertools import islice

from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.engines.evaluator import Item, Scored
from dcmm_monai.engines.memory import keep_freed_memory
from dcmm_monai.engines.predictor import Predictor
from dcmm_monai.errors import Problems
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.runs.folder import check_format
from dcmm_monai.transforms.samples import for_each_case


def load_members(bundle: Bundle) -> list[Predictor]:
    folds = check_format(bundle.root).get("members")
    return (
        [Predictor.of(Bundle(bundle.root / fold, bundle.config)) for fold in folds] if folds else [Predictor.of(bundle)]
    )


def prepared(members: Sequence[Predictor], cases: Sequence[Case], problems: Problems) -> Iterator[Item]:
    """The readable cases with their samples, which are held for a few cases at a time, and never stored."""
    return for_each_case(cases, members[0].prepare, problems, "Scoring")


def score_all(members: Sequence[Predictor], items: Iterator[Item]) -> list[list[Scored]]:
    """What each member makes of the cases."""
    keep_freed_memory()
    scores: list[list[Scored]] = [[] for _ in members]
    while chunk := list(islice(items, 64)):
        for member, scored in zip(members, scores, strict=True):
            scored += member.score(chunk)
    return scores
