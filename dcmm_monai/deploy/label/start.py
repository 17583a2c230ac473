"""What `start.py` in the exported folder does."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from dcmm_monai.deploy.environment import make_environment
from dcmm_monai.deploy.label import MATRICES, NODULES
from dcmm_monai.errors import UserError, reported
from dcmm_monai.files import read_json

_SUFFIXES = {NODULES: (".nii.gz", ".nii", ".nrrd", ".mha"), MATRICES: (".csv", ".tsv", ".txt", ".1d", ".npy", ".mat")}
_PICTURE_SUFFIXES = (
    *(".nii.gz", ".nii", ".dcm", ".dicom", ".png", ".jpg", ".jpeg", ".tif", ".tiff"),
    *(".bmp", ".gif", ".jp2", ".pgm", ".ppm", ".webp"),
)


def main(app: Path) -> int:
    parser = argparse.ArgumentParser(description="Serve this model with MONAI Label on 127.0.0.1.")
    parser.add_argument("studies", help="a folder of images, or the address of a DICOMweb server")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--environment", type=Path, default=app.parent / ".venv", help="where to keep MONAI Label")
    options = parser.parse_args()
    # Uploads and sessions are patients' images: they lie where no other user can read them, and go with the server.
    with reported(), tempfile.TemporaryDirectory(prefix="dcmm-monai-label-") as scratch:
        studies = options.studies
        if not studies.startswith(("http://", "https://")) and not (studies := Path(studies).resolve()).is_dir():
            raise UserError(f"{studies}: no such folder")
        kind = read_json(app / "run" / "configs" / "metadata.json")["input"]
        if kind == MATRICES and not isinstance(studies, Path):
            raise UserError("This model reads matrices, which a DICOMweb server does not hold. Give a folder.")
        suffixes = _SUFFIXES.get(kind, _PICTURE_SUFFIXES)
        settings = {
            "PYTHONPATH": str(app),
            "TMPDIR": scratch,
            "MONAI_LABEL_SESSION_PATH": str(Path(scratch, "sessions")),
            "MONAI_LABEL_DICOMWEB_CACHE_PATH": str(Path(scratch, "dicomweb")),
            "MONAI_LABEL_DATASTORE_FILE_EXT": json.dumps([f"*{s}" for low in suffixes for s in (low, low.upper())]),
        }
        command = [str(make_environment("label", options.environment)), "-m", "monailabel.main", "start_server"]
        command += ["--app", str(app), "--studies", str(studies), "--host", "127.0.0.1", "--port", str(options.port)]
        command += ["--uvicorn_app", f"{__package__}.server:app", "--conf", "python", sys.executable]
        server = subprocess.Popen(command, cwd=app, env=os.environ | settings)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: server.terminate())
        return 0 if (status := server.wait()) == -signal.SIGTERM else status
