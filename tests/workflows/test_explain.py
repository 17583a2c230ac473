"""The `explain` command."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pydicom
import pytest

from dcmm_monai import Model, train
from dcmm_monai.files import read_json
from dcmm_monai.runs.bundle import Bundle

SCRIPTS = Path(__file__).resolve().parents[2] / "scripts"


@pytest.fixture(scope="module")
def first_case(demo_data):
    def find(name):
        bundle = Bundle.open(name)
        return bundle.build("cohort").read(demo_data(name), bundle.task).cases[0]

    return find


def results(folder):
    row = pd.read_csv(folder / "predictions.csv", keep_default_na=False).iloc[0]
    return (folder / "explanation.html").read_text(encoding="utf-8"), row


def test_the_files_hold_what_the_explanation_does(tiny_run, first_case, dcmm_monai, tmp_path):
    case = first_case("lidc_hiervit")
    words = ("explain", tiny_run("lidc_hiervit"), case.image, "--mask", case.regions[0].path, "--output-dir=out")
    printed = dcmm_monai(*words, "--insist")
    (page, row), written = results(tmp_path / "out"), read_json(tmp_path / "out/explanation.json")
    assert written["score"] == pytest.approx(row["malignancy_pred"], abs=1e-4)
    assert written["score"] == pytest.approx(written["baseline"] + sum(written["terms"].values()))
    assert all(f"{written['score']:.1f}" in text for text in (printed, page))
    assert {path.stem for path in (tmp_path / "out/maps").iterdir()} == set(written["maps"]) > {"spiculation"}
    assert np.load("out/maps/spiculation.npy").ndim == 2

    assert "already holds" in dcmm_monai(*words, status=2)
    assert results(tmp_path / "out")[0] == page


def test_many_cases_get_an_index_and_a_matrix_is_no_table(tiny_run, first_case, dcmm_monai, tmp_path):
    (tmp_path / "many").mkdir()
    matrix = Model.load(run := tiny_run("adni_dcmm")).folds[0].prepare(first_case("adni_dcmm")).images[0, 0]
    for name, values in {"a": matrix, "b": matrix[::-1, ::-1], "c": matrix[:9]}.items():
        np.savetxt(f"many/{name}.csv", np.abs(values), delimiter=",")
    assert "Explained 2 cases" in dcmm_monai("explain", run, "many", "--output-dir=all", status=2)
    assert "c.csv" in pd.read_csv("all/failures.csv")["problem"].item() and (tmp_path / "all/index.html").is_file()
    dcmm_monai("explain", run, "many/b.csv", "--output-dir=one")
    assert read_json(tmp_path / "one/explanation.json") == read_json(tmp_path / "all/cases/2/explanation.json")


def test_an_adults_film_is_flagged_and_its_header_stays_off_the_page(tiny_run, dcmm_monai, shared_data, tmp_path):
    film = pydicom.dcmread(next((shared_data / "dicom-samples").glob("RG1*")))
    film.PatientAge, film.PatientName, film.StudyDate = "054Y", "Roe^Jane", "20190304"
    film.save_as(tmp_path / "jane-roe.dcm")
    dcmm_monai("explain", tiny_run("chestxray_dcmm"), "jane-roe.dcm", "--output-dir=out")
    page, row = results(tmp_path / "out")
    assert "age is outside the intended" in page and "age is outside the intended" in row["flags"]
    secrets = ("Roe^Jane", "jane-roe", film.StudyDate, film.PatientID, film.StudyInstanceUID, film.SOPInstanceUID)
    assert not any(secret in " ".join(word for word in page.split() if "base64," not in word) for secret in secrets)


def test_a_plain_vits_attention_stands_beside_dcmms(tiny_run, tiny, demo_data, first_case, dcmm_monai, tmp_path):
    name, places = "chestxray_dcmm", {"output_dir": "vit", "epochs": 1, "baseline": "vit"}
    train(name, dataset_dir=demo_data(name), **tiny(name) | places)
    dcmm_monai("explain", tiny_run(name), first_case(name).image, "--output-dir=out", "--compare-with=vit")
    assert "plain ViT" in results(tmp_path / "out")[0] and not (tmp_path / "vit/atlas.html").exists()
    words = ("explain", tiny_run("adni_dcmm"), first_case("adni_dcmm").image, "--output-dir=other")
    assert "predicts diagnosis (NORMAL, PNEUMONIA), not" in dcmm_monai(*words, "--compare-with=vit", status=2)


def test_mistakes_are_named_and_leave_nothing(tiny_run, first_case, dcmm_monai, tmp_path):
    nodules, chests = tiny_run("lidc_hiervit"), tiny_run("chestxray_dcmm")
    nodule, film = first_case("lidc_hiervit"), first_case("chestxray_dcmm").image
    mask, sphere = f"--mask={nodule.regions[0].path}", ["--centre=0,0,9000", "--diameter=8"]
    for words, message in [
        ([nodules, nodule.image], "give a mask"),
        ([nodules, nodule.image, mask, *sphere], "not allowed with"),
        ([nodules, nodule.image, mask, "--diameter=8"], "mark in one way"),
        ([nodules, nodule.image, "--diameter=8"], "mark in one way"),
        ([nodules, nodule.image, *sphere], "lies outside the scan"),
        ([nodules, nodule.image, "--mask=absent.nii"], "no such file"),
        ([nodules, nodule.image, nodule.image, mask], "2 are given"),
        ([nodules, nodule.image, mask, "--dicom"], "DICOM"),
        ([nodules, nodule.image, mask, "--target=margin"], "'margin' is not one of malignancy"),
        ([chests, film, *sphere], "reads the whole image"),
        ([chests, film, film], "and not 2"),
        ([chests, film, "--finding=fracture"], "not one of NORMAL, PNEUMONIA"),
        ([chests, "absent.png"], "no such file"),
        ([chests, film, "--compare-with", chests], "--baseline vit"),
        ([chests, film.parent, "--compare-with", chests], "holds many cases"),
        ([tmp_path, film], "not a run"),
    ]:
        assert message in dcmm_monai("explain", *words, "--output-dir=out", status=2)
        assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("script", "option"), [("explain", "--centre"), ("evaluate", "--reference")])
def test_the_scripts_start(script, option):
    assert option in subprocess.check_output([sys.executable, SCRIPTS / f"{script}.py", "--help"], text=True)
