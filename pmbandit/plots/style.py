"""The look that all plots share, set on each artist so that no global setting changes."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.ndimage import gaussian_filter1d

from pmbandit.numerics.jit import Floats

COLOURS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#332288",
    "#882255",
    "#999933",
)
"""Six colours of Okabe and Ito's palette and three of Tol's, both made for colour-blind readers."""
GREY = "#8A8A8A"
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
MOST_NAMED_ROWS = 50

_DASHES = "-", (0, (5, 1.5)), (0, (5, 1.2, 1, 1.2)), (0, (1.5, 1))
_LONGEST_LABEL = 48


def colour(i: int) -> str:
    """The i-th series' colour."""
    return COLOURS[i % len(COLOURS)]


def line(i: int) -> dict[str, Any]:
    """The i-th series' line. Dashes differ too, so that colour is never the only cue."""
    return {"color": colour(i), "linestyle": _DASHES[i % len(_DASHES)], "linewidth": 1.6}


def axes(ax: Axes | None, height: float = 4.0, grid: Any = "y") -> Axes:
    """``ax``, or those of a new figure, with a light frame."""
    if ax is None:
        import matplotlib.pyplot as plt  # callers who bring axes need no window system

        ax = plt.subplots(figsize=(7, height), layout="constrained")[1]
    elif not isinstance(ax, Axes):
        raise TypeError(f"ax must be one Matplotlib Axes, not {type(ax).__name__}")
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(axis=grid, color="#E6E6E6", linewidth=0.6)
    ax.set_axisbelow(True)
    return ax


def row_axes(ax: Axes | None, labels: Sequence[Any], what: str, row: float = 0.22) -> Axes:
    """Axes with a row per label from the top down, at 0, 1, ...; ranks if names would overlap."""
    named = len(labels) <= MOST_NAMED_ROWS
    ax = axes(ax, 1.3 + row * len(labels) if named else 6, "x")
    if named:
        ax.set_yticks(range(len(labels)), map(_short, labels), fontsize="small", **PLAIN)
        ax.tick_params(axis="y", length=0)
    else:
        ranks = np.linspace(1, len(labels), 7).round().astype(int)
        ax.set_yticks(ranks - 1, map(str, ranks))
    margin = 0.7 if named else len(labels) / 100
    ax.set_ylim(len(labels) - 1 + margin, -margin)
    ax.set_ylabel(what if named else f"{what}, numbered from the top", **PLAIN)
    return ax


def legend(ax: Axes, handles: Iterable[Any], labels: Iterable[Any], beside: bool = False) -> None:
    """A legend that shows each label as it is, also one that starts with an underscore."""
    handles = list(handles)
    place: dict[str, Any] = {"loc": "best"}
    if beside:
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    box = ax.legend(
        handles, ["-"] * len(handles), fontsize="small", edgecolor="none", handlelength=2.6, **place
    )
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set(text=_short(label), **PLAIN)


def _short(label: Any) -> str:
    """Long labels often differ only at their ends, so the middle goes."""
    text, half = str(label), _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[: half - 1]}…{text[-half:]}"


def density(values: Floats, low: float, high: float) -> tuple[Floats, Floats]:
    """A Gaussian kernel estimate between two limits, at which its mass is reflected."""
    counts, edges = np.histogram(values, 512, (low, high))
    step = edges[1] - edges[0]
    spread = min(values.std(), np.ptp(np.quantile(values, [0.25, 0.75])) / 1.34 or np.inf)
    bandwidth = max(1.06 * spread * len(values) ** -0.2, step)
    return edges[:-1] + step / 2, gaussian_filter1d(counts / len(values) / step, bandwidth / step)
