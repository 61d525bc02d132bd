"""Known probit posteriors, from every backend that serves them.

Tolerances are four Monte Carlo standard errors, from ArviZ, plus the rounding of the answer.
"""

from functools import cache

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import pmbandit as pmb
from pmbandit.backends import SMC

BACKENDS = ["smc", "sun", "nuts", "gibbs"]
NUTS_IS_SLOW = pytest.mark.parametrize(  # It would compile each of a test's models.
    "backend", [pytest.param(x, marks=[pytest.mark.slow] * (x == "nuts")) for x in BACKENDS]
)
TWO_ROWS = ((1.0, 0.0), (1.0, 1.0))


@cache
def blank(design, mu=0, sigma=1):
    """Agents made from one agent share its compiled code."""
    arms = design if isinstance(design, int) else np.array(design)
    return pmb.ThompsonSampling(pmb.models.probit(arms, mu=mu, sigma=sigma))


def fitted(agent, backend, totals, trials):
    agent = agent.with_backend(backend, seed=1)
    agent.update(agent.arms, totals, trials=trials)
    return agent


def assert_moments(agent, means, sds, rounding, draws=2500):
    theta = agent.posterior(draws)["posterior"].to_dataset()[["theta"]]
    for name, truth, found in (("mean", means, theta.mean), ("sd", sds, theta.std)):
        error = az.mcse(theta, method=name)["theta"].to_numpy()
        assert (error < 0.1 * np.array(sds)).all()  # a stuck chain must not pass on its wide error
        gap = found(("chain", "draw"))["theta"].to_numpy() - truth
        assert (np.abs(gap) <= 4 * error + rounding).all(), (name, gap, error)


def assert_evidence(agent, truth, rounding):
    values = [
        agent.copy(seed).log_evidence() for seed in range(8 if agent.backend.name != "nuts" else 4)
    ]
    assert (
        abs(np.mean(values) - truth) <= 4 * np.std(values, ddof=1) / np.sqrt(len(values)) + rounding
    )
    assert np.std(values) < 0.15


def assert_share(agent, arm, truth):
    """P(best) of the live sample, whose effective size is at least 1,000 except under Gibbs."""
    size = agent.diagnostics()["effective_size"] if agent.backend.name == "gibbs" else 1000
    assert abs(agent.prob_best()[arm] - truth) <= 4 * np.sqrt(truth * (1 - truth) / size) + 5e-4


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param


@pytest.mark.parametrize("arms", [((1.0, 0.0), (0.0, 1.0)), 2], ids=["design", "plain arms"])
@NUTS_IS_SLOW
def test_one_coefficient_per_arm(backend, arms):
    agent = fitted(blank(arms), backend, [2, 7], [6, 8])
    assert_moments(agent, [-0.3527, 0.9323], [0.4687, 0.4751], 5e-5)
    assert_evidence(agent, -8.9306, 5e-5)


@pytest.mark.parametrize(
    ("mu", "sigma", "total", "trials", "mean", "sd"),
    [
        (0, 1, 1, 1, 0.5642, 0.8256),
        (15, 0.1, 0, 1, 14.8508, 0.0995),
        (-45, 0.1, 1, 1, -44.5542, 0.0995),
        (0, 1, 3, 20_000, -3.5719, 0.1384),
        (0, 1, 0, 10**6, -4.8629, 0.2480),
    ],
    ids=["one success", "far above", "far below", "rare", "never"],
)
@NUTS_IS_SLOW
def test_one_arm_far_into_the_tails(backend, mu, sigma, total, trials, mean, sd):
    if backend == "gibbs" and trials > 1:
        pytest.skip("Gibbs needs far more draws here; see test_gibbs.py")
    agent = fitted(blank(((1.0,),), mu, sigma), backend, [total], [trials])
    assert_moments(agent, [mean], [sd], 5e-5)


def test_a_shared_intercept(backend):
    agent = fitted(blank(TWO_ROWS), backend, [15, 26], 50)
    assert_moments(agent, [-0.493, 0.527], [0.180, 0.247], 5e-4)
    assert_share(agent, 1, 0.984)
    assert_evidence(agent, -68.900, 5e-4)


@pytest.mark.parametrize("backend", ["smc", SMC(cutoff=20), "sun", "gibbs"], ids=str)
def test_one_reward_at_a_time_gives_the_same(backend):
    rows = [(0, 1)] * 15 + [(0, 0)] * 35 + [(1, 1)] * 26 + [(1, 0)] * 24
    agent = blank(TWO_ROWS).with_backend(backend, seed=1)
    for arm, reward in np.random.default_rng(0).permutation(rows):
        agent.select()
        agent.update(arm, reward)
    assert_share(agent, 1, 0.984)
    assert agent.log_evidence() == pytest.approx(-68.900, abs=0.15)
    means, weights = agent.sample()
    assert weights @ means == pytest.approx([0.3139, 0.5134], abs=4 * 0.07 / np.sqrt(500))


def test_draws_are_joint(backend):
    assert_share(blank(TWO_ROWS, (0, 0.1), (3, 0.05)).with_backend(backend, seed=1), 1, 0.977)


def test_the_posterior_survives_netcdf_and_suits_arviz(backend, tmp_path):
    tree = fitted(blank(TWO_ROWS), backend, [15, 26], 50).posterior(
        300, 2, predictive=True, log_densities=True
    )
    tree.to_netcdf(tmp_path / "draws.nc", engine="h5netcdf")
    back = xr.load_datatree(tmp_path / "draws.nc", engine="h5netcdf")
    xr.testing.assert_equal(tree, back)
    assert list(az.summary(back).index) == [
        "theta[x0]",
        "theta[x1]",
        "mean_reward[0]",
        "mean_reward[1]",
    ]
    assert az.psense_summary(back, var_names=["theta"])["prior"].max() < 0.05
    totals = back["posterior_predictive"]["reward"].mean(("chain", "draw"))
    totals = totals.groupby(back["constant_data"]["pulled_arm"]).sum()
    assert totals.to_numpy() == pytest.approx([15.7, 25.7], abs=1.5)
    az.plot_trace(back)
    az.plot_ppc_interval(back)
    plt.close("all")


@pytest.mark.parametrize(
    "arguments",
    [{"sigma": 0}, {"cov": [[1, 2], [2, 1]]}, {"arms": [[1, np.nan], [1, 1]]}, {"mu": np.inf}],
    ids=str,
)
def test_an_impossible_prior_or_design_is_refused(arguments):
    with pytest.raises(ValueError, match=r"above 0|positive definite|must be finite"):
        pmb.models.probit(**{"arms": np.array(TWO_ROWS)} | arguments)


@pytest.mark.parametrize("backend", ["smc", "nuts"])
@pytest.mark.slow
def test_many_rounds_compile_once(backend, monkeypatch):
    with pm.Model(coords={"arm": [0, 1]}) as model:
        theta = pm.Laplace("theta", 0, 1, shape=2)
        pm.Bernoulli("reward", p=pm.math.invprobit(np.array(TWO_ROWS) @ theta), dims="arm")
    agent = pmb.ThompsonSampling(
        model, SMC(500) if backend == "smc" else pmb.backends.NUTS(400, 100), seed=1
    )
    agent.update([0, 1], [15, 26], trials=50)
    agent.select()
    monkeypatch.setattr("pytensor.compile.maker.FunctionMaker.create", None)
    for t in range(200):
        agent.update(agent.select(), t % 2)
    assert agent.summary()["pulls"].sum() == 300


def test_plain_smc_collapses_and_says_so():
    counts = {}
    for move in (True, False):
        agent = blank(TWO_ROWS).with_backend(SMC(2000, move=move), seed=1)
        for t in range(300):
            agent.update(agent.select(), t % 4 == 0)
        counts[move] = agent.diagnostics()["distinct_particles"]
    assert counts[False] < 100 < 1900 < counts[True]
    assert agent.posterior()["posterior"].sizes["chain"] == 1


def test_web_signup_in_one_update(backend, data):
    table = data("web_signup.csv")
    arms = table.iloc[:, :4].astype("category")
    agent = fitted(
        pmb.ThompsonSampling(pmb.models.probit(arms, sigma=1)),
        backend,
        table.signups,
        table.visitors,
    )
    means = [-2.1473, 0.0993, 0.0082, 0.0449, 0.0898, 0.0475, 0.0599]
    assert_moments(agent, means, [0.0389, 0.0342, 0.0353, 0.0354, 0.0347, 0.0283, 0.0283], 5e-5)
    assert arms.loc[agent.prob_best().idxmax()].tolist() == [2, 3, 2, 2]
    assert_share(agent, agent.prob_best().idxmax(), 0.844)
    if backend in ("smc", "sun"):
        assert_evidence(agent, -4178.05, 5e-3)


@pytest.mark.parametrize(
    "backend", ["smc", "sun", "gibbs", pytest.param("nuts", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(
    ("columns", "truth"),
    [
        ([], -38.50),
        (["age"], -43.16),
        (["acid"], -37.92),
        (["xray"], -35.32),
        (["acid", "size"], -36.13),
        (["acid", "size", "xray"], -34.55),
        (["acid", "size", "xray", "grade"], -36.24),
    ],
)
@pytest.mark.slow
def test_nodal_evidence(backend, columns, truth, data):
    table = data("nodal.csv").assign(acid=lambda t: np.log(t.acid), one=1.0)
    model = pmb.models.probit(table[["one", *columns]], mu=0.75, sigma=5)
    assert_evidence(fitted(pmb.ThompsonSampling(model), backend, table.y, 1), truth, 0.01)


@pytest.mark.slow
def test_lupus_is_nearly_separated(backend, data):
    table = data("lupus.csv")
    model = pmb.models.probit(table[["x1", "x2"]], sigma=100)
    agent = fitted(pmb.ThompsonSampling(model), backend, table.response, 1)
    draws = 50_000 if backend == "gibbs" else 2500
    assert_moments(agent, [-3.01, 6.90, 3.97], [1.71, 3.23, 2.12], 0.01, draws)


@pytest.mark.slow
def test_wide_lesion_data_agree_between_exact_draws_and_nuts(data):
    table = data("lesion.csv")
    features = table.drop(columns="y")
    model = pmb.models.probit((features - features.mean()) / features.std(), sigma=1)
    agent = pmb.ThompsonSampling(model)
    assert (agent.backend.name, agent.read_model.size) == ("nuts", 930)
    trees = [
        fitted(agent, b, table.y, 1).posterior(1000, 2)["posterior"].to_dataset()[["theta"]]
        for b in ("sun", "nuts")
    ]
    gap = trees[0].mean(("chain", "draw")) - trees[1].mean(("chain", "draw"))
    z = pd.Series((gap / np.hypot(*(az.mcse(tree) for tree in trees)))["theta"])
    assert z.abs().max() < 4.5  # the largest of 930
    assert z.std() < 1.2
