import numpy as np
import pytest
from dense_tilting import DenseTilting, probit_draws
from scipy import integrate, special, stats

import pmbandit as pmb
from pmbandit.backends.sun import tilting
from pmbandit.numerics.truncated import moments_between

INF = np.inf
ERROR = 0.0025  # the stated standard error of a log probability


def same_distribution(a, b):
    """Each coordinate and their sum pass a Kolmogorov-Smirnov test."""
    a, b = (np.column_stack([x, x.sum(axis=1)]) for x in (a, b))
    return stats.ks_2samp(a, b).pvalue.min() > 1e-3 / a.shape[1]


def random_cov(size, rng):
    factor = rng.normal(size=(size, size))
    return factor @ factor.T / size + 0.2 * np.eye(size)


@pytest.mark.parametrize(
    ("low", "high"),
    [(-1, 2), (0.5, INF), (-INF, -30), (40, 40.1), (3, 3.001), (-201, -200), (500, INF), (-9, 9)],
)
def test_interval_moments_match_quadrature(low, high):
    near = np.clip(0, low, high)
    reach = 40 / max(abs(near), 3)
    ends = max(low - near, -reach), min(high - near, reach)
    mass, first, second = (
        integrate.quad(lambda t, k=k: t**k * np.exp(-t * (near + t / 2)), *ends, epsabs=1e-13)[0]
        for k in range(3)
    )
    log_mass, mean, variance = moments_between(float(low), float(high))
    assert log_mass == pytest.approx(np.log(mass) + stats.norm.logpdf(near), abs=1e-8)
    assert mean == pytest.approx(near + first / mass, abs=1e-8)
    assert variance == pytest.approx(second / mass - (first / mass) ** 2, rel=1e-3)


@pytest.mark.parametrize("size", [2, 10, 100])
def test_orthant_with_correlation_one_half(size):
    box = pmb.TruncatedMultivariateNormal(0, (np.eye(size) + 1) / 2, lower=0)
    assert box.log_probability() == pytest.approx(-np.log(size + 1), abs=4 * ERROR)


def test_independent_coordinates_far_in_the_tails():
    mean, sd = np.array([1.0, -2, 0, 3]), np.array([1, 2, 0.1, 5])
    lower, upper = np.array([41, -INF, 0.3, -INF]), np.array([INF, -100, 0.3001, INF])
    box = pmb.TruncatedMultivariateNormal(mean, np.diag(sd**2), lower, upper)
    exact = stats.truncnorm((lower - mean) / sd, (upper - mean) / sd, mean, sd)
    draws = box.rvs(5000, random_state=1)
    assert stats.kstest(exact.cdf(draws), "uniform").pvalue.min() > 1e-3
    assert box.logpdf(draws[:5]) == pytest.approx(exact.logpdf(draws[:5]).sum(axis=1))
    assert box.pdf(mean) == 0


def test_a_box_against_plain_rejection():
    rng = np.random.default_rng(2)
    mean, cov = np.array([0.5, -1, 0, 2]), random_cov(4, rng)
    lower, upper = np.array([0, -INF, -0.5, -INF]), np.array([INF, -1, 0.8, INF])
    free = rng.multivariate_normal(mean, cov, 400_000)
    inside = ((lower < free) & (free < upper)).all(axis=1)
    box = pmb.TruncatedMultivariateNormal(mean, cov, lower, upper)
    assert same_distribution(box.rvs(30_000, random_state=3), free[inside])
    error = np.hypot(ERROR, inside.sum() ** -0.5)
    assert box.probability() == pytest.approx(inside.mean(), rel=4 * error)


def test_a_rare_box_against_the_published_sampler():
    rng = np.random.default_rng(4)
    cov, lower = random_cov(25, rng), rng.uniform(0, 2, 25)
    upper = lower + rng.choice([0.5, 3, INF], 25)
    box = pmb.TruncatedMultivariateNormal(0, cov, lower, upper)
    reference = DenseTilting(cov, lower, upper)
    assert same_distribution(box.rvs(10_000, random_state=5), reference.draw(10_000, rng))
    expected, error = reference.log_probability(50_000, rng)
    assert expected < -30
    assert box.log_probability() == pytest.approx(expected, abs=4 * np.hypot(error, ERROR))
    log_bound = box._tilted[2].log_bound  # noqa: SLF001
    assert log_bound == pytest.approx(reference.log_bound, abs=1e-6)


def test_shapes_and_seeds():
    box = pmb.TruncatedMultivariateNormal(0, np.eye(3), lower=1)
    skew = pmb.UnifiedSkewNormal.from_probit(np.ones((2, 3)), [1, 0])
    for distribution in (box, skew):
        shapes = [distribution.rvs(size, 1).shape for size in (None, 0, 1, (2, 4))]
        assert shapes == [(3,), (0, 3), (1, 3), (2, 4, 3)]
        assert np.array_equal(distribution.rvs(5, 7), distribution.rvs(5, 7))
        assert distribution.pdf(np.ones((2, 4, 3))).shape == (2, 4)
        assert isinstance(distribution.logpdf(np.ones(3)), float)


def test_no_draws_without_the_saddle_point(monkeypatch):
    monkeypatch.setattr(tilting, "_newton_step", lambda rows, noise, variance, residual: -residual)
    with pytest.raises(pmb.SamplingBudgetExceeded, match="no saddle point"):
        pmb.TruncatedMultivariateNormal(0, (np.eye(20) + 1) / 2, lower=1).rvs()


def test_work_beyond_the_budget_is_refused():
    box = pmb.TruncatedMultivariateNormal(0, (np.eye(50) + 1) / 2, lower=0, budget=1e-3)
    with pytest.raises(pmb.SamplingBudgetExceeded, match=r"estimated .* budget is 0.001 s"):
        box.rvs(100_000)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0, [[1, 2], [2, 1]]), "positive definite"),
        ((0, [[1, 0], [0.5, 1]]), "symmetric"),
        (([0, np.nan], np.eye(2)), "mean must be finite, not nan at position 1"),
        (([0, 0, 0], np.eye(2)), r"shape \(2,\)"),
        ((0, np.eye(2), [0, 1], 1), "lower must be below upper, not 1.0 and 1.0 at position 1"),
        ((0, np.eye(2), [np.nan, 0]), "not nan and inf at position 0"),
    ],
)
def test_bad_boxes(arguments, message):
    with pytest.raises(ValueError, match=message):
        pmb.TruncatedMultivariateNormal(*arguments)


@pytest.mark.parametrize("shape", [-3.0, 0.0, 1.5])
def test_one_latent_value_is_the_skew_normal(shape):
    ours = pmb.UnifiedSkewNormal(1, 4, shape / np.hypot(1, shape), 0, 1)
    exact, x = stats.skewnorm(shape, 1, 2), np.linspace(-6, 6, 9)
    assert ours.logpdf(x) == pytest.approx(exact.logpdf(x))
    assert stats.kstest(ours.rvs(20_000, 1)[:, 0], exact.cdf).pvalue > 1e-3


def test_density_and_draws_agree_with_correlated_latent_values():
    skew = pmb.UnifiedSkewNormal(0.5, 2, [0.6, -0.3], [-0.5, 0.2], [[1, 0.4], [0.4, 1]])
    x = np.linspace(-5, 8, 131)
    cdf = integrate.cumulative_simpson(skew.pdf(x), x=x, initial=0)
    assert cdf[-1] == pytest.approx(1, abs=4 * ERROR)
    draws = skew.rvs(10_000, 2)[:, 0]
    assert stats.kstest(np.interp(draws, x, cdf / cdf[-1]), "uniform").pvalue > 1e-3


def test_probit_posterior_is_prior_times_likelihood():
    rng = np.random.default_rng(6)
    design, rewards = rng.normal(size=(15, 3)), rng.integers(2, size=15)
    mean, cov = np.array([1, -0.5, 0.3]), 2 * random_cov(3, rng)
    posterior = pmb.UnifiedSkewNormal.from_probit(design, rewards, mean, cov)

    def log_likelihood(theta):
        return special.log_ndtr(theta @ design.T * (2 * rewards - 1)).sum(axis=1)

    prior = stats.multivariate_normal(mean, cov)
    theta = prior.rvs(400_000, rng)
    joint = prior.logpdf(theta[:20]) + log_likelihood(theta[:20])
    assert posterior.logpdf(theta[:20]) + posterior.log_normalizer == pytest.approx(joint)
    weights = np.exp(log_likelihood(theta))
    error = np.hypot(ERROR, stats.sem(weights) / weights.mean())
    assert posterior.log_normalizer == pytest.approx(np.log(weights.mean()), abs=4 * error)
    reference = probit_draws(design, rewards, mean, cov, 10_000, rng)
    assert same_distribution(posterior.rvs(10_000, 7), reference)
    assert not same_distribution(posterior.rvs(10_000, 7), reference + 0.05)


def test_bad_skew_normals():
    with pytest.raises(ValueError, match="delta explains, must be positive definite"):
        pmb.UnifiedSkewNormal(0, 1, 1.2, 0, 1)
    with pytest.raises(ValueError, match=r"delta must have shape \(2, 1\)"):
        pmb.UnifiedSkewNormal(0, np.eye(2), [[0.1, 0.1]], 0, 1)
    with pytest.raises(ValueError, match="0 or 1, not 2 at position 1"):
        pmb.UnifiedSkewNormal.from_probit(np.eye(2), [0, 2])
    with pytest.raises(ValueError, match="design must be finite"):
        pmb.UnifiedSkewNormal.from_probit([[np.nan]], [1])
