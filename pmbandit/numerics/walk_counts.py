"""The part of a negative binomial's log likelihood that needs each count, at a cost that does not.

That part is F(u) = Σ log[Γ(n + y) / (Γ(n)·nʸ)] over a row's counts y, where n = eᵘ. It has no
singularity within π of the real line, so on a short piece a polynomial equals it to 13 digits.
A row with several distinct counts keeps the polynomials of the pieces that were last asked for.
"""

import math
from typing import NamedTuple

import numpy as np

from pmbandit.numerics.jit import Floats, Ints, inline

_TERMS, _PIECES, _PER_UNIT = 10, 16, 2.0
_NODES = np.cos(np.pi * (np.arange(_TERMS) + 0.5) / _TERMS)
_TO_POWERS = np.ascontiguousarray(np.linalg.inv(np.vander(_NODES)).T)
_BY_PRODUCT = 10  # Beyond so many factors, Stirling's series is exact to 12 digits.


class Counts(NamedTuple):
    """Each row's counts above 1, with their weights. Row r has those from ``starts[r]`` on."""

    starts: Ints
    values: Floats
    weights: Floats
    table_of: Ints
    """Each row's place in ``tables``, or −1 if it has too few counts to need one."""
    tables: Floats
    """For each piece its coefficients, from the highest power down, and last its number."""


def new_counts(rows: int, row: Ints, values: Floats, weights: Floats) -> Counts:
    """From weighted counts, each in one of so many rows."""
    order = np.flatnonzero(values > 1)
    order = order[np.argsort(row[order], kind="stable")]
    starts = row[order].searchsorted(np.arange(rows + 1))
    is_rich = np.diff(starts) > 2
    tables = np.full((is_rich.sum(), _PIECES, _TERMS + 1), np.nan)
    table_of = np.where(is_rich, is_rich.cumsum() - 1, -1)
    return Counts(starts, values[order], weights[order], table_of, tables)


@inline
def _stirling(x: float) -> tuple[float, float]:
    """What log Γ(x) has beyond (x − ½)·log x − x and a constant, and ψ(x) − log x."""
    r = 1.0 / x
    s = r * r
    return (
        r * (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s / 1680))),
        -0.5 * r - s * (1 / 12 - s * (1 / 120 - s / 252)),
    )


@inline
def _summed(counts: Counts, r: int, n: float) -> tuple[float, float]:
    """F and its slope, count by count. Differences of log Γ would lose their digits at large n."""
    level, slope, inverse = 0.0, 0.0, 1.0 / n
    for i in range(counts.starts[r], counts.starts[r + 1]):
        y, product, growth = counts.values[i], 1.0, 0.0
        for k in range(1, int(min(y, _BY_PRODUCT))):
            growth = growth * (1.0 + k * inverse) - product * k * inverse
            product *= 1.0 + k * inverse
        value, change = math.log(product), growth / product
        if y > _BY_PRODUCT:
            first, rest = n + _BY_PRODUCT, y - _BY_PRODUCT
            log, low, high = math.log1p(rest / first), _stirling(first), _stirling(n + y)
            value += (n + y - 0.5) * log + rest * (math.log1p(_BY_PRODUCT * inverse) - 1.0)
            value += high[0] - low[0]
            change += n * (log + high[1] - low[1]) - rest
        level += counts.weights[i] * value
        slope += counts.weights[i] * change
    return level, slope


@inline
def rising(counts: Counts, r: int, n: float) -> tuple[float, float]:
    """F and its slope in u. The result does not depend on what was asked before."""
    table, tables = counts.table_of[r], counts.tables
    if table < 0 or not 1e-25 < n < 1e25:
        return _summed(counts, r, n)
    place = _PER_UNIT * math.log(n)
    piece = math.floor(place)
    at = piece % _PIECES
    if tables[table, at, _TERMS] != piece:
        tables[table, at, _TERMS], first = piece, 0.0
        for j in range(_TERMS):
            value = _summed(counts, r, math.exp((piece + 0.5 + 0.5 * _NODES[j]) / _PER_UNIT))[0]
            first = first if j else value  # Differences from it keep more digits.
            for k in range(_TERMS):
                earlier = tables[table, at, k] if j else 0.0
                tables[table, at, k] = earlier + _TO_POWERS[j, k] * (value - first)
        tables[table, at, _TERMS - 1] += first
    x, level, slope = 2.0 * (place - piece) - 1.0, 0.0, 0.0
    for k in range(_TERMS):
        level, slope = level * x + tables[table, at, k], slope * x + level
    return level, 2.0 * _PER_UNIT * slope
