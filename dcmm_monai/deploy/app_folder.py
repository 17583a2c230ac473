"""What the folders for MONAI Label and MONAI Deploy share: the model, this package's code and a start script."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import requires
from pathlib import Path

import dcmm_monai
from dcmm_monai.files import copy_files, new_folder, write_text
from dcmm_monai.runs.shipped import SHIPPED

# A list of what may leave the run, so that no file about single cases does.
_OF_THE_RUN = ("configs", "docs/README.md", "lineage.json", "models/model.pt", "scripts")
_START = '''\
"""Makes this app's environment and starts it. See README.md."""

import sys
from pathlib import Path

APP = Path(__file__).resolve().parent / "app"

if __name__ == "__main__":
    sys.path.insert(0, str(APP))
    from {package}.start import main

    sys.exit(main(APP))
'''


@contextmanager
def app_folder(run: Path, output_dir: Path, package: str) -> Iterator[Path]:
    """A draft of `output_dir` for the server in `package`. The run must load."""
    from dcmm_monai.engines.predictor import Predictor

    with new_folder(output_dir) as draft:
        Predictor.load(run, device="cpu")
        app, code = draft / "app", Path(dcmm_monai.__file__).parent
        for name in _OF_THE_RUN:
            copy_files(run / name, app / "run" / name)
        copy_files(code, app / "dcmm_monai")
        copy_files(SHIPPED / "__init__.py", app / "dcmm_monai" / "bundles" / "__init__.py")
        needed = [line for line in requires("dcmm-monai") or () if "extra ==" not in line]
        write_text(app / "requirements.txt", "\n".join([*needed, ""]))
        write_text(draft / "start.py", _START.format(package=package))
        shutil.copyfile(code.joinpath(*package.split(".")[1:], "README.md"), draft / "README.md")
        yield draft
