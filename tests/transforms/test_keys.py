"""Our dictionary transforms as MONAI's users expect them."""

import numpy as np
import pytest
import torch
from monai.transforms import Compose, MapTransform
from PIL import Image

from dcmm_monai import transforms as T
from dcmm_monai.errors import UserError
from tests.ct_files import BALL, write_nifti


@pytest.mark.parametrize("name", [name for name in T.__all__ if name.endswith("d")])
def test_each_is_a_map_transform(name):
    assert issubclass(getattr(T, name), MapTransform)


def test_another_key_gives_the_same_picture_and_other_entries_pass_through(tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(256, size=(40, 60), dtype=np.uint8)).save(tmp_path / "a.png")

    def steps(**keys):
        return Compose([T.LoadPictured(**keys), T.FitPictured(16, **keys), T.NormalizeContrastd(**keys)])

    found = steps(keys=["film", "mask"])({"film": tmp_path / "a.png", "image": "untouched", "label": 1})
    assert torch.equal(found["film"], steps()({"image": tmp_path / "a.png"})["image"])
    assert (found["image"], found["label"]) == ("untouched", 1)


def test_each_of_a_nodules_samples_keeps_the_other_entries(tmp_path):
    steps = Compose([T.LoadNoduled(keys="ct"), T.CropNoduled(16, keys="ct")])
    samples = steps({"ct": write_nifti(tmp_path / "ct.nii"), "regions": (BALL,), "label": 1})
    assert [(sample["ct"].shape, sample["label"]) for sample in samples] == [((2, 16, 16), 1)] * 7


def test_two_images_cannot_share_one_geometry():
    with pytest.raises(UserError, match="must name one image"):
        T.FitPictured(16, keys=["left", "right"])
