"""Clocks, memory and the yardsticks."""

import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import timm
import torch


@dataclass(frozen=True)
class Options:
    data: Path
    run: Path
    scratch: Path
    device: str
    compile: bool


T = TypeVar("T")
Row = Callable[[Options], Iterator[str]]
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


def run_row(row: Row, options: Options) -> None:
    os.chdir(tempfile.mkdtemp(dir=options.scratch))
    for line in row(options):
        print(f"  {line}", flush=True)


def peak() -> str:
    gpu = f", {torch.cuda.max_memory_allocated() / 2**30:.1f} GB on the GPU" if torch.cuda.is_initialized() else ""
    return f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _GB:.1f} GB{gpu}"


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The mean time of `repeats` calls, the device's queue included."""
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
    """A finished Python process. `marks` are the seconds at which each watched text first appeared."""

    seconds: float
    gigabytes: float
    marks: dict[str, float]

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, peak {self.gigabytes:.1f} GB"


def python(*arguments: object, watch: tuple[str, ...] = ()) -> Command:
    start, printed = time.perf_counter(), []
    marks: dict[str, float] = {}
    words = [sys.executable, "-u", *map(str, arguments)]
    process = subprocess.Popen(
        [sys.executable, "-S", "-c", _LAUNCHER, *words], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    while process.stdout and (chunk := os.read(process.stdout.fileno(), 2**16).decode(errors="replace")):
        printed.append(chunk)
        marks |= {text: time.perf_counter() - start for text in watch if text in chunk and text not in marks}
    if process.wait():
        raise RuntimeError(f"{' '.join(words)} failed:\n{''.join(printed)[-3000:]}")
    return Command(time.perf_counter() - start, int("".join(printed).split()[-1]) / _GB, marks)


def yardstick(size: str, batch: int, device: str) -> float:
    """Images a second of a plain timm ViT's float32 eager training step with AdamW, at 224 px."""
    return in_own_process(_yardstick, size, batch, device)


def _yardstick(size: str, batch: int, device: str) -> float:
    model = timm.create_model(f"vit_{size}_patch16_224", num_classes=2).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    images, labels = torch.rand(batch, 3, 224, 224, device=device), torch.zeros(batch, dtype=torch.long, device=device)

    def step() -> None:
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    return batch / medians(step, warm_ups=2)[0]
