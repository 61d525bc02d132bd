"""Models at the edge of the contract give an independently known answer, or a clear error."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pmbandit as pmb
from pmbandit.backends import SMC
from pmbandit.backends.modes import can_hide_modes
from pmbandit.models import ReadModel

X = pmb.design_matrix(pmb.factorial(a=2, b=2)).to_numpy()
DOSES = np.linspace(0, 1, 4)


def bandit(reward, arms=4):
    with pm.Model(coords={"arm": range(arms)}) as model:
        distribution, parameters = reward()
        distribution("reward", **parameters, dims="arm")
    return model


def mean_and_sd(grid, log_density):
    weights = np.exp(log_density - log_density.max())
    mean = np.average(grid, weights=weights)
    return mean, np.average((grid - mean) ** 2, weights=weights) ** 0.5


@pytest.mark.parametrize("discount", [1.0, 0.9])
def test_particles_follow_the_posterior_to_another_mode(discount):
    model = bandit(lambda: (pm.StudentT, {"nu": 3, "mu": pm.Normal("mu", 0, 20, dims="arm")}), 1)
    agent = pmb.ThompsonSampling(model, SMC(2000), seed=1, discount=discount)
    rewards = np.random.default_rng(0).normal(np.repeat([0, 20], [10, 14]), 1, (5, 24)).T
    for day in rewards:
        agent.update(0, day, elapsed=1)
        agent.select()
    grid, weights = np.linspace(-5, 25, 6001), np.repeat(discount ** np.arange(24)[::-1], 5)
    log_density = stats.t.logpdf(rewards.ravel() - grid[:, None], 3) @ weights
    mean, sd = mean_and_sd(grid, log_density + stats.norm.logpdf(grid, 0, 20))
    assert mean > 19
    assert agent.summary()["mean"].item() == pytest.approx(mean, abs=4 * sd / 1000**0.5)


def probit(eta):
    return pm.Bernoulli, {"p": pm.math.invprobit(eta)}


@pytest.mark.parametrize(
    ("reward", "expected"),
    [
        (lambda: probit(X @ pm.StudentT("b", 4, sigma=pm.HalfNormal("s"), shape=3)), False),
        (lambda: probit(pm.HalfNormal("s") * pm.Laplace("z", 0, 1, shape=4)), False),
        (lambda: probit(-((DOSES - pm.Uniform("peak")) ** 2)), True),
        (lambda: probit(pm.Normal("u") * pm.Normal("v", shape=4)), True),
        (lambda: (pm.StudentT, {"nu": 3, "mu": pm.Normal("mu", shape=4)}), True),
    ],
)
def test_which_likelihoods_can_hide_a_mode(reward, expected):
    assert can_hide_modes(ReadModel(bandit(reward))) is expected


def test_a_mean_that_may_not_exist_is_refused_not_ranked_last():
    model = bandit(lambda: (pm.Pareto, {"alpha": pm.Gamma("tail", 4, 2, dims="arm"), "m": 1}))
    with pytest.raises(pmb.UnsupportedModel, match=r"has no mean reward.*mean_reward"):
        pmb.ThompsonSampling(model, SMC(200), seed=1).select()


def test_a_student_reward_has_its_centre_at_any_degrees_of_freedom():
    def reward():
        return pm.StudentT, {"nu": pm.Exponential("nu", 1), "mu": pm.Normal("mu", dims="arm")}

    draws = pmb.ThompsonSampling(bandit(reward), SMC(200), seed=1).posterior(100, 1).posterior
    assert (draws["nu"] < 1).any()
    assert np.array_equal(draws["mean_reward"], draws["mu"])


def test_a_censored_reward():
    def reward():
        z = pm.Deterministic("mean_reward", 1 * pm.Normal("z", dims="arm"), dims="arm")
        return pm.Censored, {"dist": pm.Normal.dist(z, 1), "lower": 0, "upper": None}

    agent = pmb.ThompsonSampling(bandit(reward, 2), seed=1)
    agent.update(0, [0.0, 0.0, 0.0, 1.5])
    grid = np.linspace(-6, 6, 2001)
    log_density = stats.norm.logpdf([grid, 1.5 - grid]).sum(0) + 3 * stats.norm.logcdf(-grid)
    mean, sd = mean_and_sd(grid, log_density)
    assert agent.summary()["mean"][0] == pytest.approx(mean, abs=4 * sd / 2000**0.5)


def test_a_prior_that_has_only_a_density():
    def reward():
        z = pm.CustomDist("z", logp=lambda x: -0.5 * pt.sqr(x), dims="arm")
        return probit(z)

    agent = pmb.ThompsonSampling(bandit(reward, 2), seed=1)
    agent.update([0, 1], [2, 7], trials=[6, 8])
    assert agent.summary()["mean"].tolist() == pytest.approx([3 / 8, 8 / 10], abs=4 * 0.16 / 45)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_log_priors_of_a_random_walk_and_imputed_data():
    def reward():
        step = pm.HalfNormal("step")
        z = pm.GaussianRandomWalk("z", 0, step, init_dist=pm.Normal.dist(), shape=4)
        pm.Normal("pilot", z[:2], observed=np.array([0.5, np.nan]))
        return probit(z)

    agent = pmb.ThompsonSampling(bandit(reward), SMC(200), seed=1)
    tree = agent.posterior(20, 1, log_densities=True)
    z, step = (tree.posterior[name].to_numpy()[0] for name in ("z", "step"))
    steps = stats.norm.logpdf(np.diff(z), 0, step[:, None]).sum(axis=1)
    assert np.allclose(tree["log_prior"]["z"][0], stats.norm.logpdf(z[:, 0]) + steps)
    assert (tree.posterior["pilot"][..., 0] == 0.5).all()


@pytest.mark.slow
def test_flat_coefficients_wait_for_arms_that_pin_them_down():
    model = bandit(lambda: (pm.Normal, {"mu": X @ pm.Flat("b", shape=3), "sigma": 1}))
    agent = pmb.ThompsonSampling(model, seed=1)
    agent.update([0, 1], [0.0, 1.0])
    assert agent.probabilities().tolist() == [0, 0, 0.5, 0.5]
    agent.update(2, 3.0)  # the fourth arm's mean is now 1 + 3 − 0, with variance 3
    assert agent.summary()["mean"][3] == pytest.approx(4, abs=4 * (3 / 1000) ** 0.5)


@pytest.mark.slow
def test_data_that_no_start_explains_give_one_clear_error():
    model = bandit(lambda: (pm.Uniform, {"lower": 0, "upper": pm.Pareto("top", 2, 1)}), 1)
    agent = pmb.ThompsonSampling(model, seed=1)
    agent.update(0, 1e5)
    with pytest.raises(pmb.UnsupportedModel, match="prior allows values near the data"):
        agent.select()
