import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from dcmm_monai.errors import UserError
from dcmm_monai.metrics.thresholds import bounded_threshold, patients_needed, referral_bounds


def lower_bound(right, count):
    return binomtest(int(right), count).proportion_ci(method="exact").low


def right_at(threshold, chances, found):
    return np.sum((chances >= threshold) == found)


@pytest.mark.parametrize("share", [0.5, 0.8, 0.9, 0.95, 0.99])
def test_the_patients_needed_are_the_fewest_whose_exact_bound_reaches_the_share(share):
    count = patients_needed(share)
    assert lower_bound(count - 1, count - 1) < share <= lower_bound(count, count)
    with pytest.raises(UserError, match=f"at least {count} patients with ill, and there are {count - 1}"):
        bounded_threshold(np.full(2 * count, 0.5), np.arange(2 * count) % (count - 1), share, True, "ill")


@given(st.lists(st.integers(0, 20), min_size=17, max_size=60), st.sampled_from([0.5, 0.8]), st.booleans())
def test_the_exact_bound_holds_also_with_ties_and_no_bolder_threshold_keeps_it(steps, share, found):
    chances, count = np.array(steps) / 20, len(steps)
    threshold = bounded_threshold(chances, np.arange(count), share, found, "ill")
    assert lower_bound(right_at(threshold, chances, found), count) >= share
    bolder = threshold + (0.01 if found else -0.01)
    assert lower_bound(right_at(bolder, chances, found), count) < share


@pytest.mark.parametrize("found", [True, False])
@pytest.mark.parametrize("copies", [1, 4])
def test_new_patients_get_the_share_in_at_least_39_of_40_calibrations(found, copies):
    """With uniform probabilities, a threshold's true sensitivity is 1 − threshold. Copies add no knowledge."""
    rng, patients = np.random.default_rng(0), np.repeat(np.arange(50), copies)
    thresholds = np.array(
        [bounded_threshold(rng.random(50)[patients], patients, 0.8, found, "ill") for _ in range(3000)]
    )
    shares = 1 - thresholds if found else thresholds
    assert np.mean(shares >= 0.8) >= 0.975 and shares.mean() < 0.93


def test_one_patient_with_many_easy_cases_does_not_vouch_for_the_others():
    chances, patients = np.r_[np.linspace(0.1, 0.5, 29), np.full(500, 0.99)], np.r_[1:30, np.zeros(500)]
    threshold = bounded_threshold(chances, patients, 0.8, True, "ill")
    assert lower_bound(1 + right_at(threshold, chances[:29], True), 30) >= 0.8


@pytest.mark.parametrize(("distance", "refers"), [(1, True), (8, False)])
def test_two_thresholds_keep_both_bounds(distance, refers):
    present = np.arange(400) < 150
    chances = 1 / (1 + np.exp(-np.random.default_rng(0).normal(distance * (present - 0.5))))
    low, high = referral_bounds(chances, present, np.arange(400), 0.05, 0.1, "ill")
    assert lower_bound(right_at(low, chances[present], True), 150) >= 0.95
    assert lower_bound(right_at(high, chances[~present], False), 250) >= 0.9
    assert (low < high) == refers
