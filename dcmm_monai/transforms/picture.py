"""The first step of every picture's preprocessing."""

from pathlib import Path

import numpy as np
import torch
from monai.config import KeysCollection

from dcmm_monai.errors import UserError
from dcmm_monai.images.masks import load_mask
from dcmm_monai.images.memory import InMemory
from dcmm_monai.images.metadata import fingerprint
from dcmm_monai.images.picture import load_picture
from dcmm_monai.images.pixels import thumbnail, to_bytes, to_grey, to_image
from dcmm_monai.transforms.geometry import Sample
from dcmm_monai.transforms.keyed import SampleTransform


class LoadPictured(SampleTransform):
    """Loads "image" as (channels, H, W) in 0–1, and "regions" as a "mask": the share of readers who marked a pixel."""

    def __init__(self, channels: int = 1, *, keys: KeysCollection = "image") -> None:
        super().__init__(keys=keys)
        if channels not in (1, 3):
            raise UserError(f"LoadPictured: channels is 1 or 3, not {channels!r}")
        self.channels = channels

    def apply(self, data: Sample) -> Sample:
        source = data["image"] if isinstance(data["image"], InMemory) else single_file(data["image"])
        picture = load_picture(source)
        grey, levels = to_grey(picture.pixels), to_bytes(picture.pixels)
        facts = {**picture.facts, "fingerprint": fingerprint(levels)}
        if levels.min() == levels.max():
            facts["flags"] = ["the picture is blank"]
        sample = {
            "image": torch.from_numpy(grey if self.channels == 1 else picture.pixels).expand(self.channels, -1, -1),
            "spacing": picture.spacing,
            "to_source": np.eye(2, 3),
            "facts": facts,
            "thumbnail": thumbnail(to_image(levels)),
        }
        if masks := [load_mask(region, source, grey.shape[1:]) for region in data.get("regions", ())]:
            sample["mask"] = torch.from_numpy(np.mean(masks, axis=0, dtype=np.float32))[None]
        return sample


def single_file(image: Path | tuple[Path, ...]) -> Path:
    files = image if isinstance(image, tuple | list) else (image,)
    if len(files) > 1:
        raise UserError(f"{files[0]}: is one of a series of {len(files)} files, where one image is expected")
    return Path(files[0])
