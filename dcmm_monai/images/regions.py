"""The ways in which a lesion can be marked on an image."""

from dataclasses import dataclass

from dcmm_monai.images.memory import Source


@dataclass(frozen=True)
class MaskFile:
    """A mask, and the name or number of its `segment` where it has several."""

    path: Source
    segment: str = ""


@dataclass(frozen=True)
class Sphere:
    """A nodule as a radiologist measures it: a centre in DICOM patient coordinates (LPS) and a diameter, in mm.

    A point mark has no diameter.
    """

    centre: tuple[float, float, float]
    diameter: float | None = None


@dataclass(frozen=True)
class RunLengths:
    """A mask in SIIM-ACR's run-length code, one string for each lesion."""

    codes: tuple[str, ...]


@dataclass(frozen=True)
class Contours:
    """One LIDC radiologist's outline of a nodule, drawn on the stored pixels of a DICOM series.

    Each ring is its slice's z in mm, whether it encloses the nodule (or a hole), and a "column,row" line per point.
    """

    rings: tuple[tuple[float, bool, str], ...]


Region = MaskFile | Sphere | RunLengths | Contours
