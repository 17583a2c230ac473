import io
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn import metrics as sk

from dcmm_monai.errors import UserError
from dcmm_monai.metrics import Baselines, format_summary, summarise
from dcmm_monai.runs.tracking import flatten
from dcmm_monai.task import Calibration, Classes, Scale, Task

RATING = Task((Scale("m", scale=(1, 5), finding="bad", cutoff=3),))


def table(**columns):
    rows = pd.DataFrame(columns)
    ids = [f"c{i}" for i in range(len(rows))]
    return rows.assign(case_id=ids, patient_id=columns.get("patient_id", ids))


def values(section):
    return {name: entry["value"] for name, entry in section.items()}


def ece(probability, happened):
    bins = np.clip(np.ceil(np.round(probability * 10, 9)), 1, 10)
    return sum(np.mean(bins == b) * abs(np.mean((probability - happened)[bins == b])) for b in set(bins))


@given(st.lists(st.tuples(st.integers(2, 10), st.integers(4, 20), st.integers(0, 8)), max_size=25))
def test_a_scale_equals_scikit_learn_also_with_ties(rows):
    truth, rating, probability = (np.array([*rows, (2, 8, 1), (10, 16, 7)]) / (2, 4, 8)).T
    cases = table(m_true=truth, m_pred=rating, m_prob_bad=probability)
    found = values(summarise(RATING, cases, None, None, 0.5, 0)["per_case"]["m"])
    present, decided = truth > 3, truth != 3
    expected = {
        "auc": sk.roc_auc_score(present[decided], probability[decided]),
        "auc_all": sk.roc_auc_score(present, probability),
        "brier": sk.brier_score_loss(present, probability),
        "ece": ece(probability, present),
    }
    for end, keep in (("", slice(None)), ("_decided", decided)):
        whole, answer = ([round(x) for x in column[keep]] for column in (truth, rating))
        yes, called = present[keep], probability[keep] >= 0.5
        part = {
            "within_1": np.mean(np.abs(np.subtract(whole, answer)) <= 1),
            "mae": sk.mean_absolute_error(truth[keep], rating[keep]),
            "kappa": sk.cohen_kappa_score(whole, answer, labels=range(1, 6), weights="quadratic"),
            "average_precision": sk.average_precision_score(yes, probability[keep]),
            "sensitivity": sk.recall_score(yes, called),
            "specificity": sk.recall_score(~yes, ~called),
            "ppv": sk.precision_score(yes, called),
            "npv": sk.precision_score(~yes, ~called),
        }
        expected |= {name + end: value for name, value in part.items()}
    assert found == approx(expected)


def test_several_classes_equal_scikit_learn(task_kinds, simulate):
    task = task_kinds["checklist"]
    cases, classes = simulate(task, 200), sorted(task.target.classes)
    truth, answer = cases["diagnosis_true"], cases["diagnosis_pred"]
    odds = cases[[f"diagnosis_prob_{name}" for name in classes]].to_numpy()
    found = values(summarise(task, cases, None, None, 0.2, 0)["per_case"]["diagnosis"])
    expected = {
        "accuracy": sk.accuracy_score(truth, answer),
        "balanced_accuracy": sk.balanced_accuracy_score(truth, answer),
        "auc": sk.roc_auc_score(truth, odds, multi_class="ovr"),
        "brier": sk.brier_score_loss(truth, odds),
        "ece": ece(odds.max(1), (truth == answer).to_numpy()),
        "finding_auc": sk.roc_auc_score(truth == "melanoma", odds[:, 1]),
        "sensitivity": sk.recall_score(truth == "melanoma", odds[:, 1] >= 0.2),
    }
    assert {name: found[name] for name in expected} == approx(expected)


def test_the_finding_may_be_the_first_class():
    task = Task((Classes("d", classes=("ill", "well"), finding="ill"),))
    ill = np.array([0.9, 0.4, 0.3, 0.2, 0.1])
    cases = table(d_true=["ill"] * 3 + ["well"] * 2, d_pred=["ill"] * 2 + ["well"] * 3, d_prob_ill=ill)
    found = values(summarise(task, cases.assign(d_prob_well=1 - ill), None, None, 0.35, 0)["per_case"]["d"])
    assert [found[name] for name in ("auc", "sensitivity", "specificity", "accuracy")] == approx([1, 2 / 3, 1, 0.8])


@pytest.mark.parametrize("at_once", [1, 2**20])
def test_intervals_equal_a_loop_over_resampled_patients(task_kinds, simulate, monkeypatch, at_once):
    monkeypatch.setattr("dcmm_monai.metrics.bootstrap._TOTALS_AT_ONCE", at_once)
    cases = simulate(task_kinds["nodules"], 120)
    found = summarise(task_kinds["nodules"], cases, None, None, 0.4, 40)["per_case"]["malignancy"]
    patients, rng, draws = [part for _, part in cases.groupby("patient_id")], np.random.default_rng(0), []
    for picks in [range(len(patients))] + [rng.integers(len(patients), size=len(patients)) for _ in range(40)]:
        part = pd.concat([patients[i] for i in picks])
        truth, odds = part["malignancy_true"], part["malignancy_prob_suspicious"]
        mae = sk.mean_absolute_error(truth, part["malignancy_pred"])
        draws.append((mae, sk.roc_auc_score(truth > 3, odds), sk.average_precision_score(truth > 3, odds)))
    intervals = [found[name]["interval"] for name in ("mae", "auc_all", "average_precision")]
    assert np.array(intervals) == approx(np.quantile(draws, [0.025, 0.975], axis=0).T)


def test_slices_of_one_patient_do_not_narrow_an_interval(task_kinds, simulate):
    task = task_kinds["nodules"]
    cases = simulate(task, 60)
    slices = pd.concat([cases.drop(columns="diameter_mm")] * 5).assign(dice=0.8, dice_disc=0.6)
    summary = summarise(task, cases, slices, Baselines.fit(task, simulate(task, 60, 1)), 0.4, 100)
    case, piece = (summary[level]["malignancy"]["mae_decided"] for level in ("per_case", "per_slice"))
    assert piece["n"] == 5 * case["n"] and piece["interval"] == approx(case["interval"])
    assert piece["baselines"] == approx(case["baselines"]) and len(case["baselines"]) == 3
    assert summary["per_slice"]["mask"]["dice"]["baselines"] == approx({"disc": 0.6})


def test_no_errors_in_a_small_sample_is_not_certainty():
    truth = np.repeat([1.0, 5.0], 12)
    found = summarise(RATING, table(m_true=truth, m_pred=truth, m_prob_bad=truth / 6), None, None, 0.5)["per_case"]["m"]
    assert found["within_1"]["interval"] == approx([0.025 ** (1 / 24), 1])
    assert found["auc"]["interval"] == found["sensitivity"]["interval"] == approx([0.025 ** (1 / 12), 1])
    assert found["mae"]["interval"] is None and "interval" in found["mae"]["note"]


def test_unrated_cases_drop_out_and_undefined_metrics_say_why():
    cases = table(m_true=[1, 2, np.nan], m_pred=[1, 3, 5], m_prob_bad=[0.1, 0.2, 0.9])
    found = summarise(RATING, cases, None, None, 0.5)["per_case"]["m"]
    assert (found["mae"]["value"], found["mae"]["n"]) == (0.5, 2)
    assert found["auc"] == {"value": None, "why": "No case is “bad”, so there is nothing to tell apart."}
    assert found["ppv"] == {"value": None, "why": "The model called no case “bad”."}


def test_a_missing_prediction_is_refused():
    with pytest.raises(UserError, match="case c1"):
        summarise(RATING, table(m_true=[1, 2], m_pred=[1, 2], m_prob_bad=[0.1, np.nan]), None, None, 0.5)


def test_each_reader_is_held_against_the_others():
    cases = table(m_true=[3, 2], m_pred=3, m_prob_bad=0.5, m_votes=["1|4|4", "2"])
    found = summarise(RATING, cases, None, None, 0.5, 0)["per_case"]["m"]
    assert found["mae"]["baselines"] == approx({"readers": (3 + 1.5 + 1.5) / 3})
    assert found["within_1"]["baselines"] == {"readers": 0}  # 2.5 rounds to 2


def test_baselines_come_from_training_cases_and_suit_each_metric():
    training = table(m_true=[1, 1, 1, 1, 3, 3, 5], diameter_mm=np.exp([1, 1, 1, 1, 3, 3, 5]))
    baselines = Baselines.from_dict(json.loads(json.dumps(Baselines.fit(RATING, training).to_dict())))
    cases = table(m_true=[3, 5, 2], m_pred=3, m_prob_bad=0.5, diameter_mm=np.exp([3, 4, 2]))
    found = summarise(RATING, cases, None, baselines, 0.5, 0)["per_case"]["m"]
    assert found["mae"]["baselines"] == approx({"constant": 7 / 3, "diameter": 1 / 3})  # the median, 1
    assert found["within_1"]["baselines"] == approx({"constant": 2 / 3, "diameter": 1})  # the best for Within-1, 2
    assert found["auc"]["baselines"] == {"constant": 0.5, "diameter": 1}
    assert found["brier"]["baselines"]["constant"] == approx(sk.brier_score_loss([0, 1, 0], [1 / 7] * 3))


def test_pooled_folds_use_their_own_baselines_and_thresholds():
    baselines = {0: Baselines.fit(RATING, table(m_true=[1, 1, 4])), 1: Baselines.fit(RATING, table(m_true=[1, 4, 4]))}
    cases = table(m_true=[1, 1, 5, 5], m_pred=3, m_prob_bad=0.4, fold=[0, 0, 1, 1], threshold=[0.6, 0.6, 0.3, 0.3])
    found = summarise(RATING, cases, None, baselines, 0.5, 0)["per_case"]["m"]
    assert found["mae"]["baselines"] == {"constant": 0.5} and found["auc"]["baselines"] == {"constant": 0.5}
    assert found["sensitivity"]["value"] == found["specificity"]["value"] == 1


@pytest.mark.parametrize("count", [0, 1, 40])
def test_every_kind_of_task_gives_json_text_and_flat_names(task_kinds, simulate, count):
    for task in task_kinds.values():
        cases = simulate(task, 40).head(count)
        training = simulate(task, 30, 1).filter(regex="^(?!checklist).*(_true|_mean|_mm)$")
        baselines = Baselines.fit(task, training)
        summary = json.loads(json.dumps(summarise(task, cases, None, baselines, 0.5, 20), allow_nan=False))
        entries = [entry for section in summary["per_case"].values() for entry in section.values()]
        entries = [entry for entry in entries if entry is not summary["per_case"].get("age", {}).get("coverage")]
        assert all(x["why"] if x["value"] is None else count == 1 or "constant" in x["baselines"] for x in entries)
        assert task.target.name in format_summary(task, summary)
        reread = pd.read_csv(io.StringIO(cases.to_csv(index=False)), dtype={"patient_id": str})
        assert flatten(summarise(task, reread, None, baselines, 0.5, 20)) == approx(flatten(summary))


def test_flat_names_are_safe_and_distinct():
    task = Task((Scale("size (mm)", scale=(1, 5)),), (Scale("size [mm]", scale=(1, 5)),))
    cases = table(**{label.column(part): [1, 2] for label in task.labels for part in ("true", "pred")})
    names = flatten(summarise(task, cases, None, None, 0.5, 0))
    assert {"per_case/size__mm_/mae", "per_case/size__mm__/mae"} <= set(names)


def test_coded_targets_and_two_classes_get_no_within_1(simulate):
    task = Task(
        (Classes("t", classes=tuple("012")),), (Classes("a", classes=tuple("01")), Classes("b", classes=tuple("123")))
    )
    found = summarise(task, simulate(task, 40), None, None, 0.5, 0)["per_case"]
    assert [name for name, section in found.items() if section.keys() & {"within_1", "mae"}] == ["b"]


def test_a_value_copied_into_every_readers_row_measures_no_reader():
    cases = table(m_true=[4, 2], m_pred=3, m_prob_bad=0.5, m_votes=["4|4|4", "2|2"])
    assert summarise(RATING, cases, None, None, 0.5, 0)["per_case"]["m"]["mae"]["baselines"] == {}
    outcome, cases = replace(RATING, reference_is_outcome=True), cases.assign(m_votes=["4|4|4", "1|3"])
    assert summarise(outcome, cases, None, None, 0.5, 0)["per_case"]["m"]["mae"]["baselines"] == {}


def test_a_number_has_its_error_bias_and_coverage(task_kinds):
    estimates = np.array([22, 29, 46, 50])
    cases = table(age_true=[20, 30, 40, np.nan], age_pred=estimates, age_low=estimates - 2, age_high=estimates + 2)
    found = summarise(task_kinds["number"], cases, None, None, 0.5, 0)
    assert values(found["per_case"]["age"]) == approx({"mae": 3, "bias": 7 / 3, "coverage": 2 / 3})
    cases.loc[0, ["age_low", "age_high"]] = np.nan  # a fold without an interval has not missed
    assert "coverage" not in summarise(task_kinds["number"], cases, None, None, 0.5, 0)["per_case"]["age"]


def test_referrals_are_counted_from_the_two_thresholds():
    chances = np.array([0.05, 0.2, 0.5, 0.8, 0.9, 0.1, 0.1, 0.19, 0.79, 0.95])
    calibration = Calibration(1, (0,), (0,), threshold=0.5, referral=(0.2, 0.8))
    answers = RATING.target.columns(np.stack([1 + 4 * chances, chances], 1), calibration)
    found = values(summarise(RATING, table(m_true=[5] * 5 + [1] * 5, **answers), None, None, 0.5, 0)["per_case"]["m"])
    assert [found[name] for name in ("referred", "missed", "false_alarms")] == approx([3 / 10, 1 / 5, 1 / 5])


def test_each_target_is_called_at_its_own_threshold_also_per_slice(task_kinds, simulate):
    task = task_kinds["several targets"]
    cases = simulate(task, 80)
    summary = summarise(task, cases.assign(malignancy_threshold=0.1, effusion_threshold=0.5), cases, None, 0.7, 0)
    assert summary["thresholds"] == {"diagnosis": 0.7, "effusion": 0.5, "malignancy": 0.1}
    found = sk.recall_score(cases["malignancy_true"] > 3, cases["malignancy_prob_suspicious"] >= 0.1)
    assert [summary[level]["malignancy"]["sensitivity"]["value"] for level in ("per_case", "per_slice")] == [found] * 2
    assert "malignancy 10.0%" in format_summary(task, summary)


def test_cases_without_a_result_are_counted_and_count_in_no_figure():
    cases = table(m_true=[1, 2, 5], m_pred=[1, 3, np.nan], m_prob_bad=[0.1, 0.2, np.nan], flags=["", "", "no result"])
    summary = summarise(RATING, cases, None, None, 0.5, 0)
    assert summary["counts"] == {"cases": 2, "patients": 2, "slices": 0, "flagged": 0, "turned_down": 1}
    assert summary["per_case"]["m"]["mae"]["value"] == 0.5 and "no result for 1" in format_summary(RATING, summary)
