"""DICOM pictures, through the standard's grey-scale pipeline (PS3.3 C.11)."""

import tempfile
from pathlib import Path

import numpy as np
import pydicom
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.pixels import apply_color_lut, apply_modality_lut, get_decoder, pixel_array
from scipy.special import expit

from dcmm_monai.errors import UserError
from dcmm_monai.images.limits import check_size
from dcmm_monai.images.metadata import dicom_facts
from dcmm_monai.images.pixels import Picture, bands, to_unit_range, valid_spacing

_SPACING_TAGS = ("PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing", "PixelAspectRatio")
_LAYOUT_TAGS = ("Rows", "Columns", "SamplesPerPixel", "BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation")


def read_header(path: Path) -> Dataset:
    return pydicom.dcmread(path, stop_before_pixels=True, force=True)


def read_dicom(path: Path) -> Picture:
    header = read_header(path)
    if "Rows" not in header:
        raise UserError("is a DICOM file without an image, or is cut short")
    if (frames := int(header.get("NumberOfFrames") or 1)) > 1:
        raise UserError(f"holds {frames} frames, where one picture is expected")
    check_size(path, (header.Columns, header.Rows))
    stored = decode_pixels(pydicom.dcmread(path, force=True))
    if header.PhotometricInterpretation == "PALETTE COLOR":
        stored = apply_color_lut(stored, header)
    if stored.shape[:2] != (header.Rows, header.Columns) or stored.shape[2:] not in ((), (3,), (4,)):
        raise UserError("holds more pixels than the one picture that its header describes")
    pixels = _display(stored, header)[None] if stored.ndim == 2 else to_unit_range(np.moveaxis(stored, -1, 0)[:3])
    spacing = next(filter(None, (valid_spacing(header.get(tag)) for tag in _SPACING_TAGS)), (1.0, 1.0))
    return Picture(pixels, spacing, dicom_facts(header))


def decode_pixels(dataset: Dataset) -> np.ndarray:
    """Stored values: (H, W), or (H, W, 3) in RGB."""
    if not any(tag in dataset for tag in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise UserError("has no pixels; it may be cut short")
    if "TransferSyntaxUID" not in dataset.file_meta:
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    syntax = dataset.file_meta.TransferSyntaxUID
    if get_decoder(syntax).is_available and not (syntax == uid.JPEGExtended12Bit and dataset.BitsStored > 8):
        return pixel_array(dataset)
    return _decode_with_itk(dataset)


def _decode_with_itk(dataset: Dataset) -> np.ndarray:
    """Lossless and 12-bit JPEG. ITK rescales and inverts what it reads, so it gets the pixels under a bare header."""
    import SimpleITK as sitk

    bare = Dataset()
    for tag in (*_LAYOUT_TAGS, "PixelData"):
        bare[tag] = dataset[tag]
    bare.PhotometricInterpretation = "MONOCHROME2" if bare.SamplesPerPixel == 1 else dataset.PhotometricInterpretation
    bare.SOPClassUID, bare.SOPInstanceUID = uid.SecondaryCaptureImageStorage, uid.generate_uid()
    bare.file_meta = FileMetaDataset()
    bare.file_meta.TransferSyntaxUID = dataset.file_meta.TransferSyntaxUID
    with tempfile.TemporaryDirectory() as folder:
        bare.save_as(path := Path(folder, "pixels.dcm"), enforce_file_format=True)
        return sitk.GetArrayFromImage(sitk.ReadImage(str(path), imageIO="GDCMImageIO"))[0]


def _display(stored: np.ndarray, header: Dataset) -> np.ndarray:
    """The brightness of (H, W) stored values, worked out once for each level and then looked up."""
    if stored.dtype.itemsize > 2:
        return _brightness(stored, header)
    codes = stored.astype(stored.dtype.newbyteorder("="), copy=False)
    low, high = int(codes.min()), int(codes.max())
    levels = np.arange(low, high + 1)
    if header.get("PixelPaddingValue") is not None and not header.get("WindowWidth"):
        levels = np.unique(codes)  # the unused levels between padding and image must not set the range
    table = np.zeros(2**16, np.float32)
    table[levels] = _brightness(levels, header)
    pixels = np.empty(codes.shape, np.float32)
    for rows in bands(len(codes)):
        table.take(codes[rows], out=pixels[rows], mode="wrap")
    return pixels


def _brightness(stored: np.ndarray, header: Dataset) -> np.ndarray:
    brightness = np.zeros(stored.shape, np.float32)
    shown = ~_is_padding(stored, header)
    if shown.any():
        rescaled = header.get("ModalityLUTSequence") or None not in map(
            header.get, ("RescaleSlope", "RescaleIntercept")
        )
        values = _values_of_interest(apply_modality_lut(stored[shown], header) if rescaled else stored[shown], header)
        # A MONOCHROME1 image's INVERSE shape states the same inversion, not a second one.
        inverted = header.PhotometricInterpretation == "MONOCHROME1" or header.get("PresentationLUTShape") == "INVERSE"
        brightness[shown] = 1 - values if inverted else values
    return brightness


def _is_padding(stored: np.ndarray, header: Dataset) -> np.ndarray:
    ends = [end for tag in ("PixelPaddingValue", "PixelPaddingRangeLimit") if isinstance(end := header.get(tag), int)]
    if header.get("PixelRepresentation"):  # scanners write a negative value as unsigned
        ends = [end - 2**16 if end >= 2**15 else end for end in ends]
    return (stored >= min(ends)) & (stored <= max(ends)) if ends else np.zeros(stored.shape, bool)


def _values_of_interest(values: np.ndarray, header: Dataset) -> np.ndarray:
    """0–1, by the first look-up table, else the first window, else the values' own range."""
    if not np.isfinite(values).all():
        raise UserError("some pixels are not numbers (NaN or infinite)")
    if tables := header.get("VOILUTSequence"):
        return _look_up(values, tables[0])
    centre, width = (np.ravel(header.get(tag))[0] for tag in ("WindowCenter", "WindowWidth"))
    if centre is None or width is None or width <= 0:
        return to_unit_range(values)
    function = header.get("VOILUTFunction")
    if function == "SIGMOID":
        return expit(4 * (values - centre) / width)  # C.11.2.1.3.1
    if function != "LINEAR_EXACT" and width > 1:
        centre, width = centre - 0.5, width - 1  # C.11.2.1.2.1
    return np.clip((values - centre) / width + 0.5, 0, 1)


def _look_up(values: np.ndarray, table: Dataset) -> np.ndarray:
    """A VOI table (C.11.2.1.1). pydicom's own function wraps around in tables of 8-bit entries."""
    count, first, bits = table.LUTDescriptor
    entries = table.LUTData
    if isinstance(entries, bytes):
        entries = np.frombuffer(entries, "<u2" if len(entries) >= 2 * (count or 2**16) else "u1")
    return np.minimum(np.take(entries, values.round().astype(np.int64) - first, mode="clip") / (2**bits - 1), 1)
