"""The metrics themselves, each on all resamples at once. A sample's columns are described in `columns`."""

from dataclasses import replace

import numpy as np
import pandas as pd

from dcmm_monai.metrics.bootstrap import Estimate, Sample, ratio
from dcmm_monai.metrics.columns import rounded
from dcmm_monai.task import Label

CALIBRATION_BINS = 10
_TOLERABLE_ECE = 0.05


def measure(label: Label, sample: Sample, target: bool) -> dict[str, Estimate]:
    """Every metric that the sample's answers allow. `_decided` leaves out the target's cases at the cutoff."""
    # Classes get Within-1 only as the paper's attributes do: of 0 and 1, every answer would be within one.
    as_scale = label.ordinal or (not target and len(label.classes) > 2)
    results = (_ratings(label, sample) if as_scale else {}) | _classes(label, sample)
    finding = _ranking(label, sample) | _calls(label, sample)
    if "probability" in sample:
        finding["ece"] = _ece(sample, sample["probability"], sample["present"])
        finding["brier"] = sample.mean((sample["probability"] - sample["present"]) ** 2)
    finding = {label.finding_metric(k) if k in ("auc", "ece", "brier") else k: v for k, v in finding.items()}
    results |= finding | _referrals(label, sample)
    if label.cutoff is not None:
        decided = sample.where(sample["truth"] != label.cutoff)
        without = _ranking(label, decided) | (_ratings(label, decided) | _calls(label, decided) if target else {})
        if left_out := len(sample.rows) - len(decided.rows):
            note = f"Leaves out the {left_out:,} with a mean rating of exactly {label.cutoff:g}."
            aside = f"Cases rated exactly {label.cutoff:g} are left out."
            without = {name: replace(found, note=note, why=f"{found.why} {aside}") for name, found in without.items()}
        if "auc" in without:
            results["auc"], results["auc_all"] = without.pop("auc"), results["auc"]
        if target:
            results |= {f"{name}_decided": estimate for name, estimate in without.items()}
    return results


def _ratings(label: Label, sample: Sample) -> dict[str, Estimate]:
    if "rating" not in sample:
        return {}
    if not label.numbered:
        errors = sample["rating"] - sample["number"]
        covered = {"coverage": sample.mean(sample["covered"], share=True)} if "covered" in sample else {}
        return {"mae": sample.mean(np.abs(errors)), "bias": sample.mean(errors)} | covered
    truth, answer = rounded(label, sample["number"]), sample["whole"]
    results = {
        "within_1": sample.mean(np.abs(truth - answer) <= 1, share=True),
        "mae": sample.mean(np.abs(sample["number"] - sample["rating"])),
    }
    if label.ordinal:
        # Quadratic weights: κ = 1 − E(t − a)² / (Et² + Ea² − 2 Et Ea), here with whole-number totals.
        count = sample.total()
        chance = count * sample.total(truth**2 + answer**2) - 2 * sample.total(truth) * sample.total(answer)
        kappa = 1 - ratio(count * sample.total((truth - answer) ** 2), chance)
        results["kappa"] = sample.estimate(kappa, why="Every rating and every answer is the same.")
    return results


def _classes(label: Label, sample: Sample) -> dict[str, Estimate]:
    if "choice" not in sample:
        return {}
    truth, size = sample["truth"].astype(int), len(label.classes)
    right = truth == sample["choice"]
    recalls = ratio(sample.totals(right, truth, size), sample.totals(1, truth, size))
    results = {
        "accuracy": sample.mean(right, share=True),
        "balanced_accuracy": _over_classes(label, sample, recalls),
    }
    if "probability_0" in sample:
        areas = [_areas(sample, sample[f"score_{k}"], truth == k)[0] for k in range(size)]
        probabilities = np.stack([sample[f"probability_{k}"] for k in range(size)], 1)
        results["auc"] = _over_classes(label, sample, np.stack(areas))
        results["ece"] = _ece(sample, probabilities.max(1), probabilities.argmax(1) == truth)
        results["brier"] = sample.mean(((probabilities - np.eye(size)[truth]) ** 2).sum(1))
    return results


def _over_classes(label: Label, sample: Sample, by_class: np.ndarray) -> Estimate:
    """The mean of `by_class` (classes, 1 + resamples) over the classes that occur."""
    patients = [sample.patients(sample["truth"] == k) for k in range(len(label.classes))]
    occurring = [count for count in patients if count]
    draws = ratio(np.nansum(by_class, 0), np.isfinite(by_class).sum(0) * (len(occurring) > 1))
    note = f"Over the {len(occurring)} of {len(patients)} classes that occur." if 0 in patients else ""
    estimate = sample.estimate(draws, share=True, why="All cases are of one class.")
    return replace(estimate, patients=min(occurring, default=0), note=note)


def _ranking(label: Label, sample: Sample) -> dict[str, Estimate]:
    if "score" not in sample:
        return {}
    present = sample["present"]
    patients = min(sample.patients(present), sample.patients(~present))
    why = f"{'Every' if present.any() else 'No'} case is “{label.question}”, so there is nothing to tell apart."
    areas = zip(("auc", "average_precision"), _areas(sample, sample["score"], present), strict=True)
    return {name: replace(sample.estimate(draws, share=True, why=why), patients=patients) for name, draws in areas}


def _areas(sample: Sample, score: np.ndarray, present: np.ndarray) -> np.ndarray:
    """(2, 1 + resamples): the area under the ROC curve (ties count half) and the average precision."""
    steps = np.unique(-score[present])  # both curves rise only at the scores of positives, highest first
    size = len(steps) + 1
    reached, passed = (np.searchsorted(steps, -score, side) for side in ("left", "right"))

    def areas(block: Sample) -> tuple[np.ndarray, np.ndarray]:
        hits = block.totals(present, reached, size)[:-1]
        alarms = block.totals(~present, reached, size).cumsum(0)
        higher = block.totals(~present, passed, size).cumsum(0)[:-1]
        positives, negatives, alarms = hits.sum(0), alarms[-1], alarms[:-1]
        auc = 1 - ratio(np.einsum("sr,sr->r", hits, alarms + higher) / 2, positives * negatives)
        found = hits.cumsum(0)
        precision = found / np.maximum(found + alarms, 1)
        return auc, ratio(np.einsum("sr,sr->r", hits, precision), positives * (negatives > 0))

    return np.hstack([areas(block) for block in sample.in_blocks(size)])


def _calls(label: Label, sample: Sample) -> dict[str, Estimate]:
    """`called` may be a fraction: the chance that a blind guess says yes."""
    if "called" not in sample:
        return {}
    present, called, finding = sample["present"].astype(float), sample["called"].astype(float), label.question

    def share(right: np.ndarray, among: np.ndarray, why: str) -> Estimate:
        draws = ratio(sample.total(right * among), sample.total(among))
        return sample.where(among > 0).estimate(draws, share=True) if among.any() else sample.estimate(draws, why=why)

    return {
        "sensitivity": share(called, present, f"No case is “{finding}”."),
        "specificity": share(1 - called, 1 - present, f"Every case is “{finding}”."),
        "ppv": share(present, called, f"The model called no case “{finding}”."),
        "npv": share(1 - present, 1 - called, f"The model called every case “{finding}”."),
    }


def _referrals(label: Label, sample: Sample) -> dict[str, Estimate]:
    """With two thresholds: the share of cases between them, and the errors outside them."""
    if "cleared" not in sample:
        return {}
    found, others = sample.where(sample["present"]), sample.where(~sample["present"])
    return {
        "referred": sample.mean(~sample["cleared"] & ~sample["alarmed"], share=True),
        "missed": found.mean(found["cleared"], share=True),
        "false_alarms": others.mean(others["alarmed"], share=True),
    }


def calibration_bins(probability: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1], probability)


def stated_and_seen(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Each case's probability of the finding or, without one, of its likeliest class, and whether it was so."""
    if "present" in rows:
        return rows["probability"].to_numpy(), rows["present"].to_numpy()
    probabilities = rows.filter(like="probability_").to_numpy()
    return probabilities.max(1), probabilities.argmax(1) == rows["truth"].to_numpy()


def miscalibrated(stated: np.ndarray, seen: np.ndarray) -> bool:
    """Whether the ECE matters, and is beyond chance: true probabilities too have a large one in a small sample."""
    bins = calibration_bins(stated)
    counts, expected, found = (np.bincount(bins, weights, CALIBRATION_BINS) for weights in (None, stated, seen))
    shares = (expected / np.maximum(counts, 1)).clip(0, 1)
    draws = np.random.default_rng(0).binomial(counts, shares, (1000, CALIBRATION_BINS))
    chance = np.quantile(np.abs(draws - expected).sum(1), 0.975)
    return bool(np.abs(found - expected).sum() > max(chance, _TOLERABLE_ECE * len(stated)))


def _ece(sample: Sample, probability: np.ndarray, happened: np.ndarray) -> Estimate:
    gaps = sample.totals(probability - happened, calibration_bins(probability), CALIBRATION_BINS)
    return sample.estimate(ratio(np.abs(gaps).sum(0), sample.total()))
