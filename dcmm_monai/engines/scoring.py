"""Running a network over cases without training it, and pooling a case's samples."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.engines.hardware import Hardware
from dcmm_monai.engines.memory import release_gaps
from dcmm_monai.inputs import Input
from dcmm_monai.inputs.base import Sighting
from dcmm_monai.networks import ATTENTION, MASK, Network, Output
from dcmm_monai.networks.additive import PRESENCE
from dcmm_monai.task import Task
from dcmm_monai.transforms.samples import SampleInfo, Samples

DISC_RADII = np.linspace(0.04, 0.56, 27)  # as shares of the crop's side
Item = tuple[Case, Samples]


class WeightedMean:
    """A bundle's `postprocessing`: from the scores of a case's samples to the case's."""

    def __call__(self, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(S, ...) and (S,) to (...)."""
        return np.average(scores.astype(np.float64), axis=0, weights=weights)


@dataclass
class Scored:
    """What is kept of the S samples that count towards a case's result.

    Attributes:
        scores, prototype_scores: (S, columns), as in `Output`.
        embedding: (D,), of the key sample.
        objection: why the network's own view allows no result.
        measures: see `Input.measures`.
        dice: (S,), NaN without a mask.
        disc_dice: (S, radii), what a centred disc of each of `DISC_RADII` would score.
        attention, lesion: (h, w), the attention map of a picture with a lesion mask, and that mask on its grid.
    """

    case: Case
    info: SampleInfo
    scores: np.ndarray
    prototype_scores: np.ndarray | None
    embedding: np.ndarray
    statistics: dict[str, float]
    objection: str = ""
    measures: dict[str, np.ndarray] = field(default_factory=dict)
    dice: np.ndarray | None = None
    disc_dice: np.ndarray | None = None
    attention: np.ndarray | None = None
    lesion: np.ndarray | None = None


@dataclass
class Scorer:
    """It packs small cases into one pass, and reduces each to a `Scored`, so that memory does not grow with pixels."""

    network: Network
    task: Task
    input: Input
    inferer: Callable[..., Output]
    pool: Callable[[np.ndarray, np.ndarray], np.ndarray]
    hardware: Hardware

    def analyse(
        self,
        images: np.ndarray,
        wanted: Collection[str] = (),
        keep: np.ndarray | None = None,
        features: np.ndarray | None = None,
    ) -> Output:
        """`Network.analyse` on any number of samples, in passes of bounded size. The output is on the CPU."""
        size, parts = max(1, self.hardware.pixels_per_pass // images[0, 0].size), []
        if self.network.training:
            self.network.eval()
        with torch.no_grad(), self.hardware.autocast():
            for start in range(0, len(images), size):
                pixels, kept, own = (
                    None if array is None else self.hardware.put(torch.tensor(array[start : start + size]))
                    for array in (images, keep, features)
                )
                parts.append(self.inferer(pixels.float(), self.network.analyse, wanted, kept, own))  # type: ignore[union-attr]
        output = parts[0]
        for each in fields(Output):
            if isinstance(getattr(output, each.name), Tensor):
                setattr(output, each.name, torch.cat([getattr(part, each.name) for part in parts]).float().cpu())
        return output

    def sighting(self, output: Output, rows: slice = slice(None)) -> Sighting:
        masks = None if output.mask is None else output.mask[rows].sigmoid().numpy()
        if not self.network.extras.get(PRESENCE):
            return masks, None
        return masks, self.network.extra(output.scores[rows], PRESENCE)[:, 0].numpy()

    def score(self, items: Iterable[Item], wanted: Collection[str] = ()) -> list[Scored]:
        """Slices beyond a nodule's ends, which have no weight, are passed over here and count nowhere after."""
        counting, scored = ((case, samples.take(samples.weights > 0)) for case, samples in items), []
        for pack in _packed(counting, self.hardware.pixels_per_pass * 3 // 4):
            lesions = not self.input.marked and any(samples.masks is not None for _, samples in pack)
            images = np.concatenate([samples.images for _, samples in pack])
            features = None
            if not lesions and all(samples.features is not None for _, samples in pack):
                features = np.concatenate([samples.features for _, samples in pack])
            output, start = self.analyse(images, {*wanted, MASK, *[ATTENTION] * lesions}, None, features), 0
            for case, samples in pack:
                scored.append(self._reduced(case, samples, output, slice(start, start := start + len(samples.weights))))
            release_gaps()
        return scored

    def pooled(self, scored: Sequence[Scored], by_prototypes: bool = False) -> np.ndarray:
        """(cases, columns)."""
        scores = [item.prototype_scores if by_prototypes else item.scores for item in scored]
        pairs = zip(scored, scores, strict=True)
        return np.stack([self.pool(own, self.input.weights(item.info, own)) for item, own in pairs])  # type: ignore[arg-type]

    @torch.no_grad()
    def conclude(self, pooled: np.ndarray, cases: Sequence[Case]) -> np.ndarray:
        """(cases, sum of widths), the labels' raw scores."""
        return self.network.conclude(self.tensor(pooled), self.tensor(covariates_of(cases, self.task))).cpu().numpy()

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self.hardware.device)

    def _reduced(self, case: Case, samples: Samples, output: Output, rows: slice) -> Scored:
        scores, by_prototypes = (
            None if each is None else each[rows].numpy().copy() for each in (output.scores, output.prototype_scores)
        )
        seen, statistics = (
            self.sighting(output, rows),
            {name: value.item() for name, value in output.statistics.items()},
        )
        embedding = output.embedding[rows][samples.key].numpy().copy()
        scored = Scored(case, samples.info(), scores, by_prototypes, embedding, statistics)  # type: ignore[arg-type]
        scored.objection, scored.measures = self.input.objection(samples, seen), self.input.measures(samples)
        if samples.masks is not None and seen[0] is not None:
            _measure_outline(scored, seen[0] > 0.5, samples.masks > 127)
        if samples.masks is not None and samples.masks.any() and not self.input.marked and output.attention is not None:
            scored.attention = output.attention[rows][0].mean(0).numpy()
            scored.lesion = F.adaptive_avg_pool2d(torch.from_numpy(samples.masks[0] / 255), scored.attention.shape)[
                0
            ].numpy()
        return scored


def covariates_of(cases: Sequence[Case], task: Task) -> np.ndarray:
    """As `Truth.covariates`."""
    votes = [[(label, case.votes.get(label.name)) for label in task.covariates] for case in cases]
    rows = [[x for label, own in row for x in (label.encode(own) if own else [np.nan] * label.width)] for row in votes]
    return np.array(rows, np.float32).reshape(len(cases), sum(label.width for label in task.covariates))


def mean_statistics(scored: Sequence[Scored]) -> dict[str, float]:
    return {name: float(np.mean([item.statistics[name] for item in scored])) for name in scored[0].statistics}


def _packed(items: Iterable[Item], least_pixels: int) -> Iterator[list[Item]]:
    pack: list[Item] = []
    pixels = 0
    for case, samples in items:
        pack.append((case, samples))
        pixels += samples.images[:, 0].size
        if pixels >= least_pixels:
            yield pack
            pack, pixels = [], 0
    if pack:
        yield pack


def _measure_outline(scored: Scored, predicted: np.ndarray, true: np.ndarray) -> None:
    side = true.shape[-1]
    offsets = (np.arange(side) - (side - 1) / 2) / side
    discs = np.hypot(offsets[:, None], offsets).ravel() <= DISC_RADII[:, None]
    predicted, true = predicted.reshape(len(true), -1), true.reshape(len(true), -1)
    area = np.where(scored.info.outlined & true.any(1), true.sum(1), np.nan)
    scored.dice = 2 * (predicted & true).sum(1) / (predicted.sum(1) + area)
    shared = (torch.from_numpy(true).float() @ torch.from_numpy(discs).float().T).numpy()
    scored.disc_dice = 2 * shared / (discs.sum(1) + area[:, None])
