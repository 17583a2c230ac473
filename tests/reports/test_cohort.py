import re
from dataclasses import replace
from html import unescape

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix, roc_auc_score

from dcmm_monai.metrics import summarise
from dcmm_monai.reports import Flow, GalleryItem, worst_cases
from dcmm_monai.task import Calibration, Classes, Scale, Task

PIXEL = "data:image/gif;base64,R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw=="


def words(html, section):
    body = html.split(f'<section id="{section}"')[1].partition(">")[2].split("<section id=")[0]
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", re.sub(r"</?(strong|a)\b.*?>", "", body))).split())


def crowded(task, cases):
    """With every baseline that a table can show, and long names in its subgroups."""
    for name in ("edges", "site", "covariates"):
        own = [c for c in cases for label in task.targets if re.match(f"{label.name}_(pred|prob|exp)", c)]
        cases = cases.join(cases[own].iloc[::-1].set_axis(cases.index).add_prefix(f"baseline_{name}_"))
    return cases.assign(group_scanner=np.where(cases.index % 2, "SOMATOM_Definition_Flash_with_a_long_name", "other"))


def map_test(verdict):
    rivals = {"centre": 0.111, "average": 0.222}
    return {"value": 0.333, "interval": [0.3, 0.4], "n": 20, "baselines": rivals, "verdict": verdict}


def shortcut(value, alarming, baseline="constant"):
    return {"value": value, "interval": [0.4, 0.99], "n": 1234, "baselines": {baseline: 0.2}, "alarming": alarming}


OVERFLOWING = """() => [...document.querySelectorAll("table, th, td")].filter(part => part.offsetParent && (
  part.scrollWidth > part.clientWidth + 1
  || part.getBoundingClientRect().right > part.closest("table").parentElement.getBoundingClientRect().right + 1
)).map(part => part.innerText.slice(0, 80))"""
MANY = tuple(f"adenocarcinoma of kind {number}" for number in range(12))
MORE_KINDS = {f"{count} classes": Task((Classes("kind", classes=MANY[:count]),)) for count in (8, 12)}
PLOTS = {"nodules": 3, "two classes": 3, "checklist": 4, "plain scale": 0, "number": 2, "several targets": 11}


@pytest.mark.parametrize(("kind", "plots"), (PLOTS | dict.fromkeys(MORE_KINDS, 3)).items())
def test_every_kind_of_task_opens_offline_and_fits_a_phone_and_a4(
    task_kinds, simulate, report_of, open_page, kind, plots
):
    task = (task_kinds | MORE_KINDS)[kind]
    cases = crowded(task, simulate(task, 120).assign(map_overlap=0.4, map_overlap_position=0.2))
    agreement = {"model": {"value": 0.9, "baselines": {"constant": 0.5}}}
    html = report_of(
        task,
        cases.assign(fold=np.arange(120) % 4),
        gallery=dict.fromkeys(worst_cases(task, cases, 0.4), GalleryItem(PIXEL, "<p>Because.</p>")),
        explanations={
            "evidence": {label.name: map_test("failed") for label in task.labels},
            "similar_cases": {label.name: agreement for label in task.attributes},
        },
        shortcuts={"border": shortcut(0.9, True), "outside_body": shortcut(0.4, True, "area")},
        flow=Flow(130, {"no label": 10}, {"train": (1000, 900), "val": (100, 90), "test": (120, 80)}),
    )
    page = open_page(html)
    assert page.locator(".plots figure").count() == plots
    assert "Position alone" in page.inner_text("#maps") and "research use only" in page.inner_text("header").lower()
    assert not re.search(r"\b(nan|None|Undefined)\b", page.inner_text("body"))
    assert page.evaluate("[...document.links].every(link => document.querySelector(link.hash))")
    explanation = page.get_by_text("Because.").first
    assert explanation.is_hidden()
    page.locator("summary").first.click()
    assert explanation.is_visible()
    for media, width in (("screen", 390), ("screen", 790), ("screen", 1280), ("print", 688)):
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 844})
        assert page.evaluate(OVERFLOWING) == [], width
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator("#brief .weaknesses").bounding_box()["y"] + page.evaluate("scrollY") < 500


def test_predictive_values_follow_the_prevalence(task_kinds, simulate, report_of, open_page):
    cases = simulate(task_kinds["two classes"], 203, noise=0.8)
    (cleared, alarms), (missed, found) = confusion_matrix(cases["diagnosis_true"], cases["diagnosis_pred"])
    page = open_page(report_of(task_kinds["two classes"], cases))
    assert page.locator("#finding .matrix td[style]").all_inner_texts() == list(
        map(str, (found, missed, alarms, cleared))
    )
    for name in ("PPV", "NPV"):
        value, interval = page.locator(f"#finding tr:has(> th:text-matches('^{name}')) td").all_inner_texts()[:2]
        assert page.inner_text(f"#{name.lower()}") == f"{value} ({interval})"
    sensitivity, specificity = found / (found + missed), cleared / (cleared + alarms)
    for kind, typed, share in (("text", "2,5", 0.025), ("text", " 12.5 %", 0.125), ("range", "70", 0.7)):
        page.fill(f"#prevalence [type={kind}]", typed)
        ppv = share * sensitivity / (share * sensitivity + (1 - share) * (1 - specificity))
        npv = (1 - share) * specificity / ((1 - share) * specificity + share * (1 - sensitivity))
        assert [page.inner_text(name).split()[0] for name in ("#ppv", "#npv")] == [f"{ppv:.1%}", f"{npv:.1%}"]
    assert page.input_value("#prevalence [type=text]") == "70"
    for typed in ("250", "", "2,5,1", "1e1"):
        page.fill("#prevalence [type=text]", typed)
        assert "%" not in page.inner_text("#ppv")


def test_users_text_stays_text(simulate, report_of, open_page):
    text = "<b id=x>$a_{</b>\"'&"
    target = Classes(text, classes=(text, "b", "c"))
    task = Task((target,), (Scale("a", scale=(1, 3), title=text),), text, case_noun=text)
    cases = simulate(task, 40, noise=2).assign(flags=text, **{f"group_{text}": text})
    cases["case_id"] += text
    page = open_page(
        report_of(task, cases, model_name=text, notes=[text], flow=Flow(50, {text: 10}), held_out_sites=[[text]])
    )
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
    assert f"Leaves out the {300 - len(decided)} rated exactly 3. With them" in brief and "a harder test" in brief
    assert "such as pathology" in brief and "Demo" not in html and "not calibrated" not in html
    assert "below 50% on 200 of 400 slices" in words(html, "maps") and "Within-1" in words(html, "slices")


def test_a_weak_model_is_called_weak(task_kinds, simulate, report_of):
    task = task_kinds["nodules"]
    html = report_of(task, simulate(task, 100, noise=5), demo=True, calibrations={}, scored="validation")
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
    scale = task_kinds["plain scale"]
    cases = simulate(scale, 4).assign(grade_true=[2, 0, np.nan, 4], grade_pred=[2.2, 1, 4, 1]).set_axis([9, 7, 5, 3])
    assert worst_cases(scale, cases) == [("grade", "case-3"), ("grade", "case-1")]


def test_a_missed_finding_is_among_the_worst_however_sure_the_false_alarms_are(task_kinds, simulate, report_of):
    task, chances = task_kinds["checklist"], np.r_[0.3, np.linspace(0.9, 0.99, 19)]
    cases = simulate(task, 20).assign(diagnosis_prob_melanoma=chances, diagnosis_prob_nevus=1 - chances)
    cases = cases.assign(diagnosis_true=["melanoma"] + ["nevus"] * 19, diagnosis_pred=["nevus"] + ["melanoma"] * 19)
    cases = cases.assign(diagnosis_prob_keratosis=0.0, streaks_true="irregular", streaks_pred="regular")
    assert [name for _, name in worst_cases(task, cases, 0.4)] == [f"case-{n}" for n in (0, *range(19, 12, -1))]
    first = words(report_of(task, cases), "errors").partition("case-19")[0]
    assert "Missed" in first and "(melanoma 30%)" in first and "Streaks irregular regular" in first


def test_lesions_are_not_called_patients(task_kinds, simulate, report_of):
    html = report_of(task_kinds["checklist"], simulate(task_kinds["checklist"], 50))
    assert "On 50 lesions, the model" in words(html, "brief") and "50 patients" not in html


def test_a_sound_model_is_given_no_weakness(task_kinds, simulate, report_of):
    task, rng = task_kinds["two classes"], np.random.default_rng(0)
    cases = with_chances(simulate(task, 400), chances := rng.beta(0.5, 0.5, 400), rng.random(400) < chances)
    validation = summarise(task, cases[:100], None, None, 0.4, 0)
    assert "weakness" not in words(report_of(task, cases, validation=validation), "brief")


def with_chances(cases, chances, present):
    names, odds = np.array(["normal", "pneumonia"]), {"pneumonia": chances, "normal": 1 - chances}
    cases = cases.assign(**{f"diagnosis_prob_{name}": own for name, own in odds.items()})
    return cases.assign(diagnosis_true=names[1 * present], diagnosis_pred=names[1 * (chances >= 0.4)])


def test_the_first_screen_names_poor_calibration_and_a_fall_from_validation(task_kinds, simulate, report_of):
    task, present = task_kinds["two classes"], np.arange(400) < 200
    cases = with_chances(simulate(task, 400), np.where(np.arange(400) < 280, 0.96, 0.02), present)
    assert "Main weakness. Poor calibration. Of the 280 images to which it gave about 96%, 71% were" in words(
        report_of(task, cases), "brief"
    )
    validation = summarise(task, with_chances(cases, 0.01 + 0.98 * present, present), None, None, 0.4, 0)
    brief = words(report_of(task, cases, validation=validation), "brief")
    assert "Main weakness. It does worse here than on its validation" in brief and "from 100.0% to 60.0%" in brief


def test_the_first_screen_names_a_weak_subgroup_and_a_useless_attribute(task_kinds, simulate, report_of):
    task = task_kinds["nodules"]
    cases = simulate(task, 400, noise=0.1).assign(group_site=["small"] * 60 + ["large"] * 340, spiculation_pred=1.0)
    cases.loc[:59, "malignancy_prob_suspicious"] = 1 - cases["malignancy_prob_suspicious"]
    html = report_of(task, cases)
    assert "one subgroup. Site “small”: AUC" in words(html, "brief")
    assert "On 1 of 2 attributes it is no better than a constant. Spiculation." in words(html, "brief")
    assert re.findall(r"(\w+) No better than a constant", words(html, "attributes")) == ["Spiculation"]


def test_tests_of_maps_and_shortcuts_are_shown_and_lead_where_they_alarm(task_kinds, simulate, report_of):
    task = task_kinds["nodules"]
    cases, maps = simulate(task, 60), {"malignancy": map_test("passed"), "spiculation": map_test("failed")}
    calm = {"border": shortcut(0.55, False), "outside_body": shortcut(0.1, False, "area")}
    html = report_of(task, cases, explanations={"evidence": maps}, shortcuts=calm)
    assert "Malignancy Passed 0.333 0.300 to 0.400 20 0.111 0.222 Spiculation Failed" in words(html, "explanations")
    assert "0.550" in words(html, "shortcuts") and "Outside the body 10.0%" in words(html, "shortcuts")
    assert "border" not in words(html, "brief") and "1 of 2 maps failed" in words(html, "brief")
    alarming = {"border": shortcut(0.94, True), "outside_body": shortcut(0.45, True, "area")}
    brief = words(report_of(task, cases, shortcuts=alarming), "brief")
    assert "the outer border of the picture (AUC 0.94)" in brief and "outside the body. 45% of it" in brief
    brief = words(report_of(task, cases, scored="external", shortcuts=calm, learned_shortcuts=alarming), "brief")
    assert "In its training data, a shortcut gave the label away" in brief


def test_the_first_screen_says_what_was_not_scored_or_checked(task_kinds, simulate, report_of):
    task = replace(task_kinds["two classes"], case_noun="breast", case_column="side")
    cases = simulate(task, 40)
    cases.loc[:2, ["diagnosis_pred", "diagnosis_prob_normal", "diagnosis_prob_pneumonia"]] = np.nan
    cases.loc[:2, "flags"] = "no result: the picture is blank"
    html = report_of(task, cases, scored="calibration", overlap_checked=False, flow=Flow(40, pictures={2: 38, 1: 2}))
    for sentence in ("For 3 of 40 breasts the model gave no", "could not be checked", "calibration cases, not test"):
        assert sentence in words(html, "brief")
    assert "3 × the picture is blank" in words(html, "cases") and "38 with 2 pictures" in words(html, "cases")


@pytest.mark.parametrize(
    ("name", "phrase", "title"),
    [
        ("edges", "a regression on the matrix’s edges", "Regression on the edges"),
        ("site", "the site alone", "Site alone"),
        ("covariates", "the clinical columns alone", "Clinical columns alone"),
    ],
)
def test_a_fitted_baseline_is_named_wherever_it_decides(task_kinds, simulate, report_of, name, phrase, title):
    task = task_kinds["two classes"]
    rival = simulate(task, 60, noise=0.01).filter(regex="_(pred|prob)").add_prefix(f"baseline_{name}_")
    html = report_of(task, simulate(task, 60, noise=2).join(rival))
    assert f"does not beat {phrase}" in words(html, "brief") and f"no better than {phrase}" in words(html, "brief")
    assert all(title in words(html, part) for part in ("brief", "finding", "agreement", "methods"))


def test_each_target_has_its_own_threshold_calls_and_errors(task_kinds, simulate, report_of):
    task = task_kinds["several targets"]
    cases = simulate(task, 100).assign(malignancy_threshold=0.15)
    html = report_of(task, cases)
    found = (cases["malignancy_true"] > 3) & (cases["malignancy_prob_suspicious"] >= 0.15)
    assert f"it finds {found.sum()} of" in words(html, "target-3")
    assert "probability of 15.0%" in words(html, "finding-3") and "probability of 40.0%" in words(html, "finding")
    furthest = cases["case_id"][(cases["age_true"] - cases["age_pred"]).abs().idxmax()]
    assert re.findall(r"case-\d+", words(html, "errors-4"))[0] == furthest


def test_a_number_has_its_error_and_its_intervals_coverage(task_kinds, simulate, report_of):
    cases = simulate(task_kinds["number"], 200, noise=1)
    errors, brief = (
        (cases["age_true"] - cases["age_pred"]).abs(),
        words(report_of(task_kinds["number"], cases), "brief"),
    )
    assert f"mean error of {errors.mean():.3f} years" in brief and "intervals are too narrow" in brief
    assert f"± 7.4 years, holds the reference in {(errors <= 7.4).mean():.1%}" in brief


def test_two_thresholds_show_referrals_and_a_bound_that_fails(task_kinds, simulate, report_of):
    task, chances = task_kinds["two classes"], np.repeat([0.1, 0.5, 0.9, 0.1, 0.5, 0.9], [10, 15, 25, 44, 5, 1])
    calibration = Calibration(1, (0, 0), (0, 0), True, 0.4, referral=(0.2, 0.8), bounds=(0.05, 0.1))
    cases = with_chances(simulate(task, 100), chances, np.arange(100) < 50)
    cases = cases.assign(**task.target.columns(np.stack([1 - chances, chances], 1), calibration))
    html = report_of(task, cases, calibrations={"diagnosis": calibration})
    brief, finding = words(html, "brief"), words(html, "finding")
    assert "refers 20.0% of the images" in brief and "clears 10 of the 50" in brief and "on 1 of the 50" in brief
    assert "at most 5.0% of the findings; here it is 20.0%" in brief and "at most 10.0%" not in brief
    assert "pneumonia 25 15 10 50 other 1 5 44 50" in finding and "hold only where they were set" in finding


def test_held_out_sites_are_named_with_their_figures(task_kinds, simulate, report_of):
    task = task_kinds["plain scale"]
    cases = simulate(task, 60).assign(fold=np.arange(60) % 2)
    html = report_of(task, cases, scored="cross-validation", held_out_sites=[["north"], ["east", "south"]])
    error = (cases["grade_true"] - cases["grade_pred"]).abs()[1::2].mean()
    assert "Whole sites were held out" in words(html, "brief")
    assert f"Fold 1: east, south 30 {error:.3f}" in words(html, "agreement")
