"""Runs side by side, and the folds of one cross-validation."""

import statistics
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from dcmm_monai.errors import Problems
from dcmm_monai.metrics.bootstrap import RESAMPLES, Estimate, patient_codes
from dcmm_monai.metrics.columns import votes_in
from dcmm_monai.metrics.summary import count_cases, target_estimates
from dcmm_monai.task import Task

_MAIN = ["auc", "finding_auc", "accuracy", "balanced_accuracy", "mae", "within_1", "kappa", "ece"]
_MAIN += ["mae_decided", "within_1_decided", "bias", "coverage"]


def compare(task: Task, tables: Mapping[str, pd.DataFrame]) -> dict[str, Any]:
    """The target's main metrics of each run, and their differences to the first run's with paired intervals."""
    estimates, reference = paired_estimates(task, tables), next(iter(tables))
    runs = {name: {metric: estimate.entry() for metric, estimate in run.items()} for name, run in estimates.items()}
    for name in list(runs)[1:]:
        for metric, first in estimates[reference].items():
            other = estimates[name].get(metric)
            if other and other.value is not None and first.value is not None:
                difference = {"value": other.value - first.value, "interval": other.interval_of_difference(first)}
                runs[name][metric]["difference"] = difference
    return {"counts": count_cases(tables[reference]), "reference": reference, "runs": runs}


def paired_estimates(task: Task, tables: Mapping[str, pd.DataFrame]) -> dict[str, dict[str, Estimate]]:
    """The target's main metrics of runs on the same cases, all on the same resamples of the patients."""
    ordered = {
        name: table.sort_values("case_id", key=lambda ids: ids.astype(str)).reset_index(drop=True)
        for name, table in tables.items()
    }
    reference = next(iter(ordered))
    problems = Problems()
    for name, table in ordered.items():
        if mismatch := _mismatch(task, table, ordered[reference]):
            problems.add(f"{name} cannot be compared with {reference}", mismatch)
    problems.raise_if_any()
    answered = np.all([table[task.target.column("pred")].notna() for table in ordered.values()], 0)
    ordered = {name: table[answered].reset_index(drop=True) for name, table in ordered.items()}
    # Runs may name the same patients differently, and pairing needs one set of resamples.
    patients = ordered[reference]["patient_id"]
    return {name: _main(task, table.assign(patient_id=patients), RESAMPLES) for name, table in ordered.items()}


def by_fold(task: Task, pooled: pd.DataFrame) -> dict[str, Any]:
    """The target's main metrics in each fold, with their mean and standard deviation where every fold has one."""
    parts = {str(fold): part for fold, part in pooled.groupby("fold")}
    values = {fold: {name: found.value for name, found in _main(task, part, 0).items()} for fold, part in parts.items()}
    columns = pd.DataFrame(values, dtype=float).T.dropna(axis="columns")
    metrics = next(iter(values.values()))
    return {
        "folds": {fold: count_cases(parts[fold]) | found for fold, found in values.items()},
        "mean": dict.fromkeys(metrics) | {name: statistics.fmean(columns[name]) for name in columns},
        "sd": dict.fromkeys(metrics) | {name: statistics.stdev(columns[name]) for name in columns if len(parts) > 1},
    }


def _main(task: Task, cases: pd.DataFrame, resamples: int) -> dict[str, Estimate]:
    estimates = target_estimates(task, cases, resamples=resamples)
    return {name: estimates[name] for name in _MAIN if name in estimates}


def _mismatch(task: Task, table: pd.DataFrame, first: pd.DataFrame) -> str:
    ids, first_ids = table["case_id"].astype(str), first["case_id"].astype(str)
    if ids.duplicated().any():
        return f"it lists case {ids[ids.duplicated()].iloc[0]} twice"
    if odd := sorted(set(ids) ^ set(first_ids)):
        return f"their test cases differ; {len(odd)} are in only one of them, such as {odd[0]}"
    if len(ids) != len(first_ids):
        return ""  # the first run's repeated case is reported for that run
    truth, first_truth = (votes_in(task.target, part, "true") for part in (table, first))
    if (differs := ~np.isclose(truth, first_truth, rtol=0, atol=1e-3, equal_nan=True)).any():
        return f"the true {task.target.name} differs in {differs.sum()} cases, such as {ids[differs].iloc[0]}"
    if not np.array_equal(*(pd.factorize(patient_codes(part))[0] for part in (table, first))):
        return "they assign the cases to patients differently"
    return ""
