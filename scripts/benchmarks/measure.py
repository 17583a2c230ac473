"""Clocks, memory, and the rows that they fill."""

import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, TypeVar


@dataclass(frozen=True)
class Options:
    """`training` are keys of `train.json` for us and the baseline alike, and `changes` for us alone."""

    data: Path
    runs: Path
    scratch: Path
    previous: Path | None
    cases: int | None
    bundles: dict[str, Path | None]
    training: dict[str, Any]
    changes: dict[str, Any]


class Line(NamedTuple):
    """A row of the table. `ratio` is our time as a multiple of the baseline's."""

    what: str
    ours: object
    baseline: object = ""
    ratio: float | None = None


T = TypeVar("T")
_GB = 2**30 if sys.platform == "darwin" else 2**20  # ru_maxrss is in bytes there, and in KiB on Linux
# A process's peak memory starts from its parent's, so commands get a small parent, which prints their peak.
_LAUNCHER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
print("", resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


def in_own_process(work: Callable[..., T], *arguments: object) -> T:
    """Which keeps peak memories, and settings of the allocator, apart."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def run_row(name: str, function: str, options: Options) -> None:
    """Only the table goes to standard output."""
    module, _, own = function.partition(".")
    row, table = getattr(import_module(f"scripts.benchmarks.{module}"), own), sys.stdout
    os.chdir(tempfile.mkdtemp(dir=options.scratch))
    with redirect_stdout(sys.stderr):
        for what, ours, baseline, ratio in row(options):
            print(f"| `{name}`: {what} | {ours} | {baseline} | {f'{ratio:.2f}' if ratio else ''} |", file=table)
            table.flush()


def peak() -> str:
    import torch

    gpu = f", {torch.cuda.max_memory_allocated() / 2**30:.1f} GB on the GPU" if torch.cuda.is_initialized() else ""
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _GB:.1f} GB{gpu}"


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The mean time of `repeats` calls, the device's queue included."""
    import torch

    wait = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    wait()
    return (time.perf_counter() - start) / repeats


def medians(*works: Callable[[], object], rounds: int = 5, repeats: int = 1, warm_ups: int = 1) -> list[float]:
    """Each work's median time after the warm-up. They take turns, so that a drift in speed hits all alike."""
    times = [[seconds(work, repeats) for work in works] for _ in range(warm_ups + rounds)]
    return [statistics.median(own) for own in zip(*times[warm_ups:], strict=True)]


@dataclass
class Command:
    """A finished Python process."""

    seconds: float
    gigabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gigabytes:.1f} GB"


def python(*arguments: object, program: Path | None = None) -> Command:
    """Run this Python, or another `program`."""
    start, words = time.perf_counter(), [str(program or sys.executable), *map(str, arguments)]
    done = subprocess.run(
        [sys.executable, "-S", "-c", _LAUNCHER, *words], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    printed = done.stdout.decode(errors="replace")
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)} failed:\n{printed[-3000:]}")
    return Command(time.perf_counter() - start, int(printed.split()[-1]) / _GB)


def beside_previous(what: str, command: Callable[[Path | None], Command], options: Options) -> Line:
    """`command` of our Python, which is None, and then of the previous release's."""
    ours = command(None)
    if options.previous is None:
        return Line(what, ours, "needs --previous")
    theirs = command(options.previous)
    return Line(what, ours, f"the previous release: {theirs}", ours.seconds / theirs.seconds)
