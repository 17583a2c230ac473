"""The explanation as a secondary capture, for viewers that show neither reports nor segmentations."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import highdicom as hd
import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps
from pydicom import Dataset

from dcmm_monai.dicom import wording
from dcmm_monai.dicom.series import new_series, with_identity
from dcmm_monai.dicom.sources import Subject, with_lossiness
from dcmm_monai.dicom.text import one_line

_SIDE, _MARGIN, _LINE_BYTES = 640, 24, 400
_FONTS = Path(matplotlib.get_data_path(), "fonts", "ttf")
Style = tuple[str, int, str]  # font, size, colour
_HEADING: Style = "DejaVuSans-Bold.ttf", 23, "#ffffff"
_WARNING: Style = "DejaVuSans-Bold.ttf", 19, "#ffd24d"
_PLAIN: Style = "DejaVuSans.ttf", 19, "#f0f0f0"
_SMALL: Style = "DejaVuSans.ttf", 17, "#c8c8c8"
Paragraph = tuple[Style, Sequence[str]]


def captures(subjects: Iterable[Subject]) -> Iterator[Dataset]:
    """One series, with an image for each case."""
    series = new_series(2, "model explanation")
    for subject in subjects:
        source = subject.images[0]
        capture = hd.sc.SCImage(
            pixel_array=draw(subject),
            photometric_interpretation="RGB",
            bits_allocated=8,
            coordinate_system="PATIENT",
            patient_orientation=("L", "P"),
            study_instance_uid=source.StudyInstanceUID,
            sop_instance_uid=hd.UID(),
            instance_number=subject.number,
            **series,
        )
        for keyword in ("PatientOrientation", "Laterality"):  # a page has neither
            setattr(capture, keyword, None)
        capture.ConversionType = "WSD"
        if source.get("BurnedInAnnotation") in ("YES", "NO"):
            capture.BurnedInAnnotation = source.BurnedInAnnotation
        capture.SourceImageSequence = hd.ReferencedImageSequence(subject.images)
        capture.DerivationDescription = _made_by(subject)
        capture.ImageComments = one_line(" ".join([wording.NOTICE, *wording.flags(subject.explanation)]), 10240)
        yield with_identity(with_lossiness(capture, subject.images), source)


def draw(subject: Subject) -> np.ndarray:
    """(rows, columns, 3) uint8: the picture on the left, and the result beside it."""
    explanation = subject.explanation
    target, task = explanation.target, explanation.task
    picture = ImageOps.contain(Image.fromarray(explanation.picture), (_SIDE, _SIDE), Image.Resampling.LANCZOS)
    checklist = [] if explanation.checklist is None else [f"{task.checklist}: {explanation.checklist}"]
    legend = _text([(_SMALL, [*wording.legend(explanation), *wording.marking(explanation)])])
    result = _text(
        [
            (_WARNING, ["RESEARCH USE ONLY. NOT VERIFIED."]),
            (_HEADING, [subject.title, wording.verdict(target)]),
            (_PLAIN, [*wording.probabilities(explanation), *wording.threshold(explanation, target)]),
            (_WARNING, wording.flags(explanation)),
            (_PLAIN, [*map(wording.verdict, explanation.attributes), *checklist]),
            (_SMALL, [*wording.basis(explanation), _made_by(subject)]),
        ]
    )
    height = max(picture.height + _MARGIN + legend.height, result.height)
    page = Image.new("RGB", (2 * _SIDE + 3 * _MARGIN, height + 2 * _MARGIN))
    page.paste(picture, (_MARGIN + (_SIDE - picture.width) // 2, _MARGIN))
    page.paste(legend, (_MARGIN, picture.height + 2 * _MARGIN))
    page.paste(result, (_SIDE + 2 * _MARGIN, _MARGIN))
    return np.asarray(page)


def _made_by(subject: Subject) -> str:
    explanation = subject.explanation
    return f"Model {one_line(explanation.model_name)}, version {wording.algorithm_version(explanation)}"


def _text(paragraphs: Sequence[Paragraph]) -> Image.Image:
    """A column as high as its text."""
    placed, top = [], 0
    for (name, size, colour), lines in paragraphs:
        font = ImageFont.truetype(_FONTS / name, size)
        for row in (row for line in lines for row in _wrap(one_line(line, _LINE_BYTES), font)):
            placed.append((top, row, font, colour))
            top += round(1.4 * size)
        top += 16 if lines else 0
    column = Image.new("RGB", (_SIDE, top))
    pen = ImageDraw.Draw(column)
    for top, row, font, colour in placed:
        pen.text((0, top), row, colour, font)
    return column


def _wrap(line: str, font: ImageFont.FreeTypeFont) -> list[str]:
    wrappings = (textwrap.wrap(line, width, subsequent_indent="  ") for width in range(90, 4, -4))
    return next(rows for rows in wrappings if max(map(font.getlength, rows)) <= _SIDE)
