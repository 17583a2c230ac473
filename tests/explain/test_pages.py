"""What the case page, the index and the atlas say, in a browser. `test_controls.py` uses the case page's controls."""

import base64
import io
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from dcmm_monai import Model, Nodule
from dcmm_monai.explain import explain, wording
from dcmm_monai.explain.drawing import FOR_COLOUR, community_colour, evidence_layer, evidence_top
from dcmm_monai.explain.nodules import context_view
from dcmm_monai.files import read_json
from dcmm_monai.inputs.views import input_view, windowed
from dcmm_monai.reports import case_page
from dcmm_monai.reports.case import gallery_item, index_entry, index_page, notebook_frame
from dcmm_monai.task import Contrast, Scale
from tests.explain.pages import CHEST, DERM, LIDC, assert_shows, assert_sound, number, with_flags
from tests.runs.test_kept_run import INPUTS, KEPT


@pytest.mark.parametrize("name", INPUTS)
def test_a_run_of_the_first_release_gets_its_page(open_page, tmp_path, name):
    model = Model.load(KEPT / name / "run", "cpu")
    why = model.explain(model.read(INPUTS[name](tmp_path / "new", 1, 2)).cases[0], insist=True)
    page = open_page(case_page(why))
    assert_shows(page, why)
    assert page.inner_text(".answer") in wording.results(why)[0] and page.locator(".untested").count()
    assert page.locator(".unexplained").count() == name.startswith("hiervit")
    assert_sound(page)


def test_a_map_is_signed_and_a_weak_one_stays_pale():
    view, label, contrast = (
        input_view(np.zeros((1, 8, 8))),
        Scale("a", scale=(1, 5)),
        Contrast(np.array([4]), 1, "", "", ""),
    )
    values = np.array([[1, 0], [0, -0.5]])
    layer = evidence_layer(view, values, evidence_top([values], label, contrast)).astype(int)
    assert "#" + bytes(layer[0, 0, :3].tolist()).hex() == FOR_COLOUR and layer[-1, -1, 2] > layer[-1, -1, 0]
    assert layer[0, -1, 3] == 0 and layer[0, 0, 3] == pytest.approx(2 * layer[-1, -1, 3], abs=2)
    assert evidence_layer(view, values / 100, evidence_top([values / 100], label, contrast))[..., 3].max() == 0


def test_a_map_lies_on_the_viewers_slice_where_the_network_saw_it(loaded):
    model, cases = loaded(LIDC)
    why = model.explain(cases[5], insist=True)
    view = context_view(why.lesion, why.samples, 1.5 * why.lesion.window_mm, 96)
    placed = view.place(windowed(why.samples.images[why.row, 0].astype(np.float32)))
    seen = ~np.isnan(placed)
    assert seen.mean() == pytest.approx(1 / 1.5**2, abs=0.03)
    assert np.corrcoef(placed[seen], view.pixels[..., 0][seen])[0, 1] > 0.98


def test_a_failed_map_is_not_shown_and_an_untested_one_is_marked(loaded, open_page, monkeypatch):
    model, cases = loaded(LIDC)
    verdicts = {"margin": {"verdict": "failed"}, "texture": {"verdict": "passed"}}
    monkeypatch.setitem(model.folds[0].metrics, "explanations", {"evidence": verdicts})
    page = open_page(case_page(model.explain(cases[5], insist=True)))
    for name, shown, marked in (("margin", 0, 0), ("texture", 1, 0), ("spiculation", 1, 1)):
        card = page.locator(f"[data-card={name}]")
        assert card.locator(".evidence img").count() == page.locator(f".layer [data-map={name}]").count() == shown
        assert (card.locator(".untested").count(), card.locator(".failed").count()) == (marked, 1 - shown)


def test_similar_cases_have_their_diagnosis_and_can_be_left_out(loaded, open_page):
    model, cases = loaded(DERM)
    why = model.explain(cases[0], insist=True)
    page, bare = open_page(case_page(why)), open_page(case_page(why, other_patients=False))
    for name, similar in why.similar.items():
        shown = page.locator(f"[data-card={name}] .similar")
        assert shown.locator("figcaption b").all_inner_texts() == [case.rating.word for case in similar.nearest]
        assert shown.locator(".diagnosis").all_inner_texts() == [case.diagnosis.word for case in similar.nearest]
        assert shown.locator("img").count() == 3
        assert similar.contrast.rating.word in page.inner_text(f"[data-card={name}] .contrast")
    assert page.is_visible(".others") and not bare.locator(".others, .similar img, .contrast img").count()


@pytest.mark.parametrize("kind", ["run", "folds", "run by prototypes"])
def test_it_quotes_the_errors_that_were_measured(loaded, open_page, kind):
    model, cases = loaded(LIDC, kind)
    why, metrics = model.explain(cases[5], insist=True), read_json(model.bundle.root / "metrics.json")
    sections = (metrics["prototype_inference"] if "prototypes" in kind else metrics)["per_case"]
    page = open_page(case_page(with_flags(why, "")))
    said, error = page.inner_text(".errors"), sections["malignancy"]["mae"]
    assert f"On {error['n']} nodules" in said and f"off by {error['value']:.2f} points" in said
    assert ("held out for testing" in said) == (kind != "folds")
    for label in why.task.attributes:
        own = sections[label.name]["mae" if label.ordinal else "accuracy"]
        gain = (own["value"] - own["baselines"]["constant"]) * (-1 if label.ordinal else 1)
        assert page.locator(f"[data-term={label.name}] .weak").count() == (gain <= 0)

    page = open_page(case_page(with_flags(why, "the image is odd")))
    assert "The image is odd" in page.inner_text(".flags") and "do not apply" in page.inner_text(".errors")
    assert "a constant answer:" not in page.inner_text("body")


def test_it_vouches_for_no_more_than_was_measured(loaded, open_page, monkeypatch):
    model, cases = loaded(CHEST)
    why, fold = with_flags(model.explain(cases[0], insist=True), ""), model.folds[0]
    monkeypatch.setitem(fold.metrics["per_case"]["diagnosis"], "ece", {"value": 0.2, "n": 9, "poor": True})
    monkeypatch.setitem(fold.metrics, "scored", "validation")
    page = open_page(case_page(why))
    assert "off by 20 percentage points" in page.inner_text(".result")
    assert "No test case was scored" in page.inner_text(".errors")
    assert "1 to 5 years" in page.inner_text(".use") and "gives no age" in page.inner_text(".use")
    monkeypatch.setattr(fold, "metrics", {})
    assert "holds no figures" in open_page(case_page(why)).inner_text(".errors")


def test_a_result_that_the_ratings_do_not_explain_says_so(loaded, open_page):
    model, cases = loaded(DERM)
    why = model.explain(cases[0], insist=True)
    for other, said in ((100.0, 1), (0.0, 0)):
        why.terms["other"] = other
        assert open_page(case_page(why)).locator(".result .unexplained").count() == said


def test_no_result_shows_the_picture_and_the_reason(loaded, open_page):
    model, _ = loaded(CHEST)
    colour = Image.fromarray(np.random.default_rng(0).integers(255, size=(40, 60, 3), dtype=np.uint8))
    page = open_page(case_page(why := model.explain(colour)))
    assert "No result: the image is in colour" in page.inner_text(".answer") and "%" not in page.inner_text("body")
    assert page.locator("img").count() == 1 and not page.locator(".waterfall, [data-map]").count()
    assert_sound(page)
    assert "No result" in gallery_item(why).explanation
    page = open_page(case_page(insisted := model.explain(colour, insist=True)))
    assert "insisted on" in page.inner_text(".flags")
    assert_shows(page, insisted)


def test_a_nodule_from_its_centre_alone_has_its_measurements(loaded, open_page, monkeypatch):
    model, cases = loaded(LIDC)
    monkeypatch.setattr(model.folds[0], "finds_lesions", True)
    why = model.explain(Nodule(cases[5].image, model.explain(cases[5]).lesion.centre), insist=True)
    said = open_page(case_page(why)).inner_text(".marking")
    assert "Only a centre" in said and "Reader’s" not in said and all(line in said for line in wording.sizes(why))


def test_a_matrix_has_a_table_of_regions_that_adds_up(loaded, open_page):
    model, cases = loaded("adni_dcmm")
    why = model.explain(cases[0], insist=True)
    page = open_page(case_page(why))
    assert_shows(page, why)
    shown = [number(text) for text in page.locator(".regions td:last-child").all_text_contents()]
    values = why.patch_maps(0)["diagnosis"].ravel()
    assert shown == pytest.approx(sorted(values, key=lambda value: -abs(value)), abs=6e-4)
    assert sum(text.count(",") for text in page.locator("[data-card]").all_inner_texts()) == len(values)
    page.click(".workings summary")
    assert_sound(page)


def test_users_text_stays_text_and_nothing_names_the_case(loaded, open_page, monkeypatch):
    model, cases = loaded(LIDC)
    fold, markup = model.folds[0], '"></script><script>console.error(1)</script>'
    attributes = (replace(fold.task.attributes[0], title=markup, words=(markup,) * 5), *fold.task.attributes[1:])
    task = replace(fold.task, attributes=attributes, reference_standard=markup, case_noun=markup)
    monkeypatch.setattr(fold, "task", task.with_target(replace(task.target, finding=markup)))
    why = with_flags(model.explain(cases[0], insist=True), markup)
    for html in (gallery_item(why).explanation, case_page(why, markup, links={"report": "../a #1/report.html"})):
        text = re.sub(r"base64,[^\"]*", "", html)
        assert "<script>console" not in text
        assert not any(name in text for case in cases for name in (case.case_id, case.patient_id, case.image.name))
    page = open_page(html)
    page.select_option("select[name=margin]", "1")
    assert all(markup in page.inner_text(part) for part in (".flags", "h1", "output"))
    assert page.get_attribute("header a", "href") == "../a%20%231/report.html"
    assert markup in open_page(index_page([index_entry(why, "a.html")], markup, False, markup)).inner_text("tbody")


def test_a_notebook_gets_a_working_page_in_a_frame_of_its_own(loaded, open_page):
    model, cases = loaded(LIDC)
    why = model.explain(cases[5], insist=True)
    page = open_page(f"<link rel=icon href='data:,'>{notebook_frame(why)}")
    page.frames[1].select_option("select[name=margin]", "1")
    assert_shows(page.frames[1], why.corrected(margin=1))
    assert page.evaluate("document.querySelector('iframe').contentDocument") is None


def test_a_gallery_item_needs_no_file_and_has_the_readers_ratings(loaded, open_page):
    model, cases = loaded(LIDC)
    gone = replace(cases[5], image=Path("gone.nii.gz"))
    why = explain(model.folds, gone, insist=True, samples=model.folds[0].prepare(cases[5]))
    item = gallery_item(why)
    page = open_page(f"<meta charset=utf-8><link rel=icon href='data:,'>{item.explanation}")
    assert_shows(page, why)
    assert ", ".join(f"{vote:g}" for vote in gone.votes["margin"]) in page.inner_text("[data-term=margin] .readers")
    assert len(item.explanation) + len(item.thumbnail) < 50_000
    assert Image.open(io.BytesIO(base64.b64decode(item.thumbnail.partition(",")[2]))).size == (256, 256)


def test_the_index_sorts_by_result_and_flags(loaded, open_page):
    model, cases = loaded(CHEST)
    found = [with_flags(model.explain(case, insist=True), "odd" * (n == 2)) for n, case in enumerate(cases[::9][:5])]
    found.append(model.explain(np.zeros((32, 32), np.uint8)))
    page = open_page(index_page([index_entry(why, str(n)) for n, why in enumerate(found)], "model", True))

    def order():
        return [int(link.get_attribute("href")) for link in page.locator("tbody a").all()]

    by_result = sorted(range(5), key=lambda n: -found[n].score)
    assert order() == [2, 5, *(n for n in by_result if n != 2)]
    page.click("[data-by=result]")
    assert order() == [*by_result, 5]
    page.click("[data-by=result]")
    assert order() == [5, *by_result[::-1]]
    page.click("[data-by=number]")
    assert order() == list(range(6))
    assert_sound(page)


def test_the_atlass_curves_are_the_decision_rule(loaded, open_page):
    model, cases = loaded(LIDC)
    page = open_page((model.bundle.root / "atlas.html").read_text(encoding="utf-8"))
    why, network = model.explain(cases[5], insist=True), model.folds[0].network
    assert number(page.inner_text(".baseline")) == pytest.approx(why.baseline, abs=0.0051)
    assert page.locator(".curve").count() == len(why.terms)
    for index, label in enumerate(why.task.attributes):
        curve = page.locator(".curve").nth(index)
        counts = [int(text[4:]) for text in curve.locator(".values small").all_inner_texts()]
        assert counts == [int((network.case_values[:, 1 + index] == place).sum()) for place in range(len(counts))]
        if not label.order:  # along an order, a correction may stop short of the curve
            terms = [why.corrected(**{label.name: value}).terms[label.name] for value in label.values]
            assert list(map(number, curve.locator(".plot b").all_inner_texts())) == pytest.approx(terms, abs=0.0051)
    assert_sound(page)


def test_the_papers_atlas_holds_every_prototype_and_no_identifier(loaded, open_page):
    model, _ = loaded(LIDC, "paper")
    page = open_page((model.bundle.root / "atlas.html").read_text(encoding="utf-8"))
    counts = [count for bank in model.folds[0].network.banks for count in bank.valid.sum(1).tolist()]
    assert [value.locator("img").count() for value in page.locator(".value").all()] == counts
    splits, text = pd.read_csv(model.bundle.root / "splits.csv", dtype=str), page.inner_text("body")
    assert not any(name in text for name in [*splits["case_id"], *splits["patient_id"]])
    assert_sound(page)


def test_communities_have_the_atlass_colours_and_attention_stands_behind(loaded, open_page):
    model, cases = loaded(CHEST)
    atlas = (model.bundle.root / "atlas.html").read_text(encoding="utf-8")
    html = case_page(why := model.explain(cases[0], insist=True))
    for text in (atlas, html):
        swatches = re.findall(r'background: (#\w+)"></span>\s*(?:Community |&nbsp;)?(\d+)', text)
        assert swatches and all(colour == community_colour(int(own) - 1) for colour, own in swatches)
    assert_sound(open_page(atlas))
    page = open_page(html)
    assert_shows(page, why)
    assert page.is_visible(".layer [data-map=diagnosis]") and not page.is_visible("[alt=Degree]")
    page.click(f"[data-opens={(name := next(iter(why.terms)))}]")
    assert page.is_visible(f".layer [data-map={name}]") and not page.is_visible(".layer [data-map=diagnosis]")
    page.click(".workings summary")
    assert page.is_visible("[alt=Degree]") and page.is_visible("[alt=Attention]")
    assert open_page(case_page(why, comparison=why)).locator("[alt=Attention]:visible").count() == 2
