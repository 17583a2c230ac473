"""Pure functions from a predictions table to numbers."""

from dcmm_monai.metrics.answers import finding_of, finding_word
from dcmm_monai.metrics.baselines import Baselines
from dcmm_monai.metrics.calibration import THRESHOLD_RULE, choose_threshold, fit_calibration
from dcmm_monai.metrics.comparison import by_fold, compare
from dcmm_monai.metrics.summary import summarise
from dcmm_monai.metrics.text import format_comparison, format_folds, format_summary

__all__ = [
    "THRESHOLD_RULE",
    "Baselines",
    "by_fold",
    "choose_threshold",
    "compare",
    "finding_of",
    "finding_word",
    "fit_calibration",
    "format_comparison",
    "format_folds",
    "format_summary",
    "summarise",
]
