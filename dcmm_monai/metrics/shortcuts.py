"""What can be scored without seeing the anatomy. Where that is much, a model may learn it in place of the disease."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dcmm_monai.metrics.bootstrap import Sample
from dcmm_monai.metrics.columns import with_probabilities
from dcmm_monai.metrics.linear import held_out
from dcmm_monai.metrics.measures import measure
from dcmm_monai.task import Classes, Label

SOURCES = {
    "border": "the outer border of the picture",
    "thumbnail": "an 8 × 8 thumbnail",
    "file": "the file's size and shape",
    "site": "the site",
    "device": "the device",
}
ALARMING_AUC = 0.7  # the lower end of its interval
_BORDER, _BINS, _MOST_CASES, _FEWEST_CASES, _RESAMPLES = 4, 8, 3000, 20, 200


def find_shortcuts(label: Label, cases: pd.DataFrame, thumbnails: Sequence[np.ndarray] | None) -> dict[str, Any]:
    """For each source, the AUC of a logistic regression on it alone, cross-validated by patient.

    A thumbnail shows some anatomy, so it is for comparison with the model, and never `alarming` on its own.

    Args:
        cases: `case_id`, `patient_id`, `truth` (the consensus) and any of `bytes`, `rows`, `columns`, `site`, `device`.
        thumbnails: each case's picture at 32 × 32.
    """
    rows = np.flatnonzero(cases["truth"].notna())
    rows = rows[:: -(-len(rows) // _MOST_CASES) or 1]
    cases = cases.iloc[rows].reset_index(drop=True)
    truth = cases["truth"].to_numpy()
    classes = (
        label.has_finding(truth).astype(int) if label.question else np.array([label.index(vote) for vote in truth])
    )
    if len(cases) < _FEWEST_CASES or len(set(classes)) < 2:
        return {}
    features = {name: _indicators(cases.filter(columns)) for name, columns in _TABLE_SOURCES.items()}
    if thumbnails is not None:
        pictures, inner = (
            np.stack([thumbnails[row] for row in rows.tolist()]).astype(np.float32),
            slice(_BORDER, -_BORDER),
        )
        ring = np.ones(pictures.shape[1:], bool)
        ring[inner, inner] = False
        small = pictures.reshape(len(rows), 8, 4, 8, 4).mean((2, 4)).reshape(len(rows), -1)
        features = {"border": pictures[:, ring], "thumbnail": small} | features
    sample, found = Sample.of(cases, _RESAMPLES), {}
    asked = Classes("shortcut", classes=tuple(f"class {index}" for index in range(classes.max() + 1)))
    for name, numbers in features.items():
        if (varied := numbers.std(0) > 0).any():
            entry = _auc(asked, sample, numbers[:, varied], classes)
            alarming = name != "thumbnail" and (entry.get("interval") or [0])[0] >= ALARMING_AUC
            found[name] = entry | {"baselines": {"constant": 0.5}, "alarming": alarming}
    return found


def describe_shortcuts(shortcuts: Mapping[str, Any]) -> list[str]:
    """One line for the console, and a warning where it is called for."""
    known = {name: entry for name, entry in shortcuts.items() if name in SOURCES and entry["value"] is not None}
    if not known:
        return []
    figures = "; ".join(f"{SOURCES[name]} {entry['value']:.2f}" for name, entry in known.items())
    lines = [f"AUC without the anatomy, where guessing has 0.50: {figures}."]
    if alarming := [SOURCES[name] for name, entry in known.items() if entry["alarming"]]:
        lines.append(
            f"Shortcut: {' and '.join(alarming)} can give the label away, so a model may not need the anatomy."
        )
    return lines


_TABLE_SOURCES = {"file": ["bytes", "rows", "columns"], "site": ["site"], "device": ["device"]}


def _indicators(columns: pd.DataFrame) -> np.ndarray:
    """Each category, and each of a few ranges of a number, as a column of its own."""
    parts = [np.zeros((len(columns), 0))]
    for _, values in columns.items():
        if values.dtype.kind in "if" and values.nunique() > _BINS:
            values = pd.qcut(values, _BINS, duplicates="drop")
        parts.append(pd.get_dummies(values).to_numpy())
    return np.hstack(parts).astype(np.float32)


def _auc(label: Label, sample: Sample, numbers: np.ndarray, classes: np.ndarray) -> dict[str, Any]:
    # A mark that few pixels hold must count as much as the brightness that all share.
    scaled = (numbers - numbers.mean(0)) / numbers.std(0)
    scores = held_out(scaled, np.eye(label.width)[classes], sample["patient"], numbers.shape[1] / 10)
    chances = label.estimate(scores, label.fit(scores[:0], classes[:0]))
    rows = pd.DataFrame({"truth": classes, "choice": chances.argmax(1), "present": classes == 1})
    return measure(label, sample.joined(with_probabilities(label, rows, chances)), target=True)["auc"].entry()
