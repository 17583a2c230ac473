"""Self-contained HTML pages for clinicians, and figures for papers."""

from typing import Any

from dcmm_monai.reports.cohort import CohortReport, Flow, cohort_report, write_report
from dcmm_monai.reports.gallery import GalleryItem, worst_cases

__all__ = ["CohortReport", "Flow", "GalleryItem", "case_page", "cohort_report", "worst_cases", "write_report"]


def __getattr__(name: str) -> Any:
    """The case page needs torch, which `compare` should not wait for."""
    if name != "case_page":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from dcmm_monai.reports.case import case_page

    return case_page
