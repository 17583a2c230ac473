"""The segments of a mask, each placed on a volume by its geometry: label maps, DICOM SEG and RT Structure Sets."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pydicom
from pydicom import Dataset

from dcmm_monai.errors import UserError
from dcmm_monai.images.decoding import medical_format, reading
from dcmm_monai.images.dicom_picture import decode_pixels, read_header
from dcmm_monai.images.headers import frame_headers, numbers
from dcmm_monai.images.itk_volume import read_voxels
from dcmm_monai.images.limits import check_size
from dcmm_monai.images.memory import Source
from dcmm_monai.images.placing import Plane, check_same_scan, place_contours, place_mask, place_planes
from dcmm_monai.images.volume import Volume

_ANATOMY = {"91723000", "123037004", "T-D000A", "T-D0005"}  # the category Anatomical Structure, in SCT and SRT
_LISTED = 20


@dataclass(frozen=True)
class Segment:
    """A segment that is not empty.

    Attributes:
        voxels: gives its (n, 3) indices in the volume, or in a picture (n, 2). A mask's organs cost nothing until then.
        anatomy: whether a DICOM SEG calls it an anatomical structure, and no finding.
    """

    number: int
    name: str
    voxels: Callable[[], np.ndarray] = field(repr=False)
    anatomy: bool = False

    def __str__(self) -> str:
        return f'{self.number} "{self.name}"' if self.name else str(self.number)


def read_segments(source: Source, volume: Volume) -> list[Segment]:
    """Every segment of a mask of any kind, as voxels of `volume`."""
    with reading(source):
        if not (isinstance(source, Path) and source.is_file() and medical_format(source) == "DICOM"):
            found = _label_map(source, volume)
        else:
            header = read_header(source)
            if header.get("Modality") not in ("SEG", "RTSTRUCT"):
                raise UserError(f"is a DICOM {header.get('Modality') or 'file'}, and no SEG or RT Structure Set")
            check_same_scan(header, volume)
            if header.Modality == "SEG":
                found = seg_segments(source, partial(_place_frames, volume))
            else:
                found = _structures(header, volume)

    def voxels(segment: Segment) -> np.ndarray:
        with reading(f"{source}, segment {segment}" if len(found) > 1 else source):
            return segment.voxels()

    return [Segment(each.number, each.name, partial(voxels, each), each.anatomy) for each in found]


def choose_segment(source: Source, segments: Sequence[Segment], wanted: str) -> Segment:
    """By its name in any letter case, else by its number. Without `wanted` there must be only one."""
    if not segments:
        raise UserError(f"{source}: the mask is empty")
    matches = list(segments)
    if key := str(wanted).strip().casefold():
        matches = [each for each in segments if each.name.casefold() == key]
        matches = matches or [each for each in segments if str(each.number) == key]
    if len(matches) == 1:
        return matches[0]
    listed = ", ".join(map(str, segments[:_LISTED])) + f" and {len(segments) - _LISTED} more" * (
        len(segments) > _LISTED
    )
    if matches:
        how = "by its number" if key else "as the segment"
        raise UserError(f"{source}: the mask has {len(segments)} segments; name one {how}: {listed}")
    raise UserError(f'{source}: the mask has no segment "{wanted}" that marks anything; it has {listed}')


def seg_segments(path: Path, place: Callable[[Iterable[tuple[np.ndarray, Dataset]]], np.ndarray]) -> list[Segment]:
    """A DICOM SEG's segments. `place` makes voxels of one's frames: (rows, columns) booleans with their headers."""
    header = read_header(path)
    if "SegmentSequence" not in header or "Rows" not in header:
        raise UserError("this SEG is damaged or cut short")
    frames = frame_headers(header)
    check_size(path, (len(frames), header.Rows, header.Columns))
    stored = decode_pixels(pydicom.dcmread(path, force=True)).reshape(len(frames), header.Rows, header.Columns)
    label_map, half = header.get("SegmentationType") == "LABELMAP", (header.get("MaximumFractionalValue") or 1) / 2
    holding = defaultdict(list)
    for index, (plane, frame) in enumerate(zip(stored, frames, strict=True)):
        for number in (
            np.unique(plane) if label_map else [frame.get("ReferencedSegmentNumber", 1)] * int(plane.max() > half)
        ):
            holding[int(number)].append(index)

    def voxels(number: int) -> np.ndarray:
        return place((stored[i] == number if label_map else stored[i] > half, frames[i]) for i in holding[number])

    background = header.get("PixelPaddingValue", 0) if label_map else None
    return [
        Segment(
            item.SegmentNumber,
            str(item.get("SegmentLabel") or "").strip(),
            partial(voxels, item.SegmentNumber),
            any(code.get("CodeValue") in _ANATOMY for code in item.get("SegmentedPropertyCategoryCodeSequence", ())),
        )
        for item in header.SegmentSequence
        if item.SegmentNumber in holding and item.SegmentNumber != background
    ]


def _place_frames(volume: Volume, frames: Iterable[tuple[np.ndarray, Dataset]]) -> np.ndarray:
    planes = []
    for marked, frame in frames:
        origin, directions, spacing = (
            numbers(frame, tag) for tag in ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")
        )
        if (len(origin), len(directions), len(spacing)) != (3, 6, 2):
            raise UserError("its frames do not say where in the patient they lie")
        steps = np.reshape(directions, (2, 3))[::-1] * np.reshape(spacing, (2, 1))
        depth = abs(sum((numbers(frame, "SpacingBetweenSlices") or numbers(frame, "SliceThickness"))[:1]))
        planes.append(Plane(marked, np.array(origin), steps, depth))
    return place_planes(planes, volume)


def _structures(header: Dataset, volume: Volume) -> list[Segment]:
    if "ROIContourSequence" not in header:
        raise UserError("this RT Structure Set is damaged or cut short")
    names = {roi.ROINumber: str(roi.get("ROIName") or "").strip() for roi in header.get("StructureSetROISequence", ())}

    def voxels(contours: list[Dataset]) -> np.ndarray:
        return place_contours([np.reshape(numbers(each, "ContourData"), (-1, 3)) for each in contours], volume)

    found = []
    for roi in header.ROIContourSequence:
        contours = [each for each in roi.get("ContourSequence") or () if "CLOSED" in each.ContourGeometricType]
        if contours:
            number = int(roi.ReferencedROINumber)
            found.append(Segment(number, names.get(number, ""), partial(voxels, contours)))
    return found


def _label_map(source: Source, volume: Volume) -> list[Segment]:
    """Segments are numbered by their values or, where layers repeat a value, in their order."""
    stored = read_voxels(source)
    present = [(layer, value) for layer, values in enumerate(stored.values) for value in np.unique(values[values != 0])]
    values = [float(value) for _, value in present]
    if len(set(values)) > 1 and any(value % 1 for value in values):
        raise UserError(f"the mask holds values from {min(values):g} to {max(values):g}; give whole numbers as labels")
    names, places = {}, {}
    for key, name in stored.fields.items():  # as 3D Slicer writes them; before version 4.11, a layer for each
        if match := re.fullmatch(r"Segment(\d+)_Name", key):
            layer, value = (stored.fields.get(f"Segment{match[1]}_{part}") for part in ("Layer", "LabelValue"))
            place = (int(layer or (0 if value else match[1])), float(value or 1))
            names[place], places[place] = name.strip(), int(match[1]) + 1
    repeated = max(Counter(values).values(), default=0) > 1 or len({layer for layer, _ in names}) > 1

    def voxels(layer: int, value: float) -> np.ndarray:
        return place_mask(stored.volume(source, layer), value, volume)

    return [
        Segment(places.get(place, order) if repeated else int(place[1]), names.get(place, ""), partial(voxels, *place))
        for order, place in enumerate(present, 1)
    ]
