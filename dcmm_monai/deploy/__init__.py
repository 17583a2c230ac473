"""A run for other software: as TorchScript or ONNX, as a MONAI Label app, or as a MONAI Deploy application."""

from pathlib import Path

from dcmm_monai.errors import UserError

FORMATS = ("torchscript", "onnx", "label", "deploy", "hub")


def export(run: Path, format: str, output_dir: Path, keep_pictures: bool = False) -> Path:
    """Write `run` in one of `FORMATS` to the absent or empty `output_dir`. Each imports only what it needs."""
    if format not in FORMATS:
        raise UserError(f"--format is {format!r}, but must be one of {', '.join(FORMATS)}")
    if format == "hub":
        from dcmm_monai.workflows.share import export_hub

        return export_hub(run, output_dir, keep_pictures)
    if keep_pictures:
        raise UserError("--keep-pictures is for --format hub")
    from dcmm_monai.model import Model
    from dcmm_monai.runs.folder import check_place

    check_place(output_dir := Path(output_dir))
    model = Model.load(run, "cpu")
    if format == "label":
        from dcmm_monai.deploy.label import export_label

        return export_label(model, output_dir)
    if format == "deploy":
        from dcmm_monai.deploy.app import export_deploy

        return export_deploy(model, output_dir)
    from dcmm_monai.deploy.exports import export_graph

    return export_graph(model, format, output_dir)
