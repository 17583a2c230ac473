"""Training on less than the data offers, to learn what more labels are worth."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

from dcmm_monai.cohorts.cohort import Case, Cohort
from dcmm_monai.cohorts.linking import patient_key
from dcmm_monai.cohorts.splits import case_class
from dcmm_monai.errors import UserError


@dataclass(frozen=True)
class Thinning:
    """A config's optional `thinning`, applied after the split. Test cases stay as they are.

    Args:
        patients: the share of each class's training patients that is kept.
        attributes: the share of training patients, and of validation patients, whose attribute ratings are kept.
        seed: with one seed, a smaller share is part of a larger one.
    """

    patients: float = 1.0
    attributes: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        if not (0 < self.patients <= 1 and 0 < self.attributes <= 1):
            raise UserError(f"the shares {self.patients} and {self.attributes} must be above 0 and at most 1")

    def __call__(self, cohort: Cohort) -> Cohort:
        kept = self._drawn(cohort.part("train"), self.patients, lambda case: case_class(case, cohort))
        spare = (case.case_id for case in cohort.part("train") if patient_key(case) not in kept)
        cohort = cohort.without(spare, "left out to train on fewer patients")
        rated = self._drawn(cohort.part("train") + cohort.part("val"), self.attributes, lambda case: case.split)
        attributes = {label.name for label in cohort.task.attributes}
        cases = (
            case
            if case.split == "test" or patient_key(case) in rated
            else replace(case, votes={name: own for name, own in case.votes.items() if name not in attributes})
            for case in cohort.cases
        )
        return replace(cohort, cases=tuple(cases))

    def _drawn(self, cases: Sequence[Case], share: float, stratum: Callable[[Case], Hashable]) -> set[str]:
        strata = defaultdict(list)
        for patient, case in {patient_key(case): case for case in cases}.items():
            strata[stratum(case)].append((hashlib.sha256(f"{self.seed} {patient}".encode()).digest(), patient))
        return {patient for own in strata.values() for _, patient in sorted(own)[: math.ceil(share * len(own))]}
