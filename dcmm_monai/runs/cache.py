"""Prepared samples on disk, one file for each case, so that they are made once."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

import dcmm_monai
from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.errors import Problems
from dcmm_monai.files import atomic, data_files
from dcmm_monai.images.regions import MaskFile
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.task import Task
from dcmm_monai.transforms.samples import Layout, Samples, check_modality, for_each_case, prepare

MEMORY_BUDGET = 800 * 2**20


class SampleCache:
    """An entry's name is a hash of the settings, the preprocessing code, and the case's files and regions.

    Entries are written atomically and never change, so runs can share the folder.
    """

    def __init__(self, folder: Path, bundle: Bundle) -> None:
        self.preprocessing = bundle.build("preprocessing")
        package = Path(dcmm_monai.__file__).parent
        code = [*package.glob("images/*.py"), *package.glob("transforms/*.py"), *bundle.root.glob("scripts/**/*.py")]
        recipe = json.dumps(bundle.resolved("preprocessing"), sort_keys=True).encode()
        self.folder = folder / _hash(recipe + b"".join(file.read_bytes() for file in sorted(code)))
        self.layouts: dict[str, Layout] = {}
        self._entries: dict[str, Path] = {}
        self._in_memory: dict[str, Samples] = {}
        self._bytes = 0

    def fill(self, cases: Sequence[Case], task: Task, problems: Problems) -> None:
        """Prepare what is missing, and note every case that cannot be prepared."""
        for case, layout in for_each_case(cases, self._entry, problems, "Preparing"):
            with problems.at(case.origin):
                check_modality(case, layout, task)
                self.layouts[case.case_id] = layout

    def __getitem__(self, case: Case) -> Samples:
        samples = self._in_memory.get(case.case_id)
        if samples is None:
            samples = Samples(**_read(self._entries[case.case_id], Samples))
            if self._bytes < MEMORY_BUDGET:
                self._in_memory[case.case_id] = samples
                self._bytes += samples.images.nbytes + (0 if samples.masks is None else samples.masks.nbytes)
        return samples

    def _entry(self, case: Case) -> Layout:
        name = _hash(repr((_stamps(case), case.regions)).encode())
        entry = self._entries[case.case_id] = self.folder / f"{name}.safetensors"
        try:
            return Layout(**_read(entry, Layout))
        except (FileNotFoundError, SafetensorError):
            samples = prepare(case, self.preprocessing)
        arrays = {key: value.copy() for key, value in vars(samples).items() if key != "facts" and value is not None}
        with atomic(entry) as draft:
            draft.write_bytes(save(arrays, {"facts": json.dumps(samples.facts)}))
        return samples.layout()


def _read(entry: Path, kind: type[Layout]) -> dict[str, Any]:
    with safe_open(entry, "numpy") as file:
        stored = file.keys()
        arrays = {field.name: file.get_tensor(field.name) if field.name in stored else None for field in fields(kind)}
        return arrays | {"facts": json.loads(file.metadata()["facts"])}


def _stamps(case: Case) -> list[tuple[str, int, int, int]]:
    """What changes with any of the case's files, also with one that is replaced by an older one of equal size."""
    paths = [*case.image] if isinstance(case.image, tuple) else [case.image]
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


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
