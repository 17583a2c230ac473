"""A run as a MONAI Label app.

MONAI Label needs pydicom 2 and we need pydicom 3. So only `worker`, `model` and `fine_tuning` run in our environment.
The server and all that it imports run in MONAI Label's, and import nothing of ours that reads images.
"""

from pathlib import Path

from dcmm_monai.deploy.app_folder import app_folder
from dcmm_monai.files import write_text


def export_label(run: Path, output_dir: Path) -> Path:
    with app_folder(run, output_dir, __name__) as draft:
        write_text(draft / "app" / "main.py", f"from {__name__}.app import App  # noqa: F401\n")
    return output_dir
