"""What a user states about their data to `dcmm-monai new`, and the task in words by which they can check it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from dcmm_monai.cohorts.findings import NO_FINDING
from dcmm_monai.errors import UserError
from dcmm_monai.tables import as_number, header_key, spelling
from dcmm_monai.task import Classes, IntendedUse, Label, Number, Task

NO = {"0", "no", "false", "negative", "absent", "normal", "benign", "healthy", "control", "cn"}
_YES = {"1", "yes", "y", "true", "positive", "present", "x", "+"}


@dataclass(frozen=True)
class Statements:
    """The options of `dcmm-monai new` that describe the data."""

    label: list[str] = field(default_factory=list)
    number: list[str] = field(default_factory=list)
    attributes: list[str] = field(default_factory=list)
    covariates: list[str] = field(default_factory=list)
    image_column: list[str] = field(default_factory=list)
    case_column: str | None = None
    mask_column: str | None = None
    patient_column: str | None = None
    one_image_per_patient: bool = False
    scale: list[str] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    order: list[str] = field(default_factory=list)
    finding: list[str] = field(default_factory=list)
    cutoff: list[str] = field(default_factory=list)
    empty_cells: str | None = None
    reference_standard: str | None = None
    reference_is_outcome: bool = False
    modality: list[str] = field(default_factory=list)

    @property
    def names_columns(self) -> bool:
        lists = (self.label, self.number, self.attributes, self.covariates, self.scale, self.classes, self.order)
        return any((*lists, self.case_column, self.empty_cells, self.open_task().columns))

    def open_task(self) -> Task:
        """All that does not depend on the data. Its target takes any classes."""
        images = {f"image_{n}".removesuffix("_1"): header for n, header in enumerate(self.image_column, 1)}
        columns = {**images, "patient_id": self.patient_column, "mask": self.mask_column}
        return Task(
            (Classes("label"),),
            reference_standard=self.reference_standard or "not stated",
            reference_is_outcome=self.reference_is_outcome,
            intended_use=IntendedUse(modalities=tuple(code.strip().upper() for code in self.modality)),
            columns={name: header for name, header in columns.items() if header},
            one_image_per_patient=self.one_image_per_patient,
            case_column=self.case_column or "image" * (len(images) > 1),
        )


def with_findings(task: Task, stated: Statements) -> Task:
    """A `--finding` or `--cutoff` that names no column holds for every target that it fits."""
    findings, cutoffs = (_by_column(texts, task.targets, task) for texts in (stated.finding, stated.cutoff))
    for option, given in (("--finding", findings), ("--cutoff", cutoffs)):
        for text in given.pop("", ()):
            fitting = [x for x in task.targets if (x.scale or (option == "--finding" and _has_class(x, text)))]
            if len(task.targets) > 1 and not fitting:
                raise UserError(f"{option} {text} fits none of the targets. Give it as COLUMN=VALUE.")
            for label in fitting or task.targets:
                given.setdefault(label.name, []).append(text)
    several, targets = len(task.targets) > 1, []
    for label in task.targets:
        finding, cutoff = (list(dict.fromkeys(given.get(label.name, ()))) for given in (findings, cutoffs))
        if max(len(finding), len(cutoff)) > 1:
            raise UserError(f"{label.name} has one finding, and is given {', '.join([*finding, *cutoff])}")
        label = _with_finding(label, "".join(finding), "".join(cutoff), f"{label.name}=CLASS " * several)
        targets.append(_worded(label) if several or task.findings_column else label)
    return replace(task, targets=tuple(targets))


def with_orders(task: Task, attributes: Sequence[Label], stated: Statements) -> Task:
    """The task with these attributes. An order that they bring along is dropped if there is no finding to lead to."""
    orders, ordered = _by_column(stated.order, attributes, task), []
    if "" in orders:
        raise UserError(f"--order {orders[''][0]}: give an attribute's column, =, and its values from low to high")
    for label in attributes:
        if label.name in orders:
            try:
                values = [label.index(label.parse(text.strip())) for text in orders[label.name][-1].split(",") if text]
            except UserError as error:
                raise UserError(f"--order: {error}") from None
            label = replace(label, order=tuple(label.values[index] for index in values))
        elif not (task.target.question or task.target.scale):
            label = replace(label, order=())
        ordered.append(label)
    return replace(task, attributes=tuple(ordered))


def describe_task(task: Task, patients: str, unrated: bool) -> str:
    """`unrated`: whether some case lacks a target."""

    def line(label: Label) -> str:
        if isinstance(label, Number):
            values = f"a number, usually {label.number[0]:g} to {label.number[1]:g} {label.unit}".strip()
        else:
            values = "scale {} to {}".format(*label.scale) if label.scale else f"classes {', '.join(label.classes)}"
        words = f" ({label.words[0]} ... {label.words[-1]})" if label.words else ""
        header = (label in task.targets and task.findings_column) or task.columns.get(label.name)
        order = f"; towards the finding: {' < '.join(map(str, label.order))}" * bool(label.order)
        return f"{label.name}: {values}{words}{f', from the column {header!r}' * bool(header)}{order}"

    rows = []
    for target in task.targets:
        above = "" if target.cutoff is None else f", a rating above {target.cutoff:g}"
        rows += [("Target", line(target)), *[("Finding", target.finding + above)] * bool(target.finding)]
    if task.empty_cells == NO_FINDING:
        rows.append(
            ("Empty cell", "no finding, for a target with two classes. If it is not, add --empty-cells unrated")
        )
    elif unrated:
        other = ". If it means no finding, add --empty-cells no-finding" * any(x.width == 2 for x in task.targets)
        rows.append(("Empty cell", f"unrated{other}"))
    rows += [("Attribute", line(label)) for label in task.attributes]
    rows += [("Covariate", line(label)) for label in task.covariates]
    if task.case_column:
        columns = " and ".join(repr(task.columns.get(name, name)) for name in task.image_columns)
        joined = "one row" if task.case_column == "image" else f"the rows with one {task.case_column!r}"
        rows.append(("Case", f"the pictures in {columns} of {joined}"))
    rows += [
        ("Patients", patients),
        ("Reference", task.reference_standard + (", an outcome" if task.reference_is_outcome else "")),
        ("Modality", ", ".join(task.intended_use.modalities) or "any"),
    ]
    return "\n".join(f"{name:<10} {text}" for name, text in rows)


def _by_column(texts: Sequence[str], labels: Sequence[Label], task: Task) -> dict[str, list[str]]:
    """Values given as COLUMN=VALUE under their label's name, and all others under ""."""
    names = {header_key(name): x.name for x in labels for name in (x.name, task.columns.get(x.name, x.name))}
    found: dict[str, list[str]] = {}
    for text in texts:
        column, sign, value = text.partition("=")
        name = names.get(header_key(column), "") if sign else ""
        found.setdefault(name, []).append(value if name else text)
    return found


def _has_class(label: Label, text: str) -> bool:
    return spelling(text) in map(spelling, label.classes)


def _with_finding(target: Label, finding: str, cutoff: str, form: str) -> Label:
    """Sensitivity and the threshold refer to the finding, so of two classes it is never left to the alphabet."""
    if target.scale:
        if not finding and not cutoff:
            return target
        if not target.scale[0] <= (rating := as_number(cutoff) if cutoff else math.nan) < target.scale[1]:
            raise UserError(f"{target.name} is a scale: give the --cutoff on it above which a rating is the finding")
        return replace(target, finding=finding or "high", cutoff=rating)
    if not target.classes and (finding or cutoff):
        raise UserError(f"{target.name} is a number, which has no --finding or --cutoff")
    if cutoff:
        raise UserError(f"--cutoff is for a scale, and {target.name} has classes")
    if finding:
        try:
            return replace(target, finding=target.classes[int(target.parse(finding))])
        except UserError as error:
            raise UserError(f"--finding: {error}") from None
    if target.finding or len(target.classes) != 2:
        return target
    findings = [name for name in target.classes if spelling(name) not in NO]
    if len(findings) != 1:
        raise UserError(f"say with --finding {form}which class is to be detected: {' or '.join(target.classes)}")
    return replace(target, finding=findings[0])


def _worded(label: Label) -> Label:
    """Among several findings, a bare "yes" would not say which is meant."""
    if label.words or label.width != 2 or spelling(label.finding) not in _YES:
        return label
    name = label.caption.replace("_", " ")
    absent = f"No {name if name[1:2].isupper() else name[:1].lower() + name[1:]}"
    return replace(label, words=tuple(name if value == label.finding else absent for value in label.classes))
