import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.metrics import roc_auc_score

from dcmm_monai.metrics.shortcuts import describe_shortcuts, find_shortcuts
from dcmm_monai.task import Classes, Number

ILL = Classes("d", classes=("well", "ill"))


def films(count=200, seed=0, copies=1):
    """Of varied exposure, with the disease in the middle. A patient's films are alike."""
    rng, patients = np.random.default_rng(seed), np.repeat(np.arange(count), copies)
    truth, pictures = rng.integers(2, size=count), rng.normal(0.3, 0.05, (count, 32, 32))
    pictures += rng.normal(0, 0.1, (count, 1, 1))
    pictures[:, 12:20, 12:20] += 0.3 * truth[:, None, None]
    cases = {"case_id": range(len(patients)), "patient_id": patients, "truth": truth[patients].astype(float)}
    sizes = {"bytes": rng.integers(1e5, 1e6, count)[patients], "rows": 512, "columns": 512, "site": "", "device": "one"}
    return pd.DataFrame(cases | sizes), pictures[patients]


def alarming(found):
    return [name for name, entry in found.items() if entry["alarming"]]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("side", [1, 2])
def test_a_corner_marker_is_caught_and_its_clean_twin_is_not(seed, side):
    cases, pictures = films(seed=seed)
    clean = find_shortcuts(ILL, cases, pictures)
    assert list(clean) == ["border", "thumbnail", "file"] and clean["thumbnail"]["value"] > 0.95
    assert not alarming(clean) and "Shortcut" not in " ".join(describe_shortcuts(clean))
    pictures[cases["truth"] == 1, 1 : 1 + side, 1 : 1 + side] += 0.3
    marked = find_shortcuts(ILL, cases, pictures)
    assert alarming(marked) == ["border"] and "Shortcut: the outer border" in describe_shortcuts(marked)[1]


def test_a_patients_other_films_are_no_shortcut():
    assert not alarming(find_shortcuts(ILL, *films(60, copies=5)))


def test_site_and_file_size_score_what_they_give_away():
    cases, rng = films(1000)[0], np.random.default_rng(1)
    at_clinic = rng.random(1000) < np.where(cases["truth"], 0.9, 0.2)
    cases = cases.assign(site=np.where(at_clinic, "clinic", "screening"), bytes=cases["bytes"] + 6e5 * cases["truth"])
    found = find_shortcuts(ILL, cases, None)
    assert alarming(found) == ["file", "site"]
    assert found["site"]["value"] == approx(roc_auc_score(cases["truth"], at_clinic), abs=0.03)
    assert found["file"]["value"] == approx(roc_auc_score(cases["truth"], cases["bytes"]), abs=0.03)


def test_a_number_is_checked_by_the_thirds_of_its_range():
    cases, ages = films()[0], np.random.default_rng(0).uniform(0, 90, 200)
    cases = cases.assign(truth=np.where(np.arange(200) < 10, np.nan, ages), site=np.where(ages < 30, "school", "ward"))
    found = find_shortcuts(Number("age", number=(0, 90)), cases, None)
    assert alarming(found) == ["site"] and found["site"]["n"] == 190


def test_too_few_cases_or_one_class_are_not_checked():
    cases, pictures = films()
    assert find_shortcuts(ILL, cases[:19], pictures) == find_shortcuts(ILL, cases.assign(truth=1.0), pictures) == {}
    assert find_shortcuts(ILL, cases.assign(truth=np.nan), pictures) == {}
