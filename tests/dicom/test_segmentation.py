import highdicom
import numpy as np
import pydicom
import pytest

from dcmm_monai.dicom import write_results
from dcmm_monai.images.outlines import Outline
from tests.ct_files import BALL, MASK, POINTS, write_series
from tests.dicom.altering import outlined
from tests.dicom_tools import dump_report, validation_errors


def places(pixels, position, orientation, spacing):
    """Patient coordinates of the marked pixels, by the standard's equation C.7.6.2.1-1."""
    rows, columns = np.nonzero(pixels)
    along_row, along_column = np.reshape(orientation, (2, 3)).astype(float)
    return np.array(position) + np.outer(columns * spacing[1], along_row) + np.outer(rows * spacing[0], along_column)


def as_set(points):
    return set(map(tuple, np.round(points, 2).tolist()))


def read_back(path):
    """The SEG's voxels as points, and each frame by the instance that it references."""
    seg, points, frames = pydicom.dcmread(path), [], {}
    shared = seg.SharedFunctionalGroupsSequence[0]
    grid = shared.PlaneOrientationSequence[0].ImageOrientationPatient, shared.PixelMeasuresSequence[0].PixelSpacing
    planes = seg.pixel_array.reshape(-1, seg.Rows, seg.Columns)
    for plane, frame in zip(planes, seg.PerFrameFunctionalGroupsSequence, strict=True):
        points.append(places(plane, frame.PlanePositionSequence[0].ImagePositionPatient, *grid))
        for derivation in frame.get("DerivationImageSequence", ()):
            frames[derivation.SourceImageSequence[0].ReferencedSOPInstanceUID] = plane > 0
    return np.concatenate(points), frames


def assert_on_the_nodule(path, folder, sphere):
    """Every slice's frame is its own dense pixels within the sphere, and the SEG's geometry says the same."""
    points, frames = read_back(path)
    expected = []
    for image in map(pydicom.dcmread, folder.glob("*.dcm")):
        if abs(image.ImagePositionPatient[2] - sphere.centre[2]) > sphere.diameter / 2:
            continue
        dense = image.pixel_array * image.RescaleSlope + image.RescaleIntercept > -400
        own = places(dense, image.ImagePositionPatient, image.ImageOrientationPatient, image.PixelSpacing)
        dense[dense.copy()] = inside = np.linalg.norm(own - sphere.centre, axis=1) <= sphere.diameter / 2 + 1e-3
        np.testing.assert_array_equal(frames.pop(image.SOPInstanceUID, False), dense)
        expected.append(own[inside])
    assert not frames
    assert as_set(points) == as_set(np.concatenate(expected))
    assert np.linalg.norm(points.mean(0) - sphere.centre) < 3 and len(points) > 2000


def test_it_lies_on_the_lidc_nodule(lidc_nodule, lidc_series, lidc_sphere, tmp_path):
    write_results(lidc_nodule, tmp_path / "out")
    assert_on_the_nodule(tmp_path / "out" / "segmentation-1.dcm", lidc_series, lidc_sphere)


def test_with_unequal_spacing_and_reversed_slices(explain_nodule, lidc_nodule, lidc_sphere, tmp_path):
    nodule, folder = lidc_nodule.lesion, tmp_path / "ct"
    folder.mkdir()
    for number, path in enumerate(nodule.volume.files[nodule.slices[0] - 2 : nodule.slices[-1] + 3]):
        image = pydicom.dcmread(path)
        image.PixelData, image.Columns = image.pixel_array[:, ::2].tobytes(), image.Columns // 2
        image.PixelSpacing[1] *= 2
        image.InstanceNumber = number + 1  # the scan's own numbers run from head to foot
        image.save_as(folder / f"{99 - number}.dcm")
    write_results(explain_nodule(folder, lidc_sphere), tmp_path / "out")
    assert_on_the_nodule(tmp_path / "out" / "segmentation-1.dcm", folder, lidc_sphere)


def enhanced(folder):
    patient = dict.fromkeys(["PatientID", "PatientName", "PatientBirthDate", "PatientSex", "StudyID"], "")
    study = {"StudyDate": "20200101", "StudyTime": "1200", "FrameOfReferenceUID": "1.2.4", "Manufacturer": "none"}
    write_series(folder, ImageType=["ORIGINAL", "PRIMARY", "AXIAL"], AccessionNumber="", **patient, **study)
    slices = [pydicom.dcmread(file) for file in folder.iterdir()]
    highdicom.legacy.LegacyConvertedEnhancedCTImage(slices, "1.2.5", 1, "1.2.6", 1).save_as(folder.parent / "ct.dcm")
    return folder.parent / "ct.dcm"


STORED = {
    "plain, without a frame of reference": write_series,
    "prone, head first": lambda folder: write_series(folder, flipped=(0, 1, 2)),
    "transposed, without a thickness": lambda folder: write_series(folder, order=(0, 2, 1), SliceThickness=None),
    "coronal": lambda folder: write_series(folder, order=(1, 0, 2), flipped=(0,)),
    "multi-frame": enhanced,
}


@pytest.mark.parametrize("stored", STORED)
def test_however_the_scan_is_stored(explain_nodule, tmp_path, stored):
    files = write_results(explain_nodule(STORED[stored](tmp_path / "ct"), BALL), tmp_path / "out")
    assert as_set(read_back(files[1])[0]) == as_set(POINTS[MASK > 0])
    assert [error for file in files for error in validation_errors(file)] == []


def test_several_nodules_with_a_single_voxel_and_no_outline(explain_nodule, tmp_path):
    whole = explain_nodule(write_series(tmp_path / "ct"), BALL)
    speck, bare = outlined(whole, Outline.of(np.array([[11, 39, 49]]))), outlined(whole, None)
    files = write_results([whole, bare, speck], tmp_path / "out")
    names = "report segmentation-1 segmentation-3 explanation-1 explanation-2 explanation-3".split()  # noqa: SIM905
    assert [file.stem for file in files] == names
    assert as_set(read_back(files[2])[0]) == as_set([POINTS[11, 39, 49]])
    groups = highdicom.sr.srread(files[0]).content.get_volumetric_roi_measurement_groups()
    assert [(group.tracking_identifier, group.referenced_segment.referenced_sop_instance_uid) for group in groups] == [
        ("Nodule 1", pydicom.dcmread(files[1]).SOPInstanceUID),
        ("Nodule 3", pydicom.dcmread(files[2]).SOPInstanceUID),
    ]
    assert dump_report(files[0]).count("outline measures") == 2
    assert [error for file in files for error in validation_errors(file)] == []
