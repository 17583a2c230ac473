"""The explanation as a secondary capture, for viewers that show neither reports nor segmentations."""

import math
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import highdicom as hd
import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps
from pydicom import Dataset

from dcmm_monai.dicom.series import new_series, with_identity
from dcmm_monai.dicom.sources import Subject, with_lossiness
from dcmm_monai.dicom.text import one_line
from dcmm_monai.explain import Explanation, drawing, nodules, wording
from dcmm_monai.explain.lesions import Lesion

_SIDE, _MARGIN, _LINE_BYTES = 640, 24, 1000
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
        burned = {image.get("BurnedInAnnotation") for image in subject.images}
        if "YES" in burned or burned == {"NO"}:
            capture.BurnedInAnnotation = "YES" if "YES" in burned else "NO"
        capture.SourceImageSequence = hd.ReferencedImageSequence(subject.images)
        capture.DerivationDescription = _made_by(subject.why)
        capture.ImageComments = one_line(" ".join([wording.NOTICE, *wording.cautions(subject.why)]), 10240)
        yield with_identity(with_lossiness(capture, subject.images), source)


def draw(subject: Subject) -> np.ndarray:
    """(rows, columns, 3) uint8: the pictures on the left, and the result beside them."""
    why = subject.why
    pictures, shown = _nodule(why.lesion) if why.lesion else _evidence(why)
    picture = _tiled(pictures)
    legend = _text([(_SMALL, [*shown, *wording.sizes(why), *wording.marked_size(why), *wording.basis(why)])])
    result = _text(
        [
            (_WARNING, ["RESEARCH USE ONLY. NOT VERIFIED.", *wording.cautions(why), *wording.corrections(why)]),
            (_HEADING, [subject.title, *wording.results(why)]),
            (_PLAIN, [*wording.ratings(why), *wording.covariates(why)]),
            *((_PLAIN, wording.terms(own)) for own in subject.about_each_target),
            (_SMALL, [_made_by(why)]),
        ]
    )
    height = max(picture.height + _MARGIN + legend.height, result.height)
    page = Image.new("RGB", (2 * _SIDE + 3 * _MARGIN, height + 2 * _MARGIN))
    page.paste(picture, (_MARGIN, _MARGIN))
    page.paste(legend, (_MARGIN, picture.height + 2 * _MARGIN))
    page.paste(result, (_SIDE + 2 * _MARGIN, _MARGIN))
    return np.asarray(page)


def _nodule(lesion: Lesion) -> tuple[list[np.ndarray], list[str]]:
    side_mm, centre = nodules.context_mm(lesion), ", ".join(f"{x:z.1f}" for x in lesion.centre)
    legend = [f"{side_mm:.0f} mm around {centre} mm (LPS), in the lung window."]
    legend += ["Orange: the model's outline."] * bool(lesion.outline)
    legend += ["Blue: the reader's mark."] * bool(lesion.marked_diameter_mm)
    return [nodules.slice_picture(lesion, lesion.key_slice, side_mm, _SIDE)], [" ".join(legend)]


def _evidence(why: Explanation) -> tuple[list[np.ndarray], list[str]]:
    """Each picture, with the target's map unless that failed the run's test."""
    views, label = [why.view(row) for row in why.rows], why.label
    order = [f"Pictures 1 to {len(views)}, row by row."] * (len(views) > 1)
    maps = [own[label.name] for row in why.rows if label.name in (own := why.patch_maps(row))]
    if not maps:
        return [view.pixels for view in views], order
    top, contrast = drawing.evidence_top(maps, label, why.contrast), why.contrast
    layers = (drawing.evidence_layer(view, values, top) for view, values in zip(views, maps, strict=True))
    legend = f"{label.caption}: red speaks for {contrast.towards}, and blue for {contrast.against}."
    caveat = "The map is no outline of disease" + ", and is untested" * (why.verdict(label) != "passed")
    pictures = [drawing.over(view.pixels, layer) for view, layer in zip(views, layers, strict=True)]
    return pictures, [*order, f"{legend} {caveat}."]


def _tiled(pictures: Sequence[np.ndarray]) -> Image.Image:
    side = _SIDE // (across := math.ceil(math.sqrt(len(pictures))))
    tiles = [ImageOps.contain(Image.fromarray(each), (side, side), Image.Resampling.LANCZOS) for each in pictures]
    height = max(tile.height for tile in tiles)
    sheet = Image.new("RGB", (_SIDE, height * math.ceil(len(tiles) / across)))
    for index, tile in enumerate(tiles):
        sheet.paste(tile, (index % across * side + (side - tile.width) // 2, index // across * height))
    return sheet


def _made_by(why: Explanation) -> str:
    return f"Model {one_line(why.fold.bundle.metadata['name'])}, version {wording.model_version(why)}"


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
    line = re.sub(r" (?=[+-]\d)", "\N{NO-BREAK SPACE}", line)  # or a term would seem to be the next name's
    wrappings = (textwrap.wrap(line, width, subsequent_indent="  ") for width in range(90, 4, -4))
    return next(rows for rows in wrappings if max(map(font.getlength, rows)) <= _SIDE)
