"""Small and large inputs, and runs to give them to."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pydicom
import SimpleITK as sitk

from dcmm_monai.runs.bundle import Bundle
from scripts.benchmarks.measure import Options
from scripts.benchmarks.training import ONE_STEP, train

FOLDERS = (Path(f"out-{number}") for number in itertools.count())


def barely_trained(name: str, options: Options) -> Path:
    """The default network, after one step on generated cases, so that all real ones are new to it."""
    bundle, data, run = Bundle.open(name), next(FOLDERS), Path(f"{name}-run")
    if not run.exists():
        data.mkdir()
        bundle.build("cohort").write_demo(data, bundle.task)
        train(name, data, options, ONE_STEP | {"pretrained": "random", "output_dir": run})
    return run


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
