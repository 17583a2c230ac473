"""Run by `test_viewer.py`."""

import pandas as pd
import pytest

from tests.serving import VIEWPORT, parts


@pytest.fixture(scope="session")
def stored(prepared):
    return [*(prepared / "films").iterdir(), *(prepared / "explained" / "dicom").iterdir()]


def uploaded(server, prepared, uid):
    return server.infer("classify", prepared / "films" / uid).json()


def test_next_sample_fetches_only_what_it_scores(server, prepared):
    assert server.wait()["datastore"]["total"] == 9
    first = server.ask("POST", "/activelearning/uncertainty", json={}).json()
    fetched = server.held("dicomweb/1.*")
    assert len(fetched) == 5
    files = [file.name for file in (prepared / "films").iterdir() if file.name.rpartition(".")[0] in fetched]
    chances = {uid: uploaded(server, prepared, uid)["results"]["diagnosis"]["probabilities"] for uid in files}
    assert first["id"] == min(files, key=lambda uid: abs(chances[uid]["PNEUMONIA"] - 0.5)).rpartition(".")[0]
    assert server.ask("POST", "/activelearning/uncertainty", json={}).json()["id"] != first["id"]
    assert len(server.held("dicomweb/1.*")) == 6


def test_a_series_gives_the_numbers_of_its_file(server, prepared, tmp_path):
    expected = pd.read_csv(prepared / "explained" / "predictions.csv").diagnosis_prob_PNEUMONIA[0]
    for answers in (server.infer("classify", "1.2.2.1").json(), parts(server.infer("frame", "1.2.2.1"), tmp_path)[0]):
        assert answers["results"]["diagnosis"]["probabilities"]["PNEUMONIA"] == pytest.approx(expected, abs=1e-4)
    several = server.infer("classify", "1.2.1.1")
    assert several.status_code == 400 and "1.2.1.1.0, 1.2.1.1.1" in several.text
    for uid in ("1.2.1.1.0", "1.2.1.1.1"):
        named = server.infer("classify", "1.2.1.1", {"instance": uid}).json()
        assert named["results"] == uploaded(server, prepared, uid)["results"]


def test_the_panel_scores_the_image_shown_and_no_other(page, server, prepared):
    page.goto("/ohif/viewer?StudyInstanceUIDs=1.2.1")
    page.get_by_text("Confirm and Hide").click()
    panel = page.locator("#dcmm-panel")
    uid = "none"
    for thumbnail in (0, 1):
        page.locator("[data-cy=study-browser-thumbnail]").nth(thumbnail).dblclick()
        page.wait_for_timeout(500)
        page.wait_for_function(f"() => {VIEWPORT}?.csImage?.imageId.includes('/{uid}/') === false", polling=200)
        uid = page.evaluate(f"{VIEWPORT}.csImage.imageId").split("/")[-3]
        (link := panel.get_by_role("link")).wait_for(state="detached")
        panel.get_by_text("Score this image").click()
        answers = server.ask("GET", link.get_attribute("href").removesuffix("/page")).json()
        assert answers["results"] == uploaded(server, prepared, uid)["results"]
        assert answers["lines"][0] in panel.inner_text()


def test_the_stored_report_opens_from_the_list_of_studies(page):
    page.goto("/")
    page.get_by_text("Confirm and Hide").click()
    page.get_by_text("p2", exact=True).first.click()
    page.get_by_text("Basic Viewer").click()
    page.locator("[data-cy^=study-browser-thumbnail]", has_text="S:9001").dblclick()
    page.locator("svg text", has_text="Decision threshold").wait_for()
