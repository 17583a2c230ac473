"""Runs side by side. It reads only their tables, and needs no torch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from dcmm_monai import metrics
from dcmm_monai.errors import UserError
from dcmm_monai.files import read_json
from dcmm_monai.tables import read_written_table
from dcmm_monai.task import Task


def compare(folders: Sequence[Path]) -> dict[str, Any]:
    """Print and return the paired differences to the first of these runs, cross-validations or evaluations."""
    if len({folder.resolve() for folder in folders}) < max(2, len(folders)):
        raise UserError("give two or more different folders to compare")
    tasks = {folder: task_of(folder) for folder in folders}
    task = tasks[folders[0]]
    for folder, other in tasks.items():
        if (asked := _question(other)) != _question(task):
            raise UserError(f"{folder} predicts {asked}, and {folders[0]} predicts {_question(task)}")
    result = metrics.compare(task, {str(folder): read_scored(folder / "predictions.csv", task) for folder in folders})
    for folder in folders:
        about = _about(folder)
        if about.get("demo"):
            print(f"DEMO: {folder} was trained on generated images.")
        if about.get("scored") == "validation":
            print(f"{folder}: these are validation cases, on which its model was chosen and calibrated.")
    print(metrics.format_comparison(result))
    return result


def task_of(folder: Path) -> Task:
    files = [file for file in (folder / "configs" / "task.json", folder / "task.json") if file.is_file()]
    if not files or not (folder / "predictions.csv").is_file():
        raise UserError(f"{folder}: not the folder of a finished run, cross-validation or evaluation")
    return Task.load(files[0])


def read_scored(path: Path, task: Task) -> pd.DataFrame:
    """A `predictions.csv` or `slices.csv`, in which classes stay text though they may look like numbers."""
    classes = [label.column(part) for label in task.labels if not label.ordinal for part in ("true", "pred")]
    table = read_written_table(path, text=classes)
    if absent := {"case_id", "patient_id", task.target.column("true"), task.target.column("pred")} - {*table}:
        raise UserError(f"{path}: has no column {', '.join(sorted(absent))}")
    return table


def _question(task: Task) -> str:
    target, finding = task.target, task.target.question
    cutoff = "" if target.cutoff is None else f" above {target.cutoff:g}"
    return f"{target.name} ({', '.join(target.values)})" + (f" with the finding {finding}{cutoff}" if finding else "")


def _about(folder: Path) -> dict[str, Any]:
    """A run's `prototype_inference` folder shares the run's `metrics.json`."""
    files = (place / "metrics.json" for place in (folder, folder.resolve().parent))
    return next((read_json(file) for file in files if file.is_file()), {})
