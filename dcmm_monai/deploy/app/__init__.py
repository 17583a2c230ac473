"""A run as a MONAI Deploy application: a DICOM study in, DICOM results out."""

from pathlib import Path
from typing import TYPE_CHECKING

from dcmm_monai import __version__
from dcmm_monai.deploy.app_folder import app_folder
from dcmm_monai.deploy.environment import HOLOSCAN
from dcmm_monai.errors import UserError
from dcmm_monai.files import write_json, write_text

if TYPE_CHECKING:
    from dcmm_monai.model import Model

_MAIN = f"""\
from pathlib import Path

from {__name__}.application import main

main(Path(__file__).resolve().parent / "run")
"""


def export_deploy(model: "Model", output_dir: Path) -> Path:
    from dcmm_monai.deploy.covariates import check_in_headers
    from dcmm_monai.inputs import MatrixInput

    run = model.bundle.root
    if model.demo:
        raise UserError(f"{run}: is a demo run, trained on generated images, and may not write into patients' studies")
    if isinstance(model.folds[0].input, MatrixInput):
        raise UserError(f"{run}: this model reads connectivity matrices, which no DICOM study holds")
    check_in_headers(model.task)
    application = {
        "title": f"dcmm-monai {model.name}, for research use only",
        "version": __version__,
        "input-formats": ["file"],
        "output-formats": ["file"],
        "pip-packages": [HOLOSCAN],
    }
    with app_folder(model, output_dir, __name__) as draft:
        write_text(draft / "app" / "__main__.py", _MAIN)
        write_json(draft / "app.yaml", {"application": application, "resources": {"cpu": 2, "memory": "4Gi"}})
    return output_dir
