"""Evaluation and inference through MONAI's command."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import nibabel
import numpy as np
import pandas as pd
import pytest

from dcmm_monai import Model
from dcmm_monai.files import read_json
from dcmm_monai.runs.shipped import SHIPPED


@pytest.mark.parametrize("files", [["evaluate.json"], ["train.json", "evaluate.json"]])
def test_a_shipped_overlay_takes_the_run_as_its_bundle_root(tiny_run, demo_data, monai_run, tmp_path, files):
    run, configs = tiny_run("derm7pt_hiervit"), [SHIPPED / "derm7pt_hiervit" / "configs" / file for file in files]
    options = {"dataset_dir": demo_data("derm7pt_hiervit"), "output_dir": "out", "prototype_inference": "true"}
    assert "not a run" in monai_run(configs, 2, **options)
    monai_run(configs, bundle_root=run, **options)
    tables = (pd.read_csv(folder / "predictions.csv") for folder in (tmp_path / "out", run / "prototype_inference"))
    pd.testing.assert_frame_equal(*tables, atol=1e-4)
    assert "already holds" in monai_run(configs, 2, bundle_root=run, **options)


def test_inference_finishes_the_readable_files_and_lists_the_others(tiny_run, demo_data, monai_run, tmp_path):
    (folder := tmp_path / "images").mkdir()
    radiograph = next(demo_data("chestxray_dcmm").rglob("*.jpeg")).read_bytes()
    for name, content in {"a.jpeg": radiograph, "b.jpeg": radiograph[:900], "d.jpeg": radiograph}.items():
        (folder / name).write_bytes(content)
    shutil.copy(next(demo_data("inbreast_dcmm").rglob("*.dcm")), folder / "c.dcm")
    config = SHIPPED / "chestxray_dcmm" / "configs" / "inference.json"
    output = monai_run(config, 2, bundle_root=tiny_run("chestxray_dcmm"), dataset_dir=folder, output_dir="out")
    assert pd.read_csv("out/predictions.csv")["case_id"].tolist() == ["a.jpeg", "d.jpeg"]
    for name, problem in zip(["b.jpeg", "c.dcm"], pd.read_csv("out/failures.csv")["problem"], strict=True):
        assert name in problem
        assert problem in output


def test_without_patient_identifiers_only_the_training_images_are_left_out(tiny_run, demo_data, monai_run, tmp_path):
    run, data = tiny_run("chestxray_dcmm"), demo_data("chestxray_dcmm") / "chest_xray"
    for label in ("NORMAL", "PNEUMONIA"):
        (tmp_path / "data" / label).mkdir(parents=True)
        for index, file in enumerate([min(data.glob(f"train/{label}/*")), *sorted(data.glob(f"test/{label}/*"))[:3]]):
            shutil.copy(file, tmp_path / "data" / label / f"{index}.jpeg")
    monai_run(run / "configs" / "evaluate.json", dataset_dir="data", output_dir="out")
    assert read_json(tmp_path / "out" / "metrics.json")["counts"]["cases"] == 6
    for file in tmp_path.glob("data/*/[123].jpeg"):
        file.unlink()
    assert "learned from all 2" in monai_run(run / "configs" / "evaluate.json", 2, dataset_dir="data")


def test_a_nodule_scores_the_same_from_dicom_and_from_nifti_in_any_orientation(shared_data, tiny_run, monai_run):
    table = pd.read_csv(shared_data / "lidc-nodules" / "annotations.csv")
    table = table[table["nodule_id"] == table["nodule_id"][0]]
    table = table.assign(**{key: str(shared_data / "lidc-nodules") + "/" + table[key] for key in ("image", "mask")})
    table.to_csv("stored.csv", index=False)
    nibabel.load(table["image"][0]).as_reoriented([[2, -1], [0, -1], [1, 1]]).to_filename("turned.nii")
    table.assign(image="turned.nii").to_csv("turned.csv", index=False)
    ratings = []
    for index, data in enumerate([shared_data / "LIDC-IDRI", "stored.csv", "turned.csv"]):
        monai_run(tiny_run("lidc_hiervit") / "configs" / "inference.json", dataset_dir=data, output_dir=f"out{index}")
        ratings.append(pd.read_csv(f"out{index}/predictions.csv").filter(regex="_pred$"))
    pd.testing.assert_frame_equal(ratings[0], ratings[1], atol=0.05)
    pd.testing.assert_frame_equal(ratings[1], ratings[2], atol=1e-4)


def test_a_matrix_of_another_atlas_is_refused_or_if_it_is_padded_flagged(tiny_run, monai_run, tmp_path):
    (folder := tmp_path / "matrices").mkdir()
    for count in (84, 90):
        np.save(folder / f"{count}.npy", np.random.default_rng(0).random((count, count)))
    output = monai_run(tiny_run("adni_dcmm") / "configs" / "inference.json", 2, dataset_dir=folder)
    assert "84.npy: has 84 regions, and the model is for matrices of 90" in output and "Scored 1 case" in output
    monai_run(tiny_run("adni_dcmm", paper=True) / "configs" / "inference.json", dataset_dir=folder, output_dir="out")
    smaller, usual = pd.read_csv("out/predictions.csv")["flags"].fillna("")
    assert "84 regions, and those that the model was trained on had 90" in smaller and "regions" not in usual


@pytest.mark.parametrize("config", ["evaluate.json", "inference.json"])
def test_two_jobs_do_not_share_a_folder(tiny_run, demo_data, monai_run, monkeypatch, tmp_path, config):
    """The second starts while the first is scoring."""
    config, places = tiny_run("adni_dcmm") / "configs" / config, {"dataset_dir": demo_data("adni_dcmm")}
    places["output_dir"], score, second = tmp_path / "out", Model.score, []

    def meanwhile(*arguments):
        with ThreadPoolExecutor(1) as other:
            second.append(other.submit(monai_run, config, 2, **places).result())
        return score(*arguments)

    monkeypatch.setattr(Model, "score", meanwhile)
    monai_run(config, **places)
    assert "another process is writing into it" in second[0] and (tmp_path / "out/predictions.csv").is_file()
