"""Which of a study's CT series is scored, and at which positions."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import Dataset

from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.deploy.app.headers import read_header, words
from dcmm_monai.deploy.app.positions import MARKUPS, Positions, read_positions
from dcmm_monai.deploy.masks import nodule_masks
from dcmm_monai.dicom.series import PRODUCT
from dcmm_monai.errors import Problems, UserError
from dcmm_monai.files import data_files
from dcmm_monai.images.decoding import reading
from dcmm_monai.images.markings import locate
from dcmm_monai.images.regions import MaskFile
from dcmm_monai.images.segments import read_segments, seg_segments
from dcmm_monai.images.series import Series
from dcmm_monai.images.volume import Volume
from dcmm_monai.images.volume_files import open_volume
from dcmm_monai.task import Task

POSITIONS = "nodules.json"
_WHY_LOWER = (
    "not axial",
    "derived, and not an original reconstruction",
    "its slice thickness is outside the intended range",
    "thicker slices",
    "fewer slices",
    "a later series",
    "a later series",
)


def nodule_cases(
    folder: Path, found: Sequence[Series], task: Task, file: Path | None, study: Sequence[Series], scratch: Path
) -> tuple[list[Case], dict[str, str]]:
    """A case for each nodule, and why other series were passed over. `found` are the CT series of the `study`.

    The marks come from the first of these that there is: `file`, nodules.json, Slicer's markups, SEGs, reports.
    """
    stacks = {s.uid: s for s in found if s.slices or any(i.frames > 1 and not i.localizer for i in s.instances)}
    if not stacks:
        raise UserError(f"{folder}: no series matches this model, which needs cross-sections; found only scout views")
    named = [path for path in data_files(folder) if path.name.casefold() == POSITIONS]
    if len(named) > 1 and not file:
        raise UserError(f"{folder}: holds {len(named)} files called {POSITIONS}; keep one")
    files = [file] if file else named or [p for p in data_files(folder) if p.name.casefold().endswith(MARKUPS)]
    cases, reasons = [] if files else _segmented(_by_others(study, "SEG"), stacks, scratch), dict[str, str]()
    if not files and not cases:
        reports = _by_others(study, "SR").items()
        files = [path for path, header in reports if any(each.keyword == "GraphicData" for each in header.iterall())]
    for path in files:
        own, why = _measured(path, stacks, task)
        cases, reasons = cases + own, reasons | why
    if not cases:
        raise UserError(
            f"{folder}: this model does not find nodules, and no {POSITIONS}, {MARKUPS}, SEG or SR marks one"
        )
    used = {case.image for case in cases}
    return cases, {
        series.uid: reasons.get(
            series.uid, "the positions refer to another series" if series.uid in stacks else "a scout"
        )
        for series in found
        if series.files not in used
    }


def _by_others(study: Sequence[Series], modality: str) -> dict[Path, Dataset]:
    """Each such object once, but for our own results."""
    headers = [(path, read_header(path)) for series in study if series.modality == modality for path in series.files]
    return dict(
        {own.get("SOPInstanceUID"): (p, own) for p, own in headers if own.get("Manufacturer") != PRODUCT}.values()
    )


def _measured(file: Path, stacks: dict[str, Series], task: Task) -> tuple[list[Case], dict[str, str]]:
    positions, reasons = read_positions(file, stacks), dict[str, str]()
    if positions.series_uid:
        series = _named(file, positions.series_uid, stacks)
    else:
        series, reasons = _best(file, positions, list(stacks.values()), task)
    volume, problems = _whole(series), Problems()
    for name, sphere in positions.nodules.items():
        with problems.at(f"{file}, nodule {name}"):
            locate(replace(sphere, diameter=1) if sphere.diameter is None else sphere, volume)
    problems.raise_if_any()
    return [Case(name, "", series.files, regions=(sphere,)) for name, sphere in positions.nodules.items()], reasons


def _segmented(files: dict[Path, Dataset], stacks: dict[str, Series], scratch: Path) -> list[Case]:
    cases = list[Case]()
    for path, header in files.items():
        with reading(path):
            if all(segment.anatomy for segment in seg_segments(path, np.asarray)):
                continue
        sources = [str(item.get("SeriesInstanceUID")) for item in header.get("ReferencedSeriesSequence", ())]
        series = _named(path, sources[0] if sources else "(none)", stacks)
        volume = _whole(series)
        for segment in (segment for segment in read_segments(path, volume) if not segment.anatomy):
            masks = nodule_masks(segment.voxels(), volume, scratch / f"{path.name}-{len(cases)}")
            for piece, mask in enumerate(masks, 1):
                name = f"{header.SOPInstanceUID}, segment {segment.number}" + f", piece {piece}" * (len(masks) > 1)
                cases.append(Case(name, "", series.files, regions=(MaskFile(mask),)))
    return cases


def _named(file: Path, uid: str, stacks: dict[str, Series]) -> Series:
    if uid not in stacks:
        raise UserError(f"{file}: refers to the series {uid}, which is not among the study's CT series")
    return stacks[uid]


def _whole(series: Series) -> Volume:
    """A series that did not arrive intact is refused, wherever the fault lies."""
    volume = open_volume(series.files)
    volume.check_no_gap()
    for index in range(volume.shape[0]):
        volume.read([index])
    return volume


def _best(file: Path, positions: Positions, stacks: list[Series], task: Task) -> tuple[Series, dict[str, str]]:
    """The highest-ranked series that holds every position. If none does, the highest-ranked, to name the fault."""
    ranks = {series.uid: _rank(series, task) for series in stacks}
    ranked = sorted(stacks, key=lambda series: ranks[series.uid])
    place = next((place for place, series in enumerate(ranked) if _holds(series, positions)), 0)
    best, reasons = ranked[place], {series.uid: "does not hold every position" for series in ranked[:place]}
    for other in ranked[place + 1 :]:
        if _frame_of_reference(other) != _frame_of_reference(best) and _holds(other, positions):
            raise UserError(
                f"{file}: the positions fit the series {best.uid} and {other.uid}, whose coordinates are unrelated "
                "(their frames of reference differ). Add the series_instance_uid on which they were measured."
            )
        differences = zip(_WHY_LOWER, ranks[other.uid], ranks[best.uid], strict=True)
        reasons[other.uid] = next(why for why, its, ours in differences if its != ours)
    return best, reasons


def _rank(series: Series, task: Task) -> tuple[bool, bool, bool, float, int, int, str]:
    """Lower is better, in the order of `_WHY_LOWER`."""
    first = (series.slices or series.instances)[0]
    header = read_header(first.path)
    normal = np.cross(first.orientation[:3], first.orientation[3:]) if first.is_slice else np.array([0, 0, 1])
    thickness = first.thickness or open_volume(series.files).thickness
    low, high = task.intended_use.slice_thickness_mm or (0, np.inf)
    return (
        bool(np.abs(normal).argmax() != 2),
        words(header, "ImageType")[0] == "DERIVED",
        not low <= thickness <= high,
        round(thickness, 2),
        -(len(series.slices) or first.frames),
        int(header.get("SeriesNumber") or 0),
        series.uid,
    )


def _holds(series: Series, positions: Positions) -> bool:
    volume = open_volume(series.files)
    voxels = volume.to_voxel([sphere.centre for sphere in positions.nodules.values()])
    return bool(((voxels >= -0.5) & (voxels <= np.array(volume.shape) - 0.5)).all())


def _frame_of_reference(series: Series) -> str:
    return words(read_header(series.files[0]), "FrameOfReferenceUID")[0]
