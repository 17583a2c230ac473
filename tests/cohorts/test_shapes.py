"""Tables with several findings, several pictures to a case, and covariates."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom.uid import SecondaryCaptureImageStorage

from dcmm_monai.cohorts import LidcReader, OwnDataReader, Thinning, link_duplicates, split_cohort
from dcmm_monai.cohorts.cohort import Case, Cohort
from dcmm_monai.cohorts.demos.drawing import save_dicom
from dcmm_monai.errors import UserError
from dcmm_monai.images.pixels import thumbnail
from dcmm_monai.task import Classes, Number, Task
from tests.cohorts.test_duplicates import clouds
from tests.cohorts.test_own_data import lay_out


def finding(name):
    return Classes(name, classes=("absent", "present"), finding="present")


FINDINGS = Task((finding("mass"), finding("pleural_effusion")))
LISTED = replace(FINDINGS, findings_column="Found")
VIEWS = Task((finding("label"),), case_column="eye", case_noun="case")
CLINICAL = (Number("age", number=(20, 80)), Classes("sex", classes=("F", "M")))


def table(folder, text):
    return lay_out(folder, "a.png b.png c.png d.png e.png", text.replace(" / ", "\n")) / "t.csv"


def votes(cohort):
    return {case.case_id: {name: own[0] for name, own in case.votes.items()} for case in cohort.cases}


def test_a_case_needs_one_rated_target_and_an_empty_cell_can_mean_no_finding(tmp_path):
    path = table(tmp_path, "image,subject,mass,Pleural effusion / a.png,1,present / b.png,2,, / c.png,3,n/a,absent")
    cohort = OwnDataReader().read(path, FINDINGS)
    assert votes(cohort) == {"a.png": {"mass": 1}, "c.png": {"pleural_effusion": 0}} and len(cohort.exclusions) == 1
    assert votes(OwnDataReader().read(path, replace(FINDINGS, empty_cells="no-finding"))) == {
        "a.png": {"mass": 1, "pleural_effusion": 0},
        "b.png": {"mass": 0, "pleural_effusion": 0},
        "c.png": {"pleural_effusion": 0},
    }


@pytest.mark.parametrize("both", ["mass|pleural effusion", "Pleural_Effusion | MASS|", '"mass, pleural effusion"'])
def test_a_column_lists_findings(tmp_path, both):
    rows = f"a.png,1,{both},9 / b.png,2,No Finding,9 / c.png,3,scar|mass,9 / d.png,4,,9 / e.png,5,unknown,9"
    path = table(tmp_path, f"image,subject,found,mass / {rows}")
    cohort = OwnDataReader().read(path, LISTED)
    assert [tuple(own.values()) for own in votes(cohort).values()] == [(1, 1), (0, 0), (1, 0)]
    assert "scar (1)" in cohort.notes[0] and not any("found" in case.subgroups for case in cohort.cases)
    assert list(votes(OwnDataReader().read(path, replace(LISTED, empty_cells="no-finding"))))[3:] == ["d.png"]


def test_rows_of_a_case_are_its_pictures_with_labels_or_without(tmp_path):
    rows = "b.png,1,E1,present,90+, / c.png,2,E2,absent,,m / a.png,1,e1,,,F / b.png,1,E1,present,90,f"
    path, task = table(tmp_path, f"image,subject,eye,label,age,sex / {rows}"), replace(VIEWS, covariates=CLINICAL)
    cohort = OwnDataReader().read(path, task)
    assert votes(cohort) == {"E1": {"age": 90, "sex": 0, "label": 1}, "E2": {"sex": 1, "label": 0}}
    assert [[file.name for file in case.image] for case in cohort.cases] == [["b.png", "a.png"], ["c.png"]]
    for place in (path, tmp_path):
        unlabelled = OwnDataReader().read_unlabelled(place, task)
        assert votes(unlabelled) == {"E1": {"age": 90, "sex": 0}, "E2": {"sex": 1}}
        assert [case.image for case in unlabelled.cases] == [case.image for case in cohort.cases]
    assert "2 files (not in t.csv): d.png, e.png" in unlabelled.notes[0]


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ("b.png,1,E1,absent,40,", "row 2: E1 has different values of label: 'present' in row 2, 'absent' in row 3"),
        ("b.png,2,E1,present,40,", "row 2: E1 has different patients in rows 2, 3"),
        ("b.png,1,E1,present,41,", "row 2: E1 has different values of age"),
        ("b.png,1,E1,present,old,", "row 3: age is 'old', which is not a number"),
        ("b.png,1,E1,present,40,test", "row 2: E1 has different splits"),
        ("b.png,1,,present,40,", "row 3: no eye is given"),
    ],
)
def test_rows_of_a_case_must_agree(tmp_path, second, cause):
    path = table(tmp_path, f"image,subject,eye,label,age,split / a.png,1,E1,present,40,train / {second}")
    with pytest.raises(UserError, match=cause):
        OwnDataReader().read(path, replace(VIEWS, covariates=CLINICAL[:1]))


def test_dicom_headers_of_a_case_must_name_one_patient(tmp_path):
    for name in "xy":
        save_dicom(tmp_path / name, np.eye(8), SecondaryCaptureImageStorage, jpeg=False, PatientID=f"P-{name}")
    path = table(tmp_path, "image,eye,label / x,left,present / y,left,present")
    for read in (OwnDataReader().read, OwnDataReader().read_unlabelled):
        with pytest.raises(UserError, match="pictures of left are of different patients"):
            read(path, VIEWS)


def test_inference_lists_a_faulty_row_and_goes_on(tmp_path):
    path = table(tmp_path, "image,age,sex / a.png,40,X / b.png,50,M")
    cohort = OwnDataReader().read_unlabelled(path, replace(FINDINGS, covariates=CLINICAL))
    assert votes(cohort) == {"b.png": {"age": 50, "sex": 1}} and "row 2: sex is 'X'" in cohort.exclusions[0].reason
    with pytest.raises(UserError, match="no column 'eye'"):
        OwnDataReader().read_unlabelled(path, VIEWS)


def test_a_row_can_hold_several_pictures(tmp_path):
    task = replace(VIEWS, case_column="image", columns={"image": "derm", "image_2": "clinic"})
    path = table(tmp_path, "derm,clinic,subject,label / a.png,b.png,1,present / ,c.png,2,absent / ,d.png,3,absent")
    assert [case.case_id for case in OwnDataReader().read(path, task).cases] == ["a.png + b.png", "c.png", "d.png"]


def test_nodules_have_findings_and_covariates(tmp_path):
    header = "subject,patient_id,nodule_id,reader,image,mask,found,age,sex"
    path = table(tmp_path, f"{header} / 1,1,n,x,a.png,b.png,mass,61,F / 1,1,n,y,a.png,c.png,none,61,")
    task = replace(LISTED, covariates=CLINICAL)
    known = {"age": (61,), "sex": (0,)}
    assert LidcReader().read(path, task).cases[0].votes == {"mass": (1, 0), "pleural_effusion": (0, 0)} | known
    assert LidcReader().read_unlabelled(path, task).cases[0].votes == known


@pytest.mark.parametrize("task", [LISTED, VIEWS, Task(CLINICAL[:1], covariates=CLINICAL[1:])])
def test_the_demo_has_the_tasks_shape(tmp_path, task):
    OwnDataReader().write_demo(tmp_path, task)
    cohort = split_cohort(OwnDataReader().read(tmp_path, task), 0, 5, 0)
    assert [len(case.votes) for case in cohort.cases] == [len(task.targets + task.covariates)] * 120


def drawn(task, count, **present):
    """Cases in which each label has its second class at the given positions."""
    labels = (*task.labels, *task.covariates)
    own = [{x.name: (float(n in present[x.name]),) for x in labels} for n in range(count)]
    return Cohort(task, tuple(Case(f"{n:02}", f"{n:02}", Path(str(n)), own[n]) for n in range(count)))


@given(st.integers(0, 10_000), st.integers(0, 4))
def test_rare_findings_that_come_together_are_in_training_and_validation(seed, fold):
    task, rng = replace(FINDINGS, targets=(*FINDINGS.targets, finding("scar"))), np.random.default_rng(seed)
    present = {label.name: set(rng.choice(25, 8, replace=False)) for label in task.targets}
    cohort = split_cohort(drawn(task, 80, **present), fold, 5, seed)
    for name in present:
        training, validation = (sum(case.votes[name][0] for case in cohort.part(split)) for split in ("train", "val"))
        assert training and (validation or training < 3)


def test_training_needs_every_finding_and_every_class_of_a_covariate():
    task = replace(FINDINGS, covariates=CLINICAL[1:])
    with pytest.raises(UserError, match=r"(?s)finding pleural_effusion present.*no training image has sex 'M'"):
        split_cohort(drawn(task, 40, mass=range(20), pleural_effusion=(), sex=()), 0, 5, 0)


def test_thinning_drops_only_attributes():
    task = replace(FINDINGS, attributes=(finding("halo"),), covariates=CLINICAL[1:])
    cohort = split_cohort(
        drawn(task, 40, **dict.fromkeys(("mass", "pleural_effusion", "halo", "sex"), range(20))), 0, 5, 0
    )
    assert {len(case.votes) for case in Thinning(attributes=0.5)(cohort).cases} == {3, 4}


def test_copies_are_found_among_all_pictures_of_a_case():
    a, b, c, d, e, f = map(thumbnail, clouds(6))
    pictures = {"00": [a, b], "01": [c, b], "02": [d, e], "03": [f, e[:, ::-1]]}
    fingerprints = {name: [each.tobytes().hex() for each in own] for name, own in pictures.items()}
    linked = link_duplicates(drawn(VIEWS, 4, label=(0, 2)), fingerprints, {k: np.stack(v) for k, v in pictures.items()})
    assert [case.group for case in linked.cases] == ["00", "00", "02", "02"]
