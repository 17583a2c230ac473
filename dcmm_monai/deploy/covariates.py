"""A model's clinical columns from DICOM headers, where a column is clearly the patient's age or sex."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.errors import UserError
from dcmm_monai.images.decoding import medical_format, reading
from dcmm_monai.images.dicom_picture import read_header
from dcmm_monai.images.metadata import dicom_facts
from dcmm_monai.images.volume_files import volume_files
from dcmm_monai.tables import header_key, spelling
from dcmm_monai.task import Label, Number, Task

_YEARS = {"year", "years", "y", "yr", "yrs"}
_SEXES = {"f": "F", "female": "F", "woman": "F", "m": "M", "male": "M", "man": "M"}
_OLDEST_YEARS = (45, 120)  # where the ages of a column without a unit must end


def check_in_headers(task: Task) -> None:
    if others := [label.name for label in task.covariates if not _fact_of(label)]:
        raise UserError(
            f"This model needs {' and '.join(others)}, which cannot be taken from a DICOM header. Only a column called "
            'age (in years: give it "unit": "years" in configs/task.json) or sex (female and male, or F and M) can.'
        )


def with_covariates(case: Case, task: Task, stated: Iterable[str] | None = None) -> Case:
    """With those that its headers give. Any other is refused, unless it is among those that a request has `stated`."""
    keys, votes = set(map(header_key, stated or ())), dict(case.votes)
    for label in task.covariates:
        if keys & {header_key(label.name), header_key(task.columns.get(label.name, label.name))}:
            continue
        values = {_facts(path).get(fact) for path in _files(case)} - {None} if (fact := _fact_of(label)) else set()
        texts = [text for value in values for text in _as_cell(label, value)]
        if len(values) != 1 or not texts:
            cause = "its images' headers disagree on it" if len(values) > 1 else "no DICOM header gives it"
            advice = f'. Add "covariates": {{"{label.name}": ...}} to params, with null if it is not known'
            raise UserError(
                f"{case.files[0]}: this model needs {label.name}, and {cause}{advice * (stated is not None)}"
            )
        votes[label.name] = (label.parse(texts[0]),)
    return replace(case, votes=votes)


def _fact_of(label: Label) -> str:
    """Its key in `dicom_facts`. Codes such as 0 and 1, and ages in other units, have none."""
    name = header_key(label.name).removeprefix("patient")
    if isinstance(label, Number) and name.startswith("age"):
        units = {name[3:].removeprefix("in"), spelling(label.unit)} - {""}
        in_years = units <= _YEARS if units else _OLDEST_YEARS[0] <= label.ends[1] <= _OLDEST_YEARS[1]
        return "age_years" * in_years
    return "sex" * (name == "sex" and {"F", "M"} <= {_SEXES.get(spelling(value)) for value in label.classes})


def _as_cell(label: Label, value: Any) -> list[str]:
    return [name for name in label.classes if _SEXES.get(spelling(name)) == value] if label.classes else [str(value)]


def _files(case: Case) -> tuple[Path, ...]:
    """Of a volume's slices, one stands for all."""
    return volume_files(case.image)[:1] if case.regions else case.files


def _facts(path: Path) -> dict[str, Any]:
    with reading(path):
        return dicom_facts(read_header(path)) if medical_format(path) == "DICOM" else {}
