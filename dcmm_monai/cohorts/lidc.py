"""Lung nodules: LIDC-IDRI's archive, or a nodule table of public or a hospital's own scans."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dcmm_monai.cohorts.cohort import Cohort
from dcmm_monai.cohorts.image_table import with_subfolders
from dcmm_monai.cohorts.lidc_archive import OFF_SCALE, REGISTER, read_archive
from dcmm_monai.cohorts.nodule_table import read_nodule_table
from dcmm_monai.cohorts.pylidc_database import READERS
from dcmm_monai.cohorts.reader import Reader
from dcmm_monai.errors import UserError
from dcmm_monai.files import data_files
from dcmm_monai.tables import Table, is_table, read_table
from dcmm_monai.task import Task

PUBLIC_MIN_READERS = 3


class LidcReader(Reader):
    """Reads a nodule table, or else the LIDC-IDRI scans that lie in a folder.

    Args:
        min_readers: how many readers must have marked a nodule. By default 3 in LIDC-IDRI, and otherwise 1.
        drop_undecided: leave out nodules whose mean rating is exactly the target's cutoff, as the paper does.
    """

    def __init__(self, min_readers: int | None = None, drop_undecided: bool = False) -> None:
        self.min_readers, self.drop_undecided = min_readers, drop_undecided

    def read(self, path: Path, task: Task) -> Cohort:
        return _not_empty(path, self._select(*_read_all(path, task, self.cache, labelled=True)))

    def read_unlabelled(self, path: Path, task: Task) -> Cohort:
        return _not_empty(path, _read_all(path, task, self.cache, labelled=False)[0])

    def write_demo(self, folder: Path, task: Task) -> None:
        from dcmm_monai.cohorts.demos.nodules import write_demo_nodules

        write_demo_nodules(folder, task)

    def _select(self, cohort: Cohort, readers: dict[str, int], usual_least: int) -> Cohort:
        target, least = cohort.task.target, self.min_readers or usual_least
        if cohort.register:
            crowded = (name for name, count in readers.items() if count > READERS)
            cohort = cohort.without(crowded, f"more than {READERS} outlines: neighbouring nodules that touch")
        cohort = cohort.without((name for name, n in readers.items() if n < least), f"fewer than {least} readers")
        cohort = cohort.without(cohort.unrated, f"no {' or '.join(x.name for x in cohort.task.targets)} is given")
        if self.drop_undecided and target.cutoff is not None:
            undecided = (case.case_id for case in cohort.cases if case.consensus(target) == target.cutoff)
            cohort = cohort.without(undecided, f"mean {target.name} of exactly {target.cutoff:g}")
        return cohort


def _read_all(path: Path, task: Task, cache: Path | None, labelled: bool) -> tuple[Cohort, dict[str, int], int]:
    """Every nodule, each one's number of readers, and how many it needs by default."""
    if not (found := _find_table(path, task)):
        return *read_archive(path, task, labelled, cache), PUBLIC_MIN_READERS
    table = with_subfolders(read_table(found, ("image",), task.columns), task)
    if not all(re.fullmatch(rf"{REGISTER}-\d{{4}}", patient, re.I) for patient in table.column("patient_id")):
        return *read_nodule_table(table, task, labelled), 1
    notes = (f"{OFF_SCALE}: 1.",) if labelled and _drop_known_slip(table) else ()
    cohort, readers = read_nodule_table(table, task, labelled)
    # A table that was cut down to one or two readers no longer says how many radiologists marked each nodule.
    least = PUBLIC_MIN_READERS if max(readers.values()) >= PUBLIC_MIN_READERS else 1
    return replace(cohort, notes=cohort.notes + notes, register=REGISTER), readers, least


def _find_table(path: Path, task: Task) -> Path | None:
    """The uppermost table called annotations, or else with a column of images: downloads bring other tables."""
    if not path.exists():
        raise UserError(f"{path}: no such file or folder")
    if path.is_file():
        if not is_table(path) and path.suffix.casefold() != ".txt":
            raise UserError(f"{path}: is not a nodule table (CSV, TSV or XLSX) or a folder")
        return path
    tables = [file for file in data_files(path) if is_table(file)]
    fitting = [file for file in tables if file.stem.casefold() == "annotations"]
    for file in () if fitting else tables:
        with suppress(UserError):
            fitting.append(read_table(file, ("image",), task.columns).path)
    depth = min((len(file.parts) for file in fitting), default=0)
    if len(uppermost := [file for file in fitting if len(file.parts) == depth]) > 1:
        raise UserError(f"{path}: holds several nodule tables; give one of {', '.join(map(str, uppermost))}")
    return uppermost[0] if uppermost else None


def _drop_known_slip(table: Table) -> bool:
    """One radiologist gave patient 0510 an internal structure of 5, of which there are four."""
    if (column := table.position("internal_structure")) is not None:
        for index, row in enumerate(table.rows):
            if row["patient_id"].endswith("-0510") and row["internal_structure"] in ("5", "5.0"):
                table.rows[index] = replace(row, cells=(*row.cells[:column], "", *row.cells[column + 1 :]))
                return True
    return False


def _not_empty(path: Path, cohort: Cohort) -> Cohort:
    if not cohort.cases:
        reasons = Counter(exclusion.reason for exclusion in cohort.exclusions)
        why = "; ".join(f"{count} with: {reason}" for reason, count in reasons.items()) or "none is outlined"
        raise UserError(f"{path}: no nodule is left to use ({why})")
    return cohort
