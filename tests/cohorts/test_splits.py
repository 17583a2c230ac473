from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dcmm_monai.cohorts import check_split, count_folds, describe, split_cohort
from dcmm_monai.cohorts.cohort import Case, Cohort
from dcmm_monai.errors import UserError
from dcmm_monai.runs.lineage import Lineage, Source
from dcmm_monai.task import Classes, Scale, Task

TASK = Task((Classes("label", classes=("a", "b", "c")),))


def case(name, patient, vote=0, **fields):
    return Case(str(name), f"p{patient}", Path("x"), {"label": (float(vote),)}, **fields)


def plain(count, **fields):
    return tuple(case(index, index, index % 5 == 0, **fields) for index in range(count))


def sides(cohort):
    return {case.case_id: case.split for case in cohort.cases}


@given(
    st.lists(st.tuples(st.integers(0, 30), st.integers(0, 2), st.sampled_from(["", "", "g", "h"])), max_size=40),
    st.integers(2, 5),
    st.integers(0, 99),
    st.randoms(),
)
def test_folds_test_every_case_once_and_never_divide_a_patient(extra, folds, seed, random):
    cases = [case(f"only{index}", f"only{index}", index % 2) for index in range(10)]
    cases += [case(index, patient, vote, group=group) for index, (patient, vote, group) in enumerate(extra)]
    tested = []
    for fold in range(folds):
        split = split_cohort(Cohort(TASK, tuple(cases)), fold, folds, seed)
        assert set(sides(split).values()) == {"train", "val", "test"}
        for key in ("patient_id", "group"):
            pairs = {(getattr(case, key), case.split) for case in split.cases if getattr(case, key)}
            assert len(pairs) == len(dict(pairs))
        shuffled = Cohort(TASK, tuple(random.sample(cases, len(cases))))
        assert sides(split_cohort(shuffled, fold, folds, seed)) == sides(split)
        tested += [case.case_id for case in split.part("test")]
    assert sorted(tested) == sorted(case.case_id for case in cases)


def test_classes_keep_their_shares():
    split = split_cohort(Cohort(TASK, plain(250)), 0, 5, 0)
    assert Counter((case.split, case.votes["label"][0]) for case in split.cases) == {
        **{("test", 0): 40, ("val", 0): 16, ("train", 0): 144},
        **{("test", 1): 10, ("val", 1): 4, ("train", 1): 36},
    }
    assert ["b", "36", "4", "10", "50"] in [line.split() for line in describe(split).splitlines()]
    assert sides(split) != sides(split_cohort(Cohort(TASK, plain(250)), 0, 5, 1))


def test_a_published_test_split_stays_whole_and_a_users_leak_is_refused():
    cases = (*plain(20, split="train"), case("t1", 3, split="test"), case("t2", 99, split="test", group="g"))
    cohort = Cohort(TASK, (*cases, case("copy", 98, split="train", group="g")), register="public")
    split = split_cohort(cohort, 2, 5, 0)
    assert [case.case_id for case in split.part("test")] == ["t1", "t2"]
    assert split.part("val")
    assert "Excluded 2: shares a patient or an image with a test case (3, copy)" in describe(split)
    with pytest.raises(UserError, match=r"patient p3 is on two sides of the split: train \(3\) and test \(t1\)"):
        split_cohort(replace(cohort, register=""), 0, 5, 0)


@pytest.mark.parametrize("second", [Case("2", "P1", Path("x"), split="val"), case(2, 2, split="test", group="g")])
def test_the_check_sees_patients_and_copies_on_two_sides(second):
    with pytest.raises(UserError, match="two sides"):
        check_split(Cohort(TASK, (case(1, 1, split="train", group="g"), second)))


def test_a_parent_runs_patients_only_train():
    seen = {f"p{index}" for index in range(50)}
    split = split_cohort(Cohort(TASK, plain(100)), 0, 5, 0, seen)
    assert {case.split for case in split.cases if case.patient_id in seen} == {"train"}
    assert split.part("test") and split.part("val")
    given = Cohort(TASK, tuple(replace(c, split="test" if 45 <= int(c.case_id) < 55 else "train") for c in plain(100)))
    assert [c.case_id for c in split_cohort(given, 0, 5, 0, seen).part("test")] == ["50", "51", "52", "53", "54"]
    with pytest.raises(UserError, match="trained on every patient"):
        split_cohort(Cohort(TASK, plain(50)), 0, 5, 0, seen)


def test_a_parent_runs_images_without_a_patient_only_train():
    nameless = tuple(replace(case(f"copy{index}", 0), patient_id="") for index in range(30))
    cohort = Cohort(TASK, (*plain(30), *nameless), register="public")
    facts = {case.case_id: {"fingerprint": case.case_id} for case in cohort.cases}
    seen, _ = Lineage((Source.of(nameless, facts, "public"),)).seen(cohort.cases, facts, "public", False)
    assert {case.split for case in split_cohort(cohort, 0, 5, 0, seen).cases if not case.patient_id} == {"train"}


def test_a_class_that_is_too_small_gets_a_note():
    split = split_cohort(Cohort(TASK, (*plain(50), case("rare", "rare", 2))), 0, 5, 0)
    assert [note for note in split.notes if "Too few patients have label c" in note]


@pytest.mark.parametrize(
    ("cases", "fold", "cause"),
    [
        (plain(4), 0, "4 patients are too few for 5 folds"),
        (plain(20), 5, "numbered from 0"),
        (plain(20, split="test"), 0, "at least 2 patients"),
        ((*plain(20), Case("x", "", Path("x"))), 0, "one-image-per-patient"),
    ],
)
def test_what_cannot_be_split_is_refused(cases, fold, cause):
    with pytest.raises(UserError, match=cause):
        split_cohort(Cohort(TASK, cases), fold, 5, 0)


@pytest.mark.parametrize(
    ("target", "votes", "cause"),
    [
        (replace(TASK.target, finding="c"), (0, 1), "no training image has the finding c.*data has none"),
        (TASK.target, (1, 1), "every training image has label b"),
        (Scale("label", scale=(1, 5), finding="high", cutoff=3), (1, 3), "no training image has the finding high"),
        (Scale("label", scale=(1, 5), finding="high", cutoff=3), (4, 5), "every training image has label high"),
    ],
)
def test_training_needs_the_finding_and_something_else(target, votes, cause):
    cases = tuple(case(index, index, votes[index % 2]) for index in range(20))
    with pytest.raises(UserError, match=cause):
        split_cohort(Cohort(Task((target,)), cases), 0, 5, 0)


def at_sites(count):
    return tuple(
        case(index, index // 2, index % 2, cells={"sitename": f"S{index // 2 % count}"}) for index in range(120)
    )


@pytest.mark.parametrize(("sites", "folds"), [(2, 2), (5, 5), (30, 5)])
def test_whole_sites_are_held_out(sites, folds):
    cohort, tested = Cohort(TASK, at_sites(sites)), []
    assert count_folds(cohort, 5, "Site name") == folds
    for fold in range(folds):
        split = split_cohort(cohort, fold, 5, 0, site_column="Site name")
        train, val, test = ({c.cell("site_name") for c in split.part(side)} for side in ("train", "val", "test"))
        assert train and val and not test & (train | val) and len(split.part("test")) == 120 / folds
        tested += [case.case_id for case in split.part("test")]
    assert sorted(tested) == sorted(case.case_id for case in cohort.cases)


def test_a_copy_of_a_held_out_image_does_not_train():
    cases = tuple(replace(c, group="g") if c.case_id in ("0", "2") else c for c in at_sites(3))
    split = split_cohort(Cohort(TASK, cases), 0, 5, 0, site_column="sitename")
    assert (sides(split)["0"], [exclusion.case_id for exclusion in split.exclusions]) == ("test", ["2", "3"])


@pytest.mark.parametrize(
    ("cases", "fold", "cause"),
    [
        (plain(20), 0, "no column 'sitename'"),
        (at_sites(1), 0, "only one site"),
        (at_sites(3), 3, "make 3 folds"),
        ((*at_sites(3), case("x", 0, cells={"sitename": "S1"})), 0, "patient p0 is at two sites"),
        ((*at_sites(3), case("x", "x")), 0, "x: no sitename is given"),
    ],
)
def test_unclear_sites_are_refused(cases, fold, cause):
    with pytest.raises(UserError, match=cause):
        split_cohort(Cohort(TASK, cases), fold, 5, 0, site_column="sitename")
