"""One label's references and answers in a common form, whoever answers: the model, a baseline or a reader.

References: `truth` (mean rating or class index), `number` (mean rating or class number), `present` (the finding).
Answers: `rating` and `whole` (rounded), `choice` (class index), `probability_<k>` and `score_<k>` (for ranking) of
each of several classes, and the finding's `probability`, `score` and `called`. Metrics use the columns that are there.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dcmm_monai.errors import UserError
from dcmm_monai.task import Label, Task


def finding_of(label: Label) -> str:
    """The yes-or-no question of a label. Two classes always pose one."""
    return label.finding or (label.classes[1] if len(label.classes) == 2 else "")


def finding_word(label: Label) -> str:
    """That question in a clinician's words."""
    finding = finding_of(label)
    return label.word(label.classes.index(finding)) if finding and label.classes else finding


def has_finding(label: Label, truth: np.ndarray) -> np.ndarray:
    """Whether each mean rating or class index is the label's finding."""
    return truth == label.classes.index(finding_of(label)) if label.cutoff is None else truth > label.cutoff


def checklist_label(task: Task) -> Label:
    """The checklist's score as a scale, whose columns are `checklist_true` and `checklist_pred`."""
    most = sum(max(label.points, default=0) for label in task.attributes)
    return Label("checklist", scale=(0, max(most, 1)), title=task.checklist)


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
    values = label.scale or label.class_numbers
    return np.clip(np.round(ratings), min(values), max(values))


def references(label: Label, table: pd.DataFrame) -> pd.DataFrame:
    """The references of the rows that have one."""
    truth = votes_in(label, table, "true")
    rows = pd.DataFrame({"truth": truth}, index=table.index)
    if label.ordinal:
        rows["number"] = truth
    elif label.class_numbers and label.column("mean") in table:
        rows["number"] = numbers(table, label.column("mean"))
    if finding_of(label):
        rows["present"] = has_finding(label, truth)
    return rows[~np.isnan(truth)]


def with_rating(label: Label, rows: pd.DataFrame, rating: np.ndarray) -> pd.DataFrame:
    return rows.assign(rating=rating, whole=rounded(label, rating))


def with_probabilities(label: Label, rows: pd.DataFrame, probabilities: np.ndarray) -> pd.DataFrame:
    """`probabilities` (rows, classes), or (rows, 2) for the absence and presence of a scale's finding."""
    columns = {f"_{k}": column for k, column in enumerate(probabilities.T) if len(label.classes) > 2}
    if finding := finding_of(label):
        columns[""] = probabilities[:, 1 if label.ordinal else label.classes.index(finding)]
    return rows.assign(**{kind + end: column for end, column in columns.items() for kind in ("probability", "score")})


def model_answers(label: Label, table: pd.DataFrame, threshold: float | None = None) -> pd.DataFrame:
    """The model's answers beside the references. Only the target has a `threshold`; the table's own comes first."""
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
        rows["called"] = has_finding(label, rows["choice"].to_numpy())
    elif label.finding:
        own = threshold is not None and "threshold" in table
        limit = numbers(table, "threshold") if own else 0.5 if threshold is None else threshold
        rows["called"] = rows["probability"] >= limit
    return rows


def reader_answers(label: Label, table: pd.DataFrame) -> pd.DataFrame | None:
    """One row for each vote: that reader's answer, with the other readers' consensus as its reference."""
    if label.column("votes") not in table:
        return None
    spelled = table[label.column("votes")].dropna().astype(str)
    spelled = spelled[spelled.str.contains("|", regex=False)]
    if spelled.empty:
        return None
    pairs = pd.DataFrame(
        [(text, *pair) for text in spelled.unique() for pair in _each_against_others(label, text.split("|"))],
        columns=["votes", "vote", "truth", "rating", "number"],
    )
    rows = spelled.to_frame("votes").join(pairs.set_index("votes"), on="votes")
    vote = rows["vote"].to_numpy()
    if label.ordinal or label.class_numbers:
        rows["whole"] = rounded(label, rows["rating"].to_numpy())
    else:
        rows = rows.drop(columns=["rating", "number"])
    if label.classes:
        rows["choice"] = vote
    elif label.finding:
        rows["score"] = vote
    if finding_of(label):
        rows = rows.assign(present=has_finding(label, rows["truth"].to_numpy()), called=has_finding(label, vote))
    return rows


def _each_against_others(label: Label, cells: Sequence[str]) -> list[tuple[float, float, float, float]]:
    votes = [label.parse(cell) for cell in cells]
    values = [label.class_numbers[int(vote)] for vote in votes] if label.class_numbers else votes
    return [
        (vote, label.consensus(votes[:i] + votes[i + 1 :]), value, (sum(values) - value) / (len(votes) - 1))
        for i, (vote, value) in enumerate(zip(votes, values, strict=True))
    ]
