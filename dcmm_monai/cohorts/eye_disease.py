"""The four-class collection of fundus photographs."""

import re
from collections.abc import Sequence
from pathlib import Path

from dcmm_monai.cohorts.cohort import Case, Cohort
from dcmm_monai.cohorts.own_data import ImageReader
from dcmm_monai.cohorts.published import by_key, passed_over
from dcmm_monai.errors import Problems
from dcmm_monai.task import Task

_FOLDERS = {"normal", "diabetic_retinopathy", "cataract", "glaucoma"}
_EYE = re.compile(r"(\d+)_(left|right)", re.IGNORECASE)
_AUGMENTED = re.compile(r"_\d+_\d+")


class EyeDiseaseReader(ImageReader):
    layout = "dataset/{normal,diabetic_retinopathy,cataract,glaucoma}/"

    def read_published(self, files: Sequence[Path], task: Task) -> Cohort | None:
        placed = [file for file in files if file.parent.name.casefold() in _FOLDERS]
        # Anyone's class folders can have these names, so the files' names must be the publisher's too.
        if not all(any(name.fullmatch(f.stem) for f in placed) for name in (_EYE, _AUGMENTED)):
            return None
        others = {file for file in placed if not self.is_image(file)}
        images, notes = by_key((file for file in placed if file not in others), lambda file: "/".join(file.parts[-2:]))
        notes += passed_over(sorted(others))
        problems, cases = Problems(), []
        for case_id, file in images.items():
            with problems.at(str(file)):
                votes = {task.target.name: (task.target.parse(file.parent.name),)}
                eye, copy = _EYE.fullmatch(file.stem), bool(_AUGMENTED.fullmatch(file.stem))
                cases.append(Case(case_id, eye[1] if eye else "", file, votes, origin=str(file), augmented=copy))
        problems.raise_if_any()
        notes += ("Photographs without a patient are kept on one side of a split only with the copies that are found.",)
        return Cohort(task, tuple(cases), notes=notes, register="EyeDisease")

    def write_demo(self, folder: Path, task: Task) -> None:
        from dcmm_monai.cohorts.demos.fundi import write_eye_disease

        write_eye_disease(folder)
