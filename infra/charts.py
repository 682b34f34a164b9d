"""Draws line charts as SVG, for the report, Prefect's artifacts and the plot of an evaluation.

matplotlib is imported only when a chart is drawn, and `pyplot` never, so no display and no global figure is involved.
"""

import io
import math
import re
import threading
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from swe_flywheel.infra.text import one_line

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

_PIXELS_PER_INCH = 96
_COLOURS = ("#1f6feb", "#d1495b", "#2a9d8f", "#b7791f")
_MAX_MARKED_POINTS = 40
"""A longer line gets no dots, intervals or notes."""
_MAX_LABEL_LENGTH = 60
_NOT_ALLOWED_IN_XML = re.compile("[\ufffe\uffff]")
_STYLE = {
    "text.parse_math": False,  # A label may come from a repository or a user, so `$` must stay a dollar sign.
    "svg.fonttype": "none",  # Labels stay text, which the viewer draws with its own fonts.
    "svg.hashsalt": "swe-flywheel",  # The same chart gives the same bytes.
    "font.size": 8,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": "#e1e4e8",
    "legend.frameon": False,
}
_drawing = threading.Lock()
"""matplotlib's settings are global, so one chart is drawn at a time."""


class ChartPoint(NamedTuple):
    """A point of a line. One whose `y` is not finite is left out."""

    x: float
    y: float
    interval: tuple[float, float] | None = None
    """The low and high ends of a bar around `y`."""
    note: str = ""
    """Written beside the point."""


class Chart(NamedTuple):
    """Lines that share their axes. The title says what the y axis measures."""

    title: str
    x_title: str
    lines: Mapping[str, Sequence[ChartPoint]]
    """By label. A line with an empty label has no entry in the legend."""
    x_is_count: bool = True
    """Whether x counts iterations or steps, so that its ticks are whole numbers. Otherwise it starts at 0."""

    def is_empty(self) -> bool:
        """Return whether there is no point to draw."""
        return not any(_finite(line) for line in self.lines.values())


def draw_svg(chart: Chart, width: int = 460, height: int = 280) -> str:
    """Return the chart as an SVG document of this size in pixels. It has no script, and refers to nothing outside."""
    import matplotlib.style
    from matplotlib.figure import Figure

    svg = io.StringIO()
    # Starting from "default" keeps a user's matplotlibrc out, which could turn on LaTeX.
    with _drawing, matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # matplotlib only measures the text, so a character that its own font lacks does no harm.
        warnings.filterwarnings("ignore", message=r"(?s)Glyph \d+ .*missing from")
        figure = Figure(figsize=(width / _PIXELS_PER_INCH, height / _PIXELS_PER_INCH), layout="constrained")
        axes = figure.subplots()
        legend = {}
        for index, (label, points) in enumerate(chart.lines.items()):
            colour = _COLOURS[index % len(_COLOURS)]
            line = _draw_line(axes, _finite(points), colour, notes_below=index % 2 == 1)
            if label:
                legend[line] = _plain(label)
        _set_up_axes(axes, chart)
        if legend:
            figure.legend(list(legend), list(legend.values()), loc="outside lower center", ncols=2)
        metadata = {"Title": _plain(chart.title), "Date": None, "Creator": None}
        figure.savefig(svg, format="svg", metadata=metadata)
    return svg.getvalue()


def _draw_line(axes: "Axes", points: Sequence[ChartPoint], colour: str, notes_below: bool) -> "Line2D":
    is_marked = len(points) <= _MAX_MARKED_POINTS
    xs = [point.x for point in points]
    ys = [point.y for point in points]
    (line,) = axes.plot(xs, ys, color=colour, marker="o" if is_marked else "", markersize=4, clip_on=False, zorder=3)
    if not is_marked:
        return line
    for point in points:
        if point.interval:
            axes.vlines(point.x, *point.interval, color=colour, linewidth=4.5, alpha=0.2)
        if point.note:
            offset = (4, -10 if notes_below else 4)
            axes.annotate(_plain(point.note), (point.x, point.y), offset, textcoords="offset points", color=colour)
    return line


def _set_up_axes(axes: "Axes", chart: Chart) -> None:
    """Label the axes, and widen them to include zero, so that a small change looks small."""
    from matplotlib.ticker import MaxNLocator

    axes.set_title(_plain(chart.title), loc="left")
    axes.set_xlabel(_plain(chart.x_title))
    axes.axhline(0, color="#8c959f", linewidth=0.8)
    axes.update_datalim([(0, 0)], updatex=not chart.x_is_count)
    if axes.dataLim.height == 0:  # All values are zero, which would otherwise sit in the middle.
        axes.update_datalim([(0, 1)], updatex=False)
    axes.autoscale_view()
    if chart.x_is_count:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    else:
        axes.set_xlim(left=0)


def _finite(points: Sequence[ChartPoint]) -> list[ChartPoint]:
    return [point for point in points if math.isfinite(point.y)]


def _plain(text: str) -> str:
    """Return text as one short line that is valid in XML."""
    return _NOT_ALLOWED_IN_XML.sub("\ufffd", one_line(text, _MAX_LABEL_LENGTH))
