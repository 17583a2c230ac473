"""Prepared samples on disk, one file for each case, so that they are made once."""

import hashlib
import inspect
import io
import json
import pickle
import uuid
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load, save

import dcmm_monai
from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.errors import Problems
from dcmm_monai.files import atomic, data_files
from dcmm_monai.images.regions import MaskFile
from dcmm_monai.images.volume_files import volume_files
from dcmm_monai.inputs import input_for
from dcmm_monai.task import Task
from dcmm_monai.transforms.pipelines import Preprocessing
from dcmm_monai.transforms.samples import SampleInfo, Samples, for_each_case

MEMORY_BUDGET = 800 * 2**20


class SampleCache:
    """An entry's name is a hash of the steps, their code, and the case's files and regions.

    Entries are written atomically and never change, so runs can share the folder. Each ends in its checksum, and
    one that is damaged is made again.
    """

    def __init__(self, folder: Path, preprocessing: Preprocessing, task: Task) -> None:
        self.preprocessing, self.input = preprocessing, input_for(preprocessing, task)
        package = Path(dcmm_monai.__file__).parent
        code = sorted(file for part in ("images", "transforms", "inputs") for file in package.glob(f"{part}/*.py"))
        self.folder = folder / name_for(recipe_of(preprocessing.fixed), *(file.read_bytes() for file in code))
        self.infos: dict[str, SampleInfo] = {}
        self._names: dict[str, str] = {}
        self._in_memory: dict[str, Samples] = {}
        self._bytes = 0

    def fill(self, cases: Sequence[Case], task: Task, problems: Problems) -> None:
        """Prepare what is missing, and note every case that cannot be prepared."""
        for case, info in for_each_case(cases, lambda case: self[case].info(), problems, "Preparing"):
            with problems.at(case.origin):
                self.input.check(case, info, task)
                self.infos[case.case_id] = info

    def __getitem__(self, case: Case) -> Samples:
        if case.case_id not in self._names:
            self._names[case.case_id] = name_for(
                repr((_stamps(case, self.input.marked), case.regions, self.input.name)).encode()
            )
        return self.entry(self._names[case.case_id], lambda: self.input.prepare(case, self.preprocessing))

    def entry(self, name: str, make: Callable[[], Samples]) -> Samples:
        if (samples := self._in_memory.get(name) or _read(self.folder / name)) is None:
            _write(self.folder / name, samples := make())
        if self._bytes < MEMORY_BUDGET and name not in self._in_memory:
            self._in_memory[name] = samples
            self._bytes += sum(getattr(value, "nbytes", 0) for value in vars(samples).values())
        return samples


def recipe_of(steps: Sequence[Any]) -> bytes:
    """What changes with the steps' settings and, for a user's own, with their code.

    Steps that cannot be pickled, such as a lambda, cannot be told apart, so what they give serves one run only.
    """
    try:
        own = [type(step) for step in steps if not type(step).__module__.startswith(("dcmm_monai.", "monai."))]
        files = sorted({file for kind in own for file in Path(inspect.getfile(kind)).parent.glob("*.py")})
        pickler = pickle.Pickler(recipe := io.BytesIO())
        pickler.fast = True  # or the bytes would depend on which equal objects happen to be one
        pickler.dump(steps)
        return recipe.getvalue() + b"".join(file.read_bytes() for file in files)
    except (AttributeError, OSError, TypeError, ValueError, pickle.PicklingError):
        return uuid.uuid4().bytes


def name_for(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:32]


def _write(entry: Path, samples: Samples) -> None:
    facts = np.frombuffer(json.dumps(samples.facts).encode(), np.uint8)
    content = save(
        {key: value.copy() for key, value in (vars(samples) | {"facts": facts}).items() if value is not None}
    )
    with atomic(entry) as draft:
        draft.write_bytes(content + zlib.crc32(content).to_bytes(4))


def _read(entry: Path) -> Samples | None:
    with suppress(FileNotFoundError):
        content = entry.read_bytes()
        if len(content) > 4 and zlib.crc32(memoryview(content)[:-4]).to_bytes(4) == content[-4:]:
            arrays: dict[str, Any] = {"thumbnail": None, "masks": None} | load(content[:-4])
            return Samples(**arrays | {"facts": json.loads(arrays["facts"].tobytes())})
    return None


def _stamps(case: Case, volume: bool) -> list[tuple[str, int, int, int]]:
    """What changes with any of the case's files, also with one that is replaced by an older one of equal size."""
    paths = [*case.image] if isinstance(case.image, tuple) else [*volume_files(case.image)] if volume else [case.image]
    paths += [each.path for each in case.regions if isinstance(each, MaskFile) and isinstance(each.path, Path)]
    stamps = []
    for path in paths:
        for file in data_files(path) if path.is_dir() else [path, *_data_beside(path)]:
            if file.exists():
                status = file.stat()
                stamps.append((str(file.absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return stamps


def _data_beside(header: Path) -> list[Path]:
    """Some formats keep their voxels in a second file."""
    suffixes = (".raw", ".zraw", ".raw.gz", ".img", ".img.gz") if header.suffix in (".mhd", ".nhdr", ".hdr") else ()
    return [header.with_suffix(suffix) for suffix in suffixes]
