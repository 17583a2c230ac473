"""An explanation as the JSON that both servers give."""

from typing import Any

from dcmm_monai.explain import Explanation, wording


def result_json(why: Explanation) -> dict[str, Any]:
    """`explanation.json`, with the lines for a viewer to show, the model, and where a nodule is."""
    calibration, metadata = why.calibrations[why.label.name], why.fold.bundle.metadata
    lines = [*wording.results(why), *wording.sizes(why), *wording.ratings(why), *wording.covariates(why)]
    content = why.to_dict() | {
        "lines": lines,
        "cautions": [*wording.cautions(why), *wording.unexplained(why)],
        "calibrated": calibration.fitted,
        "threshold": calibration.threshold,
        "referred": [name for name, answer in why.answers.items() if answer.referred],
        "model": metadata["name"],
        "model_sha256": metadata["model_sha256"],
    }
    if why.checklist is not None:
        content["checklist"] = why.checklist
    if lesion := why.lesion:
        content["nodule"] = {
            "centre": list(map(float, lesion.centre)),
            "marked_diameter_mm": lesion.marked_diameter_mm,
            "measured_diameter_mm": why.measurements.get("long_axis_mm"),
        }
    return content
