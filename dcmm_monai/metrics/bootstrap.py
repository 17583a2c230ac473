"""Patient-level bootstrap. A resample is a weight for each patient, so all resamples are computed at once."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse, special

RESAMPLES = 1000
FEW_PATIENTS = 10
_TAIL = 0.025
_TOTALS_AT_ONCE, _LEAST_BLOCK = 2**20, 32


@dataclass(frozen=True)
class Estimate:
    """One metric on the data and on its resamples.

    Attributes:
        draws: (1 + resamples,), the data's own value first; NaN where the metric is undefined.
        patients: how many independent patients the value rests on; for a ranking, those of the rarer side.
        share: whether the metric is a share of things that can go right or wrong.
        why: what it means if the value is undefined.
    """

    draws: np.ndarray
    n: int
    patients: int
    share: bool
    why: str
    note: str = ""

    @property
    def value(self) -> float | None:
        return float(self.draws[0]) if np.isfinite(self.draws[0]) else None

    def entry(self) -> dict[str, Any]:
        """The form that metrics.json holds."""
        if (value := self.value) is None:
            return {"value": None, "why": self.why}
        interval, caveat = self._interval(value) if len(self.draws) > 1 else (None, "")
        note = " ".join(filter(None, (self.note, caveat)))
        return {"value": value, "interval": interval, "n": self.n} | ({"note": note} if note else {})

    def _interval(self, value: float) -> tuple[list[float] | None, str]:
        low, high = _percentiles(self.draws)
        if self.patients >= FEW_PATIENTS and high - low > 1e-9:
            return [low, high], ""
        if self.share:
            return binomial_bounds(value, self.patients), "The interval is a binomial bound on patients."
        if self.patients >= FEW_PATIENTS // 2 and high - low > 1e-9:
            return [low, high], "With so few patients the interval may be too narrow."
        return None, "Too few patients, or too little variation, for an interval."

    def interval_of_difference(self, other: "Estimate") -> list[float] | None:
        """The paired interval of this minus `other`, which must come from the same resamples."""
        if self.value is None or other.value is None or len(self.draws) == 1:
            return None
        low, high = _percentiles(self.draws - other.draws)
        patients = min(self.patients, other.patients)
        if self.share and (patients < FEW_PATIENTS or high - low <= 1e-9):
            unseen = binomial_bounds(0, patients)[1]  # the share of patients that so small a sample can miss
            return [max(low - unseen, -1.0), min(high + unseen, 1.0)]
        return [low, high] if patients >= FEW_PATIENTS // 2 else None


def _percentiles(draws: np.ndarray) -> tuple[float, float]:
    """The central 95 %, stretched to hold the value itself, which resampling can overshoot (as for ECE)."""
    low, high = np.nanquantile(draws, [_TAIL, 1 - _TAIL])
    return float(min(low, draws[0])), float(max(high, draws[0]))


def binomial_bounds(share: float, patients: int) -> list[float]:
    """Clopper–Pearson, as if each patient were one trial. Resampling cannot show errors that it has not seen."""
    right, wrong = share * patients, (1 - share) * patients
    low = special.betaincinv(right, wrong + 1, _TAIL) if right > 1e-9 else 0
    high = special.betaincinv(right + 1, wrong, 1 - _TAIL) if wrong > 1e-9 else 1
    return [float(low), float(high)]


def patient_codes(table: pd.DataFrame) -> np.ndarray:
    """Each row's patient as a number from 0. A case without a patient counts as a patient of its own."""
    patients = table["patient_id"].astype("string").fillna("")
    return pd.factorize(patients.mask(patients == "", "\n" + table["case_id"].astype("string")), sort=True)[0]


@dataclass(frozen=True)
class Sample:
    """Rows with a `patient` code, and `weights` (patients, 1 + resamples): how often each resample draws each."""

    rows: pd.DataFrame
    weights: np.ndarray

    @classmethod
    def of(cls, table: pd.DataFrame, resamples: int) -> "Sample":
        codes = patient_codes(table)
        count, generator = codes.max(initial=0) + 1, np.random.default_rng(0)
        weights = np.ones((count, 1 + resamples))
        for draw in range(1, 1 + resamples):
            weights[:, draw] = np.bincount(generator.integers(count, size=count), minlength=count)
        return cls(pd.DataFrame({"patient": codes}, index=table.index), weights)

    def __getitem__(self, column: str) -> np.ndarray:
        return self.rows[column].to_numpy()

    def __contains__(self, column: str) -> bool:
        return column in self.rows

    def joined(self, columns: pd.DataFrame) -> "Sample":
        """The rows that `columns` has, by index, with those columns."""
        return replace(self, rows=columns.assign(patient=self.rows["patient"].loc[columns.index].to_numpy()))

    def where(self, keep: np.ndarray) -> "Sample":
        return replace(self, rows=self.rows[keep])

    def unresampled(self) -> "Sample":
        return replace(self, weights=self.weights[:, :1])

    def in_blocks(self, bins: int) -> list["Sample"]:
        """The same rows with a few resamples each, so that `totals` over very many bins stay small."""
        width = max(_LEAST_BLOCK, _TOTALS_AT_ONCE // bins)
        starts = range(0, self.weights.shape[1], width)
        return [replace(self, weights=self.weights[:, start : start + width]) for start in starts]

    def patients(self, keep: np.ndarray | slice = slice(None)) -> int:
        return len(np.unique(self["patient"][keep]))

    def totals(self, values: ArrayLike, bins: np.ndarray, size: int) -> np.ndarray:
        """(size, 1 + resamples): the weighted sum of the rows' `values` in each bin."""
        values = np.broadcast_to(np.asarray(values, dtype=float), bins.shape)
        by_patient = sparse.csr_array((values, (bins, self["patient"])), shape=(size, len(self.weights)))
        by_patient.eliminate_zeros()
        return by_patient @ self.weights

    def total(self, values: ArrayLike = 1) -> np.ndarray:
        """(1 + resamples,): the weighted sum of the rows' `values`."""
        return self.totals(values, np.zeros(len(self.rows), dtype=int), 1)[0]

    def mean(self, values: np.ndarray, share: bool = False) -> Estimate:
        return self.estimate(ratio(self.total(values), self.total()), share)

    def estimate(self, draws: np.ndarray, share: bool = False, why: str = "") -> Estimate:
        why = why if why and len(self.rows) else "No case has a reference value for this."
        return Estimate(draws, len(self.rows), self.patients(), share, why)


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """top / bottom, NaN where there is nothing to divide by."""
    return np.divide(top, bottom, out=np.full(np.shape(top), np.nan), where=bottom > 0)
