"""Reading DICOM headers: a few attributes from each of very many files, numbers, and the attributes of frames."""

import io
import math
from contextlib import suppress
from typing import BinaryIO

from pydicom import Dataset, uid
from pydicom.datadict import keyword_dict
from pydicom.filereader import data_element_generator, read_partial
from pydicom.multival import MultiValue

_KEYWORDS = {
    keyword_dict[keyword]: keyword
    for keyword in (
        *("MediaStorageSOPClassUID", "TransferSyntaxUID", "ImageType", "Modality", "SliceThickness"),
        *("StudyInstanceUID", "SeriesInstanceUID", "InstanceNumber", "ImagePositionPatient", "ImageOrientationPatient"),
        *("NumberOfFrames", "Rows", "Columns", "PixelSpacing", "AcquisitionNumber", "BitsAllocated"),
    )
}
_TAGS, _LAST_TAG = list(_KEYWORDS), max(_KEYWORDS)
_BINARY = ("Rows", "Columns", "BitsAllocated")
_USUAL_LENGTH = 2**14
_UNUSUAL_SYNTAXES = (uid.ExplicitVRBigEndian, uid.DeflatedExplicitVRLittleEndian)
_FRAME_GROUPS = (
    *("PixelMeasuresSequence", "PlaneOrientationSequence", "PlanePositionSequence", "FrameContentSequence"),
    *("PixelValueTransformationSequence", "FrameVOILUTSequence", "SegmentIdentificationSequence"),
    *("CTImageFrameTypeSequence", "UnassignedSharedConvertedAttributesSequence"),
    "UnassignedPerFrameConvertedAttributesSequence",
)


def parse_numbers(text: str) -> tuple[float, ...]:
    """The numbers of a decimal string, which some programs write with decimal commas. () unless all are finite."""
    found = tuple(float(part) for part in text.replace(",", ".").split("\\") if part.strip())
    return found if math.isfinite(sum(found)) else ()


def numbers(header: Dataset, keyword: str) -> tuple[float, ...]:
    """The values of a decimal or integer string; () where there are none."""
    value = getattr(header.get_item(keyword), "value", None)
    if isinstance(value, bytes):
        return parse_numbers(_text(value))
    parts = value if isinstance(value, MultiValue) else [value]
    return parse_numbers("\\".join(str(part) for part in parts if part is not None))


def frame_headers(header: Dataset) -> list[Dataset]:
    """For each frame of an enhanced file, what its own and the shared functional groups say, as one flat header."""
    frames = []
    for own in header.get("PerFrameFunctionalGroupsSequence") or [Dataset()]:
        frames.append(frame := Dataset())
        for groups in (*(header.get("SharedFunctionalGroupsSequence") or ()), own):
            for item in (item for name in _FRAME_GROUPS for item in (groups.get(name) or ())[:1]):
                frame.update({tag: item.get_item(tag) for tag in item.keys() if not tag.is_private})  # noqa: SIM118
    return frames


def header_texts(file: BinaryIO) -> dict[str, str]:
    """By keyword, the attributes that say which series a file is part of, and where."""
    return _usual_header(file) or _any_header(file)


def _usual_header(file: BinaryIO) -> dict[str, str] | None:
    """A well-formed image's, without the `Dataset`s on which pydicom spends three quarters of its time."""
    file.seek(0)
    start = io.BytesIO(file.read(_USUAL_LENGTH))
    if start.read(132)[128:] != b"DICM":
        return None
    with suppress(Exception):  # whatever is wrong, `_any_header` will meet it too
        meta = data_element_generator(start, False, True, lambda tag, *_: tag >> 16 != 2, specific_tags=_TAGS)
        texts = {_KEYWORDS[int(element.tag)]: _text(element.value) for element in meta}
        if (syntax := texts["TransferSyntaxUID"]) in _UNUSUAL_SYNTAXES:
            return None
        for element in data_element_generator(start, syntax == uid.ImplicitVRLittleEndian, True, specific_tags=_TAGS):
            if keyword := _KEYWORDS.get(int(element.tag)):
                value = element.value or b""
                texts[keyword] = str(int.from_bytes(value, "little")) if keyword in _BINARY else _text(value)
                if keyword == _KEYWORDS[_LAST_TAG]:
                    return texts
    return None


def _any_header(file: BinaryIO) -> dict[str, str]:
    file.seek(0)
    header = read_partial(file, lambda tag, *_: int(tag) > _LAST_TAG, force=True, specific_tags=[*_TAGS])
    texts = {keyword: str(header.file_meta[tag].value) for tag, keyword in _KEYWORDS.items() if tag in header.file_meta}
    for tag, keyword in _KEYWORDS.items():
        if (element := header.get_item(tag, keep_deferred=True)) is not None:
            texts[keyword] = str(header[tag].value or 0) if keyword in _BINARY else _text(element.value)
    return texts


def _text(stored: bytes | None) -> str:
    return (stored or b"").decode("latin-1").strip(" \0")
