"""TorchScript and ONNX, each read back and checked against PyTorch before anyone sees it."""

import logging
import shutil
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.ndimage import gaussian_filter

from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.deploy import example
from dcmm_monai.deploy.contract import FILES, HOUNSFIELD, TOLERANCE, describe, readme
from dcmm_monai.engines.predictions import label_table
from dcmm_monai.engines.predictor import Predictor
from dcmm_monai.errors import UserError
from dcmm_monai.files import new_folder, write_json, write_text
from dcmm_monai.networks import Network
from dcmm_monai.runs.folder import check_place

_CHECKED_BATCHES = (1, 3, 7)  # graphs are traced with 2


def export_graph(run: Path, format: str, output_dir: Path) -> Path:
    if format == "onnx" and not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise UserError("ONNX export needs more packages: pip install onnx onnxruntime onnxscript")
    check_place(output_dir)
    predictor = Predictor.load(run, device="cpu")
    contract = describe(predictor, format)
    with new_folder(output_dir) as draft, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch's remarks on tracing; the check below is what counts
        write_json(draft / "contract.json", contract)
        write_text(draft / "README.md", readme(contract))
        shutil.copyfile(example.__file__, draft / "example.py")
        WRITERS[format](predictor.network, draft / FILES[format], contract["notice"])
        _check_and_write_example(predictor, draft)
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


def _write_torchscript(network: Network, path: Path, notice: str) -> None:
    torch.jit.save(torch.jit.script(network), path, _extra_files={"notice.txt": notice})


def _write_onnx(network: Network, path: Path, notice: str) -> None:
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


def _check_and_write_example(predictor: Predictor, folder: Path) -> None:
    graph, contract = example.load(folder)
    for count in _CHECKED_BATCHES:
        images = generated_images(contract, count)
        error = np.abs(graph(images.astype(np.float32)) - _scores(predictor, images)).max()
        if not error <= TOLERANCE:
            raise UserError(
                f"The exported graph's scores differ from PyTorch's by {error:.2g}, so nothing was written."
            )

    weights = np.array([0.25, 0.5, 0.25] if contract["input"]["values"] == HOUNSFIELD else [1.0])
    images = generated_images(contract, len(weights))
    scores = _scores(predictor, images)
    estimates = predictor.estimates(predictor.pool(scores, weights)[None])
    expected = label_table(predictor.task, [Case("", "", folder)], estimates, predictor.threshold).to_dict("records")[0]
    row = example.predict(graph, contract, images, weights)
    if wrong := example.differences(row, expected, TOLERANCE):
        raise UserError(
            f"The export would give another {wrong[0]} than this run does, so nothing was written. "
            "Exports pool slices by their weighted mean: has the run another postprocessing?"
        )
    np.save(folder / "example_input.npy", images.astype(np.float32))
    prediction = {name: expected[name] for name in row}
    write_json(
        folder / "example.json", {"weights": weights.tolist(), "scores": scores.tolist(), "prediction": prediction}
    )


def _scores(predictor: Predictor, images: np.ndarray) -> np.ndarray:
    return predictor.network.answer(predictor.analyse(images)).numpy()
