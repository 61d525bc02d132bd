"""formulaic's splines as piecewise polynomials, which need only arithmetic for a new visitor."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pmbandit.models.row_design.expressions import Expression, lookup, number
from pmbandit.numerics.jit import Floats

SPLINES = ("bs", "cr", "cs", "cc")


def spline_columns(
    name: str, x: Expression, typical: Floats, args: Sequence[Any], keywords: Mapping[str, Any]
) -> dict[Any, Expression]:
    """The basis of a spline in ``x``, whose knots follow from its ``typical`` values."""
    from formulaic.transforms import TRANSFORMS

    transform = TRANSFORMS[name]
    settings = dict(inspect.signature(transform).bind(typical, *args, **keywords).arguments)
    del settings["x"]
    # A live visitor may lie outside the sample's range, where `bs` would raise by default.
    beyond = settings.setdefault("extrapolation", "clip" if name == "bs" else "extend")
    if beyond not in ("clip", "extend"):
        raise ValueError(f"a spline's extrapolation must be 'clip' or 'extend', not {beyond!r}")
    state: dict[str, Any] = {}
    transform(typical, **settings, _state=state)
    breaks = np.unique(state["knots"])
    if len(breaks) < 2:
        raise ValueError("a spline needs a number that varies in context")
    low, high = number(breaks[0]), number(breaks[-1])
    if beyond == "clip":
        x = ("clip", x, low, high)
    elif name == "cc":
        x = ("add", low, ("mod", ("subtract", x, low), number(breaks[-1] - breaks[0])))
    starts, widths, edges = breaks[:-1], np.diff(breaks), breaks[1:-1]
    if beyond == "extend" and name in ("cr", "cs"):  # Straight lines continue it on both sides.
        span = breaks[-1] - breaks[0]
        starts, widths, edges = np.r_[breaks[0] - span, breaks], np.r_[span, widths, span], breaks

    # A polynomial of degree d is fixed by its values at d + 1 points inside its piece.
    count = settings.get("degree", 3) + 1
    nodes = (np.arange(count) + 0.5) / count
    basis = transform((starts + np.outer(nodes, widths)).ravel(), **settings, _state=state)
    piece: Expression = ("interval", tuple(edges.tolist()), x)
    t = ("divide", ("subtract", x, lookup(starts, piece)), lookup(widths, piece))
    columns = {}
    for label, values in basis.items():
        powers = np.linalg.solve(np.vander(nodes), np.reshape(values, (count, -1)))
        powers[np.abs(powers) < 1e-11] = 0
        columns[label] = lookup(powers[0], piece)
        for coefficients in powers[1:]:
            columns[label] = ("add", ("multiply", columns[label], t), lookup(coefficients, piece))
    return columns
