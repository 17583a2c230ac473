"""Where the nodules are: a small JSON file, 3D Slicer's markups or a DICOM SR."""

from dataclasses import dataclass
from pathlib import Path

from dcmm_monai.deploy.app.headers import read_header
from dcmm_monai.errors import Problems, UserError
from dcmm_monai.files import read_json
from dcmm_monai.images.decoding import medical_format, reading
from dcmm_monai.images.marks import read_marks
from dcmm_monai.images.regions import Sphere
from dcmm_monai.images.series import Series
from dcmm_monai.images.volume_files import open_volume

MARKUPS = ".mrk.json"
MAX_NODULES = 200
_FORM = '{"nodules": [{"centre": [x, y, z], "diameter_mm": 12}]}'


@dataclass(frozen=True)
class Positions:
    """Nodules by name, and the series that the file says they were measured on, if it does."""

    nodules: dict[str, Sphere]
    series_uid: str


def read_positions(path: Path, stacks: dict[str, Series]) -> Positions:
    """`stacks` are the study's CT series, by UID."""
    with reading(path):
        report = medical_format(path) == "DICOM"
    if report:
        positions = _reported(path, stacks)
    else:
        positions = _numbered(path.name, read_marks(path)) if path.name.casefold().endswith(MARKUPS) else _listed(path)
    if len(positions.nodules) > MAX_NODULES:
        raise UserError(f"{path}: names {len(positions.nodules):,} nodules, and the limit is {MAX_NODULES}")
    return positions


def _numbered(source: str, marks: list[Sphere], series_uid: str = "") -> Positions:
    return Positions({f"{source}, mark {number}": mark for number, mark in enumerate(marks, 1)}, series_uid)


def _reported(path: Path, stacks: dict[str, Series]) -> Positions:
    """On the first of the series that it cites in which its marks have a place."""
    header, problems = read_header(path), Problems()
    cited = [str(e.value) for e in header.iterall() if e.keyword == "SeriesInstanceUID" and e.value in stacks]
    for uid in dict.fromkeys(cited):
        with problems.at(""):
            return _numbered(str(header.get("SOPInstanceUID")), read_marks(path, open_volume(stacks[uid].files)), uid)
    problems.raise_if_any()
    raise UserError(f"{path}: is no structured report that refers to one of the study's CT series")


def _listed(path: Path) -> Positions:
    content = read_json(path)
    if not isinstance(content, dict) or not isinstance(entries := content.get("nodules"), list) or not entries:
        raise UserError(f"{path}: names no nodule. Its form is {_FORM}")
    if unknown := content.keys() - {"nodules", "series_instance_uid"}:
        raise UserError(f"{path}: has {', '.join(sorted(unknown))}, where nodules and series_instance_uid are expected")
    nodules, problems = {}, Problems()
    for number, entry in enumerate(entries, 1):
        with problems.at(f"{path}, nodule {number}"):
            try:
                x, y, z = map(float, list.copy(entry.get("centre", entry.get("center"))))
                diameter = None if entry.get("diameter_mm") is None else float(entry["diameter_mm"])
            except (AttributeError, TypeError, ValueError):
                raise UserError(f"needs a centre of three numbers, and may have a diameter_mm, as in {_FORM}") from None
            if misspelt := [key for key in entry if "diam" in key.casefold() and key != "diameter_mm"]:
                raise UserError(f"has {misspelt[0]}, where diameter_mm is expected")
            if (name := str(entry.get("id", number))) in nodules:
                raise UserError(f"the id {name} is used twice")
            nodules[name] = Sphere((x, y, z), diameter)
    problems.raise_if_any()
    return Positions(nodules, str(content.get("series_instance_uid") or ""))
