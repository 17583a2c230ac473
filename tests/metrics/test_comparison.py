import numpy as np
import pytest
from pytest import approx
from sklearn.metrics import roc_auc_score

from dcmm_monai.errors import UserError
from dcmm_monai.metrics import by_fold, compare, format_comparison, format_folds


def test_pairing_finds_a_small_steady_difference_in_any_row_order(task_kinds, simulate):
    first = simulate(task_kinds["plain scale"], 80)
    second = first.assign(grade_pred=0.95 * first["grade_pred"] + 0.05 * first["grade_true"]).iloc[::-1]
    result = compare(task_kinds["plain scale"], {"first": first, "second": second})
    before, after = (result["runs"][name]["mae"] for name in ("first", "second"))
    assert after["difference"]["value"] == approx(-0.05 * before["value"])
    assert after["difference"]["interval"][1] < 0 and after["interval"][1] > before["value"]
    assert "second" in format_comparison(task_kinds["plain scale"], result)


def test_agreement_on_few_patients_does_not_prove_equality(task_kinds, simulate):
    cases = simulate(task_kinds["two classes"], 30)
    low, high = compare(task_kinds["two classes"], {"a": cases, "b": cases})["runs"]["b"]["accuracy"]["difference"][
        "interval"
    ]
    assert low < -0.1 and high > 0.1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda cases: cases.iloc[1:], "test cases differ.*case-0"),
        (lambda cases: cases.assign(grade_true=0), "true grade differs"),
        (lambda cases: cases.iloc[[0, *range(20)]], "case-0 twice"),
        (lambda cases: cases.assign(patient_id="one"), "patients differently"),
    ],
)
def test_other_cases_are_refused(task_kinds, simulate, change, message):
    cases = simulate(task_kinds["plain scale"], 20)
    with pytest.raises(UserError, match=message):
        compare(task_kinds["plain scale"], {"a": cases, "b": change(cases)})


def test_folds_have_a_mean_and_spread_only_where_all_have_a_value(task_kinds, simulate):
    cases = simulate(task_kinds["nodules"], 60).assign(fold=np.arange(60) % 3)
    cases.loc[cases["fold"] == 2, "malignancy_true"] = 1
    errors = (cases["malignancy_true"] - cases["malignancy_pred"]).abs().groupby(cases["fold"]).mean()
    result = by_fold(task_kinds["nodules"], cases)
    assert (result["mean"]["mae"], result["sd"]["mae"]) == approx((errors.mean(), errors.std()))
    assert result["folds"]["2"]["auc"] is None and result["mean"]["auc"] is None
    assert f"{errors[1]:.3f}" in format_folds(result)


def test_several_targets_are_each_compared_on_the_cases_that_all_runs_answered(task_kinds, simulate):
    task = task_kinds["several targets"]
    first = simulate(task, 60).assign(fold=np.arange(60) % 2)
    second = first.assign(age_pred=first["age_true"] + 1)
    second.loc[0, [label.column("pred") for label in task.targets]] = np.nan
    result, rest = compare(task, {"a": first, "b": second}), first[1:]
    assert (result["counts"]["cases"], result["counts"]["turned_down"]) == (59, 1)
    error = (rest["age_pred"] - rest["age_true"]).abs().mean()
    assert result["targets"]["age"]["runs"]["b"]["mae"]["difference"]["value"] == approx(1 - error)
    assert "Left out: 1" in format_comparison(task, result) and "\neffusion\n" in format_comparison(task, result)
    folds, even = by_fold(task, second), first[2::2]
    auc = roc_auc_score(even["effusion_true"] == "present", even["effusion_prob_present"])
    assert folds["targets"]["effusion"]["folds"]["0"]["auc"] == approx(auc) and folds["folds"]["0"]["cases"] == 29
    assert f"{auc:.3f}" in format_folds(folds).partition("effusion")[2]
