"""The exported apps. Unless `scripts/test.sh` has made their environments, the first start installs them."""

import importlib
import shutil
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from dcmm_monai.deploy import export
from dcmm_monai.files import write_json
from scripts.benchmarks.material import FOLDERS, long_series, long_volume, nodule_table, run_of
from scripts.benchmarks.measure import Line, Options, medians, python, seconds

serving = importlib.import_module("tests.serving")


def servers(options: Options) -> Iterator[Line]:
    run = run_of("lidc_hiervit", options)
    yield from _deploy(export(run, "deploy", next(FOLDERS)), options)
    yield from _label(export(run, "label", next(FOLDERS)), options)


def _deploy(app: Path, options: Options) -> Iterator[Line]:
    write_json(positions := Path("nodules.json"), {"nodules": [{"centre": [56, 86, -116], "diameter_mm": 27}]})
    start = (app / "start.py", "--environment", serving.ROOT / ".venv-app", "--nodules", positions)
    series = options.data / "LIDC-IDRI"
    python(*start, series, next(FOLDERS))
    for slices, study in ((133, series), (1064, long_series(series, 8))):
        yield Line(f"Deploy, a study of {slices} slices", python(*start, study, next(FOLDERS)))


def _label(app: Path, options: Options) -> Iterator[Line]:
    (studies := next(FOLDERS)).mkdir()
    small = nodule_table(options)["image"][0]
    shutil.copyfile(small, studies / "sub-volume.nii.gz")
    long_volume(small, str(studies / "600-slices.nii.gz"))
    started = time.perf_counter()
    with serving.label_server(app, studies, Path("label.log")) as server:
        server.wait()
        yield Line("Label, until it answers", f"{time.perf_counter() - started:.1f} s")
        for image in ("sub-volume", "600-slices"):
            first, later = seconds(ask := partial(_outline, server, image)), medians(ask)[0]
            yield Line(f"Label, a nodule in {image}", f"{first:.2f} s, and {later:.2f} s for a further one")


def _outline(server: Any, image: str) -> None:
    server.infer("nodule", image, {"foreground": [[10, 25, 5], [40, 25, 5]]}).raise_for_status()
