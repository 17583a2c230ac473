"""Starting the exported apps as their users do, and talking to MONAI Label as its viewers do."""

import email
import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import requests

ROOT = Path(__file__).resolve().parents[1]
DICOMWEB_PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
VIEWPORT = """window.services?.cornerstoneViewportService.getCornerstoneViewport(
    services.viewportGridService.getState().activeViewportId)"""  # OHIF's active one, in JavaScript


def moved_export(run, format, folder):
    from dcmm_monai.deploy import export

    return export(run, format, folder / "first place").rename(folder / f"{format} für tests")


def run_deploy(app, *words):
    command = [sys.executable, app / "start.py", *words, "--environment", ROOT / ".venv-app"]
    return subprocess.run(command, capture_output=True, text=True, timeout=900)


class LabelServer:
    def __init__(self, process, port, studies, log):
        self.process, self.port, self.studies, self.log = process, port, studies, log

    def ask(self, method, path, **arguments):
        with requests.Session() as session:
            session.trust_env = False
            return session.request(method, f"http://127.0.0.1:{self.port}{path}", timeout=600, **arguments)

    def wait(self):
        for _ in range(3600):
            assert self.process.poll() is None, self.log.read_text(encoding="utf-8")
            with suppress(requests.ConnectionError):
                return self.ask("GET", "/info/").json()
            time.sleep(0.25)
        raise TimeoutError

    def infer(self, model, image, params=None, **query):
        """`image` is an id in the studies, or a file to upload."""
        files = {"file": (image.name, image.read_bytes())} if isinstance(image, Path) else None
        query |= {} if files else {"image": image}
        return self.ask("POST", f"/infer/{model}", params=query, data={"params": json.dumps(params or {})}, files=files)

    def submit(self, image, label, params):
        files, data = {"label": (label.name, label.read_bytes())}, {"params": json.dumps(params)}
        self.ask("PUT", "/datastore/label", params={"image": image}, data=data, files=files).raise_for_status()

    def family(self):
        """The process ids of the start script, the server and the worker."""
        found = [self.process.pid]
        for pid in found:
            found += [int(n) for path in Path(f"/proc/{pid}/task").glob("*/children") for n in path.read_text().split()]
        return found

    def held(self, pattern):
        """The names of the files and folders in the server's own temporary folder."""
        settings = Path(f"/proc/{self.family()[1]}/environ").read_text().split("\0")
        scratch = next(line.removeprefix("TMPDIR=") for line in settings if line.startswith("TMPDIR="))
        return {path.name for path in Path(scratch).glob(pattern)}


@contextmanager
def label_server(app, studies, log):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, app / "start.py", studies, f"--port={port}", "--environment", ROOT / ".venv-label"]
    with log.open("wb") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            yield LabelServer(process, port, studies, log)
        finally:
            process.terminate()


class Orthanc:
    """With DICOMweb. It listens on every interface, so there must be none but loopback."""

    url = "http://127.0.0.1:8042"

    def __init__(self, program, folder):
        assert [name for _, name in socket.if_nameindex()] == ["lo"]
        settings = {"DicomServerEnabled": False, "Plugins": [str(DICOMWEB_PLUGIN)], "SyncStorageArea": False}
        settings |= dict.fromkeys(("StorageDirectory", "IndexDirectory"), str(folder / "orthanc"))
        (folder / "orthanc.json").write_text(json.dumps(settings), encoding="utf-8")
        with (folder / "orthanc.log").open("wb") as log:
            self.process = subprocess.Popen([program, folder / "orthanc.json"], stdout=log, stderr=log)
        self.session = requests.Session()
        self.session.trust_env = False
        while self.process.poll() is None:
            with suppress(requests.ConnectionError):
                self.session.get(f"{self.url}/system")
                break
            time.sleep(0.1)

    def store(self, *files):
        for file in files:
            self.session.post(f"{self.url}/instances", file.read_bytes()).raise_for_status()

    def close(self):
        self.process.kill()
        self.process.wait()


def parts(response, folder):
    """The answers and the mask's file in a multipart reply."""
    assert response.ok, response.text
    message = email.message_from_bytes(
        f"Content-Type: {response.headers['content-type']}\n\n".encode() + response.content
    )
    answers, mask = message.get_payload()
    (path := folder / mask.get_filename()).write_bytes(mask.get_payload(decode=True))
    return json.loads(answers.get_payload(decode=True)), path
