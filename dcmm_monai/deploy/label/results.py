"""The latest results, kept so that a viewer can show them and open their case pages."""

import hmac
import secrets
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

KEPT = 20
GIVEN = ("foreground", "slicer_version", "covariates")  # what a request says of its case, beyond the images


@dataclass(frozen=True)
class Result:
    """A page takes longer than the answers, so it is made from `images` and `given` only when it is opened."""

    images: list[Path]
    stamp: object
    given: dict[str, Any]
    answers: dict[str, Any]
    upload: TemporaryDirectory | None


class RecentResults(dict[str, Result]):
    """By a key that cannot be guessed, and that is the same for the same marks on the same file."""

    def __init__(self) -> None:
        self.secret = secrets.token_bytes()

    def keep(self, result: Result) -> str:
        key = hmac.digest(self.secret, ascii((result.images, result.stamp, result.given)).encode(), "sha256")[:16].hex()
        self.pop(key, None)
        self[key] = result
        if len(self) > KEPT and (upload := self.pop(next(iter(self))).upload):
            upload.cleanup()
        return key


def given(request: dict[str, Any]) -> dict[str, Any]:
    return {key: request[key] for key in GIVEN if request.get(key)}


def stamp(path: Path) -> tuple[int, int] | None:
    """What changes when a file, or the list of a folder's files, does."""
    return ((stat := path.stat()).st_size, stat.st_mtime_ns) if path.exists() else None
