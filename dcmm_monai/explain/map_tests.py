"""Does a map mark what matters? Take away what it ranks first, and see how far the answer falls."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dcmm_monai.explain.explanation import Explanation
from dcmm_monai.explain.maps import FAILED, MAPS, PASSED, UNTESTED
from dcmm_monai.explain.shapley import regions_of, without
from dcmm_monai.metrics.bootstrap import Sample
from dcmm_monai.task import Label

REMOVED_SHARE = 1 / 6
RIVALS = ("centre", "average")
_FEWEST_CASES, _BORDER_SHARE, _ALARMING_SHARE, _ALARMING_RATIO = 10, 1 / 8, 0.3, 1.25


@dataclass
class Trial:
    """One case's map of one label, turned so that what speaks for the case's own answer is positive.

    Attributes:
        weights: (sum of widths,), from raw scores to the label's score, turned likewise.
        strength: how far that score is from the typical one.
    """

    why: Explanation
    values: np.ndarray
    weights: np.ndarray
    strength: float


def trials_of(explanations: Sequence[Explanation], method: str, label: Label) -> list[Trial]:
    trials = []
    for why in explanations:
        reading, contrast = why.readings[0], why.contrast_of(label)
        weights = np.zeros(len(reading.typical))
        weights[why.task.outputs[label.name]] = contrast.weights
        strength = weights @ (reading.output.scores[why.row, : len(weights)].numpy() - reading.typical)
        if (values := MAPS[method].values(reading, why.row, label, contrast)) is not None:
            trials.append(Trial(why, np.sign(strength) * values, np.sign(strength) * weights, abs(strength)))
    return trials


def first_patches(trial: Trial, average: np.ndarray) -> dict[str, np.ndarray]:
    """The sixth of the patches that the map, the centre and the `average` map each rank first. Never padding."""
    reading = trial.why.readings[0]
    filled = np.flatnonzero(regions_of(reading.fold, reading.samples.images[trial.why.row]) >= 0)
    places = np.array(np.unravel_index(filled, trial.values.shape)).T
    ranks = {"own": trial.values.ravel()[filled], "average": average.ravel()[filled]}
    ranks["centre"] = -np.linalg.norm(places - places.mean(0), axis=1)
    count = max(1, round(REMOVED_SHARE * len(filled)))
    return {name: filled[np.argsort(-rank, kind="stable")[:count]] for name, rank in ranks.items()}


def falls(trial: Trial, average: np.ndarray) -> dict[str, float]:
    """How far the score falls back towards the typical one without each of `first_patches`."""
    reading, row, removed = trial.why.readings[0], trial.why.row, first_patches(trial, average)
    keep = np.stack([np.setdiff1d(np.arange(trial.values.size), own) for own in removed.values()])
    scores = reading.output.scores[row].numpy() - without(reading.fold, reading.samples.images[row], keep)
    return dict(zip(removed, (scores[:, : len(trial.weights)] @ trial.weights).tolist(), strict=True))


def judge(trials: Sequence[Trial], share: float = 0.5, effect: Any = falls) -> dict[str, Any]:
    """A map has something to show where the answer is far from typical, so that `share` of the cases is tested.

    It has passed if it beats both rivals with intervals above zero, and failed if it is behind one.
    """
    total = sum(trial.values for trial in trials)
    tested = sorted(trials, key=lambda trial: -trial.strength)[: max(_FEWEST_CASES, round(share * len(trials)))]
    table = pd.DataFrame([effect(trial, total - trial.values) for trial in tested])
    return verdict_on(table, [trial.why.case.patient_id or trial.why.case.case_id for trial in tested])


def verdict_on(falls: pd.DataFrame, patients: Sequence[str]) -> dict[str, Any]:
    sample = Sample.of(pd.DataFrame({"patient_id": patients, "case_id": ""}), 1000).joined(falls)
    means = {name: sample.mean(sample[name]) for name in falls}
    gains = {name: means["own"].interval_of_difference(means[name]) for name in RIVALS}
    verdict = UNTESTED
    if len(falls) >= _FEWEST_CASES:
        ahead = all(gain and gain[0] > 0 for gain in gains.values())
        verdict = (
            PASSED
            if ahead
            else UNTESTED
            if all(falls["own"].mean() > falls[name].mean() for name in RIVALS)
            else FAILED
        )
    baselines = {name: means[name].value for name in RIVALS}
    return means["own"].entry() | {"baselines": baselines, "gain": gains, "verdict": verdict}


def check_maps(explanations: Sequence[Explanation]) -> dict[str, Any]:
    """The `explanations` of metrics.json: by method and label, the mean fall beside its rivals', and a verdict."""
    return {
        name: {
            label.name: judge(trials) for label in why.task.labels if (trials := trials_of(explanations, name, label))
        }
        for why in explanations[:1]
        for name, method in MAPS.items()
        if method.claims
    }


def evidence_places(explanations: Sequence[Explanation]) -> dict[str, Any]:
    """The share of the first target's evidence, for and against, outside the body and on the border.

    Each stands beside that part's share of the picture.
    """
    rows = []
    for trial in trials_of(explanations, "evidence", explanations[0].task.target) if explanations else ():
        reading, row, amounts = trial.why.readings[0], trial.why.row, np.abs(trial.values)
        if (body := reading.fold.input.body(reading.samples, row, amounts.shape)) is not None and amounts.any():
            filled = regions_of(reading.fold, reading.samples.images[row]) >= 0
            cells = np.argwhere(filled)
            places = (np.moveaxis(np.indices(filled.shape), 0, -1) + 0.5 - cells.min(0)) / (np.ptp(cells, axis=0) + 1)
            parts = (~body & filled, (np.abs(places - 0.5) > 0.5 - _BORDER_SHARE).any(-1) & filled)
            rows.append([(amounts[part].sum() / amounts.sum(), part.sum() / filled.sum()) for part in parts])
    return {
        name: {
            "value": share,
            "n": len(rows),
            "baselines": {"area": area},
            "alarming": share > max(_ALARMING_RATIO * area, _ALARMING_SHARE),
        }
        for name, (share, area) in zip(
            ("outside_body", "on_border"), np.mean(rows, 0).tolist() if rows else (), strict=False
        )
    }


def similar_case_agreement(explanations: Sequence[Explanation]) -> dict[str, Any]:
    """For each attribute, the share of cards whose similar cases agree with the model's rating, and the readers'.

    They agree where their mean is within half a point, or their majority is the class. Beside each stands how often
    the training cases' usual rating would.
    """
    found = {}
    for label in explanations[0].task.attributes if explanations and explanations[0].similar else ():
        rows = []
        for why in explanations:
            votes = [label.parse(str(case.rating.value)) for case in why.similar[label.name].nearest]
            calibration = why.calibrations[label.name]
            usual = label.known(
                calibration.typical if label.ordinal else calibration.logits(np.array(calibration.typical)).tolist()
            )
            theirs = [label.parse(str(why.answers[label.name].value)), why.case.consensus(label)]
            shown = [label.consensus(votes) if votes else np.nan, label.parse(str(usual.value))]
            rows.append([[np.nan if other is None else abs(own - other) <= 0.5 for own in shown] for other in theirs])
        shares = pd.DataFrame(np.reshape(rows, (-1, 4))).mean().tolist()
        found[label.name] = {
            name: {"value": value, "baselines": {"constant": constant}}
            for name, value, constant in zip(("model", "readers"), shares[::2], shares[1::2], strict=True)
            if not np.isnan(value)
        }
    return found
