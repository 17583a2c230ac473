"""The worker's jobs that need the model."""

import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from scipy.stats import entropy

from dcmm_monai.deploy.covariates import with_covariates
from dcmm_monai.deploy.label.segments import NODULE, SLICER_VERSIONS, segment_names, with_remark
from dcmm_monai.deploy.masks import Grid, write_mask
from dcmm_monai.deploy.replies import result_json
from dcmm_monai.errors import UserError
from dcmm_monai.explain import Explanation, wording
from dcmm_monai.images.itk_volume import read_itk_header
from dcmm_monai.images.volume_files import open_volume
from dcmm_monai.model import Model, Nodule
from dcmm_monai.reports.case import case_page
from dcmm_monai.task import Answer


class Jobs:
    def __init__(self, run: Path) -> None:
        self.model = Model.load(run)
        self.input = self.model.folds[0].input

    def describe(self) -> str:
        return f"{self.model.name} on {self.model.folds[0].hardware}"

    def infer(self, images: list[str], request: dict[str, Any], masked: bool) -> tuple[str | None, dict[str, Any]]:
        """The file of the mask, if one is wanted, and the result. Without a result the mask is empty."""
        why, target = self._explain(images, request), self.model.task.target
        reply, answer = result_json(why), why.answers.get(target.name)
        if why.lesion:
            mask, name = Grid(why.lesion.volume).mask(why.lesion.outline), str(request.get("label") or NODULE)
            return _write(mask, 1, with_remark(name, reply["summary"]), request), reply
        chances = enumerate(answer.probabilities.items() if answer else ())
        reply["prediction"] = [{"idx": index, "label": name, "score": score} for index, (name, score) in chances]
        if not masked:
            return None, reply
        index = answer.index if answer and not target.continuous else 0
        name = with_remark(segment_names(self.model.task, False)[index] if answer else "none", reply["summary"])
        return _write(_frame(Path(images[0]), index + 1 if answer else 0), index + 1, name, request), reply

    def page(self, images: list[str], given: dict[str, Any]) -> str:
        """The case page of what `infer` answered."""
        return case_page(self._explain(images, given))

    def uncertainty(self, image: str, given: dict[str, Any], mask: str) -> float:
        """From 0 to 1, of the target that the model is least sure of."""
        why = self._explain([image], given, "" if "foreground" in given else mask)
        if not why.has_result:
            raise UserError(wording.results(why)[0])
        if not (doubts := [_doubt(why.answers[label.name]) for label in why.task.targets if not label.continuous]):
            raise UserError("a number's interval is as wide for every image, so there is nothing to rank by")
        return max(doubts)

    def _explain(self, images: list[str], given: dict[str, Any], mask: str = "") -> Explanation:
        item: Any = images if self.input.together else images[0]
        if self.input.marked:
            item = Nodule(item, mask=mask) if mask else _clicked(Path(item), given)
        if not isinstance(stated := given.get("covariates") or {}, dict):
            raise UserError('covariates must be one JSON object, such as {"age": 61}')
        (case,), task = self.model.read([item]).cases, self.model.task
        return self.model.explain(with_covariates(case, task, stated), covariates=stated)


def _doubt(answer: Answer) -> float:
    """The entropy of its probabilities or, without any, how far a rating is from whole."""
    if not (chances := list(answer.probabilities.values())):
        return 2 * abs((rating := float(answer.value)) - round(rating))
    chances += [1 - chances[0]] * (len(chances) == 1)
    return float(entropy(chances, base=len(chances)))


def _clicked(image: Path, request: dict[str, Any]) -> Nodule:
    volume = open_volume(image)
    volume.check_no_gap()  # a viewer would number the slices wrongly
    points = clicked_points(request, Grid(volume))
    diameter = float(np.linalg.norm(points[1] - points[0])) if len(points) == 2 else None
    return Nodule(image, points.mean(axis=0).tolist(), diameter)


def clicked_points(request: dict[str, Any], grid: Grid) -> np.ndarray:
    """(1, 3) for a nodule's centre or (2, 3) for its opposite edges, in patient coordinates (LPS, mm)."""
    try:
        clicks = np.unique(np.array(request.get("foreground") or [], dtype=float, ndmin=2), axis=0)
    except (TypeError, ValueError):
        clicks = np.empty(0)
    if clicks.shape not in ((1, 3), (2, 3)):
        raise UserError(
            'Give one point in the nodule, or two on its opposite edges where it is widest: "foreground": [[i, j, k]]'
        )
    if not ((clicks >= 0) & (clicks <= grid.size - 1)).all():
        size = " × ".join(map(str, grid.size))
        raise UserError(f"The points {clicks.tolist()} lie outside the volume of {size} voxels.")
    if grid.left_handed and "slicer_version" in request:
        if request["slicer_version"] not in SLICER_VERSIONS[1:]:
            raise UserError(
                "3D Slicer numbers this volume's slices backwards since version 5.8, because its axes are left-handed. "
                "Choose your slicer_version under Options > infer."
            )
        if request["slicer_version"] == SLICER_VERSIONS[1]:
            clicks[:, 2] = grid.size[2] - 1 - clicks[:, 2]
    return grid.to_patient(clicks)


def _frame(picture: Path, value: int) -> sitk.Image:
    """A border around the picture: viewers show a class only as a segment, and this one hides no anatomy."""
    header = read_itk_header(picture)
    mask = np.full(header.GetSize()[::-1], value, np.uint8)
    width = max(1, min(side for side in mask.shape if side > 1) // 50)
    mask[tuple(slice(width, -width) if side > 1 else slice(None) for side in mask.shape)] = 0
    image = sitk.GetImageFromArray(mask, isVector=False)
    image.SetOrigin(header.GetOrigin())
    image.SetSpacing(header.GetSpacing())
    image.SetDirection(header.GetDirection())
    return sitk.JoinSeries(image) if mask.ndim == 2 else image


def _write(mask: sitk.Image, value: int, name: str, request: dict[str, Any]) -> str:
    """Both viewers ask for NRRD. As .seg.nrrd, it also names its segment for 3D Slicer."""
    suffix = request.get("result_extension") or ".nrrd"
    if suffix not in (".nrrd", ".seg.nrrd", ".nii", ".nii.gz"):
        raise UserError(f"result_extension is {suffix!r}, which is not one of .nrrd, .nii, .nii.gz")
    segment = {
        "ID": f"Segment_{value}",
        "Name": " ".join(name.split()),
        "Color": "1 0.69 0",
        "LabelValue": str(value),
        "Layer": "0",
        "Extent": " ".join(f"0 {side - 1}" for side in mask.GetSize()),
    }
    handle, path = tempfile.mkstemp(".seg.nrrd" if suffix == ".nrrd" else suffix)
    os.close(handle)
    fields = {f"Segment0_{key}": text for key, text in segment.items()}
    write_mask(mask, Path(path), fields, compress=request.get("result_compress") is not False)
    return path
