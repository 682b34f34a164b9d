"""Line charts as SVG text, for the report and for Prefect's artifacts. Pure."""

import math
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import Any, NamedTuple

from swe_flywheel.infra.text import one_line

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 460, 280, 58, 24, 54, 42
_COLOURS = ("#1f6feb", "#d1495b", "#2a9d8f", "#b7791f")
_MARKED = 40
"""A longer line has no dots."""


class ChartPoint(NamedTuple):
    x: float
    y: float
    interval: tuple[float, float] | None = None
    note: str = ""


class Chart(NamedTuple):
    title: str
    x_title: str
    lines: Mapping[str, Sequence[ChartPoint]]
    counted: bool = True
    """Whether x is an iteration or a step."""

    def points(self) -> list[ChartPoint]:
        return [one for line in self.lines.values() for one in line if math.isfinite(one.y)]


def percent(x: float, rate: Mapping[str, Any], note: str = "") -> list[ChartPoint]:
    """Empty for a rate of nothing."""
    if rate["value"] is None:
        return []
    return [ChartPoint(x, 100 * rate["value"], (100 * rate["low"], 100 * rate["high"]), note)]


def step_charts(steps: Sequence[Mapping[str, Any]]) -> list[Chart]:
    return [
        Chart(title, "training step", {"": [ChartPoint(number, step[name]) for number, step in enumerate(steps, 1)]})
        for name, title in (("reward", "Mean reward"), ("kl", "Inference-training KL per token"))
    ]


def cost_chart(evaluation: Mapping[str, Any]) -> Chart:
    lines = {
        side["checkpoint"]: [
            one for effort, at in side["efforts"].items() for one in percent(at["cost"], at["solve_rate"], effort)
        ]
        for side in filter(None, (evaluation, evaluation.get("against")))
    }
    return Chart("Held-out tasks solved (%), by cost", "mean cost of a rollout (USD)", lines, counted=False)


def ticks(low: float, high: float, whole: bool = False) -> list[float]:
    """Round numbers, from at most `low` to at least `high`."""
    rough = max((high - low) / 5, 1e-12) if high > low else abs(high) / 2 or 1
    power = 10.0 ** math.floor(math.log10(max(rough, 1e-12)))
    step = max(next(power * one for one in (1, 2, 5, 10, 20) if power * one >= rough), float(whole))
    first = math.floor(low / step)
    return [step * number for number in range(first, max(math.ceil(high / step), first + 1) + 1)]


def svg(chart: Chart) -> str:
    points = chart.points()
    heights = [0, *(value for one in points for value in (one.y, *(one.interval or ())))]
    places = [*(one.x for one in points), int(chart.counted)]
    xs, ys = ticks(min(places), max(places), chart.counted), ticks(min(heights), max(heights))
    frame = _Frame(xs, ys)
    parts = [*frame.axes(), _text(12, 20, chart.title, "start", 'font-size="14" font-weight="600"')]
    parts.append(_text((_LEFT + _WIDTH - _RIGHT) / 2, _HEIGHT - 6, chart.x_title, "middle"))
    for number, (name, line) in enumerate(chart.lines.items()):
        colour = _COLOURS[number % len(_COLOURS)]
        parts += frame.line([one for one in line if math.isfinite(one.y)], colour, below=number % 2 == 1)
        parts.append(_text(12 + 210 * number, 38, name, "start", f'fill="{colour}"'))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" viewBox="0 0 {_WIDTH} {_HEIGHT}" width="{_WIDTH}"'
        f' font-family="sans-serif" font-size="11" fill="#24292f"><title>{escape(chart.title)}</title>'
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="white"/>{"".join(parts)}</svg>'
    )


def _text(x: float, y: float, text: str, anchor: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {style}>{escape(one_line(text, 60))}</text>'


class _Frame(NamedTuple):
    xs: list[float]
    ys: list[float]

    def x(self, value: float) -> float:
        return _LEFT + (_WIDTH - _LEFT - _RIGHT) * (value - self.xs[0]) / (self.xs[-1] - self.xs[0])

    def y(self, value: float) -> float:
        return _HEIGHT - _BOTTOM - (_HEIGHT - _TOP - _BOTTOM) * (value - self.ys[0]) / (self.ys[-1] - self.ys[0])

    def axes(self) -> Iterator[str]:
        for value in self.ys:
            yield f'<path d="M{_LEFT} {self.y(value):.1f}H{_WIDTH - _RIGHT}" stroke="#e1e4e8"/>'
            yield _text(_LEFT - 6, self.y(value) + 4, f"{value:g}", "end")
        for value in self.xs:
            yield _text(self.x(value), _HEIGHT - _BOTTOM + 16, f"{value:g}", "middle")

    def line(self, points: Sequence[ChartPoint], colour: str, below: bool) -> Iterator[str]:
        corners = " ".join(f"{self.x(one.x):.1f},{self.y(one.y):.1f}" for one in points)
        yield f'<polyline points="{corners}" fill="none" stroke="{colour}" stroke-width="2"/>'
        for one in points if len(points) <= _MARKED else ():
            x, y = self.x(one.x), self.y(one.y)
            yield f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{colour}"><title>{one.y:.4g}</title></circle>'
            if one.interval:
                low, high = map(self.y, one.interval)
                yield f'<path d="M{x:.1f} {low:.1f}V{high:.1f}" stroke="{colour}" stroke-width="6" opacity=".2"/>'
            if one.note:
                yield _text(x + 5, y + (13 if below else -6), one.note, "start", f'fill="{colour}"')
