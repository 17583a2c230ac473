"""A table's targets, whether each has a column or one column lists those that are present."""

from collections import Counter
from collections.abc import Collection
from functools import partial

from dcmm_monai.cohorts.labels import listed_in, with_classes
from dcmm_monai.errors import listed
from dcmm_monai.tables import Table, header_key, is_missing, spelling
from dcmm_monai.task import Label, Task

ABSENT, PRESENT = "absent", "present"
UNRATED, NO_FINDING = "unrated", "no-finding"  # what an empty cell can mean
_NOTHING_FOUND = {"no finding", "no findings", "none", "no", "0", "normal", "healthy", "negative", ABSENT}


def findings_in(cell: str, known: Collection[str]) -> list[str]:
    """Those that a cell of a findings column lists. `known` are the spellings of some findings."""
    if is_missing(cell):
        return []
    names = [cell] if spelling(cell) in known else listed_in(cell, ())
    parts = (part for name in names for part in ([name] if spelling(name) in known else listed_in(name, known)))
    bare = (" ".join(part.strip(" .,;|").split()) for part in parts)
    return [name for name in bare if name and spelling(name) not in _NOTHING_FOUND]


def with_targets(table: Table, task: Task) -> tuple[Table, Task, tuple[str, ...]]:
    """The table with a column for each target, the task with its open classes filled in from that, and notes."""
    notes: tuple[str, ...] = ()
    if task.findings_column:
        table, notes = _with_findings(table, task)
    table.require(label.name for label in (*task.targets, *task.covariates))
    if task.empty_cells == NO_FINDING:
        table = table.recoded({label.name: partial(_filled, label) for label in task.targets if label.width == 2})
    return table, with_classes(task, table), notes


def _filled(label: Label, cell: str) -> str:
    return cell or next(name for name in label.classes if name != label.question)


def _with_findings(table: Table, task: Task) -> tuple[Table, tuple[str, ...]]:
    table.require([task.findings_column])
    names = {label.name: task.columns.get(label.name, label.name) for label in task.targets}
    known, cells = set(map(spelling, names.values())), table.column(task.findings_column)
    found = {cell: {header_key(name): name for name in findings_in(cell, known)} for cell in set(cells)}

    def answer(name: str, cell: str) -> str:
        return cell if is_missing(cell) else PRESENT if header_key(name) in found[cell] else ABSENT

    answers = {label: {cell: answer(name, cell) for cell in found} for label, name in names.items()}
    table = table.extended({label: [own[cell] for cell in cells] for label, own in answers.items()})
    keys = set(map(header_key, names.values()))
    others = Counter(spelling(name) for cell in cells for key, name in found[cell].items() if key not in keys)
    counted = listed([f"{name} ({count:,})" for name, count in others.most_common()])
    return table, (f"Findings that are no targets, and were passed over: {counted}.",) if others else ()
