"""Training: from a bundle and a data set to a run folder. The config builds the parts, and this runs them."""

import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from dcmm_monai.cohorts import describe
from dcmm_monai.engines.fitting import Fitting
from dcmm_monai.engines.hardware import Hardware
from dcmm_monai.errors import interruptible
from dcmm_monai.model import Model
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.runs.configs import portable_config
from dcmm_monai.runs.folder import RunInProgress, check_not_shipped, check_one_model, check_same
from dcmm_monai.runs.settings import RUNS, check_settings, new_folder_name, path_setting
from dcmm_monai.runs.tracking import Tracker
from dcmm_monai.workflows.calibrate import check_bounds_can_be_set
from dcmm_monai.workflows.data import TrainingData
from dcmm_monai.workflows.finish import finish
from dcmm_monai.workflows.starting import shaped_by_data, with_encoder

_QUICK_TO_BUILD = ("network_def", "loss", "sampler", "optimizer", "schedule", "augmentation", "push", "leave_out")


def train(bundle: str | Path, overlays: Sequence[str | Path] = (), **options: Any) -> Model:
    """Train as `python -m monai.bundle run` does, and return the run's model.

    Args:
        bundle: a shipped bundle's name, or a bundle's or a run's folder.
        overlays: further configs: "paper", or JSON files.
        options: keys of `train.json`, such as `dataset_dir`, `output_dir` and `epochs`. Give a nested one as
            `**{"optimizer#lr": 1e-4}`. Without `dataset_dir`, the run is a demo on generated images.
    """
    overrides = {key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in options.items()}
    recipe = Bundle.open(bundle, overlays=overlays, overrides=overrides)
    return Model.load(train_bundle(recipe), recipe.config["device"])


def is_demo(config: dict[str, Any]) -> bool:
    """Whether the model will have learned from generated images, itself or through its parent."""
    parent = path_setting(config, "parent")
    return not config["dataset_dir"] or bool(parent and check_one_model(parent)["demo"])


@interruptible()
def train_bundle(bundle: Bundle, within: str | None = None) -> Path:
    """Returns the run's folder. `within` is the MLflow run to nest this one in."""
    started, config = time.monotonic(), bundle.config
    check_settings(config)
    hardware, demo, resume = bundle.build("hardware", bundle.parser("hardware")), is_demo(config), config["resume"]
    name = bundle.metadata["name"] + "-demo" * demo
    run = RunInProgress(hardware.gather([path_setting(config, "output_dir") or new_folder_name(name)])[0])
    if not (resume and run.finished):
        run.check_free(resume)
    for folder in (
        path_setting(config, "cache_dir") or RUNS.absolute(),
        *([] if config["tracking_uri"] else [RUNS.absolute()]),
    ):
        check_not_shipped(folder, "Start the command from another folder.")
    bundle = with_encoder(bundle)
    with torch.device("meta"):  # a mistyped option should not wait for the data
        for part in _QUICK_TO_BUILD:
            bundle.build(part)

    with _data(bundle, hardware) as (data, generated), ExitStack() as stack:
        hardware.say(describe(data.cohort))
        check_bounds_can_be_set(data.cohort.task, data.cohort.part("val"), config)
        bundle = shaped_by_data(bundle, data, hardware)
        setup = setup_of(bundle, data)
        new_tracker = partial(Tracker, config["tracking_uri"], name, run.folder.name, run.record, within)
        if resume and run.finished:
            check_same(run.folder, Bundle.open(run.folder).metadata["setup"], setup)
            if hardware.rank == 0 and run.record.exists():  # it was stopped while MLflow took its results
                with new_tracker() as unclosed:
                    unclosed.results(run.folder)
            if hardware.rank == 0:
                run.tidy()
            hardware.say(f"Already finished: {run.folder}")
            return run.folder

        built = partial(bundle.build, parser=bundle.parser(data=data, hardware=hardware))
        torch.manual_seed(config["seed"])
        network, tracker = built("network"), None
        fitting = Fitting(built("train#trainer"), built("validate#evaluator"), built("push"))
        built("initialize")
        if hardware.rank == 0:  # only now, so that a faulty config leaves no run that would have to be resumed
            stack.enter_context(run.claim(setup))
            tracker = stack.enter_context(new_tracker())
            tracker.parameters(_settings_of(bundle))
        hardware.say(f"Training {type(network).__name__} on {hardware}, into {run.folder}")
        try:
            fitting.run(run.checkpoint, config["checkpoint_seconds"], tracker.metrics if tracker else lambda *_: None)
            finish(bundle, data, fitting, run.results, setup, demo)
            if tracker:
                if generated:
                    shutil.copytree(generated, run.results / "demo_data")
                run.publish()
                tracker.results(run.folder)
        except (KeyboardInterrupt, OSError):
            options = "" if resume else f" with --resume true --output_dir {run.folder}"
            hardware.say(f"\nTo go on, repeat the command{options}")
            raise
    hardware.gather([])  # no rank leaves before the run is whole
    kind = "DEMO run, on generated data," if generated else "DEMO run, as its parent is one," if demo else "Run"
    hardware.say(f"{kind} finished in {time.monotonic() - started:.0f} s. Open {run.folder / 'report.html'}")
    return run.folder


@contextmanager
def _data(bundle: Bundle, hardware: Hardware) -> Iterator[tuple[TrainingData, Path | None]]:
    """The user's data or, only if none is named, a generated cohort and its folder."""
    if bundle.config["dataset_dir"]:
        yield bundle.build("data", bundle.parser("data", hardware=hardware)), None
        return
    hardware.say("DEMO: there is no --dataset_dir, so this run learns from generated images. It is of no clinical use.")
    with tempfile.TemporaryDirectory() as scratch:
        generated = Path(scratch, "demo_data")
        generated.mkdir()
        bundle.build("cohort").write_demo(generated, bundle.task)
        places = {"dataset_dir": generated, "cache_dir": Path(scratch, "cache"), "hardware": None}
        data = bundle.build("data", bundle.parser("data", **places))
        yield replace(data, cohort=replace(data.cohort, demo=True)), generated


def _settings_of(bundle: Bundle) -> dict[str, Any]:
    """What decides a run's result."""
    passing = {"checkpoint_seconds", "device", "resume", "run"}
    return {key: value for key, value in portable_config(bundle).items() if key not in passing and value is not None}


def setup_of(bundle: Bundle, data: TrainingData) -> dict[str, str]:
    """A hash of each setting and of the data, by which a resumed run is known to be the same run."""
    facts = data.facts
    cases = [(c.case_id, c.patient_id, c.split, dict(c.votes), facts[c.case_id]["digest"]) for c in data.cohort.cases]
    parts = _settings_of(bundle) | {"data": cases, "task": repr(data.cohort.task)}
    return {
        key: hashlib.sha256(json.dumps(part, sort_keys=True).encode()).hexdigest()[:12] for key, part in parts.items()
    }
