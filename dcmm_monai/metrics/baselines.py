"""Answers that need no model: the best constant, and a fit on the lesion's diameter."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from dcmm_monai.metrics import columns
from dcmm_monai.task import Label, Task


@dataclass(frozen=True)
class Baselines:
    """What training cases say about each label, as plain JSON.

    Attributes:
        fits: by label name: `median`; `whole`, the best constant for Within-1; `shares` of the classes (for a scale,
            of the finding's absence and presence); and slope and offset on centred log diameter, as `line` for the
            rating and as `logits` for each class that occurs.
        log_diameter: the training cases' mean, which also stands in for a missing diameter.
        linear: by what they read (such as a matrix's edges, the site, or the covariates), each target's `LinearModel`.
    """

    fits: dict[str, dict[str, Any]]
    log_diameter: float | None = None
    linear: dict[str, dict[str, Any]] = field(default_factory=dict)

    @classmethod
    def fit(cls, task: Task, training_table: pd.DataFrame) -> "Baselines":
        table, labels = training_table.reset_index(drop=True), list(task.labels)
        if task.checklist:
            labels.append(columns.checklist_label(task))
            table["checklist_true"] = sum(_points(label, table) for label in task.attributes if label.points)
        size = _log_diameters(table)
        centre = float(size.mean()) if size.nunique() > 1 else None
        size = size - (np.nan if centre is None else centre)
        rated = {label: columns.references(label, table).assign(size=size).dropna(subset="truth") for label in labels}
        return cls({label.name: _fit(label, rows) for label, rows in rated.items() if len(rows)}, centre)

    def to_dict(self) -> dict[str, Any]:
        return vars(self)

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> "Baselines":
        return cls(**content)

    def answer(self, label: Label, table: pd.DataFrame) -> dict[str, pd.DataFrame]:
        """Each baseline's answers beside the references."""
        if (fit := self.fits.get(label.name)) is None:
            return {}
        rows = columns.references(label, table)
        results = {"constant": _constant(label, fit, rows)}
        size = _log_diameters(table)
        if self.log_diameter is not None and size.notna().any() and fit.keys() & {"line", "logits"}:
            centred = (size.loc[rows.index] - self.log_diameter).fillna(0).to_numpy()
            results["diameter"] = _from_diameter(label, fit, rows, centred)
        return results


def _log_diameters(table: pd.DataFrame) -> pd.Series:
    diameters = pd.Series(columns.numbers(table, "diameter_mm"), index=table.index)
    return np.log(diameters.where(diameters > 0))


def _points(label: Label, table: pd.DataFrame) -> pd.Series:
    votes = pd.Series(columns.votes_in(label, table, "true"))
    return votes.map(lambda vote: label.points[label.index(vote)], na_action="ignore")


def _fit(label: Label, rows: pd.DataFrame) -> dict[str, Any]:
    fit: dict[str, Any] = {}
    sized = rows.dropna(subset="size")
    varies = sized["size"].nunique() > 1
    if "number" in rows:
        whole, median = columns.rounded(label, rows["number"].to_numpy()), float(rows["number"].median())
        values = np.arange(whole.min(), whole.max() + 1) if label.numbered else [median]
        best = max(values, key=lambda value: (np.sum(np.abs(whole - value) <= 1), -abs(value - median)))
        fit |= {"median": median, "whole": float(best)}
        if varies:
            fit["line"] = np.polyfit(sized["size"], sized["number"], 1).tolist()
    if label.classes or label.finding:
        outcome = "truth" if label.classes else "present"
        counts = np.bincount(rows[outcome].astype(int), minlength=len(label.classes) or 2)
        fit["shares"] = (counts / len(rows)).tolist()
        if varies and sized[outcome].nunique() > 1:
            fit["logits"] = _logistic(sized["size"].to_numpy(), sized[outcome].to_numpy(dtype=int))
    return fit


def _logistic(size: np.ndarray, outcome: np.ndarray) -> list[list[float]]:
    """[class, slope, offset] for each class that occurs."""
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(C=100, max_iter=1000).fit(size[:, None], outcome)
    lines = np.column_stack([model.coef_, model.intercept_]).tolist()
    lines = [[0.0, 0.0], *lines] if len(lines) == 1 else lines
    return [[int(index), *line] for index, line in zip(model.classes_, lines, strict=True)]


def _constant(label: Label, fit: dict[str, Any], rows: pd.DataFrame) -> pd.DataFrame:
    if "number" in rows and "median" in fit:
        rows = rows.assign(rating=fit["median"], whole=fit["whole"])
    if "shares" in fit:
        rows = columns.with_probabilities(label, rows, np.tile(fit["shares"], (len(rows), 1)))
        # Pooled folds have constants of their own, which must not rank the cases.
        rows = rows.assign(**{column: 0.0 for column in rows if column.startswith("score")})
    if label.classes:
        rows = rows.assign(choice=np.argmax(fit["shares"]))
    return rows.assign(called=rows["probability"]) if "probability" in rows else rows


def _from_diameter(label: Label, fit: dict[str, Any], rows: pd.DataFrame, size: np.ndarray) -> pd.DataFrame:
    if "number" in rows and "line" in fit:
        values = label.numbered or (-np.inf, np.inf)
        rows = columns.with_rating(label, rows, np.clip(np.polyval(fit["line"], size), min(values), max(values)))
    if "logits" in fit:
        logits = np.full((len(rows), len(fit["shares"])), -np.inf)
        for index, slope, offset in fit["logits"]:
            logits[:, index] = slope * size + offset
        rows = columns.with_probabilities(label, rows, special.softmax(logits, 1))
        if label.classes:
            rows = rows.assign(choice=logits.argmax(1))
        if finding := label.question:
            prevalence = fit["shares"][1 if label.ordinal else label.classes.index(finding)]
            rows = rows.assign(called=rows["probability"] >= prevalence)
    return rows
