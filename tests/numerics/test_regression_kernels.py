"""The kernels of a regression on rows, against SciPy and quadrature."""

import numpy as np
import pytest
from scipy import sparse, special, stats

from pmbandit.backends.smc.regression import move_regression
from pmbandit.backends.smc.targets import standard_prior
from pmbandit.models.predictor import sparse_rows
from pmbandit.numerics import factors, regression
from pmbandit.numerics.links import LOGIT, PROBIT
from pmbandit.numerics.regression import LANES, Regression

POISSON = 2


def data_of(design, link, pulls, total, offset=0.0):
    rows = sparse_rows(sparse.csr_array(design), np.full(len(design), offset))
    return Regression(rows, link, np.asarray(pulls, float), np.asarray(total, float))


@pytest.mark.parametrize("link", [PROBIT, LOGIT, POISSON])
def test_the_log_likelihood_is_scipys_far_into_the_tails(link):
    rng = np.random.default_rng(0)
    design = rng.normal(size=(30, 7)) * (rng.random((30, 7)) < 0.7)
    pulls = rng.uniform(0.1, 5, 30)
    total, points = pulls * rng.random(30), rng.normal(size=(7, 300)) * np.geomspace(0.01, 30, 300)
    eta = design @ points + 0.3
    if link == POISSON:
        expected = total @ eta - pulls @ np.exp(eta)
    else:
        log_rate = special.log_ndtr if link == PROBIT else special.log_expit
        expected = total @ log_rate(eta) + (pulls - total) @ log_rate(-eta)
    found = regression.log_likelihood(data_of(design, link, pulls, total, 0.3), points)
    assert found == pytest.approx(expected, rel=1e-10)


def test_sparse_factors_solve_a_system_that_fills_in():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(12, 15)) * (rng.random((12, 15)) < 0.2)
    matrix, diagonal = design.T @ design, rng.uniform(0.1, 3, (15, LANES))
    pattern, right = factors.pattern_of(matrix), rng.normal(size=(15, LANES))
    assert np.count_nonzero(np.tril(matrix, -1)) + 15 < len(pattern.values) < 15 * 16 / 2
    factor, x = np.empty((len(pattern.values), LANES)), right.copy()
    factors.factorise(pattern, diagonal, factor)
    factors.solve(pattern, factor, x)
    factors.solve_transposed(pattern, factor, x)
    assert matrix @ x + diagonal * x == pytest.approx(right)


@pytest.mark.parametrize("fallback", [False, True])
def test_moves_reach_a_skewed_posterior_with_a_learned_scale(fallback, monkeypatch):
    """Two coefficients share a scale. One arm never succeeds, which gives it a long tail."""
    theta, scale = np.linspace(-14, 8, 2201), np.linspace(0.005, 5, 500)
    prior = stats.norm.pdf(theta, 0, scale[:, None])
    first, second = (
        prior * special.expit(theta) ** s * special.expit(-theta) ** f for s, f in ((0, 6), (3, 2))
    )
    weight = stats.halfnorm.pdf(scale) * first.sum(axis=1) * second.sum(axis=1)
    weight /= weight.sum()
    exact = [
        [weight @ (x @ theta**k / x.sum(axis=1)) for x in (first, second)] + [weight @ scale**k]
        for k in (1, 2)
    ]

    if fallback:
        monkeypatch.setattr("pmbandit.backends.smc.regression._sweep", lambda *_: (0.0, 0.0))
        monkeypatch.setattr("pmbandit.backends.smc.moves._WIDEST_FOR_INDEPENDENCE", 0)
    rng, n = np.random.default_rng(1), 20_000
    particles = standard_prior(np.zeros(2, np.int64), np.ones(1), n, rng)
    data = data_of(np.eye(2), LOGIT, [6, 5], [0, 3])
    for _ in range(15):
        particles = move_regression(data, np.zeros(2, np.int64), np.ones(1), particles, rng)
    for power, moments in zip((1, 2), exact, strict=True):
        values = particles**power
        assert (np.abs(values.mean(axis=1) - moments) < 4 * values.std(axis=1) / n**0.5).all()
