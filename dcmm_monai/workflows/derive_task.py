"""A task from a user's table, and from what the user states about it."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dcmm_monai.cohorts.findings import ABSENT, NO_FINDING, PRESENT, UNRATED, findings_in
from dcmm_monai.cohorts.labels import MAX_CLASSES, answered, complete, listed_in, whole
from dcmm_monai.errors import Problems, UserError
from dcmm_monai.tables import Table, as_number, as_quantity, header_key, spelling
from dcmm_monai.task import Classes, Label, Number, Scale, Task
from dcmm_monai.workflows.statements import NO, Statements, with_findings, with_orders

_TAKEN = {"image", "mask", "map", "caseid", "noduleid", "patientid", "reader", "split", "checklist", "group", ""}
_OTHER_TERMS = {"size", "other"}  # of an explanation, beside which a covariate's term stands
_OUTLYING_PERCENT = 1
# What the user says that a column holds: a scale's ends if given, a number's unit, or None for classes.
_Kinds = dict[str, tuple[int, ...] | str | None]


def task_of_table(table: Table, stated: Statements, known: Task | None, keep_attributes: bool) -> Task:
    """Columns that are named as the labels of `known` take their definitions.

    With `keep_attributes`, its attributes stay also where the table has no column for them.
    """
    task, kinds, problems = stated.open_task(), _kinds(table, stated), Problems()
    found = {name: table.header(header) for name, header in task.columns.items()}
    found |= {name: table.header(table.aliases[name]) for name in ("image", "patient_id") if table.has(name)}
    if stated.mask_column and task.case_column:
        raise UserError("a case of several pictures has no mask: leave --mask-column out")
    definitions = {
        header_key(header): label
        for label in ((*known.labels, *known.covariates) if known else ())
        for header in (label.name, known.columns.get(label.name, label.name) if known else "")
    }
    covariates, attributes = ([*map(table.header, given)] for given in (stated.covariates, stated.attributes))
    numbers = [header for header, kind in kinds.items() if isinstance(kind, str) and header not in covariates]
    targets = [*map(table.header, stated.label)]
    targets = targets + [header for header in numbers if header not in targets] or _usual_targets(table, known)
    if known and not attributes:
        present = {definitions.get(header_key(header)): header for header in table.headers}
        attributes = [present.get(x, x.name) for x in known.attributes if keep_attributes or x in present]
        attributes = [header for header in attributes if header not in (*targets, *covariates)]
    headers = [*targets, *attributes, *covariates]
    if twice := [header for header, count in Counter([*headers, *found.values()]).items() if count > 1]:
        raise UserError(f"the column {twice[0]!r} is named twice among the images, labels, attributes and covariates")
    if unused := kinds.keys() - {*headers}:
        raise UserError(f"--scale or --classes names {min(unused)!r}, which is no label, attribute or covariate")

    findings = _listed_findings(table, targets, kinds, known)
    empty = stated.empty_cells or (NO_FINDING if _only_findings(table, targets, bool(findings)) else UNRATED)
    labels: dict[str, Label] = {}
    for header in headers[bool(findings) :]:
        with problems.at(str(table.path)):
            cells, label = _cells(table, header), None if header in kinds else definitions.get(header_key(header))
            if header in targets and empty == NO_FINDING and _one_value(cells):
                cells.append(ABSENT)
            fitting = label and label.values and (header in attributes or _fits(label, cells))
            labels[header] = label if label and fitting else _derived(header, cells, kinds, header in covariates)
    problems.raise_if_any()
    if findings:
        findings, stated = _chosen(findings, stated.finding), replace(stated, finding=[])
    own = findings or {header: labels[header] for header in targets}
    found |= {label.name: header for header, label in (*own.items(), *labels.items())}
    rated = tuple(labels[header] for header in attributes)
    task = replace(
        task,
        targets=tuple(own.values()),
        covariates=tuple(labels[header] for header in covariates),
        checklist=known.checklist if known and rated == known.attributes else "",
        columns={
            name: own for name, own in found.items() if header_key(name) != header_key(own) or name[:6] == "image_"
        },
        case_column=table.header(stated.case_column) if stated.case_column else task.case_column,
        findings_column=targets[0] if findings else "",
        empty_cells=NO_FINDING if empty == NO_FINDING else "",
    )
    return with_orders(with_findings(task, stated), rated, stated)


def _kinds(table: Table, stated: Statements) -> _Kinds:
    kinds: _Kinds = {table.header(text): None for text in stated.classes}
    for text in stated.scale:
        match = re.fullmatch(r"(.*)=(-?\d+):(-?\d+)", text)
        kinds[table.header(match[1] if match else text)] = (int(match[2]), int(match[3])) if match else ()
    for text in stated.number:
        column, _, unit = (text, "", "") if table.has(text) else text.partition("=")
        kinds[table.header(column)] = unit.strip()
    if len(kinds) < len(stated.classes) + len(stated.scale) + len(stated.number):
        raise UserError("a column is named twice in --scale, --classes and --number")
    return kinds


def _usual_targets(table: Table, known: Task | None) -> list[str]:
    usual = [["label"]]
    if known:
        own = [known.columns.get(label.name, label.name) for label in known.targets]
        usual.append([known.findings_column] if known.findings_column else own)
    if headers := next((headers for headers in usual if all(map(table.has, headers))), None):
        return [*map(table.header, headers)]
    raise UserError(f"{table.path}: name the column to predict with --label: {', '.join(filter(None, table.headers))}")


def _column(table: Table, header: str) -> list[str]:
    """By the very header, which may be one of our names for another column."""
    own = Table(table.path, table.headers, {}).position(header)
    return [row.cells[own] if own is not None and own < len(row.cells) else "" for row in table.rows]


def _cells(table: Table, header: str) -> list[str]:
    return answered(_column(table, header))


def _one_value(cells: Sequence[str]) -> bool:
    """Whether a column only ever ticks a finding."""
    values = {spelling(whole(cell)) for cell in cells}
    return len(values) == 1 and not values & NO


def _only_findings(table: Table, targets: Sequence[str], listing: bool) -> bool:
    """Whether an empty cell is the table's only way to say that nothing was found."""
    if not any("" in _column(table, header) for header in targets):
        return False
    if listing:
        return all(findings_in(cell, ()) for cell in set(_cells(table, targets[0])))
    return len(targets) > 1 and all(_one_value(_cells(table, header)) for header in targets)


def _listed_findings(table: Table, targets: Sequence[str], kinds: _Kinds, known: Task | None) -> dict[str, Label]:
    """A target for each finding, the commonest first, if the one column to predict lists several in a cell."""
    header, cells = targets[0], _cells(table, targets[0])
    listing = known and header_key(known.findings_column) == header_key(header)
    if len(targets) > 1 or header in kinds or not (listing or any(len(listed_in(x, ())) > 1 for x in set(cells))):
        return {}
    parts = {spelling(name) for cell in set(cells) for name in findings_in(cell, ())}
    plain = {name for name in parts if len(listed_in(name, parts)) == 1}
    counts, names = Counter(name for cell in cells for name in findings_in(cell, plain)), dict[str, str]()
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        names.setdefault(header_key(name), name)
    labels, taken = dict[str, Label](), Counter[str]()
    for text in names.values():
        taken[name := _name(text)] += 1  # HER2+ and HER2- differ only in what a name cannot hold
        name += f"_{taken[name]}" * (taken[name] > 1)
        labels[text] = Classes(name, classes=(ABSENT, PRESENT), title=text[0].upper() + text[1:], finding=PRESENT)
    return labels


def _chosen(findings: dict[str, Label], wanted: Sequence[str]) -> dict[str, Label]:
    """Of a column that lists findings, `--finding` names those to predict."""
    names = {header_key(name): name for name in findings}
    if unknown := [text for text in wanted if header_key(text) not in names]:
        raise UserError(f"--finding: {unknown[0]!r} is not one of {', '.join(findings)}")
    if len(chosen := [names[header_key(text)] for text in wanted] or list(findings)) > MAX_CLASSES:
        raise UserError(f"the column lists {len(chosen):,} findings: choose up to {MAX_CLASSES} with --finding")
    return {name: findings[name] for name in chosen}


def _fits(label: Label, cells: Sequence[str]) -> bool:
    """A column of 1 and 2 that is called malignancy holds classes, though both lie on the scale of 1 to 5."""
    try:
        votes = set(map(label.parse, set(cells)))
    except UserError:
        return False
    return len(votes) > 2 if label.ordinal else len(votes) == len(label.classes)


def _name(header: str, taken: set[str] = _TAKEN) -> str:
    name = re.sub(r"\W+", "_", spelling(header)).strip("_")
    return f"{name}_label".lstrip("_") if header_key(name) in taken or re.fullmatch(r"image_\d+", name) else name


def _derived(header: str, cells: Sequence[str], kinds: _Kinds, covariate: bool) -> Label:
    name = _name(header, _TAKEN | _OTHER_TERMS if covariate else _TAKEN)
    title, kind = "" if header == name else header, kinds.get(header)
    numbers = {cell: as_number(cell) for cell in cells}
    words = [cell for cell, number in numbers.items() if not math.isfinite(number)]
    numeric = header not in kinds and len({number for number in numbers.values() if math.isfinite(number)}) > 2
    if isinstance(kind, str) or (numeric and covariate):
        return _number(name, title, kind if isinstance(kind, str) else "", cells)
    if kind is not None:
        if words or not (cells or kind):
            raise UserError(f"{header!r} cannot be a scale, as it holds {repr(words[0]) if words else 'nothing'}")
        low, high = kind or (math.floor(min(numbers.values())), math.ceil(max(numbers.values())))
        if high - low > MAX_CLASSES:
            raise UserError(f"{header!r} runs from {low} to {high}, and a scale has at most {MAX_CLASSES} steps")
        return Scale(name, title=title, scale=(low, high))
    if numeric:
        raise UserError(
            f"{header!r} holds numbers. Add --scale if they are ordered ratings, --classes if they are codes, or "
            "--number if they are a quantity to predict, with the column's name."
        )
    return complete(Classes(name, title=title), cells)


def _number(name: str, title: str, unit: str, cells: Sequence[str]) -> Number:
    """Its range leaves outliers out. A cell that is no number is reported later, with its row."""
    values = np.array([as_quantity(spelling(cell).removesuffix(spelling(unit))) for cell in cells])
    if len(set(values := values[np.isfinite(values)])) < 2:
        raise UserError(f"{title or name!r} cannot be a number, as it does not hold two different ones")
    low = float(np.percentile(values, _OUTLYING_PERCENT, method="higher"))
    high = float(np.percentile(values, 100 - _OUTLYING_PERCENT, method="lower"))
    ends = (low, high) if low < high else (float(values.min()), float(values.max()))
    return Number(name, title=title, number=ends, unit=unit)
