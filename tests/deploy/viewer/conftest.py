"""For the second pytest of `test_viewer.py`, which starts it in the folder of the files that it has prepared."""

import subprocess
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.dicom_tools import program
from tests.serving import Orthanc, label_server

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]
NOTE_REFUSALS = "addEventListener('securitypolicyviolation', event => console.error('outside: ' + event.blockedURI))"


@pytest.fixture(scope="session")
def prepared(pytestconfig):
    return Path(pytestconfig.invocation_params.dir)


@pytest.fixture(scope="session")
def orthanc(prepared):
    subprocess.run([program("ip", "iproute2"), "link", "set", "lo", "up"], check=True)
    with closing(Orthanc(program("Orthanc", "orthanc"), prepared)) as archive:
        yield archive


@pytest.fixture(scope="session")
def server(orthanc, stored, prepared):
    orthanc.store(*stored)
    with label_server(prepared / "app", f"{orthanc.url}/dicom-web", prepared / "label.log") as started:
        started.wait()
        yield started


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium", "chromium"), args=QUIET)


@pytest.fixture
def page(browser, server, prepared, request):
    """The test fails if a page raises an error or tries to reach another server, even where our policy stops it."""
    home, faults = f"127.0.0.1:{server.port}", []
    context = browser.new_context(base_url=f"http://{home}", viewport={"width": 1280, "height": 800})
    context.set_default_timeout(60_000)
    context.add_init_script(NOTE_REFUSALS)
    context.on("request", lambda each: urlsplit(each.url).netloc in (home, "") or faults.append(each.url))
    context.on("console", lambda message: message.text.startswith("outside: ") and faults.append(message.text))
    context.on("weberror", lambda error: faults.append(str(error.error)))
    yield (page := context.new_page())
    page.screenshot(path=prepared / f"{request.node.name}.png")
    context.close()
    assert not faults
