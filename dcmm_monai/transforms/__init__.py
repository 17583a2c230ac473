"""Preprocessing, for each case, and augmentation, for each batch."""

from dcmm_monai.transforms.augmentation import (
    RandomEdges,
    RandomErase,
    RandomNoise,
    RandomSharpness,
    RandomTone,
    RandomWarp,
)
from dcmm_monai.transforms.connectome import LoadConnectomed
from dcmm_monai.transforms.contrast import NormalizeContrastd
from dcmm_monai.transforms.fit import CentreCropPictured, FitPictured
from dcmm_monai.transforms.fundus import CropFundusd
from dcmm_monai.transforms.mammogram import NormalizeMammogramd
from dcmm_monai.transforms.nodules import CropNoduled, LoadNoduled
from dcmm_monai.transforms.picture import LoadPictured

__all__ = [
    "CentreCropPictured",
    "CropFundusd",
    "CropNoduled",
    "FitPictured",
    "LoadConnectomed",
    "LoadNoduled",
    "LoadPictured",
    "NormalizeContrastd",
    "NormalizeMammogramd",
    "RandomEdges",
    "RandomErase",
    "RandomNoise",
    "RandomSharpness",
    "RandomTone",
    "RandomWarp",
]
