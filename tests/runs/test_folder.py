"""A finished run is opened only as it was written."""

import shutil
from pathlib import Path

import pytest
import torch

from dcmm_monai.engines import Predictor
from dcmm_monai.errors import UserError
from dcmm_monai.files import read_json, write_json
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.runs.configs import write_configs
from dcmm_monai.runs.folder import FORMAT_VERSION, MODEL, sha256


@pytest.fixture
def run(tiny_run, tmp_path):
    return shutil.copytree(tiny_run("chestxray_dcmm"), tmp_path / "run")


def change(path, **entries):
    write_json(path, read_json(path) | entries)


def test_a_newer_format_is_refused_by_name(run):
    change(run / "configs" / "metadata.json", format_version=FORMAT_VERSION + 1, layout="unheard of")
    with pytest.raises(UserError, match=f"has run format {FORMAT_VERSION + 1}.*newer dcmm-monai"):
        Predictor.load(run)


def test_damaged_foreign_and_missing_weights(run, tiny_run):
    whole = (run / MODEL).read_bytes()
    for content in (whole[:-1], whole[:9000] + bytes([whole[9000] ^ 1]) + whole[9001:]):
        (run / MODEL).write_bytes(content)
        with pytest.raises(UserError, match=r"model\.pt: damaged"):
            Predictor.load(run)
    shutil.copy(tiny_run("siim_dcmm") / MODEL, run / MODEL)
    with pytest.raises(UserError, match="from another run"):
        Predictor.load(run)
    (run / MODEL).unlink()
    with pytest.raises(UserError, match="missing"):
        Predictor.load(run)


def test_weights_must_fit_the_config_and_the_task(run):
    with pytest.raises(UserError, match="does not fit network_def"):
        Predictor.load(run, **{"network_def#depth": 2})
    change(run / "configs" / "task.json", target={"name": "grade", "classes": ["a", "b", "c"]})
    with pytest.raises(UserError, match="does not describe the outputs"):
        Predictor.load(run)


def test_a_model_file_may_hold_nothing_but_weights(run):
    torch.save(torch.load(run / MODEL) | {"origin": Path("elsewhere")}, run / MODEL)
    change(run / "configs" / "metadata.json", model_sha256=sha256(run / MODEL))
    with pytest.raises(UserError, match="holds more than weights"):
        Predictor.load(run)


def test_a_baked_config_keeps_what_its_components_refer_to(tmp_path):
    sizes = {"patch": 8, "grid": {"side": 4}, "image_size": "$@patch * @grid#side"}
    bundle = Bundle.open("chestxray_dcmm").changed(sizes)
    write_configs(tmp_path, bundle, bundle.task, {})
    baked = Bundle.open(tmp_path, "inference")
    assert baked.build("image_size") == 32 and "optimizer" not in baked.config
