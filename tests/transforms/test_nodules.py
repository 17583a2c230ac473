import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from monai.transforms import Compose
from scipy.ndimage import map_coordinates
from scipy.spatial.distance import pdist

from dcmm_monai.errors import UserError
from dcmm_monai.images.outlines import longest_diameter
from dcmm_monai.images.regions import Contours, MaskFile, Sphere
from dcmm_monai.images.windows import cut_window, paste_masks, window_affine
from dcmm_monai.transforms import CropNoduled, LoadNoduled
from tests.ct_files import BALL, HU, MASK, POINTS, SPACING, write_nifti, write_series


def crops(image, *regions, **settings):
    return CropNoduled(**settings)(LoadNoduled()({"image": image, "regions": regions}))


def stack(samples, key="image"):
    return torch.stack([sample[key] for sample in samples]).numpy()


@pytest.fixture
def ct(tmp_path):
    return write_nifti(tmp_path / "ct.nii.gz")


@pytest.fixture
def mask(tmp_path):
    return MaskFile(write_nifti(tmp_path / "mask.nii.gz", MASK))


def test_an_outline_gives_weighted_slices_and_empty_ones_beyond(ct, mask):
    samples = Compose([LoadNoduled(), CropNoduled()])({"image": ct, "regions": (mask, BALL)})
    outlined, measured = ([s for s in samples if s["region"] == region] for region in (0, 1))
    assert [s["slice"] for s in outlined] == [s["slice"] for s in measured] == list(range(3, 10))
    np.testing.assert_allclose([s["weight"] for s in outlined], MASK.sum((1, 2))[3:10] / MASK.sum())
    assert stack(outlined, "mask").any((1, 2, 3)).tolist() == [False, *[True] * 5, False]
    assert not any("mask" in sample for sample in measured)
    assert stack(measured).shape == (7, 2, 48, 48)
    np.testing.assert_allclose(stack(measured)[:, 1], 1.1 * 9 + 8, rtol=1e-6)
    facts = json.loads(json.dumps(samples[0]["facts"]))
    assert facts["diameter_mm"] == pytest.approx(9, abs=0.5)
    assert (facts["slice_thickness_mm"], facts["flags"]) == (2, [])


def test_to_source_says_where_each_value_comes_from_in_a_physical_square(ct):
    sample = crops(ct, BALL)[3]
    where = sample["to_source"] @ np.vstack([np.indices((48, 48)).reshape(2, -1), np.ones(48 * 48)])
    expected = map_coordinates(HU[6].astype(float), where, order=1).reshape(48, 48)
    np.testing.assert_allclose(sample["image"][0, 1:-1, 1:-1], expected[1:-1, 1:-1], atol=0.01)
    np.testing.assert_allclose(where.mean(1), (18, 27), atol=1e-4)
    np.testing.assert_allclose(np.diag(sample["to_source"]) * 48 * SPACING[1:], 17.9, rtol=1e-6)


@given(st.integers(2, 40), st.integers(4, 30))
def test_resampling_is_torchs_antialiased_bilinear(side, size):
    values = HU[6:7].astype(np.float32)
    to_source = window_affine(np.array([0, 3]) + (side - 1) / 2, np.array([side, side]), size)
    square = torch.from_numpy(values[None, :, :side, 3 : 3 + side])
    expected = torch.nn.functional.interpolate(square, size, mode="bilinear", antialias=True)[0]
    np.testing.assert_allclose(cut_window(values, to_source, size), expected, atol=0.02)


def test_edge_values_repeat_where_the_window_overhangs():
    window = cut_window(HU[:1].astype(np.float32), window_affine(np.array([0.5, 48.5]), np.array([10, 10]), 10), 10)
    np.testing.assert_allclose(window[0], np.pad(HU[0, :6, 44:], ((4, 0), (0, 4)), mode="edge"), atol=1e-3)


@given(st.floats(1, 12), st.floats(-1, 1))
def test_a_spheres_weights_are_its_volume_in_each_slab(tmp_path_factory, diameter, offset):
    ct, centre = write_nifti(tmp_path_factory.mktemp("ct") / "ct.nii"), np.add(BALL.centre, (0, 0, offset))
    weights = np.zeros(12)
    for sample in crops(ct, Sphere(tuple(centre), diameter)):
        weights[sample["slice"]] = sample["weight"]
    heights = np.linspace(-1, 1, 4001)
    expected, _ = np.histogram(centre[2] + heights * diameter / 2, np.arange(-101, -76, 2), weights=1 - heights**2)
    np.testing.assert_allclose(weights, expected / expected.sum(), atol=2e-3)


@given(arrays(bool, (3, 6, 7)).filter(np.any))
def test_the_diameter_is_the_longest_distance_in_a_slice(mask):
    longest = max(pdist(np.argwhere(plane) * (0.8, 0.6)).max(initial=0) for plane in mask if plane.any())
    assert longest_diameter(mask, (0.8, 0.6)) == pytest.approx(longest + 0.7)


@pytest.mark.parametrize("fit", ["nodule", "slice"])
def test_storage_changes_nothing(tmp_path, ct, mask, fit):
    expected = crops(ct, mask, fit=fit)
    turned = MaskFile(write_nifti(tmp_path / "turned.nii", MASK * 255, (1, 0, 2), (0, 2)))
    samples = crops(write_series(tmp_path / "prone", flipped=(1, 2)), turned, fit=fit)
    np.testing.assert_allclose(stack(samples), stack(expected), atol=0.05)
    np.testing.assert_allclose(stack(samples, "mask"), stack(expected, "mask"), atol=1e-4)
    assert samples[0]["facts"] == expected[0]["facts"] | {"modality": "CT"}


def test_contours_lie_on_the_stored_pixels(tmp_path):
    square = Contours(((-88.0, True, "10,5\n14,5\n14,8\n10,8"),))
    data = LoadNoduled()({"image": write_series(tmp_path, flipped=(1, 2)), "regions": (square,)})
    assert data["volume"].layout.to_stored(data["markings"][0].outline.within(HU.shape))[6, 6:8, 11:14].all()


def test_a_measurement_gives_the_crops_of_the_outline_that_it_measures(ct, mask):
    outlined = crops(ct, mask)
    measured = crops(ct, replace(BALL, diameter=outlined[0]["facts"]["diameter_mm"]))
    np.testing.assert_allclose(stack(measured), stack(outlined), atol=0.2)
    assert measured[0]["facts"]["fingerprint"] == outlined[0]["facts"]["fingerprint"]


def test_a_single_slice_is_enough(tmp_path):
    (file,) = write_series(tmp_path, without=set(range(12)) - {6}).iterdir()
    (sample,) = crops(file, BALL)
    assert (sample["slice"], sample["weight"]) == (0, 1)


def test_pasted_masks_give_back_the_outline_without_stray_pieces(ct, mask):
    data = LoadNoduled()({"image": ct, "regions": (mask,)})
    samples = CropNoduled()(data)
    masks = stack(samples, "mask")
    masks[:, :, :5, :5] = 1
    pasted = paste_masks(data["volume"], samples, masks)
    np.testing.assert_array_equal(pasted.within(HU.shape), MASK)
    assert pasted.dice(data["markings"][0].outline) == 1
    assert paste_masks(data["volume"], samples, masks * 0) is None


@pytest.mark.parametrize(
    ("values", "region", "flag"),
    [
        (HU, Sphere(tuple(POINTS[3, 6, 6]), 6), "empty air"),
        (HU + 1024, BALL, "not Hounsfield units"),
        (HU / 1000, BALL, "not Hounsfield units"),
        (HU - 2000, BALL, "not plausible"),
    ],
)
def test_flags(tmp_path, values, region, flag):
    (found,) = crops(write_nifti(tmp_path / "ct.nii", values), region)[0]["facts"]["flags"]
    assert flag in found


def test_every_faulty_marking_is_listed(tmp_path, ct):
    two, labels = MASK * 0, MASK.copy()
    two[6, 20, [2, 47]], labels[6] = 1, MASK[6] * 2
    faults = {
        "is empty": MaskFile(write_nifti(tmp_path / "empty.nii", MASK * 0)),
        "3.3 mm off": MaskFile(write_nifti(tmp_path / "shifted.nii", MASK, shift=(3.3, 0, 0))),
        "has 2 segments": MaskFile(write_nifti(tmp_path / "labels.nii", labels)),
        "pieces 26 mm apart": MaskFile(write_nifti(tmp_path / "two.nii", two)),
        "no such file": MaskFile(tmp_path / "absent.nii"),
        "outside the scan": Sphere((-BALL.centre[0], -BALL.centre[1], BALL.centre[2]), 9),
        "must be above 0": replace(BALL, diameter=float("nan")),
    }
    with pytest.raises(UserError) as error:
        crops(ct, *faults.values())
    for cause, line in zip(faults, str(error.value).splitlines()[1:], strict=True):
        assert cause in line


def test_markings_of_two_nodules_are_not_merged(ct):
    with pytest.raises(UserError, match="a nodule_id of its own"):
        crops(ct, Sphere(tuple(POINTS[2, 4, 4]), 4), Sphere(tuple(POINTS[9, 35, 45]), 4))


def test_missing_slices_matter_only_at_the_nodule(tmp_path):
    assert len(crops(write_series(tmp_path / "elsewhere", without=(1,)), BALL)) == 7
    for region in (BALL, Contours(((-88.0, True, "10,5\n14,5\n14,8"),))):
        with pytest.raises(UserError, match="slices are missing at the nodule"):
            crops(write_series(tmp_path / type(region).__name__, without=(6,)), region)
