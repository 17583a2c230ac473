"""The structured report: TID 1500, with a measurement group for each case, and another that says where it is."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from highdicom import UID, sr
from highdicom.coding_schemes import CodingSchemeIdentificationItem
from highdicom.spatial import ReferenceToImageTransformer
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from dcmm_monai.dicom.series import DEVICE_UID, PRODUCT, new_series, with_identity
from dcmm_monai.dicom.sides import SIDE_RULE, Side, per_side
from dcmm_monai.dicom.sources import SIDES, Subject, nameless, placed
from dcmm_monai.dicom.text import SCHEME, concept, one_line, own_code
from dcmm_monai.explain import Explanation, wording
from dcmm_monai.task import Answer, Label
from dcmm_monai.task.numbers import COVERAGE

Group = sr.MeasurementsAndQualitativeEvaluations | sr.VolumetricROIMeasurementsAndQualitativeEvaluations
_COMMENT_BYTES = 4096
_NO_UNITS = Code("1", "UCUM", "no units")
_SIZES = {
    "long_axis_mm": (codes.SCT.LongAxis, codes.UCUM.Millimeter),
    "short_axis_mm": (codes.SCT.ShortAxis, codes.UCUM.Millimeter),
    "volume_mm3": (codes.SCT.Volume, codes.UCUM.CubicMillimeter),
}


def structured_report(subjects: Sequence[Subject], segmentations: Sequence[Dataset | None]) -> Dataset:
    """`segmentations` has one entry for each of `subjects`."""
    results = [(_case_group(subject, seg), subject) for subject, seg in zip(subjects, segmentations, strict=True)]
    for side in per_side([subject.why for subject in subjects]):
        own = [subject for subject in subjects if any(subject.why is view for view in side.views)]
        results.append((_side_group(side, own), own[0]))
    groups = [group for group, _ in results] + [_place_group(*result) for result in results]
    device = sr.DeviceObserverIdentifyingAttributes(uid=DEVICE_UID, name=PRODUCT)
    observer = sr.ObserverContext(codes.DCM.Device, device)
    content = sr.MeasurementReport(
        sr.ObservationContext(observer_device_context=observer), codes.SCT.ImagingProcedure, groups
    )
    images = {image.SOPInstanceUID: nameless(image) for subject in subjects for image in subject.images}
    report = sr.ComprehensiveSR(
        evidence=[*images.values(), *filter(None, segmentations)],
        content=content,
        sop_instance_uid=UID(),
        instance_number=1,
        is_complete=True,
        coding_schemes=[CodingSchemeIdentificationItem(SCHEME, name=f"Labels of {PRODUCT} models")],
        **new_series(1, "model report"),
    )
    return with_identity(report, subjects[0].images[0])


def _case_group(subject: Subject, segmentation: Dataset | None) -> Group:
    why, lesion = subject.why, subject.why.lesion
    content = _content([(why, answer) for answer in why.answers.values()], why)
    numbers = content["measurements"]
    if why.checklist is not None and why.has_result:
        numbers.append(sr.Measurement(own_code(why.task.checklist), why.checklist, _NO_UNITS))
    if lesion and why.has_result:
        content["finding_type"] = codes.SCT.Nodule
        numbers += [sr.Measurement(_SIZES[k][0], round(float(x), 1), _SIZES[k][1]) for k, x in why.measurements.items()]
        if diameter := lesion.marked_diameter_mm:
            name = own_code("Marked diameter, an input to the model")
            numbers.append(sr.Measurement(name, round(float(diameter), 1), codes.UCUM.Millimeter))
    numbers += [number for own in subject.about_each_target for number in _terms(own)]
    group: Group
    if segmentation is None:
        group = _image_group(subject.title, subject.images, content)
    else:
        sources = [sr.SourceImageForSegmentation(image.SOPClassUID, image.SOPInstanceUID) for image in subject.images]
        segment = sr.ReferencedSegment(segmentation.SOPClassUID, segmentation.SOPInstanceUID, 1, source_images=sources)
        tracking = sr.TrackingIdentifier(segmentation.SegmentSequence[0].TrackingUID, one_line(subject.title))
        group = sr.VolumetricROIMeasurementsAndQualitativeEvaluations(tracking, referenced_segment=segment, **content)
    notes = [*wording.results(why), f"Case: {why.case.case_id}", *wording.cautions(why), *wording.corrections(why)]
    notes += [line for own in subject.about_each_target for line in wording.terms(own)]
    return _commented(group, why, [*notes, *wording.covariates(why), *wording.sizes(why), *wording.marked_size(why)])


def _side_group(side: Side, own: Sequence[Subject]) -> Group:
    first, answers = side.views[0], [(why, why.answers[name]) for name, why in side.worst.items()]
    organ = "breast" if "BREAST" in first.task.intended_use.body_parts else "side"
    title = f"{SIDES[side.laterality].capitalize()} {organ}, {len(own)} views"
    group = _image_group(title, [subject.images[0] for subject in own], _content(answers, first))
    cautions = dict.fromkeys(line for why in side.views for line in wording.cautions(why))
    return _commented(group, first, [*(wording.result(*answer) for answer in answers), SIDE_RULE, *cautions])


def _image_group(title: str, images: Sequence[Dataset], content: dict[str, Any]) -> Group:
    sources = [sr.SourceImageForMeasurementGroup(image.SOPClassUID, image.SOPInstanceUID) for image in images]
    tracking = sr.TrackingIdentifier(UID(), one_line(title))
    return sr.MeasurementsAndQualitativeEvaluations(tracking, source_images=sources, **content)


def _place_group(group: Group, subject: Subject) -> sr.PlanarROIMeasurementsAndQualitativeEvaluations:
    """OHIF opens a report only if each finding has coordinates. It joins groups that share a tracking identifier."""
    tracking = sr.TrackingIdentifier(group.tracking_uid, group.tracking_identifier)
    return sr.PlanarROIMeasurementsAndQualitativeEvaluations(tracking, referenced_region=_place(subject))


def _place(subject: Subject) -> sr.ImageRegion:
    """A picture's whole frame, or a nodule's centre on the nearest slice."""
    if (nodule := subject.why.lesion) is None:
        image = subject.images[subject.why.row]
        corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)], float) * (image.Columns, image.Rows)
        return sr.ImageRegion("POLYLINE", corners, sr.SourceImageForRegion(image.SOPClassUID, image.SOPInstanceUID))
    planes = [
        (image, frame, ReferenceToImageTransformer.for_image(placed(image), frame)(np.array([nodule.centre]))[0])
        for image in subject.images
        for frame in (range(1, image.NumberOfFrames + 1) if "PerFrameFunctionalGroupsSequence" in image else [None])
    ]
    image, frame, point = min(planes, key=lambda plane: abs(plane[2][2]))
    source = sr.SourceImageForRegion(image.SOPClassUID, image.SOPInstanceUID, [frame] if frame else None)
    return sr.ImageRegion("POINT", point[None, :2], source)


def _content(answers: Sequence[tuple[Explanation, Answer]], first: Explanation) -> dict[str, Any]:
    """The coded answers, the unrounded ratings and the targets' probabilities, as arguments of a group."""
    evaluations, measurements = [], []
    for why, answer in answers:
        label, name, calibration = answer.label, concept(answer.label, why.task), why.calibrations[answer.label.name]
        if calibration.referral:
            evaluations.append(
                sr.QualitativeEvaluation(name, own_code(wording.verdict(answer, calibration), label.name))
            )
        elif not label.continuous:
            value = own_code(answer.word, label.name, label.values[answer.index])
            evaluations.append(sr.QualitativeEvaluation(name, value))
        if answer.rating is not None:
            measurements.append(sr.Measurement(name, round(answer.rating, 4), _unit_of(label)))
        if label in why.task.targets:
            measurements += _behind(why, answer)
    algorithm = sr.AlgorithmIdentification(one_line(first.fold.bundle.metadata["name"]), wording.model_version(first))
    return {"algorithm_id": algorithm, "qualitative_evaluations": evaluations, "measurements": measurements}


def _behind(why: Explanation, answer: Answer) -> list[sr.Measurement]:
    """A target's interval, probabilities and thresholds."""
    label, calibration, numbers = answer.label, why.calibrations[answer.label.name], []
    for end, value in zip(("Lower", "Upper"), answer.interval or (), strict=False):
        numbers.append(
            _number(why, label, f"{end} end of the {COVERAGE:.0%} prediction interval", value, _unit_of(label))
        )
    for each, chance in answer.probabilities.items():
        event = f"{each} (mean rating above {label.cutoff:g})" if label.scale else label.word(label.classes.index(each))
        meaning = f"{wording.sentence(wording.chance_name(calibration))} of {event}"
        numbers.append(_number(why, label, meaning, chance, _NO_UNITS, label.name, each))
    meanings = ("Referral from", "Referral up to") if calibration.referral else ("Decision threshold",)
    for meaning, limit in zip(meanings, calibration.referral or [calibration.threshold], strict=True):
        numbers += [] if limit is None else [_number(why, label, meaning, limit, _NO_UNITS)]
    return numbers


def _terms(why: Explanation) -> list[sr.Measurement]:
    """The baseline, each term, and the score that they add up to."""
    label, unit = why.label, _unit(why.contrast.unit)
    parts = [("Baseline", why.baseline, "baseline")]
    parts += [(f"Term: {wording.term_name(why, name)}", term, name) for name, term in why.terms.items()]
    parts.append((f"Sum: {wording.score_name(why)}", why.score, "score"))
    return [_number(why, label, meaning, value or 0.0, unit, label.name, key) for meaning, value, key in parts]


def _number(why: Explanation, label: Label, meaning: str, value: float, unit: Code, *context: str) -> sr.Measurement:
    """Of several targets, each one's numbers begin with its name."""
    owner = f"{label.caption}: " * (len(why.task.targets) > 1)
    return sr.Measurement(own_code(owner + meaning, *context), round(float(value), 6), unit)


def _unit_of(label: Label) -> Code:
    if not label.scale:
        return _unit(label.error_unit)
    span = f"{label.scale[0]}:{label.scale[1]}"
    return Code(f"{{{span}}}", "UCUM", f"range: {span}")


def _unit(name: str) -> Code:
    """As an annotation, in which UCUM allows any word of plain characters."""
    return Code(f"{{{re.sub('[^A-Za-z0-9%/.-]', '_', name)[:14]}}}", "UCUM", one_line(name)) if name else _NO_UNITS


def _commented(group: Group, why: Explanation, notes: Iterable[str]) -> Group:
    """Viewers show one group at a time, so each carries the caveats. Comments also hold names too long for a code."""
    group[0].ContentSequence.extend(
        sr.TextContentItem(codes.DCM.Comment, one_line(line, _COMMENT_BYTES), "CONTAINS")
        for line in (*notes, " ".join(wording.basis(why)), wording.NOTICE)
    )
    return group
