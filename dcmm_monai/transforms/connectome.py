"""Connectivity matrices as images."""

from collections.abc import Sequence

import numpy as np
import torch
from monai.transforms import Transform

from dcmm_monai.errors import UserError
from dcmm_monai.images.matrix import load_matrix
from dcmm_monai.images.metadata import fingerprint
from dcmm_monai.transforms.geometry import Sample, cut, height_and_width
from dcmm_monai.transforms.picture import single_file


class LoadConnectomed(Transform):
    """Loads a matrix with one pixel for each connection, padded below and to the right: resizing would mix regions.

    0 is no connection and 1 the strongest. Negative connections, as in correlations, keep their sign.

    Args:
        log: compress strengths above the median logarithmically, since streamline counts span orders of magnitude.
    """

    def __init__(self, spatial_size: int | Sequence[int], channels: int = 1, log: bool = True) -> None:
        self.size = height_and_width(spatial_size)
        self.channels = channels
        self.log = log

    def __call__(self, data: Sample) -> Sample:
        path = single_file(data["image"])
        matrix = load_matrix(path)
        count = len(matrix.values)
        if count > min(self.size):
            raise UserError(f"{path}: has {count} regions, but the model's spatial_size holds {min(self.size)}")
        strength = np.abs(matrix.values)
        if self.log:
            strength = np.log1p(strength / np.median(strength[strength > 0]))
        image = torch.from_numpy(np.sign(matrix.values) * strength / strength.max()).float()
        facts = {"region_count": count, "fingerprint": fingerprint(matrix.values.astype(np.float32))}
        sample = {
            "image": image.repeat(self.channels, 1, 1),
            "to_source": np.eye(2, 3),
            "facts": facts | ({"regions": list(matrix.regions)} if matrix.regions else {}),
        }
        return cut(sample, 0, 0, *self.size)
