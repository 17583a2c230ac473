import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.special import expit, softmax

from dcmm_monai.metrics.measures import miscalibrated
from dcmm_monai.task import Classes, Number, Scale

SCALE = Scale("m", scale=(1, 5), finding="bad", cutoff=3)


def calibrated(label, scores, truth):
    return label.calibrate(np.reshape(scores, (-1, label.width)), np.array(truth, float), target=True)


def fit_calibration(label, scores, truth):
    calibration = calibrated(label, scores, truth)
    return calibration.slope, np.array(calibration.offset), calibration.fitted


def test_a_scale_recovers_the_curve_that_drew_its_cases():
    rng = np.random.default_rng(0)
    scores = rng.random((20000, 1))
    truth = np.where(rng.random(20000) < expit(7 * scores[:, 0] - 4.5), 4, 3)
    slope, offset, fitted = fit_calibration(SCALE, scores, truth)
    assert fitted and (slope, *offset) == approx((7, -4.5), rel=0.05)


def test_classes_recover_temperature_and_prevalence():
    rng = np.random.default_rng(0)
    scores = 3 * rng.normal(size=(20000, 3))
    wanted = softmax(0.5 * scores + [1, 0, -1], 1)
    truth = (rng.random((20000, 1)) > wanted.cumsum(1)).sum(1)
    slope, offset, fitted = fit_calibration(Classes("d", classes=("a", "b", "c")), scores, truth)
    assert fitted and softmax(slope * scores + offset, 1) == approx(wanted, abs=0.03)


def test_perfect_separation_does_not_give_certainty():
    scores, truth = np.repeat([[0.4], [0.7]], 6, 0), np.repeat([2, 4], 6)
    slope, offset, fitted = fit_calibration(SCALE, scores, truth)
    assert fitted and 0.01 < expit(0.4 * slope + offset[0]) < 0.2 and 0.8 < expit(0.7 * slope + offset[0]) < 0.99


def test_too_few_cases_keep_the_prior():
    truth = [1] * 20 + [5] + [np.nan] * 5
    slope, offset, fitted = fit_calibration(SCALE, np.zeros((26, 1)), truth)
    assert not fitted and 3 < 1 + 4 * -offset[0] / slope < 3.5
    assert calibrated(SCALE, np.zeros(26), truth).threshold == 0.5


def test_the_threshold_is_the_share_of_rated_cases_with_the_finding():
    assert calibrated(SCALE, np.zeros(15), [1, 3, 3, 3.25, np.nan] * 3).threshold == 0.25
    ill = Classes("d", classes=("ill", "well"), finding="ill")
    assert calibrated(ill, np.zeros(24), [0, 1, 1, 1] * 3).threshold == 0.25


@pytest.mark.parametrize("count", [9, 25, 200])
def test_a_numbers_interval_covers_nine_in_ten_new_cases(count):
    """Whatever the errors' distribution, a conformal interval covers ⌈0.9 (n + 1)⌉ / (n + 1) on average."""
    age, rng, covered = Number("age", number=(20, 70)), np.random.default_rng(count), []
    for _ in range(300):
        scores = rng.random((count + 50, 1))
        truth = 20 + 50 * scores[:, 0] + rng.exponential(5, count + 50)
        calibration = calibrated(age, scores[:count], truth[:count])
        own = age.columns(age.estimate(scores[count:], calibration), calibration)
        covered.append((own["age_low"] <= truth[count:]) & (truth[count:] <= own["age_high"]))
    assert np.mean(covered) == approx(np.ceil(0.9 * (count + 1)) / (count + 1), abs=0.015)


def test_too_few_cases_give_a_number_no_interval():
    age = Number("age", number=(20, 70))
    assert list(age.columns(np.array([[30.0]]), calibrated(age, np.zeros(9), [*range(8), np.nan]))) == ["age_pred"]


@pytest.mark.parametrize("count", [30, 300, 3000])
def test_true_probabilities_are_seldom_called_miscalibrated_and_overconfident_ones_are(count):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(100, count))
    seen = rng.random(logits.shape) < expit(logits)
    assert np.mean(list(map(miscalibrated, expit(logits), seen))) <= 0.07
    assert np.mean(list(map(miscalibrated, expit(6 * logits), seen))) >= 0.7


@given(st.lists(st.tuples(st.floats(-50, 50), st.integers(0, 1)), max_size=40))
def test_calibration_never_reverses_the_order_of_cases(rows):
    scores = [(score, -score) for score, _ in rows]
    slope, offset, _ = fit_calibration(Classes("d", classes=("a", "b")), scores, [truth for _, truth in rows])
    assert 0 < slope < np.inf and offset.shape == (2,) and np.isfinite(offset).all()
