"""A marker is planted in a file, a network looks only at it, and the maps must land on it."""

from dataclasses import replace

import nibabel
import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from torch.nn import functional as F

from dcmm_monai import transforms
from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.engines import Predictor
from dcmm_monai.engines.hardware import Hardware
from dcmm_monai.explain import explain
from dcmm_monai.explain.map_tests import check_maps, judge, trials_of
from dcmm_monai.images.regions import Sphere
from dcmm_monai.networks import Output, ViT
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.task import Calibration, Classes, Task


class Spotlight(ViT):
    """Attends to, outlines and answers by what is brighter than `level`, on patches of two pixels."""

    def __init__(self, level, outlines, side):
        super().__init__([2], [False], in_channels=1, img_size=side, patch_size=2, dim=4, depth=1, num_heads=1)
        self.level, self.outlines = level, outlines

    def look(self, images, wanted, keep, features):
        bright = (images[:, :1] > self.level).float()
        share = F.avg_pool2d(bright, 2)
        seen = (share.flatten(1) if keep is None else share.flatten(1).gather(1, keep)).sum(1, keepdim=True) / 16
        return Output(
            torch.cat([0 * seen, seen], 1),
            seen.expand(-1, 4),
            mask=20 * bright - 10 if self.outlines else None,
            attention=(share + 1e-9) / (share + 1e-9).sum((2, 3), keepdim=True),
            memberships=torch.stack([1 - share, share], -1),
            degrees=share,
        )


def spotlight(name, level, steps=None, side=128, **overrides):
    """Steps are ours, or else MONAI's."""
    if steps:
        overrides["preprocessing#transforms"] = [
            {"_target_": "dcmm_monai.transforms." * hasattr(transforms, step) + step} | options
            for step, options in steps.items()
        ]
    task, network = Task((Classes("marker", classes=("no", "yes")),)), Spotlight(level, name == "lidc_hiervit", side)
    predictor = Predictor(Bundle.open(name, overrides=overrides), task, network, Hardware.choose("cpu"), demo=False)
    predictor.calibrations = {"heads": {"marker": Calibration(1.0, (0.0, 0.0), (0.0, 0.0), threshold=0.5)}}
    return [predictor]


def middle(where):
    """As shares of the height and width."""
    return (np.array(ndimage.center_of_mass(where)) + 0.5) / where.shape


def assert_on_marker(why, place):
    """On the source's own pixels, and on the view that pages draw on."""
    view, evidence = why.view(0), why.maps["marker"]
    assert middle(view.pixels[..., 0] > 240) == pytest.approx(place, abs=0.005)
    assert middle(why.attention["marker"]) == pytest.approx(place, abs=0.01)
    assert middle(evidence) == pytest.approx(place, abs=0.015)
    assert evidence.sum() == pytest.approx(why.score - why.baseline, rel=1e-3)
    for shown in (view, view.resized(100)):
        assert middle(shown.place(why.readings[0].communities(0).astype(float)) > 0.5) == pytest.approx(
            place, abs=0.015
        )


@pytest.mark.parametrize("mode", ["pad", "stretch", "crop"])
def test_pixels_that_are_not_square(tmp_path, mode):
    values = np.full((240, 90), 60, np.uint8)  # a NIfTI's first axis runs across
    values[130:154, 14:26] = 255
    nibabel.save(nibabel.Nifti1Image(values, np.diag([-0.5, -2.0, 1, 1])), tmp_path / "image.nii")
    steps = {"LoadPictured": {}, "FitPictured": {"spatial_size": 128, "mode": mode}}
    found = explain(spotlight("chestxray_dcmm", 0.6, steps), Case("a", "", tmp_path / "image.nii"))
    assert found.view(0).pixels.shape == (512, 341, 3) and found.maps["marker"].shape == (90, 240)
    assert_on_marker(found, (20 / 90, 142 / 240))
    assert np.isnan(found.view(0).place(np.ones((64, 64)))[0, 0]) == (mode == "crop")  # the network did not see it


@pytest.mark.parametrize(
    "stock",
    [
        {"Resized": {"keys": "image", "spatial_size": [64, 64]}},
        {"CenterSpatialCropd": {"keys": "image", "roi_size": [150, 120]}, "FitPictured": {"spatial_size": 64}},
        {
            "CenterSpatialCropd": {"keys": ["image", "mask"], "roi_size": [160, 200]},
            "RandFlipd": {"keys": "image", "prob": 1.0, "spatial_axis": 1},
            "Rotate90d": {"keys": "image"},
            "Flipd": {"keys": "image", "spatial_axis": 0},
            "Resized": {"keys": ["image", "mask"], "spatial_size": [64, 64], "mode": ["bilinear", "nearest"]},
            "RandGaussianNoised": {"keys": "image", "prob": 1.0, "std": 1.0},
        },
    ],
)
def test_monais_own_transforms(tmp_path, stock):
    values = np.full((200, 300), 60, np.uint8)
    values[50:74, 170:200] = 255
    Image.fromarray(values).save(tmp_path / "image.png")
    folds = spotlight("chestxray_dcmm", 0.6, {"LoadPictured": {}} | stock, 64)
    assert_on_marker(explain(folds, Case("a", "", tmp_path / "image.png")), (62 / 200, 185 / 300))


@pytest.mark.parametrize("mirrored", [False, True])
def test_a_mammogram_that_is_cropped_turned_and_padded(tmp_path, mirrored):
    rows, columns = np.mgrid[:500, :400]
    values = np.where(np.hypot((rows - 270) / 200, columns / 230) < 1, 130 - columns // 5, 0).astype(np.uint8)
    values[180:210, 120:150] = 255
    Image.fromarray(values[:, ::-1] if mirrored else values).save(tmp_path / "image.png")
    steps = {"LoadPictured": {}, "NormalizeMammogramd": {}, "FitPictured": {"spatial_size": 128}}
    found = explain(spotlight("inbreast_dcmm", 0.6, steps), Case("a", "", tmp_path / "image.png"))
    assert_on_marker(found, (195 / 500, (265 if mirrored else 135) / 400))


@pytest.mark.parametrize("signs", [(1, 1, 1), (-1, -1, 1), (-1, 1, -1)])
@pytest.mark.parametrize("stock", [{}, {"CenterSpatialCropd": {"keys": "image", "roi_size": 48}}])
def test_a_ct_stored_any_way_round(tmp_path, signs, stock):
    affine = np.diag([*np.multiply(signs, (0.5, 0.8, 2.0)), 1])
    affine[:3, 3] = -affine[:3, :3] @ (70, 45, 5) + (-30, 20, -100)
    lps = nibabel.affines.apply_affine(affine, np.indices((150, 100, 11)).transpose(1, 2, 3, 0)) * (-1, -1, 1)
    centre, offset = np.array([30, -20, -100.0]), np.array([5, -4, 0])  # to the patient's left and front
    values = np.where(np.linalg.norm(lps - centre - offset, axis=-1) < 3.3, 100, -800).astype(np.int16)
    nibabel.save(nibabel.Nifti1Image(values, affine), tmp_path / "ct.nii")
    case = Case("a", "", tmp_path / "ct.nii", regions=(Sphere(tuple(centre.tolist()), 16),))
    steps = {"LoadNoduled": {}, "CropNoduled": {"spatial_size": 56 if stock else 48}} | stock
    found = explain(spotlight("lidc_hiervit", -350, steps, 48), case)
    nodule = found.lesion
    assert nodule.volume.to_patient(nodule.outline.voxels).mean(0) == pytest.approx(centre + offset, abs=0.2)
    assert found.measurements["long_axis_mm"] == pytest.approx(6.6, abs=0.7)
    assert (middle(found.view(found.row).pixels[..., 0] > 170) - 0.5) * nodule.window_mm == pytest.approx(
        offset[1::-1], abs=0.25
    )
    marker = (values > 0).T  # as SimpleITK would give the file
    assert 2 * (found.outline & marker).sum() / (found.outline.sum() + marker.sum()) > 0.85
    for plane in (found.maps["marker"].clip(found.maps["marker"].max() / 4), found.attention["marker"]):
        assert ndimage.center_of_mass(plane - plane.min()) == pytest.approx(ndimage.center_of_mass(marker[5]), abs=0.7)
    assert found.samples.images[0, 1, 0, 0] == pytest.approx(nodule.window_mm, rel=1e-3)


def test_patches_that_are_smaller_than_a_pixel(tmp_path):
    values = np.full((12, 12), 60, np.uint8)
    values[2:4, 8:10] = 255
    Image.fromarray(values).save(tmp_path / "image.png")
    folds = spotlight("chestxray_dcmm", 0.6, {"LoadPictured": {}, "FitPictured": {"spatial_size": 128}})
    assert explain(folds, Case("a", "", tmp_path / "image.png")).attention["marker"][2:4, 8:10].sum() > 0.85


def test_a_connection_is_laid_on_its_regions(tmp_path):
    matrix = np.full((10, 10), 0.1)
    matrix[2, 7] = matrix[7, 2] = 1
    np.savetxt(tmp_path / "matrix.csv", matrix, delimiter=",")
    folds = spotlight("adni_dcmm", 0.9, {"LoadConnectomed": {"spatial_size": 16}}, 16)
    attention = explain(folds, Case("a", "", tmp_path / "matrix.csv")).attention["marker"]
    assert attention.shape == (10, 10)
    assert np.argwhere(attention[::2, ::2] > 0.1).tolist() == [[1, 3], [3, 1]]


def test_a_map_passes_its_test_where_it_beats_the_centre_and_the_average(tmp_path):
    """The marker lies anywhere on the rim, so only each case's own map finds it."""
    folds, whys = spotlight("chestxray_dcmm", 0.6, {"LoadPictured": {}}, 24), []
    for number, (row, column) in enumerate((r, c) for r in range(0, 24, 4) for c in (0, 20)):
        values = np.full((24, 24), 60, np.uint8)
        values[row : row + 4, column : column + 4] = 255
        Image.fromarray(values).save(tmp_path / f"{number}.png")
        whys.append(explain(folds, Case(str(number), "", tmp_path / f"{number}.png")))
    found = check_maps(whys)["evidence"]["marker"]
    assert (found["verdict"], found["value"], found["baselines"]["centre"]) == ("passed", pytest.approx(4 / 16), 0)
    assert check_maps(whys[:5])["evidence"]["marker"]["verdict"] == "untested"
    upside_down = [replace(trial, values=-trial.values) for trial in trials_of(whys, "evidence", whys[0].label)]
    assert judge(upside_down)["verdict"] == "failed"
