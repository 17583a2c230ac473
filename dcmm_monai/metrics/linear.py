"""Logistic or ridge regression on plain numbers: what a network has to beat, and what finds shortcuts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dcmm_monai.metrics.columns import RIVAL
from dcmm_monai.task import Calibration, Label

_PENALTIES = np.logspace(-3, 1, 5)  # for features whose squares add up to 1 in an average case
_FOLDS = 5

Features = np.ndarray | Sequence[str]  # (cases, numbers) with NaN for what is unknown, or each case's category


@dataclass(frozen=True)
class LinearModel:
    """Raw scores (cases, width) = features @ `weights` + `bias`, where an unknown feature is its `mean`."""

    mean: list[float]
    weights: list[list[float]]
    bias: list[float]
    categories: list[str]
    calibration: dict[str, Any]

    @classmethod
    def fit(cls, label: Label, features: Features, truth: np.ndarray, patients: np.ndarray) -> "LinearModel":
        """The penalty is chosen by cross-validation over these patients."""
        categories = [] if isinstance(features, np.ndarray) else sorted(set(features) - {""})
        numbers = _numbers(features, categories)[rated := ~np.isnan(truth)]
        truth, mean = truth[rated], np.nan_to_num(pd.DataFrame(numbers).mean().to_numpy())
        reduced, back = _reduced(np.nan_to_num(numbers - mean))
        wanted = np.array([label.encode([vote]) for vote in truth])
        scores = {penalty: held_out(reduced, wanted, patients[rated], penalty) for penalty in _PENALTIES}
        penalty = min(scores, key=lambda penalty: _error(scores[penalty], wanted))
        weights, bias = _fit(reduced, wanted, penalty)
        calibration = label.calibrate(scores[penalty], truth, target=True)
        return cls(mean.tolist(), (back @ weights).tolist(), bias.tolist(), categories, vars(calibration))

    def columns(self, name: str, label: Label, features: Features) -> dict[str, Any]:
        """Its answers as columns of a predictions table."""
        scores = np.nan_to_num(_numbers(features, self.categories) - self.mean) @ np.array(self.weights) + self.bias
        calibration = Calibration(**self.calibration)
        own = label.columns(label.estimate(scores, calibration), calibration)
        own |= {} if calibration.threshold is None else {label.column("threshold"): calibration.threshold}
        return {RIVAL.format(name) + column: values for column, values in own.items()}


def held_out(features: np.ndarray, wanted: np.ndarray, patients: np.ndarray, penalty: float) -> np.ndarray:
    """Each case's scores by a model that was fitted on other patients."""
    codes = np.unique(patients, return_inverse=True)[1]
    folds, scores = np.random.default_rng(0).permutation(codes.max() + 1)[codes] % _FOLDS, np.zeros(wanted.shape)
    for fold in np.unique(folds) if codes.max() else ():
        weights, bias = _fit(features[folds != fold], wanted[folds != fold], penalty)
        scores[folds == fold] = features[folds == fold] @ weights + bias
    return scores


def _numbers(features: Features, categories: Sequence[str]) -> np.ndarray:
    if isinstance(features, np.ndarray):
        return features.astype(np.float32)
    return np.array([[own == name for name in categories] for own in features], np.float32)


def _reduced(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At unit length and in no more dimensions than there are cases, and the matrix that maps weights back."""
    scale = np.sqrt(np.square(centred).sum(1).mean()) or 1.0
    back = np.linalg.qr(centred.T)[0] if centred.shape[1] > len(centred) else np.eye(centred.shape[1])
    return centred @ back / scale, back / scale


def _fit(features: np.ndarray, wanted: np.ndarray, penalty: float) -> tuple[np.ndarray, np.ndarray]:
    from sklearn.linear_model import LogisticRegression, Ridge

    if wanted.shape[1] == 1:
        model = Ridge(penalty).fit(features, wanted[:, 0])
        return model.coef_[:, None], np.array([model.intercept_])
    weights, bias, classes = (
        np.zeros((features.shape[1], wanted.shape[1])),
        np.full(wanted.shape[1], -10.0),
        wanted.argmax(1),
    )
    if len(present := np.unique(classes)) > 1:
        model = LogisticRegression(C=1 / penalty, max_iter=300, tol=1e-3).fit(features, classes)
        bias[present[0]], own = 0, present[-len(model.coef_) :]  # of two classes, the first has no line of its own
        weights[:, own], bias[own] = model.coef_.T, model.intercept_
    return weights, bias


def _error(scores: np.ndarray, wanted: np.ndarray) -> float:
    from scipy.special import log_softmax

    return float(
        np.square(scores - wanted).mean() if wanted.shape[1] == 1 else -(wanted * log_softmax(scores, 1)).mean()
    )
