"""Runs side by side. It reads only their tables, and needs no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from dcmm_monai import metrics
from dcmm_monai.errors import UserError
from dcmm_monai.files import new_folder, read_json
from dcmm_monai.metrics.comparison import comparison_table, paired_tables
from dcmm_monai.reports.cohort_plots import overlaid_roc
from dcmm_monai.reports.plots import write_plots
from dcmm_monai.runs.settings import new_folder_name
from dcmm_monai.tables import read_written_table, write_table
from dcmm_monai.task import Label, Task

_FLATTERED = {"validation": "chosen and calibrated", "calibration": "calibrated"}


def compare(folders: Sequence[Path], output_dir: Path | None = None) -> dict[str, Any]:
    """The paired differences to the first of these runs, cross-validations or evaluations, in the targets they share.

    They are printed, and written with overlaid ROC curves into `output_dir`, or a new folder under `runs/`.
    """
    if len({folder.resolve() for folder in folders}) < max(2, len(folders)):
        raise UserError("give two or more different folders to compare")
    tasks = {folder: task_of(folder) for folder in folders}
    task = _shared(tasks)
    tables = {str(folder): read_scored(folder / "predictions.csv", own) for folder, own in tasks.items()}
    result = metrics.compare(task, tables)
    for folder in folders:
        about = _about(folder)
        if about.get("demo"):
            print(f"DEMO: {folder} was trained on generated images.")
        if about.get("scored") in _FLATTERED:
            print(f"{folder}: these are {about['scored']} cases, on which its model was {_FLATTERED[about['scored']]}.")
    print(metrics.format_comparison(task, result))
    with new_folder(output_dir := output_dir or new_folder_name("comparison")) as draft:
        write_table(draft / "comparison.csv", comparison_table(task, result))
        paired = paired_tables(task, tables)
        for label in task.targets:
            write_plots(draft, task, label, overlaid_roc(label, paired))
    print(f"\nWrote {output_dir}")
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


def _shared(tasks: Mapping[Path, Task]) -> Task:
    """The first task, with the targets that all have."""
    first, task = next(iter(tasks.items()))
    targets = task.targets
    for folder, other in tasks.items():
        asked = list(map(_question, other.targets))
        if not (shared := tuple(label for label in targets if _question(label) in asked)):
            own = "; ".join(map(_question, targets))
            raise UserError(f"{folder} predicts {'; '.join(asked)}, and {first} predicts {own}")
        targets = shared
    return replace(task, targets=targets, attributes=())


def _question(target: Label) -> str:
    finding, cutoff = target.question, "" if target.cutoff is None else f" above {target.cutoff:g}"
    values = "a number" if target.continuous else ", ".join(target.values)
    return f"{target.name} ({values})" + (f" with the finding {finding}{cutoff}" if finding else "")


def _about(folder: Path) -> dict[str, Any]:
    """A run's `prototype_inference` folder shares the run's `metrics.json`."""
    files = (place / "metrics.json" for place in (folder, folder.resolve().parent))
    return next((read_json(file) for file in files if file.is_file()), {})
