"""The kinds of case that a model can take: how each is opened, split into samples, pooled, and drawn on."""

from dcmm_monai.errors import UserError
from dcmm_monai.inputs.base import Input
from dcmm_monai.inputs.nodules import NoduleInput
from dcmm_monai.inputs.pictures import MatrixInput, PictureInput, SeveralPictures
from dcmm_monai.task import Task
from dcmm_monai.transforms.pipelines import Preprocessing

__all__ = ["Input", "MatrixInput", "NoduleInput", "PictureInput", "SeveralPictures", "input_for"]

KINDS: tuple[type[Input], ...] = (NoduleInput, MatrixInput, SeveralPictures, PictureInput)


def input_for(preprocessing: Preprocessing, task: Task) -> Input:
    """By the transform that opens the files. A loader of the user's own is taken to open pictures."""
    kind = next(kind for kind in KINDS if kind.opens(preprocessing.fixed, task))
    if task.case_column and kind is not SeveralPictures:
        raise UserError(f"a case column joins pictures, and this bundle is for {kind.name}")
    return kind()
