import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score

from dcmm_monai.metrics import linear, summarise
from dcmm_monai.metrics.linear import LinearModel, held_out
from dcmm_monai.task import Classes, Number, Task

ILL, AGE = Classes("d", classes=("well", "ill")), Number("age", number=(20, 70))


@pytest.fixture
def one_penalty(monkeypatch):
    monkeypatch.setattr(linear, "_PENALTIES", [0.5])


def unit_length(features):
    return np.sqrt(np.square(features - features.mean(0)).sum(1).mean())


@pytest.mark.parametrize("width", [5, 200])  # also more features than cases, as a matrix has edges
def test_a_number_is_scikit_learns_ridge(one_penalty, width):
    rng = np.random.default_rng(0)
    features, new = 3 + rng.normal(size=(60, width)), 3 + rng.normal(size=(10, width))
    truth = 45 + 5 * features[:, 0] + rng.normal(size=60)
    model = LinearModel(**json.loads(json.dumps(vars(LinearModel.fit(AGE, features, truth, np.arange(60))))))
    expected = Ridge(0.5 * unit_length(features) ** 2).fit(features, truth).predict(new)
    assert model.columns("edges", AGE, new)["baseline_edges_age_pred"] == approx(expected, abs=1e-3)


@pytest.mark.parametrize(("classes", "width"), [("ab", 5), ("ab", 200), ("abc", 5)])
def test_classes_are_scikit_learns_logistic_regression(one_penalty, classes, width):
    rng = np.random.default_rng(0)
    truth = rng.integers(len(classes), size=90)
    features = rng.normal(size=(90, width)) + np.eye(width)[truth]
    model = LinearModel.fit(Classes("d", classes=tuple(classes)), features, truth.astype(float), np.arange(90))
    expected = LogisticRegression(C=2 / unit_length(features) ** 2, tol=1e-8).fit(features, truth)
    scores = (features - model.mean) @ np.array(model.weights) + model.bias
    assert softmax(scores, 1) == approx(expected.predict_proba(features), abs=0.02)


def test_held_out_scores_cannot_recognise_a_patient():
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(150), 3)
    truth, features = rng.integers(2, size=150)[patients], rng.normal(size=(150, 100))[patients]
    by_patient, by_case = (held_out(features, np.eye(2)[truth], own, 1.0)[:, 1] for own in (patients, np.arange(450)))
    assert roc_auc_score(truth, by_patient) < 0.65 and roc_auc_score(truth, by_case) > 0.9


def test_unknown_values_and_sites_get_the_usual_answer_and_the_summary_reads_the_columns():
    rng = np.random.default_rng(0)
    sites = rng.choice(["north", "south"], 400).tolist()
    truth = (rng.random(400) < np.where(np.array(sites) == "north", 0.8, 0.2)).astype(float)
    model = LinearModel.fit(ILL, sites, truth, np.arange(400))
    chances = model.columns("site", ILL, ["north", "south", "east", ""])["baseline_site_d_prob_ill"]
    assert chances == approx([0.8, 0.2, 0.5, 0.5], abs=0.07)
    numbers = np.where(rng.random((400, 1)) < 0.2, np.nan, 50 + truth[:, None] + rng.normal(size=(400, 1)))
    unknown = LinearModel.fit(ILL, numbers, truth, np.arange(400)).columns("covariates", ILL, np.full((1, 1), np.nan))
    assert unknown["baseline_covariates_d_prob_ill"] == approx([truth.mean()], abs=0.05)

    own = {"d_true": np.take(ILL.classes, truth.astype(int)), "d_pred": "ill", "d_prob_ill": 0.6, "d_prob_well": 0.4}
    cases = pd.DataFrame({"case_id": range(400), "patient_id": range(400)} | own | model.columns("site", ILL, sites))
    found = summarise(Task((ILL,)), cases, None, None, 0.5, 0)["per_case"]["d"]["auc"]["baselines"]
    assert found == approx({"site": roc_auc_score(truth, np.array(sites) == "north")})


def test_a_class_that_training_lacks_is_never_answered():
    label, features = Classes("d", classes=tuple("abc")), np.random.default_rng(0).normal(size=(40, 3))
    model = LinearModel.fit(label, features, 2.0 * (features[:, 0] > 0), np.arange(40))
    assert set(model.columns("edges", label, features)["baseline_edges_d_pred"]) == {"a", "c"}
