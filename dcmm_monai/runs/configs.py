"""Writing a bundle out whole, with the settings of one run baked in."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import monai
import numpy
import torch

import dcmm_monai
from dcmm_monai.files import copy_files, read_json, write_json
from dcmm_monai.runs.bundle import Bundle, with_references
from dcmm_monai.runs.folder import FORMAT_VERSION
from dcmm_monai.runs.shipped import SHIPPED
from dcmm_monai.task import Task

# What belongs to the machine or the moment, and not to the model.
_CLEARED = {
    **dict.fromkeys(("bundle_root", "cache_dir", "dataset_dir", "output_dir", "tracking_uri")),
    "resume": False,
    "device": "auto",
}
_FOR_PREDICTING = ("bundle_root", "dataset_dir", "output_dir", "device", "imports")
_COMPONENTS = ("cohort", "preprocessing", "network_def", "inferer", "postprocessing")
# A bundle may itself be a run, whose model these describe.
_NOT_INHERITED = ("community_head", "members", "shareable", "finds_lesions", "threshold_rule")


def portable_config(bundle: Bundle) -> dict[str, Any]:
    return bundle.config | _CLEARED


def write_configs(folder: Path, bundle: Bundle, task: Task, about: dict[str, Any]) -> None:
    """`configs/` of a run. `about` go into its metadata."""
    configs, config = folder / "configs", portable_config(bundle)
    write_json(configs / "train.json", config)
    whole = with_references(config, {*_FOR_PREDICTING, *_COMPONENTS})
    for name in ("evaluate.json", "inference.json"):
        overlay = read_json(bundle.root / "configs" / name)
        write_json(configs / name, whole | {key: value for key, value in overlay.items() if key not in whole})
    task.save(configs / "task.json")
    versions = {
        "monai_version": monai.__version__,
        "pytorch_version": str(torch.__version__),
        "numpy_version": numpy.__version__,
        "required_packages_version": {"dcmm-monai": dcmm_monai.__version__},
    }
    inherited = {key: value for key, value in bundle.metadata.items() if key not in _NOT_INHERITED}
    write_json(
        configs / "metadata.json",
        inherited | versions | {"format_version": FORMAT_VERSION, "input": bundle.input.name} | about,
    )
    copy_belongings(bundle, folder)


def copy_belongings(bundle: Bundle, folder: Path) -> None:
    """Its own code, and its licence and logging config, which are ours unless it has others."""
    copy_files(bundle.root / "scripts", folder / "scripts")
    for name in ("LICENSE", "configs/logging.conf"):
        copy_files((bundle.root if (bundle.root / name).is_file() else SHIPPED / "lidc_hiervit") / name, folder / name)


def data_format(bundle: Bundle, shape: Sequence[int], outputs: int) -> dict[str, Any]:
    """The bundle's `network_data_format`, for inputs of `shape` (C, H, W)."""
    shipped = bundle.metadata["network_data_format"]
    image = shipped["inputs"]["image"] | {"num_channels": shape[0], "spatial_shape": list(shape[1:])}
    image["channel_def"] = {str(index): image["channel_def"].get(str(index), "image") for index in range(shape[0])}
    return {"inputs": {"image": image}, "outputs": {"pred": shipped["outputs"]["pred"] | {"num_channels": outputs}}}
