"""A plot is its numbers. From them come a drawing for a page, and an SVG and a CSV for a paper."""

import io
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup
from numpy.typing import ArrayLike

from dcmm_monai.files import write_text
from dcmm_monai.tables import write_table
from dcmm_monai.task import Label, Task

FIGURES = "figures"
# Okabe and Ito's colour-blind-safe colours. The dashes tell lines apart in black and white too.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
DASHES = ((), (4, 1.5), (1, 1), (4, 1, 1, 1), (7, 2))
GREY, SHARES = "#7a828a", (-0.02, 1.02)
_MOST_VECTOR_DOTS = 2000
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "dcmm-monai",
    "text.parse_math": False,  # users' names may hold dollar signs
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ebee",
}


@dataclass(frozen=True)
class Axis:
    """Attributes:
    column: of the CSV.
    limits: None to fit the numbers.
    names: of the places 0, 1, 2... on an axis of categories.
    """

    title: str
    column: str
    limits: tuple[float, float] | None = SHARES
    percent: bool = True
    names: Sequence[str] = ()


@dataclass(frozen=True)
class Line:
    """A line or, with `dots`, points. `more` holds further columns of the CSV, of which `low` and `high` are drawn."""

    name: str
    x: ArrayLike
    y: ArrayLike
    colour: str = COLOURS[0]
    dashes: tuple[float, ...] = ()
    dots: bool = False
    more: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Plot:
    name: str
    title: str
    across: Axis
    up: Axis
    lines: Sequence[Line]

    def table(self) -> pd.DataFrame:
        parts = (
            {"series": line.name, self.across.column: line.x, self.up.column: line.y, **line.more}
            for line in self.lines
        )
        table = pd.concat(map(pd.DataFrame, parts), ignore_index=True)
        if self.up.names:
            table[self.up.column] = np.take(self.up.names, table[self.up.column])
        return table

    def inline(self) -> Markup:
        """For a page, which sets the legend itself."""
        svg = self.svg(legend=False)
        return Markup(svg[svg.index("<svg") :])

    def svg(self, legend: bool = True) -> str:
        from matplotlib import rc_context
        from matplotlib.figure import Figure

        with rc_context(_STYLE), warnings.catch_warnings(), io.StringIO() as drawing:
            warnings.filterwarnings("ignore", "Glyph")  # text stays text, which the viewer's fonts draw
            figure = Figure(figsize=(3, 0.6 + 0.22 * len(self.up.names) if self.up.names else 2.9))
            axes = figure.add_axes((0.225, 0.165, 0.715, 0.8))
            handles = [self._draw(axes, line) for line in self.lines]
            _set(axes, "x", self.across)
            _set(axes, "y", self.up)
            if legend:
                names = [line.name for line in self.lines]
                axes.legend(handles, names, loc="upper left", bbox_to_anchor=(1.03, 1), frameon=False)
            metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            figure.savefig(drawing, format="svg", dpi=300, metadata=metadata, bbox_inches="tight" if legend else None)
            return drawing.getvalue()

    def _draw(self, axes: Any, line: Line) -> Any:
        if "low" in line.more:
            bars, places = (axes.hlines, line.y) if self.up.names else (axes.vlines, line.x)
            bars(places, line.more["low"], line.more["high"], color=line.colour, linewidth=0.8, alpha=0.6)
        look: dict[str, Any] = {"dashes": line.dashes}
        if line.dots:
            cloud = np.size(line.x) > 30 and not self.up.names
            look = {"marker": "o", "linestyle": "", "markeredgewidth": 0, "markersize": 3.5 if cloud else 6}
            look |= {"alpha": 0.5 if cloud else 1, "rasterized": np.size(line.x) > _MOST_VECTOR_DOTS}
        return axes.plot(line.x, line.y, color=line.colour, **look)[0]


def _set(axes: Any, side: str, axis: Axis) -> None:
    from matplotlib.ticker import PercentFormatter

    axes.set(**{f"{side}label": axis.title} | ({f"{side}lim": axis.limits} if axis.limits else {}))
    if axis.names:
        getattr(axes, f"{side}axis").set_ticks(range(len(axis.names)), axis.names)
    elif axis.percent:
        getattr(axes, f"{side}axis").set_major_formatter(PercentFormatter(1))


def looks() -> Iterator[tuple[str, tuple[float, ...]]]:
    """A colour and dashes for one line after another."""
    return zip(cycle(COLOURS), cycle(DASHES))


def write_plots(folder: Path, task: Task, label: Label, plots: Sequence[Plot]) -> None:
    """Of several targets, each one's files begin with its number and name."""
    own = re.sub(r"\W+", "_", label.name)[:40]
    start = f"{task.targets.index(label) + 1}-{own}-" if len(task.targets) > 1 else ""
    for plot in plots:
        write_text(folder / FIGURES / f"{start}{plot.name}.svg", plot.svg())
        write_table(folder / FIGURES / f"{start}{plot.name}.csv", plot.table())
