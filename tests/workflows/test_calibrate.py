"""A run for another hospital."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from scipy.stats import binomtest

from dcmm_monai import Model
from dcmm_monai.files import read_json
from tests.runs import kept_inputs

KEPT = Path(__file__).parents[1] / "runs" / "kept" / "format-1"


@pytest.fixture(scope="module")
def hospital(tmp_path_factory):
    """60 patients with pneumonia and 60 without. A tenth of the labels are wrong, so that no model separates them."""
    path = kept_inputs.films(tmp_path_factory.mktemp("hospital") / "films", 5, 120)
    table = pd.read_csv(path)
    table.loc[:11, "label"] = table["label"][:12].to_numpy()[::-1]
    table.to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def trained(training, monai_run, tmp_path_factory):
    """A run that has learned enough to tell such films apart."""
    folder = tmp_path_factory.mktemp("trained")
    table = kept_inputs.films(folder / "films", 0, 40)
    plain = {"network_def#frozen": 0, "augmentation": [], "epochs": 4}
    monai_run(**training("chestxray_dcmm", folder / "run", dataset_dir=table, **plain))
    return folder / "run"


def lower_end(right):
    return binomtest(int(right.sum()), len(right)).proportion_ci().low


def scored(run, hospital):
    table = Model.load(run).predict(hospital)
    return table, (pd.read_csv(hospital)["label"] == "PNEUMONIA").to_numpy()


@pytest.mark.parametrize("kind", ["new", "dcmm_pictures", "cross_validation"])
@pytest.mark.parametrize("bound", ["sensitivity", "specificity"])
def test_the_weights_stay_and_the_bound_holds(dcmm_monai, trained, hospital, tmp_path, kind, bound):
    run = shutil.copytree(trained if kind == "new" else KEPT / kind / "run", tmp_path / "run")
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    dcmm_monai("calibrate", run, hospital, "--output-dir=out", f"--{bound}=0.8")
    assert before == {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    for path in run.rglob("model.pt"):
        assert (tmp_path / "out" / path.relative_to(run)).read_bytes() == before[path]
    assert (tmp_path / "out/LICENSE").is_file()

    table, ill = scored("out", hospital)
    called = (table["diagnosis_pred"] == "PNEUMONIA").to_numpy()
    right = called[ill] if bound == "sensitivity" else ~called[~ill]
    assert 0.8 <= lower_end(right) < 0.85
    assert table["diagnosis_prob_PNEUMONIA"].mean() == pytest.approx(0.5, abs=0.03)
    assert read_json(tmp_path / "out/metrics.json")["per_case"]["diagnosis"][bound]["value"] == right.mean()


def test_two_thresholds_refer_what_lies_between(dcmm_monai, trained, hospital):
    words = ("calibrate", trained, hospital, "--output-dir=out", "--max-missed=0.12")
    assert "go together" in dcmm_monai(*words, status=2)
    dcmm_monai(*words, "--max-false-alarms=0.12")
    table, ill = scored("out", hospital)
    decisions = table["diagnosis_decision"]
    assert lower_end(decisions[ill] != "no finding") >= 0.88 <= lower_end(decisions[~ill] != "finding")
    chances = table.groupby(decisions)["diagnosis_prob_PNEUMONIA"]
    assert chances.max()["no finding"] < chances.min()["refer"] <= chances.max()["refer"] < chances.min()["finding"]
    film = hospital.parent / pd.read_csv(hospital)["image"][decisions == "refer"].iloc[0]
    assert "refer to a person" in dcmm_monai("explain", "out", film, "--output-dir=explained")


def test_its_cases_never_count_as_test_cases(dcmm_monai, trained, hospital, tmp_path):
    table = pd.read_csv(hospital).assign(image=lambda rows: f"{hospital.parent}/" + rows["image"])
    table[:40].to_csv("first.csv", index=False)
    dcmm_monai("calibrate", trained, "first.csv", "--output-dir=run")
    assert read_json(tmp_path / "run/metrics.json")["scored"] == "calibration"
    assert "learned from all 40" in dcmm_monai("evaluate", "run", "first.csv", "--output-dir=out", status=2)
    table.loc[40, "patient_id"] = table["patient_id"][0]  # who returns with a new film
    table.to_csv("all.csv", index=False)
    dcmm_monai("evaluate", "run", "all.csv", "--output-dir=out")
    assert pd.read_csv("out/predictions.csv")["patient_id"].tolist() == table["patient_id"][41:].tolist()


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (6, [], "at least 10 cases"),
        (40, ["--sensitivity=0.95"], "patients with pneumonia, and there are 20"),
        (40, ["--specificity=95"], "not a share"),
    ],
)
def test_too_few_cases_make_no_run(dcmm_monai, trained, tmp_path, rows, options, cause):
    table = kept_inputs.films(tmp_path / "films", 5, rows)
    printed = dcmm_monai("calibrate", trained, table, "--output-dir=out", *options, status=2)
    assert cause in printed.lower() and not (tmp_path / "out").exists()
