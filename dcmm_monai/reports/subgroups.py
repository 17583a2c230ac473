"""The target's figures by lesion size and by every `group_` column."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from dcmm_monai.metrics.columns import references
from dcmm_monai.metrics.summary import count_cases, target_estimates
from dcmm_monai.reports.privacy import identifying, identifying_header
from dcmm_monai.tables import as_quantity
from dcmm_monai.task import Label, Task

_DIAMETER_STEPS_MM = (6, 8, 15)  # Lung-RADS's steps for solid nodules
_MOST_NUMBERS, _MOST_VALUES = 6, 12
_FEWEST_PATIENTS = 3  # a rarer value could be, or point to, one person
_OTHER, _MISSING = "Other values", "Not recorded"
_MISSING_OR_MIXED = "Not recorded, or differs between pictures"
_PARTS = ("true", "pred", "votes", "mean", "expected", "threshold", "decision", "low", "high")
_UNITS = {" mm": " (mm)", " years": " (years)"}


@dataclass(frozen=True)
class Subgroup:
    name: str
    cases: int
    patients: int
    with_finding: int
    entries: dict[str, dict[str, Any]]


Groups = dict[str, list[Subgroup]]  # by their column's title


def subgroups(
    task: Task, cases: pd.DataFrame, threshold: float, labels: Sequence[Label] = ()
) -> tuple[Groups, list[str]]:
    """The subgroups of each column under its title, and the titles of the columns that are not shown.

    `labels` are further ones that `cases` has columns of, whose names could begin like a subgroup's.
    """
    truth = references(task.target, cases)
    cases, shown, left_out = cases.loc[truth.index], {}, []
    own = {label.column(part) for label in (*task.labels, *labels) for part in _PARTS}
    own |= {label.probability_column(value) for label in (*task.labels, *labels) for value in label.probability_names}
    for column in [name for name in cases if name == "diameter_mm" or (name.startswith("group_") and name not in own)]:
        levels = _levels(column, cases)
        if levels is None or set(levels) <= {_OTHER, _MISSING}:
            left_out.append(_title(column))
            continue
        shown[_title(column)] = [
            Subgroup(
                name=_MISSING_OR_MIXED if name == _MISSING and task.case_column else str(name),
                with_finding=int(truth["present"][part.index].sum()) if "present" in truth else 0,
                entries={metric: found.entry() for metric, found in target_estimates(task, part, threshold).items()},
                **count_cases(part),
            )
            for name, part in cases.groupby(levels, observed=True)
        ]
    return shown, left_out


def _title(column: str) -> str:
    title = "measured diameter mm" if column == "diameter_mm" else column.removeprefix("group_").replace("_", " ")
    for ending, unit in _UNITS.items():
        title = title.removesuffix(ending) + unit if title.endswith(ending) else title
    return title[:1].upper() + title[1:]


def _levels(column: str, cases: pd.DataFrame) -> pd.Categorical | None:
    """Each case's subgroup, in the order to show them; None for a column that could identify people."""
    text = cases[column].astype("string").str.strip().replace("", pd.NA)
    numbers = text.map(as_quantity, na_action="ignore").astype(float).replace([np.inf, -np.inf], np.nan)
    words = text.notna() & numbers.isna()
    numeric = numbers.notna().any() and not words.any()
    spellings = pd.concat([numbers.dropna().map("{:.0f}".format), text[words]])
    if identifying_header(column.removeprefix("group_")) or any(map(identifying, spellings.unique())):
        return None
    if (numeric and column == "diameter_mm") or numbers.nunique() > max(_MOST_NUMBERS, text[words].nunique()):
        return _ranges(numbers, _DIAMETER_STEPS_MM if column == "diameter_mm" else _quartiles(numbers), words)
    if numeric:
        text = numbers.map("{:g}".format, na_action="ignore") if cases[column].dtype.kind == "f" else text
    patients = pd.Series({value: count_cases(part)["patients"] for value, part in cases.groupby(text)}, dtype=int)
    common = patients[patients >= _FEWEST_PATIENTS].nlargest(_MOST_VALUES).index
    order = sorted(common, key=as_quantity if numeric else str.casefold)
    names = text.where(text.isin(common) | text.isna(), _OTHER).fillna(_MISSING)
    return pd.Categorical(names, categories=list(dict.fromkeys([*order, _OTHER, _MISSING])))


def _quartiles(numbers: pd.Series) -> tuple[float, ...]:
    """Steps that give about equal groups, with as few digits as keep them apart."""
    exact = numbers.quantile([0.25, 0.5, 0.75], interpolation="higher")
    steps = set()
    for digits in range(2, 7):
        steps = {float(f"{step:.{digits}g}") for step in exact}
        if len(steps) == exact.nunique():
            break
    return tuple(sorted(steps))


def _ranges(numbers: pd.Series, steps: tuple[float, ...], words: pd.Series) -> pd.Categorical:
    between = [f"{low:g} to under {high:g}" for low, high in pairwise(steps)]
    names = [f"Under {steps[0]:g}", *between, f"{steps[-1]:g} or more", _OTHER, _MISSING]
    codes = np.select([words, numbers.isna()], [len(names) - 2, len(names) - 1], np.digitize(numbers, steps))
    return pd.Categorical.from_codes(codes, names)
