"""The chain for wide, sparse designs, against closed forms, quadrature and SMC."""

import numpy as np
import pytest
from scipy import special, stats

import pmbandit as pmb
from pmbandit.backends import SMC, Sparse


def taught(model, backend, successes, trials):
    agent = pmb.ThompsonSampling(model, backend, seed=1)
    agent.update(agent.arms, successes, trials=trials)
    return agent


def test_independent_arms_are_beta_even_without_a_success_and_after_reweighting():
    trials = np.tile([0, 1, 10, 300, 10**5, 10**5], 50)
    successes = np.tile([0, 1, 3, 0, 0, 4000], 50)
    agent = taught(pmb.models.probit(300, sigma=1), Sparse(2000), successes, trials)
    agent.select()
    agent.update(2, 1)
    successes[2], trials[2] = 4, 11
    rates, weights = agent.sample()
    assert weights.std() > 0
    ranks = stats.beta.cdf(rates, 1 + successes, 1 + trials - successes)
    # Each kind has 50 arms and at least 200 effective draws of each.
    for level in (0.02, 0.5, 0.98):
        shares = (weights @ (ranks < level)).reshape(50, 6).mean(axis=0)
        assert np.abs(shares - level).max() < 4 * np.sqrt(level * (1 - level) / 10_000)
    assert abs(weights @ ranks[:, 2] - 0.5) < 4 * np.sqrt(1 / 12 / 800)


@pytest.mark.parametrize(("trials", "rate"), [(2, 0.2), (200, 0.003)])
def test_pooled_arms_agree_with_quadrature(trials, rate):
    rng = np.random.default_rng(0)
    successes = rng.binomial(trials, special.ndtr(special.ndtri(rate) + rng.normal(0, 0.4, 150)))
    agent = taught(pmb.models.hierarchical(150), Sparse(), successes, trials)
    drawn = agent.posterior(2000, 2)["posterior"]
    centre, scale = np.meshgrid(np.linspace(-0.8, 0.8, 60), np.linspace(0.005, 1.4, 70))
    centre, z = centre + special.ndtri(rate), np.linspace(-6, 6, 81)
    rates = special.ndtr(centre[..., None] + scale[..., None] * z)
    log_density = -0.5 * centre**2 - 0.5 * (scale / 0.5) ** 2
    for count, arms in zip(*np.unique(successes, return_counts=True), strict=True):
        log_density += arms * np.log(
            stats.binom.pmf(count, trials, rates) @ stats.norm.pdf(z) + 1e-300
        )
    weights = special.softmax(log_density)
    for name, grid in (("intercept", centre), ("scale", scale)):
        mean = (weights * grid).sum()
        sd = np.sqrt((weights * (grid - mean) ** 2).sum())
        assert abs(drawn[name].mean() - mean) < 4 * sd / np.sqrt(300)
        assert abs(drawn[name].std() / sd - 1) < 4 / np.sqrt(600)


@pytest.mark.parametrize("build", [pmb.models.hierarchical, pmb.models.logit])
def test_crossed_factors_with_unplayed_arms_agree_with_smc(build):
    rng, model = np.random.default_rng(0), build(pmb.factorial(a=7, b=4, c=3))
    trials = rng.choice([0, 3, 40], 84) * (np.arange(84) >= 12)
    successes = rng.binomial(trials, rng.beta(6, 24, 84))
    ours, theirs = (taught(model, x, successes, trials).summary() for x in (Sparse(), SMC()))
    # With 1,500 effective draws on each side, a difference of means has an error of 0.037 sd.
    assert ((ours["mean"] - theirs["mean"]).abs() < 0.15 * theirs["sd"]).all()
    assert ((ours["sd"] / theirs["sd"] - 1).abs() < 0.2).all()


def test_a_saved_agent_goes_on_alike(tmp_path):
    agent = taught(pmb.models.hierarchical(20), Sparse(200), np.arange(20) % 5, 10)
    agent.select()
    agent.save(tmp_path / "agent.nc")
    other = pmb.load(tmp_path / "agent.nc")
    for x in (agent, other):
        x.update(3, 1)
    assert (agent.select(30) == other.select(30)).all()


def test_auto_takes_it_for_a_factor_with_hundreds_of_levels():
    model = pmb.models.hierarchical(pmb.factorial(product=200, layout=2))
    agent = taught(model, "auto", np.arange(400) % 3, 10)
    assert agent.diagnostics()["backend"] == "sparse"


def test_the_evidence_is_that_of_smc_or_is_refused():
    model = pmb.models.hierarchical(20)
    ours, theirs = (taught(model, x, np.arange(20) % 5, 10) for x in (Sparse(), SMC()))
    assert ours.log_evidence() == pytest.approx(theirs.log_evidence(), abs=0.2)
    with pytest.raises(ValueError, match="past the limit of 1,000"):
        pmb.ThompsonSampling(pmb.models.probit(1001)).log_evidence()


def test_a_dense_design_is_refused():
    model = pmb.models.probit(np.random.default_rng(0).normal(size=(100, 60)))
    with pytest.raises(pmb.UnsupportedModel, match="a few of the coefficients"):
        pmb.ThompsonSampling(model, "sparse")
