"""The INbreast mammograms."""

import re
from collections.abc import Sequence
from pathlib import Path

from dcmm_monai.cohorts.cohort import Case, Cohort
from dcmm_monai.cohorts.own_data import ImageReader
from dcmm_monai.cohorts.published import by_key, published_table
from dcmm_monai.cohorts.subgroups import read_cells, read_subgroups
from dcmm_monai.errors import Problems, UserError
from dcmm_monai.tables import read_table, spelling
from dcmm_monai.task import Task

_NAME = re.compile(r"\d+_[0-9a-f]+_MG_[LR]_\w+_ANON\.(dcm|png)", re.IGNORECASE)
_CLASSES = {"1": "normal", "2": "benign", "3": "benign"} | dict.fromkeys(("4a", "4b", "4c", "5", "6"), "malignant")


class InbreastReader(ImageReader):
    layout = "INbreast.csv or INbreast.xls beside AllDICOMs/, or beside PNG copies under the same names"
    tables = ("inbreast.csv", "inbreast.xls", "inbreast.xlsx")

    def read_published(self, files: Sequence[Path], task: Task) -> Cohort | None:
        if not (source := published_table(files, self.tables)):
            return None
        named = [file for file in files if _NAME.fullmatch(file.name)]
        dicoms = [file for file in named if file.suffix.casefold() == ".dcm"]
        images, notes = by_key(dicoms or named, lambda file: file.name.split("_")[0])
        if not images:
            raise self._unexpected(
                source.parent, "holds no files named like 20586908_6c613a14b80a8591_MG_R_CC_ANON.dcm or .png"
            )
        problems, cases = Problems(), dict[str, Case]()
        for row in read_table(source, ["File Name", "Bi-Rads"]).rows:
            number, category = row["File Name"].removesuffix(".0"), spelling(row["Bi-Rads"])
            if not (number or row["View"] or category in _CLASSES):
                continue  # The workbook's row of totals.
            with problems.at(row.where):
                if number not in images:
                    raise UserError(f"no image has the File Name {number!r}")
                if category not in _CLASSES:
                    raise UserError(f"Bi-Rads is {row['Bi-Rads']!r}, which is not one of {', '.join(_CLASSES)}")
                votes = {task.target.name: (task.target.parse(_CLASSES[category]),)}
                patient = images[number].name.split("_")[1]  # The table's Patient ID is always "removed".
                subgroups = read_subgroups(row, ["ACR", "Laterality", "View"])
                case = Case(
                    number, patient, images[number], votes, (), subgroups, origin=row.where, cells=read_cells(row)
                )
                if cases.setdefault(number, case).votes != votes:
                    raise UserError(f"{number} has another Bi-Rads in {cases[number].origin}")
        problems.raise_if_any()
        unlisted = [Case(number, "", file) for number, file in images.items() if number not in cases]
        return Cohort(task, (*cases.values(), *unlisted), notes=notes, register="INbreast")

    def write_demo(self, folder: Path, task: Task) -> None:
        from dcmm_monai.cohorts.demos.mammograms import write_inbreast

        write_inbreast(folder)
