"""From a case's preprocessed samples to the numbers of predictions.csv. Run it to check the worked example.

It needs NumPy, and PyTorch or ONNX Runtime.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Graph = Callable[[np.ndarray], np.ndarray]


def load(folder: Path) -> tuple[Graph, dict[str, Any]]:
    """The exported graph as a function from images to raw scores, and its contract."""
    contract = json.loads((folder / "contract.json").read_bytes())
    path = str(folder / contract["file"])
    if contract["format"] == "onnx":
        import onnxruntime

        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        return lambda images: session.run(None, {"image": images})[0], contract
    import torch

    module = torch.jit.load(path)
    return lambda images: module(torch.from_numpy(images)).detach().numpy(), contract


def predict(
    graph: Graph,
    contract: dict[str, Any],
    images: np.ndarray,
    weights: np.ndarray | None = None,
    covariates: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """One case, from its `images` (samples, C, H, W), the `weights` (samples,) of slices, and any clinical columns."""
    scores = graph(images.astype(np.float16).astype(np.float32)).astype(float)
    output, row, estimates = contract["output"], dict[str, Any](), []
    for network in output.get("folds", [output]):
        if network["gate"] is not None:
            weights = softmax(scores[:, network["gate"]])
        raw = conclude(network, np.average(scores, axis=0, weights=weights), covariates or {})
        estimates.append([estimate(label, raw[label["columns"]]) for label in network["labels"]])
    for label, *own in zip(output["labels"], *estimates, strict=True):
        row |= {f"{label['name']}_{part}": value for part, value in decide(label, np.mean(own, axis=0)).items()}
    return row


def conclude(network: dict[str, Any], pooled: np.ndarray, covariates: dict[str, Any]) -> np.ndarray:
    """`pooled`, with the targets' scores worked out from the pooled ratings, and from the clinical columns."""
    raw, targets = pooled.copy(), network["target_columns"]
    if parts := network["sum"]:
        raw[targets] = parts["baseline"]
        raw[targets] += pooled[parts["other_columns"]] if parts["other_columns"] else 0
        for curve in parts["curves"]:
            own = pooled[curve["columns"]]
            raw[targets] += term(curve, softmax(own) if len(own) > 1 else own)
    if unknown := covariates.keys() ^ {curve["name"] for curve in network["covariates"]}:
        raise ValueError(f"Give each of the model's covariates, as None if it is not known, and no other: {unknown}")
    for curve in network["covariates"]:
        if (value := covariates[curve["name"]]) is None:
            continue
        if "classes" in curve:
            raw[targets] += curve["values"][curve["classes"].index(value)]
        else:
            low, high = curve["range"]
            raw[targets] += term(curve, np.array([(value - low) / (high - low)]))
    return raw


def term(curve: dict[str, Any], inputs: np.ndarray) -> np.ndarray:
    """From the probabilities of classes, or from one number in 0-1, over which the `values` are evenly spread."""
    values = np.array(curve["values"])
    if len(inputs) > 1:
        return inputs @ values
    return np.array([np.interp(inputs[0], np.linspace(0, 1, len(values)), column) for column in values.T])


def estimate(label: dict[str, Any], raw: np.ndarray) -> np.ndarray:
    """The classes' probabilities, a number, or a rating and the probability of its finding."""
    logits = label["slope"] * raw + label["offset"]
    if "classes" in label:
        return softmax(logits)
    if "range" in label:
        return label["range"][0] + raw * (label["range"][1] - label["range"][0])
    return np.array([np.interp(raw[0], (0, 1), label["scale"]), (1 + np.tanh(logits[0] / 2)) / 2])


def decide(label: dict[str, Any], numbers: np.ndarray) -> dict[str, Any]:
    finding, classes, own = label["finding"], label.get("classes"), numbers.tolist()
    chances = dict(zip(classes, own, strict=True)) if classes else {finding: own[1]} if finding else {}
    columns = {"pred": classes[numbers.argmax()] if classes else own[0]}
    if classes and len(classes) == 2 and label["threshold"] is not None:
        columns["pred"] = finding if chances[finding] >= label["threshold"] else classes[1 - classes.index(finding)]
    if label["margin"] is not None:
        columns |= {"low": own[0] - label["margin"], "high": own[0] + label["margin"]}
    if label["referral"]:
        chance, (low, high) = chances[finding], label["referral"]
        columns["decision"] = "no finding" if chance < low else "finding" if chance >= high else "refer"
    return columns | {f"prob_{name}": chance for name, chance in chances.items()}


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max())
    return odds / odds.sum()


def differences(row: dict[str, Any], expected: dict[str, Any], tolerance: float) -> list[str]:
    """The columns in which `row` is not as `expected`."""
    return [
        name
        for name, value in row.items()
        if not (value == expected[name] or (isinstance(value, float) and abs(value - expected[name]) <= tolerance))
    ]


if __name__ == "__main__":
    here = Path(__file__).parent
    graph, contract = load(here)
    example = json.loads((here / "example.json").read_bytes())
    row = predict(
        graph, contract, np.load(here / "example_input.npy"), np.array(example["weights"]), example["covariates"]
    )
    print(json.dumps(row, indent=2))
    if wrong := differences(row, example["prediction"], contract["tolerance"]):
        raise SystemExit(f"These differ from example.json: {', '.join(wrong)}")
