"""From the labels that readers submitted to a table, and from that to a new run."""

import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dcmm_monai.deploy.label.segments import without_remark
from dcmm_monai.deploy.masks import nodule_masks
from dcmm_monai.errors import Problems, UserError
from dcmm_monai.files import read_json
from dcmm_monai.images.itk_volume import read_itk_header, read_itk_volume
from dcmm_monai.images.picture import dicom_patient_id
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.runs.settings import RUNS, WHOLE_DATA
from dcmm_monai.tables import header_key, read_table, write_table
from dcmm_monai.task import Task
from dcmm_monai.workflows.train import train_bundle

PATIENTS = Path("labels", "patients.csv")
Row = dict[str, str]


def fine_tune(run: Path, submissions: list[dict[str, Any]], epochs: Any, one_image_per_patient: bool) -> Row:
    """The working directory is the studies' folder. A submission has an `id`, `image`, `label` and `info`."""
    bundle, folder = Bundle.open(run), (RUNS / "submitted").absolute()
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    table = submitted_table(submissions, bundle.task, bundle.input.marked, folder, one_image_per_patient)
    write_table(folder / "labels.csv", table.rename(columns=bundle.task.columns))
    changes = WHOLE_DATA | {"parent": str(run), "dataset_dir": str(folder / "labels.csv")}
    return {"run": str(train_bundle(bundle.changed(changes | ({} if epochs is None else {"epochs": epochs}))))}


def check_label(run: Path, submission: dict[str, Any]) -> None:
    """Refuse a label that training would refuse. Its patient may still be named later."""
    bundle, problems = Bundle.open(run), Problems()
    task = bundle.task
    with tempfile.TemporaryDirectory() as folder, problems.at(f"The label of {submission['id']}"):
        rows = _label_rows(submission, _stated(submission), task, bundle.input.marked, Path(folder))
        if len(rows) == 1 and not rows[0].keys() - {label.name for label in task.covariates}:
            raise UserError(f"gives none of {', '.join(label.name for label in task.labels)}")
    problems.raise_if_any()


def submitted_table(
    submissions: list[dict[str, Any]], task: Task, marked: bool, folder: Path, one_image_per_patient: bool
) -> pd.DataFrame:
    """A row for each picture or nodule. Nodules' masks are written into `folder`."""
    if not submissions:
        raise UserError("No label has been submitted yet.")
    listed = read_table(PATIENTS, ("image", "patient_id")).rows if PATIENTS.exists() else ()
    patients, problems, rows = {row["image"]: row.value("patient_id") for row in listed}, Problems(), []
    for submission in submissions:
        name, image = submission["id"], Path(submission["image"])
        with problems.at(name):
            stated = _stated(submission)
            patient = stated.get("patient_id") or patients.get(name) or patients.get(image.name)
            if not (patient := patient or dicom_patient_id(image) or (one_image_per_patient and name)):
                raise UserError(
                    f"its patient is not known. Submit a patient_id with the label, or list it in {PATIENTS} "
                    "(columns image, patient_id), or state one_image_per_patient in the training options"
                )
            case = {"image": str(image), "patient_id": str(patient)}
            rows += [case | row for row in _label_rows(submission, stated, task, marked, folder)]
    problems.raise_if_any()
    if absent := [x.name for x in (*task.targets, *task.covariates) if not any(x.name in row for row in rows)]:
        raise UserError(f"No submitted label gives {' or '.join(absent)}.")
    return pd.DataFrame(rows)


def _stated(submission: dict[str, Any]) -> dict[str, Any]:
    path = Path(submission["label"])
    if not isinstance(content := read_json(path) if path.suffix.casefold() == ".json" else {}, dict):
        raise UserError(f"{path}: must hold one JSON object, from a label's name to its value")
    return submission["info"] | content


def _label_rows(
    submission: dict[str, Any], stated: dict[str, Any], task: Task, marked: bool, folder: Path
) -> list[Row]:
    label, answers = Path(submission["label"]), _answers(stated, task, others_allowed=True)
    if marked:
        return [answers | nodule for nodule in _nodules(label, stated, task, folder / submission["id"])]
    return [_spelt_out(_picture(answers, label, stated, task), task)]


def _spelt_out(row: Row, task: Task) -> Row:
    """Where the run's tables list findings, or leave absent ones empty, a target left out would count as absent."""
    if (task.findings_column or task.empty_cells) and (absent := [x.name for x in task.targets if x.name not in row]):
        raise UserError(f"gives no {' or '.join(absent)}, and this model needs an answer for every finding")
    if not task.findings_column:
        return row
    found = [x.name for x in task.targets if x.has_finding(np.array(x.parse(row[x.name])))]
    return row | {task.findings_column: "|".join(task.columns.get(name, name) for name in found) or "none"}


def _picture(case: Row, label: Path, stated: dict[str, Any], task: Task) -> Row:
    if label.suffix.casefold() == ".json" or all(target.name in case for target in task.targets):
        return case
    names = _segment_names(label, stated)
    volume = read_itk_volume(label)
    for value in np.setdiff1d(volume.read(range(volume.shape[0])), [0]):
        if value not in names:
            raise UserError(f"the mask's value {value:g} has no name in label_info")
        for name, answer in _answers(_named(names[value]) or {task.target.name: names[value]}, task).items():
            if case.setdefault(name, answer) != answer:
                raise UserError(f"both {case[name]} and {answer} are marked; clear one of the two segments")
    return case


def _nodules(label: Path, stated: dict[str, Any], task: Task, stem: Path) -> list[Row]:
    names, volume, rows = _segment_names(label, stated), read_itk_volume(label), []
    values = volume.decode(list(range(volume.shape[0])))
    for value in np.unique(values[values != 0]):
        answers = _answers(_named(names.get(value, "")), task)
        for mask in nodule_masks(np.argwhere(values == value), volume, stem.with_name(f"{stem.name}-{value:g}")):
            rows.append({"nodule_id": mask.stem, "mask": str(mask)} | answers)
    return rows


def _segment_names(label: Path, stated: dict[str, Any]) -> dict[float, str]:
    """By the value in the mask. A .seg.nrrd file numbers its segments in its own way."""
    header = read_itk_header(label)
    segments = [key.removesuffix("Name") for key in header.GetMetaDataKeys() if re.fullmatch(r"Segment\d+_Name", key)]
    try:
        pairs = [(header.GetMetaData(f"{key}LabelValue"), header.GetMetaData(f"{key}Name")) for key in segments]
        pairs = pairs or [(entry["idx"], entry["name"]) for entry in stated.get("label_info") or ()]
        return {float(value): without_remark(name) for value, name in pairs}
    except (KeyError, RuntimeError, TypeError, ValueError):
        raise UserError('its segments have no names or values: give label_info as [{"name": ..., "idx": 1}]') from None


def _named(segment: str) -> Row:
    """The answers in a name such as "malignancy=4, spiculation=2"."""
    return {key: value.strip() for key, value in re.findall(r"([^,;=]+)=([^;=]+?)(?=[,;][^,;=]+=|$)", segment)}


def _answers(given: dict[str, Any], task: Task, others_allowed: bool = False) -> Row:
    labels, answers = {header_key(label.name): label for label in (*task.labels, *task.covariates)}, {}
    for key, value in given.items():
        if (label := labels.get(header_key(key.strip()))) and value is not None:
            label.parse(str(value))
            answers[label.name] = str(value)
        elif not others_allowed:
            raise UserError(f"{key.strip()!r} is not one of {', '.join(label.name for label in task.labels)}")
    return answers
