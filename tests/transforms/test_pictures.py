import json

import numpy as np
import pytest
import torch
from monai.transforms import Compose
from PIL import Image

from dcmm_monai import transforms as T
from dcmm_monai.errors import UserError
from dcmm_monai.images.memory import InMemory
from dcmm_monai.images.regions import MaskFile, RunLengths

GREY = np.random.default_rng(0).integers(0, 256, (64, 96), dtype=np.uint8)


def sample_of(pixels, **more):
    image = torch.tensor(np.array(pixels), dtype=torch.float32)[None]
    return {"image": image, "to_source": np.eye(2, 3), "facts": {}, **more}


def test_a_loaded_sample_keeps_the_contract(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "a.png")
    Image.fromarray(np.ones_like(GREY)).save(tmp_path / "mask.png")
    regions = (MaskFile(tmp_path / "mask.png"), RunLengths((f"0 {GREY.size // 2}",)))
    sample = Compose([T.LoadPictured(3), T.FitPictured(96)])({"image": tmp_path / "a.png", "regions": regions})
    assert set(sample) == {"image", "mask", "to_source", "facts", "thumbnail"}
    np.testing.assert_allclose(sample["image"], [np.pad(GREY / 255, ((16, 16), (0, 0)))] * 3, atol=1e-6)
    assert sample["mask"][0, [0, 40, 40], [10, 10, 80]].tolist() == [0, 1, 0.5]
    np.testing.assert_allclose(sample["thumbnail"], GREY.reshape(32, 2, 32, 3).mean((1, 3)), atol=1)
    assert json.loads(json.dumps(sample["facts"])).keys() == {"colour", "fingerprint"}


def test_the_fingerprint_follows_the_picture_and_not_its_encoding(tmp_path):
    forms = {"a.png": GREY, "b.tif": np.dstack([GREY] * 3), "c.png": GREY.astype(np.uint16) * 257, "d.png": GREY ^ 1}
    prints = []
    for name, pixels in forms.items():
        Image.fromarray(pixels).save(tmp_path / name)
        prints.append(T.LoadPictured()({"image": tmp_path / name})["facts"]["fingerprint"])
    assert prints[0] == prints[1] == prints[2] != prints[3]


def test_a_blank_picture_is_flagged_by_each_step(tmp_path):
    Image.new("L", (50, 50)).save(tmp_path / "a.png")
    steps = [T.LoadPictured(), T.NormalizeMammogramd(), T.CropFundusd(), T.FitPictured(8), T.NormalizeContrastd()]
    sample = Compose(steps)({"image": tmp_path / "a.png"})
    assert len(sample["facts"]["flags"]) == 3
    assert not sample["image"].any()


@pytest.mark.parametrize(("mode", "sides"), [("pad", (16, 16)), ("crop", (32, 32)), ("stretch", (32, 16))])
def test_a_square_of_oblong_pixels_stays_square_unless_stretched(mode, sides):
    pixels = np.zeros((32, 128))
    pixels[8:24, 48:80] = 1
    square = T.FitPictured(64, mode)(sample_of(pixels, spacing=(2, 1)))["image"][0] > 0.5
    assert (square.any(1).sum(), square.any(0).sum()) == sides


@pytest.mark.parametrize(("mode", "sides"), [("pad", (56, 56)), ("crop", (84, 84)), ("stretch", (56, 84))])
def test_an_oblong_size_is_height_then_width(mode, sides):
    fitted = T.FitPictured([224, 336], mode)(sample_of(np.pad(np.ones((100, 100)), 150)))
    square = fitted["image"][0] > 0.5
    assert square.shape == (224, 336)
    assert (square.any(1).sum(), square.any(0).sum()) == sides
    assert fitted["to_source"] @ (111.5, 167.5, 1) == pytest.approx((199.5, 199.5), abs=0.6)


@pytest.mark.parametrize(
    ("shape", "settings", "kept"),
    [
        *((shape, {}, (450, 450)) for shape in [(512, 768), (532, 768), (474, 626)]),
        ((300, 600), {}, (300, 450)),
        ((1536, 1024), {}, (900, 900)),
        ((1536, 1024), {"reference_side": None}, (450, 450)),
    ],
)
def test_a_centre_crop_keeps_its_share_of_a_larger_picture(shape, settings, kept):
    assert T.CentreCropPictured(450, **settings)(sample_of(np.zeros(shape)))["image"].shape[1:] == kept


@pytest.fixture(scope="module")
def one_scene():
    """A bright disc with a lesion in it, at 24 megapixels and at 1."""
    rows, columns = np.ogrid[:400, :600]
    scene = (np.hypot(rows - 200, columns - 290) < 180) * (100 + 40 * np.sin(rows / 30) * np.cos(columns / 40))
    small = Image.fromarray((scene + 100 * (np.hypot(rows - 150, columns - 330) < 25)).astype(np.uint8))
    return [InMemory(small.resize(size, Image.Resampling.BILINEAR), "scene") for size in ((6000, 4000), (1224, 816))]


@pytest.mark.parametrize("step", [T.CentreCropPictured(450), T.CropFundusd(), T.NormalizeMammogramd(), lambda x: x])
def test_one_and_24_megapixels_give_the_same_input(one_scene, step):
    steps = Compose([T.LoadPictured(), step, T.FitPictured(224), T.NormalizeContrastd()])
    large, small = (steps({"image": image})["image"] for image in one_scene)
    assert (large - small).abs().mean() < 0.015


def test_fine_stripes_do_not_alias():
    fitted = T.FitPictured(30)(sample_of(np.indices((270, 270))[1] % 2))["image"]
    assert (fitted - 0.5).abs().max() < 0.03


@pytest.mark.parametrize(("method", "expose"), [("percentile", lambda x: 0.2 + x / 2), ("equalize", np.sqrt)])
def test_contrast_normalization_undoes_exposure_and_ignores_padding(method, expose):
    normalize = T.NormalizeContrastd(method)
    plain = normalize(sample_of(GREY / 255))["image"]
    assert (plain.min(), plain.max()) == (0, 1)
    assert torch.allclose(normalize(sample_of(expose(GREY / 255)))["image"], plain, atol=0.005)
    assert torch.equal(normalize(sample_of(np.pad(GREY / 255, 20)))["image"][:, 20:-20, 20:-20], plain)


def test_fundus_is_cropped_to_its_field():
    rows, columns = np.indices((400, 700))
    pixels = 0.02 + 0.3 * (np.hypot(rows - 210, columns - 300) < 150)
    pixels[5:25, 600:690] = 1
    sample = T.CropFundusd()(sample_of(pixels))
    assert sample["image"].shape[1:] == pytest.approx((305, 305), abs=8)
    assert sample["to_source"][:, 2] == pytest.approx((56, 146), abs=4)
    assert (sample["image"] > 0.3).sum() == np.isclose(pixels, 0.32).sum()


@pytest.mark.parametrize("side", [1, -1])
def test_a_mammogram_loses_its_label_and_keeps_its_lesion_in_place(side):
    rows, columns = np.indices((801, 603))
    pixels = 0.1 + 0.4 * (np.hypot(rows - 400, columns) < 350)
    lesion = np.hypot(rows - 300, columns - 200) < 20
    pixels[lesion], pixels[60:80, 290:340] = 0.8, 1
    sample = T.NormalizeMammogramd()(sample_of(pixels[:, ::side], mask=sample_of(lesion[:, ::side])["image"]))
    image = sample["image"][0]
    assert image.shape == pytest.approx((720, 360), abs=10)
    assert image[:, 0].mean() > 0.5
    assert torch.equal(image > 0.99, sample["mask"][0] > 0)
    assert sample["to_source"] @ [*np.argwhere(image.numpy() > 0.99).mean(0), 1] == pytest.approx(
        np.argwhere(lesion[:, ::side]).mean(0)
    )


def test_mg1_and_its_mirror_image_give_the_same_tensor(shared_data):
    sample = T.LoadPictured()({"image": shared_data / "dicom-samples" / "MG1_J2KI"})
    plain, mirrored = (
        T.NormalizeMammogramd()({**sample, "image": x}) for x in (sample["image"], sample["image"].flip(2))
    )
    assert torch.equal(plain["image"], mirrored["image"])
    assert 1950 < plain["image"].shape[2] < 2200  # the nipple is in, the label out


def test_a_connectome_is_padded_and_keeps_order_and_sign(tmp_path):
    (tmp_path / "a.csv").write_text("A,B,C\nInf,10,-100\n0,Inf,10000\n0,0,Inf", encoding="utf-8")
    sample = T.LoadConnectomed(4)({"image": tmp_path / "a.csv"})
    expected = np.zeros((4, 4))
    expected[[0, 0, 1], [1, 2, 2]] = np.log([1.1, 1 / 2, 101]) / np.log(101)
    np.testing.assert_allclose(sample["image"][0], expected + expected.T, atol=1e-6)
    assert (sample["facts"]["regions"], sample["facts"]["region_count"]) == (["A", "B", "C"], 3)
    with pytest.raises(UserError, match=r"a\.csv: has 3 regions.* 2"):
        T.LoadConnectomed(2)({"image": tmp_path / "a.csv"})


def test_a_real_connectome(shared_data):
    path = shared_data / "connectomes" / "matrices" / "sub-54776.txt"
    counts = np.loadtxt(path)
    image = T.LoadConnectomed(336, channels=3, log=False)({"image": path})["image"]
    np.testing.assert_allclose(image, [np.pad(counts / counts.max(), (0, 4))] * 3, atol=1e-6)
