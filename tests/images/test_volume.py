import shutil
from itertools import permutations

import highdicom
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from dcmm_monai.errors import UserError
from dcmm_monai.images.series import find_series
from dcmm_monai.images.volume_files import open_volume
from tests.ct_files import HU, POINTS, SHAPE, write_nifti, write_series

orders = st.sampled_from(list(permutations(range(3))))
flips = st.sets(st.integers(0, 2)).map(tuple)


def assert_is_the_scan(volume):
    np.testing.assert_array_equal(volume.read(range(volume.shape[0])), HU)
    voxels = np.moveaxis(np.indices(SHAPE), 0, -1)
    np.testing.assert_allclose(volume.to_patient(voxels), POINTS, atol=1e-3)
    np.testing.assert_allclose(volume.to_voxel(POINTS), voxels, atol=1e-3)


@given(orders, flips)
def test_nifti_in_any_orientation(tmp_path_factory, order, flipped):
    assert_is_the_scan(open_volume(write_nifti(tmp_path_factory.mktemp("ct") / "ct.nii.gz", HU, order, flipped)))


@given(orders, flips)
def test_dicom_in_any_orientation(tmp_path_factory, order, flipped):
    volume = open_volume(write_series(tmp_path_factory.mktemp("ct"), HU, order, flipped))
    assert_is_the_scan(volume)
    if order[0] == 0:
        in_file = pydicom.dcmread(volume.files[3]).pixel_array.astype(int) - 1024
        np.testing.assert_array_equal(volume.layout.to_stored(volume.read([3]))[0], in_file)


@pytest.mark.parametrize("suffix", ["nrrd", "mha"])
def test_other_itk_formats(tmp_path, suffix):
    sitk.WriteImage(sitk.ReadImage(write_nifti(tmp_path / "ct.nii", flipped=(1,))), tmp_path / f"ct.{suffix}")
    assert_is_the_scan(open_volume(tmp_path / f"ct.{suffix}"))


def test_enhanced_ct(tmp_path):
    patient = dict.fromkeys(
        ["PatientID", "PatientName", "PatientBirthDate", "PatientSex", "StudyID", "AccessionNumber"], ""
    )
    study = {"StudyDate": "20200101", "StudyTime": "1200", "FrameOfReferenceUID": "1.2.4", "Manufacturer": "none"}
    folder = write_series(tmp_path / "ct", ImageType=["ORIGINAL", "PRIMARY", "AXIAL"], **patient, **study)
    slices = [pydicom.dcmread(file) for file in folder.iterdir()]
    highdicom.legacy.LegacyConvertedEnhancedCTImage(slices, "1.2.5", 1, "1.2.6", 1).save_as(tmp_path / "ct.dcm")
    assert_is_the_scan(open_volume(tmp_path / "ct.dcm"))


@pytest.mark.parametrize("name", ["CT1_J2KR", "CT1_JLSL", "CT1_JPLL", "CT1_RLE"])
def test_compressed_single_slices(shared_data, name):
    volume = open_volume(shared_data / "dicom-samples" / name)
    expected = sitk.GetArrayFromImage(sitk.ReadImage(shared_data / "dicom-samples" / "CT1_RLE", imageIO="GDCMImageIO"))
    np.testing.assert_array_equal(volume.read([0]), np.where(expected == -3024, -1024, expected))
    assert volume.facts["modality"] == "CT"


def test_repeated_positions_keep_the_lowest_instance_number(tmp_path):
    write_series(tmp_path / "a", HU + 100, SeriesInstanceUID="1.5", InstanceNumber=99)
    write_series(tmp_path / "b", SeriesInstanceUID="1.5")
    assert_is_the_scan(open_volume(tmp_path))


def test_uneven_slices_keep_their_positions(tmp_path):
    volume = open_volume(write_series(tmp_path, without=(2, 3)))
    np.testing.assert_allclose(volume.to_patient((2, 5, 7)), POINTS[4, 5, 7])
    np.testing.assert_allclose(volume.to_voxel(POINTS[9, 5, 7]), (7, 5, 7))


def test_only_the_slices_that_are_read_are_decoded(tmp_path):
    damaged = open_volume(write_series(tmp_path)).files[0]
    damaged.write_bytes(damaged.read_bytes()[:-500])
    np.testing.assert_array_equal(open_volume(tmp_path).read([5]), HU[5:6])
    with pytest.raises(UserError, match=f"{damaged.name}: its pixels are damaged"):
        open_volume(tmp_path).read([0])


def test_a_volume_is_kept_until_it_changes(tmp_path):
    path = write_nifti(tmp_path / "ct.nii.gz", HU * 0)
    assert open_volume(path) is open_volume(path)
    assert_is_the_scan(open_volume(write_nifti(path)))


def test_series_are_told_apart_by_their_headers(tmp_path):
    write_series(tmp_path, SeriesInstanceUID="1.5")
    write_series(tmp_path, order=(1, 0, 2), without=range(1, 40), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    (tmp_path / "notes.xml").write_text("<notes/>")
    assert_is_the_scan(open_volume(tmp_path))
    write_series(tmp_path / "thin", SeriesInstanceUID="1.6", without=(0,))
    assert {s.uid: len(s.slices) for s in find_series(tmp_path) if s.slices} == {"1.5": 12, "1.6": 11}
    with pytest.raises(UserError, match=r"2 DICOM series.*1\.6 \(11 slices\)"):
        open_volume(tmp_path)


@pytest.mark.parametrize("name", ["ct.nii", "ct.nii.gz"])
@pytest.mark.parametrize("kept", [0, 100, 9000, -4])
def test_files_that_are_cut_short(tmp_path, name, kept):
    path = write_nifti(tmp_path / name)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(UserError, match="is damaged"):
        open_volume(path)


@pytest.mark.parametrize("kept", [140, 400, 600])
def test_a_dicom_header_that_is_cut_short(tmp_path, kept):
    path = next(write_series(tmp_path).iterdir())
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(UserError, match=f"{path.name}: its DICOM header is damaged"):
        open_volume(tmp_path)


def test_sizes_past_the_limit_are_refused_from_the_header(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((4000, 4000, 4000))
    header["vox_offset"] = 352
    (tmp_path / "ct.nii").write_bytes(header.binaryblock + bytes(100))
    for image in (tmp_path / "ct.nii", write_series(tmp_path / "ct", Rows=60000, Columns=60000)):
        with pytest.raises(UserError, match="more than the limit"):
            open_volume(image)


def test_what_is_no_ct_volume(tmp_path, shared_data):
    nibabel.Nifti1Image(np.zeros((4, 4, 4, 2), np.int16), np.eye(4)).to_filename(tmp_path / "phases.nii")
    shutil.copy(shared_data / "dicom-samples" / "RG3_JPLL", tmp_path / "radiograph")
    write_series(tmp_path / "coronal", order=(1, 0, 2), without=range(1, 40))
    write_nifti(tmp_path / "nan.nii.gz", np.where(HU > 0, np.nan, HU))
    (tmp_path / "slice.png").touch()
    (tmp_path / "empty").mkdir()
    causes = {
        "phases.nii": "several values for each voxel",
        "radiograph": "no DICOM CT slices.*only CR",
        "coronal": "axial slices are needed",
        "nan.nii.gz": "not numbers",
        "slice.png": "no HU values",
        "empty": "no DICOM CT slices",
        "absent.nii": "cannot be opened",
    }
    for name, cause in causes.items():
        with pytest.raises(UserError, match=cause):
            open_volume(tmp_path / name)
