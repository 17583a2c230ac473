"""The plain top-level keys of a config, checked."""

import uuid
from datetime import datetime
from pathlib import Path
from typing import Any

from dcmm_monai.errors import Problems, UserError

PATH_KEYS = ("bundle_root", "cache_dir", "dataset_dir", "output_dir", "parent")
RUNS = Path("runs")
# A recipe that is taken to other data leaves behind what an experiment held back.
WHOLE_DATA = {"score_test": True, "thinning": None, "rotate": False, "site_column": None, "other_numbering": False}


def new_folder_name(name: str) -> Path:
    return RUNS.absolute() / f"{name}-{datetime.now():%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}"


def path_setting(config: dict[str, Any], key: str) -> Path | None:
    return as_path(config.get(key), key)


def as_path(value: Any, key: str) -> Path | None:
    if value is None:
        return None
    if not isinstance(value, str | Path) or not str(value).strip():
        raise UserError(f"--{key} is {value!r}, which is not a path. Start a name that looks like a number with ./")
    return Path(value).expanduser().absolute()


def check_settings(config: dict[str, Any]) -> None:
    """Of a training."""
    problems = Problems()
    least = {"epochs": 1, "batch_size": 1, "folds": 2}
    least |= dict.fromkeys(("seed", "split_seed", "fold", "checkpoint_seconds", "map_cases"), 0)
    for key, lowest in least.items():
        if type(config.get(key)) is not int or not lowest <= config[key] < 2**31:
            problems.add("", f"--{key} is {config.get(key)!r}, but must be a whole number from {lowest}")
    for key in ("score_test", "resume", "compile", "rotate", "other_numbering"):
        if not isinstance(config.get(key), bool):
            problems.add("", f"--{key} is {config.get(key)!r}, but must be true or false")
    for key in ("average", "max_missed", "max_false_alarms"):
        if config.get(key) is not None and not (type(config[key]) is float and 0 < config[key] < 1):
            problems.add("", f"--{key} is {config[key]!r}, but must be a share between 0 and 1, or null")
    if (config.get("max_missed") is None) != (config.get("max_false_alarms") is None):
        problems.add("", "--max_missed and --max_false_alarms go together")
    if not isinstance(config.get("pretrained"), str):
        problems.add("", "--pretrained must be a hub name, a file, or the word random")
    if not isinstance(config.get("tracking_uri"), str | None):
        problems.add("", "--tracking_uri must be an MLflow address such as sqlite:///runs/mlflow.db")
    problems.raise_if_any()
    if config["fold"] >= config["folds"]:
        raise UserError(f"--fold is {config['fold']}, but {config['folds']} folds are numbered from 0")
    if config["resume"] and config.get("output_dir") is None:
        raise UserError("--resume true needs the --output_dir of the run to continue")
    for key in PATH_KEYS:
        path_setting(config, key)
