"""Finding users' files, and writing ours so that none is ever seen half-written."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dcmm_monai.errors import UserError

_LITTER = {"__macosx", "thumbs.db", "desktop.ini"}


def is_litter(name: str) -> bool:
    """Whether a file or folder is one that operating systems leave among data."""
    return name.startswith((".", "~$")) or name.casefold() in _LITTER


def data_files(folder: Path) -> Iterator[Path]:
    """Every data file below `folder`, in a fixed order. Linked folders are followed, but not round in a circle."""
    above: dict[Path, set[Path]] = {}
    for parent, folders, names in os.walk(folder, followlinks=True):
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
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)


def check_unused(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and all(is_litter(path.name) for path in folder.iterdir())):
        raise UserError(f"{folder}: already exists and is not an empty folder. Choose another output folder.")


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """A hidden folder to fill, whose content becomes that of the absent or empty `folder` when the block succeeds."""
    check_unused(folder)
    if not folder.exists():
        with atomic(folder) as draft:
            draft.mkdir()
            yield draft
        return
    # A mount point or a working directory cannot be replaced, so the files move into it.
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
