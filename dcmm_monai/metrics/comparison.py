"""Runs side by side, and the folds of one cross-validation."""

import statistics
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dcmm_monai.errors import Problems
from dcmm_monai.metrics.bootstrap import RESAMPLES, Estimate, patient_codes
from dcmm_monai.metrics.columns import votes_in, with_result
from dcmm_monai.metrics.summary import count_cases, for_target, target_estimates
from dcmm_monai.task import Label, Task

_MAIN = ["auc", "finding_auc", "accuracy", "balanced_accuracy", "mae", "within_1", "kappa", "ece"]
_MAIN += ["mae_decided", "within_1_decided", "bias", "coverage", "referred", "missed", "false_alarms"]


def compare(task: Task, tables: Mapping[str, pd.DataFrame]) -> dict[str, Any]:
    """The main metrics of each run, and their differences to the first run's with paired intervals."""
    paired = paired_tables(task, tables)
    turned_down = len(next(iter(tables.values()))) - len(next(iter(paired.values())))
    result = _each_target(task, lambda label: _compare(replace(task, targets=(label,), attributes=()), paired))
    return result | {"counts": result["counts"] | {"turned_down": turned_down}}


def comparison_table(task: Task, comparison: Mapping[str, Any]) -> pd.DataFrame:
    """What `compare` returned, with a row for each target, metric and run."""
    rows = []
    for target, own in comparison.get("targets", {task.target.name: comparison}).items():
        for metric in own["runs"][own["reference"]]:
            for name, run in own["runs"].items():
                entry = run.get(metric, {})
                parts = [
                    [x.get("value"), *(x.get("interval") or [None] * 2)] for x in (entry, entry.get("difference", {}))
                ]
                rows.append([target, metric, name, entry.get("n"), *parts[0], *parts[1]])
    columns = [
        "target",
        "metric",
        "run",
        "n",
        "value",
        "low",
        "high",
        "difference",
        "difference_low",
        "difference_high",
    ]
    return pd.DataFrame(rows, columns=columns).astype({"n": "Int64"})


def _each_target(task: Task, work: Callable[[Label], dict[str, Any]]) -> dict[str, Any]:
    """The first target's results and, where there are several, each one's under `targets`."""
    results = {label.name: work(label) for label in task.targets}
    return results[task.target.name] | ({"targets": results} if len(results) > 1 else {})


def _compare(task: Task, tables: Mapping[str, pd.DataFrame]) -> dict[str, Any]:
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
    return {name: _main(task, table, RESAMPLES) for name, table in paired_tables(task, tables).items()}


def paired_tables(task: Task, tables: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """The cases for which every run gave a result, in one order. Runs on other cases are refused."""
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
    return {name: table.assign(patient_id=patients) for name, table in ordered.items()}


def by_fold(task: Task, pooled: pd.DataFrame) -> dict[str, Any]:
    """The main metrics in each fold, with their mean and standard deviation where every fold has one."""
    return _each_target(task, lambda label: _by_fold(*for_target(task, label, with_result(task, pooled))))


def _by_fold(task: Task, pooled: pd.DataFrame) -> dict[str, Any]:
    parts = {str(fold): part for fold, part in pooled.groupby("fold")}
    values = {fold: {name: found.value for name, found in _main(task, part, 0).items()} for fold, part in parts.items()}
    columns = pd.DataFrame(values, dtype=float).T.dropna(axis="columns")
    metrics = [name for name in _MAIN if any(name in found for found in values.values())]
    return {
        "folds": {fold: count_cases(parts[fold]) | dict.fromkeys(metrics) | found for fold, found in values.items()},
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
    for label in task.targets:
        truth, first_truth = (votes_in(label, part, "true") for part in (table, first))
        if (differs := ~np.isclose(truth, first_truth, rtol=0, atol=1e-3, equal_nan=True)).any():
            return f"the true {label.name} differs in {differs.sum()} cases, such as {ids[differs].iloc[0]}"
    if not np.array_equal(*(pd.factorize(patient_codes(part))[0] for part in (table, first))):
        return "they assign the cases to patients differently"
    return ""
