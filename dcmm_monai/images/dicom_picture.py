"""DICOM pictures, through the standard's grey-scale pipeline (PS3.3 C.11)."""

import tempfile
from pathlib import Path

import numpy as np
import pydicom
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.pixels import apply_color_lut, apply_modality_lut, get_decoder, pixel_array
from scipy.special import expit

from dcmm_monai.errors import UserError
from dcmm_monai.images.brightness import black_and_white, sampled, to_unit_range
from dcmm_monai.images.headers import frame_headers, numbers
from dcmm_monai.images.limits import check_size
from dcmm_monai.images.metadata import dicom_facts
from dcmm_monai.images.pixels import Picture, bands, valid_spacing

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
    header.update(frame_headers(header)[0])
    if header.PhotometricInterpretation == "PALETTE COLOR":
        stored = apply_color_lut(stored, header)
    if stored.shape[:2] != (header.Rows, header.Columns) or stored.shape[2:] not in ((), (3,), (4,)):
        raise UserError("holds more pixels than the one picture that its header describes")
    pixels = _display(stored, header)[None] if stored.ndim == 2 else to_unit_range(np.moveaxis(stored, -1, 0)[:3])
    spacing = next(filter(None, (valid_spacing(numbers(header, tag)) for tag in _SPACING_TAGS)), (1.0, 1.0))
    return Picture(pixels, spacing, dicom_facts(header))


def decode_pixels(dataset: Dataset) -> np.ndarray:
    """Stored values: (H, W), (H, W, 3) in RGB, or (frames, H, W)."""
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
    if (frames := int(dataset.get("NumberOfFrames") or 1)) > 1:
        bare.SOPClassUID, bare.NumberOfFrames = uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage, frames
    bare.file_meta = FileMetaDataset()
    bare.file_meta.TransferSyntaxUID = dataset.file_meta.TransferSyntaxUID
    with tempfile.TemporaryDirectory() as folder:
        bare.save_as(path := Path(folder, "pixels.dcm"), enforce_file_format=True)
        stored = sitk.GetArrayFromImage(sitk.ReadImage(str(path), imageIO="GDCMImageIO"))
    return stored if frames > 1 else stored[0]


def rescale(stored: np.ndarray, header: Dataset) -> np.ndarray:
    """Stored values in the modality's units (C.11.1)."""
    if (tables := header.get("ModalityLUTSequence")) and "LUTData" in tables[0]:
        return apply_modality_lut(stored, header)
    (slope,), (intercept,) = (
        numbers(header, "RescaleSlope")[:1] or (1,),
        numbers(header, "RescaleIntercept")[:1] or (0,),
    )
    return stored if (slope or 1, intercept) == (1, 0) else stored * np.float64(slope or 1) + intercept


def is_padding(stored: np.ndarray, header: Dataset) -> np.ndarray:
    ends = [end for tag in ("PixelPaddingValue", "PixelPaddingRangeLimit") if isinstance(end := header.get(tag), int)]
    ends = [_as_16_bits(end, signed=bool(header.get("PixelRepresentation"))) for end in ends]
    return (stored >= min(ends)) & (stored <= max(ends)) if ends else np.zeros(stored.shape, bool)


def _as_16_bits(value: int, signed: bool) -> int:
    """Files give these values the wrong sign's VR, or none."""
    return (value + 2**15) % 2**16 - 2**15 if signed else value % 2**16


def _display(stored: np.ndarray, header: Dataset) -> np.ndarray:
    """The brightness of (H, W) stored values, worked out once for each level and then looked up."""
    if stored.dtype.itemsize > 2:
        return _brightness(stored, stored, header)
    codes = stored.astype(stored.dtype.newbyteorder("="), copy=False)
    levels = np.arange(int(codes.min()), int(codes.max()) + 1)
    table = np.zeros(2**16, np.float32)
    table[levels] = _brightness(levels, codes, header)
    pixels = np.empty(codes.shape, np.float32)
    for rows in bands(len(codes)):
        table.take(codes[rows], out=pixels[rows], mode="wrap")
    return pixels


def _brightness(levels: np.ndarray, stored: np.ndarray, header: Dataset) -> np.ndarray:
    """0–1 for `levels` of the picture `stored`: by the first look-up table, else the first window, else its range."""
    if not np.isfinite(values := rescale(levels, header)).all():
        raise UserError("some pixels are not numbers (NaN or infinite)")
    centre, width = (next(iter(numbers(header, tag)), None) for tag in ("WindowCenter", "WindowWidth"))
    tables = [
        table for table in header.get("VOILUTSequence") or () if table.get("LUTDescriptor") and table.get("LUTData")
    ]
    if tables:
        shown = _look_up(values, tables[0], header)
    elif centre is not None and width is not None and width > 0:
        shown = _window(values, centre, width, header.get("VOILUTFunction"))
    elif (seen := (some := sampled(stored))[~is_padding(some, header)]).size:
        stated = 2**header.BitsStored - 1 if values is levels and header.get("BitsStored", 16) < 16 else 0
        shown = to_unit_range(values, black_and_white(rescale(seen, header), stated))
    else:
        shown = np.zeros(values.shape)
    # A MONOCHROME1 image's INVERSE shape states the same inversion, not a second one.
    inverted = header.PhotometricInterpretation == "MONOCHROME1" or header.get("PresentationLUTShape") == "INVERSE"
    return np.where(is_padding(levels, header), 0, 1 - shown if inverted else shown).astype(np.float32)


def _window(values: np.ndarray, centre: float, width: float, function: str | None) -> np.ndarray:
    if function == "SIGMOID":
        return expit(4 * (values - centre) / width)  # C.11.2.1.3.1
    if function != "LINEAR_EXACT" and width > 1:
        centre, width = centre - 0.5, width - 1  # C.11.2.1.2.1
    return np.clip((values - centre) / width + 0.5, 0, 1)


def _look_up(values: np.ndarray, table: Dataset, header: Dataset) -> np.ndarray:
    """A VOI table (C.11.2.1.1). pydicom's own function wraps around in tables of 8-bit entries."""
    count, first, bits = table.LUTDescriptor
    entries = table.LUTData
    if isinstance(entries, bytes):
        entries = np.frombuffer(entries, "<u2" if len(entries) >= 2 * (count % 2**16 or 2**16) else "u1")
    possible = np.array([0, 2**header.BitsStored - 1]) - header.PixelRepresentation * 2 ** (header.BitsStored - 1)
    first = _as_16_bits(first, signed=bool(rescale(possible, header).min() < 0) or -(2**14) < first < 0)
    needed = int(np.max(entries)).bit_length()  # some tables state 16 bits and fill 12, or the other way round
    white = 2 ** (bits if bits - 2 < needed <= bits else needed or 1) - 1
    return np.take(entries, values.round().astype(np.int64) - first, mode="clip") / white
