"""The worker's jobs that need the model."""

import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from scipy.stats import entropy

from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.deploy.answers import explanation_json
from dcmm_monai.deploy.label.segments import NODULE, SLICER_VERSIONS, segment_names, with_remark
from dcmm_monai.deploy.masks import Grid, write_mask
from dcmm_monai.engines.predictor import Predictor
from dcmm_monai.errors import UserError
from dcmm_monai.explain import explain
from dcmm_monai.images.itk_volume import read_itk_header
from dcmm_monai.images.regions import MaskFile, Region, Sphere
from dcmm_monai.images.volume_files import open_volume
from dcmm_monai.reports import case_page
from dcmm_monai.runs.kinds import Kind


class Model:
    def __init__(self, run: Path) -> None:
        self.predictor = Predictor.load(run)
        self.kind = self.predictor.bundle.kind

    def describe(self) -> str:
        return f"{self.predictor.bundle.metadata['name']} on {self.predictor.hardware}"

    def infer(self, image: str, request: dict[str, Any], masked: bool) -> tuple[str | None, dict[str, Any]]:
        """The file of the mask, if one is wanted, and the answers."""
        path = Path(image)
        grid = _grid(path) if self.kind is Kind.NODULES else None
        explanation = explain(self.predictor, _case(path, request, grid), corrections=False)
        answers, target = explanation_json(explanation), explanation.target
        if grid and explanation.nodule:
            mask, value, name = grid.mask(explanation.nodule.outline), 1, str(request.get("label") or NODULE)
            return _write(mask, value, with_remark(name, answers["summary"]), request), answers
        chances = enumerate(target.probabilities.items())
        answers["prediction"] = [{"idx": index, "label": name, "score": score} for index, (name, score) in chances]
        if not masked:
            return None, answers
        value, name = target.index + 1, segment_names(target.label, self.kind)[target.index]
        return _write(_frame(path, value), value, with_remark(name, answers["summary"]), request), answers

    def page(self, image: str, clicks: dict[str, Any]) -> str:
        """The case page of what `infer` answered."""
        grid = _grid(Path(image)) if self.kind is Kind.NODULES else None
        return case_page(explain(self.predictor, _case(Path(image), clicks, grid)))

    def uncertainty(self, image: str, clicks: dict[str, Any], mask: str) -> float:
        """From 0 to 1: the entropy of the target's probabilities or, without any, how far a rating is from whole."""
        path, regions = Path(image), list[Region]()
        if self.kind is Kind.NODULES:
            regions.append(_marking(clicked_points(clicks, _grid(path))) if clicks else MaskFile(Path(mask)))
        row = self.predictor.predict([Case(path.name, "", path, regions=tuple(regions))]).cases.iloc[0]
        target = self.predictor.task.target
        if not target.ordinal:
            chances = [row[target.probability_column(name)] for name in target.classes]
        elif target.finding:
            chances = [chance := row[target.probability_column(target.finding)], 1 - chance]
        else:
            return float(2 * abs((rating := row[target.column("pred")]) - round(rating)))
        return float(entropy(chances, base=len(chances)))


def _case(image: Path, request: dict[str, Any], grid: Grid | None) -> Case:
    return Case(image.name, "", image, regions=(_marking(clicked_points(request, grid)),) if grid else ())


def _marking(points: np.ndarray) -> Sphere:
    if len(points) == 1:
        raise UserError(
            "This model needs the nodule's size. Place a second point, so that the two lie on opposite edges."
        )
    return Sphere(tuple(points.mean(axis=0).tolist()), float(np.linalg.norm(points[1] - points[0])))


def clicked_points(request: dict[str, Any], grid: Grid) -> np.ndarray:
    """(1, 3) for a nodule's centre or (2, 3) for its opposite edges, in patient coordinates (LPS, mm)."""
    try:
        clicks = np.unique(np.array(request.get("foreground") or [], dtype=float, ndmin=2), axis=0)
    except (TypeError, ValueError):
        clicks = np.empty(0)
    if clicks.shape not in ((1, 3), (2, 3)):
        raise UserError(
            "Give two foreground points, on opposite edges of the nodule where it is widest: "
            '"foreground": [[i, j, k], [i, j, k]]'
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


def _grid(image: Path) -> Grid:
    volume = open_volume(image)
    volume.check_no_gap()  # a viewer would number the slices wrongly
    return Grid(volume)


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
