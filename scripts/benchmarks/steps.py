"""Training steps: against the yardsticks, and with against without everything around them."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

from dcmm_monai.engines.fitting import Fitting
from dcmm_monai.engines.hardware import Hardware
from dcmm_monai.engines.memory import keep_freed_memory
from dcmm_monai.engines.optimisation import make_optimizer
from dcmm_monai.engines.trainer import Step
from dcmm_monai.networks import HierViT, Truth
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.runs.settings import Settings
from dcmm_monai.runs.shipped import SHIPPED, shipped_names
from dcmm_monai.workflows.data import training_data
from scripts.benchmarks.measure import Options, medians, peak, yardstick


def hiervit_step(options: Options) -> Iterator[str]:
    batch, repeats = (8, 1) if options.device == "cpu" else (128, 5)
    bundle = _paper("lidc_hiervit", {})
    bundle = bundle.changed({f"network_def#{key}": value for key, value in bundle.task.heads.items()})
    rate = batch / medians(_synthetic_step(bundle, batch, options), repeats=repeats, warm_ups=2)[0]
    yield f"HierViT at the paper's size, batch {batch}: {rate:.2f} images/s, {peak()}"
    base = yardstick("base", batch, options.device)
    yield f"ViT-B yardstick: {base:.2f} images/s. Ours is {rate / base:.2f} × that"


def dcmm_step(options: Options) -> Iterator[str]:
    batch, repeats = (16, 1) if options.device == "cpu" else (512, 5)
    variants: list[dict[str, Any]] = [{}, {"network_def#blocks": []}]
    works = [_synthetic_step(_paper("chestxray_dcmm", changes), batch, options) for changes in variants]
    dcmm, plain = medians(*works, rounds=31, repeats=repeats)
    yield f"DCMM at the paper's size, batch {batch}: {batch / dcmm:.1f} images/s, {peak()}"
    yield f"Our plain ViT: {batch / plain:.1f} images/s. The bias costs {dcmm / plain - 1:.1%}"
    base = yardstick("small", batch, options.device)
    yield f"ViT-S yardstick: {base:.1f} images/s. Ours is {batch / dcmm / base:.2f} × that"


def throughput(options: Options) -> Iterator[str]:
    hardware = Hardware.choose(options.device, "auto")
    for name in shipped_names():
        bundle, steps, folder = Bundle.open(name), 4 if options.device == "cpu" else 40, Path(name).absolute()
        folder.mkdir()
        bundle.build("cohort").write_demo(folder, bundle.task)
        count = steps * bundle.config["batch_size"]
        bundle = bundle.changed(
            {"dataset_dir": str(folder), "epochs": 1, "sampler#min_samples": count, "sampler#max_samples": count}
        )
        settings = Settings.of(bundle.config)
        data = training_data(bundle, settings)
        network = bundle.changed({f"network_def#{k}": v for k, v in data.cohort.task.heads.items()}).build(
            "network_def"
        )
        trainer = Fitting(bundle, settings, data.cohort, data.cache, network, hardware).trainer
        batch = next(iter(trainer.batches))
        inputs = (batch.images, batch.masks, batch.outlined, batch.truth)
        bare = partial(_steps, trainer.step, trainer.optimizer, hardware, inputs, steps)
        whole_time, bare_time = medians(trainer.run, bare, rounds=3)
        yield f"{name}: {count / whole_time:.1f} samples/s, {bare_time / whole_time:.0%} of its bare step"


def _paper(name: str, overrides: dict[str, Any]) -> Bundle:
    return Bundle.open(name, overlays=[SHIPPED / name / "configs" / "paper.json"], overrides=overrides)


def _synthetic_step(bundle: Bundle, batch: int, options: Options) -> Callable[[], None]:
    hardware = Hardware.choose(options.device, "auto")
    keep_freed_memory()
    network, loss, side = bundle.build("network_def"), bundle.build("loss"), bundle.config["image_size"]
    truth = Truth(torch.rand(batch, sum(network.widths)), torch.zeros(batch, len(network.widths), dtype=torch.long))
    loss.bind(network.widths, truth)
    for bank in network.banks if isinstance(network, HierViT) else ():
        bank.valid.fill_(True)
    step = Step(network, loss).to(hardware.device)
    images, outlined = (
        torch.rand(batch, 1, side, side, device=hardware.device),
        torch.ones(batch, device=hardware.device),
    )
    inputs = (images, images.round(), outlined, truth.to(hardware.device))
    optimizer = make_optimizer(network, bundle.build("optimizer"), {})
    for group in optimizer.param_groups:
        group["lr"] = 1e-6  # at the full rate, noise drives gradients into the denormal numbers that slow a CPU
    return partial(_steps, torch.compile(step) if options.compile else step, optimizer, hardware, inputs, 1)


def _steps(
    step: Any, optimizer: torch.optim.Optimizer, hardware: Hardware, inputs: tuple[Any, ...], count: int
) -> None:
    for _ in range(count):
        with hardware.autocast():
            terms = step(*inputs)
        torch.stack(list(terms.values())).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
