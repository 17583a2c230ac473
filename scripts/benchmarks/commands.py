"""Every command but training, as users type it, on a small and a large input."""

import itertools
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dcmm_monai.cohorts import LidcReader
from dcmm_monai.engines import Predictor
from dcmm_monai.explain import explain
from scripts.benchmarks.material import FOLDERS, barely_trained, long_series, long_volume, nodule_table, picture_table
from scripts.benchmarks.measure import Command, Options, medians, peak, python
from scripts.benchmarks.training import NO_NETWORK, ONE_STEP

_NODULE = ("--centre", "56,86,-116", "--diameter", 27)  # of LIDC-IDRI-0001
_SMALL = 40


def explanation(options: Options) -> Iterator[str]:
    predictor = Predictor.load(options.run, device=options.device)
    cases = LidcReader().read(options.data / "lidc-nodules", predictor.task).cases[::40]
    marked = [type(case)(case.case_id, "", case.image, regions=case.regions[:1]) for case in cases]
    times = [medians(lambda case=case: explain(predictor, case), rounds=1)[0] for case in marked]  # type: ignore[misc]
    yield f"{len(times)} nodules, model loaded: median {np.median(times):.2f} s, slowest {max(times):.2f} s, {peak()}"
    mask = vars(cases[0].regions[0])["path"]
    command = ("explain", options.run, cases[0].image, "--mask", mask, "--output-dir")
    cold, importing = medians(lambda: _command(*command, next(FOLDERS)), lambda: python("-c", "import monai"), rounds=3)
    yield f"Cold dcmm-monai explain: {cold:.1f} s. Importing MONAI: {importing:.1f} s"


def cohorts(options: Options) -> Iterator[str]:
    yield f"--help: {_command('--help')}"
    for name, table in (("lidc_hiervit", nodule_table(options)), ("chestxray_dcmm", picture_table(options))):
        run, ids = barely_trained(name, options), table.get("nodule_id", table["image"])
        for count in (_SMALL, ids.nunique()):
            data, evaluated, folds = Path(f"{name}-{count}.csv"), next(FOLDERS), next(FOLDERS)
            table[ids.isin(ids.drop_duplicates().sample(count, random_state=0))].to_csv(data, index=False)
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
            yield from (f"{name}, {count} cases, {command}: {result}" for command, result in timed.items())


def single_cases(options: Options) -> Iterator[str]:
    nodules, films = barely_trained("lidc_hiervit", options), barely_trained("chestxray_dcmm", options)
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
        yield f"explain, {what}: {_command('explain', *arguments, '--output-dir', next(FOLDERS))}"
    for run, kind in itertools.product((nodules, films), ("torchscript", "onnx", "label", "deploy")):
        yield f"export, {run.name}, {kind}: {_command('export', run, '--format', kind, '--output-dir', next(FOLDERS))}"


def _command(*arguments: object) -> Command:
    return python("-m", "dcmm_monai.cli", *arguments)
