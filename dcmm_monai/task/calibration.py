"""What turns a label's raw scores into probabilities and decisions, and how it is fitted on held-out cases."""

from dataclasses import dataclass

import numpy as np

THRESHOLD_RULE = (
    "The threshold is the share of validation cases that have the finding. "
    "For calibrated probabilities this gives the highest sum of sensitivity and specificity."
)
MIN_CASES, MIN_PER_SIDE = 10, 2
# The prior keeps a small or perfectly separated validation set from giving certainty.
_LOG_SLOPE_SD, _OFFSET_SD = 0.6, 1.5


@dataclass(frozen=True)
class Calibration:
    """One label's logits are `slope` × raw scores + `offset`.

    Attributes:
        typical: the raw scores that stand for knowing nothing of a case. Terms and maps start from them.
        fitted: whether there were enough cases to fit it.
        threshold: the probability from which a target's finding is called. An attribute has none.
        referral: two probabilities of the finding, between which a case is referred to a person.
        margin: half the width of a number's prediction interval.
        bounds: the shares of missed findings and of false alarms that `referral` was set not to exceed.
    """

    slope: float
    offset: tuple[float, ...]
    typical: tuple[float, ...]
    fitted: bool = False
    threshold: float | None = None
    referral: tuple[float, float] | None = None
    margin: float | None = None
    bounds: tuple[float, float] | None = None

    def logits(self, scores: np.ndarray) -> np.ndarray:
        return self.slope * scores + self.offset


def enough(outcomes: np.ndarray) -> bool:
    counts = np.unique(outcomes, return_counts=True)[1]
    return len(outcomes) >= MIN_CASES and int((counts >= MIN_PER_SIDE).sum()) >= 2


def fit_softmax(logits: np.ndarray, truth: np.ndarray) -> tuple[float, np.ndarray]:
    """The likeliest factor > 0 and offsets in softmax(factor × logits + offsets), under priors around 1 and 0."""
    from scipy import optimize, special

    wanted = np.eye(logits.shape[1])[truth]
    spread = np.array([_LOG_SLOPE_SD] + [_OFFSET_SD] * logits.shape[1])

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = np.exp(parameters[0]) * logits
        log_probabilities = special.log_softmax(scaled + parameters[1:], 1)
        errors = np.exp(log_probabilities) - wanted
        gradient = np.r_[(errors * scaled).sum(), errors.sum(0)] + parameters / spread**2
        return -(wanted * log_probabilities).sum() + ((parameters / spread) ** 2).sum() / 2, gradient

    best = optimize.minimize(loss, np.zeros(len(spread)), jac=True, bounds=[(-10, 10)] * len(spread)).x
    return float(np.exp(best[0])), best[1:]
