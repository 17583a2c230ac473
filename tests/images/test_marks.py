import json

import highdicom as hd
import numpy as np
import pytest
from pydicom.sr.codedict import codes

from dcmm_monai.errors import UserError
from dcmm_monai.images.markings import locate
from dcmm_monai.images.marks import mark_at_pixel, read_marks
from dcmm_monai.images.volume_files import open_volume
from tests.ct_files import BALL, HU, write_nifti, write_series, write_study

CENTRE = np.array(BALL.centre)


def assert_marks(marks, *diameters):
    assert [mark.diameter for mark in marks] == pytest.approx(diameters, abs=1e-3)
    np.testing.assert_allclose([mark.centre for mark in marks], [CENTRE] * len(marks), atol=1e-3)


def write_markups(path, system="LPS", **points):
    signs = (-1, -1, 1) if system == "RAS" else 1
    markups = [
        {
            "type": kind,
            "coordinateSystem": system,
            "coordinateUnits": "mm",
            "controlPoints": [
                *(
                    {"position": ((CENTRE + offset) * signs).tolist(), "positionStatus": "defined"}
                    for offset in offsets
                ),
                {"position": "", "positionStatus": "undefined"},
            ],
        }
        for kind, offsets in points.items()
    ]
    path.write_text(json.dumps({"markups": markups}))
    return path


@pytest.mark.parametrize("system", ["LPS", "RAS"])
def test_slicers_points_and_lines(tmp_path, system):
    marks = read_marks(write_markups(tmp_path / "a.mrk.json", system, Fiducial=[0, 0], Line=[(3, 4, 0), (-3, -4, 0)]))
    assert_marks(marks, None, None, 10)
    with pytest.raises(UserError, match="without a diameter"):
        locate(marks[0], open_volume(write_nifti(tmp_path / "ct.nii")))


def test_files_that_mark_no_nodule(tmp_path):
    (tmp_path / "text").write_text("[1, 2]")
    causes = {
        write_markups(tmp_path / "a", Angle=[0, 1, 2]): "of the type Angle",
        write_markups(tmp_path / "b", Fiducial=[]): "holds no point",
        write_markups(tmp_path / "c", Line=[0]): "without two ends",
        tmp_path / "text": "neither 3D Slicer's markups",
        tmp_path / "absent": "cannot be opened",
        next(write_series(tmp_path / "ct").iterdir()): "is a DICOM CT",
    }
    for path, cause in causes.items():
        with pytest.raises(UserError, match=f"{path.name}: .*{cause}"):
            read_marks(path)


def test_measurements_of_a_report(tmp_path):
    images = write_study(tmp_path / "ct")
    source = hd.sr.SourceImageForRegion.from_source_image(images[6])

    def on_image(offsets):
        return np.add(offsets, (27.5, 18.5))

    def group(region=None, **more):
        name = hd.sr.TrackingIdentifier(hd.UID(), "nodule")
        if region is None:
            return hd.sr.MeasurementsAndQualitativeEvaluations(name, **more)
        return hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations(name, referenced_region=region, **more)

    def region(kind, *offsets):
        return hd.sr.ImageRegion(kind, on_image(offsets), source)

    def axis(code, length, *ends):
        line = hd.sr.CoordinatesForMeasurement("POLYLINE", on_image(ends), source)
        return hd.sr.Measurement(code, length, codes.UCUM.Millimeter, referenced_coordinates=[line])

    ellipse = CENTRE + np.array([(7, 0, 0), (-7, 0, 0), (0, 2, 0), (0, -2, 0)])
    groups = [
        group(region("POINT", (0, 0))),
        group(
            region("POINT", (0, 0)), measurements=[hd.sr.Measurement(codes.SCT.Diameter, 1.1, codes.UCUM.Centimeter)]
        ),
        group(region("CIRCLE", (0, 0), (0, 5))),
        group(region("POLYLINE", (-5, -5), (5, -5), (5, 5), (-5, 5), (-5, -5))),
        group(hd.sr.ImageRegion3D("ELLIPSE", ellipse, "1.2.4")),
        group(
            measurements=[
                axis(codes.SCT.ShortAxis, 8, (0, -5), (0, 5)),
                axis(codes.SCT.LongAxis, 12, (-10, 0), (10, 0)),
            ]
        ),
    ]
    device = hd.sr.ObserverContext(codes.DCM.Device, hd.sr.DeviceObserverIdentifyingAttributes(hd.UID()))
    content = hd.sr.MeasurementReport(hd.sr.ObservationContext(None, device), codes.LN.CTUnspecifiedBodyRegion, groups)
    hd.sr.Comprehensive3DSR(images, content, hd.UID(), 3, hd.UID(), 1).save_as(path := tmp_path / "sr")
    assert_marks(read_marks(path, open_volume(tmp_path / "ct")), None, 11, 8, 8, 14, 12)
    with pytest.raises(UserError, match="give the series"):
        read_marks(path)
    with pytest.raises(UserError, match="which is no slice of"):
        read_marks(path, open_volume(write_series(tmp_path / "other")))


@pytest.mark.parametrize(
    ("order", "flipped", "stored"),
    [((0, 1, 2), (), (6, 18, 27)), ((0, 2, 1), (0, 1), (5, 27, 21)), ((1, 0, 2), (0, 1), (21, 5, 27))],
)
def test_a_slice_and_a_pixel_count_as_the_files_do(tmp_path, order, flipped, stored):
    index, row, column = stored
    dicom = open_volume(write_series(tmp_path / "ct", HU, order, flipped))
    nifti = open_volume(write_nifti(tmp_path / "ct.nii", HU, order[::-1], flipped))
    assert_marks([mark_at_pixel(dicom, index + 1, column, row), mark_at_pixel(nifti, index, column, row, 9)], None, 9)
    for place, cause in {(0, 1, 1): "no slices have the number 0", (1, 50, 1): "lies outside"}.items():
        with pytest.raises(UserError, match=cause):
            mark_at_pixel(dicom, *place)
