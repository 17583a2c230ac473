"""Bundles that bring code of their own."""

import shutil
import sys

import pandas as pd
import pytest

from dcmm_monai.engines import Predictor
from dcmm_monai.files import read_json, write_json, write_text


@pytest.fixture
def with_code(tiny_run, tmp_path, monkeypatch):
    """A function that copies a run, with `code` as its `scripts.mine` and `changes` to its inference config."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    ours = {name: module for name, module in list(sys.modules.items()) if name.partition(".")[0] == "scripts"}

    def copy(bundle, name, code, changes):
        run = shutil.copytree(tiny_run(bundle), tmp_path / name)
        write_text(run / "scripts" / "__init__.py", "")
        write_text(run / "scripts" / "mine.py", code)
        config = read_json(run / "configs" / "inference.json")
        write_json(run / "configs" / "inference.json", config | changes(config))
        return run

    yield copy
    for name in ("scripts", "scripts.mine"):
        sys.modules.pop(name, None)
    sys.modules.update(ours)


def pooling(config):
    return {"postprocessing": {"_target_": "scripts.mine.pool", "_mode_": "callable"}}


def test_each_run_gets_its_own_code(with_code):
    runs = [with_code("chestxray_dcmm", f"run{n}", f"def pool(*_):\n    return {n}\n", pooling) for n in (1, 2)]
    assert [Predictor.load(run).pool() for run in (*runs, runs[0])] == [1, 2, 1]


def test_explain_and_inference_agree_with_a_loader_and_a_pooling_of_ones_own(
    with_code, demo_nodules, dcmm_monai, monai_run
):
    def changes(config):
        config["preprocessing"]["transforms"][0] = {"_target_": "scripts.mine.Load"}
        return pooling(config)

    code = (
        "from dcmm_monai.transforms import LoadNoduled\n"
        "class Load(LoadNoduled): pass\n"
        "def pool(scores, weights): return scores.mean(0)\n"
    )
    run, nodule = with_code("lidc_hiervit", "run", code, changes), demo_nodules.iloc[0]
    dcmm_monai("explain", run, nodule["image"], "--mask", nodule["mask"], "--output-dir", "explained")
    demo_nodules[:1].to_csv("case.csv", index=False)
    monai_run(run / "configs" / "inference.json", dataset_dir="case.csv", output_dir="inferred")
    tables = (pd.read_csv(f"{name}/predictions.csv").filter(like="_pred") for name in ("explained", "inferred"))
    pd.testing.assert_frame_equal(*tables, atol=1e-5)
