"""The cases that the model got most wrong."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dcmm_monai.metrics.columns import model_answers, numbers
from dcmm_monai.metrics.summary import flagged, for_target
from dcmm_monai.reports.privacy import identifying
from dcmm_monai.task import Label, Task

GALLERY_SIZE, _FEWEST_PER_TARGET = 8, 2
_KINDS = ("Missed", "False alarm", "")


@dataclass(frozen=True)
class GalleryItem:
    """A case's picture as a data URI, and its explanation as HTML in which users' text is already escaped."""

    thumbnail: str
    explanation: str


Gallery = Mapping[tuple[str, str], GalleryItem]  # by target and case id


def worst_cases(task: Task, cases: pd.DataFrame, threshold: float = 0.5) -> list[tuple[str, str]]:
    """The keys of a `Gallery`. Several targets share its places."""
    return [
        (label.name, case_id)
        for label in task.targets
        for case_id in cases["case_id"].iloc[_worst(task, label, cases, threshold).index]
    ]


def gallery_cards(
    task: Task, label: Label, cases: pd.DataFrame, threshold: float, items: Gallery
) -> list[dict[str, Any]]:
    """`cases` are all rows of predictions.csv, by which a case with an identifying name is numbered."""
    cards, has_flags = [], flagged(cases)
    for position, row in _worst(task, label, cases, threshold).iterrows():
        case = cases.iloc[position]
        renamed, shown = identifying(str(case["case_id"])), label.question or case[label.column("pred")]
        chance = case.get(label.probability_column(shown))
        votes = case.get(label.column("votes"))
        cards.append(
            {
                "name": f"Row {position + 1}" if renamed else case["case_id"],
                "renamed": renamed,
                "kind": row["kind"],
                "truth": _cell(label, case, "true"),
                "votes": _votes(label, votes) if isinstance(votes, str) and not task.reference_is_outcome else "",
                "answer": _cell(label, case, "pred"),
                "probability": chance,
                "ratings": [
                    (part.caption, truth, _cell(part, case, "pred"))
                    for part in task.attributes
                    if (truth := _cell(part, case, "true"))
                ],
                "flags": case["flags"] if has_flags[position] else "",
                "item": items.get((label.name, case["case_id"])),
            }
        )
    return cards


def _cell(label: Label, case: pd.Series, part: str) -> str:
    value = case.get(label.column(part))
    if pd.isna(value) or value == "":
        return ""
    return label.describe(float(value) if label.ordinal else label.parse(str(value)))


def _votes(label: Label, cell: str) -> str:
    votes = [vote if label.ordinal else label.describe(label.parse(vote)) for vote in cell.split("|")]
    return ", ".join(votes) if len(votes) > 1 else ""


def _worst(task: Task, label: Label, cases: pd.DataFrame, threshold: float) -> pd.DataFrame:
    """Missed findings, false alarms and other errors take turns, each worst first. The index is the position."""
    cases = for_target(task, label, cases.reset_index(drop=True))[1]
    rows = model_answers(label, cases.dropna(subset=label.column("pred")), threshold)
    if label.ordinal:
        size = (rows["truth"] - rows["rating"]).abs()
        wrong = size > label.tolerance
    else:
        probabilities = np.stack([numbers(cases, label.probability_column(name)) for name in label.classes], 1)
        size = 1 - probabilities[rows.index, rows["truth"].astype(int)]
        wrong = rows["truth"] != rows["choice"]
    missed = alarm = np.zeros(len(rows), bool)
    if label.question:
        missed = rows["present"] & rows.get("cleared", ~rows["called"])
        alarm = ~rows["present"] & rows.get("alarmed", rows["called"])
        wrong &= "cleared" not in rows or rows["cleared"] | rows["alarmed"]  # a referred case got no answer
    rows = rows.assign(size=size, order=np.select([missed, alarm], [0, 1], 2))[wrong | missed | alarm]
    rows = rows.sort_values("size", ascending=False, kind="stable")
    rows = rows.assign(turn=rows.groupby("order").cumcount(), kind=np.take(_KINDS, rows["order"]))
    count = max(GALLERY_SIZE // len(task.targets), _FEWEST_PER_TARGET)
    return rows.sort_values(["turn", "order"]).head(count).sort_values(["order", "turn"])
