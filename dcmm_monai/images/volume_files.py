"""Opening a DICOM series, a NIfTI file, any other volume that ITK reads, or a SimpleITK image."""

from functools import lru_cache
from pathlib import Path

from dcmm_monai.errors import Problems
from dcmm_monai.files import data_files, is_litter
from dcmm_monai.images.dicom_volume import read_dicom_volume
from dcmm_monai.images.itk_volume import read_itk_volume
from dcmm_monai.images.memory import InMemory, Source
from dcmm_monai.images.series import Instance, group_series, read_instance, stamp
from dcmm_monai.images.volume import Volume


def open_volume(image: Source | tuple[Path, ...]) -> Volume:
    """The CT in a file, in a series' folder, in a series' files, or in memory. DICOM is decoded only when read.

    One file of a series stands for its whole stack. The last volume is kept until one of its files changes, for the
    other nodules of the same scan.
    """
    if isinstance(image, InMemory):
        return read_itk_volume(image)
    files = volume_files(image)
    source = image if isinstance(image, Path) else files[0].parent if len(files) > 1 else files[0]
    return _open(source, files, tuple(map(stamp, files)))


def volume_files(image: Path | tuple[Path, ...]) -> tuple[Path, ...]:
    """The files on which `open_volume` draws: for one DICOM slice, those of its series in the same folder."""
    if isinstance(image, tuple):
        return image
    if image.is_dir():
        return tuple(data_files(image))
    if (named := _instance(image)) is None or not named.is_slice:
        return (image,)
    beside = [path for path in sorted(image.parent.iterdir()) if path.is_file() and not is_litter(path.name)]
    found = group_series(dict.fromkeys([image, *beside]), Problems(), _instance)  # a lost slice shows as a gap
    return next(series.files for series in found if series.uid == named.series_uid)


def _instance(path: Path) -> Instance | None:
    return _remembered(path, stamp(path))


@lru_cache(maxsize=2**15)
def _remembered(path: Path, stamp: object) -> Instance | None:
    return read_instance(path)


@lru_cache(maxsize=1)
def _open(source: Path, files: tuple[Path, ...], stamps: object) -> Volume:
    found = group_series(files, read=_instance)
    if not found and files == (source,):
        return read_itk_volume(source)
    return read_dicom_volume(source, found)
