"""Stand-ins keep sufficient statistics, by sums in extended precision."""

import numpy as np
import pytest
from scipy.special import gammaln

from pmbandit.compression import Compression
from pmbandit.numerics import sufficient
from pmbandit.rows import RowTable

RNG, N = np.random.default_rng(0), 3000
STATISTICS = {
    sufficient.NORMAL: lambda y, centre: (y - centre, (y - centre) ** 2),
    sufficient.LOG_NORMAL: lambda y, centre: (np.log(y), np.log(y / centre) ** 2),
    sufficient.GAMMA: lambda y, centre: (y, np.log(y)),
    sufficient.BETA: lambda y, centre: (np.log(y), np.log1p(-y)),
    sufficient.POISSON: lambda y, centre: (y, gammaln(y.astype(float) + 1)),
}
DATA = {
    "far from 0": (sufficient.NORMAL, RNG.normal(1e12, 1, N)),
    "an early outlier": (sufficient.NORMAL, np.r_[-1e12, RNG.normal(size=N - 1)]),
    "tiny amounts": (sufficient.LOG_NORMAL, 1e-9 * RNG.lognormal(0, 1, N)),
    "huge amounts": (sufficient.LOG_NORMAL, 1e12 * RNG.lognormal(0, 3, N)),
    "equal amounts": (sufficient.LOG_NORMAL, np.full(N, 9.99)),
    "neighbouring floats": (sufficient.GAMMA, 1e12 + RNG.integers(40, size=N) / 8192),
    "nearly equal": (sufficient.GAMMA, RNG.normal(1000, 1e-6, N)),
    "small shape": (sufficient.GAMMA, RNG.gamma(0.05, 1, N)),
    "both scales": (sufficient.GAMMA, np.r_[1e12, 1e-9 * RNG.gamma(2, 1, N - 1)]),
    "at both ends": (sufficient.BETA, RNG.beta(0.05, 0.05, N).clip(max=1 - 2**-53)),
    "all near 0": (sufficient.BETA, 1e-20 * RNG.gamma(2, 1, N)),
    "large counts": (sufficient.POISSON, RNG.poisson(1e9, N).astype(float)),
}


def table_of(kind, rewards, fade):
    table = RowTable.of(
        np.empty(0, int), np.empty((0, 0)), np.empty((4, 0)), True, compress=Compression(kind)
    )
    for part in rewards.reshape(-1, 100):
        table = table.added(np.zeros(100, int), np.empty((100, 0)), part[None], fade)
    return table.snapshot()


@pytest.mark.parametrize("fade", [1.0, 0.9, 0.1])
@pytest.mark.parametrize("name", DATA)
def test_three_rewards_have_the_statistics_of_all(name, fade):
    kind, rewards = DATA[name]
    weights, total, _, rows = table_of(kind, rewards, fade)
    assert len(weights) <= 3
    assert (weights > 0).all()
    assert np.isin(rows.rewards, rewards).all()
    wanted = np.longdouble(fade) ** np.arange(N // 100)[::-1].repeat(100)
    assert weights.sum() == pytest.approx(float(wanted.sum()), rel=1e-12)
    assert total.sum() == pytest.approx(float(wanted @ rewards), rel=1e-10, abs=0)
    ours, theirs = (
        STATISTICS[kind](x.astype(np.longdouble), np.median(rewards))
        for x in (rows.rewards, rewards)
    )
    for got, each in zip(ours, theirs, strict=True):
        assert abs(weights @ got - wanted @ each) <= 1e-11 * (wanted @ np.abs(each))


def test_zeros_keep_their_count():
    rewards = np.random.default_rng(1).lognormal(size=N) * (np.arange(N) % 50 == 0)
    weights, _, _, rows = table_of(sufficient.LOG_NORMAL, rewards, 1.0)
    assert weights[rows.rewards == 0].tolist() == [N - N // 50]
    assert rows.stand_ins
