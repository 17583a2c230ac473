"""A study's DICOM results, written together or not at all."""

from collections.abc import Sequence
from pathlib import Path

from dcmm_monai.dicom.capture import captures
from dcmm_monai.dicom.report import structured_report
from dcmm_monai.dicom.segmentation import segmentation
from dcmm_monai.dicom.sources import Subject, source_images
from dcmm_monai.errors import UserError
from dcmm_monai.explain import Explanation
from dcmm_monai.files import check_unused, new_folder


def write_results(explanations: Explanation | Sequence[Explanation], folder: Path) -> list[Path]:
    """Fill the absent or empty `folder` with one report, a SEG for each outlined nodule and a capture for each case."""
    subjects = check_writable(explanations, folder)
    segmentations = [segmentation(subject) for subject in subjects]
    objects = {"report": structured_report(subjects, segmentations)}
    objects |= {f"segmentation-{number}": seg for number, seg in enumerate(segmentations, 1) if seg is not None}
    objects |= {f"explanation-{number}": capture for number, capture in enumerate(captures(subjects), 1)}
    with new_folder(folder) as draft:
        for name, dataset in objects.items():
            dataset.save_as(draft / f"{name}.dcm", enforce_file_format=True)
    return [folder / f"{name}.dcm" for name in objects]


def check_writable(explanations: Explanation | Sequence[Explanation], folder: Path) -> list[Subject]:
    """The cases with their source images, unless `write_results` would refuse them."""
    cases = [explanations] if isinstance(explanations, Explanation) else explanations
    if not cases:
        raise UserError("There is no case to write DICOM results for.")
    if any(why.fold.demo for why in cases):
        raise UserError(
            "This is a demo run, trained on generated images, so its results may not enter a patient's study. "
            "Train with --dataset_dir to write DICOM."
        )
    check_unused(folder)
    subjects = [Subject(number, case, source_images(case)) for number, case in enumerate(cases, 1)]
    for name, keyword in (("studies", "StudyInstanceUID"), ("patients", "PatientID")):
        if (count := len({str(image.get(keyword) or "") for s in subjects for image in s.images})) > 1:
            raise UserError(f"The images belong to {count} {name}, and one set of DICOM results belongs to one.")
    return subjects
