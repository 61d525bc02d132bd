"""A Gaussian over coefficients θ, a random walk, and a noise for each cell of arm and period.

A row has η = offset + design·θ + walk[period] + noise[cell], and its log likelihood is replaced by
a *site* hu − wu²/2 in u = η − offset. The precision is then LLᵀ, where L is cheap if the noise
(diagonal) is eliminated first, then the walk (tridiagonal), and last θ. Of each row of θ's block,
only the part from its first nonzero entry to the diagonal is kept: its *envelope*.

A *latent* vector holds θ, the walk, and the noise of the cells that have rows, in this order.
"""

import math
from typing import NamedTuple

import numpy as np

from pmbandit.numerics.jit import Floats, Ints, inline, kernel
from pmbandit.numerics.vectors import dot


class Design(NamedTuple):
    """Sparse rows, sorted by cell. Cell c has those from ``first_row[c]`` to the next cell's."""

    starts: Ints
    columns: Ints
    values: Floats
    offset: Floats
    first_row: Ints
    period: Ints
    """That of each cell."""
    envelope: Ints
    """Where each coefficient's row starts in a packed triangle, and where the last one ends."""
    coefficients: int
    periods: int


class Sites(NamedTuple):
    """Each row's w and h, and the sums of them that no scale changes."""

    weight: Floats
    shift: Floats
    cell_weight: Floats
    starts: Ints
    """With ``columns`` and ``values``, each cell's weighted mean row of the design, in order."""
    columns: Ints
    values: Floats
    within: Floats
    """The precision of θ from the differences among the rows of each cell, packed."""


class Factor(NamedTuple):
    """L. Its diagonal is held as reciprocals."""

    noise: Floats
    walk: Floats
    below: Floats
    cross: Floats
    """The block of coefficients by periods."""
    root: Floats
    """The block of the coefficients, packed."""
    pull: Floats
    """L⁻¹ times the sites' shift, so that the mean is L⁻ᵀ times this."""


@kernel
def new_factor(design: Design) -> Factor:
    """Room for a factor."""
    p, periods, cells = design.coefficients, design.periods, design.period.size
    vectors = np.empty(cells), np.empty(periods), np.empty(periods)
    root = np.empty(design.envelope[p])
    return Factor(*vectors, np.empty((p, periods)), root, np.empty(p + periods + cells))


@inline
def _add_outer(
    envelope: Ints, columns: Ints, values: Floats, first: int, end: int, weight: float, out: Floats
) -> None:
    """Add ``weight`` times the outer product of a sorted sparse vector, within the envelope."""
    for k in range(first, end):
        i, scaled = columns[k], weight * values[k]
        start, origin = envelope[i], envelope[i + 1] - 1 - i
        for m in range(k, first - 1, -1):
            if origin + columns[m] < start:
                break
            out[origin + columns[m]] += scaled * values[m]


@kernel
def sites_at(design: Design, centre: Floats, slope: Floats, curvature: Floats) -> Sites:
    """The sites that have this slope and curvature where each row's η is ``centre``."""
    starts, columns, values, offset, first_row, period, envelope, p, _ = design
    weight, shift = np.empty(centre.size), np.empty(centre.size)
    cell_weight, mean_starts = np.zeros(period.size), np.zeros(period.size + 1, np.int64)
    used, means = np.empty(columns.size, np.int64), np.empty(columns.size)
    within, sums = np.zeros(envelope[p]), np.zeros(p)
    for c in range(period.size):
        first = end = mean_starts[c]
        is_shared = first_row[c + 1] > first_row[c] + 1
        for r in range(first_row[c], first_row[c + 1]):
            weight[r] = max(curvature[r], 1e-100)
            shift[r] = slope[r] + weight[r] * (centre[r] - offset[r])
            cell_weight[c] += weight[r]
            for k in range(starts[r], starts[r + 1]):
                i = columns[k]
                sums[i] += weight[r] * values[k]
                for m in range(starts[r], starts[r + 1] if is_shared else 0):
                    if columns[m] <= i:
                        place = envelope[i + 1] - 1 - i + columns[m]
                        within[place] += weight[r] * values[k] * values[m]
        for i in range(p):
            if sums[i]:
                used[end], means[end], sums[i] = i, sums[i] / cell_weight[c], 0.0
                end += 1
        if is_shared:
            _add_outer(envelope, used, means, first, end, -cell_weight[c], within)
        mean_starts[c + 1] = end
    return Sites(weight, shift, cell_weight, mean_starts, used, means, within)


@inline
def _times(product: float, log: float, factor: float) -> tuple[float, float]:
    """A long product as a number and a logarithm, which spares most calls of ``log``."""
    product *= factor
    return (product, log) if 1e-100 < product < 1e100 else (1.0, log + math.log(product))


@kernel
def factorise(
    design: Design, sites: Sites, precision: Floats, step_sd: float, noise_sd: float, out: Factor
) -> float:
    """Fill ``out``, and return the log of det(prior precision)^½ / det L.

    ``precision`` is that of each coefficient's prior. A flat one, with 0, adds nothing.
    """
    p, periods, period, envelope = (
        design.coefficients,
        design.periods,
        design.period,
        design.envelope,
    )
    noise, walk, below, cross, root, pull = out
    starts, columns, values = sites.starts, sites.columns, sites.values
    product, log, tie = 1.0, 0.0, 1.0 / (step_sd * step_sd)
    walk[:], cross[:] = 0.0, 0.0
    for i in range(root.size):
        root[i] = sites.within[i]
    for c in range(period.size):
        damping = 1.0 / (1.0 + noise_sd * noise_sd * sites.cell_weight[c])
        noise[c], weight = noise_sd * math.sqrt(damping), sites.cell_weight[c] * damping
        product, log = _times(product, log, damping)
        walk[period[c]] += weight
        for k in range(starts[c], starts[c + 1]):
            cross[columns[k], period[c]] += weight * values[k]
        _add_outer(envelope, columns, values, starts[c], starts[c + 1], weight, root)
    carried = tie  # The precision that a period has from the earlier ones.
    for t in range(periods):
        own = walk[t] + carried
        pivot = own + tie if t + 1 < periods else own
        carried, walk[t] = own * tie / pivot, 1.0 / math.sqrt(pivot)
        below[t] = -tie * walk[t - 1] if t else 0.0
        product, log = _times(product, log, tie / pivot)
        for j in range(p):
            value = (cross[j, t] - below[t] * cross[j, max(t - 1, 0)]) * walk[t]
            cross[j, t] = value if abs(value) > 1e-100 else 0.0  # Subnormal numbers are slow.
    for i in range(p):
        for at in range(envelope[i], envelope[i + 1]):
            j = i + 1 + at - envelope[i + 1]
            diagonal = envelope[j + 1] - 1
            both, rest = min(at - envelope[i], diagonal - envelope[j]), root[at]
            rest -= dot(cross[i], cross[j]) if periods > 1 else cross[i, 0] * cross[j, 0]
            if both:
                rest -= dot(root[at - both : at], root[diagonal - both : diagonal])
            if j < i:
                root[at] = rest * root[diagonal]
            else:  # Any L is a valid change of variables, so one that rounding spoilt is mended.
                pivot = max(rest, 1e-15 * root[at]) + precision[i]
                root[at] = 1.0 / math.sqrt(pivot)
                product, log = _times(product, log, (precision[i] or 1.0) / pivot)
    pull[:p] = 0.0
    whiten(design, sites, out, sites.shift, pull)
    return 0.5 * (log + math.log(product))


@kernel
def whiten(design: Design, sites: Sites, factor: Factor, by_row: Floats, out: Floats) -> None:
    """Fill ``out`` with L⁻¹(Aᵀ·``by_row`` + b), where A maps a latent vector to the rows' η.

    b is what ``out`` holds in the places of θ, and 0 in the others.
    """
    starts, columns, values, _, first_row, period, envelope, p, periods = design
    noise, walk, below, cross, root, _ = factor
    weight = sites.weight
    out[p : p + periods] = 0.0
    for c in range(period.size):
        total = 0.0
        for r in range(first_row[c], first_row[c + 1]):
            total += by_row[r]
        out[p + periods + c] = total * noise[c]
        for r in range(first_row[c], first_row[c + 1]):
            rest = by_row[r] - weight[r] * total * noise[c] * noise[c]
            out[p + period[c]] += rest
            for k in range(starts[r], starts[r + 1]):
                out[columns[k]] += rest * values[k]
    last = 0.0
    for t in range(periods):
        last = out[p + t] = (out[p + t] - below[t] * last) * walk[t]
    for j in range(p):
        start, diagonal = envelope[j], envelope[j + 1] - 1
        known = dot(cross[j], out[p : p + periods])
        known += dot(root[start:diagonal], out[j + start - diagonal : j])
        out[j] = (out[j] - known) * root[diagonal]


@kernel
def expand(design: Design, sites: Sites, factor: Factor, latent: Floats, eta: Floats) -> None:
    """Multiply ``latent`` by L⁻ᵀ in place, and fill ``eta`` with the rows' η there."""
    starts, columns, values, offset, first_row, period, envelope, p, periods = design
    noise, walk, below, cross, root, _ = factor
    weight, levels = sites.weight, latent[p : p + periods]
    for j in range(p - 1, -1, -1):
        start, diagonal = envelope[j], envelope[j + 1] - 1
        value = latent[j] = latent[j] * root[diagonal]
        row, earlier = root[start:diagonal], latent[j + start - diagonal : j]
        for i in range(row.size):
            earlier[i] -= row[i] * value
        for t in range(periods):
            levels[t] -= cross[j, t] * value
    later = 0.0
    for t in range(periods - 1, -1, -1):
        levels[t] = (levels[t] - later) * walk[t]
        later = below[t] * levels[t]
    for c in range(period.size):
        explained = 0.0
        for r in range(first_row[c], first_row[c + 1]):
            value = levels[period[c]]
            for k in range(starts[r], starts[r + 1]):
                value += values[k] * latent[columns[k]]
            eta[r] = value + offset[r]
            explained += weight[r] * value
        value = noise[c] * (latent[p + periods + c] - noise[c] * explained)
        latent[p + periods + c] = value
        for r in range(first_row[c], first_row[c + 1]):
            eta[r] += value
