"""Nodules as viewers mark them: 3D Slicer's markups, the measurements of a DICOM SR, or a slice and a pixel."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pydicom
from numpy.typing import ArrayLike
from pydicom import Dataset
from scipy.spatial.distance import pdist

from dcmm_monai.errors import UserError
from dcmm_monai.images.decoding import medical_format, reading
from dcmm_monai.images.dicom_picture import read_header
from dcmm_monai.images.placing import check_same_scan
from dcmm_monai.images.regions import Sphere
from dcmm_monai.images.series import read_instance
from dcmm_monai.images.stacks import frames_of
from dcmm_monai.images.volume import Volume

_TO_LPS = {"LPS": (1, 1, 1), "RAS": (-1, -1, 1)}
_MM_PER_UNIT = {"mm": 1, "cm": 10, "um": 0.001}
_MEASUREMENT_GROUP = "125007"
_LENGTHS = {"81827009", "M-02550", "103339001", "G-A185", "410668003", "G-D7FE"}  # diameter, long axis and length


def read_marks(path: Path, volume: Volume | None = None) -> list[Sphere]:
    """The marks of a .mrk.json file or a DICOM SR (TID 1500). A point has no diameter; a line is a diameter.

    Args:
        volume: the scan that was marked, without which an SR's pixel coordinates (SCOORD) have no place.
    """
    with reading(path, "is damaged, or is neither 3D Slicer's markups (.mrk.json) nor a DICOM SR"):
        marks = list(_report(path, volume) if medical_format(path) == "DICOM" else _markups(path))
        if not marks:
            raise UserError("holds no point, line or measurement that marks a place")
    return marks


def mark_at_pixel(
    volume: Volume, slice_number: int, column: float, row: float, diameter: float | None = None
) -> Sphere:
    """The mark at a stored pixel, whose column and row count from 0.

    Args:
        slice_number: DICOM's Instance Number or, in a multi-frame file, the frame's number from 1. In other formats
            the index k from 0, with `column` as i and `row` as j.
    """
    stored = np.take(volume.shape, np.argsort(volume.layout.order))
    numbers = volume.numbers or tuple(range(stored[0]))
    if (count := numbers.count(slice_number)) != 1:
        raise UserError(
            f"{volume.source}: {count or 'no'} slices have the number {slice_number};"
            f" they run from {min(numbers)} to {max(numbers)}"
        )
    if not (-0.5 <= row <= stored[1] - 0.5 and -0.5 <= column <= stored[2] - 0.5):
        raise UserError(
            f"{volume.source}: column {column:g}, row {row:g} lies outside its {stored[2]} × {stored[1]} pixels"
        )
    voxel = volume.layout.indices((numbers.index(slice_number), row, column), volume.shape)
    return _sphere(volume.to_patient(voxel), diameter)


def _sphere(centre: ArrayLike, diameter: float | None = None) -> Sphere:
    x, y, z = np.asarray(centre, float).tolist()
    if not np.isfinite([x, y, z]).all():
        raise UserError("a mark's position is not a number")
    return Sphere((x, y, z), float(diameter) if diameter else None)


def _spanning(points: np.ndarray) -> Sphere:
    """Around a line or an outline. A rectangle is a box around the nodule, which its diagonal would overstate."""
    points = np.unique(points.round(4), axis=0)
    lengths = np.sort(pdist(points))
    box = len(points) == 4 and np.allclose(lengths[::2], lengths[1::2], rtol=0.01)
    return _sphere((points.min(axis=0) + points.max(axis=0)) / 2, lengths[3] if box else lengths.max(initial=0))


def _markups(path: Path) -> Iterator[Sphere]:
    for markup in json.loads(path.read_bytes())["markups"]:
        system, unit = markup.get("coordinateSystem", "LPS"), np.ravel(markup.get("coordinateUnits", "mm"))[0]
        if system not in _TO_LPS or unit not in _MM_PER_UNIT:
            raise UserError(f"its coordinates are {system} in {unit}, where LPS or RAS in mm is expected")
        placed = [
            p["position"] for p in markup.get("controlPoints", ()) if p.get("positionStatus", "defined") == "defined"
        ]
        points = np.array(placed, float).reshape(len(placed), 3) * _TO_LPS[system] * _MM_PER_UNIT[unit]
        if (kind := markup["type"]) == "Fiducial":
            yield from map(_sphere, points)
        elif kind != "Line":
            raise UserError(f"holds a markup of the type {kind}; mark a nodule by a point, or by a line across it")
        elif len(points) == 2:
            yield _spanning(points)
        elif len(points):
            raise UserError("holds a line without two ends")


def _report(path: Path, volume: Volume | None) -> Iterator[Sphere]:
    """A measurement group is one nodule, whose longest graphic gives the centre and the diameter."""
    report = read_header(path)
    if report.get("Modality") != "SR":
        raise UserError(f"is a DICOM {report.get('Modality') or 'file'}, and no structured report (SR)")
    if volume is not None:
        check_same_scan(report, volume)
    for group in (item for item in _descendants(report) if _concept(item) == _MEASUREMENT_GROUP):
        items = list(_descendants(group))
        marks = [mark for item in items if "GraphicData" in item for mark in _graphic(item, volume)]
        if sized := [mark for mark in marks if mark.diameter]:
            yield max(sized, key=lambda mark: mark.diameter or 0)
        elif len(points := list(dict.fromkeys(marks))) == 1:
            yield _sphere(points[0].centre, max(_lengths(items), default=None))
        else:
            yield from points


def _descendants(item: Dataset) -> Iterator[Dataset]:
    for child in item.get("ContentSequence") or ():
        yield child
        yield from _descendants(child)


def _concept(item: Dataset) -> str:
    return next((code.get("CodeValue", "") for code in item.get("ConceptNameCodeSequence", ())), "")


def _lengths(items: list[Dataset]) -> Iterator[float]:
    for value in (v for item in items if _concept(item) in _LENGTHS for v in item.get("MeasuredValueSequence") or ()):
        if (unit := value.MeasurementUnitsCodeSequence[0].CodeValue) in _MM_PER_UNIT:
            yield float(value.NumericValue) * _MM_PER_UNIT[unit]


def _graphic(item: Dataset, volume: Volume | None) -> list[Sphere]:
    """PS3.3 C.18.6 and C.18.9."""
    points = np.reshape(item.GraphicData, (-1, 3)) if item.ValueType == "SCOORD3D" else _on_image(item, volume)
    if item.GraphicType in ("POINT", "MULTIPOINT"):  # an arrow is written as a POINT with its tail behind its tip
        return [_sphere(point) for point in (points[:1] if item.GraphicType == "POINT" else points)]
    if item.GraphicType == "CIRCLE":
        return [_sphere(points[0], 2 * float(np.linalg.norm(points[1] - points[0])))]
    if item.GraphicType in ("ELLIPSE", "ELLIPSOID"):
        return [_sphere(points.mean(axis=0), np.linalg.norm(points[::2] - points[1::2], axis=1).max())]
    return [_spanning(points)]


def _on_image(item: Dataset, volume: Volume | None) -> np.ndarray:
    """(points, 3) in LPS. SCOORD counts columns and rows from the first pixel's outer corner."""
    if volume is None or not volume.dicom:
        raise UserError("its marks lie on the pixels of DICOM images; give the series on which they were drawn")
    image = next((child.ReferencedSOPSequence[0] for child in _descendants(item) if child.ValueType == "IMAGE"), None)
    if image is None:
        raise UserError("one of its marks does not say on which image it lies")
    for path in volume.dicom:
        header = pydicom.dcmread(path, stop_before_pixels=True, force=True, specific_tags=["SOPInstanceUID"])
        if header.get("SOPInstanceUID") == image.ReferencedSOPInstanceUID and (plane := read_instance(path)):
            if not plane.is_slice:
                plane = frames_of(plane)[int(image.get("ReferencedFrameNumber") or 1) - 1]
            steps = np.reshape(plane.orientation, (2, 3)) * np.reshape(plane.spacing[::-1], (2, 1))
            return plane.position + (np.reshape(item.GraphicData, (-1, 2)) - 0.5) @ steps
    raise UserError(f"marks the image {image.ReferencedSOPInstanceUID}, which is no slice of {volume.source}")
