"""Pretrained weights, from a hub or a file, and the timm model that they belong to."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import timm.models
from torch import Tensor

from dcmm_monai.errors import UserError, first_line
from dcmm_monai.files import read_json

_WEIGHT_SUFFIXES = {".safetensors", ".pt", ".pth", ".bin"}


def pretrained_state(source: str) -> dict[str, Tensor]:
    """The state dict at `source`: a local file, or a Hugging Face name such as `timm/vit_small_patch16_224...`."""
    with _fetching(source):
        if path := _file(source):
            return timm.models.load_state_dict(str(path), weights_only=True)
        return timm.models.load_state_dict_from_hf(_hub_name(source), weights_only=True)


def encoder_of(source: str) -> str | dict[str, Any] | None:
    """`network_def#encoder` for these weights. None for a file without timm's `config.json` beside it.

    A checkpoint's heads, registers and normalisation cannot be read from its tensors.
    """
    with _fetching(source):
        if path := _file(source):
            if not (beside := path.with_name("config.json")).is_file():
                return None
            config = read_json(beside)
            stated, architecture, arguments = config["pretrained_cfg"], config["architecture"], config.get("model_args")
        elif _hub_name(source).startswith("timm/") and timm.is_model(name := source.removeprefix("timm/")):
            return name
        else:
            stated, architecture, arguments = timm.models.load_model_config_from_hf(_hub_name(source))
    if arguments:
        raise UserError(f"{source}: changes {', '.join(arguments)} of {architecture}. Give one of timm's own models.")
    return {"architecture": architecture, "mean": list(stated["mean"]), "std": list(stated["std"])}


def _file(source: str) -> Path | None:
    path = Path(source).expanduser()
    if not path.is_file() and (path.suffix in _WEIGHT_SUFFIXES or path.is_absolute()):
        raise FileNotFoundError("no such file")
    return path if path.is_file() else None


def _hub_name(source: str) -> str:
    name = source.removeprefix("hf-hub:")
    return name if "/" in name else f"timm/{name}"


@contextmanager
def _fetching(source: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise UserError(
            f"The pretrained weights {source!r} could not be loaded as a timm model's ({first_line(error)}). "
            "Download model.safetensors and config.json from the model's page on huggingface.co into one folder and "
            "pass --pretrained FOLDER/model.safetensors, or pass --pretrained random to train from random weights."
        ) from error
