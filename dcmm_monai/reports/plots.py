"""The cohort report's plots. Legends are set in HTML, so that no text of a user's passes through matplotlib."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle

import numpy as np
import pandas as pd
from markupsafe import Markup

from dcmm_monai.metrics.bootstrap import binomial_bounds
from dcmm_monai.metrics.measures import calibration_bins
from dcmm_monai.task import Task

# Okabe and Ito's colour-blind-safe colours. The dashes tell lines apart in black and white too.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_DASHES = ((), (4, 1.5), (1, 1), (4, 1, 1, 1), (7, 2))
_GREY = "#7a828a"
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "dcmm-monai",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "axes.grid": True,
    "grid.color": "#e8ebee",
}


@dataclass(frozen=True)
class Line:
    """A line or, with `dots`, points, which may have `bounds` (2, points) on y."""

    name: str
    x: Sequence[float] | np.ndarray
    y: Sequence[float] | np.ndarray
    colour: str = _COLOURS[0]
    dashes: tuple[float, ...] = ()
    dots: bool = False
    bounds: np.ndarray | None = None


@dataclass(frozen=True)
class Plot:
    title: str
    svg: Markup
    lines: Sequence[Line]


def cohort_plots(task: Task, rows: pd.DataFrame) -> list[Plot]:
    """The plots that the target's answers (see `metrics.columns`), with a `patient` column, allow."""
    label = task.target
    if "present" in rows:
        questions = {"Model" if label.cutoff is None else "All cases": (rows["present"], rows["probability"])}
        if label.cutoff is not None and (decided := rows["truth"] != label.cutoff).sum() < len(rows):
            questions[f"Without those rated {label.cutoff:g}"] = (
                rows["present"][decided],
                rows["probability"][decided],
            )
        stated, happened = rows["probability"], rows["present"]
    elif label.classes:
        questions = {label.word(k): (rows["truth"] == k, rows[f"probability_{k}"]) for k in range(len(label.classes))}
        probabilities = rows.filter(like="probability_").to_numpy()
        stated, happened = probabilities.max(1), probabilities.argmax(1) == rows["truth"]
    else:
        return []
    questions = {name: pair for name, pair in questions.items() if pair[0].nunique() == 2}
    plots = _ranking_plots(questions, rows) if questions else []
    if len(rows):
        plots.append(_calibration_plot(rows.assign(stated=stated, happened=happened), "present" in rows))
    if questions and "present" in rows and task.reference_is_outcome:
        plots.append(_net_benefit_plot(rows["present"].to_numpy(), rows["probability"].to_numpy()))
    return plots


def net_benefit(present: np.ndarray, acted: np.ndarray, risks: np.ndarray) -> np.ndarray:
    """(true − false positives × risk / (1 − risk)) per case, for `acted` (risks, cases)."""
    return (acted & present).mean(1) - (acted & ~present).mean(1) * risks / (1 - risks)


def _ranking_plots(questions: dict[str, tuple[pd.Series, pd.Series]], rows: pd.DataFrame) -> list[Plot]:
    from sklearn.metrics import precision_recall_curve, roc_curve

    roc, recall = [], []
    for (name, pair), colour, dashes in zip(questions.items(), cycle(_COLOURS), cycle(_DASHES)):
        alarms, hits, _ = roc_curve(*pair)
        precision, found, _ = precision_recall_curve(*pair)
        roc.append(Line(name, alarms, hits, colour, dashes))
        recall.append(Line(name, np.repeat(found, 2)[1:-1], np.repeat(precision[:-1], 2), colour, dashes))
    roc.append(Line("Guessing", (0, 1), (0, 1), _GREY, (1, 2)))
    if "present" in rows:
        present, called = rows["present"], rows["called"]
        recall.append(Line("Guessing", (0, 1), [present.mean()] * 2, _GREY, (1, 2)))
        sensitivity = [called[present].mean()]
        roc.append(Line("At the threshold", [called[~present].mean()], sensitivity, "#000000", dots=True))
        if called.any():
            recall.append(Line("At the threshold", sensitivity, [present[called].mean()], "#000000", dots=True))
    return [
        _draw("ROC curve", "False alarms (1 − specificity)", "Sensitivity", roc),
        _draw("Precision and recall", "Sensitivity (recall)", "PPV (precision)", recall),
    ]


def _calibration_plot(rows: pd.DataFrame, finding: bool) -> Plot:
    bins = rows.groupby(calibration_bins(rows["stated"].to_numpy()))
    stated, seen = bins["stated"].mean().to_numpy(), bins["happened"].mean().to_numpy()
    bounds = np.array(list(map(binomial_bounds, seen, bins["patient"].nunique()))).T
    lines = [
        Line("Model, with 95% interval", stated, seen, dots=True, bounds=bounds),
        Line("Ideal", (0, 1), (0, 1), _GREY, (1, 2)),
    ]
    return _draw("Calibration", "Stated probability", "Share with the finding" if finding else "Share right", lines)


def _net_benefit_plot(present: np.ndarray, probability: np.ndarray) -> Plot:
    risks = np.linspace(0.01, 0.95, 95)
    everyone = np.ones((len(risks), 1), dtype=bool)
    lines = [
        Line("Act on the model", risks, net_benefit(present, probability >= risks[:, None], risks)),
        Line("Act on all", risks, net_benefit(present, everyone, risks), _COLOURS[1], _DASHES[1]),
        Line("Act on none", (0, 1), (0, 0), _GREY, (1, 2)),
    ]
    heights = (-0.25 * present.mean(), 1.1 * present.mean())
    return _draw("Net benefit", "Risk at which one would act", "Net true positives per case", lines, heights)


def _draw(title: str, across: str, up: str, lines: list[Line], heights: tuple[float, float] = (-0.02, 1.02)) -> Plot:
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    with rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(3, 2.9))
        axes = figure.add_axes((0.225, 0.165, 0.715, 0.8), xlim=(-0.02, 1.02), ylim=heights, xlabel=across, ylabel=up)
        for line in lines:
            if line.bounds is not None:
                axes.vlines(line.x, *line.bounds, color=line.colour, linewidth=0.8, alpha=0.6)
            look = {"marker": "o", "markersize": 5, "linestyle": ""} if line.dots else {"dashes": line.dashes}
            axes.plot(line.x, line.y, color=line.colour, **look)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1))
        drawing = io.StringIO()
        figure.savefig(drawing, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = drawing.getvalue()
    return Plot(title, Markup(svg[svg.index("<svg") :]), lines)
