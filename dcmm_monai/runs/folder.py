"""Run folders: how one is claimed and finished, and how a finished one is opened."""

import hashlib
import os
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from filelock import FileLock, Timeout

from dcmm_monai.errors import UserError, first_line
from dcmm_monai.files import atomic, is_litter, read_json, write_json
from dcmm_monai.migration import calibrations_in
from dcmm_monai.runs.shipped import SHIPPED
from dcmm_monai.task import Calibration, Task

FORMAT_VERSION = 2
MODEL, SHAREABLE_MODEL = Path("models", "model.pt"), Path("models", "model.safetensors")
CALIBRATION = Path("models", "calibration.json")
Calibrations = dict[str, dict[str, Calibration]]  # for "heads" and "prototypes", each label's


def check_not_shipped(path: Path, advice: str) -> None:
    if path.resolve().is_relative_to(SHIPPED.resolve()):
        raise UserError(f"{path}: lies among the shipped bundles. {advice}")


def check_place(folder: Path) -> None:
    """Nothing is written among the shipped bundles, or into a finished run."""
    check_not_shipped(folder, "Choose another output folder.")
    if (folder / MODEL).exists():
        raise UserError(f"{folder}: already holds a run. Choose another output folder.")
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder}: is a file, not a folder")


class RunInProgress:
    """A run keeps all that it writes in `unfinished/`, and moves it up when done, `models/model.pt` last."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.work = folder / "unfinished"
        self.results = self.work / "results"
        self.checkpoint = self.work / "checkpoint.pt"
        self.record = self.work / "mlflow-run"

    @property
    def finished(self) -> bool:
        return (self.folder / MODEL).exists()

    def check_free(self, resume: bool) -> None:
        check_place(self.folder)
        if self.work.exists():
            if not resume:
                raise UserError(
                    f"{self.folder}: holds an unfinished run. Add --resume true to continue it, or choose another "
                    "output folder."
                )
        elif self.folder.exists() and not all(is_litter(path.name) for path in self.folder.iterdir()):
            raise UserError(f"{self.folder}: is not empty. Choose another output folder.")

    @contextmanager
    def claim(self, setup: dict[str, Any]) -> Iterator[None]:
        """Hold the folder against other processes. A run that was begun here must have had the same `setup`."""
        self.work.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.work / "lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise UserError(f"{self.folder}: another process is training into this folder") from None
        try:
            check_place(self.folder)
            if (self.work / "setup.json").exists():
                check_same(self.folder, read_json(self.work / "setup.json"), setup)
            write_json(self.work / "setup.json", setup)
            shutil.rmtree(self.results, ignore_errors=True)
            yield
        finally:
            lock.release()
        self.tidy()

    def publish(self) -> None:
        files = [path.relative_to(self.results) for path in self.results.rglob("*") if path.is_file()]
        for file in sorted(files, key=lambda file: file == MODEL):
            (self.folder / file).parent.mkdir(parents=True, exist_ok=True)
            (self.results / file).replace(self.folder / file)

    def tidy(self) -> None:
        if self.finished:
            shutil.rmtree(self.work, ignore_errors=True)


def check_same(folder: Path, earlier: dict[str, Any], now: dict[str, Any]) -> None:
    if changed := sorted(key for key in earlier.keys() | now.keys() if earlier.get(key) != now.get(key)):
        raise UserError(f"{folder}: was begun with other {', '.join(changed)}, so it cannot be resumed like this")


def save_tensors(path: Path, content: dict[str, Any]) -> None:
    with atomic(path) as draft, draft.open("wb") as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:  # torch hides a full disk behind its own failure to close the archive
            raise error.__context__ or error from None
        file.flush()
        os.fsync(file.fileno())  # or a power cut could leave an empty file in place of the last good one


def load_tensors(path: Path) -> dict[str, Any]:
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise UserError(f"{path}: damaged, or holds more than weights ({first_line(error)})") from error


def load_checkpoint(path: Path) -> dict[str, Any]:
    """torch writes a checksum of every tensor, but does not read it."""
    state = load_tensors(path)
    with zipfile.ZipFile(path) as archive:
        if archive.testzip():
            raise UserError(f"{path}: damaged. Delete it to train this run again from its first epoch.")
    return state


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_format(folder: Path) -> dict[str, Any]:
    """The metadata of a finished run that this release can open."""
    if (folder / "unfinished").is_dir() and not (folder / MODEL).exists():
        raise UserError(f"{folder}: this run is unfinished. Repeat its training command with --resume true.")
    metadata = read_json(path) if (path := folder / "configs" / "metadata.json").is_file() else {}
    if not isinstance(metadata.get("format_version"), int):
        raise UserError(f"{folder}: not a run. Give the folder that training wrote.")
    if metadata["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"{folder}: has run format {metadata['format_version']}, and this release opens formats up to "
            f"{FORMAT_VERSION}. Install a newer dcmm-monai."
        )
    return metadata


def check_one_model(folder: Path) -> dict[str, Any]:
    """As `check_format`, where an ensemble will not do."""
    metadata = check_format(folder)
    if folds := metadata.get("members"):
        raise UserError(f"{folder}: is a cross-validation. Give one of its models, such as {folder / folds[0]}")
    return metadata


def load_weights(folder: Path) -> dict[str, torch.Tensor]:
    metadata = check_one_model(folder)
    model = folder / (SHAREABLE_MODEL if metadata.get("shareable") else MODEL)
    if not model.is_file():
        raise UserError(f"{model}: missing")
    if sha256(model) != metadata.get("model_sha256"):
        raise UserError(f"{model}: damaged, or from another run (its SHA-256 is not the one in configs/metadata.json)")
    return load_tensors(model)


def load_calibrations(folder: Path, weights: dict[str, torch.Tensor], task: Task) -> Calibrations:
    if not (path := folder / CALIBRATION).exists() and (stored := calibrations_in(weights, folder, task)):
        return stored
    try:
        return {
            inference: {label.name: Calibration(**own[label.name]) for label in task.labels}
            for inference, own in read_json(path).items()
        }
    except (AttributeError, KeyError, TypeError) as error:
        raise UserError(f"{path}: damaged, or not for the labels of configs/task.json ({error})") from error


def save_calibrations(folder: Path, calibrations: Calibrations) -> None:
    write_json(
        folder / CALIBRATION, {key: {name: vars(x) for name, x in own.items()} for key, own in calibrations.items()}
    )
