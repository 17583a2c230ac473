"""What a header and the pixels say about a case, without anything that names the patient."""

import hashlib
import math
import re
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.valuerep import DA

FACT_TAGS = (
    "SpecificCharacterSet",
    "Modality",
    "BodyPartExamined",
    "PatientAge",
    "PatientBirthDate",
    "StudyDate",
    "PatientSex",
    "ViewPosition",
    "ImageLaterality",
    "Laterality",
    "SliceThickness",
    "Manufacturer",
    "ManufacturerModelName",
    "PatientID",
    "IssuerOfPatientID",
    "InstitutionName",
)

_PLACEHOLDER = re.compile(
    r"[\W_0x]*|anon[a-z]{0,6}|removed|unknown|none|null|n/?a|de-?identified|(0001|1[89]00)0101", re.I
)
_UNITS_PER_YEAR = {"D": 365.25, "W": 52.18, "M": 12, "Y": 1, "": 1}  # SIIM-ACR writes years without a unit
_OLDEST = 120


def dicom_facts(header: Dataset) -> dict[str, Any]:
    """The facts that `header` gives. It needs to hold only `FACT_TAGS`."""
    sex = _text(header, "PatientSex").upper()
    facts = {
        "modality": _text(header, "Modality").upper(),
        "body_part": identifier(header, "BodyPartExamined").upper(),
        "age_years": _age(header),
        "sex": sex if sex in ("F", "M", "O") else None,
        "view": _text(header, "ViewPosition").upper(),
        "laterality": (_text(header, "ImageLaterality") or _text(header, "Laterality")).upper(),
        "slice_thickness_mm": _thickness(header),
        "device": f"{identifier(header, 'Manufacturer')} {identifier(header, 'ManufacturerModelName')}".strip(),
        "patient_key": _patient_key(header),
    }
    return {name: value for name, value in facts.items() if value not in (None, "")}


def fingerprint(values: np.ndarray) -> str:
    digest = hashlib.sha256(str(values.shape).encode())
    digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()


def identifier(header: Dataset, keyword: str) -> str:
    """A tag's text, or "" where anonymisation has left a placeholder."""
    text = _text(header, keyword)
    return "" if _PLACEHOLDER.fullmatch(text) else text


def _text(header: Dataset, keyword: str) -> str:
    try:
        return str(header.get(keyword) or "").strip()
    except ValueError:  # pydicom parses a value when it is first asked for
        return ""


def _age(header: Dataset) -> float | None:
    born, seen = identifier(header, "PatientBirthDate"), identifier(header, "StudyDate")
    if stated := re.fullmatch(r"(\d+)([DWMY]?)", _text(header, "PatientAge").upper()):
        years = int(stated[1]) / _UNITS_PER_YEAR[stated[2]]
    elif born and seen:
        try:
            years = (DA(seen) - DA(born)).days / _UNITS_PER_YEAR["D"]
        except ValueError:
            return None
    else:
        return None
    return round(years, 3) if 0 < years <= _OLDEST else None  # anonymisers write 000Y


def _thickness(header: Dataset) -> float | None:
    try:
        thickness = float(_text(header, "SliceThickness"))
    except ValueError:
        return None
    return thickness if 0 < thickness < math.inf else None


def _patient_key(header: Dataset) -> str | None:
    """An identifier alone is no key: every hospital has a patient 001."""
    patient, born = identifier(header, "PatientID"), identifier(header, "PatientBirthDate")
    issuer = identifier(header, "IssuerOfPatientID") or identifier(header, "InstitutionName")
    if not patient or not (issuer or born):
        return None
    return hashlib.sha256("\n".join([issuer.casefold(), patient, born]).encode()).hexdigest()
