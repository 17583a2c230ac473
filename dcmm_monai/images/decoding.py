"""What every reader shares: telling a file's format from its content, and wording what goes wrong."""

import gzip
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

from dcmm_monai.errors import UserError

# As C++, ITK, torch, zlib, Pillow and the system word it. pydicom gives only the name of the plug-in that ran out.
_NO_MEMORY = re.compile(
    r"bad_alloc|bad allocation|MemoryAllocationError|(failed to|can't|cannot|unable to|could not) allocate"
    r"|(out of|not enough|insufficient) memory|Error -4 while|failed to map segment|^  (pillow|py\w+): $",
    re.IGNORECASE | re.MULTILINE,
)
_NIFTI_MARKS = ((344, (b"n+1\0", b"ni1\0"), "NIfTI-1"), (4, (b"n+2\0", b"ni2\0"), "NIfTI-2"))


@contextmanager
def memory_errors() -> Iterator[None]:
    """Running out of memory leaves the block as a `MemoryError`, whatever a library called it."""
    try:
        yield
    except (MemoryError, UserError):
        raise
    except Exception as error:
        cause: BaseException | None = error
        while cause is not None:
            if isinstance(cause, MemoryError) or _NO_MEMORY.search(getattr(cause, "strerror", None) or str(cause)):
                raise MemoryError(str(cause)) from error
            cause = cause.__cause__ or cause.__context__
        raise


@contextmanager
def reading(source: object, damaged: str = "") -> Iterator[None]:
    """Name the file in whatever goes wrong: on damaged files, decoders raise errors of every type.

    Args:
        damaged: words that take the place of the decoder's own, which can quote a header.
    """
    try:
        with memory_errors():
            yield
    except UserError as error:
        if str(error).startswith(str(source)):
            raise
        raise UserError(f"{source}: {error}") from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise UserError(f"{source}: cannot be opened ({error.strerror})") from error
    except MemoryError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        words = damaged or f"cannot be decoded; it may be damaged or cut short ({cause})"
        raise UserError(f"{source}: {words}") from error


@contextmanager
def unzipped(path: Path) -> Iterator[BinaryIO]:
    with path.open("rb") as file:
        yield cast(BinaryIO, gzip.GzipFile(fileobj=file)) if file.peek(2).startswith(b"\x1f\x8b") else file


def is_dicom(start: bytes) -> bool:
    """By a file's first 132 bytes. Without a preamble, they begin with one of the first tags of group 2 or 8."""
    return start[128:132] == b"DICM" or bool(re.match(b"[\x02\x08]\0[\0-\x20]\0([A-Z]{2}|.\0\0\0)", start, re.DOTALL))


def medical_format(path: Path) -> str | None:
    """DICOM, NIfTI-1 or NIfTI-2, whatever the file is called."""
    with unzipped(path) as file:
        start = file.read(348)
    if is_dicom(start):
        return "DICOM"
    return next((name for offset, marks, name in _NIFTI_MARKS if start.startswith(marks, offset)), None)
