import json
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

from dcmm_monai import Model
from dcmm_monai.deploy import example, export, exports
from dcmm_monai.engines import Predictor
from dcmm_monai.errors import UserError
from dcmm_monai.networks import AdditiveHierViT, DCMMTransformer, SBMTransformer

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::torch.jit.TracerWarning")
GRAPHS = ("torchscript", "onnx")
KEPT = Path(__file__).parents[1] / "runs" / "kept" / "format-1"


def changed_copy(run, folder, file, **changes):
    path = shutil.copytree(run, folder) / "configs" / file
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes), encoding="utf-8")
    return folder


def assert_holds_no_case(path, run):
    """The graph has the encoder's weights, and no picture of a training case."""
    weights, content = torch.load(run / "models" / "model.pt"), path.read_bytes()
    assert any(own.numpy().tobytes() in content for name, own in weights.items() if name.endswith("fc1.bias"))
    paper = "prototypes.0.valid" in weights
    crop = weights["prototypes.0.crops"][weights["prototypes.0.valid"]][0] if paper else weights["case_crops"][0]
    assert crop.any() and crop.numpy().tobytes() not in content
    assert weights["prototypes.0.source" if paper else "case_rows"].numpy().tobytes() not in content


def assert_gives_the_runs_numbers(run, data, format, folder):
    model, folder = Model.load(run), export(run, format, folder)
    program = runpy.run_path(folder / "example.py", run_name="__main__")
    graph, contract, cases = program["graph"], program["contract"], model.read(data).cases[:4]
    table = model.predict(cases, insist=True).filter(regex="^(?!checklist).*_(pred|prob_.*|low|high|decision)$")
    for case, expected in zip(cases, table.to_dict("records"), strict=True):
        samples = model.folds[0].prepare(case)
        known = {label.name: label.spell(case.consensus(label)) for label in model.task.covariates}
        row = program["predict"](graph, contract, samples.images, samples.weights, known)
        assert row == pytest.approx(expected, abs=1e-3)
    return contract, table


@pytest.mark.parametrize(
    ("bundle", "paper", "format"),
    [("lidc_hiervit", False, "onnx"), ("lidc_hiervit", True, "torchscript"), ("chestxray_dcmm", False, "torchscript")],
)
def test_the_example_gives_the_numbers_of_predictions_csv(tiny_run, demo_data, tmp_path, bundle, paper, format):
    run, folder = tiny_run(bundle, paper), tmp_path / "out"
    contract, _ = assert_gives_the_runs_numbers(run, demo_data(bundle), format, folder)
    assert not contract["demo"] and "DEMO" not in (folder / "README.md").read_text(encoding="utf-8")
    assert contract["notice"].encode() in (folder / contract["file"]).read_bytes()
    others = {path.name for path in folder.iterdir()} - {contract["file"]}
    assert others == {"README.md", "contract.json", "example.py", "example.json", "example_input.npy"}
    if bundle == "lidc_hiervit":
        assert_holds_no_case(folder / contract["file"], run)


def test_a_cross_validation_is_one_graph(tiny_folds, demo_data, tmp_path):
    contract, _ = assert_gives_the_runs_numbers(tiny_folds, demo_data("lidc_hiervit"), "torchscript", tmp_path / "out")
    assert len(contract["output"]["folds"]) == 2


def test_several_findings_and_pictures_covariates_and_a_number(clinical_run, tmp_path):
    _, table = assert_gives_the_runs_numbers(clinical_run, clinical_run.parent / "cases.csv", "onnx", tmp_path / "out")
    assert {"spots_decision", "density_low", "mass_prob_1"} <= set(table)
    graph, contract = example.load(tmp_path / "out")
    with pytest.raises(ValueError, match="sex"):
        example.predict(graph, contract, exports.generated_images(contract, 2), covariates={"age": 50})


@pytest.mark.parametrize("paper", [False, True])
def test_prototype_inference(tiny_run, demo_data, tmp_path, paper):
    run = changed_copy(tiny_run("lidc_hiervit", paper), tmp_path / "run", "inference.json", prototype_inference=True)
    contract, _ = assert_gives_the_runs_numbers(run, demo_data("lidc_hiervit"), "torchscript", tmp_path / "out")
    assert contract["inference"] == "prototypes"
    assert_holds_no_case(tmp_path / "out" / contract["file"], run)


@pytest.mark.parametrize("name", ["hiervit_nodules", "cross_validation"])
def test_runs_of_the_first_release_are_exported(demo_data, tmp_path, name):
    run = KEPT / name / "run"
    data = demo_data("lidc_hiervit" if "nodules" in name else "chestxray_dcmm")
    assert_gives_the_runs_numbers(run, data, "torchscript", tmp_path / "graph")
    served, model = Model.load(export(run, "label", tmp_path / "label") / "app" / "run"), Model.load(run)
    assert served.bundle.metadata["input"] == model.folds[0].input.name
    case = model.read(data).cases[0]
    assert served.explain(case, insist=True).terms == pytest.approx(model.explain(case, insist=True).terms)


@pytest.mark.parametrize("format", GRAPHS)
def test_every_attention_and_a_resnet_side_by_side(tmp_path, format):
    torch.manual_seed(0)
    sizes = {"img_size": 32, "patch_size": 8, "in_channels": 1, "dim": 8, "depth": 1, "num_heads": 2, "communities": 3}
    networks = [SBMTransformer([3], [False], **sizes)]
    for formulation in ("paper", "reference", "balanced"):  # one-hot memberships take yet another path
        mixed = formulation != "balanced"
        networks.append(DCMMTransformer([3], [False], **sizes, formulation=formulation, mixed_membership=mixed))
    for parameter in (parameter for network in networks for parameter in network.parameters()):
        torch.nn.init.normal_(parameter, std=0.5)
    if format == "torchscript":  # tracing for ONNX is slow
        networks.append(AdditiveHierViT([3, 2], [False, False], encoder="test_resnet", img_size=32, in_channels=1))
    (tmp_path / "contract.json").write_text(json.dumps({"format": format, "file": "model"}), encoding="utf-8")
    exports.WRITERS[format](exports.SideBySide(networks).eval(), tmp_path / "model", "")
    graph, _ = example.load(tmp_path)
    for images in (torch.rand(1, 1, 32, 32), torch.rand(5, 1, 32, 32)):
        expected = torch.cat([network(images) for network in networks], 1).detach()
        np.testing.assert_allclose(graph(images.numpy()), expected, atol=1e-4)


def test_a_demo_export_says_so(tiny_run, tmp_path):
    run = changed_copy(tiny_run("chestxray_dcmm"), tmp_path / "run", "metadata.json", demo=True)
    folder, extra = export(run, "torchscript", tmp_path / "out"), {"notice.txt": ""}
    torch.jit.load(folder / "model.ts", _extra_files=extra)
    for content in (extra["notice.txt"], (folder / "README.md").read_bytes(), (folder / "contract.json").read_bytes()):
        assert b"DEMO MODEL" in content


def test_refusals_leave_nothing(tiny_run, tmp_path, monkeypatch):
    run, out = tiny_run("chestxray_dcmm"), tmp_path / "place" / "out"
    (tmp_path / "mine.txt").write_text("kept", encoding="utf-8")
    for arguments, cause in (
        ((run, "tflite", out), "must be one of"),
        ((tmp_path, "torchscript", out), "not a run"),
        ((run, "torchscript", run), "already holds a run"),
        ((run, "torchscript", tmp_path), "not an empty folder"),
    ):
        with pytest.raises(UserError, match=cause):
            export(*arguments)

    def wrongly(network, path, notice):
        images = torch.rand(2, *network.input_shape)
        torch.jit.trace(lambda x: x.new_zeros(x.shape[0], 2) + 9, images).save(str(path))

    monkeypatch.setitem(exports.WRITERS, "torchscript", wrongly)
    with pytest.raises(UserError, match="differ from PyTorch"):
        export(run, "torchscript", out)
    assert not list(out.parent.iterdir())


@pytest.mark.parametrize("bundle", ["lidc_hiervit", "chestxray_dcmm"])
def test_the_documented_monai_commands(tiny_run, tmp_path, monkeypatch, bundle):
    run = shutil.copytree(tiny_run(bundle), tmp_path / "RUN")
    page = (Path(__file__).parents[2] / "docs" / "exports.md").read_text(encoding="utf-8").replace("\\\n", "")
    network = Predictor.load(run).network
    for command in re.findall(r"^python -m monai.bundle (.*)", page, re.M):
        shape = ",".join(map(str, (2, *network.input_shape)))
        monkeypatch.setattr(sys, "argv", ["monai.bundle", *shlex.split(command.replace("2,C,H,W", shape))])
        runpy.run_module("monai.bundle", run_name="__main__")
    session = onnxruntime.InferenceSession("model.onnx")
    for count in (1, 5):
        images = 0.1 + torch.rand(count, *network.input_shape)
        expected = network(images).detach()
        np.testing.assert_allclose(torch.jit.load("model.ts")(images), expected, atol=1e-4)
        np.testing.assert_allclose(session.run(None, {"image": images.numpy()})[0], expected, atol=1e-4)
    if bundle == "lidc_hiervit":
        assert_holds_no_case(tmp_path / "model.ts", run)
        assert_holds_no_case(tmp_path / "model.onnx", run)
