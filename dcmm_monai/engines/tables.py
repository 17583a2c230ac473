"""From a network's numbers to the tables that every interface shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.engines.scoring import Scored
from dcmm_monai.task import Calibration, Label, Task

_SUBGROUP_FACTS = ("slice_thickness_mm", "age_years", "sex", "view")
_DISC_BANDS_MM = (6, 10, 20)


@dataclass
class Predictions:
    """`predictions.csv` and, for nodules or masks, `slices.csv`."""

    cases: pd.DataFrame
    slices: pd.DataFrame | None


def truth_columns(labels: Sequence[Label], cases: Sequence[Case]) -> dict[str, Any]:
    parts = (label.truth_columns([case.votes.get(label.name, ()) for case in cases]) for label in labels)
    return {name: values for part in parts for name, values in part.items()}


def label_table(
    task: Task,
    cases: Sequence[Case],
    estimates: Mapping[str, np.ndarray],
    calibrations: Mapping[str, Calibration],
    withheld: np.ndarray | None = None,
) -> pd.DataFrame:
    """A row for each of `cases`, with what is true and what is predicted. One that is `withheld` has only the first."""
    columns: dict[str, Any] = {"case_id": [c.case_id for c in cases], "patient_id": [c.patient_id for c in cases]}
    points_true, points_pred, predicted = np.zeros(len(cases)), np.zeros(len(cases)), ["checklist_pred"]
    for label in task.labels:
        truth, own = truth_columns([label], cases), label.columns(estimates[label.name], calibrations[label.name])
        columns |= {label.column("true"): truth.pop(label.column("true"))} | own | truth
        predicted += own
        if label.points:
            votes = [case.consensus(label) for case in cases]
            points_true += [np.nan if vote is None else label.points[label.index(vote)] for vote in votes]
            points_pred += [label.points[label.index(label.parse(str(value)))] for value in own[label.column("pred")]]
    if task.checklist:
        columns |= {"checklist_true": points_true, "checklist_pred": points_pred}
    table = pd.DataFrame(columns)
    if withheld is not None and withheld.any():
        table.loc[withheld, table.columns.intersection(predicted)] = np.nan
    return table


def case_columns(scored: Sequence[Scored]) -> pd.DataFrame:
    """Size, the maps' overlap with lesions, and subgroups."""
    lesions = sum(item.lesion / item.lesion.sum() for item in scored if item.lesion is not None)
    rows = []
    for item in scored:
        facts = item.info.facts
        row = {"diameter_mm": facts["diameter_mm"]} if "diameter_mm" in facts else {}
        if item.lesion is not None and item.attention is not None:
            elsewhere = lesions - item.lesion / item.lesion.sum() + 1e-9  # where the other cases' lesions lie
            row["map_overlap"] = (item.attention * item.lesion).sum()
            row["map_overlap_position"] = (elsewhere * item.lesion).sum() / elsewhere.sum()
        groups = {name: facts[name] for name in _SUBGROUP_FACTS if name in facts} | dict(item.case.subgroups)
        rows.append(row | {f"group_{name}": value for name, value in groups.items()})
    return pd.DataFrame(rows, index=range(len(rows)))


def dice_columns(scored: Sequence[Scored]) -> dict[str, np.ndarray]:
    """For every sample, the model's Dice, and that of the disc that does best on nodules of about its size."""
    radii = next((item.disc_dice.shape[1] for item in scored if item.disc_dice is not None), 0)
    if not radii:
        return {}
    sizes = [len(item.scores) for item in scored]
    pairs = list(zip(scored, sizes, strict=True))
    dice = np.concatenate([np.full(n, np.nan) if item.dice is None else item.dice for item, n in pairs])
    discs = np.concatenate(
        [np.full((n, radii), np.nan) if item.disc_dice is None else item.disc_dice for item, n in pairs]
    )
    bands = np.repeat(np.digitize([item.info.facts.get("diameter_mm", 0) for item in scored], _DISC_BANDS_MM), sizes)
    best = np.array([np.nansum(discs[bands == band], 0).argmax() for band in range(len(_DISC_BANDS_MM) + 1)])
    return {"dice": dice, "dice_disc": discs[np.arange(len(discs)), best[bands]]}
