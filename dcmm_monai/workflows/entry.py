"""The `run` of each config, under `python -m monai.bundle run`."""

import argparse
import inspect
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from dcmm_monai.errors import UserError, reported
from dcmm_monai.files import read_json
from dcmm_monai.migration import upgrade_config
from dcmm_monai.runs.settings import PATH_KEYS, path_setting
from dcmm_monai.runs.shipped import find_bundle
from dcmm_monai.task import Task

if TYPE_CHECKING:
    from dcmm_monai.runs.bundle import Bundle


def run_training() -> None:
    from dcmm_monai.workflows.train import train_bundle

    with reported():
        train_bundle(_running_bundle("train"))


def run_evaluation() -> None:
    from dcmm_monai.workflows.evaluate import evaluate

    with reported():
        evaluate(_running_bundle("evaluate"))


def run_inference() -> None:
    from dcmm_monai.workflows.infer import infer

    with reported():
        infer(_running_bundle("inference"))


def bundle_task(root: str | None, as_scales: bool = False) -> Task:
    """The `task.json` of the bundle in `root`. MONAI's command leaves that empty, for the bundle that it runs."""
    folder = path_setting({"bundle_root": root}, "bundle_root") or _running_bundle("train").root
    task = Task.load(folder / "configs" / "task.json")
    return task.with_classes_as_scales() if as_scales is True else task


def _running_bundle(kind: str) -> "Bundle":
    """The bundle that MONAI is running, with its overrides.

    MONAI tells a component neither its bundle's folder nor the whole config, so this takes them from the
    `ConfigWorkflow` on the call stack. Nothing else leans on MONAI's internals.
    """
    from monai.bundle import ConfigWorkflow

    from dcmm_monai.runs.bundle import Bundle

    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), ConfigWorkflow):
        frame = frame.f_back
    if frame is None:
        raise UserError("start this config with python -m monai.bundle run, or set its bundle_root")
    workflow = frame.f_locals["self"]
    config, beside = workflow.parser.get(), Path(workflow.config_root_path).resolve().parent
    root = path_setting(config, "bundle_root") or beside
    if not (root / "configs").is_dir() and not (root / "unfinished").is_dir():
        raise UserError(f"{root}: holds no bundle. Name the bundle's or the run's folder with --bundle_root.")
    root = find_bundle(root)
    overlaid = kind != "train" and root != beside and (beside / "configs" / f"{kind}.json").is_file()
    bundle = Bundle(beside if overlaid else root, config).checked(kind)
    _check_typed_paths(bundle.config)
    if not overlaid:
        return bundle
    # A shipped overlay on a run: the run defines the model, and the command gives what differs from the files it names.
    names = ("train", kind) if "network_def" in config else (kind,)
    shipped = {
        key: value
        for name in names
        for key, value in upgrade_config(read_json(beside / "configs" / f"{name}.json")).items()
    }
    changes = {key: value for key, value in bundle.config.items() if key not in shipped or value != shipped[key]}
    return Bundle.open(root, kind, overrides=changes)


def _check_typed_paths(config: dict[str, object]) -> None:
    """fire reads values as Python: it drops None, which would start a demo, and cuts a path off at a #."""
    if Path(sys.argv[0]).parent.name != "bundle":
        return
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for key in PATH_KEYS:
        parser.add_argument(f"--{key}", f"--{key.replace('_', '-')}", nargs="?")
    for key, typed in vars(parser.parse_known_args()[0]).items():
        if typed is not None and typed.strip("'\"") != config.get(key):
            raise UserError(f"--{key} {typed} was read as {config.get(key)!r}. Write it as ./{typed}")
