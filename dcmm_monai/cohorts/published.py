"""Finding a publisher's files among others."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from dcmm_monai.errors import UserError, listed

_NAMED = 100


def published_table(files: Sequence[Path], names: Sequence[str]) -> Path | None:
    """The outermost table that has one of `names`, the earlier the better."""
    candidates = [file for file in files if file.name.casefold() in names]
    return min(candidates, key=lambda file: (len(file.parts), names.index(file.name.casefold())), default=None)


def by_key(files: Iterable[Path], key: Callable[[Path], str]) -> tuple[dict[str, Path], tuple[str, ...]]:
    """Each file once, and a note: some archives hold the whole set a second time, in a subfolder."""
    found: dict[str, Path] = {}
    repeats = 0
    for file in sorted(files, key=lambda file: len(file.parts)):
        if (first := found.setdefault(key(file), file)) != file:
            if first.stat().st_size != file.stat().st_size:
                raise UserError(f"{first} and {file} are different files for one image; keep one")
            repeats += 1
    return found, (f"{repeats} files are there twice and were read once.",) if repeats else ()


def passed_over(files: Iterable[Path], folder: Path | None = None, reason: str = "not images") -> tuple[str, ...]:
    """A note that counts and names files, if there are any: from `folder` down, or with their own folder."""
    names = [file.relative_to(folder or file.parents[1]).as_posix() for file in files]
    count = "1 file" if len(names) == 1 else f"{len(names):,} files"
    return (f"Passed over {count} ({reason}): {listed(names, _NAMED)}.",) if names else ()
