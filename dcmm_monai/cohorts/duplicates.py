"""Keeping copies of an image on one side of a split."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from dcmm_monai.cohorts.cohort import Cohort
from dcmm_monai.cohorts.learnable import class_of
from dcmm_monai.cohorts.linking import families, joined, patient_key


def link_duplicates(
    cohort: Cohort, fingerprints: Mapping[str, Sequence[str]], thumbnails: Mapping[str, np.ndarray]
) -> Cohort:
    """The cohort with a `group` for patients who share an image, and without copies whose labels conflict.

    Args:
        fingerprints, thumbnails: of each of a case's P pictures; the thumbnails as (P, H, W), or (H, W) for one.
    """
    cases = {case.case_id: case for case in cohort.cases}
    by_pixels, wholes, shown = defaultdict(list), defaultdict(list), dict[str, np.ndarray]()
    for case_id in sorted(cases):
        prints = fingerprints.get(case_id) or [f"\n{case_id}"]
        for fingerprint in dict.fromkeys(prints):
            by_pixels[fingerprint].append(case_id)
        if (own := thumbnails.get(case_id)) is not None:
            shown |= dict(zip(prints, own.reshape(-1, *own.shape[-2:]), strict=True))
        # Nodules that were cut from one scan share its pixels without being copies.
        if own is not None or not cases[case_id].regions:
            wholes[frozenset(prints)].append(case_id)
    pictured = {case_id for ids in wholes.values() for case_id in ids}
    exact = [copies for ids in by_pixels.values() if len(copies := list(filter(pictured.__contains__, ids))) > 1]
    alike, certain = _near_copies(shown)
    near = [[by_pixels[a][0], by_pixels[b][0]] for a, b in alike]
    # Cases of several pictures can share one, such as a photograph of two lesions, and rightly differ.
    same = [[wholes[key][0] for key in keys] for pair in certain if all(map(wholes.get, keys := _alone(pair)))]

    groups: dict[str, str] = {}
    strays: list[str] = []
    for family in families(cohort.cases, [*by_pixels.values(), *near]):
        if len(set(map(patient_key, family))) > 1:
            groups |= {case.case_id: family[0].case_id for case in family}
        if all(case.augmented for case in family):
            strays += (case.case_id for case in family)
    conflicts = [
        case_id
        for ids in joined([*(ids for ids in wholes.values() if len(ids) > 1), *same])
        if any(len({class_of(cases[i], label) for i in ids} - {-1}) > 1 for label in cohort.task.targets)
        for case_id in ids
    ]
    kept = {case_id for case_id in conflicts if cases[case_id].split == "test"}
    counted = {
        "images are exact copies of another": sum(len(ids) - 1 for ids in exact),
        "images are altered copies of another, or nearly alike": sum(len(ids) - 1 for ids in joined(alike)),
        "cases of different patients are kept together in splits, as they share images": len(groups),
        "cases of the given test split were kept although a copy has another label": len(kept),
    }
    cohort = replace(
        cohort,
        cases=tuple(replace(case, group=groups.get(case.case_id, case.group)) for case in cohort.cases),
        notes=(*cohort.notes, *(f"{count} {what}." for what, count in counted.items() if count)),
    ).without(set(conflicts) - kept, "a copy of the image has another label")
    return cohort.without(strays, "an augmented copy whose original was not found, and could be on another side")


def _alone(fingerprints: Sequence[str]) -> list[frozenset[str]]:
    return [frozenset([fingerprint]) for fingerprint in fingerprints]


def _near_copies(thumbnails: Mapping[str, np.ndarray]) -> tuple[list[list[str]], list[list[str]]]:
    """Pairs that are altered copies, and those of them that differ only as two encodings of one picture do."""
    if len(ids := list(thumbnails)) < 2:
        return [], []
    from dcmm_monai.cohorts.lookalikes import near_copies, same_picture

    pairs = [[ids[a], ids[b]] for a, b in near_copies(np.stack(list(thumbnails.values())))]
    return pairs, [[a, b] for a, b in pairs if same_picture(thumbnails[a], thumbnails[b])]
