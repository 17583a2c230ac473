"""All that a program needs to know to use an exported graph, as data and as a page."""

import inspect
import json
from typing import Any

import numpy as np
import torch

from dcmm_monai import __version__
from dcmm_monai.engines.predictor import Predictor, joint_calibration
from dcmm_monai.model import Model
from dcmm_monai.networks import AdditiveHierViT
from dcmm_monai.networks.additive import OTHER, SIZE
from dcmm_monai.networks.curves import Curves
from dcmm_monai.task import THRESHOLD_RULE, Calibration, Label

FILES = {"torchscript": "model.ts", "onnx": "model.onnx"}
TOLERANCE = 1e-3
HOUNSFIELD = "Hounsfield units"
_MEANINGS = {"scale": "rating on", "classes": "logits of", "range": "number, 0 and 1 at"}
_DEMO = "DEMO MODEL: trained on generated images. Its results mean nothing for real patients."


def describe(model: Model, format: str) -> dict[str, Any]:
    """The content of `contract.json`."""
    predictor, task, metadata = model.folds[0], model.task, model.bundle.metadata
    image, hounsfield = predictor.bundle.metadata["network_data_format"]["inputs"]["image"], predictor.input.marked
    steps, width = predictor.preprocessing.fixed, predictor.network.columns
    networks = [_network(fold, np.arange(width) + number * width) for number, fold in enumerate(model.folds)]
    joint = joint_calibration(model.folds)
    ensemble = {"labels": [_label(label, joint[label.name]) for label in task.labels], "folds": networks}
    rule = predictor.bundle.metadata.get("threshold_rule", THRESHOLD_RULE)
    return {
        "name": metadata["name"],
        "demo": predictor.demo,
        "notice": f"{_DEMO if predictor.demo else ''} Research use only. Not a medical device.".strip(),
        "intended_use": task.intended_use.summary,
        "reference_standard": task.reference_standard,
        "dcmm_monai_version": __version__,
        "model_sha256": metadata.get("model_sha256"),
        "inference": "prototypes" if predictor.by_prototypes else "heads",
        "format": format,
        "file": FILES[format],
        "tolerance": TOLERANCE,
        "input": {
            "name": "image",
            "shape": ["batch", *predictor.network.input_shape],
            "dtype": "float32, rounded to float16 as in training",
            "values": HOUNSFIELD if hounsfield else "as the preprocessing gives them: 0 to 1 for a picture",
            "channels": list(image["channel_def"].values()),
            "preprocessing": predictor.bundle.resolved("preprocessing"),
            "steps": [f"{type(step).__name__}: {inspect.getdoc(step) or ''}" for step in steps],
        },
        "pooling": predictor.input.pooling,
        "output": {"name": "scores", "shape": ["batch", width * len(networks)], "threshold_rule": rule}
        | (ensemble if len(networks) > 1 else networks[0]),
    }


def _label(label: Label, calibration: Calibration) -> dict[str, Any]:
    return {"name": label.name, "title": label.caption, **_values(label)} | {
        "words": [] if label.continuous else label.words or label.values,
        "finding": label.question,
        "calibrated": calibration.fitted,
        "threshold": calibration.threshold,
        "referral": calibration.referral,
        "margin": calibration.margin,
    }


def _values(label: Any) -> dict[str, Any]:
    if label.continuous:
        return {"range": label.ends, "unit": label.unit}
    return {"scale": label.scale, "cutoff": label.cutoff} if label.scale else {"classes": label.classes}


@torch.no_grad()
def _network(fold: Predictor, columns: np.ndarray) -> dict[str, Any]:
    """What lies between one network's `columns` of the graph's scores and its calibrated numbers."""
    network, task, calibrations = fold.network, fold.task, fold.calibration()
    own = {name: columns[part].tolist() for name, part in task.outputs.items()}
    parts = None
    if isinstance(network, AdditiveHierViT):
        inputs = [(label.name, own[label.name]) for label in task.attributes]
        inputs += [(SIZE, network.extra(columns, SIZE).tolist())] * network.extras[SIZE]
        curves = zip(inputs, _curves(network.curves), strict=True)
        parts = {
            "baseline": (network.baseline - (network.other_mean if network.extras[OTHER] else 0)).tolist(),
            "curves": [{"name": name, "columns": its, "values": values} for (name, its), values in curves],
            "other_columns": network.extra(columns, OTHER).tolist(),
        }
    covariates = zip(task.covariates, _curves(network.covariate_curves), strict=True)
    return {
        "labels": [
            _label(label, calibration := calibrations[label.name])
            | {"columns": own[label.name], "slope": calibration.slope, "offset": calibration.offset}
            for label in task.labels
        ],
        "target_columns": columns[: network.target_width].tolist(),
        "gate": None if network.gate is None else int(columns[-1]),
        "sum": parts,
        "covariates": [
            {"name": label.name, "values": values, **_values(label)} | ({"range": label.scale} if label.scale else {})
            for label, values in covariates
        ],
    }


def _curves(curves: Curves | None) -> list[list[list[float]]]:
    """For each input, its term (knots, target columns), less that of the typical case."""
    if curves is None:
        return []
    pairs = zip(curves.table().split(curves.knots), curves.typical.split(curves.knots), strict=True)
    return [(values - typical @ values).tolist() for values, typical in pairs]


def readme(contract: dict[str, Any]) -> str:
    """Users' text goes into indented blocks, where Markdown leaves it alone."""
    image, output = contract["input"], contract["output"]
    about = {key: contract[key] for key in ("name", "intended_use", "reference_standard", "inference")}
    folds = output.get("folds", [output])
    layout = [
        f"{label['columns']} {label['name']}: "
        + next(f"{words} {list(label[key])}" for key, words in _MEANINGS.items() if key in label)
        + (", not calibrated" if not label["calibrated"] and (label["finding"] or "classes" in label) else "")
        for label in folds[0]["labels"]
    ]
    ensemble = f" The graph holds {len(folds)} networks, side by side: take steps 1 to 4 for each of `output.folds`,"
    ensemble += " and the mean of their ratings and probabilities."
    return f"""# Exported model: `{contract["file"]}`

**{contract["notice"]}**

{_block([f"{key}: {value}" for key, value in about.items()])}

`python example.py` runs the worked example: the generated `example_input.npy` must give the results in
`example.json` within {contract["tolerance"]:g}. Copy its `predict` into your program. `contract.json` has every number.

## Input

`image`, of shape {json.dumps(image["shape"])}: {image["dtype"]}. Values are {image["values"]}. The channels:

{_block([f"{index}: {meaning}" for index, meaning in enumerate(image["channels"])])}

The graph does its own windowing and normalisation. It does not read files, crop or resize. These steps do, with the
arguments of `input.preprocessing` in `contract.json`, which is a MONAI config:

{_block(image["steps"])}

## Output

`scores`, of shape {json.dumps(output["shape"])}, raw.{ensemble * (len(folds) > 1)} The labels' columns:

{_block(layout)}

1. **Pool.** {contract["pooling"]}
2. **Add up.** Where there is a `sum`, replace the pooled `target_columns` by its `baseline`, plus each of its `curves`
   at the pooled scores of its `columns`, plus the pooled `other_columns`. Then add the curve of each of the
   `covariates`. A curve has a row of `values` for each class, or for evenly spaced points from 0 to 1.
3. **Ratings and numbers.** Stretch the score over the label's `range`, or clip it to 0-1 and stretch it over its
   `scale`.
4. **Calibrate.** The logits are `slope * score + offset`. For classes, take their softmax. For a scale with a
   `finding`, the sigmoid is the probability of a mean rating above `cutoff`. Where `calibrated` is false, these are
   only scores.
5. **Decide.** A target's `finding` is called from a probability of `threshold` upwards, which also chooses between
   two classes. Other classes go to the likeliest. Between the two probabilities of `referral`, refer the case to a
   person. A number's prediction interval reaches `margin` to each side.

The graph gives no outline, map or similar case. It flags no unusual input, and gives numbers also where the run would
give no result, as at a mark that holds no nodule.
"""


def _block(entries: list[str]) -> str:
    return "\n".join(f"    {line}".rstrip() for entry in entries for line in entry.splitlines())
