"""The push: every prototype becomes the token map of a real, unaugmented training sample of its value."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from dcmm_monai.engines.datasets import SampleDataset
from dcmm_monai.engines.scoring import Scorer
from dcmm_monai.errors import UserError
from dcmm_monai.networks import HierViT
from dcmm_monai.networks.prototypes import Prototypes


@dataclass(frozen=True)
class Push:
    """
    Args:
        warmup_epochs: the first push follows this epoch. Until then, prototypes play no part.
        every: epochs between pushes.
        all_slices: whether every slice is a candidate, and not only the one that shows each case best.
    """

    warmup_epochs: int = 2
    every: int = 2
    all_slices: bool = False

    def __post_init__(self) -> None:
        if self.every < 1:
            raise UserError(f"every is {self.every}, but must be 1 or more")

    def due(self, epoch: int) -> bool:
        return epoch >= self.warmup_epochs and (epoch - self.warmup_epochs) % self.every == 0

    @torch.no_grad()
    def __call__(self, scorer: Scorer, dataset: SampleDataset, exact: bool = False) -> None:
        """Search the training cases, on all ranks. With `exact`, in float32."""
        scorer = replace(scorer, hardware=scorer.hardware.exact()) if exact else scorer
        network, hardware = cast(HierViT, scorer.network), scorer.hardware
        rows = [row for row, case in enumerate(dataset.cohort.cases) if case.split == "train"]  # of splits.csv
        rated = dataset.truth.values[:, network.targets :].numpy()
        candidates = np.array(
            [
                (case, sample)
                for case, weights in enumerate(dataset.weights)
                if (rated[case] >= 0).any()
                for sample in (np.flatnonzero(weights > 0) if self.all_slices else [np.nanargmax(weights)])
            ]
        )
        values = rated[candidates[:, 0]]

        def passes(indices: np.ndarray) -> Iterator[tuple[np.ndarray, Tensor, Tensor]]:
            size = max(1, hardware.pixels_per_pass // next(network.banks).crops[0, 0, 0].numel())
            for start in range(0, len(indices), size):
                chunk = indices[start : start + size]
                images = np.stack([dataset.cache[dataset.cases[c]].images[s] for c, s in candidates[chunk]])
                tokens = scorer.analyse(images).attribute_features
                assert tokens is not None
                yield chunk, torch.from_numpy(images).float().to(hardware.device), tokens.to(hardware.device)

        own = []
        for chunk, _, tokens in passes(np.asarray(hardware.share(range(len(candidates))), int)):
            to_all = [bank.distances(tokens[:, a]).cpu().numpy() for a, bank in enumerate(network.banks)]
            own.append(np.stack([to_all[a][np.arange(len(chunk)), values[chunk, a]] for a in range(len(to_all))], 1))
        distances = np.concatenate(hardware.gather(own))
        distinct = network.prototype_loss == "nearest"
        chosen = [
            bank.choose(distances[:, a], values[:, a], candidates[:, 0], distinct)
            for a, bank in enumerate(network.banks)
        ]

        labels = dataset.truth.scores.to(hardware.device).split(network.widths, 1)[network.targets :]
        for bank, slots in zip(network.banks, chosen, strict=True):
            bank.valid.copy_(torch.from_numpy(slots >= 0))
            bank.crops.zero_()  # an empty slot must not keep a patient of the parent run
            bank.source.copy_(torch.from_numpy(np.where(slots >= 0, np.array(rows)[candidates[slots, 0]], -1)))
        for chunk, images, tokens in passes(np.setdiff1d(np.concatenate(chosen), [-1])):
            crops = (255 * network.pixels(images)).round().byte()
            for a, (bank, slots) in enumerate(zip(network.banks, chosen, strict=True)):
                where = np.nonzero(np.isin(slots, chunk))
                row = np.searchsorted(chunk, slots[where])
                bank.vectors[where] = tokens[row, a, :-1].flatten(1)
                bank.crops[where] = crops[row, : bank.crops.shape[2]]
                bank.side_mm[where] = images[row, -1, 0, 0] * (network.size_embed is not None)
                bank.scores[where] = _as_head_output(bank, labels[a][candidates[slots[where], 0]], where[0])


def _as_head_output(bank: Prototypes, truth: Tensor, values: np.ndarray) -> Tensor:
    """A scaled rating as it is. The readers' votes become logits, in which the consensus class leads."""
    if bank.scores.shape[-1] == 1:
        return truth
    return (truth + 0.02 + 0.02 * torch.eye(truth.shape[1], device=truth.device)[values]).log()
