"""TorchScript and ONNX, each read back and checked against PyTorch before anyone sees it."""

import logging
import shutil
import warnings
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import torch
from scipy.ndimage import gaussian_filter

from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.deploy import example
from dcmm_monai.deploy.contract import FILES, HOUNSFIELD, TOLERANCE, describe, readme
from dcmm_monai.engines.predictor import Predictor, joint_calibration, mean_estimates
from dcmm_monai.engines.tables import label_table
from dcmm_monai.errors import UserError
from dcmm_monai.files import new_folder, write_json, write_text
from dcmm_monai.model import Model
from dcmm_monai.networks import Network

_CHECKED_BATCHES = (1, 3, 7)  # graphs are traced with 2


class SideBySide(torch.nn.Module):
    """The folds of a cross-validation as one graph."""

    def __init__(self, networks: list[Network]) -> None:
        super().__init__()
        self.networks, self.input_shape = torch.nn.ModuleList(networks), networks[0].input_shape

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return torch.cat([network(images) for network in self.networks], 1)


def export_graph(model: Model, format: str, output_dir: Path) -> Path:
    if format == "onnx" and not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise UserError("ONNX export needs more packages: pip install onnx onnxruntime onnxscript")
    contract, networks = describe(model, format), [fold.network for fold in model.folds]
    network = SideBySide(networks).eval() if len(networks) > 1 else networks[0]
    with new_folder(output_dir) as draft, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch's remarks on tracing; the check below is what counts
        write_json(draft / "contract.json", contract)
        write_text(draft / "README.md", readme(contract))
        shutil.copyfile(example.__file__, draft / "example.py")
        WRITERS[format](network, draft / FILES[format], contract["notice"])
        _check_and_write_example(model, draft)
    return output_dir


def generated_images(contract: dict[str, Any], count: int) -> np.ndarray:
    """(count, C, H, W) float16: textured blobs of several sizes, in the units of the network's input."""
    rng, (_, channels, height, width) = np.random.default_rng(count), contract["input"]["shape"]
    radius = np.hypot(*np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height)))
    texture = gaussian_filter(rng.normal(size=(count, channels, height, width)), (0, 0, 1, 1))
    blob = 1 / (1 + np.exp(20 * (radius - rng.uniform(0.2, 0.7, (count, 1, 1, 1)))))
    images = (0.15 + 0.55 * blob + 0.15 * texture).clip(0, 1)
    if contract["input"]["values"] == HOUNSFIELD:
        images = 1500 * images - 1024
        images[:, 1:] = rng.uniform(12, 45)  # the size channel, if there is one
    return images.astype(np.float16)


def _write_torchscript(network: Network | SideBySide, path: Path, notice: str) -> None:
    torch.jit.save(torch.jit.script(network), path, _extra_files={"notice.txt": notice})


def _write_onnx(network: Network | SideBySide, path: Path, notice: str) -> None:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    images = torch.ones(2, *network.input_shape)
    names: dict[str, Any] = {"input_names": ["image"], "output_names": ["scores"]}
    program = torch.onnx.export(network, (images,), dynamic_shapes=({0: "batch"},), verbose=False, **names)
    assert program is not None
    program.model.doc_string = notice
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with the paths of this installation
    program.save(path)


WRITERS = {"torchscript": _write_torchscript, "onnx": _write_onnx}


def _check_and_write_example(model: Model, folder: Path) -> None:
    graph, contract = example.load(folder)
    for count in _CHECKED_BATCHES:
        images = generated_images(contract, count)
        error = np.abs(graph(images.astype(np.float32)) - np.hstack([_scores(x, images) for x in model.folds])).max()
        if not error <= TOLERANCE:
            raise UserError(
                f"The exported graph's scores differ from PyTorch's by {error:.2g}, so nothing was written."
            )

    task, kind = model.task, model.folds[0].input
    weights = np.array([0.25, 0.5, 0.25] if kind.marked or kind.together else [1.0])
    images, info = generated_images(contract, len(weights)), cast(Any, SimpleNamespace(weights=weights))
    covariates = {label.name: label.known([0.3] * label.width).value for label in task.covariates}
    case = Case("", "", folder, {label.name: (label.parse(str(covariates[label.name])),) for label in task.covariates})
    scores, estimates = [_scores(fold, images) for fold in model.folds], []
    for fold, own in zip(model.folds, scores, strict=True):
        estimates.append(fold.estimates(fold.conclude(fold.pool(own, kind.weights(info, own))[None], [case])))
    expected = label_table(task, [case], mean_estimates(estimates), joint_calibration(model.folds)).to_dict("records")[
        0
    ]
    row = example.predict(graph, contract, images, weights, covariates)
    if wrong := example.differences(row, expected, TOLERANCE):
        raise UserError(
            f"The export would give another {wrong[0]} than this run does, so nothing was written. "
            "Exports pool slices by their weighted mean: has the run another postprocessing?"
        )
    np.save(folder / "example_input.npy", images.astype(np.float32))
    prediction = {name: expected[name] for name in row}
    given = {"weights": weights.tolist(), "covariates": covariates, "scores": np.hstack(scores).tolist()}
    write_json(folder / "example.json", given | {"prediction": prediction})


@torch.no_grad()
def _scores(fold: Predictor, images: np.ndarray) -> np.ndarray:
    return fold.network(torch.from_numpy(images).float()).numpy()
