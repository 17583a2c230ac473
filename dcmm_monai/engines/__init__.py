"""The data sets, trainer and evaluator that a config wires together, and the predictor behind `Model`."""

from dcmm_monai.engines.datasets import CaseDataset, CaseLoader, EpochLoader, SampleDataset, Sampler
from dcmm_monai.engines.evaluator import Evaluator, ValidationScore
from dcmm_monai.engines.hardware import choose_hardware
from dcmm_monai.engines.optimisation import WarmupCosine, make_optimizer
from dcmm_monai.engines.predictor import Predictor
from dcmm_monai.engines.push import Push
from dcmm_monai.engines.scoring import WeightedMean
from dcmm_monai.engines.trainer import LeaveOut, Trainer

__all__ = [
    "CaseDataset",
    "CaseLoader",
    "EpochLoader",
    "Evaluator",
    "LeaveOut",
    "Predictor",
    "Push",
    "SampleDataset",
    "Sampler",
    "Trainer",
    "ValidationScore",
    "WarmupCosine",
    "WeightedMean",
    "choose_hardware",
    "make_optimizer",
]
