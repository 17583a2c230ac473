"""A user's table with one row for each image, or for each reader of an image."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from dcmm_monai.cohorts.cohort import Case, Cohort
from dcmm_monai.cohorts.labels import read_mask, read_patient, read_split, read_votes, with_classes
from dcmm_monai.cohorts.reader import FaultyTable
from dcmm_monai.cohorts.subgroups import read_cells, read_subgroups, subgroup_columns
from dcmm_monai.errors import Problems, UserError, listed
from dcmm_monai.files import data_files, is_litter
from dcmm_monai.images.regions import Region
from dcmm_monai.tables import Row, Table, is_table, read_table, spelling
from dcmm_monai.task import Task

_SYNONYMS = {
    "image": ("image_path", "file", "file_name", "file_path", "path", "image_file", "image_filename", "image_name"),
    "patient_id": ("subject_id", "patient", "subject", "ptid"),
}


def read_image_table(path: Path, task: Task) -> Table:
    """Columns go by the header that the task gives them, else by their own name or a usual one."""
    usual = {**_SYNONYMS, task.target.name: ("label",)}
    aliases = {name: (task.columns.get(name, name), name, *usual.get(name, ())) for name in {*usual, *task.columns}}
    return with_subfolders(read_table(path, ["image"], aliases))


def with_subfolders(table: Table) -> Table:
    """Where a column's files are not beside the table, but in folders there, its cells begin with those folders."""
    for name in ("image", "mask"):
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


def labelled_cohort(table: Table, task: Task) -> Cohort:
    if not table.has(task.target.name):
        wanted = dict.fromkeys([task.columns.get(task.target.name, task.target.name), "label"])
        has = ", ".join(filter(None, table.headers))
        raise UserError(f"{table.path}: has no column {' or '.join(map(repr, wanted))}; it has {has}")
    task = with_classes(task, table)
    problems = Problems()
    subgroups = subgroup_columns(table, task, used=["reader"])
    images = _rows_by_image(table)
    cases = {}
    for (image, rows), case_id in zip(images.items(), _case_ids(table, images), strict=True):
        # Without a column of readers, a second row for an image is a repetition and not a second vote.
        readings = {(spelling(row["reader"]), *read_votes([row], task, problems).items()): row for row in rows}
        masks, patients, splits = list[Region](), set(), set()
        for row in rows:
            with problems.at(row.where):
                if not row.path("image").is_file():
                    raise UserError(f"{row['image']} is a folder, where one file is expected")
            with problems.at(row.where):
                masks += filter(None, [read_mask(row)])
            with problems.at(row.where):
                patients |= {spelling(read_patient(row))} if table.has("patient_id") else set()
            with problems.at(row.where):
                splits.add(read_split(row))
        differing = {"patients": len(patients) > 1, "splits": len(splits) > 1}
        differing["labels by one reader"] = len(readings) > len({key[0] for key in readings})
        if rows[0].value("image") and (what := [name for name, differs in differing.items() if differs]):
            lines = listed([str(row.line) for row in rows])
            problems.add(rows[0].where, f"{rows[0]['image']} has different {' and '.join(what)} in rows {lines}")
        cases[image] = Case(
            case_id,
            rows[0].value("patient_id"),
            image,
            read_votes(list(readings.values()), task, Problems()),
            tuple(dict.fromkeys(masks)),
            read_subgroups(rows[0], subgroups),
            max(splits, default=""),
            origin=rows[0].where,
            cells=read_cells(rows[0]),
        )
    FaultyTable.raise_if_any(problems, cases.values())
    repeated = len(table.rows) - len(cases)
    notes = (f"{repeated} rows repeat another's image.",) if repeated and not table.has("reader") else ()
    return Cohort(task, tuple(cases.values()), notes=notes)


def unlabelled_cases(table: Table) -> list[Case]:
    """A file that is not there stays a case, so that inference lists it and scores the others."""
    images = _rows_by_image(table)
    return [
        Case(case_id, rows[0].value("patient_id"), image, origin=rows[0].where, cells=read_cells(rows[0]))
        for (image, rows), case_id in zip(images.items(), _case_ids(table, images), strict=True)
    ]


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


def _rows_by_image(table: Table) -> dict[Path, list[Row]]:
    images = defaultdict(list)
    for row in table.rows:
        images[named_path(row, "image").absolute()].append(row)
    return images


def _case_ids(table: Table, images: dict[Path, list[Row]]) -> list[str]:
    """The table's own ids if each names one image; else paths, without the folders above the data."""
    given = [rows[0].value("case_id") for rows in images.values()]
    if all(given) and len(set(given)) == len(given):
        return given
    with suppress(ValueError):  # Windows has no path from one drive to another.
        for base in (table.path.parent.absolute(), Path(os.path.commonpath([image.parent for image in images]))):
            if all(image.is_relative_to(base) for image in images):
                return [image.relative_to(base).as_posix() for image in images]
    return [image.as_posix() for image in images]
