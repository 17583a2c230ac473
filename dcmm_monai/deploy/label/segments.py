"""Segments' names. They are all that 3D Slicer and OHIF show beside a mask, and all that they submit with one."""

import re

from dcmm_monai.runs.kinds import Kind
from dcmm_monai.task import Label

NODULE = "nodule"
SLICER_VERSIONS = ("not stated", "5.8 or later", "5.6 or earlier")
_REMARK = re.compile(r"\s*\(model: .*", re.DOTALL)


def segment_names(target: Label, kind: Kind) -> list[str]:
    """One for each value of the target, so that a reader answers by choosing a segment."""
    if kind is not Kind.NODULES and not target.ordinal:
        return list(target.classes)
    return [NODULE] * (kind is Kind.NODULES) + [f"{target.name}={value}" for value in target.values]


def with_remark(name: str, remark: str) -> str:
    return f"{without_remark(name)} (model: {remark})"


def without_remark(name: str) -> str:
    """What the model said must never come back as a reader's answer."""
    return _REMARK.sub("", name)
