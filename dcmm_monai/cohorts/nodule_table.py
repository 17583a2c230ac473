"""A table of nodules, with one row for each reader's marking and ratings."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from dcmm_monai.cohorts.cohort import Case, Cohort
from dcmm_monai.cohorts.findings import with_targets
from dcmm_monai.cohorts.labels import NO_PATIENTS, agreed_votes, read_identifier, read_mask, read_split, read_votes
from dcmm_monai.cohorts.reader import FaultyTable
from dcmm_monai.cohorts.subgroups import joint_cells, joint_subgroups, read_cells, read_subgroups, subgroup_columns
from dcmm_monai.errors import Problems, UserError
from dcmm_monai.images.regions import Region, Sphere
from dcmm_monai.tables import Row, Table, spelling
from dcmm_monai.task import Task

_SPHERE = ("centre_x", "centre_y", "centre_z", "diameter_mm")
_AMERICAN = tuple(name.replace("centre", "center") for name in _SPHERE)
NODULE_COLUMNS = ("nodule_id", "reader", *_SPHERE, *_AMERICAN)


def read_nodule_table(table: Table, task: Task, labelled: bool) -> tuple[Cohort, dict[str, int]]:
    """Every nodule in the table, and each one's number of readers."""
    sizes = [header for header in table.headers if "diam" in spelling(header)]
    if sizes and not table.has("mask") and not table.has("diameter_mm"):  # or its nodules would pass for points
        raise UserError(
            f"{table.path}: has {sizes[0]!r}, and no column diameter_mm. Rename it, if its values are in mm"
        )
    if not table.has("mask") and not all(map(table.has, _sphere_columns(table)[:3])):
        raise UserError(f"{table.path}: needs a column mask, or the columns {', '.join(_SPHERE[:3])}")
    if labelled and not table.has("patient_id") and not task.one_image_per_patient:
        raise UserError(f"{table.path}: has no column patient_id. {NO_PATIENTS}")
    table, task, notes = with_targets(table, task) if labelled else (table, task, ())
    table.require(label.name for label in task.covariates)
    problems, further = Problems(), subgroup_columns(table, task, NODULE_COLUMNS)
    nodules: dict[tuple[str, str], list[tuple[Row, Case]]] = defaultdict(list)
    for row in table.rows:
        if case := _read_row(row, labelled, further, problems):
            nodules[spelling(case.patient_id), spelling(case.case_id)].append((row, case))
        elif labelled:
            read_votes([row], task, problems)
    numbered_per_patient = len({name for _, name in nodules}) < len(nodules)
    cases, readers = [], {}
    owners: dict[object, Case] = {}
    for found in nodules.values():
        rows = [row for row, _ in found]
        if labelled:
            votes = read_votes(rows, task, problems)
        else:
            votes = agreed_votes("the nodule", rows, task.covariates, task, problems)
        case = replace(_merged(found, problems), votes=votes)
        if numbered_per_patient:
            case = replace(case, case_id="_".join(filter(None, (case.patient_id, case.case_id))))
        if case.case_id in readers:
            problems.add(case.origin, f"two nodules would be called {case.case_id}; give each a nodule_id of its own")
        if spelling((owner := owners.setdefault(case.image, case)).patient_id) != spelling(case.patient_id):
            problems.add(case.origin, f"its image belongs to another patient in {owner.origin}")
        cases.append(case)
        readers[case.case_id] = len(rows)
    FaultyTable.raise_if_any(problems, cases)
    note = f"Nodule ids repeat across patients, so all {len(cases)} cases are named patient_nodule."
    return Cohort(task, tuple(cases), notes=notes + (note,) * numbered_per_patient), readers


def _read_row(row: Row, labelled: bool, further: Sequence[str], problems: Problems) -> Case | None:
    """The nodule as this row alone gives it; None, with every fault noted, for a faulty row."""
    parts: dict[str, Callable[[Row], object]] = {
        "case_id": _read_name,
        "patient_id": _read_owner if labelled else lambda row: row.value("patient_id"),
        "image": lambda row: row.path("image"),
        "regions": lambda row: (_read_region(row),),
        "split": read_split if labelled else lambda row: "",
    }
    values: dict = {}
    for name, read in parts.items():
        with problems.at(row.where):
            values[name] = read(row)
    if len(values) < len(parts):
        return None
    return Case(**values, subgroups=read_subgroups(row, further), origin=row.where, cells=read_cells(row))


def _read_name(row: Row) -> str:
    if name := row.value("nodule_id"):
        return name
    if row.table.has("nodule_id") or row.table.has("reader"):
        raise UserError("no nodule_id is given, which says which rows are of the same nodule")
    return f"{_image_name(row)}_row{row.line}"


def _read_owner(row: Row) -> str:
    return read_identifier(row, "patient_id") if row.table.has("patient_id") else row["image"]


def _image_name(row: Row) -> str:
    return Path(row["image"].replace("\\", "/").removesuffix(".gz")).stem


def _sphere_columns(table: Table) -> tuple[str, ...]:
    return _AMERICAN if table.has("center_x") and not table.has("centre_x") else _SPHERE


def _read_region(row: Row) -> Region:
    if mask := read_mask(row):
        return mask
    columns = _sphere_columns(row.table)
    x, y, z, diameter = (row.number(name) for name in columns)
    if x is None or y is None or z is None:
        raise UserError(f"no mask is given, and no {', '.join(name for name in columns[:3] if not row.value(name))}")
    if diameter is not None and diameter <= 0:
        raise UserError(f"diameter_mm is {diameter:g}, but must be above 0")
    return Sphere((x, y, z), diameter)


def _merged(found: Sequence[tuple[Row, Case]], problems: Problems) -> Case:
    """One nodule from its rows, which must agree on its image and split and be by different readers."""
    first, name = found[0][1], f"nodule {found[0][1].case_id}"
    split = next((case.split for _, case in found if case.split), "")
    seen: dict[object, Row] = {}
    for row, case in found:
        if case.image != first.image:
            advice = "give each scan's nodules ids of their own"
            problems.add(row.where, f"{name} has another image in row {found[0][0].line}; {advice}")
        if case.split not in ("", split):
            problems.add(row.where, f"{name} is in the split {case.split} here, and in {split} in an earlier row")
        reader = spelling(row.value("reader"))
        if (earlier := seen.setdefault(reader or case.regions, row)) is not row:
            same = f"reader {row['reader']}" if reader else "the same marking, and no reader,"
            problems.add(row.where, f"{name} has {same} in row {earlier.line} too")
    subgroups, cells = joint_subgroups(c.subgroups for _, c in found), joint_cells(c.cells for _, c in found)
    regions = tuple(dict.fromkeys(region for _, case in found for region in case.regions))
    return replace(first, regions=regions, split=split, subgroups=subgroups, cells=cells)
