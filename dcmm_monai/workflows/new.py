"""A new bundle: a copy to edit, or one for a user's own data."""

import re
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

from timm.layers import to_2tuple

from dcmm_monai.cohorts import describe
from dcmm_monai.cohorts.cohort import Cohort
from dcmm_monai.cohorts.image_table import only_table
from dcmm_monai.cohorts.labels import NO_PATIENTS
from dcmm_monai.errors import UserError
from dcmm_monai.files import check_unused, copy_files, new_folder, read_json, write_json
from dcmm_monai.inputs import Input, MatrixInput, NoduleInput, PictureInput
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.runs.configs import copy_belongings, data_format
from dcmm_monai.runs.folder import check_not_shipped, load_weights
from dcmm_monai.runs.settings import WHOLE_DATA
from dcmm_monai.runs.shipped import SHIPPED, find_bundle, shipped_names
from dcmm_monai.tables import Table
from dcmm_monai.task import Task
from dcmm_monai.workflows.data import existing
from dcmm_monai.workflows.derive_task import task_of_table
from dcmm_monai.workflows.detect import in_colour, kind_of_rows, modalities
from dcmm_monai.workflows.starting import with_outputs
from dcmm_monai.workflows.statements import Statements, describe_task, with_findings

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")
_READERS: dict[type[Input], str] = {NoduleInput: "LidcReader", MatrixInput: "AdniReader", PictureInput: "OwnDataReader"}
_RECIPES = {NoduleInput: "lidc_hiervit", MatrixInput: "adni_dcmm", PictureInput: "chestxray_dcmm"}
_RECIPE_WITH_ATTRIBUTES = "derm7pt_hiervit"


def new(name: str, folder: Path, data: Path | None, stated: Statements, parent: Path | None) -> None:
    check_not_shipped(folder, "Choose another folder.")
    check_unused(folder)
    if data:
        data = _derive(name, folder, existing(data), stated, parent)
    elif parent or stated != Statements():
        raise UserError("these options describe your data: give it with --data")
    else:
        _copy(Bundle.open(name), folder)
    place, config = str(data or "DATA"), str(folder / "configs" / "train.json")
    print(f"\nWrote {folder}. configs/task.json says what is predicted, and configs/train.json how. Next:")
    print(" ", shlex.join(["dcmm-monai", "check", str(folder), place]))
    print(" ", shlex.join(["python", "-m", "monai.bundle", "run", "--config_file", config, "--dataset_dir", place]))


def _copy(source: Bundle, folder: Path) -> None:
    """Of a run, only the recipe: its model, results and model card would pass for those of the copy."""
    with new_folder(folder) as draft:
        if "format_version" in source.metadata:
            _write(draft, source, source.task, source.metadata)
        else:
            for part in ("configs", "docs", "scripts", "LICENSE"):
                copy_files(source.root / part, draft / part)


def _derive(name: str, folder: Path, data: Path, stated: Statements, parent: Path | None) -> Path:
    """Returns what to give as the data: the table, where a folder holds one."""
    start = _starting_point(name, parent)
    table = only_table(data, stated.open_task())
    kind = kind_of_rows(table) if table else PictureInput
    if start and (own := next(own for own in _READERS if isinstance(start.input, own))) != kind:
        single_slices = (own, kind) == (NoduleInput, PictureInput) and table is not None and table.has("mask")
        if not single_slices:
            raise UserError(f"{start.root.name} is for {own.name}, and {data} holds {kind.name}")
        kind = own
    generic = _RECIPE_WITH_ATTRIBUTES if stated.attributes and kind is PictureInput else _RECIPES[kind]
    bundle = (start or Bundle.open(SHIPPED / generic)).changed(
        {"cohort": {"_target_": f"dcmm_monai.cohorts.{_READERS[kind]}"}} | WHOLE_DATA
    )
    if stated.attributes and "prototype_inference" not in bundle.config:
        raise UserError(f"--attributes need HierViT, and the network of {bundle.root.name} has none")

    task = _asked_task(table, stated, bundle, named=bool(start), fine_tuning=bool(parent))
    if task.case_column and kind is not PictureInput:
        raise UserError(f"only pictures can be joined into one case, and {data} holds {kind.name}")
    if stated.order and "orders" not in bundle.config["network_def"]:
        raise UserError(f"the network of {bundle.root.name} cannot keep to an --order")
    noun = "nodule" if kind is NoduleInput else "case" if task.case_column else task.case_noun
    task, data = replace(task, case_noun=noun), table.path if table else data
    cohort: Cohort = bundle.reader.read(data, task)
    if not all(case.patient_id for case in cohort.cases):
        raise UserError(f"{data}: names no patients. {NO_PATIENTS}")
    found = ("CT",) if kind is NoduleInput else modalities(cohort.cases)
    use = replace(task.intended_use, modalities=task.intended_use.modalities or found)
    task = replace(cohort.task if table else with_findings(cohort.task, stated), intended_use=use)
    if kind is PictureInput and not start:
        bundle = bundle.changed(_any_picture(3 if in_colour(cohort.cases) else 1))
    bundle = with_outputs(bundle, task).changed({"parent": parent and str(parent.resolve())})
    if not _NAME.fullmatch(name) or _is_bundle(name):
        name = folder.name if _NAME.fullmatch(folder.name) else "own_data"
    with new_folder(folder) as draft:
        _write(draft, bundle, task, _own_metadata(bundle, task, name, kind))

    unrated = bool(cohort.exclusions) or any(x.name not in case.votes for case in cohort.cases for x in task.targets)
    print(describe(cohort), describe_task(task, _patients(table, task), unrated), sep="\n\n")
    network = bundle.resolved("network_def")
    inputs = f"{'colour' if network['in_channels'] == 3 else 'grey'} {kind.name}" if kind is PictureInput else kind.name
    origin = f", fine-tuned from {parent}" if parent else f", with the recipe of {start.root.name}" if start else ""
    print(f"{'Network':<10} {network['_target_'].rpartition('.')[2]} for {inputs}{origin}")
    return data


def _is_bundle(name: str) -> bool:
    return name in shipped_names() or (Path(name) / "configs" / "train.json").is_file()


def _starting_point(name: str, parent: Path | None) -> Bundle | None:
    if parent:
        if _is_bundle(name):
            raise UserError(f"with --parent the recipe is the parent's: give a new name in place of {name}")
        load_weights(parent)
    elif _is_bundle(name):
        return Bundle.open(find_bundle(name))
    if not _NAME.fullmatch(name):
        raise UserError(
            f"{name} is no bundle, and a new name has only letters, digits, - and _, beginning with a letter"
        )
    return Bundle.open(parent) if parent else None


def _asked_task(table: Table | None, stated: Statements, bundle: Bundle, named: bool, fine_tuning: bool) -> Task:
    """A recipe's labels are known if the user named it, or if the table has every one of its attributes."""
    known = bundle.task
    if table:
        alike = known.attributes and all(table.has(label.name) for label in known.attributes)
        return task_of_table(table, stated, known if named or alike else None, keep_attributes=fine_tuning)
    if stated.names_columns:
        raise UserError("these options name columns, and the folder holds no table that lists images")
    return replace(stated.open_task(), attributes=tuple(replace(x, order=()) for x in known.attributes if fine_tuning))


def _any_picture(channels: int) -> dict[str, Any]:
    """Steps that assume nothing: side and brightness may be what tells the classes apart."""

    def step(name: str, **arguments: Any) -> dict[str, Any]:
        return {"_target_": f"dcmm_monai.transforms.{name}", **arguments}

    steps = [step("LoadPictured", channels=channels), step("FitPictured", spatial_size="@image_size", mode="pad")]
    return {
        "preprocessing#transforms": steps,
        "augmentation": [
            step("RandomWarp", rotate_degrees=10, zoom=[0.87, 1.3], shift=0.05, padding="zeros"),
            step("RandomTone", brightness=0.15, contrast=0.3, gamma=0.4),
            step("RandomSharpness", strength=0.7),
        ],
        "network_def#in_channels": channels,
    }


def _own_metadata(bundle: Bundle, task: Task, name: str, kind: type[Input]) -> dict[str, Any]:
    """It says nothing of the recipe's own data, and holds no text from the user's."""
    network = bundle.resolved("network_def")
    shape = (network["in_channels"], *to_2tuple(network["img_size"]))
    layout = data_format(bundle, shape, sum(label.width for label in task.labels))
    if kind is PictureInput:
        channels = ["grey"] if shape[0] == 1 else ["red", "green", "blue"]
        layout["inputs"]["image"] |= {"modality": "n/a", "channel_def": dict(enumerate(channels))}
    return bundle.metadata | {
        "name": name,
        "task": "As configs/task.json defines it",
        "description": f"A classifier of {kind.name}. configs/task.json defines what is predicted.",
        "data_source": "The user's own data",
        "network_data_format": layout,
    }


def _write(folder: Path, bundle: Bundle, task: Task, metadata: dict[str, Any]) -> None:
    """Overlays and the metadata's keys are a shipped bundle's: a run's own describe its model."""
    configs, shipped = folder / "configs", SHIPPED / _RECIPES[PictureInput] / "configs"
    write_json(configs / "train.json", bundle.config)
    for overlay in ("evaluate.json", "inference.json"):
        write_json(configs / overlay, read_json(shipped / overlay))
    write_json(
        configs / "metadata.json",
        {key: metadata[key] for key in read_json(shipped / "metadata.json") if key in metadata},
    )
    task.save(configs / "task.json")
    copy_belongings(bundle, folder)


def _patients(table: Table | None, task: Task) -> str:
    if table and table.has("patient_id"):
        return f"from the column {table.header(table.aliases['patient_id'])!r}"
    return f"one for each {task.case_noun}, as you stated" if task.one_image_per_patient else "from the DICOM headers"
