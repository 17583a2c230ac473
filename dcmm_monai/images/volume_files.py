"""Opening a DICOM series, a NIfTI file or any other volume that ITK reads."""

from functools import lru_cache
from pathlib import Path

from dcmm_monai.errors import UserError
from dcmm_monai.files import data_files
from dcmm_monai.images.dicom_volume import read_dicom_volume
from dcmm_monai.images.itk_volume import read_itk_volume
from dcmm_monai.images.series import group_series
from dcmm_monai.images.volume import Volume


def open_volume(image: Path | tuple[Path, ...]) -> Volume:
    """The CT in a file, in a series' folder, or in a series' files. DICOM slices are decoded only when read.

    The last volume is kept until one of its files changes, for the other nodules of the same scan.
    """
    if isinstance(image, tuple):
        source, files = image[0].parent if len(image) > 1 else image[0], image
    else:
        source, files = image, tuple(data_files(image)) if image.is_dir() else (image,)
    try:
        stamps = tuple((stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in map(Path.stat, files))
    except OSError as error:
        raise UserError(f"{error.filename}: cannot be opened ({error.strerror})") from error
    return _open(source, files, stamps)


@lru_cache(maxsize=1)
def _open(source: Path, files: tuple[Path, ...], stamps: object) -> Volume:
    found = group_series(files)
    if not found and files == (source,):
        return read_itk_volume(source)
    return read_dicom_volume(source, found)
