"""The structured report: TID 1500, with a measurement group for each case, and another that says where it is."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from highdicom import UID, sr
from highdicom.coding_schemes import CodingSchemeIdentificationItem
from highdicom.spatial import ReferenceToImageTransformer
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from dcmm_monai.dicom import wording
from dcmm_monai.dicom.series import DEVICE_UID, PRODUCT, new_series, with_identity
from dcmm_monai.dicom.sides import SIDE_RULE, Side, per_side
from dcmm_monai.dicom.sources import SIDES, Subject, nameless, placed
from dcmm_monai.dicom.text import SCHEME, concept, one_line, own_code
from dcmm_monai.explain.explanation import Answer, Explanation

Group = sr.MeasurementsAndQualitativeEvaluations | sr.VolumetricROIMeasurementsAndQualitativeEvaluations
_COMMENT_BYTES = 4096
_NO_UNITS = Code("1", "UCUM", "no units")


def structured_report(subjects: Sequence[Subject], segmentations: Sequence[Dataset | None]) -> Dataset:
    """`segmentations` has one entry for each of `subjects`."""
    results = [(_case_group(subject, seg), subject) for subject, seg in zip(subjects, segmentations, strict=True)]
    for side in per_side([subject.explanation for subject in subjects]):
        own = [subject for subject in subjects if any(subject.explanation is view for view in side.views)]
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


def _side_group(side: Side, own: Sequence[Subject]) -> Group:
    first = side.views[0]
    organ = "breast" if "BREAST" in first.task.intended_use.body_parts else "side"
    title = f"{SIDES[side.laterality].capitalize()} {organ}, {len(own)} views"
    group = _image_group(title, [subject.images[0] for subject in own], _content(first, side.answer, ()))
    flags = dict.fromkeys(flag for view in side.views for flag in wording.flags(view))
    return _commented(group, first, side.answer, [SIDE_RULE, *flags])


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
    if (nodule := subject.explanation.nodule) is None:
        image = subject.images[0]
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
