"""Whole trainings, as users start them."""

import csv
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from dcmm_monai.cohorts.demos.nodules import write_demo_nodules
from dcmm_monai.runs.bundle import Bundle
from scripts.benchmarks.material import FOLDERS, NO_NETWORK, nodule_table, some, train
from scripts.benchmarks.measure import Command, Line, Options, beside_previous


def fold(options: Options) -> Iterator[Line]:
    """With `--runs`, its models are kept there for the rows that score."""
    table, count = some(nodule_table(options), options.cases)

    def command(program: Path | None) -> Command:
        kept = options.runs / ("previous-" * bool(program) + "lidc_hiervit")
        places = {"dataset_dir": table, "output_dir": next(FOLDERS) if kept.exists() else kept}
        return train("lidc_hiervit", options, places, program)

    what = f"one LIDC fold of {count} nodules, from the command to the report, {_settings(options)}"
    yield beside_previous(what, command, options)


def demo(options: Options) -> Iterator[Line]:
    what = f"the quickstart after installing, {_settings(options)}"
    yield beside_previous(what, partial(train, "lidc_hiervit", options, {}), options)


def scale(options: Options) -> Iterator[Line]:
    for name, write, usual in (("chestxray_dcmm", _write_pictures, 6_000), ("lidc_hiervit", _write_nodules, 840)):
        runs, least = [], options.cases or usual
        for count in (least, 10 * least):
            (folder := next(FOLDERS)).mkdir()
            write(folder, count)
            brief = {"dataset_dir": folder, "epochs": 1, "sampler#draws_per_case": 1}
            runs.append(train(name, options, NO_NETWORK | brief))
        what = f"{name}, {10 * least:,} generated cases, one epoch of a minimal network, to the report"
        yield Line(what, runs[1], f"a tenth of them: {runs[0]}", runs[1].seconds / runs[0].seconds)


def _settings(options: Options) -> str:
    return ", ".join(f"{key} {options.training[key]}" for key in ("precision", "epochs") if key in options.training)


def _write_pictures(folder: Path, count: int) -> None:
    random, classes = np.random.default_rng(count), Bundle.open("chestxray_dcmm").task.target.classes
    with (folder / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["image", "label", "patient_id"])
        for number in range(count):
            blots = Image.fromarray(random.integers(256, size=(12, 12), dtype=np.uint8))
            blots.resize((224, 224), Image.Resampling.BILINEAR).save(folder / f"{number}.jpeg")
            table.writerow([f"{number}.jpeg", classes[number // 2 % 2], f"patient-{number // 2}"])


def _write_nodules(folder: Path, count: int) -> None:
    """With four outlines each, as most of LIDC's have."""
    write_demo_nodules(folder, Bundle.open("lidc_hiervit").task, patients=count * 2 // 3)  # 1.5 nodules a patient
    table = pd.read_csv(folder / "annotations.csv").drop_duplicates("nodule_id").drop(columns="reader")
    table = table.merge(pd.Series(range(4), name="reader"), how="cross")
    copies = "masks/" + table["reader"].astype(str) + table["mask"].str.removeprefix("masks/")
    for mask, copy in zip(table["mask"], copies, strict=True):
        (folder / copy).hardlink_to(folder / mask)
    table.assign(mask=copies).to_csv(folder / "annotations.csv", index=False)
