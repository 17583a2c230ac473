"""Masks of every kind, placed by their geometry, and the sizes of outlines."""

import contourpy
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid

from dcmm_monai.errors import UserError
from dcmm_monai.images.markings import locate
from dcmm_monai.images.masks import load_mask
from dcmm_monai.images.memory import InMemory
from dcmm_monai.images.outlines import Outline, measure, read_mask
from dcmm_monai.images.regions import MaskFile
from dcmm_monai.images.segments import read_segments
from dcmm_monai.images.volume import volume_of_array
from dcmm_monai.images.volume_files import open_volume
from tests.ct_files import BALL, MASK, SHAPE, item, write_nifti, write_seg, write_series, write_study

OTHER = np.zeros_like(MASK)
OTHER[1:3, 30:35, 4:9] = 1
LABELS = MASK + 2 * OTHER


@pytest.fixture
def volume(tmp_path):
    return open_volume(write_nifti(tmp_path / "ct.nii"))


def as_itk(tmp_path, values):
    return sitk.ReadImage(write_nifti(tmp_path / "whole.nii", values))


def assert_marks(source, volume, expected=MASK, segment=""):
    np.testing.assert_array_equal(locate(MaskFile(source, segment), volume).outline.within(SHAPE), expected)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.seg.nrrd", "a.mha", None])
@pytest.mark.parametrize(
    "change",
    [
        lambda image: image[15:40, 10:30, 3:10],
        lambda image: sitk.DICOMOrient(image[15:40, 10:30, 3:10], "ASR"),
        lambda image: sitk.ConstantPad(image, (3, 0, 9), (1, 5, 0)),
        lambda image: sitk.ConstantPad(image[5:], (0, 0, 0), (5, 0, 0)),
        lambda image: sitk.Expand(image, (2, 3, 2), sitk.sitkNearestNeighbor),
    ],
)
def test_any_extent_orientation_and_resolution(tmp_path, volume, name, change):
    image = change(as_itk(tmp_path, MASK))
    if name:
        sitk.WriteImage(image, tmp_path / name)
    assert_marks(tmp_path / name if name else InMemory(image, "mask 1"), volume)


@pytest.mark.parametrize("spacing", [(0.6, 0.8, 4.0), (1.1, 1.3, 3.1)])
@pytest.mark.parametrize("angle", [0, 0.4])
def test_a_coarse_or_oblique_mask_is_sampled_as_itk_does(tmp_path, volume, spacing, angle):
    image, turn = as_itk(tmp_path, MASK), sitk.Euler3DTransform((0, 0, 0), angle, 0, angle).GetMatrix()
    origin = np.add(BALL.centre, 0.013) - np.reshape(turn, (3, 3)) @ np.multiply(spacing, 10)
    coarse = sitk.Resample(image, (21, 21, 21), sitk.Transform(), sitk.sitkNearestNeighbor, origin, spacing, turn)
    expected = sitk.Resample(coarse, image, interpolator=sitk.sitkNearestNeighbor)
    placed = read_mask(InMemory(coarse, "mask"), volume).within(SHAPE)
    assert (placed != sitk.GetArrayFromImage(expected)).sum() <= 0.01 * placed.sum()


@pytest.mark.parametrize(
    ("values", "affine", "cause"),
    [
        (MASK, np.eye(4), "as many voxels as its image"),
        (MASK, np.diag([-0.6, -0.8, 2, 1]), "as many voxels as its image"),
        (MASK[1:], np.eye(4), "saved without geometry"),
        (MASK[1:], np.diag([-0.6, -0.8, 2, 1]), "lies outside its image"),
        (MASK * np.linspace(0, 1, 50), np.eye(4), "give whole numbers"),
    ],
)
def test_masks_that_have_no_place(tmp_path, volume, values, affine, cause):
    nibabel.Nifti1Image(values.T, affine).to_filename(tmp_path / "mask.nii")
    with pytest.raises(UserError, match=f"mask.nii: .*{cause}"):
        read_mask(tmp_path / "mask.nii", volume)


@pytest.mark.parametrize("layered", [False, True])
def test_slicers_segments_by_name_or_number(tmp_path, volume, layered):
    layers = [as_itk(tmp_path, values) for values in ((MASK, OTHER | MASK) if layered else (LABELS,))]
    image = (sitk.Compose(layers) if layered else layers[0])[2:40, 10:38, 1:10]
    for index, name in enumerate(["Nodule", "Vessel"]):
        for key, text in {"Name": name, "Layer": index * layered, "LabelValue": 1 if layered else index + 1}.items():
            image.SetMetaData(f"Segment{index}_{key}", str(text))
    sitk.WriteImage(image, path := tmp_path / "a.seg.nrrd")
    assert_marks(path, volume, segment=" nodule")
    assert_marks(path, volume, OTHER | MASK if layered else OTHER, "2")
    for segment, cause in {"": "has 2 segments", "3": 'no segment "3"'}.items():
        with pytest.raises(UserError, match=f'{cause}.*1 "Nodule", 2 "Vessel"'):
            read_mask(path, volume, segment)


@pytest.mark.parametrize("tilted", [False, True])
@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_dicom_seg(tmp_path, kind, tilted):
    images = write_study(tmp_path / "ct", tilted)
    path = write_seg(tmp_path / "seg", images, LABELS, ("nodule", "lung", "empty"), kind)
    volume = open_volume(tmp_path / "ct")
    found = read_segments(path, volume)
    assert [(each.number, each.name, each.anatomy) for each in found] == [(1, "nodule", False), (2, "lung", True)]
    np.testing.assert_array_equal(found[1].voxels(), np.argwhere(OTHER))
    assert_marks(path, volume, segment="Nodule")


def test_a_seg_with_rounded_positions_on_another_scan_or_on_missing_slices(tmp_path, volume):
    images = write_study(tmp_path / "ct")
    seg = pydicom.dcmread(path := write_seg(tmp_path / "seg", images, MASK))
    for index, frame in enumerate(seg.PerFrameFunctionalGroupsSequence):
        position = frame.PlanePositionSequence[0]
        position.ImagePositionPatient = np.add(position.ImagePositionPatient, 0.05 * (-1) ** index).round(2).tolist()
    seg.save_as(path)
    assert_marks(path, volume)
    others = {
        "another scan than": {"FrameOfReferenceUID": "1.9"},
        "partly outside": {"without": range(7, 12)},
        "slices are missing": {"without": (6,)},
    }
    for cause, tags in others.items():
        with pytest.raises(UserError, match=cause):
            locate(MaskFile(path), open_volume(write_series(tmp_path / str(len(cause) + len(str(tags))), **tags)))
    with pytest.raises(UserError, match="is a DICOM CT, and no SEG"):
        read_mask(tmp_path / images[0].filename, volume)


def test_a_seg_of_a_picture(tmp_path):
    labels = MASK[6] + 2 * OTHER[1]
    path = write_seg(tmp_path / "seg", write_study(tmp_path / "ct")[:1], labels[None], ("mass", "lung"))
    np.testing.assert_array_equal(load_mask(MaskFile(path, "lung"), tmp_path / "film", (40, 50)), OTHER[1])
    with pytest.raises(UserError, match="has 2 segments"):
        load_mask(MaskFile(path), tmp_path / "film", (40, 50))
    np.testing.assert_array_equal(load_mask(MaskFile(InMemory(labels, "a"), "1"), tmp_path, (40, 50)), MASK[6])


@pytest.mark.parametrize("tilted", [False, True])
def test_rt_structure_set_with_a_hole(tmp_path, tilted):
    write_study(tmp_path / "ct", tilted)
    volume, hollow = open_volume(tmp_path / "ct"), MASK.copy()
    hollow[6, 17:20, 26:29] = 0
    made = item(SOPClassUID=uid.RTStructureSetStorage, SOPInstanceUID="1.7", Modality="RTSTRUCT")
    made.StructureSetROISequence = [item(ROINumber=4, ROIName="GTV"), item(ROINumber=7, ROIName="Vessel")]
    made.ROIContourSequence = [item(ReferencedROINumber=n, ContourSequence=[]) for n in (4, 7, 9)]
    for roi, mask in zip(made.ROIContourSequence, (hollow, OTHER), strict=False):
        for index, plane in enumerate(mask):
            for ring in contourpy.contour_generator(z=plane).lines(0.5):
                points = volume.to_patient(np.insert(ring[:-1, ::-1], 0, index, axis=1)).round(2).ravel().tolist()
                roi.ContourSequence.append(item(ContourGeometricType="CLOSED_PLANAR", ContourData=points))
    made.save_as(path := tmp_path / "rs.dcm", implicit_vr=True, enforce_file_format=True)
    assert_marks(path, volume, hollow, "gtv")
    assert_marks(path, volume, OTHER, "7")
    with pytest.raises(UserError, match='4 "GTV", 7 "Vessel"'):
        read_mask(path, volume)


@pytest.mark.parametrize("degrees", [0, 30, 45, 90, 125])
@pytest.mark.parametrize("tilt", [0, 0.3])
def test_an_ellipsoid_has_its_known_size(tmp_path, degrees, tilt):
    steps = np.array([[0, tilt, 1], [0, 0.5, 0], [0.4, 0, 0]])
    volume = volume_of_array(tmp_path, np.zeros((45, 100, 100)), np.zeros(3), steps)
    x, y, z = np.moveaxis(np.moveaxis(np.indices(volume.shape), 0, -1) @ steps - (22, 50, 50) @ steps, -1, 0)
    turned = (x + 1j * y) * np.exp(1j * np.radians(degrees))
    outline = Outline.of(np.argwhere((turned.real / 12) ** 2 + (turned.imag / 7) ** 2 + (z / 18) ** 2 <= 1))
    sizes = measure(outline, volume)
    assert sizes["volume_mm3"] == pytest.approx(4 / 3 * np.pi * 12 * 7 * 18, rel=0.01)
    assert (sizes["long_axis_mm"], sizes["short_axis_mm"]) == pytest.approx((24, 14), abs=0.6)


def test_one_voxel_has_its_own_size(volume):
    expected = {"volume_mm3": 2 * 0.8 * 0.6, "long_axis_mm": 0.7, "short_axis_mm": 0.7}
    assert measure(Outline.of(np.array([[11, 0, 0]])), volume) == pytest.approx(expected)
