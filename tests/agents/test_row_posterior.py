"""Row models under ``nuts``, in ArviZ's groups, as ``agent.model`` and in saved files."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from scipy import stats

import pmbandit as pmb
from pmbandit.agents.fingerprint import compare, fingerprint
from pmbandit.history import Statistics
from pmbandit.models import ReadModel
from pmbandit.rows import DataRows
from tests.backends.row_models import ARMS, CASES

NUMPY = pytensor.compile.mode.Mode("py", None)
X = np.tile([-1.0, 0, 1, 2], 2)
PLAYED, REWARDS = np.repeat(["A", "B"], 4), np.array([0.1, 0.9, 2.2, 2.8, 2.1, 1.4, 1.1, 0.2])


def lines(sigma=1.0, name="x", placeholder=(0.0,)):
    with pm.Model(coords={"arm": ["A", "B"]}) as model:
        arm_idx = pm.Data("arm_idx", [0] * len(placeholder), dims="visit")
        x = pm.Data(name, list(placeholder), dims="visit")
        a, b = pm.Normal("a", dims="arm"), pm.Normal("b", dims="arm")
        mu = pm.Deterministic("mu", a[arm_idx] + b[arm_idx] * x, dims="visit")
        pm.Normal("y", mu, sigma, dims="visit")
    return model


def fitted(x=X, **settings):
    agent = pmb.ThompsonSampling(lines(), seed=1, **settings)
    rows = np.resize(PLAYED, len(x)), np.resize(REWARDS, len(x))
    agent.update(*rows, context=pd.DataFrame({"x": x}), elapsed=0)
    if agent.discount < 1:
        agent.update([], [], context=pd.DataFrame({"x": []}), elapsed=1)
    return agent


def assert_mean(draws, expected, rounding=0.0):
    """Within 4.5 Monte Carlo standard errors."""
    error = az.mcse(draws.to_dataset(name="v"))["v"].values
    assert (abs(draws.mean(["chain", "draw"]).values - expected) < 4.5 * error + rounding).all()


@pytest.mark.slow
def test_nuts_gives_the_closed_form_as_the_rows_grow():
    agent = pmb.ThompsonSampling(lines(), backend="nuts", seed=1)
    agent.select(context={"x": 0.0})
    for part in (slice(1), slice(1, 8)):
        agent.update(PLAYED[part], REWARDS[part], context=pd.DataFrame({"x": X[part]}))
        agent.select(context={"x": 0.0})
    found = agent.posterior(draws=2000).posterior
    assert_mean(found["a"], [0.8581, 1.1226])
    assert_mean(found["b"], [0.8548, -0.4065])
    for x, expected in ((-1, 0.0666), (2, 0.9793)):
        means = found["a"] + found["b"] * x
        assert_mean(1.0 * (means.sel(arm="A") > means.sel(arm="B")), expected)


@pytest.mark.slow
def test_nuts_takes_a_fitted_probit_regression_as_it_stands(data):
    table = data("lupus.csv")
    with pm.Model(coords={"arm": ["only"], "term": ["one", "x1", "x2"]}) as model:
        pm.Data("arm_idx", np.zeros(len(table), int), dims="patient")
        design = pm.Data(
            "design", table.assign(one=1.0)[["one", "x1", "x2"]], dims=("patient", "term")
        )
        p = pm.math.invprobit(design @ pm.Normal("beta", 0, 100, dims="term"))
        pm.Bernoulli("y", p, observed=table["response"].to_numpy())
    beta = (
        pmb.ThompsonSampling(model, backend="nuts", seed=1).posterior(draws=5000).posterior["beta"]
    )
    assert_mean(beta, [-3.01, 6.90, 3.97], rounding=0.02)
    assert beta.std(["chain", "draw"]).values == pytest.approx([1.71, 3.23, 2.12], rel=0.08)


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (x != "student_t")) for x in CASES]
)
def test_the_compiled_density_is_pymcs_own_on_a_row_per_observation(name):
    case, rng = CASES[name], np.random.default_rng(0)
    table = case.log(20, rng)
    times = rng.integers(1, 4, 20)
    plain, read = case.model(table.loc[table.index.repeat(times)]), ReadModel(case.model())
    arms, inputs, outcomes = ReadModel(case.model(table)).history
    (rewards,) = outcomes.values()
    pooled = Statistics(
        1.0 * times, times * rewards, 0.0 * times, rows=DataRows(arms, inputs, rewards)
    )
    free = 0.5 * rng.normal(size=(4, read.prior.free.size))
    logp = plain.compile_logp(mode=NUMPY)
    gaps = read.density.log_posterior(free, pooled) - [logp(read.prior.free.named(x)) for x in free]
    assert gaps == pytest.approx(0 * gaps + gaps[0] * (name == "poisson_offset"), abs=1e-5)

    step = 1e-6 * rng.normal(size=free.shape)
    for data in (pooled, read.no_data()):
        density = read.density.log_posterior
        change = density(free + step, data) - density(free - step, data)
        assert 2 * (density.gradient(free, data) * step).sum(axis=1) == pytest.approx(
            change, rel=1e-4
        )


@pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")
@pytest.mark.parametrize("name", ["poisson_offset", "varying_slopes"])
def test_loo_is_that_of_the_plain_model(name):
    table = CASES[name].log(30, np.random.default_rng(0))
    plain = CASES[name].model(table)
    agent = pmb.ThompsonSampling(plain, seed=1)
    tree = agent.posterior(draws=200, chains=2, log_densities=True, predictive=True)
    (outcome,) = tree.observed_data
    assert np.array_equal(tree.observed_data[outcome], table["reward"])
    assert np.array_equal(tree.constant_data["x"], table["x"])
    assert np.array_equal(tree.constant_data["pulled_arm"], table["arm"])
    assert tree.posterior_predictive[outcome].dims == ("chain", "draw", "pull")
    theirs = tree.copy().drop_nodes("log_likelihood")
    pm.compute_log_likelihood(
        theirs, model=plain, progressbar=False, compile_kwargs={"mode": NUMPY}
    )
    assert tree.log_likelihood[outcome].values == pytest.approx(
        theirs.log_likelihood[outcome].values
    )
    assert az.loo(tree).elpd == pytest.approx(az.loo(theirs).elpd)


def test_the_mean_reward_is_averaged_over_the_visitors_seen():
    tree = fitted().posterior(draws=50, prior=True)
    for group in (tree.posterior, tree.prior):
        assert group["mean_reward"].values == pytest.approx((group["a"] + 0.5 * group["b"]).values)
    assert tree.constant_data["arm_idx"].dims == ("visit",)


@pytest.mark.parametrize(
    ("settings", "why"), [({}, "keep_rewards"), ({"discount": 0.99}, "discount")]
)
def test_rows_that_are_no_single_pulls_are_summed_by_arm(settings, why):
    agent = fitted(np.resize([0.0, 1.0, 3.0], 240), **settings)
    with pytest.warns(UserWarning, match=why):
        tree = agent.posterior(draws=100, log_densities=True, predictive=True)
    assert tree.posterior_predictive["y"].dims == ("chain", "draw", "arm")
    if not settings:
        a, b = (tree.posterior[name].values[0, 0, 0] for name in "ab")
        own = np.resize(PLAYED, 240) == "A"
        each = stats.norm.logpdf(np.resize(REWARDS, 240), a + b * np.resize([0.0, 1.0, 3.0], 240))
        assert tree.log_likelihood["y"].values[0, 0, 0] == pytest.approx(each[own].sum())
        assert_mean(tree.posterior_predictive["y"] - 120 * tree.posterior["mean_reward"], 0)


def test_before_any_data_one_pull_of_each_arm_is_predicted():
    tree = pmb.ThompsonSampling(lines()).posterior(draws=20, predictive=True, log_densities=True)
    assert tree.posterior_predictive["y"].sizes["arm"] == 2
    assert not tree.log_likelihood["y"].any()


def test_the_agents_model_is_the_users_regression_on_its_data():
    model = fitted().model
    assert model.named_vars.keys() == lines().named_vars.keys()
    assert np.array_equal(model.rvs_to_values[model["y"]].data, REWARDS)
    assert np.array_equal(model["x"].get_value(), X)
    assert model.named_vars_to_dims["mu"] == ("visit",)


@pytest.mark.slow
@pytest.mark.parametrize("discount", [1, 0.9])
def test_pymc_samples_the_agents_model(discount):
    agent = fitted(discount=discount)
    theirs = pm.sample(model=agent.model, cores=1, chains=2, random_seed=1, progressbar=False)
    ours = agent.posterior(draws=20_000).posterior["b"].mean(["chain", "draw"]).values
    assert_mean(theirs.posterior["b"], ours, rounding=0.01)
    assert theirs.posterior["mu"].sizes["visit"] == 8


def test_a_fingerprint_ignores_the_rows_and_nothing_else():
    saved = fingerprint(ReadModel(lines()))
    assert compare(ReadModel(lines(placeholder=X)), ["A", "B"], saved) == (None, True)
    assert "likelihood differs" in compare(ReadModel(lines(sigma=2)), ["A", "B"], saved)[0]
    assert (
        "['age'], not the inputs ['x']"
        in compare(ReadModel(lines(name="age")), ["A", "B"], saved)[0]
    )
    assert compare(ReadModel(pmb.models.normal(["A", "B"])), ["A", "B"], saved)[0]


@pytest.mark.parametrize("name", ["spline", "student_t"])
def test_a_saved_agent_opens_with_its_model_on_any_rows(name, tmp_path):
    case = CASES[name]
    agent = pmb.ThompsonSampling(case.model(case.log(10, np.random.default_rng(0))), seed=1)
    agent.save(tmp_path / "agent.nc")
    loaded = pmb.load(tmp_path / "agent.nc", model=case.model())
    assert loaded.statistics.pulls.sum() == 10
    assert loaded.read_model.labels == ARMS
