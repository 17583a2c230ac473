import re
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from dcmm_monai import Model
from dcmm_monai.cohorts import split_cohort
from dcmm_monai.engines import ValidationScore
from dcmm_monai.engines.fitting import Fitting
from dcmm_monai.engines.scoring import Scorer
from dcmm_monai.files import read_json, write_json, write_text
from dcmm_monai.networks.encoders import ViTEncoder
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.runs.shipped import SHIPPED
from dcmm_monai.workflows.starting import with_encoder
from tests.commands import monai_words
from tests.runs import kept_inputs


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
        ("baseline", "no_such_net", "must be one of vit"),
        ("pretrained", "absent.pt", "pass --pretrained FOLDER/model.safetensors"),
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
    np.save(oblong := next(data.rglob("*.npy")), np.ones((80, 90)))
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


@pytest.mark.parametrize(
    ("changes", "kept"), [({"schedule#warmup": 0.1}, 5), ({"schedule": "null", "average": 0.5}, 2)]
)
def test_the_best_epoch_is_kept_once_the_rate_has_fallen(training, monai_run, monkeypatch, tmp_path, changes, kept):
    losses, weights = [3, 1, 2, 2.5, 1.5, 1.8], []

    def validate(self, scorer, outputs):
        weights.append(scorer.network.target_head.weight.detach().clone())
        return {"loss": losses[len(weights) - 1]}

    monkeypatch.setattr(ValidationScore, "_figures", validate)
    monai_run(**training("chestxray_dcmm", "run", epochs=6, **{"sampler#max_samples": 32}, **changes))
    assert read_json(tmp_path / "run" / "metrics.json")["best_epoch"] == kept
    assert torch.equal(torch.load(tmp_path / "run/models/model.pt")["target_head.weight"], weights[kept - 1])


def test_a_loss_that_turns_nan_stops_the_run(training, monai_run, tmp_path):
    assert "NaN" in monai_run(status=2, **training("chestxray_dcmm", "run", **{"optimizer#lr": 1e30}))
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["unfinished"]


def test_while_tuning_no_test_case_meets_the_network(training, monai_run, tiny_run, tmp_path, monkeypatch):
    reference, scored, score = tiny_run("derm7pt_hiervit"), set(), Scorer.score

    def watched(self, items, *wanted):
        results = score(self, items, *wanted)
        scored.update(item.case.split for item in results)
        return results

    monkeypatch.setattr(Scorer, "score", watched)
    monai_run(**training("derm7pt_hiervit", "run", score_test="false"))
    assert scored == {"val"}
    assert read_json(tmp_path / "run" / "metrics.json")["scored"] == "validation"
    # So test cases chose nothing: not the epoch, a prototype, the calibration or the threshold.
    for file in ("models/model.pt", "models/calibration.json"):
        assert (tmp_path / "run" / file).read_bytes() == (reference / file).read_bytes()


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


@pytest.mark.parametrize(
    ("name", "baseline"),
    [
        *(("chestxray_dcmm", baseline) for baseline in ("vit", "sbm", "deit", "timm/resnet10t.c3_in1k")),
        *(("lidc_hiervit", baseline) for baseline in ("vit", "test_resnet")),
        ("derm7pt_hiervit", "test_convnext"),
    ],
)
def test_a_baseline_is_one_override(training, monai_run, demo_nodules, tmp_path, name, baseline):
    few = {"epochs": 1, "batch_size": 2, "sampler#max_samples": 2, "tracking_uri": "none://"}
    if name == "lidc_hiervit":
        demo_nodules[:24].to_csv(few.setdefault("dataset_dir", "nodules.csv"), index=False)
    monai_run(**(arguments := training(name, "run", baseline=baseline, **few)))
    model = Model.load(tmp_path / "run")
    assert baseline.removeprefix("timm/") in str(model.bundle.config["network_def"]).lower()
    tested = pd.read_csv(tmp_path / "run" / "predictions.csv", dtype={"case_id": str}).set_index("case_id")
    cases = model.bundle.build("cohort").read(Path(arguments["dataset_dir"]), model.task).cases
    torch.manual_seed(1)
    again = model.predict([case for case in cases if case.case_id in tested.index[:2]]).filter(like="_prob_")
    np.testing.assert_allclose(again, tested[again.columns][:2], atol=1e-4)
    shutil.rmtree(tmp_path / "run")


def test_random_weights_are_not_frozen(tiny_run):
    assert Model.load(tiny_run("derm7pt_hiervit")).bundle.config["network_def"]["frozen"] == 0


def test_a_frozen_encoders_features_are_computed_once(training, monai_run, monkeypatch, tmp_path):
    whole, stem = [], ViTEncoder.stem

    def counted(self, pixels, keep=None, trace=None):
        if trace is None:  # as only the cache asks
            whole.append(len(pixels))
        assert not torch.is_grad_enabled(), "a training step ran the frozen blocks"
        return stem(self, pixels, keep, trace)

    monkeypatch.setattr(ViTEncoder, "stem", counted)
    table, frozen = kept_inputs.lesions(tmp_path / "data", 0, 30), {"network_def#frozen": 1, "views": 2}
    own = partial(training, "derm7pt_hiervit", dataset_dir=table, cache_dir="cache", epochs=3, **frozen)
    monai_run(**own("first"))
    splits = pd.read_csv("first/splits.csv")
    assert sum(whole) == len(splits) + (splits.split == "train").sum()
    whole.clear()
    monai_run(**own("another head", **{"network_def#features": 5}))
    assert not whole
    tested = pd.read_csv("first/predictions.csv").set_index("case_id").filter(like="_prob_")
    again = Model.load("first").predict(table).set_index("case_id").loc[tested.index, tested.columns]
    np.testing.assert_allclose(again, tested, atol=2e-3)
    monai_run(**own("other weights", seed=1))
    assert sum(whole) >= len(splits)


@pytest.mark.parametrize("name", ["lidc_hiervit", "chestxray_dcmm"])
def test_source_files_may_move_during_training(training, monai_run, monkeypatch, tmp_path, name):
    table = (kept_inputs.nodules if name == "lidc_hiervit" else kept_inputs.films)(tmp_path / "data", 0, 30)
    run = Fitting.run
    monkeypatch.setattr(Fitting, "run", lambda *given: (table.parent.rename("elsewhere"), run(*given)))
    monkeypatch.setattr("dcmm_monai.runs.cache.MEMORY_BUDGET", 0)
    monai_run(**training(name, "run", dataset_dir=table, epochs=1))
    assert "data:image" in (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert pd.read_csv("run/predictions.csv").filter(like="_prob_").notna().any(axis=None)


def test_an_image_size_may_be_a_height_and_a_width(training, monai_run, tmp_path):
    table = kept_inputs.films(tmp_path / "data", 0, 30)
    monai_run(**training("chestxray_dcmm", "run", dataset_dir=table, image_size=[24, 40], epochs=1))
    assert Model.load("run").folds[0].network.input_shape == (1, 24, 40)


def test_no_case_of_the_finding_stops_the_run(refusal, tmp_path):
    table = kept_inputs.films(tmp_path / "data", 0, 30)
    pd.read_csv(table).assign(label="NORMAL").to_csv(table, index=False)
    assert "PNEUMONIA" in refusal("chestxray_dcmm", dataset_dir=table).upper()


@pytest.mark.skipif(sys.platform == "win32", reason="runs a shell script")
def test_the_quickstart_is_quiet(tiny, tmp_path):
    """The script itself, in a tree whose installation is this one."""
    small = {key: value for key, value in tiny("lidc_hiervit").items() if key not in ("cache_dir", "tracking_uri")}
    words = monai_words("", small | {"precision": None, "epochs": 1, "map_cases": 0})[3:]
    for name, text in {"scripts/install.sh": "", ".venv/bin/python": f'exec "{sys.executable}" "$@"'}.items():
        write_text(tmp_path / name, f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "bundles").symlink_to(SHIPPED)
    script = shutil.copy(Path(__file__).parents[2] / "scripts" / "quickstart.sh", "scripts")
    done = subprocess.run(["sh", script, *words], capture_output=True, text=True)
    assert done.returncode == 0 and "DEMO run" in done.stdout, done.stderr
    assert not re.search(r"warn|deprecat|error", done.stdout + done.stderr, re.IGNORECASE)


@pytest.mark.parametrize("overlay", [[], ["paper.json"]])
def test_a_timm_baseline_gets_its_own_weights_unless_others_are_asked_for(tmp_path, overlay):
    def weights(root, **changes):
        overlays = [root / "configs" / name for name in overlay]
        bundle = Bundle.open(root, overlays=overlays, overrides={"baseline": "deit"} | changes)
        return with_encoder(bundle).config["pretrained"]

    assert weights(SHIPPED / "chestxray_dcmm") == "timm/deit_small_patch16_224.fb_in1k"
    assert weights(SHIPPED / "chestxray_dcmm", pretrained="mine.pt") == "mine.pt"
    own = shutil.copytree(SHIPPED / "chestxray_dcmm", tmp_path / "own")
    write_json(own / "configs" / "train.json", read_json(own / "configs" / "train.json") | {"pretrained": "random"})
    assert weights(own, pretrained="random") == "random"
