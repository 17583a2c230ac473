"""A run as a MONAI Label app.

MONAI Label needs pydicom 2 and we need pydicom 3. So only `worker`, `jobs` and `fine_tuning` run in our environment.
The server and all that it imports run in MONAI Label's, and import nothing of ours that reads images.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from dcmm_monai.deploy.app_folder import app_folder
from dcmm_monai.files import copy_files, write_text

if TYPE_CHECKING:
    from dcmm_monai.model import Model

# The names of the kinds in `dcmm_monai.inputs`, which the server cannot import.
NODULES, MATRICES, SEVERAL = "nodules", "matrices", "several pictures"


def export_label(model: "Model", output_dir: Path) -> Path:
    with app_folder(model, output_dir, __name__) as draft:
        write_text(draft / "app" / "main.py", f"from {__name__}.app import LabelApp  # noqa: F401\n")
        if not why_no_fine_tuning(model.folds[0].input.name, len(model.folds)):
            # Or a fine-tuned run could be tested on the patients that its parent learned from.
            copy_files(model.bundle.root / "lineage.json", draft / "app" / "run" / "lineage.json")
    return output_dir


def why_no_fine_tuning(kind: str, folds: int) -> str:
    if kind == SEVERAL:
        return "A label is for one image, and this model learns from cases of several. Train with --parent instead."
    return "A cross-validation cannot be fine-tuned. Export one of its folds." * (folds > 1)
