"""A task from a user's table, and from what the user states about it."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from dcmm_monai.cohorts.labels import MAX_CLASSES, answered, complete
from dcmm_monai.errors import Problems, UserError
from dcmm_monai.tables import Table, as_number, header_key, spelling
from dcmm_monai.task import Classes, IntendedUse, Label, Scale, Task

_TAKEN = {"image", "mask", "map", "caseid", "noduleid", "patientid", "reader", "split", "checklist", "group", ""}
_NO_FINDING = {"0", "no", "false", "negative", "absent", "normal", "benign", "healthy", "control", "cn"}


@dataclass(frozen=True)
class Statements:
    """The options of `dcmm-monai new` that describe the data."""

    label: str | None = None
    attributes: list[str] = field(default_factory=list)
    image_column: str | None = None
    patient_column: str | None = None
    one_image_per_patient: bool = False
    scale: list[str] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    finding: str | None = None
    cutoff: float | None = None
    reference_standard: str | None = None
    reference_is_outcome: bool = False
    modality: list[str] = field(default_factory=list)

    def open_task(self) -> Task:
        """All that does not depend on the data. Its target takes any classes."""
        columns = {"image": self.image_column, "patient_id": self.patient_column}
        return Task(
            (Classes("label"),),
            reference_standard=self.reference_standard or "not stated",
            reference_is_outcome=self.reference_is_outcome,
            intended_use=IntendedUse(modalities=tuple(code.strip().upper() for code in self.modality)),
            columns={name: header for name, header in columns.items() if header},
            one_image_per_patient=self.one_image_per_patient,
        )


def task_of_table(table: Table, stated: Statements, known: Task | None, keep_attributes: bool) -> Task:
    """Columns that are named as the labels of `known` take their definitions.

    With `keep_attributes`, its attributes stay also where the table has no column for them.
    """
    task, problems = stated.open_task(), Problems()
    for header in task.columns.values():
        table.header(header)
    kinds = {table.header(text): None for text in stated.classes} | dict(_scale(table, text) for text in stated.scale)
    if len(kinds) < len(stated.classes) + len(stated.scale):
        raise UserError("a column is named twice in --scale and --classes")
    definitions = {
        header_key(header): label
        for label in (known.labels if known else ())
        for header in (label.name, known.columns.get(label.name, label.name) if known else "")
    }
    headers = [_target_header(table, stated, known), *map(table.header, stated.attributes)]
    if known and not stated.attributes:
        present = {definitions.get(header_key(header)): header for header in table.headers}
        headers += [present.get(label, label.name) for label in known.attributes if keep_attributes or label in present]
        headers = list(dict.fromkeys(headers))
    if len(set(headers)) < len(headers):
        raise UserError("a column is named twice in --label and --attributes")
    if unused := kinds.keys() - {*headers}:
        raise UserError(f"--scale or --classes names {min(unused)!r}, which is neither the label nor an attribute")

    labels = []
    for header in headers:
        with problems.at(str(table.path)):
            cells, label = _cells(table, header), None if header in kinds else definitions.get(header_key(header))
            fitting = label and label.values and (header != headers[0] or _fits(label, cells))
            labels.append(label if label and fitting else _derived(header, cells, kinds))
    problems.raise_if_any()
    found = {label.name: header for label, header in zip(labels, headers, strict=True)}
    found |= {name: table.header(table.aliases[name]) for name in ("image", "patient_id") if table.has(name)}
    return replace(
        task,
        targets=(labels[0],),
        attributes=tuple(labels[1:]),
        checklist=known.checklist if known and tuple(labels[1:]) == known.attributes else "",
        columns={name: header for name, header in found.items() if header_key(name) != header_key(header)},
    )


def with_finding(target: Label, stated: Statements) -> Label:
    """Sensitivity and the threshold refer to the finding, so of two classes it is never left to the alphabet."""
    if target.scale:
        if stated.finding is None and stated.cutoff is None:
            return target
        if stated.cutoff is None or not target.scale[0] <= stated.cutoff < target.scale[1]:
            raise UserError(f"{target.name} is a scale: give the --cutoff on it above which a rating is the finding")
        return replace(target, finding=stated.finding or "high", cutoff=stated.cutoff)
    if stated.cutoff is not None:
        raise UserError(f"--cutoff is for a scale, and {target.name} has classes")
    if stated.finding is not None:
        try:
            return replace(target, finding=target.classes[int(target.parse(stated.finding))])
        except UserError as error:
            raise UserError(f"--finding: {error}") from None
    if target.finding or len(target.classes) > 2:
        return target
    findings = [name for name in target.classes if spelling(name) not in _NO_FINDING]
    if len(findings) != 1:
        raise UserError(f"say with --finding which class is to be detected: {' or '.join(target.classes)}")
    return replace(target, finding=findings[0])


def describe_task(task: Task, patients: str) -> str:
    def line(label: Label) -> str:
        values = f"scale {label.scale[0]} to {label.scale[1]}" if label.scale else f"classes {', '.join(label.classes)}"
        words = f" ({label.words[0]} ... {label.words[-1]})" if label.words else ""
        column = f", from the column {task.columns[label.name]!r}" if label.name in task.columns else ""
        return f"{label.name}: {values}{words}{column}"

    target = task.target
    above = "" if target.cutoff is None else f", a rating above {target.cutoff:g}"
    rows = [("Target", line(target)), *([("Finding", target.finding + above)] if target.finding else [])]
    rows += [("Attribute", line(label)) for label in task.attributes]
    rows += [
        ("Patients", patients),
        ("Reference", task.reference_standard + (", an outcome" if task.reference_is_outcome else "")),
        ("Modality", ", ".join(task.intended_use.modalities) or "any"),
    ]
    return "\n".join(f"{name:<10} {text}" for name, text in rows)


def _target_header(table: Table, stated: Statements, known: Task | None) -> str:
    usual = ["label", *([known.columns.get(known.target.name, known.target.name)] if known else [])]
    if header := stated.label or next(filter(table.has, usual), None):
        return table.header(header)
    raise UserError(f"{table.path}: name the column to predict with --label: {', '.join(filter(None, table.headers))}")


def _cells(table: Table, header: str) -> list[str]:
    """By the very header, which may be one of our names for another column."""
    own = Table(table.path, table.headers, {}).position(header)
    return answered([row.cells[own] for row in table.rows if own is not None and own < len(row.cells)])


def _fits(label: Label, cells: Sequence[str]) -> bool:
    """A column of 1 and 2 that is called malignancy holds classes, though both lie on the scale of 1 to 5."""
    try:
        votes = set(map(label.parse, set(cells)))
    except UserError:
        return False
    return len(votes) > 2 if label.ordinal else len(votes) == len(label.classes)


def _scale(table: Table, text: str) -> tuple[str, tuple[int, ...]]:
    """A `--scale` as its header, and its ends if they are given."""
    match = re.fullmatch(r"(.*)=(-?\d+):(-?\d+)", text)
    return (table.header(match[1]), (int(match[2]), int(match[3]))) if match else (table.header(text), ())


def _derived(header: str, cells: Sequence[str], kinds: dict[str, tuple[int, ...] | None]) -> Label:
    name = re.sub(r"\W+", "_", spelling(header)).strip("_")
    name = f"{name}_label".lstrip("_") if header_key(name) in _TAKEN else name
    label = Classes(name, title="" if header == name else header)
    numbers = {cell: as_number(cell) for cell in cells}
    words = [cell for cell, number in numbers.items() if not math.isfinite(number)]
    if (ends := kinds.get(header)) is not None:
        if words or not (cells or ends):
            raise UserError(f"{header!r} cannot be a scale, as it holds {repr(words[0]) if words else 'nothing'}")
        low, high = ends or (math.floor(min(numbers.values())), math.ceil(max(numbers.values())))
        if high - low > MAX_CLASSES:
            raise UserError(f"{header!r} runs from {low} to {high}, and a scale has at most {MAX_CLASSES} steps")
        return Scale(name, title=label.title, scale=(low, high))
    if header not in kinds and len({number for number in numbers.values() if math.isfinite(number)}) > 2:
        raise UserError(
            f"{header!r} holds numbers. Add --scale if they are ordered ratings, or --classes if they are codes, "
            "with the column's name."
        )
    return complete(label, cells)
