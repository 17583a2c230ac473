"""Small and large inputs, and runs to give them to."""

import itertools
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pydicom
import SimpleITK as sitk

from dcmm_monai.runs.bundle import Bundle
from scripts.benchmarks.measure import Command, Options, python

FOLDERS = (Path(f"out-{number}") for number in itertools.count())
# So small that what is timed is everything but the network.
NO_NETWORK = {"pretrained": "random", "network_def#dim": 16, "network_def#depth": 1, "network_def#num_heads": 1}
ONE_STEP: dict[str, object] = {"epochs": 1, "sampler#max_samples": 32, "sampler#min_samples": 0}
_SHIPPED = "from importlib.resources import files; print(files('dcmm_monai.bundles'))"


def train(name: str, options: Options, overrides: Mapping[str, object], program: Path | None = None) -> Command:
    """As users start it, by this release or by the one of the Python `program`."""
    shipped = subprocess.check_output([program or sys.executable, "-c", _SHIPPED], text=True).strip()
    settings = {"config_file": Path(shipped, name, "configs", "train.json"), "output_dir": next(FOLDERS)}
    settings |= {"cache_dir": next(FOLDERS), "tracking_uri": f"sqlite:///{next(FOLDERS)}.db"}  # type: ignore[dict-item]
    chosen = {**settings, **options.training, **({} if program else options.changes), **overrides}
    words = [word for key, value in chosen.items() for word in (f"--{key}", value)]
    return python("-m", "monai.bundle", "run", *words, program=program)


def run_of(name: str, options: Options, program: Path | None = None) -> Path:
    """The one in `--runs`. Else the default network after one step on generated cases: weights do not change times."""
    if not (run := options.runs / ("previous-" * bool(program) + name)).exists():
        brief = ONE_STEP | {"pretrained": "random", "score_test": False, "dataset_dir": generated(name)}
        train(name, options, brief | {"output_dir": run} | ({} if program else {"map_cases": 0}), program)
    return run


def generated(name: str) -> Path:
    if not (folder := Path(f"{name}-data").absolute()).exists():
        folder.mkdir()
        (bundle := Bundle.open(name)).build("cohort").write_demo(folder, bundle.task)
    return folder


def some(table: pd.DataFrame, count: int | None) -> tuple[Path, int]:
    """A file of at most `count` of the table's cases, and how many those are."""
    ids = table.get("nodule_id", table["image"])
    chosen = (every := ids.drop_duplicates()).sample(min(count or len(every), len(every)), random_state=0)
    table[ids.isin(chosen)].to_csv(file := Path(f"{next(FOLDERS)}.csv").absolute(), index=False)
    return file, len(chosen)


def nodule_table(options: Options) -> pd.DataFrame:
    table = pd.read_csv((folder := options.data / "lidc-nodules") / "annotations.csv")
    return table.assign(**{name: f"{folder}/" + table[name] for name in ("image", "mask")})


def picture_table(options: Options) -> pd.DataFrame:
    bundle = Bundle.open("chestxray_dcmm")
    found = bundle.build("cohort").read(options.data / "chest_xray", bundle.task).cases
    rows = [(str(case.image), case.patient_id, case.image.parent.name) for case in found]
    return pd.DataFrame(rows, columns=["image", "patient_id", "label"])


def long_volume(source: str, target: str) -> str:
    """A mask padded with nothing, or a CT with copies of itself."""
    image = sitk.ReadImage(source)
    small = sitk.GetArrayFromImage(image)
    margins = [(0, side - own) for side, own in zip((600, 512, 512), small.shape, strict=True)]
    large = sitk.GetImageFromArray(np.pad(small, margins, "wrap") if small.min() else np.pad(small, margins))
    large.SetOrigin(image.GetOrigin())
    large.SetSpacing(image.GetSpacing())
    large.SetDirection(image.GetDirection())
    sitk.WriteImage(large, target)
    return target


def long_series(source: Path, repeats: int) -> Path:
    (folder := next(FOLDERS)).mkdir()
    files = list(source.rglob("*.dcm"))
    for path, repeat in itertools.product(files, range(repeats)):
        file = pydicom.dcmread(path)
        file.ImagePositionPatient[2] += repeat * len(files) * file.SliceThickness
        file.SOPInstanceUID = pydicom.uid.generate_uid()
        file.save_as(folder / f"{repeat}-{path.name}")
    return folder
