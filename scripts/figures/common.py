"""Out-of-fold cases, and figures with intervals."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from dcmm_monai import Model
from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.engines.predictor import Predictor
from dcmm_monai.metrics.bootstrap import patient_codes


def parser_for(about: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("run", type=Path, help="a run or a cross-validation")
    parser.add_argument("data", type=Path, help="what it was trained on")
    parser.add_argument("--split", default="test", choices=["test", "val"])
    parser.add_argument("--cases", type=int, help="at most this many, evenly spread")
    return parser


def held_out(options: argparse.Namespace) -> Iterator[tuple[Predictor, Case]]:
    """Each case of the split, with the fold that did not learn from it."""
    model = Model.load(options.run)
    cases = {case.case_id: case for case in model.bundle.build("cohort").read(options.data, model.task).cases}
    pairs = []
    for fold in model.folds:
        splits = pd.read_csv(fold.bundle.root / "splits.csv", dtype=str)
        pairs += [(fold, cases[name]) for name in splits["case_id"][splits["split"] == options.split]]
    count = min(options.cases or len(pairs), len(pairs))
    return (pairs[index] for index in np.linspace(0, len(pairs) - 1, count).round().astype(int))


def table_of(cases: Sequence[Case], rows: Sequence[dict]) -> pd.DataFrame:
    return pd.DataFrame(rows).assign(case_id=[c.case_id for c in cases], patient_id=[c.patient_id for c in cases])


def figure(table: pd.DataFrame, statistic: Callable[[pd.DataFrame], float], digits: int = 3) -> str:
    """With a 95 % interval over patients."""
    groups, random = list(table.groupby(patient_codes(table)).indices.values()), np.random.default_rng(0)
    draws = (np.concatenate([groups[i] for i in random.integers(len(groups), size=len(groups))]) for _ in range(500))
    low, high = np.nanquantile([statistic(table.iloc[rows]) for rows in draws], [0.025, 0.975])
    return f"{statistic(table):.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def compare(title: str, table: pd.DataFrame, statistic: Callable[[pd.DataFrame, str], float], *columns: str) -> None:
    """Each column's figure, and the first's difference to each other."""
    print(f"{title}, n = {len(table)}")
    for name in columns:
        print(f"  {name}: {figure(table, lambda rows, name=name: statistic(rows, name))}")  # type: ignore[misc]
    for name in columns[1:]:
        gain = figure(table, lambda rows, name=name: statistic(rows, columns[0]) - statistic(rows, name))  # type: ignore[misc]
        print(f"  {columns[0]} minus {name}: {gain}")


def auc(rows: pd.DataFrame, column: str) -> float:
    return float(roc_auc_score(rows["finding"], rows[column])) if rows["finding"].nunique() == 2 else np.nan


def mae(rows: pd.DataFrame, column: str) -> float:
    return float((rows[column] - rows["truth"]).abs().mean())


def mean(rows: pd.DataFrame, column: str) -> float:
    return float(rows[column].mean())
