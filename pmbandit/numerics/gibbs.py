"""Albert and Chib's Gibbs sampler for a probit regression, plain or with parameter expansion.

The chain runs along the principal axes of the design, where the coefficients are independent given
the latent normals. Of those only each row's sum and the sum of all squares are kept.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pmbandit.numerics.ep import approximate, shift
from pmbandit.numerics.jit import Floats, inline, kernel
from pmbandit.numerics.links import PROBIT, binomial_terms
from pmbandit.numerics.random import (
    Stream,
    exponential,
    gamma,
    normal,
    normal_above,
    standard_normal,
)
from pmbandit.numerics.rows import ProbitRows
from pmbandit.numerics.threads import parallel_map
from pmbandit.numerics.vectors import dot

_WORK_PER_CALL = 3e7  # latent draws between two chances for Ctrl-C
_PROPOSALS, _FREEDOM = 16, 8


@inline
def _sums_above(stream: Stream, low: float, count: int) -> tuple[float, float]:
    """Σx and Σx² of ``count`` draws of N(0, 1) above ``low``."""
    first = second = 0.0
    if low < 0.0:  # a rejected draw adds zero, which costs less than a mispredicted branch
        while count > 0:
            x = normal(stream)
            kept = int(x > low)
            x *= kept
            first, second, count = first + x, second + x * x, count - kept
    else:
        for _ in range(count):
            x = normal_above(stream, low)
            first, second = first + x, second + x * x
    return first, second


@inline
def latent_sums(stream: Stream, eta: float, successes: int, failures: int) -> tuple[float, float]:
    """Σx and Σx² of a row's latent noise: above −η for a success, below for a failure.

    A normal draw that fails as the one is a draw of the other, so none is rejected until one kind
    is complete. Where η fits the data, both are complete at about the same time.
    """
    first = second = 0.0
    while successes > 0 and failures > 0:
        x = normal(stream)
        above = int(x > -eta)
        first, second = first + x, second + x * x
        successes, failures = successes - above, failures - 1 + above
    sign = 1.0 if successes > 0 else -1.0
    rest, rest_squared = _sums_above(stream, -sign * eta, successes + failures)
    return first + sign * rest, second + rest_squared


@kernel
def expansion(stream: Stream, n: float, a: float, b: float) -> float:
    """A draw of g > 0 with density ∝ g^(n−1) exp(−a·g²/2 + b·g).

    The flatter of the two concave terms is replaced by its tangent near the mode, which leaves a
    normal or a gamma envelope that accepts at least about 0.7.
    """
    root = math.sqrt(b * b + 4.0 * a * n)
    if not (a > 0 and root < math.inf):
        return 1.0
    if b > 0:
        touch = (b + root) / (2.0 * a)
        while True:
            g = (b + (n - 1.0) / touch) / a + normal(stream) / math.sqrt(a)
            excess = g / touch - 1.0
            if g > 0 and (n - 1.0) * (excess - math.log1p(excess)) < exponential(stream):
                return g
    touch = 2.0 * n / (root - b)
    while True:
        g = gamma(stream, n) * touch / n
        if 0.5 * a * (g - touch) ** 2 < exponential(stream):
            return g


@kernel
def _sweeps(
    stream: Stream,
    columns: Floats,
    variance: Floats,
    offset: Floats,
    successes: Floats,
    failures: Floats,
    expand: bool,
    w: Floats,
    out: Floats,
) -> None:
    """Move ``w`` by one sweep for each row of ``out``, and record it there.

    ``columns`` is Xᵀ, with Ω = (I + XᵀNX)⁻¹ = diag(``variance``). The latents are z = Xw + y with
    y = offset + noise. With d = Xᵀy − w and v = XᵀN·offset, z is scaled by a g with
    A = |y|² + |w|² − dᵀΩd and B = yᵀoffset − vᵀΩd, and then w ~ N(g·(w + Ωd) − Ωv, Ω). Written in
    y, not z, nothing cancels when separated data push Xw far out.
    """
    size, count = columns.shape
    eta, sums, d, v = np.empty(count), np.empty(count), np.empty(size), np.empty(size)
    n, sd = 0.0, np.sqrt(variance)
    for a in range(count):
        n += successes[a] + failures[a]
        sums[a] = (successes[a] + failures[a]) * offset[a]
    for j in range(size):
        v[j] = dot(columns[j], sums)
    for sweep in range(len(out)):
        for a in range(count):
            eta[a] = offset[a]
        for j in range(size):
            coefficient = w[j]
            for a in range(count):
                eta[a] += columns[j, a] * coefficient
        quadratic = linear = 0.0
        for a in range(count):
            first, second = latent_sums(stream, eta[a], int(successes[a]), int(failures[a]))
            sums[a] = first + (successes[a] + failures[a]) * offset[a]
            quadratic += second + offset[a] * (first + sums[a])
            linear += offset[a] * sums[a]
        for j in range(size):
            d[j] = dot(columns[j], sums) - w[j]
            quadratic += w[j] * w[j] - variance[j] * d[j] * d[j]
            linear -= variance[j] * v[j] * d[j]
        g = expansion(stream, n, quadratic, linear) if expand else 1.0
        for j in range(size):
            w[j] = g * (w[j] + variance[j] * d[j]) - variance[j] * v[j] + sd[j] * normal(stream)
            out[sweep, j] = w[j]


class Sampler(NamedTuple):
    """The sampler for one data set, factored once."""

    rows: ProbitRows
    axes: Floats
    columns: Floats
    variance: Floats

    @classmethod
    def of(cls, rows: ProbitRows) -> "Sampler":
        """Find the principal axes. The counts must be whole."""
        scaled = rows.design * np.sqrt(rows.successes + rows.failures)[:, None]
        gram = scaled.T @ scaled
        if gram.max(initial=0.0) < 1e9:
            information, vectors = np.linalg.eigh(gram)
            axes = vectors.T
        else:  # the product has rounded the small directions away
            _, singular, axes = np.linalg.svd(scaled, full_matrices=False)
            information = singular**2
        return cls(rows, axes, axes @ rows.design.T, 1.0 / (1.0 + information))

    def run(self, streams: Stream, starts: Floats, sweeps: int, expand: bool) -> Floats:
        """One chain from each start, on a stream each: shape (chain, sweep, coordinate)."""
        rows, w = self.rows, starts @ self.axes.T
        out = np.empty((len(w), sweeps, w.shape[1]))
        work = rows.successes.sum() + rows.failures.sum() + self.columns.size / 8
        per_call = max(1, int(_WORK_PER_CALL / (work + 1)))
        # Copies, because threads that wrote into one cache line would stall each other.
        own = [(np.full(16, streams[c])[:1], np.pad(w[c], 8)[8:-8]) for c in range(len(w))]

        def advance(piece: tuple[int, int]) -> None:
            chain, first = piece
            self._sweep(*own[chain], expand, out[chain, first : first + per_call])

        for first in range(0, sweeps if out.size else 0, per_call):
            parallel_map(advance, [(chain, first) for chain in range(len(w))])
        streams[:] = [stream[0] for stream, _ in own]
        return out @ self.axes

    def step(self, stream: Stream, start: Floats, expand: bool) -> Floats:
        """One sweep of one chain, without the set-up of ``run``."""
        w = self.axes @ start
        self._sweep(stream, w, expand, np.empty((1, len(w))))
        return w @ self.axes

    def _sweep(self, stream: Stream, w: Floats, expand: bool, out: Floats) -> None:
        data = self.rows.offset, self.rows.successes, self.rows.failures
        _sweeps(stream, self.columns, self.variance, *data, expand, w, out)


@kernel
def _metropolis(
    stream: Stream, log_weights: Floats, eta: Floats, successes: Floats, failures: Floats
) -> int:
    """Where an independence chain ends that starts at candidate 0 and is offered each other."""
    at, held = 0, -math.inf
    for i in range(len(eta)):
        weight = log_weights[i]
        for a in range(successes.size):
            weight += binomial_terms(PROBIT, eta[i, a], successes[a], failures[a])[0]
        if weight + exponential(stream) > held:
            at, held = i, weight
    return at


def settle(stream: Stream, rows: ProbitRows, lasts: Sequence[Floats | None]) -> Floats:
    """Starts in the bulk of the posterior, each by a few Metropolis steps from a last point.

    A sweep moves by about 1/√n, so no fixed burn-in brings a chain in from afar after a large
    batch. The proposals are Student-t around a rough EP fit. The steps leave the posterior
    invariant, and separate starts lie as far apart as posterior draws, which is what R-hat needs.
    """
    mean, root, *_ = approximate(rows, tolerance=0.05, most_passes=100)
    starts = np.empty((len(lasts), len(mean)))
    for chain, last in enumerate(lasts):
        noise = standard_normal(stream, _PROPOSALS + 1, len(mean))
        noise /= np.sqrt(np.mean(standard_normal(stream, len(noise), _FREEDOM) ** 2, 1))[:, None]
        if last is not None:
            away = last - mean
            noise[0] = np.linalg.solve(root.T, away) if root.ndim == 2 else away / root
        candidates = shift(mean, root, noise)
        log_proposal = -0.5 * (_FREEDOM + len(mean)) * np.log1p(np.sum(noise**2, 1) / _FREEDOM)
        log_weights = -0.5 * np.sum(candidates**2, axis=1) - log_proposal
        eta = rows.offset + candidates @ rows.design.T
        at = _metropolis(stream, log_weights, eta, rows.successes, rows.failures)
        starts[chain] = candidates[at]
    return starts
