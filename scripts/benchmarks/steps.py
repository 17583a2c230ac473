"""Training steps of the papers' networks, against plain timm's with the same encoder."""

from collections.abc import Callable, Iterator
from functools import partial

import torch

from dcmm_monai.engines.hardware import Hardware
from dcmm_monai.engines.optimisation import make_optimizer
from dcmm_monai.engines.trainer import Step
from dcmm_monai.networks import HierViT, Network, Truth
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.workflows.starting import with_outputs
from scripts.benchmarks.measure import Line, Options, medians, peak
from scripts.benchmarks.plain import plain_model, plain_step

_RATE = 1e-6  # at the full rate, noise drives gradients into the denormal numbers that slow a CPU


def hiervit_step(options: Options) -> Iterator[Line]:
    yield _compared("lidc_hiervit", (8, 128), options)


def dcmm_step(options: Options) -> Iterator[Line]:
    yield _compared("chestxray_dcmm", (16, 512), options)


def _compared(name: str, batches: tuple[int, int], options: Options) -> Line:
    """`batches` are a CPU's and a GPU's. The yardstick is the plain step in float32."""
    bundle = Bundle.open(name, overlays=["paper"], overrides=options.training | options.changes)
    bundle, hardware = with_outputs(bundle, bundle.task), bundle.build("hardware")
    on_gpu, network = hardware.device.type != "cpu", bundle.build("network_def")
    batch, size = options.cases or batches[on_gpu], network.input_shape[1:]
    images = torch.rand(batch, *network.input_shape, device=hardware.device)
    model = plain_model(network.options.architecture, 2, size).to(hardware.device)
    optimizer = torch.optim.AdamW(model.parameters(), _RATE, fused=True)
    labels = torch.zeros(batch, dtype=torch.long, device=hardware.device)
    works = [partial(plain_step(model, optimizer, own), images[:, :1], labels) for own in (hardware, hardware.exact())]
    ours, plain, yardstick = medians(_our_step(bundle, network, images, hardware), *works, repeats=1 + 4 * on_gpu)
    return Line(
        f"{type(network).__name__} at the paper's size, batch {batch}, {hardware}",
        f"{batch / ours:.1f} images/s; with the baseline {peak()}",
        f"plain timm: {batch / plain:.1f} images/s; in float32 {batch / yardstick:.1f}",
        ours / plain,
    )


def _our_step(bundle: Bundle, network: Network, images: torch.Tensor, hardware: Hardware) -> Callable[[], None]:
    count, loss = len(images), bundle.build("loss")
    values = torch.zeros(count, len(network.widths), dtype=torch.long)
    truth = Truth(torch.rand(count, sum(network.widths)), values, torch.zeros(count, 0))
    loss.bind(bundle.task, truth)
    for bank in network.banks if isinstance(network, HierViT) else ():
        bank.valid.fill_(True)
    batch = {"image": images, "label": truth.scores, "values": truth.values, "covariates": truth.covariates}
    batch |= dict.fromkeys(("outlined", "present"), torch.ones(count))
    batch |= {"mask": images[:, :1].round()} if getattr(network, "decoder", None) else {}
    batch, module = {key: own.to(hardware.device) for key, own in batch.items()}, Step(network, loss)
    optimizer = make_optimizer(module.to(hardware.device).network, bundle.build("optimizer"), {})
    for group in optimizer.param_groups:
        group["lr"] = _RATE
    forward = torch.compile(module) if bundle.config["compile"] else module

    def step() -> None:
        with hardware.autocast():
            terms = forward(batch, None)
        torch.stack(list(terms.values())).sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step
