"""What ``posterior()`` gives ArviZ: log likelihoods by pull, predictive draws and the prior."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import stats

import pmbandit as pmb

SAMPLES = ("chain", "draw")


def test_loo_of_bernoulli_totals_is_the_closed_form(tmp_path):
    agent = pmb.ThompsonSampling(pmb.models.bernoulli(["a", "b", "c", "unplayed"]), seed=1)
    wins = np.array([30, 90, 150])
    agent.update(["a", "b", "c"], wins, trials=300)
    tree = agent.posterior(predictive=True, log_densities=True)
    exact = (wins * np.log(wins / 301) + (300 - wins) * np.log((300 - wins) / 301)).sum()
    loo = az.loo(tree)
    assert (loo.n_data_points, loo.elpd) == (900, pytest.approx(exact, abs=0.2))
    arms = tree["constant_data"]["pulled_arm"]
    assert tree["observed_data"]["reward"].groupby(arms).sum().values.tolist() == wins.tolist()
    again = tree["posterior_predictive"]["reward"].mean(SAMPLES).groupby(arms).sum()
    assert again.values == pytest.approx(300 * (wins + 1) / 302, abs=4 * 12.3 / 4000**0.5)
    assert az.loo_pit(tree)["reward"].shape == (900,)
    tree.to_netcdf(tmp_path / "draws.nc", engine="h5netcdf")
    xr.testing.assert_equal(tree, xr.load_datatree(tmp_path / "draws.nc", engine="h5netcdf"))


FAMILIES = {
    "poisson": lambda r, draws: stats.poisson.logpmf(r, draws["mean_reward"].values),
    "exponential": lambda r, draws: stats.expon.logpdf(r, 0, draws["mean_reward"].values),
    "normal": lambda r, draws: stats.norm.logpdf(r, draws["mean_reward"].values, 2),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_log_likelihoods_have_their_constants(family):
    model = getattr(pmb.models, family)(1, **({"sigma": 2} if family == "normal" else {}))
    kept, totals = (pmb.ThompsonSampling(model, keep_rewards=k, seed=1) for k in (True, False))
    for agent in (kept, totals):
        agent.update(0, [3, 5, 4])
    tree = kept.posterior(200, 2, log_densities=True)
    expected = FAMILIES[family](np.array([3, 5, 4]), tree["posterior"])
    assert np.allclose(tree["log_likelihood"]["reward"], expected)
    with pytest.warns(UserWarning, match=r"not az.loo.*keep_rewards=True") as caught:
        tree = totals.posterior(200, 2, log_densities=True)
    assert caught[0].filename == __file__
    expected = FAMILIES[family](np.array([3, 5, 4]), tree["posterior"])
    assert np.allclose(tree["log_likelihood"]["reward"].sum("arm"), expected.sum(axis=-1))


def test_compare_prefers_the_likelihood_that_made_the_data():
    rewards, trees = np.random.default_rng(0).normal(50, 2, 100).round(), {}
    for name, model in {"poisson": pmb.models.poisson(1), "normal": pmb.models.normal(1)}.items():
        agent = pmb.ThompsonSampling(model, keep_rewards=True, seed=1)
        agent.update(0, rewards)
        trees[name] = agent.posterior(500, log_densities=True)
    assert az.compare(trees).index[0] == "normal"


@pytest.mark.parametrize(
    ("discount", "scale", "reason"), [(0.5, 1, "discounted"), (1.0, 10**8, "fewer draws")]
)
def test_sums_by_arm_say_why_and_serve_prior_sensitivity(discount, scale, reason):
    agent = pmb.ThompsonSampling(pmb.models.bernoulli(2, alpha=2), discount=discount, seed=1)
    agent.update([0, 1], [30 * scale, 51 * scale], trials=100 * scale, elapsed=0)
    agent.update([], [], elapsed=1)
    with pytest.warns(UserWarning, match=reason):
        tree = agent.posterior(predictive=True, log_densities=True)
    rate = tree["posterior"]["rate"].values
    expected = discount * scale * ([30, 51] * np.log(rate) + [70, 49] * np.log1p(-rate))
    assert np.allclose(tree["log_likelihood"]["reward"], expected)
    assert tree["posterior_predictive"]["reward"].dims == (*SAMPLES, "arm")
    assert az.psense_summary(tree, var_names=["rate"])["likelihood"].min() > 0.05


def laplace(mu, size):
    return pm.Laplace.dist(mu, 1, size=size)


REWARDS = {
    "custom": lambda mu: pm.CustomDist("reward", mu, dist=laplace, dims="arm"),
    "censored": lambda mu: pm.Censored(
        "reward", pm.CustomDist.dist(mu, dist=laplace), -50, 50, dims="arm"
    ),
    "shifted": lambda mu: pm.CustomDist(
        "reward", mu, dist=lambda mu, size: mu + laplace(0, size), dims="arm"
    ),
    "plain": lambda mu: pm.Laplace("reward", mu, 1, dims="arm"),
}


class Fixed(pmb.backends.Backend):
    def update(self, model, state, statistics, rng):
        return {}

    def draw(self, model, state, n, rng):
        return np.tile([8.0, -8.0], (n, 1))


@pytest.mark.parametrize("name", REWARDS)
def test_predictive_rewards_follow_the_draws(name):
    with pm.Model(coords={"arm": range(2)}) as model:
        mu = pm.Normal("mu", 0, 10, dims="arm")
        pm.Deterministic("mean_reward", 1 * mu, dims="arm")
        REWARDS[name](mu)
    agent = pmb.ThompsonSampling(model, Fixed(), seed=1)
    tree = agent.posterior(400, 1, predictive=True, log_densities=True)
    error = 4 * (2 / 400) ** 0.5
    before = tree["posterior_predictive"]["reward"].mean(SAMPLES).values
    assert before == pytest.approx([8, -8], abs=error)
    agent.update([1, 0, 1], [-8.5, 8.0, -7.0])
    tree = agent.posterior(400, 1, predictive=True, log_densities=True)
    drawn = tree["posterior_predictive"]["reward"].values[0]
    assert drawn.mean(axis=0) == pytest.approx([-8, 8, -8], abs=error)
    assert abs(np.corrcoef(drawn[:, 0], drawn[:, 2])[0, 1]) < 4 / 400**0.5
    assert np.allclose(tree["log_likelihood"]["reward"], -np.log(2) - np.array([0.5, 0, 1]))

    faded = pmb.ThompsonSampling(model, Fixed(), seed=1, discount=0.5)
    faded.update([1, 0], [-8.5, 8.0], elapsed=0)
    faded.update(1, -7.0, elapsed=1)
    with pytest.warns(UserWarning, match="discounted"):
        tree = faded.posterior(400, 1, predictive=True, log_densities=True)
    totals = tree["posterior_predictive"]["reward"].mean(SAMPLES).values
    assert totals == pytest.approx([4, -12], abs=1.2 * error)
    assert np.allclose(tree["log_likelihood"]["reward"], -np.log(2) * np.r_[0.5, 1.5] - [0, 1.25])


def test_before_data_the_predictive_is_one_pull_of_each_arm():
    agent = pmb.ThompsonSampling(pmb.models.bernoulli(2, alpha=3, beta=1), seed=1)
    drawn = agent.posterior(predictive=True)["posterior_predictive"]["reward"]
    assert drawn.mean(SAMPLES).values == pytest.approx([0.75] * 2, abs=4 * 0.44 / 4000**0.5)


def test_the_prior_group_suits_the_prior_posterior_plot():
    agent = pmb.ThompsonSampling(pmb.models.bernoulli(2, alpha=3, beta=1), seed=1)
    agent.update([0, 1], [1, 2], trials=100)
    tree = agent.posterior(prior=True)
    assert stats.kstest(tree["prior"]["rate"].values.ravel(), stats.beta(3, 1).cdf).pvalue > 0.001
    assert tree["posterior"].equals(agent.posterior()["posterior"])
    az.plot_prior_posterior(tree, var_names=["rate"])
    plt.close("all")


@pytest.mark.slow
def test_the_prior_group_honours_potentials_and_transforms():
    with pm.Model(coords={"arm": range(2)}) as model:
        ordered = pm.distributions.transforms.ordered
        mu = pm.Normal("mu", dims="arm", transform=ordered, initval=[-1, 1])
        pm.Potential("tilt", 2 * pt.sum(mu))
        pm.Normal("reward", mu, 1, dims="arm")
    agent = pmb.ThompsonSampling(model, seed=1)
    agent.update(0, [-5.0] * 10)
    means = agent.posterior(1000, 2, prior=True)["prior"]["mu"].mean(SAMPLES).values
    assert means == pytest.approx(2 + np.array([-1, 1]) / np.pi**0.5, abs=4 * 0.83 / 1000**0.5)


def test_an_improper_prior_has_no_draws():
    agent = pmb.ThompsonSampling(pmb.models.poisson(1), seed=1)
    agent.update(0, 3)
    with pytest.raises(ValueError, match="needs a proper prior"):
        agent.posterior(prior=True)
