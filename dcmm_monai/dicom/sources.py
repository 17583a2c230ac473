"""The DICOM images that a result comes from, with only the attributes that a result needs, and only valid ones."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pydicom
from pydicom import Dataset, uid
from pydicom.config import RAISE, disable_value_validation
from pydicom.datadict import dictionary_VR
from pydicom.valuerep import validate_value

from dcmm_monai.errors import UserError
from dcmm_monai.explain import Explanation

IDENTITY = (  # type 2: present in every result, and empty where the source does not say
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName"),
)
OPTIONAL_IDENTITY = ("IssuerOfPatientID", "PatientAge", "StudyDescription")
SIDES = {"L": "left", "R": "right"}
_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")
_IMAGE = (
    *("Modality", "Laterality", "ImageLaterality", "ViewPosition", "BurnedInAnnotation"),
    *("LossyImageCompression", "LossyImageCompressionRatio", "LossyImageCompressionMethod"),
    *("Rows", "Columns", "NumberOfFrames", "PixelSpacing", "SliceThickness"),
    *("FrameOfReferenceUID", "PositionReferenceIndicator", "ImagePositionPatient", "ImageOrientationPatient"),
    *("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"),
)
_LOSSY = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
_LOSSY_UNLESS_DENIED = (uid.JPEGLSNearLossless, uid.JPEG2000, uid.JPEG2000MC, uid.HTJ2K)
_ALLOWED = {"PatientSex": ("F", "M", "O"), "Laterality": tuple(SIDES), "ImageLaterality": tuple(SIDES)}


@dataclass(frozen=True)
class Subject:
    """The case with this `number` in a study's results, and the headers of its `source_images`."""

    number: int
    why: Explanation
    images: list[Dataset]

    @property
    def title(self) -> str:
        views = [(SIDES.get(laterality(image)), image.get("ViewPosition")) for image in self.images]
        names = [] if self.why.lesion else [" ".join(map(str, filter(None, view))) for view in views]
        detail = f" ({', '.join(name or 'view not stated' for name in names)})" * any(names)
        noun = "mark" if self.why.lesion and not self.why.has_result else self.why.task.case_noun
        return f"{noun.capitalize()} {self.number}{detail}"

    @cached_property
    def about_each_target(self) -> list[Explanation]:
        """Empty without a result."""
        why = self.why
        return [why if x == why.label else why.about(x.name) for x in why.task.targets if why.has_result]


def source_images(why: Explanation) -> list[Dataset]:
    """The pictures' files, or the slices of a nodule's outline (without one, of its marking) from foot to head."""
    if (lesion := why.lesion) is None:
        return [_header(path) for path in why.case.files]
    volume = lesion.volume
    if not volume.files:
        return [_header(path) for path in volume.dicom or (volume.source,)]
    if lesion.outline is None:
        return [_header(volume.files[index]) for index in lesion.slices]
    return [_header(path) for path in volume.files[lesion.outline.start[0] :][: len(lesion.outline.mask)]]


def laterality(image: Dataset) -> str:
    return image.get("ImageLaterality") or image.get("Laterality") or ""


def nameless(image: Dataset) -> Dataset:
    """What highdicom gets. It needs these attributes, and would write names that it finds odd into the log."""
    blank = Dataset()
    blank.update(dict(image.items()))
    for keyword in IDENTITY:
        blank.add_new(keyword, dictionary_VR(keyword), None)
    return blank


def placed(image: Dataset) -> Dataset:
    """`nameless`, with the frame of reference without which highdicom reads no geometry."""
    frame = image.get("FrameOfReferenceUID") or uid.generate_uid(entropy_srcs=[image.SeriesInstanceUID])
    (copy := nameless(image)).add_new("FrameOfReferenceUID", "UI", frame)
    return copy


def with_lossiness(result: Dataset, sources: list[Dataset]) -> Dataset:
    """An image that derives from a lossy one says so too (PS3.3 C.7.6.1.1.5)."""
    lossy = next((source for source in sources if source.get("LossyImageCompression") == "01"), None)
    result.LossyImageCompression = "00" if lossy is None else "01"
    for keyword in ("LossyImageCompressionRatio", "LossyImageCompressionMethod"):
        if lossy is not None and lossy.get(keyword):
            result.add(lossy[keyword])
    return result


def _header(path: Path) -> Dataset:
    wanted = [*IDENTITY, *OPTIONAL_IDENTITY, *_UIDS, *_IMAGE]
    with disable_value_validation():  # its warnings quote the values
        try:
            header: Dataset = pydicom.dcmread(path, stop_before_pixels=True, force=True, specific_tags=wanted)
            header.decode()
        except Exception:  # what is not DICOM fails in any way, or gives nothing
            header = Dataset()
    if missing := [keyword for keyword in _UIDS if not header.get(keyword)]:
        cause = "is not DICOM" if len(missing) == len(_UIDS) else f"has no {' or '.join(missing)}"
        raise UserError(f"{path}: {cause}, so there is no study that DICOM results could belong to")
    for element in list(header):
        if not _valid(element):
            del header[element.tag]
    syntax, stated = header.file_meta.get("TransferSyntaxUID"), header.get("LossyImageCompression")
    if syntax in _LOSSY or (syntax in _LOSSY_UNLESS_DENIED and stated != "00"):
        header.LossyImageCompression = "01"
    return header


def _valid(element: pydicom.DataElement) -> bool:
    """Anonymisers leave dates such as 00000000 and sexes such as U. Names and identifiers stay as they are."""
    if element.keyword in _ALLOWED:
        return element.value in _ALLOWED[element.keyword]
    try:
        if element.VR in ("AS", "DA", "TM"):
            validate_value(element.VR, str(element.value), RAISE)
    except ValueError:
        return False
    return True
