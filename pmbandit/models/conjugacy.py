"""Recognises independent arms with a conjugate prior."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor.random import basic as rvs
from scipy import special

from pmbandit.history import Statistics
from pmbandit.models.graphs import (
    RATIONAL,
    Graph,
    depends_on,
    interpreted,
    is_polynomial,
    parameters_of,
)
from pmbandit.models.likelihood import Likelihood
from pmbandit.models.predictor import NotRecognised
from pmbandit.models.prior import Prior
from pmbandit.numerics import conjugate, tally
from pmbandit.numerics.jit import Floats, Ints, Mask
from pmbandit.numerics.random import new_streams

_KINDS = ("rate", "real", "positive", "inverse")
# By op: its usual transform, and from its parameters the kind of prior with its two numbers.
_PRIORS: dict[type, tuple[str | None, Callable[..., tuple[str, Any, Any]]]] = {
    rvs.BetaRV: ("logodds", lambda a, b: ("rate", a, b)),
    rvs.UniformRV: ("interval", lambda low, high: ("rate", 1, 1)),
    rvs.GammaRV: ("log", lambda shape, scale: ("positive", shape, 1 / scale)),
    rvs.ExponentialRV: ("log", lambda scale: ("positive", 1, 1 / scale)),
    rvs.InvGammaRV: ("log", lambda shape, scale: ("inverse", shape, scale)),
    pm.HalfFlat: ("log", lambda: ("positive", 1, 0)),
    rvs.NormalRV: (None, lambda mu, sigma: ("real", mu, sigma)),
    pm.Flat: (None, lambda: ("real", 0, np.inf)),
}


class ConjugateArms:
    """The ``family`` and the ``prior`` of ``numerics.conjugate``, read from a model.

    Each arm's mean, and its sigma if that is unknown, is a power of one parameter of its own.
    """

    def __init__(self, prior: Prior, likelihood: Likelihood) -> None:
        self.family, self._size = likelihood.family.code, prior.layout.size
        if self.family == tally.OTHER or likelihood.link is not None:
            raise NotRecognised("its likelihood has no conjugate prior")
        if prior.model.observed_RVs:
            raise NotRecognised(
                f"it has the observed variable {prior.model.observed_RVs[0].name!r}"
            )
        mean, *noise = likelihood.parameters
        positive = self.family in (tally.POISSON, tally.EXPONENTIAL)
        self._mean = own_parameter(prior, mean, (1, -1) if positive else (1,))
        used = [self._mean[0]]
        if self.family == tally.STUDENT:
            self._sigma = own_parameter(prior, noise[0], (1, 0.5, -0.5), ("Abs", "Sign"))
            used.append(self._sigma[0])
        if not np.array_equal(np.sort(np.concatenate(used)), np.arange(self._size)):
            raise NotRecognised("its parameters are not one per arm")

        kinds, first, second = _read_variables(prior, prior.variables)
        law = _potentials(prior, kinds)
        at, power = self._mean
        x = prior.probes[:, at]
        if self.family == tally.BERNOULLI:
            _require(kinds[at], "rate", "Beta")
            rows = [first[0, at], second[0, at]]
            log_density = (rows[0] - 1) * np.log(x) + (rows[1] - 1) * np.log1p(-x)
        elif positive:
            power = power if self.family == tally.POISSON else -power
            *rows, log_density = _gamma(prior, kinds, first, second, law, at, power)
        else:
            _require(kinds[at], "real", "Normal")
            variance = prior.at_probes(noise[0]) ** 2
            rows = [first[0, at], variance[0] / second[0, at] ** 2]
            if not np.allclose(variance / second[:, at] ** 2, rows[1], rtol=1e-12, atol=0):
                raise NotRecognised("the prior sd of its means is not a fixed multiple of sigma")
            log_density = -0.5 * rows[1] * (x - rows[0]) ** 2 / variance
            log_density -= 0.5 * np.log(variance) * (rows[1] > 0)
            if self.family == tally.GAUSSIAN:
                rows.append(variance[0])
            else:
                at, power = self._sigma
                *gamma, of_precision = _gamma(prior, kinds, first, second, law, at, -2 * power)
                rows, log_density = [*rows, *gamma], log_density + of_precision
        if not prior.agrees(log_density.sum(axis=1)):
            raise NotRecognised("its prior is not conjugate")
        self.prior: Floats = np.array(rows, dtype=np.float64, order="C")

    def posteriors(self, statistics: Statistics) -> Floats:
        """Each arm's (p, q, r)."""
        return conjugate.posteriors(self.family, self.prior, np.array(statistics[:3]))

    def completed(self, statistics: Statistics) -> Statistics:
        """The statistics with what arms of equal rewards borrow; see ``conjugate.borrowed``."""
        extra = conjugate.all_borrowed(self.family, self.prior, np.array(statistics[:3]))
        if self.family == tally.STUDENT:
            return statistics._replace(squares=statistics.squares + extra)
        return statistics._replace(total=statistics.total + extra)

    def improper(self, statistics: Statistics) -> Mask:
        """The arms whose posterior is not yet a distribution."""
        return np.asarray((self.posteriors(statistics)[:2] <= 0).any(axis=0))

    def draw(self, statistics: Statistics, n: int, rng: np.random.Generator) -> Floats:
        """Independent draws of the parameters, one per row."""
        posteriors = self.posteriors(statistics)
        means, variances = conjugate.draws(self.family, posteriors, n, new_streams(rng))
        points = np.empty((self._size, n))
        at, power = self._mean
        points[at] = means if power == 1 else 1 / means
        if self.family == tally.STUDENT:
            at, power = self._sigma
            weight = self.prior[1] + statistics.pulls
            points[at] = (variances * weight[:, None]) ** (0.5 / power)
        return points.T

    def log_evidence(self, statistics: Statistics) -> float:
        """The log probability of the rewards, under a proper prior."""
        n = statistics.pulls
        (p, q, centre), (p0, q0, _) = map(self.posteriors, (statistics, Statistics.empty(len(n))))
        if self.family == tally.BERNOULLI:
            return float((special.betaln(p, q) - special.betaln(p0, q0)).sum())
        value = np.zeros(len(n))
        if self.family in (tally.GAUSSIAN, tally.STUDENT):
            mu, kappa = self.prior[:2]
            value = 0.5 * (np.log(kappa / (kappa + n)) - n * np.log(2 * np.pi))
            q, q0 = q * (kappa + n), q0 * kappa
            if self.family == tally.GAUSSIAN:
                shift = (centre - mu) ** 2 * kappa * (kappa + n) / np.maximum(n, 1)
                return float(
                    (value - 0.5 * (n * np.log(q) + (statistics.squares + shift) / q)).sum()
                )
        value += special.gammaln(p) - special.gammaln(p0) + p0 * np.log(q0) - p * np.log(q)
        return float(value.sum())


def _require(kinds: Ints, kind: str, name: str) -> None:
    if (kinds != _KINDS.index(kind)).any():
        raise NotRecognised(f"its prior is not {name} for every arm")


def own_parameter(
    prior: Prior, graph: Graph, powers: tuple[float, ...], also: tuple[str, ...] = ()
) -> tuple[Ints, float]:
    """The positions j and the power k such that the graph's value for each arm is parameterⱼ^k."""
    if is_polynomial(graph, prior.variables, RATIONAL.union(also)):
        values, order = prior.at_probes(graph), np.argsort(prior.probes[0])
        known = prior.probes[0, order]
        for power in powers:
            with np.errstate(all="ignore"):
                wanted = values ** (1 / power)
            at = order[np.searchsorted(0.5 * (known[1:] + known[:-1]), wanted[0])]
            if np.allclose(wanted, prior.probes[:, at], rtol=1e-10, atol=0):
                return at, power
    raise NotRecognised("its arms do not each have a parameter of their own")


def gamma_prior(prior: Prior, rv: Graph, power: float) -> tuple[Floats, Floats, Floats]:
    """``_gamma`` for one variable, which is the only one that the potentials may hold."""
    kinds, first, second = _read_variables(prior, [rv])
    at = np.r_[prior.layout.slices[prior.variables.index(rv)]]
    return _gamma(prior, kinds, first, second, _potentials(prior, kinds), at, power)


def gamma_rates(prior: Prior, graph: Graph) -> tuple[Ints, float, Floats]:
    """For a graph of rates by arm, each a power of a parameter of its own that has a Gamma prior.

    Returns the parameters' positions, the power, and the rows of the prior's shapes and rates.
    """
    at, power = own_parameter(prior, graph, (1, -1))
    if not np.array_equal(np.sort(at), np.arange(prior.layout.size)):
        raise NotRecognised("its parameters are not one per arm")
    kinds, first, second = _read_variables(prior, prior.variables)
    *rows, log_density = _gamma(prior, kinds, first, second, _potentials(prior, kinds), at, power)
    if not prior.agrees(log_density.sum(axis=1)):
        raise NotRecognised("its prior is not conjugate")
    return at, power, np.array(rows)


def _read_variables(prior: Prior, wanted: list[Graph]) -> tuple[Ints, Floats, Floats]:
    """For each wanted parameter, its kind of prior and that prior's two numbers at each probe."""
    kinds = np.full(prior.layout.size, _KINDS.index("real"))
    numbers = np.empty((2, *prior.probes.shape))
    for rv, where, shape in zip(
        prior.variables, prior.layout.slices, prior.layout.shapes, strict=True
    ):
        if rv not in wanted:
            continue
        op = next((kind for kind in _PRIORS if isinstance(rv.owner.op, kind)), None)
        transform = prior.model.rvs_to_transforms[rv]
        if op is None:
            raise NotRecognised(f"{rv.name!r} has a {rv.owner.op.name} prior")
        name = getattr(transform, "name", None)
        if name != _PRIORS[op][0]:
            raise NotRecognised(f"{rv.name!r} has the transform {name!r}")
        given = parameters_of(rv)
        fixed = given[:1] if op is rvs.NormalRV else given
        if any(depends_on(x, prior.variables) for x in fixed) or not all(
            is_polynomial(x, prior.variables, RATIONAL | {"Abs", "Sign"}) for x in given
        ):
            raise NotRecognised(f"{rv.name!r} has a hyperprior")
        values = [
            prior.at_probes(pt.broadcast_to(x, shape)).reshape(len(prior.probes), -1) for x in given
        ]
        if op is rvs.UniformRV and ((values[0] != 0).any() or (values[1] != 1).any()):
            raise NotRecognised(f"{rv.name!r} is truncated")
        kind, first, second = _PRIORS[op][1](*(value.astype(float) for value in values))
        kinds[where], numbers[0, :, where], numbers[1, :, where] = _KINDS.index(kind), first, second
    return kinds, numbers[0], numbers[1]


def _gamma(
    prior: Prior, kinds: Ints, first: Floats, second: Floats, law: Floats, at: Ints, power: float
) -> tuple[Floats, Floats, Floats]:
    """The shape and rate of the Gamma prior on parameter^power, and its log density at the probes.

    Priors and potentials add up to a·log x − b·x − c/x.
    """
    inverse = kinds[at] == _KINDS.index("inverse")
    _require(kinds[at][~inverse], "positive", "Gamma")
    shape, rate = first[0, at], second[0, at]
    a, b, c = law[:, at]
    a += np.where(inverse, -shape - 1, shape - 1)
    b, c = b + rate * ~inverse, c + rate * inverse
    rate, stray = {1.0: (b, c), -1.0: (c, b)}.get(power, (0 * b, np.abs(b) + np.abs(c)))
    if stray.any() or (rate < 0).any():
        raise NotRecognised("its prior is not Gamma for every arm")
    x = prior.probes[:, at]
    return (a + 1) / power, rate, a * np.log(x) - rate * x**power


def _potentials(prior: Prior, kinds: Ints) -> Floats:
    """The a, b and c of the potentials in each positive parameter. They may hold nothing else."""
    potentials, size = prior.model.potentials, prior.layout.size
    if not potentials:
        return np.zeros((3, size))
    refusal = NotRecognised(f"the Potential {potentials[0].name!r} is not conjugate")
    total = pt.add(*(potential.sum() for potential in potentials))
    if not is_polynomial(total, prior.variables, RATIONAL | {"Log"}):
        raise refusal
    matrix, (batch,) = prior.layout.vectorize([total])
    slopes_at = interpreted([matrix], pt.grad(batch.sum(), matrix, disconnected_inputs="ignore"))
    x = np.array([0.5, 1.0, 2.0])
    slopes = np.where(kinds >= _KINDS.index("positive"), slopes_at(np.outer(x, np.ones(size))), 0)
    found = np.linalg.solve(np.column_stack([1 / x, -np.ones(3), x**-2]), slopes)
    # Rounding must not turn an improper prior into a proper one.
    halves = np.rint(2 * found) / 2
    law = np.where(np.abs(found - halves) <= 1e-13 * np.abs(slopes).max(axis=0), halves, found)
    # A term that is nothing near 1 may decide everything at the scale of the user's units.
    units = np.geomspace(1e-12, 1e12, len(prior.probes))[:, None]
    spots = prior.probes * np.where(kinds == _KINDS.index("rate"), 1, units)
    terms = np.array([law[0] / spots, -law[1] * np.ones_like(spots), law[2] / spots**2])
    if not (np.abs(slopes_at(spots) - terms.sum(axis=0)) <= 1e-6 * np.abs(terms).sum(axis=0)).all():
        raise refusal
    return law
