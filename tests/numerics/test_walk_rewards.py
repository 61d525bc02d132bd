"""The likelihoods with a spread by arm, against SciPy's densities."""

import math

import numpy as np
import pytest
from scipy import stats

from pmbandit.numerics.walk_counts import new_counts
from pmbandit.numerics.walk_rewards import AMOUNT, COUNT, Rewards, fill_terms


def one_row(link, values):
    zeros = np.zeros(len(values), np.int64)
    sums = [np.array([x], float) for x in (values.sum(), len(values), len(values) * values.var())]
    counts = new_counts(1, zeros, values, np.ones(len(values)))
    return Rewards(link, *sums, zeros[:1], counts, np.empty((0, 0)))


def terms(rewards, eta, spread):
    pair = (spread, math.log1p(spread)) if rewards.link == COUNT else (math.log(spread), spread**-2)
    out = np.empty((3, 1))
    fill_terms(rewards, np.array([pair]), np.array([eta], float), out)
    return out[:, 0]


def log_density(link, values, eta, spread):
    mean = math.exp(eta)
    if link == AMOUNT:
        return stats.norm.logpdf(values, mean, spread).sum()
    excess = spread + math.log1p(spread) * mean
    return stats.nbinom.logpmf(values, mean / excess, 1 / (1 + excess)).sum()


@pytest.mark.parametrize("link", [AMOUNT, COUNT])
@pytest.mark.parametrize("values", [[0, 0, 1], [0, 7, 11], range(400), [3, 10, 10**3, 10**6]])
def test_levels_and_slopes(link, values):
    values, rng = np.array(values, float), np.random.default_rng(0)
    rewards, gaps = one_row(link, values), []
    for eta, spread in zip(rng.normal(2, 3, 60), rng.lognormal(0, 3, 60), strict=True):
        level, slope, _ = terms(rewards, eta, spread)
        exact = log_density(link, values, eta, spread)
        gaps.append((level - exact, abs(exact) + abs(level)))
        above, below = (log_density(link, values, eta + h, spread) for h in (1e-4, -1e-4))
        assert slope == pytest.approx((above - below) / 2e-4, rel=1e-5, abs=1e-7 * gaps[-1][1])
    gap, size = np.array(gaps).T
    assert (abs(gap - gap[size.argmin()]) < 1e-10 * (size + 1e3)).all()


@pytest.mark.parametrize("spread", [1e-12, 1e-30])
def test_counts_without_dispersion_are_poisson(spread):
    values = np.arange(40.0)
    level, slope, _ = terms(one_row(COUNT, values), 2.0, spread)
    assert level == pytest.approx(2 * values.sum() - 40 * math.exp(2), rel=1e-9)
    assert slope == pytest.approx(values.sum() - 40 * math.exp(2), rel=1e-6)
