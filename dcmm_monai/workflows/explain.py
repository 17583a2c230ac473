"""One case: its page and its row of predictions."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.engines.predictor import Predictor
from dcmm_monai.errors import UserError
from dcmm_monai.explain import Explanation, explain
from dcmm_monai.files import read_json, write_text
from dcmm_monai.images.regions import MaskFile, Region, Sphere
from dcmm_monai.metrics import finding_of, finding_word
from dcmm_monai.networks import ViT
from dcmm_monai.reports import case_page
from dcmm_monai.runs.kinds import Kind
from dcmm_monai.workflows.data import existing
from dcmm_monai.workflows.results import results_folder, write_predictions

PAGE = "explanation.html"


def explain_case(
    run: Path,
    image: Path,
    output_dir: Path | None,
    mask: Path | None = None,
    centre: Sequence[float] | None = None,
    diameter: float | None = None,
    compare_with: Path | None = None,
    dicom: bool = False,
    **overrides: Any,
) -> Path:
    """Returns the folder of the results.

    Args:
        mask, centre, diameter: a nodule's mask, or its centre in DICOM patient coordinates and its diameter, in mm.
        compare_with: a plain ViT's run, whose attention is shown beside this run's.
        dicom: whether to write the results as DICOM too.
        overrides: as for `Predictor.load`.
    """
    regions = _regions(mask, centre, diameter)
    predictor = Predictor.load(run, **overrides)
    name = "explanation-demo" if predictor.demo else "explanation"
    folder = results_folder({"output_dir": output_dir and str(output_dir)}, name)
    if (folder / PAGE).exists():
        raise UserError(f"{folder}: already holds {PAGE}. Choose another output folder.")
    _check_marking(predictor, existing(image), regions)
    other = _plain_vit(compare_with, predictor) if compare_with else None

    case = Case(Path(image.absolute().name.removesuffix(".gz")).stem, "", image, regions=regions)
    explanation = explain(predictor, case)
    page = case_page(explanation, validation_figures(predictor), explain(other, case) if other else None)
    if dicom:
        from dcmm_monai.dicom import write_results

        write_results(explanation, folder / "dicom")
    write_predictions(folder, explanation.predictions)
    write_text(folder / PAGE, page)
    print(*_in_words(explanation), f"Open {folder / PAGE}", sep="\n")
    return folder


def validation_figures(predictor: Predictor) -> dict[str, Any] | None:
    """The run's summary of its validation cases, if it has one for the kind of inference in use."""
    metrics = read_json(path) if (path := predictor.bundle.root / "metrics.json").is_file() else {}
    inference = "prototypes" if predictor.by_prototypes else "heads"
    return metrics.get("validation") if metrics.get("inference") == inference else None


def _regions(mask: Path | None, centre: Sequence[float] | None, diameter: float | None) -> tuple[Region, ...]:
    if centre is None and diameter is None:
        return (MaskFile(existing(mask)),) if mask else ()
    if mask:
        raise UserError("give either --mask, or --centre and --diameter, not both")
    if centre is None or diameter is None:
        raise UserError("--centre and --diameter go together: give both, in mm")
    if len(centre) != 3 or not all(map(math.isfinite, centre)):
        raise UserError("--centre takes three numbers X,Y,Z: DICOM patient coordinates in mm")
    return (Sphere((centre[0], centre[1], centre[2]), diameter),)


def _check_marking(predictor: Predictor, image: Path, regions: tuple[Region, ...]) -> None:
    noun = predictor.task.case_noun
    if predictor.bundle.kind is Kind.NODULES:
        if not regions:
            raise UserError(f"this model rates a {noun} that you mark: give --mask, or --centre X,Y,Z --diameter MM")
    elif regions:
        raise UserError("this model reads the whole image: leave out --mask, --centre and --diameter")
    elif image.is_dir():
        raise UserError(f"{image}: is a folder, and this model explains one {noun}. Give its file.")


def _plain_vit(run: Path, predictor: Predictor) -> Predictor:
    other = Predictor.load(run, device=str(predictor.hardware.device))
    if not isinstance(predictor.network, ViT):
        raise UserError(f"--compare-with is for a DCMM run, and this is a {type(predictor.network).__name__}")
    if type(other.network) is not ViT:
        raise UserError(f"{run}: holds a {type(other.network).__name__}; give a run trained with --baseline vit")
    ours, theirs = (
        (each.task.target.name, each.task.target.values, each.task.target.question) for each in (predictor, other)
    )
    if ours != theirs:
        raise UserError(f"{run}: predicts {theirs[0]} ({', '.join(theirs[1])}), not {ours[0]} ({', '.join(ours[1])})")
    return other


def _in_words(explanation: Explanation) -> list[str]:
    target = explanation.target
    figures = [] if target.rating is None else [f"rating {target.rating:.2f}"]
    figures += [f"probability of {name} {chance:.3f}" for name, chance in target.probabilities.items()]
    figures += ["not calibrated"] if target.probabilities and not explanation.calibrated else []
    return [
        *(["DEMO: this model was trained on generated images. It is of no clinical use."] if explanation.demo else []),
        f"{target.label.caption}: {target.word} ({', '.join(figures)}). Research use only.",
        *([f"But {target.label.question_word} reaches its threshold."] if explanation.finding_beside_answer else []),
        *(f"Flagged: {flag}." for flag in explanation.flags),
    ]
