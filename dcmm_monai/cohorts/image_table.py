"""Finding and opening a user's table of images, and the files that it names."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from dcmm_monai.errors import UserError
from dcmm_monai.files import data_files, is_litter
from dcmm_monai.tables import Row, Table, is_table, read_table, spelling
from dcmm_monai.task import Task

_SYNONYMS = {
    "image": ("image_path", "file", "file_name", "file_path", "path", "image_file", "image_filename", "image_name"),
    "patient_id": ("subject_id", "patient", "subject", "ptid"),
}


def read_image_table(path: Path, task: Task) -> Table:
    """Columns go by the header that the task gives them, else by their own name or a usual one."""
    usual = _SYNONYMS | ({task.target.name: ("label",)} if len(task.targets) == 1 else {})
    aliases = {name: (task.columns.get(name, name), name, *usual.get(name, ())) for name in {*usual, *task.columns}}
    return with_subfolders(read_table(path, ["image"], aliases), task)


def with_subfolders(table: Table, task: Task) -> Table:
    """Where a column's files are not beside the table, but in folders there, its cells begin with those folders."""
    for name in (*task.image_columns, "mask"):
        if folders := _subfolders(table, name):
            table = table.recoded({name: partial(_within, folders)})
    return table


def _subfolders(table: Table, name: str) -> dict[str, str]:
    top, starts = table.path.parent, {_start(row[name]) for row in table.rows if row.value(name)}
    beside = sorted(path for path in top.iterdir() if not is_litter(path.name)) if starts else []
    if starts & {"", ".", "..", *(spelling(path.name) for path in beside)}:
        return {}
    found: dict[str, str] = {}
    for folder in (path for path in beside if path.is_dir() and os.access(path, os.R_OK)):
        for file in (file for file in folder.iterdir() if spelling(file.name) in starts):
            if (other := found.setdefault(spelling(file.name), folder.name)) != folder.name:
                where = f"is in both {other} and {folder.name}; write the folder into the column {name}"
                raise UserError(f"{table.path}: {file.name} is not beside it, and {where}")
    return found


def _start(cell: str) -> str:
    return spelling(cell.replace("\\", "/").partition("/")[0])


def _within(folders: dict[str, str], cell: str) -> str:
    return f"{folders[_start(cell)]}/{cell}" if _start(cell) in folders else cell


def image_tables(files: Iterable[Path], task: Task) -> tuple[list[Table], list[str]]:
    """The outermost tables that list images, and why others were passed over."""
    tables, unused = list[Table](), []
    for file in sorted(filter(is_table, files), key=lambda file: len(file.parts)):
        if tables and len(file.parts) > len(tables[0].path.parts):
            break
        try:
            tables.append(read_image_table(file, task))
        except UserError as error:
            unused.append(str(error))
    return tables, unused[:3]


def only_table(path: Path, task: Task) -> Table | None:
    """The table `path`, or the one that lists images in that folder; None if the folder has none."""
    return one_of(image_tables(data_files(path), task)[0], path) if path.is_dir() else read_image_table(path, task)


def one_of(tables: Sequence[Table], folder: Path) -> Table | None:
    if len(tables) > 1:
        raise UserError(f"{folder}: give one of its tables: {', '.join(table.path.name for table in tables)}")
    return tables[0] if tables else None


def named_path(row: Row, name: str) -> Path:
    """The file that a cell names, whether or not it is there."""
    path = row.table.path.parent / (row.value(name).replace("\\", "/") or f"(no {name} in row {row.line})")
    with suppress(UserError):
        path = row.path(name)
    return (
        Path(os.path.normpath(path))
        if not path.exists() or ".." not in path.parts
        else path.parent.resolve() / path.name
    )
