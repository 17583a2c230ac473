"""Run by `test_viewer.py`."""

import io
import re

import numpy as np
import pandas as pd
import pydicom
import pytest
from PIL import Image

from tests.serving import VIEWPORT

ACROSS_THE_BALL = {"foreground": [[20, 18, 6], [34, 18, 6]]}
BALL, LUNG = [-70, 50, -115], [-85, 30, -115]
CENTRE = [56, 86, -115]  # of the nodule that LIDC's radiologists outlined


@pytest.fixture(scope="session")
def stored(prepared):
    return [*(prepared / "lidc").iterdir(), *(prepared / "others").glob("1.2.3.[12]/*")]


@pytest.fixture(scope="session")
def lidc(stored):
    return pydicom.dcmread(stored[0], stop_before_pixels=True)


def on_screen(page, point):
    script = f"""point => {{
        const viewport = {VIEWPORT}, box = viewport.element.getBoundingClientRect();
        const [x, y] = viewport.worldToCanvas(point);
        return [box.x + x, box.y + y];
    }}"""
    return page.evaluate(script, point)


def coloured(page, point):
    """Whether anything is drawn over the grey CT at this place in the patient."""
    x, y = on_screen(page, point)
    pixels = np.array(Image.open(io.BytesIO(page.screenshot(clip={"x": x - 2, "y": y - 2, "width": 5, "height": 5}))))
    return np.median(np.ptp(pixels[..., :3], axis=2)) > 15


def wait_for_outline(page, point):
    assert any(coloured(page, point) or page.wait_for_timeout(500) for _ in range(60))
    assert not coloured(page, [-point[0], *point[1:]])


def test_next_sample_fetches_no_unmarked_ct(server, lidc):
    for strategy in ("uncertainty", "random"):
        samples = [server.ask("POST", f"/activelearning/{strategy}", json={}).json() for _ in range(2)]
        assert {sample["StudyInstanceUID"] for sample in samples} == {lidc.StudyInstanceUID, "1.2.3"}
    assert not server.held("dicomweb/1.*")


def test_the_first_request_checks_the_series_as_later_ones_do(server):
    for uid, cause in (("1.2.3.1", "slices are missing"), ("1.2.3.2", "MR")):
        first = server.infer("nodule", uid, ACROSS_THE_BALL)
        assert first.status_code == 400 and first.json()["detail"].startswith(uid) and cause in first.text, first.text
        server.ask("GET", f"/datastore/image?image={uid}").raise_for_status()  # 3D Slicer's NIfTI
        assert server.infer("nodule", uid, ACROSS_THE_BALL).text == first.text


def test_a_series_that_was_still_arriving_is_fetched_again(server, orthanc, prepared):
    files = sorted((prepared / "others" / "1.2.3.3").iterdir(), key=lambda file: pydicom.dcmread(file).InstanceNumber)
    orthanc.store(*files[:3], *files[4:])
    assert "slices are missing" in server.infer("nodule", "1.2.3.3", ACROSS_THE_BALL).text
    orthanc.store(files[3])
    assert server.infer("nodule", "1.2.3.3", ACROSS_THE_BALL).ok


def test_mistakes_with_an_archive_get_their_cause(server):
    file = ("scan.nii.gz", b"anything")
    for reply, cause in [
        (server.infer("nodule", "1.2.9", ACROSS_THE_BALL), "no series with this"),
        (server.infer("nodule", "LIDC-IDRI-0001", ACROSS_THE_BALL), "no series with this"),
        (server.ask("GET", "/datastore/image?image=1.2.9"), "no series with this"),
        (server.ask("PUT", "/datastore/?image=new", files={"file": file}), "to the archive itself"),
        (server.ask("DELETE", "/datastore/?id=1.2.3.1"), "removes nothing"),
        (server.ask("PUT", "/datastore/label?image=1.2.3.1", files={"label": ("a.json", "{}")}), "only outlines"),
        (server.ask("GET", "/datastore/label?label=1.2.3.1&tag=final"), "NOT Found"),
        (server.ask("POST", "/train/", json={}), "to be a folder"),
    ]:
        assert reply.status_code in (400, 404) and cause in reply.json()["detail"], reply.text


def test_a_click_gives_the_outline_the_ratings_and_the_case_page(page, server, lidc, prepared):
    opened = page.goto(f"/ohif/monai-label?StudyInstanceUIDs={lidc.StudyInstanceUID}")
    assert opened.headers["content-security-policy"].startswith("default-src 'self'") and "google" not in opened.text()
    page.get_by_text("Confirm and Hide").click()
    page.wait_for_function("window.cornerstone?.cache.getVolumes().some(v => v.loadStatus?.loaded)", polling=500)
    assert page.locator("[data-cy=study-browser-thumbnail]").count() == 1  # and none of another patient
    page.locator(".settingsTable button").click()
    page.get_by_text("Point Prompts", exact=True).click()
    page.evaluate(f"point => {{ const v = {VIEWPORT}; v.jumpToWorld(point); v.render(); }}", BALL)
    assert not coloured(page, BALL)
    panel = page.locator("#dcmm-panel")

    def run(*points):
        for point in points:
            page.mouse.click(*on_screen(page, point))
            page.wait_for_timeout(500)  # else OHIF waits for a double click
        with page.expect_response(re.compile("/infer/nodule")) as reply:
            page.get_by_title("Run PointPrompts").click()
        panel.get_by_text("Working…").wait_for(state="detached")
        return reply.value

    assert run(BALL).status == 200
    wait_for_outline(page, BALL)
    link = panel.get_by_role("link", name="Open the case page")
    answers = server.ask("GET", link.get_attribute("href").removesuffix("/page")).json()
    assert answers["nodule"]["centre"] == pytest.approx(BALL, abs=2)
    rating = f"{answers['results']['malignancy']['rating']:.1f}"
    assert all(text in panel.inner_text() for text in (f"rating {rating}", "Spiculation", "mm³"))
    page.screenshot(path=prepared / "outline.png")
    with page.context.expect_page() as tab:
        link.click()
    assert rating in tab.value.inner_text("main") and "Spiculation" in tab.value.inner_text("main")
    tab.value.screenshot(path=prepared / "case-page.png")
    tab.value.close()

    # The last point is gone, or the two would be taken for a nodule's edges.
    assert run(LUNG).status == 200 and "No result: the model finds no nodule" in panel.inner_text()
    nothing = answers | {"lines": ["No nodule <b>here</b>"], "cautions": ["<img src=x onerror=alert(1)>"]}
    page.route("**/results/*", lambda route: route.fulfill(json=nothing))
    assert run(BALL).status == 200
    assert all(text in panel.inner_text() for text in (*nothing["lines"], *nothing["cautions"]))
    assert "malignancy" not in panel.inner_text() and not panel.locator("b, img").count()


def test_the_stored_results_open(page, orthanc, server, lidc, prepared):
    orthanc.store(*(prepared / "explained" / "dicom").iterdir())
    page.goto(f"/ohif/viewer?StudyInstanceUIDs={lidc.StudyInstanceUID}")
    page.get_by_text("Confirm and Hide").click()
    series = page.locator("[data-cy^=study-browser-thumbnail]")

    series.filter(has_text="S:9002").dblclick()
    capture = pydicom.dcmread(prepared / "explained" / "dicom" / "explanation-1.dcm")
    page.wait_for_function(f"() => {VIEWPORT}?.csImage?.imageId.includes('{capture.SOPInstanceUID}')", polling=500)
    assert page.evaluate(f"{VIEWPORT}.csImage.color")
    page.screenshot(path=prepared / "capture.png")

    series.filter(has_text="S:9001").dblclick()
    rating = pd.read_csv(prepared / "explained" / "predictions.csv").malignancy_pred[0]
    page.locator("svg text", has_text=f"malignancy: {round(rating, 4):.2f}").wait_for()
    assert page.evaluate(f"{VIEWPORT}.getCamera().focalPoint[2]") == pytest.approx(CENTRE[2], abs=0.1)
    arrow = page.locator("svg.svg-layer line").first
    box = page.locator("svg.svg-layer").bounding_box()
    ends = [[box[axis] + float(arrow.get_attribute(f"{axis}{end}")) for axis in "xy"] for end in "12"]
    assert np.linalg.norm(np.subtract(ends, on_screen(page, CENTRE)), axis=1).min() < 1
    page.screenshot(path=prepared / "report.png")
    index = page.evaluate(f"{VIEWPORT}.getCurrentImageIdIndex()")

    series.filter(has_text="S:9101").dblclick()
    page.get_by_role("button", name="Yes").click()
    page.get_by_text("LOAD", exact=True).wait_for(state="detached")
    page.wait_for_function(f"() => {VIEWPORT}?.csImage", polling=500)
    page.evaluate(f"index => cornerstone.utilities.jumpToSlice({VIEWPORT}.element, {{ imageIndex: index }})", index)
    wait_for_outline(page, CENTRE)


def test_a_models_own_seg_is_no_label_and_a_stopped_archive_is_named(server, orthanc):
    assert server.wait()["datastore"] | {"label_tags": 0} == {"total": 3, "completed": 0, "label_tags": 0}
    orthanc.close()
    reply = server.infer("nodule", "1.2.3.3", ACROSS_THE_BALL)
    assert reply.status_code == 502 and "archive gave no answer" in reply.text
