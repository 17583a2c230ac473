"""Finding users' files, and writing ours so that none is ever seen half-written."""

import errno
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from dcmm_monai.errors import UserError

_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "lost+found", "system volume information", "$recycle.bin"}
_CLAIMED: ContextVar[tuple[Path, ...]] = ContextVar("claimed", default=())


def is_litter(name: str) -> bool:
    """Whether a file or folder is one that operating systems leave among data."""
    return name.startswith((".", "~$")) or name.casefold() in _LITTER


def data_files(folder: Path) -> Iterator[Path]:
    """Every data file below `folder`, in a fixed order. Linked folders are followed, but not round in a circle."""

    def refuse(error: OSError) -> None:
        if isinstance(error, PermissionError):
            raise UserError(
                f"{error.filename}: you have no permission to read this folder, whose files would be missed"
            )

    above: dict[Path, set[Path]] = {}
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(parent)
        above[here] = {here.resolve(), *above.get(here.parent, ())}
        folders[:] = sorted(f for f in folders if not is_litter(f) and (here / f).resolve() not in above[here])
        yield from (here / name for name in sorted(names) if not is_litter(name))


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A hidden path at which to make a file or folder, which becomes `path` when the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield draft
        draft.replace(path)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):  # A failed write names no file.
            error.filename = error.filename or str(path)
        raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        with suppress(OSError):
            draft.unlink()


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Hold an output folder against other processes and threads. Look at what it holds only inside the block.

    A folder that is made here is removed again if it stays empty. A killed process holds nothing.
    """
    if folder.resolve() in _CLAIMED.get():
        yield
        return
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder}: is a file, not a folder")
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path := folder / ".dcmm-monai.lock").acquire(timeout=0).lock
    except Timeout:
        raise UserError(f"{folder}: another process is writing into it. Choose another output folder.") from None
    token = _CLAIMED.set((*_CLAIMED.get(), folder.resolve()))
    try:
        yield
    finally:
        _CLAIMED.reset(token)
        with suppress(OSError):  # While it is held, so that nobody else holds it. Windows removes it on release.
            path.unlink()
        lock.release()
        with suppress(OSError):
            for empty in made:
                empty.rmdir()


def check_unused(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and all(is_litter(path.name) for path in folder.iterdir())):
        raise UserError(f"{folder}: already exists and is not an empty folder. Choose another output folder.")


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """A hidden folder to fill, whose content becomes that of the absent or empty `folder` when the block succeeds."""
    check_unused(folder)
    if not folder.exists():
        try:
            with atomic(folder) as draft:
                draft.mkdir()
                yield draft
        except OSError as error:  # A folder is never renamed over one that has been filled or claimed meanwhile.
            if error.filename2 != str(folder) or not folder.exists():
                raise
            raise UserError(f"{folder}: another process has written into it. Choose another output folder.") from None
        return
    # A mount point or a working directory cannot be replaced, so the files move into it.
    with claimed(folder):
        check_unused(folder)
        draft = folder / f".draft-{uuid.uuid4().hex[:8]}"
        draft.mkdir()
        try:
            yield draft
            check_unused(folder)
            for path in list(draft.iterdir()):
                path.rename(folder / path.name)
        finally:
            shutil.rmtree(draft)


def copy_files(source: Path, target: Path) -> None:
    """A file or a folder, if it is there. Permissions stay behind, as an installed package may be read-only."""
    for file in [source] if source.is_file() else data_files(source):
        if "__pycache__" not in (relative := file.relative_to(source)).parts:
            (target / relative).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target / relative)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"{path}: cannot be read as JSON ({error})") from error
