"""DICOM files grouped into series by their headers, whatever the files and folders are called."""

import gzip
import hashlib
import json
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from pydicom import uid

from dcmm_monai.errors import Problems, UserError
from dcmm_monai.files import atomic, data_files
from dcmm_monai.images.decoding import is_dicom, reading
from dcmm_monai.images.headers import header_texts, parse_numbers


@dataclass(frozen=True, slots=True)
class Instance:
    """The little of one file's header that says which series it is part of, and where. Absent numbers are ().

    Attributes:
        derived: whether it is marked as made from other images, as a reformatted picture is.
        frame: which frame of a multi-frame file this is, from 0; None for a whole file.
    """

    path: Path
    series_uid: str
    study_uid: str
    modality: str
    number: float
    position: tuple[float, ...]
    orientation: tuple[float, ...]
    spacing: tuple[float, ...]
    thickness: float
    shape: tuple[int, int]
    frames: int
    localizer: bool
    derived: bool
    acquisition: str
    frame: int | None = None

    @property
    def is_slice(self) -> bool:
        placed = (len(self.position), len(self.orientation), len(self.spacing)) == (3, 6, 2) and min(self.spacing) > 0
        return placed and self.frames == 1 and not self.localizer


@dataclass(frozen=True)
class Series:
    """The files that share a Series Instance UID."""

    uid: str
    study_uid: str
    modality: str
    instances: tuple[Instance, ...]

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(instance.path for instance in self.instances)

    @property
    def slices(self) -> tuple[Instance, ...]:
        """The files that are cross-sections: none for a radiograph, a scout view or a report."""
        return tuple(instance for instance in self.instances if instance.is_slice)


def find_series(folder: Path, problems: Problems | None = None, cache: Path | None = None) -> list[Series]:
    """Every DICOM series below `folder`. Damaged files raise a `UserError`, unless `problems` is there to take them.

    Args:
        cache: a folder in which the headers are kept, so that the next look reads only the files that have changed.
    """
    if cache is None:
        return group_series(data_files(folder), problems)
    headers = _HeaderCache(cache, folder)
    try:
        return group_series(data_files(folder), problems, headers.instance)
    finally:
        headers.save()


def read_instance(path: Path) -> Instance | None:
    """None for a file that is no part of a series, such as a text or a DICOMDIR."""
    with reading(path, "its DICOM header is damaged"):
        with path.open("rb") as file:
            start = file.read(132)
            certain = start[128:] == b"DICM" or path.suffix.casefold() == ".dcm"
            if not certain and not is_dicom(start):
                return None
            header = defaultdict(str, header_texts(file))
        kind = header["MediaStorageSOPClassUID"]
        if kind == uid.MediaStorageDirectoryStorage or not (certain or header["SeriesInstanceUID"]):
            return None
        instance = Instance(
            path=path,
            series_uid=header["SeriesInstanceUID"],
            study_uid=header["StudyInstanceUID"],
            modality=header["Modality"],
            number=sum(parse_numbers(header["InstanceNumber"])[:1]),
            position=parse_numbers(header["ImagePositionPatient"]),
            orientation=parse_numbers(header["ImageOrientationPatient"]),
            spacing=parse_numbers(header["PixelSpacing"]),
            thickness=sum(parse_numbers(header["SliceThickness"])[:1]),
            shape=(int(header["Rows"] or 0), int(header["Columns"] or 0)),
            frames=int(header["NumberOfFrames"] or 1),
            localizer="LOCALIZER" in header["ImageType"],
            derived="DERIVED" in header["ImageType"],
            acquisition=header["AcquisitionNumber"],
        )
        if not instance.series_uid or (kind == uid.CTImageStorage and not all(instance.shape)):
            raise UserError("its DICOM header is damaged or cut short")
    return instance


def group_series(
    files: Iterable[Path], problems: Problems | None = None, read: Callable[[Path], Instance | None] = read_instance
) -> list[Series]:
    """As `find_series`, for the given files."""
    damaged = problems or Problems()
    groups = defaultdict(list)
    for path in files:
        with damaged.at(str(path)):
            if instance := read(path):
                groups[instance.series_uid].append(instance)
    if problems is None:
        damaged.raise_if_any()
    return [Series(key, found[0].study_uid, found[0].modality, tuple(found)) for key, found in groups.items()]


def stamp(path: Path) -> tuple[int, int, int]:
    """What changes with a file, also with one that is replaced by an older one of equal size."""
    try:
        status = path.stat()
    except OSError as error:
        raise UserError(f"{path}: cannot be opened ({error.strerror})") from error
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


class _HeaderCache:
    """One archive's `Instance`s in one file, under hashes: the names of files and folders can be patients' names."""

    _FIELDS = tuple(field.name for field in fields(Instance))[1:]

    def __init__(self, cache: Path, folder: Path) -> None:
        self.file = cache / f"dicom-headers-{_hash(folder.resolve(), self._FIELDS)}.json.gz"
        self.skipped = len(folder.parts)
        self.known: dict[str, Any] = {}
        self.seen: dict[str, Any] = {}
        with suppress(OSError, EOFError, ValueError, TypeError, zlib.error):  # gzip's checksum finds any damage
            self.known = dict(json.loads(gzip.decompress(self.file.read_bytes())))

    def instance(self, path: Path) -> Instance | None:
        key = _hash(path.parts[self.skipped :], stamp(path))
        if key in self.known:
            values = self.known[key]
        else:
            values = (found := read_instance(path)) and [getattr(found, name) for name in self._FIELDS]
        self.seen[key] = values
        if not values:
            return None
        parts: list[Any] = [tuple(value) if isinstance(value, list) else value for value in values]
        return Instance(path, *parts)

    def save(self) -> None:
        if self.seen.keys() != self.known.keys():
            with suppress(OSError), atomic(self.file) as draft:  # without a cache, the next look is only slower
                draft.write_bytes(gzip.compress(json.dumps(self.seen).encode(), compresslevel=1))


def _hash(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]
