"""How soon our recipe reaches the best validation loss of a plain fine-tune of the same encoder."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torchvision.transforms import v2

from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.engines.fitting import Fitting
from dcmm_monai.engines.hardware import Hardware
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.workflows.data import TrainingData
from dcmm_monai.workflows.starting import shaped_by_data, with_encoder
from scripts.benchmarks.measure import Line, Options
from scripts.benchmarks.plain import normalised, plain_model, plain_step

Curve = list[tuple[float, float]]  # after each epoch, the seconds so far and the validation loss
_RATE = 5e-5  # for the whole of an encoder that our recipe freezes. Otherwise the plain fine-tune has our rate.


def to_loss(options: Options) -> Iterator[Line]:
    """Both get the same prepared pictures, split, batch size and epochs, and their logits the same calibration."""
    for name, folder in (options.bundles or {"chestxray_dcmm": options.data / "chest_xray"}).items():
        if folder is None:
            raise SystemExit(f"to-loss needs --bundles {name}=DATA")
        overrides = options.training | {"dataset_dir": str(folder), "sampler#min_samples": 0} | options.changes
        bundle = with_encoder(Bundle.open(name, overrides=overrides))
        hardware = bundle.build("hardware")
        data = _thinned(bundle.build("data", bundle.parser("data", hardware=hardware)), options.cases)
        bundle = shaped_by_data(bundle, data, hardware)
        plain, ours = _plain(bundle, data, hardware), _ours(bundle, data, hardware)
        (their_time, goal), (_, best) = (min(curve, key=lambda point: point[1]) for curve in (plain, ours))
        reached = next((seconds for seconds, loss in ours if loss <= goal), None)
        counts = " training and ".join(f"{len(data.cohort.part(part)):,}" for part in ("train", "val"))
        yield Line(
            f"{name}, {counts} validation cases, {len(plain)} epochs, {hardware}",
            (f"{reached:.1f} s" if reached else f"not reached in {ours[-1][0]:.1f} s") + f"; its best is {best:.3f}",
            f"plain timm, all blocks: {their_time:.1f} s to a loss of {goal:.3f}",
            reached and reached / their_time,
        )


def _thinned(data: TrainingData, count: int | None) -> TrainingData:
    """To `count` training cases, and half as many for validation."""
    kept: list[Case] = []
    for part, share in (("train", 1), ("val", 2)):
        cases = data.cohort.part(part)
        kept += [cases[row] for row in np.random.default_rng(0).permutation(len(cases))[: count and count // share]]
    return replace(data, cohort=replace(data.cohort, cases=tuple(kept)))


def _ours(bundle: Bundle, data: TrainingData, hardware: Hardware) -> Curve:
    start, parser, curve = time.perf_counter(), bundle.parser(data=data, hardware=hardware), Curve()
    torch.manual_seed(0)
    trainer, evaluator, push, loss = (
        bundle.build(key, parser) for key in ("train#trainer", "validate#evaluator", "push", "loss")
    )

    def note(figures: dict[str, float], epoch: int) -> None:
        curve.append((time.perf_counter() - start, figures["val/target"] / loss.class_weight))

    Fitting(trainer, evaluator, push).run(Path("no-checkpoint"), float("inf"), note)
    return curve


def _plain(bundle: Bundle, data: TrainingData, hardware: Hardware) -> Curve:
    config, label, network = bundle.config, data.cohort.task.target, bundle.resolved("network_def")
    batch, epochs, training, validation = (
        config["batch_size"],
        config["epochs"],
        *map(data.cohort.part, ("train", "val")),
    )

    def pictures(cases: Sequence[Case]) -> torch.Tensor:
        return hardware.put(torch.from_numpy(np.concatenate([data.cache[case].images for case in cases]))).float()

    def classes(cases: Sequence[Case]) -> np.ndarray:
        return np.array([case.consensus(label) for case in cases], int)

    start, curve = time.perf_counter(), Curve()
    torch.manual_seed(0)
    pretrained = config["pretrained"] != "random"
    model = plain_model(network["encoder"], len(label.classes), data.shape[1:], pretrained).to(hardware.device)
    torch.nn.init.zeros_(model.get_classifier().weight)
    rate, steps = _RATE if network.get("frozen") == "all" else config["optimizer"]["lr"], -(-len(training) // batch)
    optimizer = torch.optim.AdamW(model.parameters(), rate, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, epochs * steps + 1, pct_start=0.1)
    step = plain_step(model, optimizer, hardware)
    warp = v2.RandomApply([v2.RandomAffine(12, (0.05, 0.05), (0.9, 1.2), interpolation=2)], 0.6)
    for _ in range(epochs):
        model.train()
        for rows in torch.randperm(len(training)).split(batch):
            cases = [training[row] for row in rows]
            step(torch.stack([warp(each) for each in pictures(cases)]), hardware.put(torch.from_numpy(classes(cases))))
            schedule.step()
        model.eval()
        with torch.no_grad(), hardware.autocast():
            parts = (pictures(validation[row : row + 8]) for row in range(0, len(validation), 8))
            logits = torch.cat([model(normalised(model, part)) for part in parts]).float().cpu().numpy()
        truth = classes(validation)
        chances = label.estimate(logits, label.fit(logits, truth))[np.arange(len(truth)), truth]
        curve.append((time.perf_counter() - start, float(-np.log(chances.clip(1e-12)).mean())))
    return curve
