"""A run as a MONAI Deploy application: a DICOM study in, DICOM results out."""

from pathlib import Path

from dcmm_monai import __version__
from dcmm_monai.deploy.app_folder import app_folder
from dcmm_monai.deploy.environment import HOLOSCAN
from dcmm_monai.errors import UserError
from dcmm_monai.files import write_json, write_text
from dcmm_monai.runs.kinds import Kind

_MAIN = f"""\
from pathlib import Path

from {__name__}.application import main

main(Path(__file__).resolve().parent / "run")
"""


def export_deploy(run: Path, output_dir: Path) -> Path:
    from dcmm_monai.runs.folder import check_format

    metadata = check_format(run)
    if metadata["demo"]:
        raise UserError(f"{run}: is a demo run, trained on generated images, and may not write into patients' studies")
    if Kind.of_run(run) is Kind.MATRICES:
        raise UserError(f"{run}: this model reads connectivity matrices, which no DICOM study holds")
    application = {
        "title": f"dcmm-monai {metadata['name']}, for research use only",
        "version": __version__,
        "input-formats": ["file"],
        "output-formats": ["file"],
        "pip-packages": [HOLOSCAN],
    }
    with app_folder(run, output_dir, __name__) as draft:
        write_text(draft / "app" / "__main__.py", _MAIN)
        write_json(draft / "app.yaml", {"application": application, "resources": {"cpu": 2, "memory": "4Gi"}})
    return output_dir
