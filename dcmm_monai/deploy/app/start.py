"""What `start.py` in the exported folder does."""

import argparse
import os
import sys
from pathlib import Path

from dcmm_monai.deploy.environment import make_environment, site_packages
from dcmm_monai.errors import reported

_STACK = 32 * 2**20  # what Holoscan asks for


def main(app: Path) -> None:
    parser = argparse.ArgumentParser(description="Run this model on one DICOM study with the MONAI Deploy App SDK.")
    parser.add_argument("study", type=Path, help="a folder with the study's DICOM files")
    parser.add_argument("results", type=Path, help="a new or empty folder")
    parser.add_argument("--nodules", type=Path, help="nodules.json, 3D Slicer's .mrk.json or a DICOM SR")
    parser.add_argument("--environment", type=Path, default=app.parent / ".venv", help="where to keep the SDK")
    options = parser.parse_args()
    with reported():
        python = make_environment("app", options.environment)
    import resource  # not on Windows, which has been refused by now

    usual, highest = resource.getrlimit(resource.RLIMIT_STACK)
    if 0 < usual < _STACK and not 0 < highest < _STACK:
        resource.setrlimit(resource.RLIMIT_STACK, (_STACK, highest))
    # Holoscan links to CUDA's runtime library even where there is no GPU.
    places = [Path(place, "nvidia", "cu13", "lib") for place in (str(site_packages(options.environment)), *sys.path)]
    libraries = [*os.environ.get("LD_LIBRARY_PATH", "").split(":"), *(str(p.absolute()) for p in places if p.is_dir())]
    command = [str(python), str(app), f"--input={options.study}", f"--output={options.results}", "--log-level=WARN"]
    command += [f"--nodules={options.nodules}"] if options.nodules else []
    settings = {"HOLOSCAN_LOG_LEVEL": "CRITICAL", **os.environ, "LD_LIBRARY_PATH": ":".join(filter(None, libraries))}
    os.execve(python, command, settings)
