"""DICOM files grouped into series by their headers, whatever the files and folders are called."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pydicom import uid

from dcmm_monai.errors import Problems, UserError
from dcmm_monai.files import data_files
from dcmm_monai.images.headers import header_texts


@dataclass(frozen=True, slots=True)
class Instance:
    """The little of one file's header that says which series it is part of, and where. Absent numbers are ()."""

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


def find_series(folder: Path, problems: Problems | None = None) -> list[Series]:
    """Every DICOM series below `folder`. Damaged files raise a `UserError`, unless `problems` is there to take them."""
    return group_series(data_files(folder), problems)


def group_series(files: Iterable[Path], problems: Problems | None = None) -> list[Series]:
    """As `find_series`, for the given files."""
    damaged = problems or Problems()
    groups = defaultdict(list)
    for path in files:
        with damaged.at(str(path)):
            if instance := _read_instance(path):
                groups[instance.series_uid].append(instance)
    if problems is None:
        damaged.raise_if_any()
    return [Series(key, found[0].study_uid, found[0].modality, tuple(found)) for key, found in groups.items()]


def _read_instance(path: Path) -> Instance | None:
    """None for a file that is no part of a series, such as a text or a DICOMDIR."""
    try:
        with path.open("rb") as file:
            if file.read(132)[128:] != b"DICM" and path.suffix.casefold() != ".dcm":
                return None
            header = defaultdict(str, header_texts(file))
        kind = header["MediaStorageSOPClassUID"]
        if kind == uid.MediaStorageDirectoryStorage:
            return None
        instance = Instance(
            path=path,
            series_uid=header["SeriesInstanceUID"],
            study_uid=header["StudyInstanceUID"],
            modality=header["Modality"],
            number=float(header["InstanceNumber"] or 0),
            position=_numbers(header["ImagePositionPatient"]),
            orientation=_numbers(header["ImageOrientationPatient"]),
            spacing=_numbers(header["PixelSpacing"]),
            thickness=float(header["SliceThickness"] or 0),
            shape=(int(header["Rows"] or 0), int(header["Columns"] or 0)),
            frames=int(header["NumberOfFrames"] or 1),
            localizer="LOCALIZER" in header["ImageType"],
        )
    except OSError as error:
        raise UserError(f"cannot be read ({error.strerror or 'its DICOM header is damaged'})") from error
    except Exception as error:  # pydicom raises many kinds, and their texts can quote the header
        raise UserError("its DICOM header is damaged") from error
    if not instance.series_uid or (kind == uid.CTImageStorage and not all(instance.shape)):
        raise UserError("its DICOM header is damaged or cut short")
    return instance


def _numbers(text: str) -> tuple[float, ...]:
    numbers = tuple(float(part) for part in text.split("\\") if part)
    return numbers if math.isfinite(sum(numbers)) else ()
