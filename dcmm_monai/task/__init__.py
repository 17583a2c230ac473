"""What is predicted: a task, and the kinds of label that it can have."""

from dcmm_monai.task.calibration import THRESHOLD_RULE, Calibration
from dcmm_monai.task.classes import Classes
from dcmm_monai.task.label import Answer, Contrast, Label
from dcmm_monai.task.numbers import Number, Scale
from dcmm_monai.task.task import IntendedUse, Task, label_of

__all__ = [
    "THRESHOLD_RULE",
    "Answer",
    "Calibration",
    "Classes",
    "Contrast",
    "IntendedUse",
    "Label",
    "Number",
    "Scale",
    "Task",
    "label_of",
]
