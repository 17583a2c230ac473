"""Pure functions from a predictions table to numbers."""

from dcmm_monai.metrics.baselines import Baselines
from dcmm_monai.metrics.comparison import by_fold, compare
from dcmm_monai.metrics.summary import summarise
from dcmm_monai.metrics.text import format_comparison, format_folds, format_summary

__all__ = [
    "Baselines",
    "by_fold",
    "compare",
    "format_comparison",
    "format_folds",
    "format_summary",
    "summarise",
]
