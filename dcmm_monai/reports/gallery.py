"""The cases that the model got most wrong."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dcmm_monai.metrics.columns import model_answers, numbers
from dcmm_monai.metrics.summary import flagged
from dcmm_monai.reports.privacy import identifying
from dcmm_monai.task import Label, Task

GALLERY_SIZE = 8


@dataclass(frozen=True)
class GalleryItem:
    """A case's picture as a data URI, and its explanation as HTML in which users' text is already escaped."""

    thumbnail: str
    explanation: str


def worst_cases(task: Task, cases: pd.DataFrame, limit: int = GALLERY_SIZE) -> list[str]:
    """The ids of the worst errors, worst first: ratings off by over half a point, or the surest wrong classes."""
    return cases["case_id"].iloc[_errors(task.target, cases).index[:limit]].tolist()


def gallery_cards(task: Task, cases: pd.DataFrame, items: Mapping[str, GalleryItem]) -> list[dict[str, Any]]:
    label, cards, has_flags = task.target, [], flagged(cases)
    for position, row in _errors(label, cases).head(max(GALLERY_SIZE, len(items))).iterrows():
        case = cases.iloc[position]
        if label.ordinal:
            truth, answer = f"{row['truth']:.1f}", f"{row['rating']:.1f}"
        else:
            truth, answer = label.word(int(row["truth"])), label.word(int(row["choice"]))
        cards.append(
            {
                "name": f"Row {position + 1}" if identifying(str(case["case_id"])) else case["case_id"],
                "renamed": identifying(str(case["case_id"])),
                "truth": truth,
                "answer": answer,
                "probability": None
                if label.ordinal
                else case[label.probability_column(label.classes[int(row["choice"])])],
                "flags": case["flags"] if has_flags[position] else "",
                "item": items.get(case["case_id"]),
            }
        )
    return cards


def _errors(label: Label, cases: pd.DataFrame) -> pd.DataFrame:
    """The wrong answers, worst first, indexed by their position in `cases`."""
    rows = model_answers(label, cases.reset_index(drop=True).dropna(subset=label.column("pred")))
    if label.ordinal:
        size = (rows["truth"] - rows["rating"]).abs()
        wrong = size > 0.5
    else:
        probabilities = np.stack([numbers(cases, label.probability_column(name)) for name in label.classes], 1)
        size = 1 - probabilities[rows.index, rows["truth"].astype(int)]
        wrong = rows["truth"] != rows["choice"]
    return rows.assign(size=size)[wrong].sort_values("size", ascending=False, kind="stable")
