"""The look that all plots share, set on each artist so that no global setting changes."""

from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import fontManager

from pmbandit.display import printable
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
MOST_NAMED_ROWS = 50

_DASHES = "-", (0, (5, 1.5)), (0, (5, 1.2, 1, 1.2)), (0, (1.5, 1))
_LONGEST_LABEL = 48
_CJK_FONTS = (  # those that Linux, macOS and Windows bring
    *("Noto Sans CJK JP", "WenQuanYi Micro Hei", "WenQuanYi Zen Hei", "Droid Sans Fallback"),
    *("Hiragino Sans", "Arial Unicode MS", "Microsoft YaHei", "Yu Gothic", "Malgun Gothic"),
)


def plain() -> dict[str, Any]:
    """Properties of users' text: no formulas, and installed fonts for glyphs that ours lacks."""
    spare = sorted(set(_CJK_FONTS) & set(fontManager.get_font_names()), key=_CJK_FONTS.index)
    return {"parse_math": False, "usetex": False, "family": mpl.rcParams["font.family"] + spare}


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
        ax.set_yticks(range(len(labels)), short_labels(labels), fontsize="small", **plain())
        ax.tick_params(axis="y", length=0)
    else:
        ranks = np.linspace(1, len(labels), 7).round().astype(int)
        ax.set_yticks(ranks - 1, map(str, ranks))
    margin = 0.7 if named else len(labels) / 100
    ax.set_ylim(len(labels) - 1 + margin, -margin)
    ax.set_ylabel(what if named else f"{what}, numbered from the top", **plain())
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
    for text, label in zip(box.get_texts(), short_labels(labels), strict=True):
        text.set(text=label, **plain())


def short_labels(labels: Iterable[Any]) -> list[str]:
    """Printable labels of a bounded length, which differ wherever the whole labels do."""
    whole = list(map(str, labels))
    short = {label: _cut(printable(label)) for label in whole}
    for group in _alike(short):
        places = zip(*map(printable, group), strict=False)
        differs_at = len(list(takewhile(lambda letters: len(set(letters)) == 1, places)))
        short |= {label: _cut(printable(label), differs_at) for label in group}
    while groups := _alike(short):
        short |= {label: f"{short[label]} ({i})" for i, label in enumerate(groups[0], 1)}
    return [short[label] for label in whole]


def _alike(short: dict[str, str]) -> list[list[str]]:
    groups: dict[str, list[str]] = {}
    for label in sorted(short):
        groups.setdefault(short[label], []).append(label)
    return [group for group in groups.values() if len(group) > 1]


def _cut(text: str, keep: int | None = None) -> str:
    """Long labels often differ only at their ends, so the middle goes, but for around ``keep``."""
    half, quarter = _LONGEST_LABEL // 2, _LONGEST_LABEL // 4
    if len(text) <= _LONGEST_LABEL:
        return text
    if keep is None:
        return f"{text[: half - 1]}…{text[-half:]}"
    middle = text[max(0, keep - quarter // 2) :][:half]
    return f"{text[: quarter - 1]}…{middle}…{text[1 - quarter :]}"


def density(values: Floats, low: float, high: float) -> tuple[Floats, Floats]:
    """ArviZ's kernel estimate of the values between two limits, at which it is reflected."""
    from arviz_stats.base import array_stats  # slow to import, and most plots need none

    inside = values[(low <= values) & (values <= high)]
    # Scott's rule, but at least a bin wide: the values may be all but equal.
    bandwidth = max(1.06 * inside.std() * len(inside) ** -0.2, (high - low) / 512)
    x, height, _ = array_stats.kde(inside, bw=float(bandwidth), custom_lims=(low, high))
    return x, height
