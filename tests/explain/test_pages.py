import re
from dataclasses import replace

import pandas as pd
import pytest

from dcmm_monai.explain import explain
from dcmm_monai.explain.drawing import community_colour
from dcmm_monai.files import read_json
from dcmm_monai.reports import case_page
from dcmm_monai.reports.case import gallery_item
from dcmm_monai.workflows.explain import validation_figures


def all_images_load(page):
    return page.evaluate("document.images.length > 0 && [...document.images].every((image) => image.naturalWidth)")


def test_disagreeing_shows_one_correction_at_a_time(model, open_page):
    predictor, cases = model("lidc_hiervit")
    found = explain(predictor, cases[5])
    page = open_page(case_page(found, validation_figures(predictor)))
    assert all_images_load(page)
    assert page.inner_text(".rating") == f"{found.target.rating:.1f}"
    error = read_json(predictor.bundle.root / "metrics.json")["validation"]["per_case"]["malignancy"]["mae"]["value"]
    for words in (f"{error:.2f} points", "size is an input", "can come with a wrong result", "not from prototypes"):
        assert words in page.inner_text("body")
    for answer, own in list(zip(found.attributes, found.evidence, strict=True))[-2:]:
        value, target = next((v, t) for v, t in enumerate(own.corrections) if t and v != answer.index)
        page.check(f"[data-attribute={answer.label.name}][value='{value}']")
        said = page.inner_text("output")
        assert f"{answer.label.caption} “{answer.label.word(value)}”" in said and f"{target.rating:.1f}" in said
        assert page.locator(":checked").count() == 1
    page.check(".own input")
    assert "changes nothing" in page.inner_text("output")
    page.click("text=Reset")
    assert page.inner_text("output") == "Choose another rating below."
    assert page.locator("input:disabled").count() == sum(t is None for own in found.evidence for t in own.corrections)
    differing = [own.prototype.index != a.index for a, own in zip(found.attributes, found.evidence, strict=True)]
    assert page.locator(".differs").count() == sum(differing)


def test_a_correction_moves_the_checklist_score(model, open_page):
    predictor, cases = model("derm7pt_hiervit")
    found = explain(predictor, cases[0])
    page, present = open_page(case_page(found)), found.attributes[1].index
    assert page.inner_text(".checklist") == str(found.checklist)
    page.check(f"[data-attribute=blue_whitish_veil][value='{1 - present}']")
    assert f"7-point score {found.checklist + (-2 if present else 2)}." in page.inner_text("output")


def test_users_text_stays_text_and_nothing_names_the_case(model, open_page):
    predictor, cases = model("lidc_hiervit")
    found, markup = explain(predictor, cases[0]), '"><script>console.error(1)</script>'
    label = replace(found.attributes[0].label, title=markup, words=(markup,) * 5)
    attributes = (replace(found.attributes[0], label=label), *found.attributes[1:])
    task = replace(found.task, reference_standard=markup, case_noun=markup)
    found = replace(found, attributes=attributes, task=task, flags=(markup,), model_name=markup, demo=True)
    for html in (gallery_item(found).explanation, case_page(found)):
        text = re.sub(r"base64,[^\"]*", "", html)
        assert "<script>console" not in text
        assert not any(name in text for case in cases for name in (case.case_id, case.patient_id, case.image.name))
    page = open_page(html)
    assert markup in page.inner_text(".flags") and page.is_visible(".demo")


@pytest.mark.parametrize("name", ["lidc_hiervit", "adni_dcmm"])
def test_a_worst_error_opens_its_explanation(tiny_run, open_page, name):
    page = open_page((tiny_run(name) / "report.html").read_text(encoding="utf-8"))
    card = page.locator("#errors details").first
    assert not card.locator(".answer").is_visible()
    card.locator("summary").click()
    shown = card.locator(".rating" if name == "lidc_hiervit" else ".answer")
    assert shown.is_visible() and f"Model: {shown.inner_text()}" in card.locator("summary").inner_text()
    assert all_images_load(page)


def test_the_atlas_holds_every_prototype_and_no_identifier(model, open_page):
    predictor, _ = model("lidc_hiervit")
    page = open_page((predictor.bundle.root / "atlas.html").read_text(encoding="utf-8"))
    counts = [count for bank in predictor.network.banks for count in bank.valid.sum(1).tolist()]
    assert (
        page.evaluate("[...document.querySelectorAll('.value')].map((v) => v.querySelectorAll('img').length)") == counts
    )
    splits, text = pd.read_csv(predictor.bundle.root / "splits.csv", dtype=str), page.inner_text("body")
    assert all_images_load(page) and not any(name in text for name in [*splits["case_id"], *splits["patient_id"]])


def test_the_case_page_shows_the_atlass_head(model, open_page, monkeypatch):
    predictor, cases = model("chestxray_dcmm")
    atlas, metadata = (predictor.bundle.root / "atlas.html").read_text(encoding="utf-8"), predictor.bundle.metadata
    assert f"head {metadata['community_head'] + 1}," in atlas
    swatches = re.findall(r'background: (#\w+)"></span>\s*(\d+)', atlas)
    assert swatches and all(colour == community_colour(int(number) - 1) for colour, number in swatches)
    assert all_images_load(open_page(atlas))
    monkeypatch.setitem(metadata, "community_head", 1)
    found = explain(predictor, cases[0])
    memberships = predictor.analyse(predictor.prepare(cases[0]).images, maps=True).memberships
    assert (found.communities.memberships == memberships[0, 1].numpy()).all()
    page = open_page(case_page(found))
    assert "head 2 of 2" in page.inner_text(".maps") and page.locator(".panels img").count() == 3


@pytest.mark.parametrize(("melanoma", "warned"), [(0.35, True), (0.2, False), (0.0, False)])
def test_a_finding_that_is_called_does_not_hide_behind_the_likeliest_class(model, open_page, melanoma, warned):
    predictor, cases = model("derm7pt_hiervit")
    found = explain(predictor, cases[0])
    classes = found.target.label.classes
    chances = dict.fromkeys(classes, 0.0) | {"nevus": 1 - melanoma, "melanoma": melanoma}
    target = replace(found.target, index=classes.index("nevus"), probabilities=chances)
    page = open_page(case_page(replace(found, target=target, threshold=0.25)))
    assert page.locator(".beside").count() == warned
    assert not re.search(r"\b(100|0)%", page.inner_text(".chances"))
