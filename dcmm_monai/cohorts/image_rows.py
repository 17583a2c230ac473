"""The cases of a user's table: each is an image or several, in one row or in one for each reader and picture."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dcmm_monai.cohorts.cohort import Case, Cohort, Exclusion
from dcmm_monai.cohorts.findings import with_targets
from dcmm_monai.cohorts.image_table import named_path
from dcmm_monai.cohorts.labels import agreed_votes, read_identifier, read_mask, read_split
from dcmm_monai.cohorts.reader import FaultyTable
from dcmm_monai.cohorts.subgroups import joint_cells, joint_subgroups, read_cells, read_subgroups, subgroup_columns
from dcmm_monai.errors import Problems, UserError, listed
from dcmm_monai.images.regions import Region
from dcmm_monai.tables import Row, Table, spelling
from dcmm_monai.task import Task

_ONE_LABEL = ". A case has one label: give all its rows that of the whole case, such as its most suspicious picture's"


def labelled_cohort(table: Table, task: Task) -> Cohort:
    table, task, notes = with_targets(table, task)
    problems, cases, further = Problems(), [], subgroup_columns(table, task, used=["reader"])
    for case_id, rows in _rows_by_case(table, task):
        masks, splits, readers = list[Region](), set(), defaultdict(list)
        for row in rows:
            # Without a column of readers, a further row is a repetition and not a second vote.
            readers[spelling(row["reader"])].append(row)
            for name in _picture_columns(row, task):
                with problems.at(row.where):
                    if not row.path(name).is_file():
                        raise UserError(f"{row[name]} is a folder, where one file is expected")
            with problems.at(row.where):
                masks += [] if task.case_column else filter(None, [read_mask(row)])
            with problems.at(row.where):
                if table.has("patient_id"):
                    read_identifier(row, "patient_id")
            with problems.at(row.where):
                splits.add(read_split(row))
        case = _case(case_id, rows, task, problems)
        if len(splits - {""}) > 1:
            problems.add(case.origin, f"{case_id} has different splits in rows {_lines(rows)}")
        advice, votes = _ONE_LABEL * bool(task.case_column), dict(case.votes)
        for own in readers.values():
            for name, vote in agreed_votes(case_id, own, task.labels, task, problems, advice).items():
                votes[name] = (*votes.get(name, ()), *vote)
        subgroups = joint_subgroups(read_subgroups(row, further) for row in rows)
        regions, split = tuple(dict.fromkeys(masks)), max(splits, default="")
        cases.append(replace(case, votes=votes, regions=regions, subgroups=subgroups, split=split))
    FaultyTable.raise_if_any(problems, cases)
    if task.case_column:
        notes += ("The masks are not used: a case of several pictures has none.",) * table.has("mask")
    elif (repeated := len(table.rows) - len(cases)) and not table.has("reader"):
        notes += (f"{repeated} rows repeat another's image.",)
    return Cohort(task, tuple(cases), notes=notes)


def unlabelled_cohort(table: Table, task: Task) -> Cohort:
    """A file that is not there stays a case, and a faulty row is an exclusion: inference lists both, and goes on."""
    table.require(label.name for label in task.covariates)
    cases, exclusions = list[Case](), list[Exclusion]()
    for case_id, rows in _rows_by_case(table, task):
        case = _case(case_id, rows, task, problems := Problems())
        cases += [] if problems.messages else [case]
        exclusions += (Exclusion(case_id, message) for message in problems.messages)
    return Cohort(task, tuple(cases), tuple(exclusions))


def _case(case_id: str, rows: Sequence[Row], task: Task, problems: Problems) -> Case:
    """All that a prediction needs."""
    pictures = tuple(dict.fromkeys(picture for row in rows for picture in _pictures(row, task)))
    patients = {spelling(name): name for row in rows if (name := row.value("patient_id"))}
    if _joins_rows(task):
        with problems.at(rows[0].where):
            read_identifier(rows[0], task.case_column)
    if len(patients) > 1:
        advice = f". Each case needs a {task.case_column} of its own" * _joins_rows(task)
        problems.add(rows[0].where, f"{case_id} has different patients in rows {_lines(rows)}{advice}")
    return Case(
        case_id,
        next(iter(patients.values()), ""),
        pictures if task.case_column else pictures[0],
        agreed_votes(case_id, rows, task.covariates, task, problems),
        origin=rows[0].where,
        cells=joint_cells(map(read_cells, rows)),
    )


def _lines(rows: Sequence[Row]) -> str:
    return listed([str(row.line) for row in rows])


def _joins_rows(task: Task) -> bool:
    return task.case_column not in ("", "image")


def _picture_columns(row: Row, task: Task) -> list[str]:
    return [name for name in task.image_columns if row.value(name)] or ["image"]


def _pictures(row: Row, task: Task) -> tuple[Path, ...]:
    return tuple(named_path(row, name).absolute() for name in _picture_columns(row, task))


def _rows_by_case(table: Table, task: Task) -> list[tuple[str, list[Row]]]:
    """With each case's id: that of the case column or, if each names one case, of the column case_id; else a path."""
    table.require([*task.image_columns, *[task.case_column] * _joins_rows(task)])
    found: dict[object, list[Row]] = defaultdict(list)
    for row in table.rows:
        key = (spelling(row.value(task.case_column)) or row.line) if _joins_rows(task) else _pictures(row, task)
        found[key].append(row)
    firsts = [rows[0] for rows in found.values()]
    if _joins_rows(task):
        names = [row.value(task.case_column) or f"(row {row.line})" for row in firsts]
    elif not all(names := [row.value("case_id") for row in firsts]) or len(set(names)) < len(names):
        names = _short_paths(table, [_pictures(row, task) for row in firsts])
    return list(zip(names, found.values(), strict=True))


def _short_paths(table: Table, cases: Sequence[Sequence[Path]]) -> list[str]:
    """Without the folders above the data."""
    images = [image for case in cases for image in case]
    with suppress(ValueError):  # Windows has no path from one drive to another.
        for base in (table.path.parent.absolute(), Path(os.path.commonpath([image.parent for image in images]))):
            if all(image.is_relative_to(base) for image in images):
                cases = [[image.relative_to(base) for image in case] for case in cases]
                break
    return [" + ".join(image.as_posix() for image in case) for case in cases]
