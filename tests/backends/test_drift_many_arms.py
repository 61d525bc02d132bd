"""``Drift`` on many arms without periods, where its Cholesky factor is mostly zeros."""

import numpy as np
import pytest
from scipy import special, stats

import pmbandit as pmb
from pmbandit.backends import Drift
from pmbandit.backends.drift import chain, envelope
from pmbandit.errors import SampleCollapsed
from pmbandit.numerics import walk


def two_factors(products, order):
    """Each of two rows of an arm has the intercept, a layout, a product, its own and a slope."""
    arm = np.arange(6 * products) // 2
    layout, product = (arm % 3, arm // 3) if order == "product" else np.divmod(arm, products)
    own = 4 + products + arm
    columns = np.c_[0 * arm, 1 + layout, 4 + product, own, own + 3 * products]
    rows = np.arange(0, columns.size + 1, 5), columns.ravel(), arm, 4 + 7 * products
    places, lengths = envelope.places_and_lengths(*rows)
    return rows[0], places[columns], lengths


@pytest.mark.parametrize("order", ["product", "layout"])
def test_the_factor_grows_in_proportion_to_the_arms(order):
    few, many = (two_factors(products, order)[2].sum() for products in (100, 1000))
    assert many < 10.1 * few


@pytest.mark.parametrize("order", ["product", "layout"])
def test_the_packed_factor_gives_the_gaussian_of_dense_algebra(order):
    (starts, columns, lengths), rng = two_factors(5, order), np.random.default_rng(0)
    rows, p, values = len(columns), len(lengths), rng.normal(size=columns.shape)
    dense, zeros = np.zeros((rows, p)), np.zeros(rows)
    np.put_along_axis(dense, columns, values, axis=1)
    cell = np.array([0, rows]), np.zeros(1, np.int64), np.r_[0, lengths.cumsum()]
    design = walk.Design(starts, columns.ravel(), values.ravel(), zeros, *cell, p, 1)
    slope, weight, prior = rng.normal(size=rows), rng.gamma(2, size=rows), rng.gamma(2, size=p)
    sites, factor = walk.sites_at(design, zeros, slope, weight), walk.new_factor(design)
    level = walk.factorise(design, sites, prior, 1e-15, 1e-15, factor)
    precision = dense.T @ (weight[:, None] * dense) + np.diag(prior)
    assert level == pytest.approx(0.5 * (np.log(prior).sum() - np.linalg.slogdet(precision)[1]))
    latent = factor.pull + (standard := rng.normal(size=p + 2))
    walk.expand(design, sites, factor, latent, np.empty(rows))
    away = np.linalg.solve(np.linalg.cholesky(precision).T, standard[:p])
    np.testing.assert_allclose(latent[:p], np.linalg.solve(precision, dense.T @ slope) + away)


@pytest.mark.slow
def test_counts_of_1200_arms_agree_with_quadrature():
    """So many arms fix what they share, and each arm is then an integral in two dimensions."""
    rng, arms = np.random.default_rng(0), 1200
    counts = rng.negative_binomial(2, 2 / (2 + np.exp(rng.normal(1, 1, arms))), (4, arms))
    agent = pmb.ThompsonSampling(pmb.models.counts(arms), seed=1)
    agent.update(np.tile(agent.arms, 4), counts.ravel())
    means, _ = agent.sample()
    assert agent.diagnostics()["backend"] == "drift"
    drawn = agent.posterior(400, 1)["posterior"]
    z = np.linspace(-5, 5, 81)
    eta = float(drawn["intercept"].mean()) + z[:, None]
    dispersion = np.exp(float(drawn["log_dispersion"].mean()) + z)
    excess = dispersion + np.log1p(dispersion) * np.exp(eta)
    logs = stats.nbinom.logpmf(counts[:, :100, None, None], np.exp(eta) / excess, 1 / (1 + excess))
    weights = special.softmax(logs.sum(axis=0) - 0.5 * np.add.outer(z**2, z**2), axis=(1, 2))
    mean = (weights * eta).sum(axis=(1, 2))
    sd = np.sqrt((weights * eta**2).sum(axis=(1, 2)) - mean**2)
    standard = (np.log(means[:, :100]) - mean) / sd
    assert np.abs(standard.mean(axis=0)).max() < 4.5 / agent.diagnostics()["effective_size"] ** 0.5
    assert standard.std() == pytest.approx(1, abs=0.02)


def test_too_large_a_factor_or_sample_is_refused(monkeypatch):
    monkeypatch.setattr(envelope, "_MOST_ENTRIES", 1000)
    with pytest.raises(ValueError, match="leave out a factor"):
        two_factors(100, "product")
    with pytest.raises(ValueError, match=r"Drift\(particles="):
        pmb.ThompsonSampling(pmb.models.counts(3), Drift(10**8)).select()


def test_nuts_does_not_stand_in_on_many_arms(monkeypatch):
    def fail(*_):
        raise SampleCollapsed("it does not mix")

    monkeypatch.setattr(chain.Chain, "sample", fail)
    with pytest.raises(SampleCollapsed, match="it does not mix"):
        pmb.ThompsonSampling(pmb.models.counts(1200)).select()
