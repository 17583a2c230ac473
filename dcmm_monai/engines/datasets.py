"""The data sets and loaders of a training: which samples an epoch draws, and their labels as tensors."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from dcmm_monai.cohorts.cohort import Case, Cohort
from dcmm_monai.engines.hardware import Hardware
from dcmm_monai.engines.scoring import Item, covariates_of
from dcmm_monai.errors import UserError
from dcmm_monai.networks import Network, Truth
from dcmm_monai.runs.cache import SampleCache, name_for, recipe_of
from dcmm_monai.task import Task
from dcmm_monai.transforms.pipelines import Augmentation
from dcmm_monai.transforms.samples import Samples

_CASES_PER_BATCH = 16


class Prepared(Protocol):
    @property
    def cohort(self) -> Cohort: ...
    @property
    def cache(self) -> SampleCache: ...


def truth_of(cases: Sequence[Case], task: Task) -> Truth:
    votes = [[(label, case.votes.get(label.name)) for label in task.labels] for case in cases]
    scores = [[x for label, own in row for x in (label.encode(own) if own else [0.0] * label.width)] for row in votes]
    values = [[label.index(label.consensus(own)) if own else -1 for label, own in row] for row in votes]
    return Truth(torch.tensor(scores), torch.tensor(values), torch.from_numpy(covariates_of(cases, task)))


@dataclass(frozen=True)
class Sampler:
    """What one epoch is.

    Args:
        draws_per_case: how often each case is drawn, so that all weigh the same. None: every sample once.
        even_share: the share of draws that take any of the case's slices, not one by the area of its outline.
        teaching_share: the share of draws that take one of its rough or background crops, if it has any.
        min_samples, max_samples: an epoch is repeated up to, or cut off at, this many samples.
    """

    draws_per_case: int | None = 1
    even_share: float = 0.0
    teaching_share: float = 0.0
    min_samples: int = 0
    max_samples: int | None = None

    def __post_init__(self) -> None:
        for name in ("draws_per_case", "max_samples"):
            if (count := getattr(self, name)) is not None and (not isinstance(count, int) or count < 1):
                raise UserError(f"{name} is {count!r}, but must be a whole number from 1, or null")

    def length(self, weights: Sequence[np.ndarray]) -> int:
        natural = sum(map(len, weights)) if self.draws_per_case is None else self.draws_per_case * len(weights)
        return min(max(natural, self.min_samples), self.max_samples or 2**62)

    def draw(self, weights: Sequence[np.ndarray], count: int, random: np.random.Generator) -> np.ndarray:
        """(count, 2): a case and one of its samples."""
        sizes = np.array([len(weight) for weight in weights])
        starts = np.cumsum(sizes) - sizes
        population = sizes.sum() if self.draws_per_case is None else len(sizes)
        picks = np.concatenate([random.permutation(population) for _ in range(-(-count // population))])[:count]
        if self.draws_per_case is None:
            cases = np.searchsorted(starts, picks, "right") - 1
            return np.stack([cases, picks - starts[cases]], 1)
        # Each case's chances add up to 1, so its samples lie between its index and the next in the running sum.
        chances = [self._chances(own.astype(float)) for own in weights]
        samples = np.searchsorted(np.cumsum(np.concatenate(chances)), picks + random.random(count), "right")
        return np.stack([picks, np.clip(samples - starts[picks], 0, sizes[picks] - 1)], 1)

    def _chances(self, weights: np.ndarray) -> np.ndarray:
        """A sample that only teaches has the weight NaN."""
        teaching, weights = np.isnan(weights), np.nan_to_num(weights)
        own = (1 - self.even_share) * weights / weights.sum() + self.even_share * ~teaching / (~teaching).sum()
        return (
            (1 - self.teaching_share) * own + self.teaching_share * teaching / teaching.sum() if teaching.any() else own
        )


class SampleDataset(Dataset):
    """The training cases' samples, as dictionaries of tensors. The trainer augments them a batch at a time.

    A frozen encoder's features are computed once and cached, which an endless augmentation would not allow. Each
    sample then has a fixed number of `views`: itself, and augmented copies. With None, nothing is cached.
    """

    def __init__(
        self,
        data: Prepared,
        network: Network,
        augmentation: Sequence[Callable] | None,
        views: int | None,
        hardware: Hardware,
    ) -> None:
        if views is not None and (type(views) is not int or views < 1):
            raise UserError(f"--views is {views!r}, but must be a whole number from 1, or null")
        self.cohort, self.cache, self.network, self.hardware = data.cohort, data.cache, network, hardware
        self.cases = self.cohort.part("train")
        self.truth = truth_of(self.cases, self.cohort.task)
        infos = [self.cache.infos[case.case_id] for case in self.cases]
        self.weights = [np.where((info.weights == 0) & (info.regions < 0), np.nan, info.weights) for info in infos]
        if self.cache.input.together:
            self.weights = [np.ones(1)] * len(infos)
        self.starts = np.cumsum([0, *map(len, self.weights)])
        self.with_masks = any(info.outlined.any() for info in infos)
        steps = [*self.cache.preprocessing.random, *(augmentation or ())]
        self.augmentation = Augmentation(steps, network.size_embed is not None)
        self.cached = network.encoder.cached and views is not None
        self.views = views if views and self.cached and steps else 1
        self._recipe = recipe_of(steps)
        if self.cached:
            frozen = (
                value.detach().cpu().numpy().tobytes()
                for value in network.encoder.parameters()
                if not value.requires_grad
            )
            about = (network.options, getattr(network.encoder, "fixed", 0), network.windows, hardware.device.type)
            self._stem = name_for(repr(about).encode(), *frozen)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        """Indices beyond the length are further views. A case of several pictures comes whole."""
        view, index = divmod(index, len(self))
        if view >= self.views:
            raise IndexError(index)
        case = int(np.searchsorted(self.starts, index, "right")) - 1
        samples, row = self.samples(self.cases[case], view), index - self.starts[case]
        rows = slice(None) if self.cache.input.together else row
        item = {"image": samples.images[rows], "outlined": samples.outlined[rows], "present": samples.present[rows]}
        if self.with_masks:
            item["mask"] = (
                np.zeros_like(samples.images[:, :1], np.uint8)[rows] if samples.masks is None else samples.masks[rows]
            )
        if samples.features is not None:
            item["features"] = samples.features[rows]
        # A slice beyond a nodule's ends teaches only the outline.
        values = self.truth.values[case] if samples.weights[row] else torch.full_like(self.truth.values[case], -1)
        known = {"label": self.truth.scores[case], "values": values, "covariates": self.truth.covariates[case]}
        return {key: torch.from_numpy(np.asarray(value)) for key, value in item.items()} | known

    def samples(self, case: Case, view: int = 0) -> Samples:
        """Any case of the cohort. Those that are not trained on get their features in float32, as predictions do."""
        if not self.cached:
            return self.cache[case]
        hardware = self.hardware if case.split == "train" else self.hardware.exact()
        digest = self.cache.infos[case.case_id].facts["digest"]
        name = name_for(f"{self._stem} {digest} {hardware.mixed} {view}".encode(), self._recipe if view else b"")
        stored = self.cache.entry(name, lambda: self._encoded(self.cache[case], view, hardware))
        return replace(stored, **vars(self.cache.infos[case.case_id]))

    @torch.no_grad()
    def _encoded(self, samples: Samples, view: int, hardware: Hardware) -> Samples:
        images = torch.from_numpy(samples.images).float()
        if view:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(zlib.crc32(f"{samples.facts['digest']} {view}".encode()))
                images, masks = self.augmentation(
                    images, None if samples.masks is None else torch.from_numpy(samples.masks) / 255
                )
            samples = replace(samples, images=images.half().numpy())
            samples = samples if masks is None else replace(samples, masks=(255 * masks).round().byte().numpy())
        with hardware.autocast():
            features = self.network.encoder.stem(self.network.pixels(hardware.put(images)))
        return replace(samples, features=features.half().cpu().numpy())


class EpochLoader(DataLoader):
    """An epoch's batches depend on the seed and the epoch alone. Ranks divide each batch among them.

    Further `options` are those of torch's DataLoader.
    """

    def __init__(self, dataset: SampleDataset, sampler: Sampler, batch_size: int, seed: int, **options: Any) -> None:
        if batch_size % dataset.hardware.ranks:
            raise UserError(f"--batch_size {batch_size} cannot be divided among {dataset.hardware.ranks} ranks")
        draws = _Draws(dataset, sampler, batch_size, seed)
        super().__init__(dataset, batch_sampler=draws, collate_fn=_collated, generator=torch.Generator(), **options)


@dataclass
class _Draws:
    dataset: SampleDataset
    sampler: Sampler
    batch_size: int
    seed: int
    epoch: int = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return -(-self.sampler.length(self.dataset.weights) // self.batch_size)

    def __iter__(self) -> Iterator[list[int]]:
        dataset, random = self.dataset, np.random.default_rng([self.seed, self.epoch])
        cases, rows = self.sampler.draw(dataset.weights, len(self) * self.batch_size, random).T
        indices = dataset.starts[cases] + rows + len(dataset) * random.integers(dataset.views, size=len(cases))
        yield from indices.reshape(len(self), dataset.hardware.ranks, -1)[:, dataset.hardware.rank].tolist()


def _collated(items: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
    """Several pictures of a case stand one after another, and "case" says whose each is."""
    if items[0]["image"].ndim == 3:
        return {key: torch.stack([item[key] for item in items]) for key in items[0]}
    of_cases = ("label", "values", "covariates")
    batch = {key: (torch.stack if key in of_cases else torch.cat)([item[key] for item in items]) for key in items[0]}
    return batch | {"case": torch.repeat_interleave(torch.tensor([len(item["image"]) for item in items]))}


class CaseDataset(Dataset):
    """Whole cases of one `split`. Further readers' outlines show a nodule again, which no epoch has time for."""

    def __init__(self, samples: SampleDataset, split: str) -> None:
        self.source, self.cases = samples, samples.cohort.part(split)

    def __len__(self) -> int:
        return len(self.cases)

    def __getitem__(self, index: int) -> Item:
        samples = self.source.samples(self.cases[index])
        return self.cases[index], samples.take(samples.regions == samples.regions[0])


class CaseLoader(DataLoader):
    """This rank's share of the cases, as lists. Nothing is padded, so each case counts once."""

    def __init__(self, dataset: CaseDataset, **options: Any) -> None:
        own = list(dataset.source.hardware.share(range(len(dataset))))
        batches = [own[start : start + _CASES_PER_BATCH] for start in range(0, len(own), _CASES_PER_BATCH)] or [[]]
        super().__init__(dataset, batch_sampler=batches, collate_fn=list, generator=torch.Generator(), **options)
