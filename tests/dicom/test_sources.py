import highdicom
import numpy as np
import pydicom
import pytest

from dcmm_monai.dicom import write_results
from tests.ct_files import BALL, write_series
from tests.dicom_tools import validation_errors


@pytest.mark.parametrize("lossy", [False, True])
def test_one_lossy_slice_makes_the_seg_and_the_capture_lossy(lossy, explain_nodule, tmp_path):
    for path in write_series(tmp_path / "ct").iterdir():
        if lossy and (file := pydicom.dcmread(path)).InstanceNumber == 7:
            file.LossyImageCompression, file.LossyImageCompressionRatio = "01", 8
            file.LossyImageCompressionMethod = "ISO_15444_1"
            file.save_as(path)
    for path in write_results(explain_nodule(tmp_path / "ct", BALL), tmp_path / "out")[1:]:
        result = pydicom.dcmread(path)
        stated = [result.get(f"LossyImageCompression{part}") for part in ("", "Ratio", "Method")]
        assert stated == (["01", 8, "ISO_15444_1"] if lossy else ["00", None, None])
        assert not validation_errors(path)


def test_a_lossy_jpeg_need_not_say_so_itself(explain_picture, shared_data, tmp_path):
    file = pydicom.dcmread(shared_data / "dicom-samples" / "RG2_JPLY")
    del file.LossyImageCompression
    file.save_as(tmp_path / "film.dcm")
    _, capture = write_results(explain_picture(tmp_path / "film.dcm"), tmp_path / "out")
    assert pydicom.dcmread(capture).LossyImageCompression == "01" and not validation_errors(capture)


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2)])
def test_the_report_points_at_the_nodules_centre(order, explain_nodule, tmp_path):
    series = write_series(tmp_path / "ct", order=order, flipped=(0, 2))
    content = highdicom.sr.srread(write_results(explain_nodule(series, BALL), tmp_path / "out")[0]).content
    (result,), (place,) = content.get_volumetric_roi_measurement_groups(), content.get_planar_roi_measurement_groups()
    assert place.tracking_uid == result.tracking_uid
    image = pydicom.dcmread(series / place.roi.ContentSequence[0].referenced_sop_instance_uid)
    steps = np.reshape(image.ImageOrientationPatient, (2, 3)) * np.reshape(image.PixelSpacing[::-1], (2, 1))
    # In a report, the first pixel's centre is (0.5, 0.5).
    assert image.ImagePositionPatient + (place.roi.value[0] - 0.5) @ steps == pytest.approx(BALL.centre, abs=0.01)
