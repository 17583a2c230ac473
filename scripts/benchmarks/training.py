"""Whole trainings, as users start them."""

import csv
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from dcmm_monai.cohorts.demos.nodules import write_demo_nodules
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.runs.shipped import SHIPPED
from scripts.benchmarks.measure import Command, Options, python, yardstick

# So small that what is timed is everything but the network.
NO_NETWORK = {"pretrained": "random", "network_def#dim": 16, "network_def#depth": 1, "network_def#num_heads": 1}
ONE_STEP: dict[str, object] = {"epochs": 1, "sampler#max_samples": 32, "sampler#min_samples": 0}
_IMPORTED, _STEPPING = "input summary", "Epoch 1/"


def fold(options: Options) -> Iterator[str]:
    run = train("lidc_hiervit", options.data / "lidc-nodules", options, {"output_dir": options.run})
    rate = yardstick("base", 8, options.device)
    yield f"One LIDC fold with an empty cache, from the command to the report: {run}"
    yield f"ViT-B yardstick: {rate:.2f} images/s. The fold takes the time of {run.seconds * rate:.0f} images"


def second_run(options: Options) -> Iterator[str]:
    for name, folder in (("lidc_hiervit", "lidc-nodules"), ("chestxray_dcmm", "chest_xray")):
        runs = [train(name, options.data / folder, options, ONE_STEP | {"score_test": False}) for _ in range(2)]
        first, second = (run.marks[_STEPPING] - run.marks[_IMPORTED] for run in runs)
        yield f"{name}: first step {first:.1f} s after MONAI's imports in a first run, and {second:.1f} s in a second"


def scale(options: Options) -> Iterator[str]:
    for name, write, counts in (
        ("chestxray_dcmm", _write_pictures, (6_000, 60_000)),
        ("lidc_hiervit", _write_nodules, (840, 8_400)),
    ):
        times = []
        for count in counts:
            folder = Path(f"{name}-{count}")
            folder.mkdir()
            write(folder, count)
            run = train(name, folder, options, NO_NETWORK | {"epochs": 1, "sampler#draws_per_case": 1})
            times.append(run.seconds)
            yield f"{name}, {count} generated cases, one epoch of a minimal network, to the report: {run}"
        yield f"Ten times the cases take {times[1] / times[0]:.1f} × the time"


def train(name: str, data: Path, options: Options, overrides: Mapping[str, object]) -> Command:
    settings = {"config_file": SHIPPED / name / "configs" / "train.json", "dataset_dir": data, "device": options.device}
    arguments = [word for key, value in {**settings, **overrides}.items() for word in (f"--{key}", value)]
    return python("-m", "monai.bundle", "run", *arguments, watch=(_IMPORTED, _STEPPING))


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
