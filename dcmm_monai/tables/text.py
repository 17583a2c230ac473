"""Text, cells and headers as people save and type them."""

import math
import re
import unicodedata
from functools import lru_cache
from pathlib import Path

import charset_normalizer

from dcmm_monai.errors import UserError

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_MISSING = re.compile(
    r"|<?n[./]?a[.>]?|n[./]d\.?|nan|null|[-–—?.]+|unknown|missing|no (data|value|information)"
    r"|not[ _](available|applicable|known|recorded|reported|specified|stated|given|assessed)"
    r"|#[^\s\d]\S+[!?]|#n/?[abdv]|###+|err:\d+"  # Spreadsheets' errors, in any of their languages.
)
_GROUPED = re.compile(r"[-−+]?\d{1,3}([.,'’\s])\d{3}(\1\d{3})*((?!\1)[.,]\d+|\1\d{3})")  # 1,234 alone is a decimal.
_QUANTITY = re.compile(
    r"(?P<sign>[<>]=?|[≤≥]|over|under)? ?(?P<number>.+?) ?\+? ?(y|yrs?|years?)? ?(\+|(or|and) (older|over|above|more))?"
)


def read_text(path: Path) -> str:
    """The text in the first encoding that fits: by its statistics, a table in UTF-8 can look like another one."""
    fitting = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=math.inf)
    if not fitting:
        raise UserError(f"{path}: is not text in UTF-8, UTF-16 or Windows-1252; save it as 'CSV UTF-8'")
    text = str(min(fitting, key=lambda match: "utf_8" not in match.could_be_from_charset))
    return text.replace("\r\n", "\n").replace("\r", "\n")


def spelling(text: str) -> str:
    """A text without what typing varies: letter case, stray spaces, full-width forms and how accents are composed."""
    return " ".join(unicodedata.normalize("NFKC", text).split()).casefold()


@lru_cache(maxsize=4096)
def header_key(header: str) -> str:
    return re.sub(r"[ _\-]", "", spelling(header))


def is_missing(text: str) -> bool:
    return bool(_MISSING.fullmatch(" ".join(text.casefold().split())))


def as_number(text: str) -> float:
    """The number that a text spells, with a decimal point or comma; else NaN."""
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped[1], "")
    try:
        return float(text.replace(",", ".").replace("−", "-"))
    except ValueError:
        return math.nan


def as_quantity(text: str) -> float:
    """As `as_number`, and for 90+, >89, <1 or 045Y the nearest number that it can stand for."""
    if not (match := _QUANTITY.fullmatch(spelling(text))):
        return math.nan
    step = {">": 1e-9, "over": 1e-9, "<": -1e-9, "under": -1e-9}.get(match["sign"], 0)
    return as_number(match["number"]) + step
