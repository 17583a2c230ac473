import gzip

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from dcmm_monai.errors import UserError
from dcmm_monai.images.memory import InMemory
from dcmm_monai.images.picture import load_picture
from dcmm_monai.images.volume_files import open_volume
from tests.ct_files import HU, ORIGIN, SPACING, write_nifti
from tests.images.test_volume import assert_is_the_scan

RAS = np.diag([-1, -1, 1, 1]) @ nibabel.affines.from_matvec(np.diag(SPACING[::-1]), ORIGIN)
MOVED = RAS + np.eye(4, k=3) * 15
GREY = np.random.default_rng(0).integers(0, 256, (20, 30), dtype=np.uint8)


def write(path, sform=(RAS, 1), qform=(RAS, 1), kind=nibabel.Nifti1Image, values=HU, **fields):
    image = kind(values.T, None)
    image.header.set_qform(*qform)
    image.header.set_sform(*sform)
    for name, value in fields.items():
        image.header[name] = value
    image.to_filename(path)
    return path


@pytest.mark.parametrize(
    "traits",
    [
        {"kind": nibabel.Nifti2Image},
        {"sform": (MOVED, 0)},
        {"qform": (MOVED, 0), "pixdim": [1] * 8},
        {"sform": (MOVED, 4)},
        {"sform": (RAS * [[1e-3], [1e-3], [1e-3], [1]], 1), "qform": (RAS, 0), "xyzt_units": 1},
        {"values": HU[None]},
        {"values": (HU + 2000).astype(np.uint16) * 2, "scl_slope": 0.5, "scl_inter": -2000},
    ],
)
def test_headers_that_mean_the_same(tmp_path, traits):
    assert_is_the_scan(open_volume(write(tmp_path / "ct.nii", **traits)))


def test_the_named_file_is_read_whatever_its_name(tmp_path):
    write(tmp_path / "ct.nii", values=HU[::-1])
    assert_is_the_scan(open_volume(write(tmp_path / "ct.nii.gz")))
    assert_is_the_scan(open_volume((tmp_path / "ct.nii.gz").rename(tmp_path / "zipped.NII")))
    assert_is_the_scan(open_volume(write(tmp_path / "pair.hdr", kind=nibabel.Nifti1Pair)))


def test_shear_and_rounded_cosines_are_kept(tmp_path):
    sheared, oblique = RAS.copy(), RAS.copy()
    sheared[:3, :2] = Rotation.from_euler("x", 20, degrees=True).as_matrix() @ RAS[:3, :2]
    oblique[:3, :3] = Rotation.from_euler("xyz", (4, 7, 9), degrees=True).as_matrix().round(3) @ RAS[:3, :3]
    for name, affine in {"sheared.nii": sheared, "oblique.nii": oblique}.items():
        volume = open_volume(write(tmp_path / name, (affine, 1), (affine, 1)))
        point = (affine @ (27, 18, 9, 1))[:3] * (-1, -1, 1)
        np.testing.assert_allclose(volume.to_voxel(point), (9, 18, 27), atol=0.02)
        np.testing.assert_allclose(np.diff(volume.heights), volume.thickness)


@pytest.mark.parametrize(
    ("traits", "cause"),
    [
        ({"sform": (MOVED, 1)}, "contradicts itself"),
        ({"sform": (RAS * [-1, 1, 1, 1], 2)}, "contradicts itself"),
        ({"pixdim": [1] * 8}, "contradicts itself"),
        ({"sform": (RAS * 0, 1), "qform": (RAS, 0)}, "empty or flat"),
        ({"sform": (RAS, 0), "pixdim": [1, 0, 0, 0, 1, 1, 1, 1]}, "no size of the voxels"),
    ],
)
def test_headers_that_give_no_one_place(tmp_path, traits, cause):
    with pytest.raises(UserError, match=f"ct.nii: .*{cause}"):
        open_volume(write(tmp_path / "ct.nii", **traits))


def test_a_wrong_checksum_is_noticed(tmp_path):
    zipped = bytearray(gzip.compress(write(tmp_path / "a.nii").read_bytes(), compresslevel=0))
    zipped[5000] ^= 1
    (tmp_path / "ct.nii.gz").write_bytes(zipped)
    with pytest.raises(UserError, match="is damaged"):
        open_volume(tmp_path / "ct.nii.gz")


def test_padding_that_no_header_declares_is_air(tmp_path):
    path = write(tmp_path / "ct.nii", values=np.where(np.arange(50) < 5, np.int16(-3024), HU))
    np.testing.assert_array_equal(open_volume(path).read(range(12)), np.where(np.arange(50) < 5, -1024, HU))


def test_a_volume_in_memory_needs_its_geometry(tmp_path):
    image = sitk.ReadImage(write_nifti(tmp_path / "ct.nii", order=(1, 0, 2), flipped=(1,)))
    assert_is_the_scan(open_volume(InMemory(image, "image 1")))
    with pytest.raises(UserError, match=r"^image 2: has no voxel size or position"):
        open_volume(InMemory(HU, "image 2"))


@pytest.mark.parametrize(
    ("values", "right", "down"),
    [
        (GREY[::-1], (-1, 0, 0), (0, 1, 0)),
        (GREY[:, ::-1], (1, 0, 0), (0, -1, 0)),
        (GREY[::-1, ::-1], (1, 0, 0), (0, 1, 0)),
        (GREY.T, (0, -1, 0), (-1, 0, 0)),
        (GREY[::-1], (-1, 0, 0), (0, 0, 1)),
        (GREY, (0, -1, 0), (0, 0, -1)),
    ],
)
@pytest.mark.parametrize("codes", [(1, 0), (0, 1)])
def test_a_picture_is_upright_however_it_is_stored(tmp_path, values, right, down, codes):
    affine = nibabel.affines.from_matvec(np.transpose([right, down, np.cross(right, down)]), (5, 6, 7))
    path = write(tmp_path / "a.nii", (affine, codes[0]), (affine, codes[1]), values=values[None])
    for source in (path, InMemory(sitk.ReadImage(path), "a")):
        np.testing.assert_allclose(load_picture(source).pixels[0], GREY / 255, atol=1e-6)


def test_a_picture_without_geometry(tmp_path):
    none, identity = (np.eye(4), 0), (np.eye(4), 2)
    converted = write(tmp_path / "a.nii", none, none, values=GREY[None, ::-1], regular="r", descrip="Time=0.000")
    for path in (converted, write(tmp_path / "b.nii", identity, none, values=GREY)):
        np.testing.assert_allclose(load_picture(path).pixels[0], GREY / 255, atol=1e-6)
    with pytest.raises(UserError, match="which way is up"):
        load_picture(write(tmp_path / "c.nii", none, none, values=GREY))
