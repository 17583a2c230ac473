"""The model's outline of a nodule, as a binary SEG."""

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.valuerep import DSfloat

from dcmm_monai.dicom.series import new_series, with_identity
from dcmm_monai.dicom.sources import Subject, placed, with_lossiness
from dcmm_monai.dicom.text import one_line
from dcmm_monai.explain import wording
from dcmm_monai.explain.drawing import MODEL_COLOUR
from dcmm_monai.images.outlines import Outline
from dcmm_monai.images.volume import Volume


def segmentation(subject: Subject) -> Dataset | None:
    """None without an outline. Each nodule has a series of its own, as viewers load one SEG for each series."""
    why, nodule = subject.why, subject.why.lesion
    if nodule is None or nodule.outline is None:
        return None
    images = [placed(image) for image in subject.images]
    for image in images:  # a source may leave it out, and a SEG may not
        image.add_new("SliceThickness", "DS", DSfloat(nodule.volume.thickness, auto_format=True))
    algorithm = hd.AlgorithmIdentificationSequence(
        one_line(why.fold.bundle.metadata["name"]), codes.DCM.ArtificialIntelligence, wording.model_version(why)
    )
    segment = hd.seg.SegmentDescription(
        segment_number=1,
        segment_label=one_line(subject.title),
        segmented_property_category=codes.SCT.MorphologicallyAbnormalStructure,
        segmented_property_type=codes.SCT.Nodule,
        algorithm_type="SEMIAUTOMATIC",  # a reader says where the nodule is
        algorithm_identification=algorithm,
        tracking_uid=hd.UID(),
        tracking_id=one_line(subject.title),
        display_color=hd.color.CIELabColor.from_string(MODEL_COLOUR),
    )
    segment.SegmentDescription = one_line(" ".join([wording.NOTICE, *wording.cautions(why)]), 1024)
    result = hd.seg.Segmentation(
        source_images=images,
        pixel_array=_frames(nodule.outline, nodule.volume, images[0].FrameOfReferenceUID),
        segmentation_type="BINARY",
        segment_descriptions=[segment],
        sop_instance_uid=hd.UID(),
        instance_number=1,
        content_label="NODULE",
        content_description="The model's outline: unverified, for research only",
        **new_series(100 + subject.number, subject.title),
    )
    return with_identity(with_lossiness(result, subject.images), subject.images[0])


def _frames(outline: Outline, volume: Volume, frame_of_reference: str) -> np.ndarray | hd.Volume:
    """On the source's own slices or, for a multi-frame, coronal or sagittal one, on axial planes of its voxels."""
    first = int(outline.start[0])
    mask = outline.within((len(outline.mask), *volume.shape[1:]), (first, 0, 0))
    if volume.files:
        return volume.layout.to_stored(mask)
    affine = np.eye(4)
    affine[:3] = np.column_stack([volume.thickness * volume.normal, *volume.steps, volume.origins[first]])
    return hd.Volume(mask, affine, "PATIENT", frame_of_reference_uid=frame_of_reference)
