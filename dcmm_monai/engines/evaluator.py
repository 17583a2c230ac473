"""The one engine that runs a network over cases without training it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

import monai.engines
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.engines.hardware import Hardware
from dcmm_monai.engines.memory import release_gaps
from dcmm_monai.networks import Network, Output
from dcmm_monai.transforms.samples import Layout, Samples

DISC_RADII = np.linspace(0.04, 0.56, 27)  # as shares of the crop's side
Item = tuple[Case, Samples]


@dataclass
class Scored:
    """What is kept of a case's S samples.

    Attributes:
        scores, prototype_scores: (S, sum of widths), as in `Output`.
        embedding: (D,), of the key sample.
        dice: (S,), NaN without a mask.
        disc_dice: (S, radii), what a centred disc of each of `DISC_RADII` would score.
        attention, lesion: (h, w), the attention map of a picture with a lesion mask, and that mask on its grid.
    """

    case: Case
    layout: Layout
    scores: np.ndarray
    prototype_scores: np.ndarray | None
    embedding: np.ndarray
    statistics: dict[str, float]
    dice: np.ndarray | None = None
    disc_dice: np.ndarray | None = None
    attention: np.ndarray | None = None
    lesion: np.ndarray | None = None


def mean_statistics(scored: Sequence[Scored]) -> dict[str, float]:
    return {name: float(np.mean([item.statistics[name] for item in scored])) for name in scored[0].statistics}


def analyse(
    network: Network, inferer: Callable[..., Output], images: np.ndarray, hardware: Hardware, maps: bool = False
) -> Output:
    """`network.analyse` on any number of samples, in passes of bounded size. The output stays on the device."""
    size = max(1, hardware.pixels_per_pass // images[0, 0].size)
    network.eval()
    with torch.no_grad(), hardware.autocast():
        chunks = torch.from_numpy(images).split(size)
        parts = [inferer(hardware.put(chunk).float(), network.analyse, maps=maps) for chunk in chunks]
    output = parts[0]
    for field in fields(Output):
        if isinstance(getattr(output, field.name), Tensor) and field.name != "block_matrix":
            setattr(output, field.name, torch.cat([getattr(part, field.name) for part in parts]).float())
    return output


class Evaluator(monai.engines.Evaluator):
    """Packs small cases into one pass, and reduces each to a `Scored`, so that memory does not grow with pixels."""

    def __init__(self, network: Network, inferer: Callable[..., Output], hardware: Hardware) -> None:
        super().__init__(hardware.device, iter(()), decollate=False)
        self.logger.disabled = True
        self.network, self.inferer, self.hardware = network, inferer, hardware
        self._scored: list[Scored] = []

    def score(self, items: Iterable[Item]) -> list[Scored]:
        """Slices beyond a nodule's ends, which have no weight, are passed over."""
        counting = ((case, samples.take(samples.weights > 0)) for case, samples in items)
        self.data_loader = _packed(counting, self.hardware.pixels_per_pass * 3 // 4)
        self._scored, self.state.epoch_length = [], None
        self.run()
        return self._scored

    def _iteration(self, engine: Any, pack: list[Item]) -> dict[str, Any]:  # type: ignore[override]
        if not pack:
            return {}
        lesions = any(samples.masks is not None and samples.regions[0] < 0 for _, samples in pack)
        images = np.concatenate([samples.images for _, samples in pack])
        output = analyse(self.network, self.inferer, images, self.hardware, maps=lesions)
        kept = ("scores", "prototype_scores", "embedding", "mask", "attention")
        arrays = {name: value.cpu().numpy() for name in kept if (value := getattr(output, name)) is not None}
        statistics = {name: value.item() for name, value in output.statistics.items()}
        start = 0
        for case, samples in pack:
            own = {name: value[start : start + len(samples.weights)] for name, value in arrays.items()}
            start += len(samples.weights)
            embedding = own["embedding"][samples.key].copy()
            scored = Scored(case, samples.layout(), own["scores"], own.get("prototype_scores"), embedding, statistics)
            if samples.masks is not None and "mask" in own:
                _measure_outline(scored, own["mask"] > 0, samples.masks > 127)
            if samples.masks is not None and samples.masks.any() and samples.regions[0] < 0 and "attention" in own:
                scored.attention = own["attention"][0].mean(0)
                mask = torch.from_numpy(samples.masks[0] / 255)
                scored.lesion = F.adaptive_avg_pool2d(mask, scored.attention.shape)[0].numpy()
            self._scored.append(scored)
        release_gaps()
        return {}


def _packed(items: Iterable[Item], least_pixels: int) -> Iterator[list[Item]]:
    pack: list[Item] = []
    pixels = 0
    for case, samples in items:
        pack.append((case, samples))
        pixels += samples.images[:, 0].size
        if pixels >= least_pixels:
            yield pack
            pack, pixels = [], 0
    yield pack


def _measure_outline(scored: Scored, predicted: np.ndarray, true: np.ndarray) -> None:
    side = true.shape[-1]
    offsets = (np.arange(side) - (side - 1) / 2) / side
    discs = np.hypot(offsets[:, None], offsets).ravel() <= DISC_RADII[:, None]
    predicted, true = predicted.reshape(len(true), -1), true.reshape(len(true), -1)
    area = np.where(scored.layout.outlined & true.any(1), true.sum(1), np.nan)
    scored.dice = 2 * (predicted & true).sum(1) / (predicted.sum(1) + area)
    shared = (torch.from_numpy(true).float() @ torch.from_numpy(discs).float().T).numpy()
    scored.disc_dice = 2 * shared / (discs.sum(1) + area[:, None])
