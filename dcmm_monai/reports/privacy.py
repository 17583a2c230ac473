"""Keeping names, dates and UIDs off pages, which get passed around."""

import re

from dcmm_monai.cohorts.subgroups import identifying_header

__all__ = ["identifying", "identifying_header", "redacted"]

_UID = r"\d+(?:\.\d+){3,}|2\.25\.\d{10,}"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:r?uary|ch|il|e|y|ust|t|(?:t?em|o)ber)?\.?"
_DATE = (
    r"(?<!\d)(?:(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d(?:\d{4}|\d{6})?"
    r"|(?:19|20)\d\d[-/._]\d\d?[-/._]\d\d?|\d\d?[-/.]\d\d?[-/.](?:19|20)?\d\d"
    rf"|\d\d?\.?[- ]?{_MONTH}[- ]?(?:19|20)?\d\d|{_MONTH} \d\d?,? (?:19|20)\d\d)(?!\d)"
)
_PERSON = r"[^\W\d_]+(?:\^[^\W\d_]+)+"  # DICOM's Family^Given
_IDENTIFIER = re.compile(f"{_UID}|{_DATE}|{_PERSON}", re.IGNORECASE)


def identifying(text: str) -> bool:
    """Whether text holds a UID, a date or a DICOM name."""
    return bool(_IDENTIFIER.search(text))


def redacted(text: str) -> str:
    return _IDENTIFIER.sub("[…]", text)
