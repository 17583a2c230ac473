"""Thresholds that keep an error below a stated share, with confidence."""

import math
from bisect import bisect_left

import numpy as np

from dcmm_monai.errors import UserError
from dcmm_monai.metrics.bootstrap import binomial_bounds


def patients_needed(share: float) -> int:
    """The fewest with whom, if none is wrong, the lower end of a 95 % interval reaches `share`."""
    return math.ceil(math.log(binomial_bounds(1, 1)[0]) / math.log(share))


def check_enough(patients: int, share: float, found: bool, finding: str) -> None:
    if not 0 < share < 1:
        raise UserError(f"{share:g} is not a share between 0 and 1, such as 0.95")
    if patients < (needed := patients_needed(share)):
        what, who = ("sensitivity", "with") if found else ("specificity", "without")
        raise UserError(
            f"a {what} of {share:g} needs at least {needed} patients {who} {finding}, and there are {patients}"
        )


def bounded_threshold(chances: np.ndarray, patients: np.ndarray, share: float, found: bool, finding: str) -> float:
    """The probability from which to call the finding, so that the lower end of the interval of the share of these
    cases that is decided rightly is at least `share`. They all have the finding if `found`, and otherwise all lack it.
    """
    _, own, sizes = np.unique(patients, return_inverse=True, return_counts=True)
    check_enough(count := len(sizes), share, found, finding)
    worst_first = np.argsort(chances if found else -chances)
    # The bound holds for cases and for patients, so that one with many easy cases does not vouch for the others.
    lost = np.maximum(np.arange(1, len(chances) + 1) / len(chances), np.cumsum(1 / sizes[own[worst_first]]) / count)
    wrong = bisect_left(lost[:-1].tolist(), True, key=lambda part: binomial_bounds(1 - part, count)[0] < share)
    # A little beyond the last case that must be right, so that another machine's rounding leaves it there.
    edge = float(chances[worst_first[wrong]])
    return edge + (-1 if found else 1) * max(1e-4 * min(edge, 1 - edge), 1e-12)


def referral_bounds(
    chances: np.ndarray, present: np.ndarray, patients: np.ndarray, missed: float, false_alarms: float, finding: str
) -> tuple[float, float]:
    """Below the first, at most `missed` of the findings lie; from the second, at most `false_alarms` of the others.

    Where they cross, one threshold between them keeps both bounds, and no case is referred.
    """
    low = bounded_threshold(chances[present], patients[present], 1 - missed, True, finding)
    high = bounded_threshold(chances[~present], patients[~present], 1 - false_alarms, False, finding)
    return (low, high) if low < high else ((low + high) / 2,) * 2
