import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dcmm_monai.reports.privacy import identifying, identifying_header
from dcmm_monai.reports.subgroups import subgroups


def test_figures_are_those_of_each_groups_cases(task_kinds, simulate):
    cases = simulate(task_kinds["plain scale"], 60).assign(diameter_mm=np.tile([5.9, 6, 20, np.nan], 15))
    cases["group_thickness_mm"] = np.tile(["10", "2,5", ""], 20)
    cases["group_site"] = ["rare", *["common"] * 59]
    cases["group_remark"] = cases["case_id"]
    shown, left_out = subgroups(task_kinds["plain scale"], cases, 0.5)
    assert left_out == ["Remark"]
    assert {title: [group.name for group in groups] for title, groups in shown.items()} == {
        "Sex": ["F", "M"],
        "Measured diameter (mm)": ["Under 6", "6 to under 8", "15 or more", "Not recorded"],
        "Thickness (mm)": ["2,5", "10", "Not recorded"],
        "Site": ["common", "Other values"],
    }
    group, errors = shown["Measured diameter (mm)"][1], (cases["grade_true"] - cases["grade_pred"]).abs()
    assert (group.cases, group.entries["mae"]["value"]) == (15, pytest.approx(errors[1::4].mean()))


@settings(max_examples=10)
@given(st.lists(st.floats(-1e4, 1e4), min_size=7, max_size=15, unique=True))
def test_ranges_hold_every_case_once(task_kinds, simulate, numbers):
    cases = simulate(task_kinds["plain scale"], len(numbers)).drop(columns="group_sex").assign(group_dose=numbers)
    assert sum(group.cases for group in subgroups(task_kinds["plain scale"], cases, 0.5)[0]["Dose"]) == len(numbers)


def test_identifiers_are_told_from_ordinary_names():
    assert all(map(identifying, ["x/1.2.840.10008.dcm", "scan_20190304", "04.03.2019", "3/4/19", "4-Mar-19", "Doe^Jo"]))
    assert not any(map(identifying, ["LIDC-IDRI-0001-12", "person1_virus_6", "IM-0115-0001", "1.25", "3 markings 12"]))
    assert all(map(identifying_header, ["StudyDate", "date_of_birth", "patient_name", "AccessionNumber", "PatientID"]))
    assert not any(map(identifying_header, ["site_name", "update", "fluid", "patient_age", "sex"]))


@pytest.mark.parametrize("oldest", ["90+", ">89", "90 or older"])
def test_an_age_with_a_bound_counts_as_its_number(task_kinds, simulate, oldest):
    def by_age(*last):
        cases = simulate(task_kinds["plain scale"], 40).assign(group_age=[*map(str, range(30, 68)), *last])
        return {group.name: group.cases for group in subgroups(task_kinds["plain scale"], cases, 0.5)[0]["Age"]}

    assert by_age("68", oldest) == by_age("68", "90")
    assert by_age("adult", oldest)["Other values"] == 1
