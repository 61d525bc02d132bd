"""Observed results and traffic, period by period."""

import math
from typing import NamedTuple

import numpy as np

from pmbandit.agents.base import Agent
from pmbandit.numerics.jit import Floats
from pmbandit.reporting import visitors
from pmbandit.reporting.charts import Axis
from pmbandit.reporting.findings import Findings
from pmbandit.reporting.wording import text_of

_MOST_COLUMNS = 60
_MOST_NAMED = 5
_LEAST_PULLS = 20  # A point of fewer is mostly noise, and would set the scale for all.


class Series(NamedTuple):
    """One option over time, or all those without a colour of their own."""

    name: str
    style: str
    line: str
    """An SVG path with a gap for each period without a point, as are the next two."""
    points: str
    bars: str


class Timeline(NamedTuple):
    """Two pictures with the same periods."""

    series: list[Series]
    results: Axis | None
    """None where there are several outcomes."""
    traffic: Axis
    marks: list[str]
    """The first period, the middle one if there is one, and the last."""
    periods_per_column: int
    least_pulls: int
    """What a point needs, if any was left out for that; else 0."""


def timeline_of(agent: Agent, found: Findings, order: list[int]) -> Timeline | None:
    """The pictures of the first options in ``order`` and the control, given two periods or more."""
    levels = next((x.levels for x in agent.inputs if x.name == "period" and not x.shape), None)
    if levels is None or (data := visitors.rows_of(agent)) is None:
        return None
    data = data.take(data.pulls > 0)
    assert data.rows is not None
    periods = visitors.values_of(agent, data, "period").astype(np.int64)
    first, last = int(periods.min()), int(periods.max())
    if first == last:
        return None
    step = math.ceil((last - first + 1) / _MOST_COLUMNS)
    columns, control = (last - first) // step + 1, found.options.control
    named = order[: _MOST_NAMED + (len(order) == _MOST_NAMED + 1)]
    if control is not None and control not in named:
        named = [*named[:-1], control]
    slot = np.full(len(found.options.names), len(named))
    slot[named] = range(len(named))
    cells = slot[found.options.of_arm[data.rows.arms]] * columns + (periods - first) // step
    pulls, total = (
        np.bincount(cells, x, (len(named) + 1) * columns).reshape(-1, columns) for x in data[:2]
    )
    least = _LEAST_PULLS if np.median(pulls[:-1].max(axis=0)) >= 2 * _LEAST_PULLS else 0
    means = total / np.where((pulls > 0) & (pulls >= least), pulls, np.nan)
    results = Axis.around(means, found.reading.is_binary)
    tops = pulls.cumsum(axis=0)
    traffic = Axis.around([0, max(tops.max(), 4)])
    names = [(found.options.names[x], f"s{at}") for at, x in enumerate(named)]
    if others := len(slot) - len(named):
        names.append((f"the other {others:,} together", "rest"))
    series = [
        Series(name, style, *_line(results, means[at]), _bars(traffic, tops[at], pulls[at]))
        for at, (name, style) in enumerate(names)
    ]
    marks = [first, (first + last) // 2, last] if (last - first) % 2 == 0 else [first, last]
    is_thinned = ((pulls > 0) & (pulls < least)).any()
    texts = [text_of(levels[x]) for x in marks]
    shown = results if np.isfinite(means).any() else None
    return Timeline(series, shown, traffic, texts, step, least if is_thinned else 0)


def _line(axis: Axis, values: Floats) -> tuple[str, str]:
    line, points = "", ""
    for at in np.flatnonzero(np.isfinite(values)):
        place = f"{100 * (at + 0.5) / len(values):.2f} {100 - axis.at(values[at]):.2f}"
        line += ("L" if at and np.isfinite(values[at - 1]) else "M") + place
        points += f"M{place}h0"
    return line, points


def _bars(axis: Axis, tops: Floats, heights: Floats) -> str:
    width = 100 / len(tops)
    return "".join(
        f"M{width * (at + 0.08):.2f} {100 - axis.at(tops[at]):.2f}h{0.84 * width:.2f}"
        f"V{100 - axis.at(tops[at] - heights[at]):.2f}h{-0.84 * width:.2f}z"
        for at in np.flatnonzero(heights)
    )
