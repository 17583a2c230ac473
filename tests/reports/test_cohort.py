import re
from dataclasses import replace
from html import unescape

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix, roc_auc_score

from dcmm_monai.reports import Flow, GalleryItem, worst_cases
from dcmm_monai.reports.plots import net_benefit
from dcmm_monai.task import Label, Task

PIXEL = "data:image/gif;base64,R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw=="


def words(html, section):
    body = html.split(f'<section id="{section}">')[1].split("<section id=")[0]
    return " ".join(unescape(re.sub(r"</?(strong|a)\b.*?>", "", body)).split())


@pytest.mark.parametrize(
    ("kind", "plots"),
    [("nodules", 3), ("two classes", 3), ("several classes", 3), ("checklist", 4), ("plain scale", 0)],
)
def test_every_kind_of_task_opens_offline_and_fits_a4(task_kinds, simulate, report_of, open_page, kind, plots):
    task = task_kinds[kind]
    cases = simulate(task, 80).assign(map_overlap=0.4, map_overlap_position=0.2)
    gallery = dict.fromkeys(worst_cases(task, cases), GalleryItem(PIXEL, "<p>Because.</p>"))
    page = open_page(report_of(task, cases, gallery=gallery))
    assert page.locator(".plots figure").count() == plots
    assert "Position alone" in page.inner_text("#maps") and "research use only" in page.inner_text("header").lower()
    assert not re.search(r"\b(nan|None|Undefined)\b", page.inner_text("body"))
    assert page.evaluate("[...document.links].every(link => document.querySelector(link.hash))")
    explanation = page.get_by_text("Because.").first
    assert explanation.is_hidden()
    page.locator("summary").first.click()
    assert explanation.is_visible()
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 688, "height": 1000})
    assert page.evaluate("document.documentElement.scrollWidth") <= 688


def test_predictive_values_follow_the_prevalence(task_kinds, simulate, report_of, open_page):
    cases = simulate(task_kinds["two classes"], 200, noise=0.8)
    (cleared, alarms), (missed, found) = confusion_matrix(cases["diagnosis_true"], cases["diagnosis_pred"])
    page = open_page(report_of(task_kinds["two classes"], cases))
    assert page.locator("#finding .matrix td[style]").all_inner_texts() == list(
        map(str, (found, missed, alarms, cleared))
    )
    sensitivity, specificity = found / (found + missed), cleared / (cleared + alarms)
    for kind, share in (("number", 0.02), ("range", 0.7)):
        page.fill(f"#prevalence [type={kind}]", f"{100 * share:g}")
        ppv = share * sensitivity / (share * sensitivity + (1 - share) * (1 - specificity))
        npv = (1 - share) * specificity / ((1 - share) * specificity + share * (1 - sensitivity))
        assert [page.inner_text(name).split()[0] for name in ("#ppv", "#npv")] == [f"{ppv:.1%}", f"{npv:.1%}"]
    assert page.input_value("#prevalence [type=number]") == "70"
    page.fill("#prevalence [type=number]", "250")
    assert "%" not in page.inner_text("#ppv")


def test_users_text_stays_text(simulate, report_of, open_page):
    text = "<b id=x>$a_{</b>\"'&"
    target = Label(text, classes=(text, "b", "c"))
    task = Task(target, (Label("a", scale=(1, 3), title=text),), text, case_noun=text)
    cases = simulate(task, 40, noise=2).assign(flags=text, **{f"group_{text}": text})
    cases["case_id"] += text
    page = open_page(report_of(task, cases, model_name=text, notes=[text], flow=Flow(50, {text: 10})))
    assert page.locator("#x").count() == 0
    assert all(text in page.inner_text(part) for part in ("header", "#cases", "figcaption", "#subgroups", "#errors"))


def test_the_first_screen_gives_the_figures_and_names_the_reference(task_kinds, simulate, report_of):
    task = task_kinds["nodules"]
    cases = simulate(task, 300, noise=0.1)
    decided = cases[cases["malignancy_true"] != 3]
    auc = roc_auc_score(decided["malignancy_true"] > 3, decided["malignancy_prob_suspicious"])
    html = report_of(task, cases, cases.iloc[np.arange(400) % 300].assign(dice=np.arange(400) / 400, dice_disc=0.6))
    brief = words(html, "brief")
    assert f"On 300 nodules of {cases['patient_id'].nunique()} patients, less the " in brief
    assert f"{(cases['malignancy_true'] == 3).sum()} rated exactly 3, the model does better than the diam" in brief
    assert f"AUC of {auc:.3f}" in brief and f"leaving out the {300 - len(decided)} rated exactly 3" in brief
    assert "such as pathology" in brief and "Demo" not in html and "not calibrated" not in html
    assert "below 50% on 200 of 400 slices" in words(html, "maps") and "Within-1" in words(html, "slices")


def test_a_weak_model_is_called_weak(task_kinds, simulate, report_of):
    task = task_kinds["nodules"]
    html = report_of(task, simulate(task, 100, noise=5), demo=True, calibrated=False, scored="validation")
    brief = words(html, "brief")
    assert "does not beat the diameter alone" in brief and "not calibrated" in brief and "not test cases" in brief
    assert "Demo" in html.split("<main>")[0].split("<header>")[1]


def test_an_outcome_needs_no_warning(task_kinds, simulate, report_of):
    task = replace(task_kinds["plain scale"], reference_standard="biopsy", reference_is_outcome=True)
    assert "confirmed outcome" not in report_of(task, simulate(task, 10))


@pytest.mark.parametrize("kind", ["nodules", "several classes", "checklist"])
def test_one_case_and_no_reference_say_why(task_kinds, simulate, report_of, kind):
    task = task_kinds[kind]
    cases = simulate(task, 1)
    assert re.search("Undefined. (No|Every|All) case", report_of(task, cases))
    unrated = cases.assign(**{column: np.nan for column in cases if column.endswith(("_true", "_votes"))})
    assert "could not be judged" in words(report_of(task, unrated), "brief")


def test_pooled_folds_show_each_fold_and_their_thresholds(task_kinds, simulate, report_of):
    task = task_kinds["nodules"]
    cases = simulate(task, 60).assign(fold=np.arange(60) % 2, threshold=np.tile([0.3, 0.45], 30))
    html = report_of(task, cases, scored="cross-validation")
    found = (cases["malignancy_true"] > 3) & (cases["malignancy_prob_suspicious"] >= cases["threshold"])
    assert f"it finds {found.sum()} of" in words(html, "brief")
    assert "30.0% to 45.0%" in words(html, "finding") and "By fold" in html


def test_no_uid_date_or_name_reaches_the_page(task_kinds, simulate, report_of):
    task, uid = task_kinds["plain scale"], "1.2.276.0.7230010.3.1."
    cases = simulate(task, 30).assign(group_visit="2019-03-04", group_day=20190304, group_PatientName="Ada Example")
    cases = cases.assign(case_id=uid + cases.index.astype(str), group_note="Example^Ada", flags=f"{uid}7 is odd")
    cases.loc[4, ["grade_true", "grade_pred"]] = 0, 4
    html = report_of(task, cases, notes=[f"{uid}9 of 4 March 2019"])
    assert "Row 5" in html and not re.search("7230010|Example|2019", re.sub("<svg.*?</svg>", "", html, flags=re.S))


def test_the_worst_cases_are_errors_worst_first(task_kinds, simulate):
    scale, classes = task_kinds["plain scale"], task_kinds["two classes"]
    cases = simulate(scale, 4).assign(grade_true=[2, 0, np.nan, 4], grade_pred=[2.2, 1, 4, 1]).set_axis([9, 7, 5, 3])
    assert worst_cases(scale, cases) == ["case-3", "case-1"]
    cases = simulate(classes, 100, noise=1)
    wrong = cases[cases["diagnosis_true"] != cases["diagnosis_pred"]].set_index("case_id")
    assert worst_cases(classes, cases, 3) == list((wrong["diagnosis_prob_normal"] - 0.5).abs().nlargest(3).index)


def test_net_benefit_weighs_false_positives_by_the_odds():
    present, acted = np.array([1, 1, 0, 0, 0], bool), np.array([[1, 0, 1, 1, 0]], bool)
    assert net_benefit(present, acted, np.array([0.2])) == pytest.approx([1 / 5 - 2 / 5 / 4])
