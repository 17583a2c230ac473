import shutil
from dataclasses import replace

import nibabel
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from dcmm_monai.cohorts import split_cohort
from dcmm_monai.engines import Predictor
from dcmm_monai.engines.evaluator import Evaluator
from dcmm_monai.engines.fitting import Fitting
from dcmm_monai.files import read_json, write_json
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.runs.shipped import SHIPPED
from dcmm_monai.workflows.train import _with_baseline


@pytest.fixture
def refusal(training, monai_run, tmp_path):
    """A function that gives the message with which a training stops, having written no run."""

    def message(name, **changes):
        output = monai_run(status=2, **training(name, "run", **changes))
        assert "Epoch" not in output
        assert "DEMO" not in output
        assert not (tmp_path / "run").exists()
        return output.partition("\nError: ")[2]

    return message


@pytest.mark.parametrize(
    ("option", "value", "cause"),
    [
        ("dataset_dir", "absent", "absent: no such file"),
        ("dataset_dir", ".", "holds no"),
        ("dataset_dir", "", "not a path"),
        ("dataset_dir", "None", "was read as None"),
        ("dataset_dir", "null", "was read as None"),
        ("dataset_dir", "2024_01", "was read as 202401"),
        ("dataset_dir", "scans#2", "was read as 'scans'"),
        ("datset_dir", "data", "Did you mean --dataset_dir?"),
        ("network_def#dpeth", 3, "dpeth"),
        ("network_def#degree", "no", "--network_def#degree is 'no', but must be true or false"),
        ("optimizer#rate", 1, "rate"),
        ("optimizer#lr", "0,001x", "must be a number"),
        ("sampler#max_samples", 0, "max_samples is 0"),
        ("epochs", 0, "--epochs is 0"),
        ("fold", 5, "numbered from 0"),
        ("device", "gpu", "--device is 'gpu'"),
        ("baseline", "resnet", "must be one of vit"),
        ("pretrained", "absent.pt", "pass --pretrained FILE"),
        ("bundle_root", "absent", "holds no bundle"),
        ("output_dir", SHIPPED / "chestxray_dcmm" / "run", "among the shipped bundles"),
        ("cache_dir", SHIPPED / "cache", "among the shipped bundles"),
    ],
)
def test_a_wrong_option_stops_before_training(refusal, option, value, cause):
    assert cause in refusal("chestxray_dcmm", **{option: value})


def test_nothing_is_written_over(refusal, tiny_run, tmp_path):
    assert "already holds a run" in refusal("chestxray_dcmm", output_dir=tiny_run("chestxray_dcmm"))
    (tmp_path / "thesis.txt").touch()
    assert "is not empty" in refusal("chestxray_dcmm", output_dir=tmp_path)


def test_faults_of_a_nodule_table_and_of_its_images_come_in_one_list(refusal, demo_data, tmp_path):
    data = shutil.copytree(demo_data("lidc_hiervit"), tmp_path / "data")
    table = pd.read_csv(data / "annotations.csv").drop_duplicates("nodule_id", ignore_index=True)[:9]
    (data / table["image"][0]).unlink()
    (data / table["image"][1]).write_bytes((data / table["image"][1]).read_bytes()[:900])
    mask = nibabel.load(data / table["mask"][2])
    nibabel.Nifti1Image(np.zeros(mask.shape, np.uint8), mask.affine).to_filename(data / table["mask"][2])
    nibabel.Nifti1Image(np.ones((5, 5, 5), np.uint8), np.eye(4)).to_filename(data / table["mask"][3])
    table.loc[4, "malignancy"] = 7
    table.to_csv(data / "annotations.csv", index=False)
    heading, *lines = refusal("lidc_hiervit", dataset_dir=data).strip().splitlines()
    assert heading == "5 problems:"
    for row, named in enumerate([*table["image"][:2], *table["mask"][2:4], "not on its scale"], 2):
        assert any(f"annotations.csv, row {row}:" in line and named in line for line in lines), lines


def test_faults_of_pictures_and_matrices_name_their_files(refusal, demo_data, tmp_path):
    radiograph = next(demo_data("chestxray_dcmm").rglob("*.jpeg")).read_bytes()
    for name, content in {"cut.jpeg": radiograph[:900], "label.jpeg": radiograph}.items():
        (tmp_path / name).write_bytes(content)
    Image.new("L", (40, 40)).save("frames.tif", save_all=True, append_images=[Image.new("L", (40, 40), 9)])
    nibabel.Nifti1Image(np.ones((9, 9, 9), np.uint8), np.eye(4)).to_filename("volume.nii")
    shutil.copy(next(demo_data("inbreast_dcmm").rglob("*.dcm")), "breast.dcm")
    names = ["cut.jpeg", "frames.tif", "volume.nii", "breast.dcm", "label.jpeg"]
    table = pd.DataFrame({"image": names, "patient_id": range(5), "label": ["normal"] * 4 + ["fracture"]})
    table.to_csv("cases.csv", index=False)
    message = refusal("chestxray_dcmm", dataset_dir="cases.csv")
    assert message.startswith("5 problems")
    assert all(cause in message for cause in [*names[:4], "its modality is MG", "'fracture', which is not one of"])

    data = shutil.copytree(demo_data("adni_dcmm"), tmp_path / "data")
    np.save(oblong := next(data.rglob("*.npy")), np.ones((90, 80)))
    assert "square" in refusal("adni_dcmm", dataset_dir=data).partition(oblong.name)[2]


def test_a_patient_on_two_sides_stops_the_run(refusal, monkeypatch):
    def leaking(*arguments):
        cohort = split_cohort(*arguments)
        patient = cohort.part("train")[0].patient_id
        leaked = replace(cohort.part("test")[0], patient_id=patient)
        return replace(cohort, cases=(*cohort.part("train"), *cohort.part("val"), leaked))

    monkeypatch.setattr("dcmm_monai.workflows.data.split_cohort", leaking)
    assert "on two sides of the split" in refusal("adni_dcmm")


@pytest.mark.parametrize("name", ["lidc_hiervit", "chestxray_dcmm", "adni_dcmm"])
def test_a_runs_records_agree(tiny_run, name):
    run = tiny_run(name)
    splits = pd.read_csv(run / "splits.csv")
    assert splits.groupby("patient_id")["split"].nunique().max() == 1
    tested = splits["split"] == "test"
    assert pd.read_csv(run / "predictions.csv")["case_id"].tolist() == splits["case_id"][tested].tolist()
    (source,) = read_json(run / "lineage.json")["sources"]
    assert len(source["patients"]) == splits["patient_id"][~tested].nunique()


@pytest.mark.parametrize(("changes", "kept"), [({}, 5), ({"schedule": "null"}, 2)])
def test_the_best_epoch_is_kept_once_the_rate_has_fallen(training, monai_run, monkeypatch, tmp_path, changes, kept):
    losses, weights = [3, 1, 2, 2.5, 1.5, 1.8], []

    def validate(self):
        weights.append(self.network.target_head.weight.detach().clone())
        return {"val/loss": losses[len(weights) - 1]}

    monkeypatch.setattr(Fitting, "_validate", validate)
    monai_run(**training("chestxray_dcmm", "run", epochs=6, **{"sampler#max_samples": 32}, **changes))
    assert read_json(tmp_path / "run" / "metrics.json")["best_epoch"] == kept
    assert torch.equal(torch.load(tmp_path / "run/models/model.pt")["target_head.weight"], weights[kept - 1])


def test_a_loss_that_turns_nan_stops_the_run(training, monai_run, tmp_path):
    assert "NaN" in monai_run(status=2, **training("chestxray_dcmm", "run", **{"optimizer#lr": 1e30}))
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["unfinished"]


def test_while_tuning_no_test_case_meets_the_network(training, monai_run, tiny_run, tmp_path, monkeypatch):
    reference, scored, iteration = tiny_run("derm7pt_hiervit"), set(), Evaluator._iteration

    def watched(self, engine, pack):
        scored.update(case.split for case, _ in pack)
        return iteration(self, engine, pack)

    monkeypatch.setattr(Evaluator, "_iteration", watched)
    monai_run(**training("derm7pt_hiervit", "run", score_test="false"))
    assert scored == {"train", "val"}
    assert read_json(tmp_path / "run" / "metrics.json")["scored"] == "validation"
    # So test cases chose nothing: not the epoch, a prototype, the calibration or the threshold.
    assert (tmp_path / "run/models/model.pt").read_bytes() == (reference / "models/model.pt").read_bytes()


def test_a_demo_learns_and_says_what_it_is(training, monai_run, tmp_path):
    output = monai_run(**training("adni_dcmm", None, dataset_dir=None, epochs=8))
    (run,) = (tmp_path / "runs").glob("adni_dcmm-demo-*")
    metrics = read_json(run / "metrics.json")
    assert metrics["demo"] is read_json(run / "configs" / "metadata.json")["demo"] is True
    assert metrics["epochs"][-1]["train/target"] < metrics["epochs"][0]["train/target"]
    assert "DEMO results" in output
    assert "DEMO" in monai_run(run / "configs" / "inference.json", dataset_dir=run / "demo_data")


def test_a_config_kept_elsewhere_needs_its_bundle(training, monai_run, refusal, tmp_path):
    own = shutil.copy(SHIPPED / "adni_dcmm" / "configs" / "train.json", tmp_path / "mine.json")
    assert "--bundle_root" in refusal("adni_dcmm", config=own)
    monai_run(**training("adni_dcmm", "run", config=own, bundle_root=SHIPPED / "adni_dcmm", epochs=1))
    assert read_json(tmp_path / "run" / "configs" / "train.json")["epochs"] == 1


@pytest.mark.parametrize("baseline", ["vit", "sbm", "deit", "swin", "maxvit", "convit"])
def test_a_baseline_is_one_override(training, monai_run, demo_data, tmp_path, baseline):
    few = {"epochs": 1, "batch_size": 2, "sampler#max_samples": 2, "tracking_uri": "none://"}
    monai_run(**training("chestxray_dcmm", "run", baseline=baseline, **few))
    predictor = Predictor.load(tmp_path / "run")
    assert baseline in getattr(predictor.network, "architecture", type(predictor.network).__name__.lower())
    tested = pd.read_csv(tmp_path / "run" / "predictions.csv").set_index("case_id").filter(like="_prob_")[:2]
    cases = predictor.bundle.build("cohort").read(demo_data("chestxray_dcmm"), predictor.task).cases
    torch.manual_seed(1)
    again = predictor.predict(case for case in cases if case.case_id in tested.index).cases
    np.testing.assert_allclose(again[tested.columns], tested, atol=1e-4)
    shutil.rmtree(tmp_path / "run")


@pytest.mark.parametrize("overlay", [[], ["paper.json"]])
def test_a_timm_baseline_gets_its_own_weights_unless_others_are_asked_for(tmp_path, overlay):
    def weights(root, **changes):
        overlays = [root / "configs" / name for name in overlay]
        bundle = Bundle.open(root, overlays=overlays, overrides={"baseline": "deit"} | changes)
        return _with_baseline(bundle).config["pretrained"]

    assert weights(SHIPPED / "chestxray_dcmm") == "timm/deit_small_patch16_224.fb_in1k"
    assert weights(SHIPPED / "chestxray_dcmm", pretrained="mine.pt") == "mine.pt"
    own = shutil.copytree(SHIPPED / "chestxray_dcmm", tmp_path / "own")
    write_json(own / "configs" / "train.json", read_json(own / "configs" / "train.json") | {"pretrained": "random"})
    assert weights(own, pretrained="random") == "random"
