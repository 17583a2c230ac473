"""What a paper can use: a report's plots, and what `compare` writes."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.metrics import roc_auc_score

from dcmm_monai.reports import write_report
from dcmm_monai.reports.cohort_plots import net_benefit
from dcmm_monai.tables import write_table
from dcmm_monai.task import Classes, Task


def texts(path):
    return [text.text for text in ElementTree.parse(path).iterfind(".//{*}text")]


def areas(path):
    lines = pd.read_csv(path).groupby("series", sort=False)
    return {name: np.trapezoid(line["sensitivity"], line["false_positive_rate"]) for name, line in lines}


def auc_of(cases):
    return roc_auc_score(cases["diagnosis_true"] == "pneumonia", cases["diagnosis_prob_pneumonia"])


def test_every_plot_is_a_drawing_with_its_numbers(task_kinds, simulate, context_of, tmp_path):
    cases, figures = simulate(task_kinds["several targets"], 80), tmp_path / "figures"
    write_report(tmp_path, context_of(task_kinds["several targets"], cases))
    drawings = [path.stem for path in figures.glob("*.svg")]
    assert sorted(drawings) == sorted(path.stem for path in figures.glob("*.csv"))
    assert len(drawings) == (tmp_path / "report.html").read_text().count("<figure>") + 4  # and each one's subgroups
    assert areas(figures / "1-diagnosis-roc.csv")["Model"] == approx(auc_of(cases))
    assert {"Sensitivity", "Model", "Guessing"} <= set(texts(figures / "1-diagnosis-roc.svg"))
    bins = pd.read_csv(figures / "1-diagnosis-calibration.csv").dropna()
    assert bins["n"] @ bins["observed"] == approx((cases["diagnosis_true"] == "pneumonia").sum())
    differences, plot = cases["age_pred"] - cases["age_true"], pd.read_csv(figures / "4-age-bland_altman.csv")
    assert plot["mean"][:80].to_numpy() == approx((cases["age_pred"] + cases["age_true"]) / 2)
    limits = differences.mean() + np.array([0, 1.96, -1.96]) * differences.std()
    assert plot["difference"].to_numpy() == approx(np.r_[differences, np.repeat(limits, 2)])
    groups = pd.read_csv(figures / "4-age-subgroups.csv", index_col="subgroup")
    assert groups["mae"]["Sex: F"] == approx(differences[cases["group_sex"] == "F"].abs().mean())


def test_users_names_stay_text_and_stay_in_the_folder(simulate, context_of, tmp_path):
    names = ("_$a_{$ <b>&", "=1+1", "肺炎")
    task = Task((Classes("../up", classes=names), Classes("..\\up", classes=("a", "b"))))
    write_report(tmp_path / "out", context_of(task, simulate(task, 40)))
    assert {path.parent for path in tmp_path.rglob("*.svg")} == {tmp_path / "out/figures"}
    assert set(names) <= set(texts(tmp_path / "out/figures/1-_up-roc.svg"))
    assert "'=1+1" in areas(tmp_path / "out/figures/1-_up-roc.csv")


def test_net_benefit_weighs_false_positives_by_the_odds():
    present, acted = np.array([1, 1, 0, 0, 0], bool), np.array([[1, 0, 1, 1, 0]], bool)
    assert net_benefit(present, acted, np.array([0.2])) == approx([1 / 5 - 2 / 5 / 4])


@pytest.fixture
def two_runs(task_kinds, simulate):
    """The folders `a` and `b`, which share one target. Returns their AUCs."""
    first = simulate(task_kinds["several targets"], 80)
    chances = (first["diagnosis_prob_pneumonia"] + np.random.default_rng(0).random(80)) / 2
    second = first.assign(diagnosis_prob_pneumonia=chances, diagnosis_prob_normal=1 - chances)
    for name, kind, cases in (("a", "several targets", first), ("b", "two classes", second)):
        task_kinds[kind].save(Path(name, "task.json"))
        write_table(Path(name, "predictions.csv"), cases)
    return auc_of(first), auc_of(second)


def test_compare_writes_its_table_and_overlaid_curves(dcmm_monai, two_runs):
    dcmm_monai("compare", "a", "b", "--output-dir", "out")
    table = pd.read_csv("out/comparison.csv").query("metric == 'auc'")
    assert list(table["run"]) == ["a", "b"] and list(table["value"]) == approx(two_runs)
    low, difference, high = table.iloc[1][["difference_low", "difference", "difference_high"]]
    assert low < difference < high and difference == approx(two_runs[1] - two_runs[0])
    curves = {f"{name} (AUC {auc:.3f})": auc for name, auc in zip("ab", two_runs, strict=True)}
    assert areas("out/figures/roc.csv") == approx(curves | {"Guessing": 0.5})
    assert set(curves) <= set(texts("out/figures/roc.svg"))


def test_compare_writes_under_runs_by_default_and_over_nothing(dcmm_monai, two_runs):
    printed = dcmm_monai("compare", "a", "b")
    (table,) = Path("runs").glob("comparison-*/comparison.csv")
    assert table.parent.name in printed
    dcmm_monai("compare", "a", "b", "--output-dir", "a", status=2)
    assert not Path("a/comparison.csv").exists()
