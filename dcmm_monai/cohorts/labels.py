"""What a table's rows say about a case: its votes, mask, patient and split."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from dcmm_monai.errors import Problems, UserError, listed
from dcmm_monai.images.regions import MaskFile
from dcmm_monai.tables import Row, Table, as_number, is_missing, spelling
from dcmm_monai.task import Label, Task

MAX_CLASSES = 100
NO_PATIENTS = (
    "Images of one patient must not be on both sides of a split. Give a table with a patient_id column or, if every "
    "image is of a different patient, state that with `dcmm-monai new ... --one-image-per-patient` "
    '(in task.json: "one_image_per_patient": true)'
)
_SEVERAL = (
    "Here a case has one class: keep one, or give each its own column. "
    "Where | separates them, `dcmm-monai new --label` makes a target of each"
)
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_DETAILS = re.compile(r"( [-–] |: ).*")


def answered(cells: Collection[str]) -> list[str]:
    """The cells of a column that hold an answer. Beside a plus, a dash is one."""
    signs = "+" in cells
    return [cell for cell in cells if not is_missing(cell) or (signs and cell == "-")]


def complete(label: Label, spellings: Collection[str]) -> Label:
    """A label that leaves its classes open, with those that the data uses, each in its commonest spelling."""
    if label.values:
        return label
    cells = Counter(" ".join(text.split()) for text in answered(spellings))
    # With cells such as "not circumscribed - angular&indistinct", the classes are what stands before the details.
    detailed = any(re.search("[&|;]", details[0]) for details in map(_DETAILS.search, cells) if details)
    heads = {text: _DETAILS.sub("", text) if detailed else text for text in cells}
    counts, alone = Counter[str](), set(map(spelling, heads.values()))
    heads = {text: _unstopped(head, alone) for text, head in heads.items()}
    for text, count in cells.items():
        counts.update(dict.fromkeys(listed_in(heads[text], alone), count))
    classes: dict[str, str] = {}
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        classes.setdefault(spelling(whole(text)), whole(text))
    if not 2 <= len(classes) <= MAX_CLASSES:
        only = f" ({', '.join(classes.values())})" if len(classes) == 1 else ""
        raise UserError(f"{label.name} needs 2 to {MAX_CLASSES} classes, and the data has {len(classes)}{only}")
    order = sorted(classes, key=lambda key: (int(key) if key.isdecimal() else -1, key))
    finding = classes.get(spelling(label.finding), label.finding)
    return replace(label, classes=tuple(classes[key] for key in order), finding=finding)


def _unstopped(text: str, classes: Collection[str]) -> str:
    """Without a stray stop after one of `classes`."""
    return bare if spelling(bare := text.rstrip(" .,;")) in classes else text


def listed_in(text: str, classes: Collection[str]) -> list[str]:
    """The findings in a cell. Marks that also occur within names separate them only beside one of `classes`."""
    for marks, always in ((r"[|;]", True), (r"[&+,]| and ", False)):
        parts = list(filter(None, map(str.strip, re.split(marks, text))))
        if len(parts) > 1 and math.isnan(as_number(text)) and (always or any(spelling(p) in classes for p in parts)):
            return parts
    return [text]


def whole(text: str) -> str:
    """Exports write 1 as 1.0 in a column that has blanks."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)


def with_classes(task: Task, table: Table) -> Task:
    """The task with the classes that it leaves open taken from the table."""
    try:
        filled: dict[str, Any] = {
            key: tuple(complete(label, table.column(label.name)) for label in getattr(task, key))
            for key in ("targets", "attributes", "covariates")
        }
    except UserError as error:
        raise UserError(f"{table.path}: {error}") from None
    return replace(task, **filled)


def read_votes(rows: Sequence[Row], task: Task, problems: Problems) -> dict[str, tuple[float, ...]]:
    """One case's votes, from its rows: one for each reader. Of a covariate, they give one value between them."""
    given = {label.name: tuple(_given(rows, label, task, problems).values()) for label in task.labels}
    rated = {name: votes for name, votes in given.items() if votes}
    return rated | agreed_votes(f"the {task.case_noun}", rows, task.covariates, task, problems)


def agreed_votes(
    case: str, rows: Sequence[Row], labels: Sequence[Label], task: Task, problems: Problems, advice: str = ""
) -> dict[str, tuple[float, ...]]:
    """The one value of each label on which a case's rows must agree, as far as they give one."""
    votes: dict[str, tuple[float, ...]] = {}
    for label in labels:
        if given := _given(rows, label, task, problems):
            votes[label.name] = (min(given.values()),)
        if len(set(given.values())) > 1:
            values = listed([f"{row[label.name]!r} in row {row.line}" for row in given])
            problems.add(rows[0].where, f"{case} has different values of {label.name}: {values}{advice}")
    return votes


def _given(rows: Sequence[Row], label: Label, task: Task, problems: Problems) -> dict[Row, float]:
    votes = {}
    for row in rows:
        if not is_missing(text := row[label.name]) or spelling(text) in map(spelling, label.classes):
            with problems.at(row.where):
                votes[row] = _vote(label, text, all(label is not target for target in task.targets))
    return votes


def _vote(label: Label, text: str, details: bool) -> float:
    """With `details`, a class may be followed by some."""
    try:
        return label.parse(text)
    except UserError:
        classes = set(map(spelling, label.classes))
        if spelling(head := _unstopped(_DETAILS.sub("", text) if details else text, classes)) in classes:
            return label.parse(head)
        if classes and len(listed_in(text, classes)) > 1:
            raise UserError(f"{label.name} is {text!r}, which lists several labels in one cell. {_SEVERAL}") from None
        raise


def read_mask(row: Row) -> MaskFile | None:
    return MaskFile(row.path("mask"), whole(row.value("segment"))) if row.value("mask") else None


def read_identifier(row: Row, name: str) -> str:
    if text := row.value(name):
        if re.fullmatch(r"\d[.,]\d+E\+\d+", text):
            raise UserError(f"{name} is {text}, which a spreadsheet has rounded; format the column as text")
        return text
    raise UserError(f"no {name} is given")


def split_name(text: str) -> str | None:
    return _SPLITS.get(spelling(text))


def read_split(row: Row) -> str:
    if (text := row.value("split")) and not split_name(text):
        raise UserError(f"split is {text!r}, which is not one of train, val, test")
    return split_name(text) or ""
