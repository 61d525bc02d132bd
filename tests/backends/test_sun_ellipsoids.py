"""The bounds of the ellipsoid method, and the parts of it that usual draws seldom reach."""

import numpy as np
import pytest
from scipy import special, stats
from test_sun import EVIDENCE_ERROR, bed, fitted, theta, uniform_history

import pmbandit as pmb
from pmbandit.backends.sun import ellipsoids, mode
from pmbandit.numerics import ellipsoids as kernels
from pmbandit.numerics.random import new_streams
from pmbandit.numerics.rows import observed_rows


def random_problem(rng):
    rank = rng.integers(1, 7)
    arms = rank + rng.integers(0, 12)
    design = rng.normal(size=(arms, rank)) * 10 ** rng.uniform(-1, 1.5)
    offset = rng.normal(size=arms) * rng.choice([0, 2, 20])
    trials = np.ceil(10 ** rng.uniform(0, rng.choice([1, 3, 6]), arms))
    successes = rng.binomial(trials.astype(int), rng.choice([0, 0.03, 0.5, 1], arms)).astype(float)
    fade = rng.choice([1, 0.3])
    return observed_rows(design, offset, fade * successes, fade * (trials - successes))


def log_posterior(rows, points):
    eta = rows.offset + points @ rows.design.T
    likelihood = special.log_ndtr(eta) @ rows.successes + special.log_ndtr(-eta) @ rows.failures
    return likelihood - 0.5 * np.square(points).sum(axis=-1)


def covers(rows, monkeypatch, rng):
    """The sampler, with the arrays that it gives to its kernel."""
    sampler = ellipsoids.Ellipsoids(rows, mode.find_mode(rows), 1000)
    with monkeypatch.context() as patch:
        patch.setattr(kernels, "propose", lambda *arguments: arguments[1:4])
        return sampler, *sampler.propose(new_streams(rng), None, None, 0)


@pytest.mark.parametrize("climbs", [True, False])
def test_each_ellipsoid_holds_its_level_set(monkeypatch, climbs):
    """A convex level set that holds the centre lies inside if the surface is all outside it."""
    rng = np.random.default_rng(1)
    if not climbs:  # The bounds must hold around any centre.
        monkeypatch.setattr(mode, "climb", lambda *_: False)
    for _ in range(60):
        rows = random_problem(rng)
        _, target, lines, cover = covers(rows, monkeypatch, rng)
        peak = log_posterior(rows, target.mode)
        rounding = 1e-11 * (1 + abs(peak))
        ways = rng.normal(size=(100, rows.rank))
        ways /= np.linalg.norm(ways, axis=1, keepdims=True)
        for slab in range(0, len(cover.radii), 11):
            steps = cover.radii[slab] * ways @ cover.inverses[slab // kernels.SLABS].T
            depths = peak - log_posterior(rows, target.mode + steps)
            assert depths.min() > cover.depths[slab + 1] - rounding - 1e-11 * abs(depths.min())
        delta = rng.normal(size=(50, rows.arms)) * 10 ** rng.uniform(-3, 1, (50, 1))
        eta, successes, failures, top = target.terms
        rise = special.log_ndtr(eta + delta) * successes + special.log_ndtr(-eta - delta) * failures
        bound = (lines[:, 0] + lines[:, 1] * delta[..., None]).min(axis=-1)
        assert (bound >= rise - top - 1e-9 * (1 + abs(rise) + abs(top))).all()


def test_no_weight_exceeds_one(monkeypatch):
    rng, gaps = np.random.default_rng(2), np.empty(2000)
    for _ in range(60):
        rows = random_problem(rng)
        sampler, target, *_ = covers(rows, monkeypatch, rng)
        sampler.propose(new_streams(rng), np.empty((0, rows.rank)), gaps, 0)
        assert gaps.min() > -1e-11 * (1 + abs(target.terms[3].sum()))


def test_the_tail_is_exact(monkeypatch):
    """With the floor raised to a depth near 1.5, about half of the draws lie under it."""
    monkeypatch.setattr(ellipsoids, "LOG_TAIL_SHARE", 1.7)
    agent = fitted(np.eye(2), [0, 2], [3, 3], "ellipsoids")
    exact = stats.beta([1, 3], [4, 2])
    assert (
        stats.kstest(exact.cdf(special.ndtr(theta(agent, 50_000))), "uniform").pvalue.min() > 1e-3
    )
    evidence = special.betaln(*exact.args).sum()
    assert agent.log_evidence() == pytest.approx(evidence, abs=4 * EVIDENCE_ERROR)


def test_thirty_rates_are_independent_betas():
    successes = 20 + 5 * np.arange(30)
    agent = fitted(np.eye(30), successes, 400, "ellipsoids")
    exact = stats.beta(1 + successes, 401 - successes)
    ranks = exact.cdf(special.ndtr(theta(agent, 10_000)))
    assert stats.kstest(ranks, "uniform").pvalue.min() > 1e-3 / 30
    squares = np.square(special.ndtri(ranks)).sum(axis=1)
    assert stats.kstest(squares, stats.chi2(30).cdf).pvalue > 1e-3
    assert abs(np.corrcoef(squares[1:], squares[:-1])[0, 1]) < 4 / 100
    evidence = special.betaln(*exact.args).sum()
    assert agent.log_evidence() == pytest.approx(evidence, abs=4 * EVIDENCE_ERROR)


def test_many_coefficients_are_in_reach():
    agent = fitted(*uniform_history(bed(2, 6, 20, 2), 50_000), budget=0.5)
    assert agent.posterior().sample_stats["acceptance_rate"].mean() > 0.05


def test_a_spoilt_factorisation_is_left_to_the_envelope():
    data = [[1, 1], [1, -1]], [10**11, 0], [2 * 10**11, 1]
    with pytest.raises(pmb.SamplingBudgetExceeded, match="double precision"):
        fitted(*data, "ellipsoids").posterior()
    assert (fitted(*data).posterior().sample_stats["method"] == "envelope").all()
