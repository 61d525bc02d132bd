"""Finds a likelihood's sufficient statistics, and confirms them on its own log density."""

from collections.abc import Callable

import numpy as np
import pytensor.tensor.random.basic as rvs
from pymc.distributions.distribution import DiracDeltaRV
from pymc.distributions.mixture import MixtureRV, _HurdleRV
from pymc.distributions.truncated import TruncatedRV
from pytensor.tensor.basic import get_underlying_scalar_constant_value

from pmbandit.compression import Compression
from pmbandit.models.distributions import SalesRV
from pmbandit.models.graphs import Graph, parameters_of
from pmbandit.models.likelihood import Likelihood
from pmbandit.models.means import untruncated
from pmbandit.numerics import sufficient
from pmbandit.numerics.jit import Floats, Ints

_KINDS = {
    rvs.NormalRV: sufficient.NORMAL,
    SalesRV: sufficient.NORMAL,
    rvs.HalfNormalRV: sufficient.NORMAL,
    rvs.LogNormalRV: sufficient.LOG_NORMAL,
    rvs.GammaRV: sufficient.GAMMA,
    rvs.ExponentialRV: sufficient.GAMMA,
    rvs.BetaRV: sufficient.BETA,
    rvs.PoissonRV: sufficient.POISSON,
    rvs.GeometricRV: sufficient.POISSON,
    rvs.BinomialRV: sufficient.BINOMIAL,
}
_PROBED = 12  # rewards in each cell


def kind_of(rv: Graph) -> int | None:
    """The kind of a distribution's sufficient statistics, if it has any."""
    return next((kind for op, kind in _KINDS.items() if isinstance(rv.owner.op, op)), None)


def nonzero_part(reward: Graph) -> Graph:
    """The distribution inside a hurdle or a zero inflation, or else the distribution itself."""
    if not isinstance(reward.owner.op, MixtureRV | _HurdleRV):
        return reward
    _, zero, *rest = parameters_of(reward)
    if len(rest) != 1 or not isinstance(zero.owner.op, DiracDeltaRV):
        return reward
    (point,), (part,) = parameters_of(zero), rest
    if get_underlying_scalar_constant_value(point, raise_not_constant=False) != 0:
        return reward
    if isinstance(reward.owner.op, _HurdleRV) and isinstance(part.owner.op, TruncatedRV):
        return untruncated(part)  # It lacks only its zeros.
    return part


def compression_of(likelihood: Likelihood) -> Compression | None:
    """What the likelihood's kind of distribution suggests."""
    part = nonzero_part(likelihood.reward)
    kind = kind_of(part)
    if kind != sufficient.BINOMIAL:
        return None if kind is None else Compression(kind)
    trials = likelihood.known_numbers(parameters_of(part)[0])
    return None if trials is None else Compression(kind, trials)


def keeps_density(
    compress: Compression,
    arms: Ints,
    inputs: Floats,
    log_density: Callable[[Ints, Floats, Floats], Floats],
) -> bool:
    """Whether stand-ins have the log density of made-up rewards, in each of these cells.

    ``log_density`` takes arms, rewards and inputs, and gives an array of rewards by points.
    """
    trials = compress.trials_of(arms, inputs)
    cells = np.arange(len(arms)).repeat(_PROBED)
    shares = np.tile(np.linspace(0.04, 0.95, _PROBED), len(arms))
    rewards = shares if compress.kind == sufficient.BETA else 12 * shares
    if compress.kind in (sufficient.POISSON, sufficient.BINOMIAL):
        rewards = np.ceil(shares * (trials[cells] if compress.trials != () else 12))
    weights = np.ones(len(cells))
    sufficient.concentrate(cells, rewards, weights, compress.kind, trials)
    terms = log_density(arms[cells], rewards, inputs[cells]).reshape(len(arms), _PROBED, -1)
    finite = np.isfinite(terms)
    if not finite.any() or (finite.any(axis=1) != finite.all(axis=1)).any():
        return False
    terms = np.where(finite, terms, 0.0)
    error = (terms * (weights - 1).reshape(len(arms), _PROBED, 1)).sum(axis=1)
    return bool((np.abs(error) <= 1e-9 * (1 + np.abs(terms).sum(axis=1))).all())
