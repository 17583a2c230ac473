"""Keeping copies of an image on one side of a split."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dcmm_monai.cohorts.cohort import Cohort
from dcmm_monai.cohorts.linking import families, joined, patient_key
from dcmm_monai.cohorts.splits import case_class


def link_duplicates(cohort: Cohort, fingerprints: Mapping[str, str], thumbnails: Mapping[str, np.ndarray]) -> Cohort:
    """The cohort with a `group` for patients who share an image, and without copies whose labels conflict."""
    cases = {case.case_id: case for case in cohort.cases}
    by_pixels = defaultdict(list)
    for case_id in sorted(cases):
        by_pixels[fingerprints.get(case_id) or (case_id,)].append(case_id)
    # Nodules that were cut from one scan share its pixels without being copies.
    pictures = [[i for i in ids if i in thumbnails or not cases[i].regions] for ids in by_pixels.values()]
    exact = [ids for ids in pictures if len(ids) > 1]
    near, certain = _near_copies([ids[0] for ids in pictures if ids and ids[0] in thumbnails], thumbnails)

    groups: dict[str, str] = {}
    strays: list[str] = []
    for family in families(cohort.cases, [*by_pixels.values(), *near]):
        if len(set(map(patient_key, family))) > 1:
            groups |= {case.case_id: family[0].case_id for case in family}
        if all(case.augmented for case in family):
            strays += (case.case_id for case in family)
    conflicts = [
        case_id
        for ids in joined([*exact, *certain])
        if len({case_class(cases[case_id], cohort) for case_id in ids} - {-1}) > 1
        for case_id in ids
    ]
    kept = {case_id for case_id in conflicts if cases[case_id].split == "test"}
    counted = {
        "images are exact copies of another": sum(len(ids) - 1 for ids in exact),
        "images are altered copies of another, or nearly alike": sum(len(ids) - 1 for ids in joined(near)),
        "cases of different patients are kept together in splits, as they share images": len(groups),
        "cases of the given test split were kept although a copy has another label": len(kept),
    }
    cohort = replace(
        cohort,
        cases=tuple(replace(case, group=groups.get(case.case_id, case.group)) for case in cohort.cases),
        notes=(*cohort.notes, *(f"{count} {what}." for what, count in counted.items() if count)),
    ).without(set(conflicts) - kept, "a copy of the image has another label")
    return cohort.without(strays, "an augmented copy whose original was not found, and could be on another side")


def _near_copies(ids: list[str], thumbnails: Mapping[str, np.ndarray]) -> tuple[list[list[str]], list[list[str]]]:
    """Pairs that are altered copies, and those of them that differ only as two encodings of one picture do."""
    if len(ids) < 2:
        return [], []
    from dcmm_monai.cohorts.lookalikes import near_copies, same_picture

    pairs = [[ids[a], ids[b]] for a, b in near_copies(np.stack([thumbnails[case_id] for case_id in ids]))]
    return pairs, [[a, b] for a, b in pairs if same_picture(thumbnails[a], thumbnails[b])]
