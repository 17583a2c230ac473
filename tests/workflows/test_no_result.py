"""Where the input is no case for the model, there is no number, unless the user insists."""

import shutil
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest

from dcmm_monai import Model, Nodule, UserError
from dcmm_monai.files import read_json, write_json
from dcmm_monai.networks.decoder import Decoder

KEPT = Path(__file__).parents[1] / "runs" / "kept" / "format-1"
BALL, LUNG = (30, 30, 20), (75, 75, 20)


@pytest.fixture
def ct():
    """A ball of 18 mm in lung."""
    x, y, z = np.ogrid[:100, :100, :40:2]
    inside = (x - BALL[0]) ** 2 + (y - BALL[1]) ** 2 + (z - BALL[2]) ** 2 <= 81
    hu = np.where(inside, 60, -850) + np.random.default_rng(0).integers(-40, 41, inside.shape)
    nibabel.Nifti1Image(hu.astype(np.int16), np.diag([-1.0, -1.0, 2.0, 1.0])).to_filename("ct.nii")
    return "ct.nii"


@pytest.fixture(params=["new", "folds", "0.1.0"])
def run(request, tiny_run, tiny_folds, monkeypatch, tmp_path):
    """Tiny networks learn too little to find a nodule, so the new ones outline whatever is bright."""
    if request.param == "0.1.0":
        return shutil.copytree(KEPT / "hiervit_nodules" / "run", tmp_path / "run")
    folder = shutil.copytree(tiny_folds if request.param == "folds" else tiny_run("lidc_hiervit"), tmp_path / "run")
    for file in folder.rglob("metadata.json"):
        write_json(file, read_json(file) | {"finds_lesions": True})
    monkeypatch.setattr(Decoder, "forward", lambda self, tokens, pixels: 40 * (pixels[:, :1] - 0.6))
    monkeypatch.setattr("dcmm_monai.engines.scoring.PRESENCE", "none")
    return folder


@pytest.fixture
def refused(dcmm_monai):
    """A function that checks `explain` without and with `--insist`, and returns the reason that it gave."""

    def check(*words):
        printed = dcmm_monai("explain", *words, "--output-dir=out")
        written, table = read_json(Path("out/explanation.json")), pd.read_csv("out/predictions.csv")
        assert (written["score"], written["terms"], written["ratings"], written["maps"]) == (None, {}, {}, [])
        for file in Path("out").glob("*.csv"):
            assert pd.read_csv(file).filter(regex="_pred$|_prob_|_expected$").isna().all(axis=None)
        reason = written["flags"][0].removeprefix("no result: ")
        page = Path("out/explanation.html").read_text(encoding="utf-8")
        assert all(reason[1:] in text for text in (printed, page, table["flags"][0]))
        assert "--insist" in printed and "%" not in printed
        assert not Path("out/maps").exists() and not Path("out/outline.nii.gz").exists()

        printed = dcmm_monai("explain", *words, "--output-dir=insisted", "--insist")
        assert f"a result was insisted on, although {reason}" in printed
        assert pd.read_csv("insisted/predictions.csv").filter(like="_prob_").notna().all(axis=None)
        return reason

    return check


@pytest.mark.parametrize("size", [[], ["--diameter=18"]])
def test_a_mark_in_clear_lung(refused, run, ct, size):
    assert refused(run, ct, "--centre=75,75,20", *size) == "the model finds no nodule at the mark"


def test_a_click_on_a_vessel(refused, run):
    x, y, z = np.ogrid[:100, :100, :20]
    hu = np.where((abs(x - 30) < 12) & (abs(y - 30) < 2) & (z == 10), 60, -850)
    hu = hu + np.random.default_rng(0).integers(-40, 41, hu.shape)
    nibabel.Nifti1Image(hu.astype(np.int16), np.diag([-1.0, -1.0, 2.0, 1.0])).to_filename("ct.nii")
    assert "as a vessel is" in refused(run, "ct.nii", "--centre=30,30,20")


def test_a_diameter_in_cm(refused, run, ct):
    given, measured = refused(run, ct, "--centre=30,30,20", "--diameter=1.8").split(" mm")[:2]
    assert given.endswith("given as 1.8") and int(measured.split()[-1]) == pytest.approx(18, abs=3)


def test_a_table_gets_a_result_only_where_the_marks_hold(run, ct, monai_run):
    rows = [(name, ct, *centre, size) for name, centre, size in (("a", BALL, 18), ("b", LUNG, 18), ("c", BALL, 1.8))]
    columns = ["nodule_id", "image", "centre_x", "centre_y", "centre_z", "diameter_mm"]
    pd.DataFrame(rows, columns=columns).to_csv("marks.csv", index=False)
    assert "2 more got no result" in monai_run(
        run / "configs/inference.json", dataset_dir="marks.csv", output_dir="out"
    )
    assert pd.read_csv("out/predictions.csv")["malignancy_pred"].notna().tolist() == [True, False, False]
    monai_run(run / "configs/inference.json", dataset_dir="marks.csv", output_dir="all", insist="true")
    table = pd.read_csv("all/predictions.csv")
    assert table["malignancy_pred"].notna().all()
    assert table["flags"].str.contains("insisted", na=False).tolist() == [False, True, True]

    model = Model.load(run)
    assert model.explain(Nodule(ct, np.add(BALL, 2))).measurements["long_axis_mm"] == pytest.approx(18, abs=3)
    with pytest.raises(UserError, match="nothing to correct"):
        model.explain(Nodule(ct, LUNG)).corrected(margin=1)


@pytest.mark.parametrize("old", [False, True])
def test_a_colour_photograph_for_a_grey_model(refused, tiny_run, demo_data, old):
    run = shutil.copytree(KEPT / "dcmm_pictures" / "run", "run") if old else tiny_run("chestxray_dcmm")
    assert "in colour" in refused(run, min(demo_data("derm7pt_hiervit").rglob("*.jp*g")))
