"""Connectivity matrices with a table of subjects, such as those made from ADNI's scans, and ABIDE's."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dcmm_monai.cohorts import abide
from dcmm_monai.cohorts.cohort import Cohort
from dcmm_monai.cohorts.own_data import ImageReader
from dcmm_monai.files import data_files
from dcmm_monai.tables import Table, spelling
from dcmm_monai.task import Task


class AdniReader(ImageReader):
    layout = (
        "a table with the columns subject, file, diagnosis, and one matrix or time series (.csv, .txt, .1D, .npy, "
        ".mat) for each scan; or ABIDE's Phenotypic_V1_0b_preprocessed1.csv with the files of one atlas"
    )
    tables = abide.TABLES

    def read_published(self, files: Sequence[Path], task: Task) -> Cohort | None:
        if not task.target.values:
            task = task.with_target(replace(task.target, classes=("control", "autism"), finding="autism"))
        return abide.read_abide(files, task)

    def read_unlabelled(self, path: Path, task: Task) -> Cohort:
        files = list(data_files(path)) if path.is_dir() else []
        return abide.read_abide(files, task, labelled=False) or super().read_unlabelled(path, task)

    def is_image(self, path: Path) -> bool:
        from dcmm_monai.images.matrix import MATRIX_SUFFIXES

        return path.suffix.casefold() in MATRIX_SUFFIXES and path.stem.casefold() not in ("readme", "license")

    def read(self, path: Path, task: Task) -> Cohort:
        cohort = super().read(path, task)
        if all(re.fullmatch(r"\d{3}_S_\d{4,5}", case.patient_id) for case in cohort.cases):
            cohort = replace(cohort, register="ADNI")
        target = cohort.task.target
        if task.target.values:
            return cohort
        classes = {spelling(name): name for name in target.classes}
        if classes.keys() >= {"cn", "mci"}:
            finding = target.finding or (classes["mci"] if len(classes) == 2 else "")
            return replace(cohort, task=cohort.task.with_target(replace(target, finding=finding)))
        return cohort

    def read_rows(self, table: Table, task: Task) -> Cohort:
        if not {"emci", "lmci"} & set(map(spelling, task.target.classes)):
            table = table.recoded({task.target.name: lambda text: re.sub(r"(?i)^[EL]MCI$", "MCI", text)})
        return super().read_rows(table, task)

    def write_demo(self, folder: Path, task: Task) -> None:
        from dcmm_monai.cohorts.demos.connectomes import write_adni

        write_adni(folder)
