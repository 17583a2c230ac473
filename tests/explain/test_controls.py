"""Each control of the case page, in a browser, against `Model`'s numbers."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dcmm_monai import Model
from dcmm_monai.explain import wording
from dcmm_monai.reports import case_page
from tests.deploy.conftest import clinical_run  # noqa: F401
from tests.explain.pages import DERM, LIDC, PHONE, assert_shows, assert_sound


def assert_follows(page, why):
    for label in why.task.targets:
        assert_shows(page, why if label == why.label else why.about(label.name))
        line = wording.result(why, why.answers[label.name]).removeprefix(f"{label.caption}: ")
        assert f": {line}" in page.inner_text(f"[data-outcome={label.name}]")
    if why.checklist is not None:
        assert page.inner_text("output").endswith(f"{why.task.checklist}: {why.checklist}")


def saved(page, **cells):
    """The table that the page downloads."""
    page.click(".saving summary")
    for column, values in cells.items():
        for field, value in zip(page.locator(f"[data-column={column}]").all(), np.atleast_1d(values), strict=True):
            (field.select_option if field.evaluate("(field) => !!field.options") else field.fill)(str(value))
    with page.expect_download() as download:
        page.click("text=Save corrections")
    download.value.save_as("corrections.csv")
    return Path("corrections.csv")


@pytest.mark.parametrize(
    ("name", "kind", "finding"),
    [(LIDC, "run", None), (LIDC, "folds", None), (DERM, "run", None), (DERM, "run", "nevus")],
)
def test_corrections_together_give_the_models_numbers(loaded, open_page, name, kind, finding):
    model, cases = loaded(name, kind)
    why, rng, chosen = model.explain(cases[5], finding=finding, insist=True), np.random.default_rng(0), {}
    page = open_page(case_page(why))
    assert_shows(page, why)
    order = page.locator("[data-term]").evaluate_all("(steps) => steps.map((step) => step.dataset.term)")
    assert order == sorted(why.terms, key=lambda term: -abs(why.terms[term]))
    for label in why.task.attributes:
        chosen[label.name] = str(rng.choice(label.values))
        page.select_option(f"select[name={label.name}]", chosen[label.name])
        assert_follows(page, why.corrected(**chosen))
    page.click("text=Reset")
    assert_shows(page, why)
    assert "Disagree?" in page.inner_text("output")


def test_an_ensemble_of_several_classes_is_followed_too(loaded, open_page, tiny_run):
    model, cases = loaded(DERM)
    ensemble = Model.load(tiny_run(DERM), "cpu")
    ensemble.folds[0].network.curves.values.data *= -30
    ensemble.folds.append(model.folds[0])
    why = ensemble.explain(cases[0], insist=True)
    page = open_page(case_page(why))
    page.select_option("select[name=streaks]", "irregular")
    page.select_option("select[name=pigmentation]", "absent")
    assert_follows(page, why.corrected(streaks="irregular", pigmentation="absent"))


def test_a_corrected_explanation_starts_from_its_corrections(loaded, open_page):
    model, cases = loaded(LIDC)
    why = model.explain(cases[5], insist=True).corrected(margin=2.5)
    page = open_page(case_page(why))
    assert "1 corrected rating" in page.inner_text(".asked")
    page.select_option("select[name=texture]", "1")
    assert_follows(page, why.corrected(texture=1))


def test_the_papers_network_takes_one_correction_at_a_time(loaded, open_page):
    model, cases = loaded(LIDC, "paper")
    why = model.explain(cases[5], insist=True)
    page = open_page(case_page(why))
    for name in ("margin", "spiculation"):
        value = page.locator(f"select[name={name}] optgroup option:enabled").last.get_attribute("value")
        page.select_option(f"select[name={name}]", value)
        assert_follows(page, why.corrected(**{name: value}))
    assert page.input_value("select[name=margin]") == ""


@pytest.mark.parametrize("target", ["mass", "density"])
def test_several_targets_pictures_and_covariates(clinical_run, open_page, target):  # noqa: F811
    model = Model.load(clinical_run, "cpu")
    files = [shutil.copy(clinical_run.parent / f"3-{view}.png", f"={view}.png") for view in range(2)]
    why = model.explain(files, target, covariates={"age": 60, "sex": "male"}, insist=True)
    page = open_page(case_page(why))
    assert page.locator(".answer").count() == 3 and "refer to a person" in page.inner_text(".further")
    assert "between the thresholds of <1% and >99%" in page.inner_text("main")
    assert "prediction interval" in page.inner_text("main") and "male" in page.inner_text(".sum [data-term=sex]")
    shares = [f"Counts {share:.0%}" for share in why.readings[0].shares]
    assert [text.splitlines()[1] for text in page.locator(".pictures figcaption").all_inner_texts()] == shares
    page.fill("[name=frame]", str(1 - why.row))
    assert page.inner_text(".place").startswith(f"Picture {2 - why.row} of 2")
    page.select_option("select[name=shape]", "b")
    assert_follows(page, why.corrected(shape="b"))

    table = saved(page, image=files, patient_id="P", breast="left", mass=model.task.target.values[1], density="31,5")
    (case,) = model.bundle.build("cohort").read(table, model.task).cases
    assert [file.name for file in case.image] == files and pd.read_csv(table)["image"][0] == '="=0.png"'
    assert case.votes == {"mass": (1,), "density": (31.5,), "shape": (1,), "age": (60,), "sex": (1,)}
    assert_sound(page)


def test_saved_corrections_are_a_row_that_training_reads(loaded, open_page):
    model, cases = loaded(LIDC)
    why = model.explain(cases[5], insist=True)
    page = open_page(case_page(why))
    page.select_option("select[name=spiculation]", "5")
    page.select_option("select[name=calcification]", "3")
    table = saved(page, image=shutil.copy(cases[5].image, "ct, ü.nii.gz"), patient_id="007", malignancy="4")
    (case,) = model.bundle.build("cohort").read(table, model.task).cases
    assert case.votes == {"malignancy": (4,), "spiculation": (5,), "calcification": (2,)} and case.patient_id == "007"
    assert case.regions[0].centre == pytest.approx(why.lesion.centre, abs=0.01)
    assert case.regions[0].diameter == pytest.approx(why.lesion.marked_diameter_mm, abs=0.01)


def test_the_viewer_shows_every_slice_window_and_map(loaded, open_page):
    model, cases = loaded(LIDC)
    why = model.explain(cases[5], insist=True)
    page = open_page(case_page(why))

    def visible(key):
        return [part.get_attribute(f"data-{key}") for part in page.locator(f".pane [data-{key}]:visible").all()]

    key = visible("frame")
    assert page.locator(".layer").count() >= len(why.lesion.slices) and "the key slice" in page.inner_text(".place")
    assert (visible("window"), visible("map"), visible("outlines")) == (["Lung"], [], ["on"])
    page.fill("[name=frame]", "0")
    page.uncheck("[name=outlines]")
    page.select_option("[name=window]", "Bone")
    assert (visible("frame"), visible("window"), visible("outlines")) == (["0"], ["Bone"], [])
    page.click("[data-opens=calcification]")
    assert (visible("frame"), visible("window"), visible("map")) == (key, ["Soft tissue"], ["calcification"])
    assert page.locator(".sum [data-card=calcification] .similar img:visible").count() == 3
    page.select_option("[name=map]", "margin")
    assert (visible("window"), visible("map")) == (["Lung"], ["margin"])
    page.uncheck("[name=mapped]")
    assert visible("map") == []
    before = page.locator(".image:visible").bounding_box()
    page.fill("[name=zoom]", "3")
    after = page.locator(".image:visible").bounding_box()
    assert [after["width"], after["x"]] == pytest.approx([3 * before["width"], before["x"] - before["width"]], abs=2)


@pytest.mark.parametrize("name", [LIDC, DERM])
def test_on_a_phone_nothing_jumps(loaded, open_page, name):
    model, cases = loaded(name)
    page = open_page(case_page(model.explain(cases[5], insist=True)))
    page.set_viewport_size(PHONE)
    places = "(parts) => parts.map((part) => Math.round(part.getBoundingClientRect().top + scrollY))"
    parts = page.locator(".step, .controls, .marking, footer")
    before = parts.evaluate_all(places)
    for select in page.locator("#corrections select, .controls select").all():
        select.select_option(index=2)
    for slider in page.locator("[type=range]").all():
        slider.fill("2")
    assert parts.evaluate_all(places) == before
    assert page.evaluate("(([output]) => output.scrollHeight <= output.clientHeight + 1)(outputs)")
    page.click("[data-opens] >> nth=0")
    assert_sound(page)
