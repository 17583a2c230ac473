"""What released versions wrote goes on working, with the numbers that it gave then.

Only documented commands and names appear here. `make_kept_run.py` wrote `kept/`, from `kept_inputs.py`.
"""

import json
import re
import shutil
from pathlib import Path

import monai
import numpy as np
import pandas as pd
import pytest
import torch

from dcmm_monai import Model, Nodule
from tests.commands import run_monai
from tests.runs import kept_inputs

KEPT = Path(__file__).with_name("kept") / "format-1"
INPUTS = {
    "hiervit_nodules": kept_inputs.nodules,
    "hiervit_pictures": kept_inputs.lesions,
    "dcmm_pictures": kept_inputs.films,
    "dcmm_matrices": kept_inputs.matrices,
    "vit_baseline": kept_inputs.films,
    "cross_validation": kept_inputs.films,
    "own_data": kept_inputs.films,
}
SINGLE = [name for name in INPUTS if name != "cross_validation"]
HIERVITS = ["hiervit_nodules", "hiervit_pictures"]
DEMO = "lidc_hiervit"  # a demo run, of which only configs/ and models/ are kept


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """Each run's table of twelve patients whom it has not seen."""
    tables = {write: write(tmp_path_factory.mktemp("kept") / "new", 1, 12) for write in set(INPUTS.values())}
    return {name: tables[write] for name, write in INPUTS.items()}


@pytest.fixture
def quickly(common):
    return {"epochs": 1, "device": "cpu", "tracking_uri": f"sqlite:///{(common / 'mlflow.db').as_posix()}"}


def copied(name):
    """The run, copied so that nothing can write into the original."""
    return Path(shutil.copytree(KEPT / name / "run", name))


def one_model(name):
    return copied(name) / "fold0" if name == "cross_validation" else copied(name)


def recorded(name, file):
    return json.loads((KEPT / name / file).read_bytes())


def assert_as_then(folder, then, rows=slice(None)):
    then = pd.read_csv(then)[rows].filter(regex="_pred$|_prob_|_expected$|^diameter_mm$")
    now = pd.read_csv(Path(folder, "predictions.csv"))[then.columns]
    pd.testing.assert_frame_equal(now, then, atol=1e-3, rtol=0)


def assert_scores(network, name):
    then = recorded(name, "scores.json")
    with torch.no_grad():
        scores = network(torch.from_numpy(kept_inputs.network_input(then["shape"])))
    np.testing.assert_allclose(scores, then["scores"], atol=1e-4)


def assert_trained(run, name):
    """It predicts what the kept run does, with a number for every test case."""
    columns = pd.read_csv(KEPT / name / "predictions.csv").filter(regex="_pred$").columns
    assert set(columns) <= set(pd.read_csv(Path(run, "predictions.csv")))
    assert Path(run, "models", "model.pt").is_file() and Path(run, "report.html").is_file()


@pytest.mark.parametrize("name", INPUTS)
def test_it_infers(monai_run, cases, name):
    monai_run(copied(name) / "configs" / "inference.json", dataset_dir=cases[name], output_dir="out")
    assert_as_then("out", KEPT / name / "predictions.csv")


@pytest.mark.parametrize("name", INPUTS)
def test_it_evaluates(monai_run, dcmm_monai, cases, name):
    if name in HIERVITS:
        dcmm_monai("evaluate", copied(name), cases[name], "--output-dir=out", "--prototype-inference")
        assert_as_then("out", KEPT / name / "by_prototypes.csv")
    else:
        monai_run(copied(name) / "configs" / "evaluate.json", dataset_dir=cases[name], output_dir="out")
        assert_as_then("out", KEPT / name / "predictions.csv")
    assert Path("out/report.html").is_file()


@pytest.mark.parametrize("name", INPUTS)
def test_it_explains(dcmm_monai, cases, name):
    image, *masks = sorted(cases[name].parent.glob("p1-000*"))
    dcmm_monai("explain", copied(name), image, *(f"--mask={mask}" for mask in masks), "--output-dir=out")
    assert_as_then("out", KEPT / name / "predictions.csv", slice(1))
    assert Path("out/explanation.html").is_file()


def test_its_corrections_give_what_they_gave(cases):
    name = "hiervit_nodules"
    image, mask = sorted(cases[name].parent.glob("p1-000*"))
    then = recorded(name, "corrections.json")["spiculation"]["5"]
    why = Model.load(copied(name)).explain(Nodule(image, mask=mask)).corrected(spiculation=5)
    assert why.score == pytest.approx(then["rating"], abs=1e-3)
    assert why.answers["malignancy"].probabilities == pytest.approx(then["probabilities"], abs=1e-3)


@pytest.mark.parametrize("name", [*INPUTS, DEMO])
def test_it_exports(dcmm_monai, name):
    dcmm_monai("export", one_model(name), "--format=torchscript", "--output-dir=out")
    assert_scores(torch.jit.load("out/model.ts"), name)


@pytest.mark.parametrize("name", [*SINGLE, DEMO])
def test_monai_loads_it(name):
    assert_scores(monai.bundle.load(copied(name).name, bundle_dir=".").eval(), name)


@pytest.mark.parametrize("name", ["hiervit_nodules", "dcmm_pictures"])
def test_monai_exports_it(name):
    run = copied(name).absolute()
    places = [f"--config_file={run / 'configs' / 'inference.json'}", f"--bundle_root={run}", "--filepath=model.ts"]
    assert run_monai(["ckpt_export", "network_def", *places]) == 0
    assert_scores(torch.jit.load("model.ts"), name)


def test_the_python_of_the_exports_page_prepares_a_case(cases):
    from dcmm_monai.cohorts.cohort import Case
    from dcmm_monai.engines import Predictor
    from dcmm_monai.images.regions import MaskFile

    name = "hiervit_nodules"
    image, mask = sorted(cases[name].parent.glob("p1-000*"))
    samples = Predictor.load(copied(name)).prepare(Case("nodule", "", image, regions=(MaskFile(mask),)))
    with torch.no_grad():
        scores = monai.bundle.load(name, bundle_dir=".").eval()(torch.as_tensor(samples.images).float())
    rating = 1 + 4 * np.average(scores[:, 0], weights=samples.weights)
    assert rating == pytest.approx(pd.read_csv(KEPT / name / "predictions.csv")["malignancy_pred"][0], abs=1e-3)


@pytest.mark.parametrize("name", INPUTS)
def test_it_is_fine_tuned(monai_run, dcmm_monai, cases, quickly, name):
    target = "--label=" + next(c for c in pd.read_csv(cases[name]) if c in ("malignancy", "diagnosis", "label"))
    finding = {"hiervit_pictures": ["--finding=melanoma"], "dcmm_matrices": ["--finding=MCI"]}.get(name, [])
    dcmm_monai("new", "tuned", "bundle", f"--data={cases[name]}", f"--parent={one_model(name)}", target, *finding)
    said = monai_run("bundle/configs/train.json", dataset_dir=cases[name], output_dir="out", **quickly)
    assert pd.read_csv("out/predictions.csv").filter(like="_prob_").notna().all(axis=None), said
    assert Path("out/models/model.pt").is_file()


@pytest.mark.parametrize("name", ["hiervit_nodules", "dcmm_matrices"])
def test_its_own_config_trains_again(monai_run, cases, quickly, name):
    monai_run(copied(name) / "configs" / "train.json", dataset_dir=cases[name], output_dir="out", **quickly)
    assert_trained("out", name)


def test_a_bundle_from_new_trains(monai_run, cases, quickly):
    shutil.copytree(KEPT / "new_bundle", "bundle")
    small = {"pretrained": "random", "image_size": 32, "network_def#depth": 1, "sampler#min_samples": 32}
    monai_run("bundle/configs/train.json", dataset_dir=cases["own_data"], output_dir="out", **small, **quickly)
    assert_trained("out", "own_data")


def test_a_cross_validation_is_compared(dcmm_monai):
    said = dcmm_monai("compare", copied("cross_validation"), shutil.copytree("cross_validation", "again"))
    assert re.search(r"AUC.*0\.984", said)
