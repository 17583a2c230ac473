"""Training: from a bundle and a data set to a run folder."""

import hashlib
import json
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from dcmm_monai.cohorts import describe
from dcmm_monai.engines.fitting import Fitting
from dcmm_monai.engines.hardware import Hardware
from dcmm_monai.engines.inheriting import inherit, unrated_attributes
from dcmm_monai.errors import UserError, interruptible
from dcmm_monai.files import read_json
from dcmm_monai.networks import Network
from dcmm_monai.networks.baselines import TIMM_BASELINES, baseline_definition
from dcmm_monai.runs.baking import portable_config
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.runs.folder import RunInProgress, check_not_shipped, check_same, new_folder_name
from dcmm_monai.runs.settings import RUNS, Settings
from dcmm_monai.runs.tracking import Tracker
from dcmm_monai.workflows.data import TrainingData, is_demo, training_data
from dcmm_monai.workflows.finish import finish

_PARTS = ("loss", "sampler", "optimizer", "schedule", "augmentation", "push", "inferer", "postprocessing")


@interruptible()
def train(bundle: Bundle, within: str | None = None, rotating: bool = False) -> Path:
    """Returns the run's folder. `within` is the MLflow run to nest this one in; for `rotating` see `training_data`."""
    started = time.monotonic()
    bundle = _with_baseline(bundle)
    settings = Settings.of(bundle.config)
    hardware = Hardware.choose(bundle.config["device"], bundle.config["precision"]).joined()
    demo = is_demo(settings)
    name = bundle.metadata["name"] + "-demo" * demo
    run = RunInProgress(hardware.gather([settings.output_dir or new_folder_name(name)])[0])
    if not (settings.resume and run.finished):
        run.check_free(settings.resume)
    for folder in (settings.cache_dir, *([] if settings.tracking_uri else [RUNS.absolute()])):
        check_not_shipped(folder, "Start the command from another folder.")
    with torch.device("meta"):  # a mistyped option should not wait for the data
        for part in ("network_def", *_PARTS):
            bundle.build(part)

    with _data(bundle, settings, hardware, rotating) as (data, generated), ExitStack() as stack:
        hardware.say(describe(data.cohort))
        bundle = _shaped_by_data(bundle, settings, data, hardware)
        setup = setup_of(bundle, data)
        new_tracker = partial(Tracker, settings.tracking_uri, name, run.folder.name, run.record, within)
        if settings.resume and run.finished:
            check_same(run.folder, Bundle.open(run.folder).metadata["setup"], setup)
            if hardware.rank == 0 and run.record.exists():  # it was stopped while MLflow took its results
                with new_tracker() as unclosed:
                    unclosed.results(run.folder)
            if hardware.rank == 0:
                run.tidy()
            hardware.say(f"Already finished: {run.folder}")
            return run.folder
        network = _starting_network(bundle, settings, data, hardware, resuming=run.checkpoint.exists())
        fitting = Fitting(bundle, settings, data.cohort, data.cache, network, hardware)

        tracker = None
        if hardware.rank == 0:
            stack.enter_context(run.claim(setup))
            tracker = stack.enter_context(new_tracker())
            tracker.parameters(_settings_of(bundle))
        hardware.say(f"Training {type(network).__name__} on {hardware}, into {run.folder}")
        try:
            fitting.run(run.checkpoint, tracker.metrics if tracker else lambda *_: None)
            report = finish(bundle, data, fitting, run.results, setup)
            if tracker and report:
                if generated:
                    shutil.copytree(generated, run.results / "demo_data")
                run.publish()
                tracker.results(run.folder)
        except (KeyboardInterrupt, OSError):
            options = "" if settings.resume else f" with --resume true --output_dir {run.folder}"
            hardware.say(f"\nTo go on, repeat the command{options}")
            raise
    hardware.gather([])  # no rank leaves before the run is whole
    kind = "DEMO run, on generated data," if generated else "DEMO run, as its parent is one," if demo else "Run"
    hardware.say(f"{kind} finished in {time.monotonic() - started:.0f} s. Open {run.folder / 'report.html'}")
    return run.folder


def _with_baseline(bundle: Bundle) -> Bundle:
    """`--baseline NAME` replaces the network and, unless others are asked for, its pretrained weights."""
    if (name := bundle.config.get("baseline")) is None:
        return bundle
    changes = {"baseline": None, "network_def": baseline_definition(name, bundle.config["network_def"])}
    recipes = (file for config in ("train", "paper") if (file := bundle.root / "configs" / f"{config}.json").is_file())
    usual, weights = [read_json(file).get("pretrained") for file in recipes], bundle.config["pretrained"]
    if name in TIMM_BASELINES and weights in usual and weights != "random":
        changes["pretrained"] = f"timm/{TIMM_BASELINES[name]}"  # type: ignore[assignment]
    return bundle.changed(changes)


def _shaped_by_data(bundle: Bundle, settings: Settings, data: TrainingData, hardware: Hardware) -> Bundle:
    """The network gets the task's outputs and the samples' size, and no decoder that nothing would hold to masks."""
    channels, side, _ = data.shape
    changes: dict[str, Any] = data.cohort.task.heads | {"in_channels": channels, "img_size": side}
    outlined = any(data.cache.layouts[case.case_id].outlined.any() for case in data.cohort.part("train"))
    frozen = settings.parent and unrated_attributes(data.cohort)
    if bundle.config["network_def"].get("decoder_depth") is not None and not outlined and not frozen:
        hardware.say("No training case has a mask, so the model will draw no outlines.")
        changes["decoder_depth"] = None
    return bundle.changed({f"network_def#{key}": value for key, value in changes.items()})


@contextmanager
def _data(
    bundle: Bundle, settings: Settings, hardware: Hardware, rotating: bool
) -> Iterator[tuple[TrainingData, Path | None]]:
    """The user's data or, only if none is named, a generated cohort and its folder."""
    if settings.dataset_dir:
        yield training_data(bundle, settings, rotating=rotating, hardware=hardware), None
        return
    hardware.say("DEMO: there is no --dataset_dir, so this run learns from generated images. It is of no clinical use.")
    with tempfile.TemporaryDirectory() as scratch:
        generated = Path(scratch, "demo_data")
        generated.mkdir()
        bundle.build("cohort").write_demo(generated, bundle.task)
        settings = replace(settings, dataset_dir=generated, cache_dir=Path(scratch, "cache"))
        yield training_data(bundle, settings, demo=True), generated


def _starting_network(
    bundle: Bundle, settings: Settings, data: TrainingData, hardware: Hardware, resuming: bool
) -> Network:
    torch.manual_seed(settings.seed)
    network = bundle.build("network_def")
    if not isinstance(network, Network):
        raise UserError("network_def must be a subclass of dcmm_monai.networks.Network")
    if settings.parent:
        hardware.say(inherit(network, bundle, data.cohort, settings.parent))
    elif settings.pretrained == "random":
        hardware.say("Starting from random weights, as asked.")
    elif not resuming:
        network.load_pretrained(settings.pretrained)
    return network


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
