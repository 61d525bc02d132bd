"""The loops that run on vector instructions, against SciPy."""

from itertools import product

import numpy as np
import pytest
from scipy import special, stats

from pmbandit.numerics import binomial, elementary, marginals, particles, regression
from pmbandit.numerics.links import LOGIT, PROBIT


def stream():
    return np.array([5], np.uint64)


@pytest.mark.parametrize("link", [PROBIT, LOGIT])
@pytest.mark.parametrize(("successes", "failures"), [(1, 0), (0, 1), (-0.3, 0.7), (1e9, 3e9)])
def test_binomial_terms_hold_near_and_far_from_their_centre(link, successes, failures):
    log_cdf = special.log_ndtr if link == PROBIT else special.log_expit

    def slope(x):
        return np.exp(stats.norm.logpdf(x) - log_cdf(x)) if link == PROBIT else special.expit(-x)

    # Large counts must be served by the table, whose error is relative.
    closes = [{"abs": 1e-9}, {"abs": 1e-8}] if successes < 1e6 else [{"rel": 1e-8}] * 2
    for centre, spread in product((-30, -7.9, -1.1, 0, 2.6, 9), (0.1, 1)):
        eta = centre + np.random.default_rng(0).uniform(-5, 5, binomial.BLOCK - 3)
        # The kernel judges the spread by these few.
        eta[[k * eta.size >> 4 for k in range(16)]] = centre + spread * np.linspace(-3, 3, 16)
        for order, expected in (
            (binomial.VALUE, successes * log_cdf(eta) + failures * log_cdf(-eta)),
            (binomial.SLOPE, successes * slope(eta) - failures * slope(-eta)),
        ):
            out = np.ones(eta.size)
            binomial.add_terms(link, order, eta, float(successes), float(failures), out)
            assert out - 1 == pytest.approx(expected, **closes[order])


def test_an_undefined_predictor_spoils_only_its_own_term():
    eta, out = np.array([np.nan, 0.5, -np.inf, np.inf]), np.zeros(4)
    binomial.add_terms(PROBIT, binomial.VALUE, eta, 1.0, 0.0, out)
    assert out == pytest.approx(special.log_ndtr(eta), nan_ok=True)


def test_log_and_exp_are_numpys_at_the_ends_too():
    x = np.r_[np.geomspace(1e-320, 1e308, 99), 1 + 1e-9, 1, 0, -1, np.inf, -np.inf, np.nan]
    with np.errstate(all="ignore"):
        assert [*map(elementary.log, x)] == pytest.approx(np.log(x), rel=1e-14, nan_ok=True)
        x = np.r_[np.linspace(-690, 690, 99), 800, -800, np.inf, -np.inf, np.nan]
        assert [*map(elementary.exp, x)] == pytest.approx(np.exp(x), rel=1e-13, nan_ok=True)


def test_normal_draws_are_normal_and_their_two_halves_independent():
    elementary.fill_normal(stream(), z := np.empty(400_000))
    assert stats.kstest(z, "norm").pvalue > 0.001
    assert stats.kstest((z.reshape(2, -1) ** 2).sum(axis=0), "chi2", (2,)).pvalue > 0.001


@pytest.mark.parametrize("nu", [6.0, 8.0, 7.5])
def test_student_draws_have_the_right_radii(nu):
    draws, _ = particles.student_draws(np.zeros(3), np.eye(3), nu, 50_001, stream())
    assert stats.kstest((draws**2).mean(axis=0), "f", (3, nu)).pvalue > 0.001


def test_resampling_never_picks_a_particle_without_weight():
    weights = np.array([0, 0, 0.3, 0, 1e-9, 0.7 - 2e-9, 0, 0])
    for seed in range(50):
        copies = np.bincount(particles.systematic(weights, stream() + seed), minlength=8)
        assert not copies[weights == 0].any()
        assert (np.abs(copies - 8 * weights) < 1).all()


def test_marginal_maps_are_inverse_and_know_their_jacobian():
    rng = np.random.default_rng(0)
    x = np.array([rng.gamma(3, size=4000), 1e6 + rng.standard_t(3, 4000)])
    knots, scores = marginals.fit_knots(x)
    z, level = marginals.mapped(x, knots, scores)
    assert np.abs(stats.skew(z[0])) < 0.2 * stats.skew(x[0])
    assert marginals.mapped(z, scores, knots)[0] == pytest.approx(x, abs=1e-8)
    slopes = (marginals.mapped(x + 1e-6, knots, scores)[0] - z) / 1e-6
    gap = np.log(slopes).sum(axis=0) - level
    assert np.quantile(np.abs(gap - np.median(gap)), 0.99) < 1e-3
    assert marginals.fit_knots(np.ones((1, 100))) is None


def test_a_logit_regression_takes_runs_of_rows_with_equal_columns_or_weights():
    rng, widths = np.random.default_rng(0), [5] * 1302 + [2, 5, 5, 3, 3, 3, 3, 0, 1]
    columns = [np.arange(5) if w == 5 else np.sort(rng.choice(5, w, False)) for w in widths]
    design = np.zeros((len(widths), 5))
    for row, used in zip(design, columns, strict=True):
        row[used] = rng.normal(0, 0.01, len(used))
    rows = np.cumsum([0, *widths]), np.concatenate(columns), design[design != 0], 0 * design[:, 0]
    pulls = np.r_[np.ones(1300), rng.uniform(0, 3, 11)]
    data = regression.Regression(rows, LOGIT, pulls, total := pulls * rng.random(len(pulls)))
    eta = design @ (x := rng.normal(size=(5, 131)))
    expected = total @ special.log_expit(eta) + (pulls - total) @ special.log_expit(-eta)
    assert regression.log_likelihood(data, x) == pytest.approx(expected, rel=1e-12)
    slopes = total[:, None] - pulls[:, None] * special.expit(eta)
    assert regression.gradient(data, x) == pytest.approx(design.T @ slopes)
