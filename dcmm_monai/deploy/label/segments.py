"""Segments' names. They are all that 3D Slicer and OHIF show beside a mask, and all that they submit with one."""

import re

from dcmm_monai.task import Task

NODULE = "nodule"
SLICER_VERSIONS = ("not stated", "5.8 or later", "5.6 or earlier")
_REMARK = re.compile(r"\s*\(model: .*", re.DOTALL)


def segment_names(task: Task, marked: bool) -> list[str]:
    """One for each value of each target, so that a reader answers by choosing a segment. A number is typed in."""
    if not marked and not task.target.ordinal and len(task.targets) == 1:
        return list(task.target.classes)
    answers = [
        f"{label.name}={value}" for label in task.targets for value in ("?" if label.continuous else label.values)
    ]
    return [NODULE] * marked + answers


def with_remark(name: str, remark: str) -> str:
    return f"{without_remark(name)} (model: {remark})"


def without_remark(name: str) -> str:
    """What the model said must never come back as a reader's answer."""
    return _REMARK.sub("", name)
