"""Using a trained model: many cases, one explanation, and the first prediction."""

import statistics
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from dcmm_monai import Model
from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.runs.shipped import shipped_names
from scripts.benchmarks.material import FOLDERS, generated, nodule_table, picture_table, run_of, some
from scripts.benchmarks.measure import Command, Line, Options, beside_previous, in_own_process, peak, python, seconds
from scripts.benchmarks.plain import normalised, plain_model

_BATCH = 8  # a CPU is fastest on what its cache holds


def nodules(options: Options) -> Iterator[Line]:
    table, count = some(nodule_table(options), options.cases)

    def inference(program: Path | None) -> Command:
        config = run_of("lidc_hiervit", options, program) / "configs" / "inference.json"
        places = ("--config_file", config, "--dataset_dir", table, "--output_dir", next(FOLDERS))
        return python("-m", "monai.bundle", "run", *places, "--device", options.training["device"], program=program)

    yield beside_previous(f"scoring {count:,} nodules, from the command to the table", inference, options)


def radiographs(options: Options) -> Iterator[Line]:
    model = Model.load(run_of("chestxray_dcmm", options), options.training["device"])
    files, fold = picture_table(options)["image"].tolist()[: options.cases], model.folds[0]
    size, device = fold.network.input_shape[1:], fold.hardware.device
    encoder = fold.network.options
    blocks: dict[str, Any] = {"depth": encoder.depth} if encoder.depth else {}  # as many as ours has
    theirs = plain_model(encoder.architecture, 2, size, **blocks).to(device).eval()

    def read(file: str) -> np.ndarray:
        return np.asarray(Image.open(file).convert("L").resize(size[::-1], Image.Resampling.BILINEAR))

    @torch.inference_mode()
    def plain(files: Sequence[str]) -> None:
        with ThreadPoolExecutor(2) as pool:
            for start in range(0, len(files), _BATCH):
                images = torch.from_numpy(np.stack([*pool.map(read, files[start : start + _BATCH])]))[:, None]
                theirs(normalised(theirs, images.to(device) / 255)).softmax(1).cpu()

    for work in (plain, model.predict):
        work(files[: 2 * _BATCH])
    ours, other = (seconds(partial(work, files)) for work in (model.predict, plain))
    what = f"scoring {len(files):,} radiographs in float32, reading included"
    yield Line(what, f"{ours:.1f} s, {peak()}", f"plain timm: {other:.1f} s", ours / other)


def explanation(options: Options) -> Iterator[Line]:
    for name in options.bundles or shipped_names():
        model = Model.load(run_of(name, options), options.training["device"])
        for fold in model.folds:
            fold.metrics = {}  # a map that failed its test would be left out, and cost nothing
        times = [_explained(model, case) for case in _cases(model, name, options, options.cases or 3)]
        explaining, saving, maps = map(statistics.median, zip(*times, strict=True))
        what = f"{name}, model loaded, with {maps:g} maps; median of {len(times)}"
        yield Line(what, f"{explaining:.2f} s, and {saving:.2f} s more to save it with its page, {peak()}")


def load(options: Options) -> Iterator[Line]:
    for name in options.bundles or shipped_names():
        run, device = run_of(name, options), options.training["device"]
        (case,) = _cases(Model.load(run, device), name, options, 1)
        loading, predicting = in_own_process(_first_prediction, run, device, case)
        what = f"{name}, `Model.load` and a first prediction, after imports"
        yield Line(what, f"{loading + predicting:.2f} s, of which {loading:.2f} s load")


def _cases(model: Model, name: str, options: Options, count: int) -> list[Case]:
    """Of the bundle's data in `--bundles`, or else generated. A nodule has one outline, as a user would mark it."""
    cases = model.read(options.bundles.get(name) or generated(name)).cases
    return [replace(case, regions=case.regions[:1]) for case in cases[:: max(1, len(cases) // count)][:count]]


def _explained(model: Model, case: Case) -> tuple[float, float, int]:
    done = []
    explaining = seconds(lambda: done.append((why := model.explain(case, insist=True), dict(why.maps), why.similar)))
    why, maps, _ = done[0]
    return explaining, seconds(lambda: why.save(next(FOLDERS))), len(maps)


def _first_prediction(run: Path, device: str, case: Case) -> tuple[float, float]:
    models = []
    return seconds(lambda: models.append(Model.load(run, device))), seconds(lambda: models[0].predict([case]))
