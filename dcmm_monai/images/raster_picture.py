"""Pictures in the formats that Pillow decodes."""

from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, ImageSequence

from dcmm_monai.errors import UserError
from dcmm_monai.images.array_picture import array_picture
from dcmm_monai.images.limits import MAX_PIXELS, check_size
from dcmm_monai.images.pixels import Picture

_NOT_DECODED = ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF")  # Pillow only names these, or starts another program
_ONE_PICTURE = ("MPO", "PSD")  # their other frames are previews, depth maps and layers
_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations


def open_raster(file: BinaryIO) -> ImageFile.ImageFile | None:
    """None for what is in none of these formats. Given a path and no open file, Pillow scrambles a turned TIFF."""
    Image.init()
    try:
        return Image.open(file, formats=[kind for kind in Image.ID if kind not in _NOT_DECODED])
    except Image.UnidentifiedImageError:
        return None
    except Image.DecompressionBombError:
        raise UserError(f"has more than the limit of {MAX_PIXELS:,} pixels") from None


def read_raster(path: Path) -> Picture:
    with path.open("rb") as file:
        if (image := open_raster(file)) is None:
            raise UserError("is damaged, or is not DICOM, NIfTI or a format that Pillow reads, such as PNG or JPEG")
        check_size(path, image.size)
        if (frames := _frames(image)) > 1:
            raise UserError(f"holds {frames} frames, where one picture is expected")
        if image.format in ("PNG", "TIFF") and image.mode[0] not in "IF" and ";16" in str(image.tile[0].args):
            return replace(_deep_colour(path, image), spacing=pillow_picture(image).spacing)
        return pillow_picture(image)


def pillow_picture(image: Image.Image) -> Picture:
    spacing = image.info.get("dpi") or image.info.get("aspect")  # x, y per length
    tags = image.getexif()
    if spacing and tags.get(ExifTags.Base.Orientation) in _QUARTER_TURNS:
        spacing = np.flip(spacing)
    deep_grey = image.mode.startswith(("I", "F"))
    white_is_zero = image.format == "TIFF" and tags.get(ExifTags.Base.PhotometricInterpretation) == 0
    image = ImageOps.exif_transpose(image)
    if not deep_grey and (image.mode != "L" or image.has_transparency_data):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    picture = array_picture(np.asarray(image), spacing)
    return replace(picture, pixels=1 - picture.pixels) if white_is_zero and deep_grey else picture  # Pillow does 8 bits


def _frames(image: Image.Image) -> int:
    """A TIFF's smaller pages are previews."""
    if image.format != "TIFF":
        return 1 if image.format in _ONE_PICTURE else getattr(image, "n_frames", 1)
    width = image.width
    count = sum(page.width >= width for page in ImageSequence.Iterator(image))
    image.seek(0)
    return count


def _deep_colour(path: Path, image: Image.Image) -> Picture:
    """16-bit channels, of which Pillow keeps the top 8: nearly nothing of 12-bit data."""
    import SimpleITK as sitk

    return array_picture(sitk.GetArrayFromImage(sitk.ReadImage(str(path), imageIO=f"{image.format}ImageIO")))
