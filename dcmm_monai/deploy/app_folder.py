"""What the folders for MONAI Label and MONAI Deploy share: the model, this package's code and a start script."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import requires
from pathlib import Path
from typing import TYPE_CHECKING

import dcmm_monai
from dcmm_monai.files import copy_files, new_folder, read_json, write_json, write_text
from dcmm_monai.runs.settings import PATH_KEYS
from dcmm_monai.runs.shipped import SHIPPED

if TYPE_CHECKING:
    from dcmm_monai.model import Model

# A list of what may leave the run, so that no file about single cases does.
_OF_THE_RUN = (
    "LICENSE",
    "configs",
    "docs/README.md",
    "metrics.json",
    "models/model.pt",
    "models/model.safetensors",
    "scripts",
)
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
def app_folder(model: "Model", output_dir: Path, package: str) -> Iterator[Path]:
    """A draft of `output_dir` for the server in `package`."""
    from dcmm_monai.runs.folder import save_calibrations

    with new_folder(output_dir) as draft:
        app, code, run = draft / "app", Path(dcmm_monai.__file__).parent, model.bundle.root
        for root in dict.fromkeys([run, *(fold.bundle.root for fold in model.folds)]):
            _copy_run(root, app / "run" / root.relative_to(run), model.folds[0].input.name)
        for fold in model.folds:
            save_calibrations(app / "run" / fold.bundle.root.relative_to(run), fold.calibrations)
        copy_files(code, app / "dcmm_monai")
        copy_files(SHIPPED / "__init__.py", app / "dcmm_monai" / "bundles" / "__init__.py")
        needed = [line for line in requires("dcmm-monai") or () if "extra ==" not in line]
        write_text(app / "requirements.txt", "\n".join([*needed, ""]))
        write_text(draft / "start.py", _START.format(package=package))
        shutil.copyfile(code.joinpath(*package.split(".")[1:], "README.md"), draft / "README.md")
        yield draft


def _copy_run(run: Path, target: Path, input_name: str) -> None:
    """Without this machine's paths, and with the kind of input, which a server reads without building the model."""
    for name in _OF_THE_RUN:
        copy_files(run / name, target / name)
    for path in (target / "configs").glob("*.json"):
        config = read_json(path)
        changes: dict[str, str | None] = {key: None for key in PATH_KEYS if config.get(key)}
        if Path(weights := str(config.get("pretrained"))).expanduser().is_absolute():
            changes["pretrained"] = Path(weights).name
        if path.name == "metadata.json":
            changes["input"] = input_name
        if changes:
            write_json(path, config | changes)
