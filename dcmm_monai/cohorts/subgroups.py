"""A table's further columns: which of them break results down, and which could identify someone."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping

from dcmm_monai.cohorts.cohort import MIXED
from dcmm_monai.cohorts.labels import whole
from dcmm_monai.tables import Row, Table, as_quantity, header_key, is_missing, spelling
from dcmm_monai.task import Task

MAX_SUBGROUPS = 20
_PERSONAL = re.compile(
    r"name|nom(bre)?$|apellido|initials|birth|born|dob|geburt|naissance|nacimiento|accession|^acc(no|num|nr)|mrn|ssn|nhs"
    r"|record|uid|address|street|postcode|postal|zip|phone|mail|date|datum|comment|note|remark|physician|operator"
    r"|^patient$|(patient|subject|person)s?(id|no|nr|num)"
)
_HARMLESS = re.compile(
    r"(site|hospital|institution|cent(re|er)|scanner|device|model|protocol)name|update|candidate|validate|fluid|guided"
)
_AGE = re.compile(r"(^|[^a-z]|patient)age($|[^a-z]|years)")
_DATE = re.compile(r"\d{1,4}[-./]\d{1,2}[-./]\d{1,4}|^(19|20)\d\d[01]\d[0-3]\d$")


def identifying_header(header: str) -> bool:
    """Whether a column's name says that it holds dates, free text, people's names or their numbers."""
    return bool(_PERSONAL.search(_HARMLESS.sub("", re.sub(r"\W", "", header_key(header)))))


def subgroup_columns(table: Table, task: Task, used: Iterable[str] = ()) -> list[str]:
    """The further columns by which results can be broken down, and that identify nobody."""
    ours = ("image", "mask", "segment", "case_id", "patient_id", "split", *(label.name for label in task.labels), *used)
    taken = {"", *map(table.key, (*ours, *task.image_columns, task.case_column, task.findings_column))}
    clinical = {table.key(label.name) for label in task.covariates}
    named = Counter(map(header_key, table.headers))
    further = [header for header in table.headers if header_key(header) not in taken and named[header_key(header)] == 1]
    harmless = (header for header in further if not identifying_header(header))
    return [header for header in harmless if header_key(header) in clinical or _groups(table, header)]


def _groups(table: Table, header: str) -> bool:
    """Whether a column's values are shared between patients, as those of an identifier are not."""
    pairs = {(spelling(row[header]), row["patient_id"] or row.line) for row in table.rows if row.value(header)}
    values = {value for value, _ in pairs}
    if any(map(_DATE.search, values)):
        return False
    if _AGE.search(spelling(header)):
        ages = [age for value in values if math.isfinite(age := as_quantity(value))]
        if 2 * len(ages) > len(values) and max(ages) < 1000:
            return True
    return 0 < len(values) <= min(MAX_SUBGROUPS, len(pairs) / 2)


def read_subgroups(row: Row, headers: Iterable[str]) -> dict[str, str]:
    """Names and values are in lower case, so that Male and male are one subgroup."""
    return {
        re.sub(r"[ \-]", "_", spelling(header)): re.sub(r"^(\d+),(\d+)$", r"\1.\2", whole(spelling(row[header])))
        for header in headers
        if row.value(header)
    }


def joint_subgroups(parts: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """Those of a case with several rows. A value that any row records is never lost."""
    joint: dict[str, str] = {}
    for name, value in (item for part in parts for item in part.items()):
        joint[name] = value if joint.get(name, value) == value else MIXED
    return joint


def joint_cells(readings: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """The cells on which a case's rows agree."""
    given = [item for reading in readings for item in reading.items()]
    values = Counter(key for key, _ in {(key, spelling(value)) for key, value in given})
    return {key: value for key, value in given if values[key] == 1}


def read_cells(row: Row) -> dict[str, str]:
    """What `Case.cell` looks up."""
    cells = zip(map(header_key, row.table.headers), row.cells, strict=False)
    return {key: cell for key, cell in cells if key and not is_missing(cell)}
