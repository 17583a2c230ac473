"""Every command but training, as users type it, on a small and a large input."""

import itertools
import shutil
from collections.abc import Iterator

from dcmm_monai.deploy import FORMATS
from scripts.benchmarks.material import (
    FOLDERS,
    NO_NETWORK,
    ONE_STEP,
    long_series,
    long_volume,
    nodule_table,
    picture_table,
    run_of,
    some,
)
from scripts.benchmarks.measure import Command, Line, Options, python

_NODULE = ("--centre", "56,86,-116", "--diameter", 27)  # of LIDC-IDRI-0001
_SMALL = 40


def cohorts(options: Options) -> Iterator[Line]:
    yield Line("`--help`", _command("--help"))
    for name, table in (("lidc_hiervit", nodule_table(options)), ("chestxray_dcmm", picture_table(options))):
        run = run_of(name, options)
        for data, count in (some(table, _SMALL), some(table, options.cases)):
            evaluated, folds = next(FOLDERS), next(FOLDERS)
            inference = ("--config_file", run / "configs" / "inference.json", "--dataset_dir", data)
            brief = [f"--set={key}={value}" for key, value in (NO_NETWORK | ONE_STEP).items()]
            timed = {
                "new": _command("new", "mine", next(FOLDERS), "--data", data),
                "check": _command("check", name, data, f"--set=cache_dir=cache-{count}"),
                "evaluate": _command("evaluate", run, data, "--output-dir", evaluated),
                "inference": python("-m", "monai.bundle", "run", *inference),
                "compare": _command("compare", evaluated, shutil.copytree(evaluated, next(FOLDERS))),
                "cross-validate, with one step of a minimal network": _command(
                    "cross-validate", name, "--dataset-dir", data, "--output-dir", folds, *brief
                ),
            }
            yield from (Line(f"{name}, {count:,} cases, {command}", result) for command, result in timed.items())


def single_cases(options: Options) -> Iterator[Line]:
    nodules, films = run_of("lidc_hiervit", options), run_of("chestxray_dcmm", options)
    series, nodule = options.data / "LIDC-IDRI", nodule_table(options).iloc[0]
    volume, mask = long_volume(nodule["image"], "ct.nii.gz"), long_volume(nodule["mask"], "mask.nii.gz")
    for what, arguments in {
        "a nodule's sub-volume and mask": (nodules, nodule["image"], "--mask", nodule["mask"]),
        "600 slices of 512 × 512 and their mask": (nodules, volume, "--mask", mask),
        "133 DICOM slices, with --dicom": (nodules, series, *_NODULE, "--dicom"),
        "1,064 DICOM slices, with --dicom": (nodules, long_series(series, 8), *_NODULE, "--dicom"),
        "a 224 × 224 JPEG": (films, picture_table(options)["image"][0]),
        "a 1841 × 1955 DICOM radiograph, with --dicom": (films, *options.data.glob("dicom-samples/RG1*"), "--dicom"),
    }.items():
        yield Line(f"explain, {what}", _command("explain", *arguments, "--output-dir", next(FOLDERS)))
    for run, kind in itertools.product((nodules, films), FORMATS):
        yield Line(
            f"export, {run.name}, {kind}", _command("export", run, "--format", kind, "--output-dir", next(FOLDERS))
        )


def _command(*arguments: object) -> Command:
    return python("-m", "dcmm_monai.cli", *arguments)
