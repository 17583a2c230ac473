"""Connectivity matrices as images."""

from collections.abc import Sequence

import numpy as np
import torch
from monai.config import KeysCollection

from dcmm_monai.errors import UserError
from dcmm_monai.images.matrix import load_matrix
from dcmm_monai.images.memory import InMemory
from dcmm_monai.images.metadata import fingerprint
from dcmm_monai.transforms.geometry import Sample, cut, height_and_width
from dcmm_monai.transforms.keyed import SampleTransform
from dcmm_monai.transforms.picture import single_file


class LoadConnectomed(SampleTransform):
    """Loads a matrix with one pixel for each connection. It is never resized, which would mix regions.

    0 is no connection and 1 the strongest. Negative connections keep their sign.

    Args:
        spatial_size: a size to pad to, below and to the right.
        log: compress strengths above the median logarithmically, since streamline counts span orders of magnitude.
        correlations: with "logm", a matrix of correlations C becomes the matrix logarithm of (C + I) / 2, which takes
            out much of what two regions share only through others.
    """

    def __init__(
        self,
        spatial_size: int | Sequence[int] | None = None,
        channels: int = 1,
        log: bool = True,
        correlations: str = "",
        *,
        keys: KeysCollection = "image",
    ) -> None:
        super().__init__(keys=keys)
        if correlations not in ("", "logm"):
            raise UserError(f'LoadConnectomed: correlations is "logm" or "", not {correlations!r}')
        self.size = height_and_width(spatial_size) if spatial_size else None
        self.channels, self.log, self.correlations = channels, log, correlations

    def apply(self, data: Sample) -> Sample:
        path = data["image"] if isinstance(data["image"], InMemory) else single_file(data["image"])
        matrix = load_matrix(path)
        count = len(matrix.values)
        if self.size and count > min(self.size):
            raise UserError(f"{path}: has {count} regions, but the model's spatial_size holds {min(self.size)}")
        image = torch.from_numpy(self._scaled(matrix.values)).float()
        facts = {"region_count": count, "fingerprint": fingerprint(matrix.values.astype(np.float32))}
        sample = {
            "image": image.repeat(self.channels, 1, 1),
            "to_source": np.eye(2, 3),
            "facts": facts | ({"regions": list(matrix.regions)} if matrix.regions else {}),
        }
        return cut(sample, 0, 0, *self.size) | {"source_shape": (count, count)} if self.size else sample

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        strength = np.abs(values)
        if self.correlations and strength.max() <= 1 + 1e-6:
            # With the unit diagonal, no eigenvalue is below a half, but for a matrix that was thresholded.
            lengths, axes = np.linalg.eigh(np.eye(len(values)) + (values + values.T) / 4)
            return (axes * np.log(lengths.clip(0.05))) @ axes.T * (1 - np.eye(len(values)))
        if self.log:
            strength = np.log1p(strength / np.median(strength[strength > 0]))
        return np.sign(values) * strength / strength.max()
