"""One label's references and answers in a common form, whoever answers: the model, a baseline or a reader.

References: `truth` (mean rating or class index), `number` (mean rating or class number), `present` (the finding).
Answers: `rating` and `whole` (rounded), `choice` (class index), `probability_<k>` and `score_<k>` (for ranking) of
each of several classes, and the finding's `probability`, `score` and `called`; with two thresholds `cleared`
and `alarmed`; with a prediction interval `covered`. Metrics use the columns that are there.
"""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from dcmm_monai.errors import UserError
from dcmm_monai.task import Label, Scale, Task
from dcmm_monai.task.label import CALL, CLEAR

RIVAL = "baseline_{}_"  # before a label's columns, where they hold a fitted baseline's answers


def with_result(task: Task, table: pd.DataFrame) -> pd.DataFrame:
    """Without the cases that the model turned down."""
    return table[table[task.target.column("pred")].notna().to_numpy()]


def checklist_label(task: Task) -> Label:
    """The checklist's score as a scale, whose columns are `checklist_true` and `checklist_pred`."""
    most = sum(max(label.points, default=0) for label in task.attributes)
    return Scale("checklist", scale=(0, max(most, 1)), title=task.checklist)


def numbers(table: pd.DataFrame, column: str) -> np.ndarray:
    """A column as floats; NaN where it, or a value, is missing."""
    if column not in table:
        return np.full(len(table), np.nan)
    return pd.to_numeric(table[column]).to_numpy(dtype=float, na_value=np.nan)


def votes_in(label: Label, table: pd.DataFrame, part: str) -> np.ndarray:
    """The label's `true` or `pred` column as ratings or class indices."""
    column = label.column(part)
    if label.ordinal or column not in table:
        return numbers(table, column)
    codes, names = pd.factorize(table[column])
    return np.array([*(label.parse(str(name)) if name != "" else np.nan for name in names), np.nan])[codes]


def rounded(label: Label, ratings: np.ndarray) -> np.ndarray:
    """The nearest value of the scale or of the numbered classes' range. Halves round to even."""
    return np.clip(np.round(ratings), min(label.numbered), max(label.numbered)) if label.numbered else ratings


def references(label: Label, table: pd.DataFrame) -> pd.DataFrame:
    """The references of the rows that have one."""
    truth = votes_in(label, table, "true")
    rows = pd.DataFrame({"truth": truth}, index=table.index)
    if label.ordinal:
        rows["number"] = truth
    elif label.numbered and label.column("mean") in table:
        rows["number"] = numbers(table, label.column("mean"))
    if label.question:
        rows["present"] = label.has_finding(truth)
    return rows[~np.isnan(truth)]


def with_rating(label: Label, rows: pd.DataFrame, rating: np.ndarray) -> pd.DataFrame:
    return rows.assign(rating=rating, whole=rounded(label, rating))


def with_probabilities(label: Label, rows: pd.DataFrame, probabilities: np.ndarray) -> pd.DataFrame:
    """`probabilities` (rows, classes), or (rows, 2) for the absence and presence of a scale's finding."""
    columns = {f"_{k}": column for k, column in enumerate(probabilities.T) if len(label.classes) > 2}
    if finding := label.question:
        columns[""] = probabilities[:, 1 if label.ordinal else label.classes.index(finding)]
    return rows.assign(**{kind + end: column for end, column in columns.items() for kind in ("probability", "score")})


def model_answers(label: Label, table: pd.DataFrame, threshold: float | None = None) -> pd.DataFrame:
    """The model's answers beside the references. Only a target has a `threshold`; the table's own comes first."""
    rows = references(label, table)
    table = table.loc[rows.index]
    if "number" in rows:
        rows = with_rating(label, rows, numbers(table, label.column("pred" if label.ordinal else "expected")))
    if label.classes:
        rows["choice"] = votes_in(label, table, "pred")
        columns = [numbers(table, label.probability_column(name)) for name in label.classes]
        rows = with_probabilities(label, rows, np.stack(columns, 1))
    elif label.finding:
        probability = numbers(table, label.probability_column(label.finding))
        rows = with_probabilities(label, rows, np.stack([1 - probability, probability], 1))
    if (missing := ~np.isfinite(rows.to_numpy(dtype=float)).all(1)).any():
        raise UserError(f"{label.name}: case {table['case_id'][missing].iloc[0]} has no complete prediction")
    if len(label.classes) == 2 or (label.classes and label.finding and threshold is None):
        rows["called"] = label.has_finding(rows["choice"].to_numpy())
    elif label.finding:
        own = [name for name in (label.column("threshold"), "threshold") if threshold is not None and name in table]
        rows["called"] = rows["probability"] >= (
            numbers(table, own[0]) if own else 0.5 if threshold is None else threshold
        )
    if _complete(table, label.column("decision")):
        rows["cleared"], rows["alarmed"] = (table[label.column("decision")] == word for word in (CLEAR, CALL))
    if _complete(table, label.column("low")):
        rows["covered"] = rows["truth"].between(*(numbers(table, label.column(end)) for end in ("low", "high")))
    return rows


def _complete(table: pd.DataFrame, column: str) -> bool:
    """Of pooled folds, some may have had too few validation cases to fill it."""
    return column in table and bool(table[column].notna().all())


def rival_answers(label: Label, table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The answers of each baseline that has columns of its own."""
    names = (re.fullmatch(RIVAL.format("([a-z]+)") + re.escape(label.column("pred")), column) for column in table)
    rivals = {}
    for name in (match[1] for match in names if match):
        own = {c.removeprefix(RIVAL.format(name)): table[c] for c in table if c.startswith(RIVAL.format(name))}
        known = table.filter(["case_id", label.column("true"), label.column("mean")])
        rivals[name] = model_answers(label, known.assign(**own), 0.5)
    return rivals


def reader_answers(label: Label, table: pd.DataFrame) -> pd.DataFrame | None:
    """One row for each vote: that reader's answer, with the other readers' consensus as its reference.

    Where no two votes ever differ, one value was copied into each reader's row, and no reader was measured.
    """
    if label.column("votes") not in table:
        return None
    spelled = table[label.column("votes")].dropna().astype(str)
    spelled = spelled[spelled.str.contains("|", regex=False)]
    if all(len(set(text.split("|"))) == 1 for text in spelled.unique()):
        return None
    pairs = pd.DataFrame(
        [(text, *pair) for text in spelled.unique() for pair in _each_against_others(label, text.split("|"))],
        columns=["votes", "vote", "truth", "rating", "number"],
    )
    rows = spelled.to_frame("votes").join(pairs.set_index("votes"), on="votes")
    vote = rows["vote"].to_numpy()
    if label.ordinal or label.numbered:
        rows["whole"] = rounded(label, rows["rating"].to_numpy())
    else:
        rows = rows.drop(columns=["rating", "number"])
    if label.classes:
        rows["choice"] = vote
    elif label.finding:
        rows["score"] = vote
    if label.question:
        rows = rows.assign(present=label.has_finding(rows["truth"].to_numpy()), called=label.has_finding(vote))
    return rows


def _each_against_others(label: Label, cells: Sequence[str]) -> list[tuple[float, float, float, float]]:
    votes = [label.parse(cell) for cell in cells]
    values = [label.numbered[int(vote)] for vote in votes] if label.numbered and label.classes else votes
    return [
        (vote, label.consensus(votes[:i] + votes[i + 1 :]), value, (sum(values) - value) / (len(votes) - 1))
        for i, (vote, value) in enumerate(zip(votes, values, strict=True))
    ]
