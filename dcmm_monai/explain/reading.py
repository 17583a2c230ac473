"""One network's reading of one case, in raw scores: what an explanation is worked out from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch

from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.engines.predictor import Predictor
from dcmm_monai.engines.scoring import Scored, covariates_of
from dcmm_monai.errors import UserError
from dcmm_monai.explain.shapley import regions_of, shapley_values
from dcmm_monai.networks import ATTENTION, MASK, AdditiveHierViT, HierViT, Output
from dcmm_monai.networks.additive import OTHER, SIZE
from dcmm_monai.transforms.samples import Samples

Corrections = Mapping[str, float]  # an attribute's name, and the vote that takes the place of the model's


@dataclass
class Reading:
    """Attributes:
    leader: in an ensemble, the first fold's reading. Its communities serve for all, as each fold numbers its own.
    """

    fold: Predictor
    case: Case
    samples: Samples
    seed: int = 0
    leader: "Reading | None" = None
    _values: dict[int, np.ndarray] = field(default_factory=dict)

    @cached_property
    def scored(self) -> Scored:
        return self.fold.score([(self.case, self.samples)])[0]

    @cached_property
    def pooled(self) -> np.ndarray:
        return self.fold.pooled([self.scored], self.fold.by_prototypes)[0]

    @cached_property
    def output(self) -> Output:
        """Of every sample, also those that do not count."""
        return self.fold.analyse(self.samples.images, [ATTENTION, MASK])

    @cached_property
    def shares(self) -> np.ndarray:
        """(S,), each sample's in the result."""
        weights = self.fold.input.weights(self.samples, self.output.scores.numpy())
        return weights / weights.sum()

    @cached_property
    def typical(self) -> np.ndarray:
        """(sum of widths,), the raw scores of a case of which nothing is known."""
        network = self.fold.network
        typical = np.concatenate([self.fold.calibration()[name].typical for name in self.fold.task.outputs])
        if isinstance(network, AdditiveHierViT):
            typical[: network.target_width] = network.baseline.tolist()
        return typical

    def communities(self, row: int) -> np.ndarray | None:
        """(h, w), each patch's strongest."""
        if self.leader:
            return self.leader.communities(row)
        if self.output.memberships is None:
            return None
        return self.output.memberships[row, self.fold.community_head].argmax(-1).numpy()

    def values(self, row: int) -> np.ndarray:
        """(h, w, sum of widths): what each patch adds to one sample's scores, beyond the typical ones."""
        if row not in self._values:
            image, total = self.samples.images[row], self.output.scores[row, : len(self.typical)].numpy() - self.typical
            regions = regions_of(self.fold, image, self.communities(row))
            self._values[row] = shapley_values(self.fold, image, regions, total, self.seed)
        return self._values[row]

    @torch.no_grad()
    def scores(self, corrections: Corrections, shown: Mapping[str, int]) -> np.ndarray:
        """(sum of widths,), with these `corrections` of the attributes' values that were `shown`."""
        task, network = self.fold.task, self.fold.network
        scores = self.fold.conclude(self.pooled[None], [self.case])[0].astype(float)
        if corrections and isinstance(network, AdditiveHierViT):
            change = sum(self._curve_terms(corrections, shown).values()) - sum(self._curve_terms({}, shown).values())
            scores[: network.target_width] += change
        elif corrections:
            scores[: network.target_width] += self._by_swapped_branches(corrections, shown)
        for name, vote in corrections.items():
            scores[task.outputs[name]] = task.label(name, task.attributes).as_scores([vote])
        return scores

    @torch.no_grad()
    def terms(self, corrections: Corrections, shown: Mapping[str, int]) -> dict[str, np.ndarray]:
        """Each (target width,). With the `typical` scores they add up to the targets' `scores`."""
        fold, network, width = self.fold, self.fold.network, self.fold.network.target_width
        known = network.covariate_terms(fold.tensor(covariates_of([self.case], fold.task)))[0].cpu().numpy()
        covariates = {label.name: term.astype(float) for label, term in zip(fold.task.covariates, known, strict=True)}
        rest = self.scores(corrections, shown)[:width] - self.typical[:width] - known.sum(0)
        if isinstance(network, AdditiveHierViT):
            terms = self._curve_terms(corrections, shown)
            return terms | ({OTHER: rest - sum(terms.values())} if network.extras[OTHER] else {}) | covariates
        if fold.input.together:
            own = self.scored.scores[:, :width] - self.typical[:width]
            return {f"picture_{row + 1}": share * own[row] for row, share in enumerate(self.shares)} | covariates
        if len(self.samples.weights) == 1 and (groups := self.communities(0)) is not None:
            values = self.values(0)[..., :width]
            used = np.unique(groups[values.any(-1)])
            return {f"community_{number + 1}": values[groups == number].sum(0) for number in used} | covariates
        return {OTHER if fold.task.attributes else "image": rest} | covariates

    def _curve_terms(self, corrections: Corrections, shown: Mapping[str, int]) -> dict[str, np.ndarray]:
        """A class's term is the mean over the model's probabilities, and so can lie beyond the value of a class that
        is further along the order. A correction then stops at it, and never moves the result against the order.
        """
        fold, task, network = self.fold, self.fold.task, cast(AdditiveHierViT, self.fold.network)
        pooled = np.stack([self.pooled, self.pooled])
        for name, vote in corrections.items():
            pooled[1, task.outputs[name]] = task.label(name, task.attributes).as_scores([vote])
        before, after = network.curve_terms(network.curve_inputs(fold.tensor(pooled))).cpu().numpy().astype(float)
        direction = np.pad(task.target.direction, (0, network.target_width - task.target.width))
        for index, label in enumerate(task.attributes):
            places = [label.index(corrections[label.name]) if label.name in corrections else -1, shown[label.name]]
            if set(places) <= set(label.ranking):
                way = np.sign(label.ranking.index(places[0]) - label.ranking.index(places[1])) * direction
                after[index] = np.where(way * (after[index] - before[index]) < 0, before[index], after[index])
        names = [label.name for label in task.attributes] + [SIZE] * network.extras[SIZE]
        return dict(zip(names, after, strict=True))

    def _by_swapped_branches(self, corrections: Corrections, shown: Mapping[str, int]) -> Any:
        """How the paper's network moves with the nearest prototype of each corrected value in its branch."""
        fold, network, values = self.fold, self.fold.network, []
        if not isinstance(network, HierViT) or self.output.attribute_features is None:
            raise UserError("this network does not derive its result from the ratings, so none can be corrected")
        for label, bank in zip(fold.task.attributes, network.banks, strict=True):
            value = label.index(corrections[label.name]) if label.name in corrections else shown[label.name]
            if value != shown[label.name] and not bank.valid[value].any():
                raise UserError(f"no training case had the {label.name} {label.values[value]}, so it has no prototype")
            values.append(-1 if value == shown[label.name] else value)
        if max(values) < 0:
            return 0
        branches = self.output.attribute_features[torch.from_numpy(self.samples.weights > 0)].to(fold.hardware.device)
        targets = network.corrected_targets(branches, values).cpu().numpy()
        return fold.pool(targets, self.scored.info.weights) - self.pooled[: network.target_width]
