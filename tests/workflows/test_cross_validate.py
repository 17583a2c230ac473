import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient
from sklearn.metrics import roc_auc_score

from dcmm_monai.engines import Predictor
from dcmm_monai.files import read_json
from dcmm_monai.workflows import cross_validate as module

CHEST = "chestxray_dcmm"


def table(path):
    return pd.read_csv(path, dtype={"case_id": str, "patient_id": str})


@pytest.fixture(scope="module")
def cross_validate(dcmm_monai, demo_data, tiny_options):
    def run(name, out, *options, data=None, status=0, **changes):
        settings = tiny_options(name, **{"folds": 2, "epochs": 1} | changes)
        places = "--dataset-dir", data or demo_data(name), "--output-dir", out
        return dcmm_monai("cross-validate", name, *places, *settings, *options, status=status)

    return run


@pytest.fixture(scope="module")
def chest(cross_validate, tmp_path_factory):
    """A cross-validation that was interrupted after its first fold, and run again."""
    out, train = tmp_path_factory.mktemp("chest") / "folds", module.train_bundle

    def first_only(bundle, **options):
        if bundle.config["fold"]:
            raise KeyboardInterrupt
        train(bundle, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "train_bundle", first_only)
        cross_validate(CHEST, out, status=130)
    assert not (out / "metrics.json").exists()
    assert "other seed" in cross_validate(CHEST, out, seed=1, status=2)
    made = (out / "fold0/models/model.pt").stat().st_mtime_ns
    cross_validate(CHEST, out)
    assert (out / "fold0/models/model.pt").stat().st_mtime_ns == made
    return out


def test_folds_rotate_and_keep_a_published_test_split_out(chest, demo_data):
    pooled = table(chest / "predictions.csv")
    files = ["/".join(file.parts[-3:]) for file in demo_data(CHEST).rglob("*.jpeg")]
    assert sorted(pooled.case_id) == sorted(name for name in files if not name.startswith("test/"))
    for fold, scored in pooled.groupby("fold"):
        splits = table(chest / f"fold{fold}/splits.csv")
        assert not splits.case_id.str.startswith("test/").any()
        assert not set(scored.patient_id) & set(splits[splits.split != "test"].patient_id)
    assert "own test split are in no fold" in (chest / "report.html").read_text(encoding="utf-8").replace("&#39;", "'")


def test_pooled_figures_are_those_of_scikit_learn(chest):
    pooled, metrics = table(chest / "predictions.csv"), read_json(chest / "metrics.json")

    def auc(part):
        return roc_auc_score(part.diagnosis_true == "PNEUMONIA", part.diagnosis_prob_PNEUMONIA)

    folds = [auc(part) for _, part in pooled.groupby("fold")]
    assert metrics["per_case"]["diagnosis"]["auc"]["value"] == pytest.approx(auc(pooled))
    assert metrics["by_fold"]["mean"]["auc"] == pytest.approx(np.mean(folds))
    assert metrics["by_fold"]["sd"]["auc"] == pytest.approx(np.std(folds, ddof=1))


def test_a_finished_cross_validation_is_kept(chest, cross_validate, demo_data, tmp_path):
    assert "Already finished" in cross_validate(CHEST, chest)
    fewer = shutil.copytree(demo_data(CHEST), tmp_path / "fewer")
    next(fewer.glob("**/train/NORMAL/*")).unlink()
    assert "other data" in cross_validate(CHEST, chest, data=fewer, status=2)
    assert "already holds a run" in cross_validate(CHEST, chest / "fold0", status=2)


def test_the_folds_are_an_ensemble(chest, dcmm_monai, demo_data, tmp_path):
    chances = {}
    for name, run in {"both": chest, "0": chest / "fold0", "1": chest / "fold1"}.items():
        dcmm_monai("evaluate", run, demo_data(CHEST), "--output-dir", tmp_path / name)
        chances[name] = table(tmp_path / name / "predictions.csv").set_index("case_id").diagnosis_prob_PNEUMONIA
    both = chances["both"]
    assert both.index.str.startswith("test/").all()
    assert np.allclose(both, (chances["0"][both.index] + chances["1"][both.index]) / 2, atol=1e-5)
    assert "test cases differ" in dcmm_monai("compare", tmp_path / "both", tmp_path / "0", status=2)


def test_its_recipe_trains_one_model_and_its_folder_is_no_parent(chest, training, monai_run, tmp_path):
    assert "is a cross-validation" in monai_run(status=2, **training(CHEST, "run", parent=chest))
    monai_run(**training(CHEST, "run", config=chest / "configs/train.json", epochs=1))
    assert Predictor.load(tmp_path / "run").network.input_shape == (1, 32, 32)


def test_thinned_folds_still_score_every_case(chest, cross_validate, tmp_path):
    thinning = json.dumps({"_target_": "dcmm_monai.cohorts.Thinning", "patients": 0.3})
    assert "parent run" not in cross_validate(CHEST, tmp_path / "out", thinning=thinning)
    assert set(table(tmp_path / "out/predictions.csv").case_id) == set(table(chest / "predictions.csv").case_id)


def test_without_score_test_validation_cases_are_pooled(cross_validate, tmp_path):
    assert "No test case was scored" in cross_validate(CHEST, tmp_path / "out", score_test=False)
    pooled = table(tmp_path / "out/predictions.csv")
    assert pooled.case_id.is_unique and read_json(tmp_path / "out/metrics.json")["scored"] == "validation"
    for fold, scored in pooled.groupby("fold"):
        assert set(table(tmp_path / f"out/fold{fold}/splits.csv").set_index("case_id").split[scored.case_id]) == {"val"}


def test_folds_in_parallel_have_nested_records(cross_validate, tiny, tmp_path):
    cross_validate("adni_dcmm", out := tmp_path / "in parallel", "--jobs", 2)
    client = MlflowClient(tiny("adni_dcmm")["tracking_uri"])
    runs = client.search_runs([client.get_experiment_by_name("adni_dcmm").experiment_id])
    (parent,) = (run.info.run_id for run in runs if run.info.run_name == out.name)
    nested = {run.info.run_name for run in runs if run.data.tags.get("mlflow.parentRunId") == parent}
    assert nested == {"fold0", "fold1"} and (out / "LICENSE").is_file()


def test_nodules_are_pooled_with_their_slices_and_prototype_inference(tiny_folds):
    out = tiny_folds
    pooled, slices = table(out / "predictions.csv"), table(out / "slices.csv")
    assert sorted(pooled.case_id) == sorted(table(out / "fold0/splits.csv").case_id)
    assert len(slices) == sum(len(table(out / f"fold{fold}/slices.csv")) for fold in (0, 1))
    other = table(out / "prototype_inference/predictions.csv")
    error = (other.malignancy_true - other.malignancy_pred).abs().mean()
    by_prototypes = read_json(out / "metrics.json")["prototype_inference"]
    assert by_prototypes["per_case"]["malignancy"]["mae"]["value"] == pytest.approx(error)

    program = "import sys, dcmm_monai.cli as cli; cli.main(sys.argv[1:]); assert 'torch' not in sys.modules"
    command = [sys.executable, "-c", program, "compare", out, out / "prototype_inference"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert f"{error - (pooled.malignancy_true - pooled.malignancy_pred).abs().mean():+z.3f}" in printed
