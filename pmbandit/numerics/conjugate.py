"""Closed-form posteriors of independent arms.

A prior is an array with one column per arm, and a posterior is three numbers (p, q, r):

===========  ==========================  ====================================================
family       prior rows                  the mean reward is
===========  ==========================  ====================================================
BERNOULLI    alpha, beta                 Beta(p, q)
POISSON      shape, rate                 Gamma(p, rate q)
EXPONENTIAL  shape, rate                 1 / Gamma(p, rate q)
GAUSSIAN     mu, kappa, variance         Normal(r, variance q)
STUDENT      mu, kappa, alpha, beta      Normal(r, variance q / Gamma(p, 1)): Student-t, 2p df
===========  ==========================  ====================================================
"""

import math

import numpy as np

from pmbandit.numerics import random, special
from pmbandit.numerics.jit import Floats, inline, kernel
from pmbandit.numerics.links import log_ndtr
from pmbandit.numerics.random import Stream
from pmbandit.numerics.tally import (
    BERNOULLI,
    COUNT,
    EXPONENTIAL,
    GAUSSIAN,
    POISSON,
    SQUARES,
    STUDENT,
    TOTAL,
)

type Posterior = tuple[float, float, float]

TINY_SHAPE = 0.1  # below it, much of a Gamma's mass can lie beyond the range of floats


@inline
def is_tied(table: Floats, arm: int) -> bool:
    """Whether all of an arm's rewards are equal, but for rounding."""
    return bool(table[SQUARES, arm] * table[COUNT, arm] <= 1e-26 * table[TOTAL, arm] ** 2)


@inline
def common_scale(family: int, table: Floats) -> float:
    """What all rewards say of the scale: their variance, or for ``EXPONENTIAL`` their mean.

    The variance is that within the arms that vary, or between the arms if none does.
    """
    if family not in (STUDENT, EXPONENTIAL):
        return 0.0
    n = total = varying = squares = 0.0
    for arm in range(table.shape[1]):
        n, total = n + table[COUNT, arm], total + table[TOTAL, arm]
        if not is_tied(table, arm):
            varying, squares = varying + table[COUNT, arm], squares + table[SQUARES, arm]
    if n == 0 or family == EXPONENTIAL:
        return total / n if n > 0 else 0.0
    if varying > 0:
        return squares / varying
    for arm in range(table.shape[1]):
        if table[COUNT, arm] > 0:
            squares += table[COUNT, arm] * (table[TOTAL, arm] / table[COUNT, arm] - total / n) ** 2
    return squares / n if squares * n > 1e-26 * total * total else 0.0


@inline
def borrowed(family: int, prior: Floats, table: Floats, arm: int, scale: float) -> float:
    """What an arm adds to its total, or for ``STUDENT`` to its squares, if nothing else would do.

    Under a prior without a scale, equal rewards never give a distribution, however many they are.
    Such an arm is taken to vary as the others do, or to have seen one ordinary amount or half an
    event. ``scale`` is the ``common_scale``.
    """
    n, total = table[COUNT, arm], table[TOTAL, arm]
    if family == STUDENT and prior[3, arm] == 0 and is_tied(table, arm):
        return float(n * scale)
    if family == EXPONENTIAL and n > 0 and total == 0 and prior[1, arm] == 0:
        return scale
    return 0.5 if family == POISSON and n > 0 and total == 0 and prior[0, arm] == 0 else 0.0


@kernel
def all_borrowed(family: int, prior: Floats, table: Floats) -> Floats:
    """``borrowed`` of every arm."""
    scale, out = common_scale(family, table), np.empty(table.shape[1])
    for arm in range(out.size):
        out[arm] = borrowed(family, prior, table, arm, scale)
    return out


@inline
def posterior(family: int, prior: Floats, table: Floats, arm: int, scale: float) -> Posterior:
    """An arm's posterior, given the ``common_scale``."""
    n, total, first, second = table[COUNT, arm], table[TOTAL, arm], prior[0, arm], prior[1, arm]
    if family == BERNOULLI:
        return first + total, second + max(n - total, 0.0), 0.0
    extra = borrowed(family, prior, table, arm, scale)
    if family == POISSON:
        return first + total + extra, second + n, 0.0
    if family == EXPONENTIAL:
        return first + n, second + total + extra, 0.0
    weight = second + n
    if weight == 0:
        return 0.0, 0.0, 0.0
    centre = (second * first + total) / weight
    if family == GAUSSIAN:
        return 1.0, prior[2, arm] / weight, centre
    gap = total / n - first if n > 0 else 0.0
    spread = table[SQUARES, arm] + gap * gap * n * second / weight + extra
    if spread < 1e-26 * n * centre * centre:  # equal rewards, but for rounding
        spread = 0.0
    shape = prior[2, arm] + 0.5 * (n if second > 0 else n - 1.0)
    return shape, (prior[3, arm] + 0.5 * spread) / weight, centre


@inline
def is_proper(post: Posterior) -> bool:
    """Whether the posterior is a distribution."""
    return post[0] > 0 and post[1] > 0


@kernel
def posteriors(family: int, prior: Floats, table: Floats) -> Floats:
    """Every arm's posterior, as three rows."""
    out, scale = np.empty((3, table.shape[1])), common_scale(family, table)
    for arm in range(table.shape[1]):
        out[0, arm], out[1, arm], out[2, arm] = posterior(family, prior, table, arm, scale)
    return out


@inline
def _in_order(log_value: float) -> float:
    """exp, bent beyond ±300 so that values past the range of floats still keep their order."""
    beyond = max(abs(log_value) - 300.0, 0.0)
    return math.exp(math.copysign(min(abs(log_value), 300.0) + math.log1p(beyond) / 16, log_value))


@inline
def _log_gamma_draw(stream: Stream, shape: float) -> float:
    return math.log(random.gamma(stream, shape + 1.0)) - random.exponential(stream) / shape


@inline
def _draw_in_logs(family: int, post: Posterior, stream: Stream) -> tuple[float, float]:
    """``draw`` for a tiny shape, as under a vague prior or after much discounting."""
    p, q, r = post
    log_size = _log_gamma_draw(stream, p)
    if family == BERNOULLI:
        odds = _in_order(log_size - _log_gamma_draw(stream, q))
        return odds / (1.0 + odds), 0.0
    log_ratio = math.log(q) - log_size
    if family in (POISSON, EXPONENTIAL):
        return _in_order(-log_ratio if family == POISSON else log_ratio), 0.0
    z = random.normal(stream)
    return r + math.copysign(_in_order(0.5 * log_ratio + math.log(abs(z))), z), _in_order(log_ratio)


@inline
def draw(family: int, post: Posterior, stream: Stream) -> tuple[float, float]:
    """A draw of the mean reward, and for ``STUDENT`` of its variance given sigma."""
    p, q, r = post
    if p < TINY_SHAPE:
        return _draw_in_logs(family, post, stream)
    if family == BERNOULLI:
        return random.beta(stream, p, q), 0.0
    if family != GAUSSIAN:
        size = random.gamma(stream, p)
        if family == POISSON:
            return size / q, 0.0
        if family == EXPONENTIAL:
            return q / size, 0.0
        q /= size
    return r + math.sqrt(q) * random.normal(stream), q


@kernel
def draws(family: int, posts: Floats, n: int, stream: Stream) -> Floats:
    """``n`` of each arm's ``draw``, in an array of shape (2, arms, n). Improper arms get NaN."""
    out = np.full((2, posts.shape[1], n), math.nan)
    for arm in range(posts.shape[1]):
        post = posts[0, arm], posts[1, arm], posts[2, arm]
        for i in range(n if is_proper(post) else 0):
            out[0, arm, i], out[1, arm, i] = draw(family, post, stream)
    return out


@kernel
def moments(family: int, post: Posterior) -> tuple[float, float]:
    """The mean and the standard deviation; infinite where the tails are too heavy for them."""
    p, q, r = post
    if family == BERNOULLI:
        return p / (p + q), math.sqrt(p * q / (p + q + 1.0)) / (p + q)
    if family == POISSON:
        return p / q, math.sqrt(p) / q
    if family == EXPONENTIAL:
        mean = q / (p - 1.0) if p > 1 else math.inf
        return mean, mean / math.sqrt(p - 2.0) if p > 2 else math.inf
    if family == GAUSSIAN:
        return r, math.sqrt(q)
    return r, math.sqrt(q / (p - 1.0)) if p > 1 else math.inf


@kernel
def tail(family: int, post: Posterior, x: float, upper: bool) -> float:
    """P(μ ≥ x) if ``upper``, else P(μ ≤ x)."""
    p, q, r = post
    if family in (BERNOULLI, POISSON, EXPONENTIAL) and x <= 0:
        return 1.0 if upper else 0.0
    if family == BERNOULLI:
        x = min(x, 1.0)
        return float(special.betainc(q, p, 1.0 - x, 0) if upper else special.betainc(p, q, x, 0))
    if family in (POISSON, EXPONENTIAL):
        y = q * x if family == POISSON else q / x
        beyond = upper == (family == POISSON)
        return float(special.gammaincc(p, y, 0) if beyond else special.gammainc(p, y, 0))
    gap = r - x if upper else x - r
    if family == GAUSSIAN:
        return math.exp(log_ndtr(gap / math.sqrt(q)))
    return float(special.stdtr(2.0 * p, gap / math.sqrt(q / p), 0))


@kernel
def quantile(family: int, post: Posterior, chance: float, upper: bool) -> float:
    """The x at which ``tail`` is ``chance``."""
    p, q, r = post
    if family == BERNOULLI:
        if upper:
            return float(special.betainccinv(p, q, chance, 0))
        return float(special.betaincinv(p, q, chance, 0))
    if family in (POISSON, EXPONENTIAL):
        beyond = upper == (family == POISSON)
        y = special.gammainccinv(p, chance, 0) if beyond else special.gammaincinv(p, chance, 0)
        return float(y / q if family == POISSON else q / y)
    if family == GAUSSIAN:
        gap = math.sqrt(q) * special.ndtri(chance, 0)
    else:
        gap = math.sqrt(q / p) * special.stdtrit(2.0 * p, chance, 0)
    return float(r - gap if upper else r + gap)


@kernel
def describe(family: int, posts: Floats, outside: float) -> Floats:
    """Rows of mean, sd, and the quantiles that leave ``outside`` below and above."""
    out = np.full((4, posts.shape[1]), math.nan)
    for arm in range(posts.shape[1]):
        post = posts[0, arm], posts[1, arm], posts[2, arm]
        if is_proper(post):
            out[0, arm], out[1, arm] = moments(family, post)
            out[2, arm] = quantile(family, post, outside, False)
            out[3, arm] = quantile(family, post, outside, True)
    return out


@kernel
def exceedance(family: int, posts: Floats, levels: Floats, sign: float) -> Floats:
    """P(sign·μ ≥ level) for each arm."""
    out = np.empty(levels.size)
    for arm in range(levels.size):
        post = posts[0, arm], posts[1, arm], posts[2, arm]
        out[arm] = tail(family, post, sign * levels[arm], sign > 0)
    return out
