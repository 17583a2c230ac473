import pytest

from dcmm_monai.metrics import Baselines, summarise
from dcmm_monai.reports import CohortReport, cohort_report
from dcmm_monai.task import Calibration


@pytest.fixture(scope="session")
def context_of(simulate):
    """A function from a task and its predictions table to all that its report says, at a threshold of 0.4."""

    def gather(task, cases, slices=None, **context):
        summary = summarise(task, cases, slices, Baselines.fit(task, simulate(task, 100, seed=1)), 0.4, resamples=200)
        fitted = {label.name: Calibration(1, (), (), fitted=True) for label in task.targets}
        return CohortReport(task, cases, summary, slices, 0.4, **{"calibrations": fitted} | context)

    return gather


@pytest.fixture(scope="session")
def report_of(context_of):
    """Likewise, to the page."""
    return lambda *given, **context: cohort_report(context_of(*given, **context))
