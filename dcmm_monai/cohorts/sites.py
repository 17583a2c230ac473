"""Holding out whole sites, as the test of how a model fares at another hospital."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from dcmm_monai.cohorts.cohort import Case, Cohort
from dcmm_monai.cohorts.labels import whole
from dcmm_monai.cohorts.linking import patient_key
from dcmm_monai.errors import Problems, UserError
from dcmm_monai.tables import spelling


def site_folds(cohort: Cohort, column: str, folds: int) -> list[list[str]]:
    """Each fold's sites: one each, or with more sites than `folds`, groups with similar numbers of cases."""
    if not any(_site(case, column) for case in cohort.cases):
        raise UserError(f"the data has no column {column!r} that names each {cohort.task.case_noun}'s site")
    problems, firsts = Problems(), dict[str, Case]()
    for case in cohort.cases:
        if not (site := _site(case, column)):
            problems.add(case.origin or case.case_id, f"no {column} is given")
        elif (other := _site(first := firsts.setdefault(patient_key(case), case), column)) != site:
            places = f"{site!r} here and {other!r} in {first.origin or first.case_id}"
            problems.add(case.origin or case.case_id, f"patient {case.patient_id} is at two sites: {places}")
    problems.raise_if_any()
    sizes = Counter(_site(case, column) for case in cohort.cases)
    if len(sizes) < 2:
        raise UserError(f"{column} names only one site ({min(sizes)}), so none can be held out")
    groups: list[list[str]] = [[] for _ in range(min(folds, len(sizes)))]
    for site in sorted(sizes, key=lambda site: (-sizes[site], site)):
        min(groups, key=lambda group: sum(map(sizes.__getitem__, group))).append(site)
    return sorted(map(sorted, groups))


def with_sites_held_out(cohort: Cohort, column: str, fold: int, folds: int) -> Cohort:
    """The cohort with the cases of one fold's sites as its test cases."""
    groups = site_folds(cohort, column, folds)
    if fold >= len(groups):
        raise UserError(f"fold is {fold}, and the sites in {column} make {len(groups)} folds, numbered from 0")
    held = set(groups[fold])
    cases = tuple(replace(case, split="test" if _site(case, column) in held else "train") for case in cohort.cases)
    note = f"Whole sites are held out by {column}. The test cases are those of {', '.join(groups[fold])}."
    return replace(cohort, cases=cases, notes=(*cohort.notes, note))


def sites_of(cases: Iterable[Case], column: str) -> list[str]:
    return sorted({_site(case, column) for case in cases})


def _site(case: Case, column: str) -> str:
    return whole(spelling(case.cell(column)))
