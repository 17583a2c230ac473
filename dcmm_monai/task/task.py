"""A bundle's `configs/task.json`."""

import re
from dataclasses import asdict, dataclass, field, replace
from itertools import accumulate
from pathlib import Path
from typing import Any

from dcmm_monai.errors import UserError
from dcmm_monai.files import read_json, write_json
from dcmm_monai.task.classes import Classes
from dcmm_monai.task.label import Label
from dcmm_monai.task.numbers import Number, Scale

KINDS: tuple[type[Label], ...] = (Number, Scale, Classes)


def label_of(name: str, **fields: Any) -> Label:
    """A label of the kind that its fields name. With none named, its classes are left open."""
    kind = next((kind for kind in KINDS if fields.get(kind.key)), Classes)
    return kind(name, **_with_tuples(fields))


@dataclass(frozen=True)
class IntendedUse:
    """The inputs that a model is meant for. An empty field rules nothing out.

    Training sets `region_counts`, and `colour` to "all", "some" or "none" of its pictures.
    """

    summary: str = ""
    modalities: tuple[str, ...] = ()
    body_parts: tuple[str, ...] = ()
    ages: tuple[float, float] | None = None
    slice_thickness_mm: tuple[float, float] | None = None
    region_counts: tuple[int, ...] = ()
    colour: str = ""


@dataclass(frozen=True)
class Task:
    """Targets are predicted, attributes are the ratings that explain them, and covariates are known beforehand.

    Attributes:
        reference_standard: where the targets' labels come from, such as "biopsy".
        reference_is_outcome: whether that is a real outcome, and not someone's reading of the image.
        case_noun, patient_noun: what one case, and what the cases of one `patient_id`, are called.
        checklist: the name of the score to which the attributes' points add up.
        columns: the user's own header for a column that we would otherwise look up by its name.
        one_image_per_patient: the user's statement that stands in for missing patient identifiers.
        case_column: the column whose rows are several pictures of one case; "image" if a case is one row's pictures.
        findings_column: the column whose cells list the targets that are present, such as "effusion|pneumonia".
        empty_cells: "no-finding" if an empty cell of a target with two classes says so. Otherwise it is unrated.
    """

    targets: tuple[Label, ...]
    attributes: tuple[Label, ...] = ()
    reference_standard: str = "not stated"
    reference_is_outcome: bool = False
    intended_use: IntendedUse = IntendedUse()
    case_noun: str = "image"
    patient_noun: str = "patient"
    checklist: str = ""
    columns: dict[str, str] = field(default_factory=dict)
    one_image_per_patient: bool = False
    covariates: tuple[Label, ...] = ()
    case_column: str = ""
    findings_column: str = ""
    empty_cells: str = ""

    def __post_init__(self) -> None:
        names = [label.name for label in (*self.labels, *self.covariates)]
        if not self.targets or len(set(names)) < len(names):
            raise UserError(f"a task needs a target, and no label may be named twice: {names}")
        if any(label.order for label in self.attributes) and not (self.target.question or self.target.ordinal):
            raise UserError(f"an attribute has an order towards the finding, and {self.target.name} names no finding")

    @property
    def target(self) -> Label:
        """The first, by which cases are split and which an explanation is about by default."""
        return self.targets[0]

    @property
    def labels(self) -> tuple[Label, ...]:
        """The targets, then the attributes: the order of every network's outputs."""
        return (*self.targets, *self.attributes)

    @property
    def image_columns(self) -> tuple[str, ...]:
        """Our names for them. A row's further pictures are `image_2`, `image_3`... of `columns`."""
        return ("image", *(name for name in self.columns if re.fullmatch(r"image_\d+", name) and self.case_column))

    @property
    def outputs(self) -> dict[str, slice]:
        """Each label's columns of a network's scores."""
        ends = accumulate(label.width for label in self.labels)
        return {label.name: slice(end - label.width, end) for label, end in zip(self.labels, ends, strict=True)}

    @property
    def heads(self) -> dict[str, Any]:
        """The arguments that give a network this task's outputs. Those that most tasks need not give are left out."""
        further = {
            "targets": len(self.targets) > 1 and len(self.targets),
            "covariates": [label.width for label in self.covariates],
            "gated": bool(self.case_column),
        }
        return {
            "num_values": [len(label.values) for label in self.labels],
            "ordinal": [label.ordinal for label in self.labels],
        } | {key: value for key, value in further.items() if value}

    def label(self, name: str, among: tuple[Label, ...]) -> Label:
        if found := [label for label in among if label.name == name]:
            return found[0]
        raise UserError(f"{name!r} is not one of {', '.join(label.name for label in among) or 'none'}")

    def with_target(self, target: Label) -> "Task":
        """With another first target."""
        return replace(self, targets=(target, *self.targets[1:]))

    def with_classes_as_scales(self) -> "Task":
        """Numbered classes of attributes as scales, as the HierViT paper has them."""
        attributes = (
            label_of(**vars(label) | dict[str, Any](classes=(), scale=(min(label.numbered), max(label.numbered))))
            if label.classes and label.numbered
            else label
            for label in self.attributes
        )
        return replace(self, attributes=tuple(attributes))

    @classmethod
    def load(cls, path: Path) -> "Task":
        content = read_json(path)
        try:
            if "target" in content:
                content["targets"] = [content.pop("target"), *content.get("targets", ())]
            for key in ("targets", "attributes", "covariates"):
                content[key] = tuple(label_of(**label) for label in content.get(key, ()))
            return cls(**content | {"intended_use": IntendedUse(**_with_tuples(content.get("intended_use", {})))})
        except (AttributeError, IndexError, KeyError, TypeError, UserError) as error:
            raise UserError(f"{path}: not a valid task ({error})") from error

    def save(self, path: Path) -> None:
        content = asdict(self, dict_factory=lambda items: {k: v for k, v in items if v not in (None, "", (), {})})
        write_json(path, {"target": content.pop("targets")[0], **content} if len(self.targets) == 1 else content)


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}
