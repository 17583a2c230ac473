"""Kermany's paediatric chest radiographs."""

import re
from collections.abc import Sequence
from pathlib import Path

from dcmm_monai.cohorts.cohort import Case, Cohort
from dcmm_monai.cohorts.own_data import ImageReader
from dcmm_monai.cohorts.published import by_key, passed_over
from dcmm_monai.errors import Problems
from dcmm_monai.task import Task

# The number alone is no patient: bacteria and virus are numbered separately.
_PATIENT = re.compile(r"person\d+_(bacteria|virus)(?=_)|(NORMAL2-)?IM-\d+(?=-)")
_PLACE = re.compile(r"(train|val|test)/(NORMAL|PNEUMONIA)/[^/]+", re.IGNORECASE)


class ChestXrayReader(ImageReader):
    layout = "chest_xray/{train,val,test}/{NORMAL,PNEUMONIA}/*.jpeg"

    def read_published(self, files: Sequence[Path], task: Task) -> Cohort | None:
        placed = [file for file in files if _PLACE.fullmatch(_case_id(file))]
        if 2 * sum(bool(_PATIENT.match(file.name)) for file in placed) <= len(placed):
            return None
        images, notes = by_key(placed, _case_id)
        problems, cases, others = Problems(), [], []
        for case_id, file in images.items():
            if patient := _PATIENT.match(file.name):
                with problems.at(str(file)):
                    votes = {task.target.name: (task.target.parse(file.parent.name),)}
                    split = "test" if case_id.casefold().startswith("test/") else "train"
                    cases.append(Case(case_id, patient[0], file, votes, split=split, origin=str(file)))
            elif self.is_image(file):
                problems.add(str(file), "names no patient as personN_bacteria, personN_virus, IM-N or NORMAL2-IM-N do")
            else:
                others.append(file)
        problems.raise_if_any()
        notes += passed_over(others)
        if count := sum(case.case_id.casefold().startswith("val/") for case in cases):
            notes += (f"The {count} images of val/ are too few to choose a model, and join those of train/.",)
        return Cohort(task, tuple(cases), notes=notes, register="ChestXray")

    def write_demo(self, folder: Path, task: Task) -> None:
        from dcmm_monai.cohorts.demos.chests import write_chest_xray

        write_chest_xray(folder)


def _case_id(file: Path) -> str:
    return "/".join(file.parts[-3:])
