import hashlib
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from scipy import ndimage

from dcmm_monai.cohorts import ChestXrayReader, link_duplicates, split_cohort
from dcmm_monai.cohorts.cohort import Case, Cohort
from dcmm_monai.cohorts.lookalikes import near_copies
from dcmm_monai.images.pixels import thumbnail
from dcmm_monai.images.regions import MaskFile
from dcmm_monai.task import Classes, Task

TASK = Task((Classes("label", classes=("NORMAL", "PNEUMONIA")),))


def clouds(count):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(count, 64, 64)), (0, 3, 3))
    return [Image.fromarray(np.clip(128 + 400 * image, 0, 255).astype(np.uint8)) for image in noise]


def test_altered_copies_are_found_among_more_images_than_one_leaf_holds():
    pictures = clouds(1200)
    copies = [
        ImageOps.mirror(pictures[0]),
        pictures[1].point(lambda value: 20 + 0.7 * value),
        pictures[2].rotate(3, Image.Resampling.BILINEAR),
        pictures[3].crop((2, 2, 62, 62)),
        ImageOps.flip(pictures[4]),
        pictures[5].rotate(180),
    ]
    pairs = near_copies(np.stack([thumbnail(picture) for picture in pictures + copies]))
    assert pairs.tolist() == [[index, 1200 + index] for index in range(6)]


def test_blank_thumbnails_are_no_evidence():
    assert not len(near_copies(np.zeros((20, 32, 32), np.uint8)))


def test_copies_share_a_group_and_conflicts_are_excluded_but_not_from_a_given_test():
    a, b, c, d = map(thumbnail, clouds(4))
    rows = {"a1": (a, 0, ""), "a2": (a, 0, ""), "b1": (b, 0, ""), "b2": (b[:, ::-1], 1, "")}
    rows |= {"c1": (c, 0, "train"), "c2": (c, 1, "test"), "d": (d, 0, "")}
    cases = [Case(name, name, Path(name), {"label": (vote,)}, split=split) for name, (_, vote, split) in rows.items()]
    thumbnails = {name: row[0] for name, row in rows.items()}
    fingerprints = {name: [image.tobytes().hex()] for name, image in thumbnails.items()}
    linked = link_duplicates(Cohort(TASK, tuple(cases)), fingerprints, thumbnails)
    assert {case.case_id: case.group for case in linked.cases} == {"a1": "a1", "a2": "a1", "c2": "c1", "d": ""}
    assert [exclusion.case_id for exclusion in linked.exclusions] == ["b1", "b2", "c1"]


def test_an_augmented_copy_without_its_original_is_excluded():
    a, b = map(thumbnail, clouds(2))
    thumbnails = {"original": a, "copy": a[::-1], "stray": b}
    cases = tuple(Case(name, "", Path(name), augmented=name != "original") for name in thumbnails)
    assert [case.case_id for case in link_duplicates(Cohort(TASK, cases), {}, thumbnails).cases] == ["original", "copy"]


def test_two_nodules_of_one_scan_do_not_conflict():
    cases = tuple(Case(n, "p", Path("scan"), {"label": (int(n),)}, (MaskFile(Path(n)),)) for n in "01")
    assert link_duplicates(Cohort(TASK, cases), {"0": ["scan"], "1": ["scan"]}, {}) == Cohort(TASK, cases)


def test_real_radiographs_of_different_children_are_not_chained(shared_data):
    cohort = ChestXrayReader().read(shared_data, TASK)
    fingerprints, thumbnails = {}, {}
    for case in cohort.cases:
        with Image.open(case.image) as picture:
            fingerprints[case.case_id] = [hashlib.sha256(picture.tobytes()).hexdigest()]
            thumbnails[case.case_id] = thumbnail(picture)
    split = split_cohort(link_duplicates(cohort, fingerprints, thumbnails), 0, 5, 0)
    assert (len(split.cases), len(split.part("test"))) == (5856, 624)
    assert "32 images are exact copies of another." in split.notes
    groups = defaultdict(set)
    for case in split.cases:
        if case.group:
            groups[case.group].add(case.patient_id)
    copied, alike = {"NORMAL2-IM-0095", "NORMAL2-IM-0096"}, {"person1565_bacteria", "person1637_bacteria"}
    assert list(groups.values()) == [copied, alike]
