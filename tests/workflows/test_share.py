import base64
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from huggingface_hub import ModelCard
from huggingface_hub.utils import filter_repo_objects

from dcmm_monai import Model, Nodule, UserError
from dcmm_monai.files import read_json, write_json
from dcmm_monai.runs.bundle import Bundle, with_references
from dcmm_monai.runs.hub import ALLOWED, texts_of
from dcmm_monai.runs.shipped import shipped_names
from dcmm_monai.workflows.share import export_hub

KEPT = Path(__file__).parents[1] / "runs" / "kept" / "format-1"


@pytest.fixture
def from_hub(monkeypatch, tmp_path):
    """A function that loads a folder as the hub would hand it out."""

    def load(folder):
        def snapshot_download(name, revision, allow_patterns):
            files = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
            for file in filter_repo_objects(files, allow_patterns=allow_patterns):
                (tmp_path / "snapshot" / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(folder / file, tmp_path / "snapshot" / file)
            return str(tmp_path / "snapshot")

        monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
        return Model.load("hf-hub:owner/name")

    return load


@pytest.fixture(scope="module")
def public(tmp_path_factory, demo_nodules, training, monai_run):
    """A run on generated nodules that carry LIDC-IDRI's identifiers, and their table."""
    folder = tmp_path_factory.mktemp("public")
    names = [f"LIDC-IDRI-{number + 1:04}" for number in pd.factorize(demo_nodules["patient_id"])[0]]
    demo_nodules.assign(patient_id=names)[:60].to_csv(table := folder / "nodules.csv", index=False)
    monai_run(**training("lidc_hiervit", folder / "run", dataset_dir=table, epochs=1))
    return folder / "run", table


def content(folder):
    return b"".join(path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file())


def pictures_in(run):
    weights = [torch.load(file, weights_only=True) for file in run.rglob("model.pt")]
    crops = [value.flatten(0, -3) for own in weights for name, value in own.items() if name.endswith("crops")]
    return [crop.numpy().tobytes() for own in crops for crop in own if len(crop.unique()) > 8]


def assert_nothing_private(shared, run):
    held = content(shared)
    tables = pd.concat(pd.read_csv(file, dtype=str) for file in run.rglob("splits.csv"))
    names = {name for name in (*tables["case_id"], *tables["patient_id"].dropna()) if not name.isdecimal()}
    assert names and not [name for name in names if name.encode() in held]
    assert not [crop for crop in pictures_in(run) if crop in held or base64.b64encode(crop)[:64] in held]
    assert str(run.parents[1]).encode() not in held
    own = {read_json(file).get("model_sha256", "").encode() for file in shared.rglob("metadata.json")}
    assert set(re.findall(rb'"([0-9a-f]{12,})"', held)) <= own
    assert {file.suffix for file in shared.rglob("*") if file.is_file()} == {
        ".json",
        ".md",
        ".conf",
        ".safetensors",
        "",
    }
    for file in shared.rglob("*.safetensors"):
        weights = safetensors.torch.load_file(file)
        assert not any(value.any() for value in weights.values() if value.dtype == torch.uint8)
        assert "case_rows" not in weights or (weights["case_rows"][:, 0] == -1).all()


@pytest.mark.parametrize("kind", ["lidc_hiervit", "folds", "chestxray_dcmm", "adni_dcmm"])
def test_it_is_the_same_model(kind, request, tiny_run, demo_data, dcmm_monai, from_hub, tmp_path):
    run = request.getfixturevalue("tiny_folds") if kind == "folds" else tiny_run(kind)
    dcmm_monai("export", run, "--format", "hub", "--output-dir", shared := tmp_path / "shared")
    original = Model.load(run)
    cases = original.read(demo_data(original.name)).cases[-2:]
    case = Nodule(cases[0].image, mask=cases[0].regions[0].path) if original.task.attributes else cases[0].image
    expected = original.explain(case, insist=True)
    for model in Model.load(shared), from_hub(shared):
        pd.testing.assert_frame_equal(model.predict(list(cases)), original.predict(list(cases)), atol=1e-6)
        why = model.explain(case, insist=True)
        assert (why.score, why.baseline) == pytest.approx((expected.score, expected.baseline), abs=1e-6)
        assert why.terms == pytest.approx(expected.terms, abs=1e-6)
        assert why.maps.keys() == expected.maps.keys()
        for name, values in why.maps.items():
            np.testing.assert_allclose(values, expected.maps[name], atol=1e-5)
    if original.task.attributes:
        assert pictures_in(run)
        shown = [own for similar in why.similar.values() for own in similar.nearest]
        assert shown and all(own.crop is None and own.rating.label for own in shown)
    why.save(tmp_path / "page")
    if kind != "chestxray_dcmm":  # its generated files have the public set's names
        assert_nothing_private(shared, run)
    card = ModelCard.load(shared / "README.md")
    assert card.data.license == "apache-2.0" and re.search(r"model +95% interval +n +constant", card.text)


def test_a_public_set_is_credited_and_its_patients_are_not_tested_on(public, dcmm_monai, tmp_path):
    run, table = public
    shared, splits = export_hub(run, tmp_path / "shared"), pd.read_csv(run / "splits.csv")
    learned = sorted(set(splits.query("split != 'test'")["patient_id"]))
    assert read_json(shared / "trained_on.json") == {"LIDC-IDRI": learned}
    assert re.search(rf"Armato.*CC BY 3.0. {len(learned)} patients", (shared / "README.md").read_text())
    assert not [crop for crop in pictures_in(run) if crop in content(shared)]
    dcmm_monai("evaluate", shared, table, "--output-dir", "out")
    assert set(pd.read_csv("out/predictions.csv")["case_id"]) == set(splits.query("split == 'test'")["case_id"])


def test_pictures_stay_only_where_the_licence_allows(public, tiny_run, dcmm_monai, tmp_path):
    options = "--format", "hub", "--keep-pictures", "--output-dir", tmp_path / "shared"
    assert "private data" in dcmm_monai("export", tiny_run("lidc_hiervit"), *options, status=2)
    assert "no similar cases" in dcmm_monai("export", tiny_run("chestxray_dcmm"), *options, status=2)
    lineage = read_json((tuned := shutil.copytree(public[0], tmp_path / "tuned")) / "lineage.json")
    lineage["sources"].append(lineage["sources"][0] | {"register": ""})
    write_json(tuned / "lineage.json", lineage)
    assert "private data" in dcmm_monai("export", tuned, *options, status=2)
    assert not (tmp_path / "shared").exists()
    dcmm_monai("export", public[0], *options)
    ours, theirs = (Model.load(folder).folds[0].network.case_crops for folder in (tmp_path / "shared", public[0]))
    assert ours.any() and torch.equal(ours, theirs)


def test_no_path_is_passed_on(public, tmp_path):
    file = (run := shutil.copytree(public[0], tmp_path / "run")) / "configs" / "train.json"
    handler = {"_target_": "TensorBoardStatsHandler", "log_dir": "/home/st-mary/logs"}
    config = read_json(file) | {"parent": "/st-mary/run", "pretrained": "st-mary/vit.pt", "handlers": [handler]}
    write_json(file, config | {"train": config["train"] | {"handlers": [handler]}})
    assert b"st-mary" not in content(export_hub(run, tmp_path / "shared"))
    write_json(file, config | {"thinning": {"_target_": "scripts.Own", "table": "C:\\st-mary\\ids.csv"}})
    with pytest.raises(UserError, match="table holds the path"):
        export_hub(run, tmp_path / "refused")
    assert not (tmp_path / "refused").exists()


def test_a_shared_model_can_be_fine_tuned(public, demo_nodules, training, monai_run, tmp_path):
    shared = export_hub(public[0], tmp_path / "shared")
    demo_nodules[["patient_id", "nodule_id", "image", "mask", "malignancy"]][60:].to_csv("own.csv", index=False)
    monai_run(**training("lidc_hiervit", tmp_path / "tuned", dataset_dir="own.csv", parent=shared, epochs=1))
    card = (export_hub(tmp_path / "tuned", tmp_path / "again") / "README.md").read_text()
    assert "not public" in card and "Armato" in card
    assert read_json(tmp_path / "again" / "trained_on.json") == read_json(shared / "trained_on.json")


@pytest.mark.parametrize("name", ["dcmm_pictures", "hiervit_nodules"])
def test_runs_of_the_first_release(name, from_hub, tmp_path):
    run = shutil.copytree(KEPT / name / "run", tmp_path / "run")
    metadata = read_json(run / "configs" / "metadata.json")
    if name == "hiervit_nodules":
        write_json(run / "configs" / "metadata.json", metadata | {"demo": False})
        with pytest.raises(UserError, match="patch by patch"):
            export_hub(run, tmp_path / "shared")
    write_json(run / "configs" / "metadata.json", metadata | {"demo": True})
    shared = export_hub(run, tmp_path / "shared")
    assert_nothing_private(shared, run)
    ours, theirs = from_hub(shared).folds[0], Model.load(run).folds[0]
    assert json.dumps(ours.calibrations, default=vars) == json.dumps(theirs.calibrations, default=vars)
    images = torch.rand(2, *ours.network.input_shape, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(ours.network(images), theirs.network(images))


@pytest.mark.parametrize("name", shipped_names())
@pytest.mark.parametrize("overlays", [(), ("paper",)])
def test_shipped_recipes_need_no_trust(name, overlays):
    config = Bundle.open(name, overlays=overlays).config
    used = with_references(config, {"cohort", "preprocessing", "network_def", "inferer", "postprocessing"})
    assert {text for key, text in texts_of(used) if key == "_target_"} <= ALLOWED
