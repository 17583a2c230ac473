"""The numbers of each plot, from a target's answers (see `metrics.columns`)."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dcmm_monai.metrics.bootstrap import binomial_bounds
from dcmm_monai.metrics.columns import model_answers
from dcmm_monai.metrics.measures import calibration_bins, stated_and_seen
from dcmm_monai.metrics.text import BASELINES, is_share, metric_name
from dcmm_monai.reports.plots import COLOURS, DASHES, GREY, Axis, Line, Plot, looks
from dcmm_monai.task import Label

PLOT_NAMES = ("roc", "precision_recall", "calibration", "net_benefit", "bland_altman", "estimates", "subgroups")
Question = tuple[pd.Series, pd.Series]  # whether it is so, and the probability given to that
_DOTTED, _BLACK = (1, 2), "#000000"
_SENSITIVITY = Axis("Sensitivity", "sensitivity")


def cohort_plots(label: Label, rows: pd.DataFrame, rivals: Mapping[str, pd.DataFrame], outcome: bool) -> list[Plot]:
    """`rows` have a `patient` column. `rivals` are the fitted baselines' answers."""
    if not len(rows):
        return []
    if label.continuous:
        return [_bland_altman(label, rows), _estimates(label, rows)]
    if not label.probability_names:
        return []
    asked = {name or "Model": pair for name, pair in questions(label, rows).items()}
    if label.cutoff is not None and (rows["truth"] == label.cutoff).any():
        asked = {"All cases": (rows["present"], rows["probability"])} | {
            f"Without those rated {label.cutoff:g}": pair for pair in asked.values()
        }
    asked |= {BASELINES[name][0]: (own["present"], own["score"]) for name, own in rivals.items() if label.question}
    asked = {name: pair for name, pair in asked.items() if pair[0].nunique() == 2}
    plots = [roc_plot(asked, rows), _precision_recall(asked, rows)] if asked else []
    plots.append(_calibration(rows))
    if asked and label.question and outcome:
        plots.append(_net_benefit(rows["present"].to_numpy(), rows["probability"].to_numpy()))
    return plots


def questions(label: Label, rows: pd.DataFrame) -> dict[str, Question]:
    """What the AUC is about: the finding (unnamed), less the cases at a cutoff, or else each class by its word."""
    if label.question:
        decided = rows[rows["truth"] != label.cutoff]
        asked = {"": (decided["present"], decided["probability"])}
    else:
        asked = {label.word(k): (rows["truth"] == k, rows[f"probability_{k}"]) for k in range(len(label.classes))}
    return {name: pair for name, pair in asked.items() if pair[0].nunique() == 2}


def roc_plot(asked: Mapping[str, Question], rows: pd.DataFrame | None = None, name: str = "roc") -> Plot:
    from sklearn.metrics import roc_curve

    lines = []
    for (title, pair), look in zip(asked.items(), looks(), strict=False):
        alarms, hits, steps = roc_curve(*pair)
        lines.append(Line(title, alarms, hits, *look, more={"threshold": np.where(np.isinf(steps), np.nan, steps)}))
    lines.append(Line("Guessing", (0, 1), (0, 1), GREY, _DOTTED))
    if rows is not None and "called" in rows:
        alarms, hits = ([rows["called"][side].mean()] for side in (~rows["present"], rows["present"]))
        lines.append(Line("At the threshold", alarms, hits, _BLACK, dots=True))
    return Plot(name, "ROC curve", Axis("False alarms (1 − specificity)", "false_positive_rate"), _SENSITIVITY, lines)


def overlaid_roc(label: Label, tables: Mapping[str, pd.DataFrame]) -> list[Plot]:
    """Named runs in one plot for the finding or, without one, in a plot for each class."""
    if not label.probability_names:
        return []
    runs = {name: questions(label, model_answers(label, table, 0.5)) for name, table in tables.items()}
    return [
        roc_plot(
            {f"{name}{word and ', '}{word} (AUC {_auc(own[word]):.3f})": own[word] for name, own in runs.items()},
            name=f"roc-{number}" if word else "roc",
        )
        for number, word in enumerate(next(iter(runs.values())), 1)
    ]


def subgroup_plot(metric: str, entries: Sequence[tuple[str, Mapping[str, Any]]]) -> Plot:
    """A forest plot of named entries of metrics.json, whose values are defined."""
    low, high = np.array([entry["interval"] or (np.nan, np.nan) for _, entry in entries]).T
    more = {"low": low, "high": high, "n": [entry["n"] for _, entry in entries]}
    line = Line("Model, with 95% interval", [e["value"] for _, e in entries], range(len(entries)), dots=True, more=more)
    across = Axis(metric_name(metric), metric, None, is_share(metric))
    up = Axis("", "subgroup", (len(entries) - 0.5, -0.5), names=[name for name, _ in entries])
    return Plot("subgroups", "Subgroups", across, up, [line])


def net_benefit(present: np.ndarray, acted: np.ndarray, risks: np.ndarray) -> np.ndarray:
    """(true − false positives × risk / (1 − risk)) per case, for `acted` (risks, cases)."""
    return (acted & present).mean(1) - (acted & ~present).mean(1) * risks / (1 - risks)


def _auc(question: Question) -> float:
    from sklearn.metrics import roc_auc_score

    return float(roc_auc_score(*question))


def _precision_recall(asked: Mapping[str, Question], rows: pd.DataFrame) -> Plot:
    from sklearn.metrics import precision_recall_curve

    lines = []
    for (title, pair), look in zip(asked.items(), looks(), strict=False):
        precision, found, _ = precision_recall_curve(*pair, drop_intermediate=True)
        lines.append(Line(title, np.repeat(found, 2)[1:-1], np.repeat(precision[:-1], 2), *look))
    if "called" in rows:
        present, called = rows["present"], rows["called"]
        lines.append(Line("Guessing", (0, 1), [present.mean()] * 2, GREY, _DOTTED))
        if called.any():
            point = [called[present].mean()], [present[called].mean()]
            lines.append(Line("At the threshold", *point, _BLACK, dots=True))
    return Plot("precision_recall", "Precision and recall", _SENSITIVITY, Axis("PPV (precision)", "ppv"), lines)


def _calibration(rows: pd.DataFrame) -> Plot:
    stated, seen = stated_and_seen(rows)
    bins = rows.assign(stated=stated, seen=seen).groupby(calibration_bins(stated))
    low, high = np.array(list(map(binomial_bounds, bins["seen"].mean(), bins["patient"].nunique()))).T
    more = {"low": low, "high": high, "n": bins.size().to_numpy()}
    means = (bins[name].mean().to_numpy() for name in ("stated", "seen"))
    lines = [
        Line("Model, with 95% interval", next(means), next(means), dots=True, more=more),
        Line("Ideal", (0, 1), (0, 1), GREY, _DOTTED),
    ]
    up = Axis("Share with the finding" if "present" in rows else "Share right", "observed")
    return Plot("calibration", "Calibration", Axis("Stated probability", "stated"), up, lines)


def _net_benefit(present: np.ndarray, probability: np.ndarray) -> Plot:
    risks = np.arange(1, 96) / 100
    everyone = np.ones((len(risks), 1), dtype=bool)
    lines = [
        Line("Act on the model", risks, net_benefit(present, probability >= risks[:, None], risks)),
        Line("Act on all", risks, net_benefit(present, everyone, risks), COLOURS[1], DASHES[1]),
        Line("Act on none", (0, 1), (0, 0), GREY, _DOTTED),
    ]
    up = Axis("Net true positives per case", "net_benefit", (-0.25 * present.mean(), 1.1 * present.mean()))
    return Plot("net_benefit", "Net benefit", Axis("Risk at which one would act", "risk"), up, lines)


def _quantity(label: Label, title: str, column: str) -> Axis:
    return Axis(f"{title} ({label.error_unit})" if label.error_unit else title, column, None, percent=False)


def _bland_altman(label: Label, rows: pd.DataFrame) -> Plot:
    """The limits of agreement are the mean difference ± 1.96 SD."""
    means, differences = (rows["rating"] + rows["truth"]) / 2, rows["rating"] - rows["truth"]
    ends, bias, reach = (means.min(), means.max()), differences.mean(), 1.96 * differences.std()
    levels = [("Mean difference", bias, ()), ("Upper 95% limit", bias + reach, DASHES[1])]
    levels.append(("Lower 95% limit", bias - reach, DASHES[1]))
    lines = [Line("Cases", means.to_numpy(), differences.to_numpy(), dots=True)] + [
        Line(f"{name}: {label.describe(level)}", ends, (level, level), COLOURS[1], dashes)
        for name, level, dashes in levels
        if np.isfinite(level)
    ]
    axes = _quantity(label, "Mean of both", "mean"), _quantity(label, "Model − reference", "difference")
    return Plot("bland_altman", "Bland–Altman plot", *axes, lines)


def _estimates(label: Label, rows: pd.DataFrame) -> Plot:
    """It shows how far a model shrinks towards the mean, which a Bland–Altman plot half hides."""
    ends = (rows["truth"].min(), rows["truth"].max())
    lines = [
        Line("Cases", rows["truth"].to_numpy(), rows["rating"].to_numpy(), dots=True),
        Line("Ideal", ends, ends, GREY, _DOTTED),
    ]
    axes = _quantity(label, "Reference", "reference"), _quantity(label, "Model", "model")
    return Plot("estimates", "Estimate against reference", *axes, lines)
