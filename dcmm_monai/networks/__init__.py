"""Pure torch: encoders, HierViT, DCMM-Transformer, their baselines and their loss."""

from dcmm_monai.networks.additive import AdditiveHierViT
from dcmm_monai.networks.base import ATTENTION, MASK, PROTOTYPES, Network, Output, Truth
from dcmm_monai.networks.baselines import TimmClassifier
from dcmm_monai.networks.dcmm import DCMMTransformer
from dcmm_monai.networks.hiervit import HierViT
from dcmm_monai.networks.losses import Loss
from dcmm_monai.networks.rating import RatingNetwork
from dcmm_monai.networks.sbm import SBMTransformer
from dcmm_monai.networks.vit import ViT

__all__ = [
    "ATTENTION",
    "MASK",
    "PROTOTYPES",
    "AdditiveHierViT",
    "DCMMTransformer",
    "HierViT",
    "Loss",
    "Network",
    "Output",
    "RatingNetwork",
    "SBMTransformer",
    "TimmClassifier",
    "Truth",
    "ViT",
]
