"""All that a program needs to know to use an exported graph, as data and as a page."""

import inspect
import json
from itertools import accumulate
from typing import Any

from dcmm_monai import __version__
from dcmm_monai.engines.predictor import Predictor
from dcmm_monai.metrics import THRESHOLD_RULE
from dcmm_monai.runs.kinds import Kind

FILES = {"torchscript": "model.ts", "onnx": "model.onnx"}
TOLERANCE = 1e-3
HOUNSFIELD = "Hounsfield units"
_DEMO = "DEMO MODEL: trained on generated images. Its results mean nothing for real patients."
_PICTURE_POOLING = "A case is one image, with weight 1."
_SLICE_POOLING = (
    "A case is all the slices of a nodule. Take the weighted mean of their raw scores, then calibrate. A slice's "
    "weight is its share of the marking's area (of the mask, or of the sphere); each marking's weights sum to 1."
)


def describe(predictor: Predictor, format: str) -> dict[str, Any]:
    """The content of `contract.json`."""
    metadata, task = predictor.bundle.metadata, predictor.task
    image = metadata["network_data_format"]["inputs"]["image"]
    hounsfield = predictor.bundle.kind is Kind.NODULES
    steps = getattr(predictor.preprocessing, "transforms", [predictor.preprocessing])
    return {
        "name": metadata["name"],
        "demo": predictor.demo,
        "notice": f"{_DEMO if predictor.demo else ''} Research use only. Not a medical device.".strip(),
        "intended_use": task.intended_use.summary,
        "reference_standard": task.reference_standard,
        "dcmm_monai_version": __version__,
        "model_sha256": metadata["model_sha256"],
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
        "pooling": _SLICE_POOLING if hounsfield else _PICTURE_POOLING,
        "output": {
            "name": "scores",
            "shape": ["batch", sum(predictor.network.widths)],
            "labels": _labels(predictor),
            "threshold_rule": THRESHOLD_RULE,
        },
    }


def _labels(predictor: Predictor) -> list[dict[str, Any]]:
    calibration, widths = predictor.calibration(), predictor.network.widths
    entries: list[dict[str, Any]] = []
    for index, (label, end) in enumerate(zip(predictor.task.labels, accumulate(widths), strict=True)):
        columns = list(range(end - widths[index], end))
        values = {"scale": label.scale, "cutoff": label.cutoff} if label.scale else {"classes": label.classes}
        entries.append(
            {"name": label.name, "title": label.caption, "columns": columns, **values}
            | {
                "words": label.words or label.values,
                "finding": label.question,
                "calibrated": bool(calibration.fitted[index]),
                "slope": calibration.slope[index].item(),
                "offset": calibration.offset[columns].tolist(),
                "threshold": predictor.threshold if index == 0 and label.question else None,
            }
        )
    return entries


def readme(contract: dict[str, Any]) -> str:
    """Users' text goes into indented blocks, where Markdown leaves it alone."""
    image, output = contract["input"], contract["output"]
    about = {key: contract[key] for key in ("name", "intended_use", "reference_standard", "inference")}
    layout = [
        f"{label['columns']} {label['name']}: "
        + (f"rating on {list(label['scale'])}" if "scale" in label else f"logits of {list(label['classes'])}")
        + (", not calibrated" if not label["calibrated"] and (label["finding"] or "classes" in label) else "")
        for label in output["labels"]
    ]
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

`scores`, of shape {json.dumps(output["shape"])}, raw. Its columns:

{_block(layout)}

1. **Pool.** {contract["pooling"]}
2. **Ratings.** Clip the score to 0-1 and stretch it over the label's `scale`.
3. **Calibrate.** The logits are `slope * score + offset`. For classes, take their softmax. For a scale with a
   `finding`, the sigmoid is the probability of a mean rating above `cutoff`. Where `calibrated` is false, these are
   only scores.
4. **Decide.** The target's `finding` is called from a probability of `threshold` upwards, which also chooses between
   two classes. Other classes go to the likeliest.

The graph gives no outline, attention map or prototype picture, and does not flag unusual inputs.
"""


def _block(entries: list[str]) -> str:
    return "\n".join(f"    {line}".rstrip() for entry in entries for line in entry.splitlines())
