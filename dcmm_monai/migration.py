"""What earlier releases stored, translated as it is opened. Nothing is rewritten on disk.

Format 1 (0.1.0) differs from format 2 in three ways:
- its `train.json` names the parts, and does not wire them;
- its calibration lies among the weights, and not in `models/calibration.json`;
- its weights call the out-of-distribution test `familiarity`.
"""

from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from dcmm_monai.files import read_json
from dcmm_monai.task import Calibration, Task

_CALIBRATIONS = {"heads": "calibration", "prototypes": "prototype_calibration"}
_KEYS_OF_FORMAT_2 = {
    "classes_as_scales": False,
    "site_column": None,
    "rotate": False,
    "other_numbering": False,
    "views": 1,
    "leave_out": None,
    "average": None,
    "map_cases": 40,
    "max_missed": None,
    "max_false_alarms": None,
}


def upgrade_config(config: dict[str, Any]) -> dict[str, Any]:
    """With the keys that it lacks and, if it is for training, the wiring."""
    if "sampler" not in config or "train" in config:
        return {"insist": False} | config if "run_inference" in str(config.get("run")) else config
    wiring = read_json(Path(str(files("dcmm_monai.bundles"))) / "wiring.json")
    return _KEYS_OF_FORMAT_2 | config | {key: value for key, value in wiring.items() if key != "run"}


def upgrade_weights(network: Any, weights: dict[str, Any], prefix: str, *_: Any) -> None:
    """A hook of `load_state_dict`, so that MONAI's own commands can load them too."""
    for name in list(weights):
        part, _dot, rest = name.removeprefix(prefix).partition(".")
        if part in _CALIBRATIONS.values():
            del weights[name]
        elif part == "familiarity":
            weights[f"{prefix}out_of_distribution.{rest}"] = weights.pop(name)


def calibrations_in(weights: dict[str, Any], run: Path, task: Task) -> dict[str, dict[str, Calibration]]:
    """What is typical comes from the run's baselines, which an exported copy does not have."""
    fits = read_json(path)["fits"] if (path := run / "baselines.json").is_file() else {}

    def stored(module: str, index: int) -> Calibration:
        label = task.labels[index]
        slope, offset = weights[f"{module}.slope"][index].item(), weights[f"{module}.offset"][task.outputs[label.name]]
        fit = fits.get(label.name, {})
        if label.scale:
            typical = label.encode([fit.get("median", sum(label.scale) / 2)])
        else:
            shares = np.maximum(fit.get("shares", np.ones(label.width)), 1e-3)
            typical = ((np.log(shares) - offset.numpy()) / slope).tolist()
        threshold = weights[f"{module}.threshold"].item() if index == 0 and label.question else None
        return Calibration(
            slope, tuple(offset.tolist()), tuple(typical), bool(weights[f"{module}.fitted"][index]), threshold
        )

    return {
        inference: {label.name: stored(module, index) for index, label in enumerate(task.labels)}
        for inference, module in _CALIBRATIONS.items()
        if f"{module}.slope" in weights
    }
