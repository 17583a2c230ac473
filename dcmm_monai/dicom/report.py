"""The structured report: TID 1500, with a measurement group for each case."""

from collections.abc import Iterable, Sequence
from typing import Any

from highdicom import UID, sr
from highdicom.coding_schemes import CodingSchemeIdentificationItem
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from dcmm_monai.dicom import wording
from dcmm_monai.dicom.series import DEVICE_UID, PRODUCT, new_series, with_identity
from dcmm_monai.dicom.sides import SIDE_RULE, Side, per_side
from dcmm_monai.dicom.sources import SIDES, Subject, nameless
from dcmm_monai.dicom.text import SCHEME, concept, one_line, own_code
from dcmm_monai.explain.explanation import Answer, Explanation

Group = sr.MeasurementsAndQualitativeEvaluations | sr.VolumetricROIMeasurementsAndQualitativeEvaluations
_COMMENT_BYTES = 4096
_NO_UNITS = Code("1", "UCUM", "no units")


def structured_report(subjects: Sequence[Subject], segmentations: Sequence[Dataset | None]) -> Dataset:
    """`segmentations` has one entry for each of `subjects`."""
    groups = [_case_group(*pair) for pair in zip(subjects, segmentations, strict=True)]
    groups += [_side_group(side, subjects) for side in per_side([subject.explanation for subject in subjects])]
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
    explanation, nodule = subject.explanation, subject.explanation.nodule
    content = _content(explanation, explanation.target, explanation.attributes)
    if explanation.checklist is not None:
        name = own_code(explanation.task.checklist)
        content["measurements"].append(sr.Measurement(name, explanation.checklist, _NO_UNITS))
    if nodule:
        content["finding_type"] = codes.SCT.Nodule
        marked = own_code("Marked diameter, an input to the model")
        sizes = ((marked, nodule.marked_diameter_mm), (codes.SCT.LongAxis, nodule.measured_diameter_mm))
        content["measurements"] += [
            sr.Measurement(name, round(float(size), 1), codes.UCUM.Millimeter) for name, size in sizes if size
        ]
    group: Group
    if segmentation is None:
        group = _image_group(subject.title, subject.images, content)
    else:
        sources = [sr.SourceImageForSegmentation(image.SOPClassUID, image.SOPInstanceUID) for image in subject.images]
        segment = sr.ReferencedSegment(segmentation.SOPClassUID, segmentation.SOPInstanceUID, 1, source_images=sources)
        tracking = sr.TrackingIdentifier(segmentation.SegmentSequence[0].TrackingUID, one_line(subject.title))
        group = sr.VolumetricROIMeasurementsAndQualitativeEvaluations(tracking, referenced_segment=segment, **content)
    notes = [f"Case: {explanation.case.case_id}", *wording.flags(explanation), *wording.marking(explanation)]
    return _commented(group, explanation, explanation.target, notes)


def _side_group(side: Side, subjects: Sequence[Subject]) -> Group:
    first = side.views[0]
    own = [subject for subject in subjects if any(subject.explanation is view for view in side.views)]
    organ = "breast" if "BREAST" in first.task.intended_use.body_parts else "side"
    title = f"{SIDES[side.laterality].capitalize()} {organ}, {len(own)} views"
    group = _image_group(title, [subject.images[0] for subject in own], _content(first, side.answer, ()))
    flags = dict.fromkeys(flag for view in side.views for flag in wording.flags(view))
    return _commented(group, first, side.answer, [SIDE_RULE, *flags])


def _image_group(title: str, images: Sequence[Dataset], content: dict[str, Any]) -> Group:
    sources = [sr.SourceImageForMeasurementGroup(image.SOPClassUID, image.SOPInstanceUID) for image in images]
    tracking = sr.TrackingIdentifier(UID(), one_line(title))
    return sr.MeasurementsAndQualitativeEvaluations(tracking, source_images=sources, **content)


def _content(explanation: Explanation, target: Answer, attributes: Sequence[Answer]) -> dict[str, Any]:
    """The coded answers, the unrounded ratings and the target's probabilities, as arguments of a group."""
    evaluations, measurements = [], []
    for answer in (target, *attributes):
        label, name = answer.label, concept(answer.label, explanation.task)
        value = own_code(answer.word, label.name, label.values[answer.index])
        evaluations.append(sr.QualitativeEvaluation(name, value))
        if label.scale and answer.rating is not None:
            span = f"{label.scale[0]}:{label.scale[1]}"
            unit = Code(f"{{{span}}}", "UCUM", f"range: {span}")
            measurements.append(sr.Measurement(name, round(answer.rating, 4), unit))
    for each, probability in target.probabilities.items():
        meaning = f"{wording.probability_name(explanation)} of {wording.event(target.label, each)}"
        measurements.append(
            sr.Measurement(own_code(meaning, target.label.name, each), round(probability, 6), _NO_UNITS)
        )
    if target.label.question:
        measurements.append(sr.Measurement(own_code("Decision threshold"), round(explanation.threshold, 6), _NO_UNITS))
    algorithm = sr.AlgorithmIdentification(one_line(explanation.model_name), wording.algorithm_version(explanation))
    return {"algorithm_id": algorithm, "qualitative_evaluations": evaluations, "measurements": measurements}


def _commented(group: Group, explanation: Explanation, target: Answer, notes: Iterable[str]) -> Group:
    """Viewers show one group at a time, so each carries the caveats. Comments also hold names too long for a code."""
    result = [wording.verdict(target), *wording.threshold(explanation, target)]
    group[0].ContentSequence.extend(
        sr.TextContentItem(codes.DCM.Comment, one_line(line, _COMMENT_BYTES), "CONTAINS")
        for line in (*result, *notes, " ".join(wording.basis(explanation)), wording.NOTICE)
    )
    return group
