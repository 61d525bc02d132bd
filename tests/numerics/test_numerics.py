"""Kernels against SciPy."""

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from pmbandit.numerics import links, particles, random, vectors

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=300)
anywhere = st.floats(-10, 10) | st.floats(-1e6, 37)


@seeded
@given(anywhere)
def test_log_links_and_their_slopes_far_into_both_tails(x):
    value, slope = links.log_link_and_slope(links.PROBIT, x)
    assert value == pytest.approx(special.log_ndtr(x), rel=1e-11, abs=0)
    assert slope == pytest.approx(
        np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2)), rel=1e-8, abs=1e-300
    )
    value, slope = links.log_link_and_slope(links.LOGIT, x)
    assert value == pytest.approx(special.log_expit(x), rel=1e-11, abs=0)
    assert slope == pytest.approx(special.expit(-x), rel=1e-8, abs=0)


@seeded
@given(st.floats(-60, 60), st.floats(1e-5, 50))
def test_the_mass_between_two_limits(low, width):
    at = low + width / 2
    truth = stats.norm.logpdf(at) - stats.truncnorm.logpdf(at, low, low + width)
    assert links.log_ndtr_between(low, low + width) == pytest.approx(truth, rel=1e-7, abs=1e-7)


@seeded
@given(st.floats(-699, 0))
def test_the_vector_exponential(x):
    assert vectors.exp_negative(x) == pytest.approx(np.exp(x), rel=1e-13, abs=0)


@numba.njit
def many(kind, n, stream, a, b):
    out = np.empty(n)
    for i in range(n):
        if kind == "between":
            out[i] = random.normal_between(stream, a, b)
        elif kind == "beta":
            out[i] = random.beta(stream, a, b)
        elif kind == "gamma":
            out[i] = random.gamma(stream, a)
        elif kind == "poisson":
            out[i] = random.poisson(stream, a)
        else:
            out[i] = random.normal(stream)
    return out


def draw(kind, n, a=0.0, b=0.0):
    return many(kind, n, random.new_streams(np.random.default_rng(1)), float(a), float(b))


@settings(seeded, max_examples=60)
@given(st.floats(-3, 3) | st.floats(-500, 500), st.floats(1e-3, 5) | st.just(np.inf))
def test_truncated_normals_far_into_both_tails(low, width):
    draws = draw("between", 3000, low, low + width)
    assert stats.kstest(draws, stats.truncnorm(low, low + width).cdf).pvalue > 1e-5


@pytest.mark.parametrize(
    ("kind", "a", "b", "law"),
    [
        ("normal", 0, 0, stats.norm()),
        ("gamma", 1, 0, stats.expon()),
        ("gamma", 0.3, 0, stats.gamma(0.3)),
        ("gamma", 2.5, 0, stats.gamma(2.5)),
        ("gamma", 3e9, 0, stats.gamma(3e9)),
        ("beta", 0.5, 0.5, stats.beta(0.5, 0.5)),
        ("beta", 1, 1, stats.uniform()),
        ("beta", 1, 7, stats.beta(1, 7)),
        ("beta", 13, 89, stats.beta(13, 89)),
        ("poisson", 4, 0, stats.poisson(4)),
        ("poisson", 12.5, 0, stats.poisson(12.5)),
        ("poisson", 900, 0, stats.poisson(900)),
    ],
)
def test_draws_fill_their_distribution_tails_included(kind, a, b, law):
    edges = np.unique(law.ppf(stats.norm.cdf(np.linspace(-4.3, 4.3, 60))))
    seen = np.bincount(
        np.searchsorted(edges, draw(kind, 2_000_000, a, b)), minlength=len(edges) + 1
    )
    expected = 2_000_000 * np.diff([0, *law.cdf(edges), 1])
    assert stats.chisquare(seen, expected).pvalue > 1e-4


def test_systematic_resampling_gives_each_particle_its_due():
    weights = np.random.default_rng(0).dirichlet(np.full(500, 0.2)) * (np.arange(500) % 7 > 0)
    weights /= weights.sum()
    copies = np.bincount(particles.systematic(weights, np.array([5], np.uint64)), minlength=500)
    assert (np.abs(copies - 500 * weights) < 1).all()


def test_student_draws_match_their_density():
    mean, root = np.array([1.0, -2.0]), np.array([[2.0, 0.0], [1.0, 0.5]])
    draws, log_density = particles.student_draws(mean, root, 7.0, 20_001, np.array([5], np.uint64))
    assert np.ptp(stats.multivariate_t(mean, root @ root.T, 7).logpdf(draws.T) - log_density) < 1e-9
    assert np.allclose(particles.student_log_density(mean, root, 7.0, draws), log_density)
    radius = (np.linalg.solve(root, draws - mean[:, None]) ** 2).mean(axis=0)
    assert stats.kstest(radius, stats.f(2, 7).cdf).pvalue > 1e-3
