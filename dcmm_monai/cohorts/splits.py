"""Dividing a cohort into training, validation and test patients."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from dcmm_monai.cohorts.cohort import SPLITS, Case, Cohort
from dcmm_monai.cohorts.labels import NO_PATIENTS
from dcmm_monai.cohorts.learnable import absent_classes, check_learnable, class_of
from dcmm_monai.cohorts.linking import families, patient_key
from dcmm_monai.cohorts.sites import site_folds, with_sites_held_out
from dcmm_monai.errors import Problems, UserError
from dcmm_monai.tables import spelling
from dcmm_monai.task import Label

VALIDATION_SHARE = 0.1


@dataclass
class _Family:
    """Cases that go to one side together.

    Attributes:
        classes: each label and value that they have, of the targets and of the covariates with classes.
        stratum: a number for the rarest class of a target among them.
    """

    cases: list[Case]
    classes: set[tuple[str, int]]
    stratum: int
    seen: bool
    split: str


def split_cohort(
    cohort: Cohort,
    fold: int,
    folds: int,
    seed: int,
    seen_patients: Collection[str] = (),
    site_column: str | None = None,
) -> Cohort:
    """The cohort with every case in train, val or test, keeping what splits the data gives.

    Args:
        seen_patients: those that a parent run was trained on. An empty one stands for every case without a patient.
        site_column: make the folds of whole sites, named in this column. It implies `for_rotation`.
    """
    if folds < 2 or not 0 <= fold < folds:
        raise UserError(f"fold is {fold} and folds is {folds}: there must be 2 or more folds, numbered from 0")
    if not 0 <= seed < 2**32:
        raise UserError(f"the seed of the split is {seed}, which is not between 0 and 2**32 - 1")
    if not cohort.register:
        if unknown := sum(not case.patient_id for case in cohort.cases):
            raise UserError(f"No patient is known for {unknown:,} of {len(cohort.cases):,} cases. {NO_PATIENTS}")
        check_patients(cohort.cases)
    if site_column:
        cohort = with_sites_held_out(for_rotation(cohort), site_column, fold, folds)
    seen = set(map(spelling, seen_patients))
    cohort = _without_leaks(cohort, seen)
    found = _families(cohort, seen)
    notes = []
    if not any(family.split == "test" for family in found):
        notes += _draw_test(found, fold, folds, seed)
    elif not site_column:
        notes.append("The test cases are those that the data names, whatever the fold.")
    for family in found:
        family.split = family.split or "train"
    if not any(family.split == "val" for family in found):
        targets = [label.name for label in cohort.task.targets]
        _draw_validation([family for family in found if family.split == "train"], seed, targets)
    if count := sum(len(family.cases) for family in found if family.seen and family.split == "val"):
        notes.append(f"The parent run was trained on the patients of {count} validation cases, which flatters them.")
    sides = {case.case_id: family.split for family in found for case in family.cases}
    cohort = replace(cohort, cases=tuple(replace(case, split=sides[case.case_id]) for case in cohort.cases))
    if not cohort.part("train"):
        raise UserError("no training cases are left: the data puts every patient in val or test")
    check_split(cohort)
    check_learnable(cohort)
    return replace(cohort, notes=(*cohort.notes, *notes, *absent_classes(cohort)))


def count_folds(cohort: Cohort, folds: int, site_column: str | None = None) -> int:
    """How many folds `split_cohort` makes: `folds`, or as many as there are sites if those are fewer."""
    return len(site_folds(for_rotation(cohort), site_column, folds)) if site_column and folds > 1 else folds


def for_rotation(cohort: Cohort) -> Cohort:
    """The cohort without the splits that the data gives. Its test cases stay out, to serve as a final test."""
    notes: tuple[str, ...] = ()
    if test := cohort.part("test"):
        related = (case for cases in families(cohort.cases) if any(c.split == "test" for c in cases) for case in cases)
        cohort = cohort.without((case.case_id for case in test), "kept back: in the data's own test split")
        cohort = cohort.without((case.case_id for case in related), "shares a patient or an image with a test case")
        notes = (f"The {len(test):,} cases of the data's own test split are in no fold, and were not scored.",)
    if not cohort.cases:
        raise UserError("the data puts every patient in its test split, which leaves none to cross-validate on")
    return replace(cohort, cases=tuple(replace(case, split="") for case in cohort.cases), notes=cohort.notes + notes)


def check_split(cohort: Cohort) -> None:
    """Raise if a patient, or copies of one image, are on two sides."""
    check_patients(cohort.cases)
    _check_together([(f"copies in the group {case.group} are", case) for case in cohort.cases if case.group])


def check_patients(cases: Sequence[Case]) -> None:
    """Raise if a patient is on two sides."""
    names = {patient_key(case): case.patient_id for case in cases}
    _check_together([(f"patient {names[patient_key(case)]} is", case) for case in cases if case.patient_id])


def _check_together(members: Sequence[tuple[str, Case]]) -> None:
    sides: dict[str, dict[str, str]] = defaultdict(dict)
    for who, case in members:
        if case.split:
            sides[who].setdefault(case.split, case.origin or case.case_id)
    problems = Problems()
    for who, places in sides.items():
        if len(places) > 1:
            listed = " and ".join(f"{split} ({where})" for split, where in places.items())
            problems.add("", f"{who} on two sides of the split: {listed}")
    problems.raise_if_any()


def _any_seen(cases: Sequence[Case], seen: set[str]) -> bool:
    return any(spelling(case.patient_id) in seen for case in cases)


def _without_leaks(cohort: Cohort, seen: set[str]) -> Cohort:
    """Where given splits overlap, training gives way to validation, and both to the test."""
    leaks = defaultdict(list)
    for cases in families(cohort.cases):
        side = max((case.split for case in cases), key=("", *SPLITS).index)
        trained_on = _any_seen(cases, seen)
        for case in cases:
            if side == "test" and trained_on and case.split in ("", "test"):
                leaks["a test case of a patient on whom the parent run was trained"].append(case.case_id)
            elif case.split != side and (case.split or side == "test"):
                name = "test" if side == "test" else "validation"
                leaks[f"shares a patient or an image with a {name} case"].append(case.case_id)
    had_test = cohort.part("test")
    for reason, case_ids in leaks.items():
        cohort = cohort.without(case_ids, reason)
    if had_test and not cohort.part("test"):
        raise UserError("the parent run was trained on every patient of the given test split")
    return cohort


def _families(cohort: Cohort, seen: set[str]) -> list[_Family]:
    targets, nominal = cohort.task.targets, [label for label in cohort.task.covariates if label.classes]

    def classes(cases: Sequence[Case], labels: Sequence[Label]) -> list[tuple[str, int]]:
        return [(x.name, index) for case in cases for x in labels if (index := class_of(case, x)) >= 0]

    counts = Counter(classes(cohort.cases, targets))
    ranks = {name: rank for rank, name in enumerate(sorted(counts, key=lambda name: (counts[name], name)))}
    return [
        _Family(
            cases,
            classes=set(classes(cases, [*targets, *nominal])),
            stratum=min(map(ranks.__getitem__, classes(cases, targets)), default=-1),
            seen=_any_seen(cases, seen),
            split=max(case.split for case in cases),
        )
        for cases in families(cohort.cases)
    ]


def case_class(case: Case, cohort: Cohort) -> int:
    """Of the first target."""
    return class_of(case, cohort.task.target)


def _draw_test(found: Sequence[_Family], fold: int, folds: int, seed: int) -> list[str]:
    free = [family for family in found if not family.split]
    pool = free if len(free) >= folds else [family for family in found if family.split != "val"]
    if len(pool) < folds:
        raise UserError(
            f"{len(pool)} patients are too few for {folds} folds (patients who share an image count as one)"
        )
    drawn = _fold(pool, fold, folds, seed)
    if all(family.seen for family in drawn):
        raise UserError(f"the parent run was trained on every patient of fold {fold}; use its fold, or new patients")
    for family in drawn:
        family.split = "train" if family.seen else "test"
    notes = [] if pool is free else ["The data names no test cases, so they were drawn from its training cases."]
    if count := sum(len(family.cases) for family in drawn if family.seen):
        notes.append(f"{count} cases of the test fold went to training: the parent run was trained on their patients.")
    return notes


def _draw_validation(training: Sequence[_Family], seed: int, targets: Collection[str]) -> None:
    if len(training) < 2:
        raise UserError(f"training and validation need at least 2 patients, and the split leaves {len(training)}")
    sizes = Counter(family.stratum for family in training)
    spare = [family for family in training if sizes[family.stratum] > 1] or training
    pool = [family for family in spare if not family.seen] or spare
    parts = min(len(pool), max(2, round(len(pool) / (VALIDATION_SHARE * len(training)))))
    drawn = _fold(pool, 0, parts, seed) if parts > 1 else list(pool)
    total = Counter(name for family in training for name in family.classes)
    left = total.copy()

    def validate(family: _Family) -> None:
        family.split = "val"
        left.subtract(family.classes)

    def spared(family: _Family) -> bool:
        return family.split == "train" and all(left[name] > 1 for name in family.classes)

    for family in filter(spared, drawn):
        validate(family)
    # A threshold and a checkpoint can only be chosen on classes that are there.
    for name in sorted(name for name, count in total.items() if count > 2 and name[0] in targets):
        if left[name] == total[name] and (able := [f for f in pool if name in f.classes and spared(f)]):
            validate(able[-1])
    if all(family.split == "train" for family in training):
        validate(next(filter(spared, pool), drawn[0]))


def _fold(pool: Sequence[_Family], fold: int, folds: int, seed: int) -> list[_Family]:
    from sklearn.model_selection import StratifiedKFold

    strata = [family.stratum for family in pool]
    if max(Counter(strata).values()) < folds:
        strata = [0] * len(pool)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Small classes get a note of our own.
        parts = list(StratifiedKFold(folds, shuffle=True, random_state=seed).split(strata, strata))
    return [pool[index] for index in parts[fold][1]]
