"""Problems that the user can mend."""

import errno
import re
import signal
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

_SHOWN_KINDS, _SHOWN_EACH = 20, 10
_PARTICULARS = re.compile(r"'[^']*'|\"[^\"]*\"|(?<!\S)\S*[\d./\\]\S*")
_NO_MEMORY = re.compile(r"out of memory|(can't|cannot|failed to|unable to) allocate|not enough memory|bad_alloc", re.I)
_DISK_FAULTS = {
    errno.ENOSPC: "the disk is full. Free some space, or choose a folder on another disk.",
    errno.EDQUOT: "your share of the disk is used up. Free some space, or choose a folder on another disk.",
    errno.EROFS: "lies on a read-only disk. Choose a folder that you can write to.",
}


class UserError(Exception):
    """A problem that the user can mend. It is shown as a message, without a traceback."""


class Problems:
    """Collects mendable problems, so that the user learns of all of them at once.

    `messages` holds every one. As text, it shows the first few of each kind and counts the others.
    """

    def __init__(self) -> None:
        self.messages: list[str] = []

    def add(self, where: str, cause: str) -> None:
        self.messages.append(f"{where}: {cause}" if where and not cause.startswith(where) else cause)

    @contextmanager
    def at(self, where: str) -> Iterator[None]:
        """Note a `UserError` of the block under `where`, and go on."""
        try:
            yield
        except Exception as error:
            if (cause := user_error_behind(error)) is None or machine_fault(error):
                raise
            self.add(where, str(cause))

    def raise_if_any(self) -> None:
        if self.messages:
            raise UserError(str(self))

    def __str__(self) -> str:
        kinds = defaultdict(list)
        for message in self.messages:
            kinds[_PARTICULARS.sub("", message.split(": ", 1)[-1])].append(message)
        lines, others = [], len(self.messages)
        for kind in list(kinds.values())[:_SHOWN_KINDS]:
            lines += kind[:_SHOWN_EACH]
            lines += [f"... and {len(kind) - _SHOWN_EACH:,} more of this kind"] if len(kind) > _SHOWN_EACH else []
            others -= len(kind)
        heading = [f"{len(self.messages):,} problems:"] if len(self.messages) > 1 else []
        return "\n  ".join([*heading, *lines, *([f"... and {others:,} others"] if others else [])])


def listed(names: Sequence[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def first_line(error: BaseException) -> str:
    """A library's reason, short enough to stand in our message."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def user_error_behind(error: BaseException | None) -> UserError | None:
    """Our error in a chain of causes: MONAI wraps what components and transforms raise."""
    while error is not None and not isinstance(error, UserError):
        error = error.__cause__
    return error


def machine_fault(error: BaseException | None) -> str | None:
    """In words, a lack of memory or disk in a chain of causes, whatever was blamed for it on the way up."""
    while error is not None:
        code = getattr(error, "errno", None)
        # torch and ITK raise RuntimeError, and only its text says why.
        allocating = isinstance(error, RuntimeError) and _NO_MEMORY.search(str(error))
        if isinstance(error, MemoryError) or code == errno.ENOMEM or allocating:
            device = "The GPU" if "CUDA" in str(error) else "This computer"
            return f"{device} ran out of memory. Close other programs, or lower batch_size, image_size or --jobs."
        if isinstance(error, OSError) and code in _DISK_FAULTS:
            return _at_path(error, _DISK_FAULTS[code])
        error = error.__cause__
    return None


def _at_path(error: OSError, cause: str) -> str:
    """Named by the path that the user gave, and not by that of a draft or lock of ours."""
    path = re.sub(r"\.draft-[0-9a-f]{8}(-|[/\\]|$)|\.dcmm-monai\.lock$", "", str(error.filename or "")).rstrip("/\\")
    return f"{path}: {cause}" if path else cause


def _mendable(error: BaseException) -> str | None:
    if cause := machine_fault(error) or user_error_behind(error):
        return str(cause)
    if isinstance(error, PermissionError):
        return _at_path(error, "you have no permission to use it. Change its permissions, or choose another folder.")
    if isinstance(error, OSError):
        return _at_path(error, error.strerror or str(error))
    return None


@contextmanager
def interruptible() -> Iterator[None]:
    """In the block, a scheduler's SIGTERM acts as Ctrl-C, so that what is open gets closed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


@contextmanager
def reported() -> Iterator[None]:
    """At a program's top: what the user can mend ends it with a message and no traceback."""
    try:
        yield
    except KeyboardInterrupt:
        print("\nInterrupted.", file=sys.stderr)
        raise SystemExit(130) from None
    except Exception as error:
        if (cause := _mendable(error)) is None:
            raise
        print(f"\nError: {cause}", file=sys.stderr)
        raise SystemExit(2) from None
