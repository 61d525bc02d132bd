"""``ep``, ``sun``, ``gibbs`` and ``AlbertChib`` on rows, against grids and published fits."""

from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special

import pmbandit as pmb
from pmbandit.numerics.links import LOGIT, PROBIT
from pmbandit.numerics.sites import matched_site
from pmbandit.numerics.terms import LOG

DRAWS = 20_000
LINKS = {"probit": PROBIT, "logit": LOGIT, "poisson": LOG}


def log_likelihood(kind, eta, total, pulls):
    if kind == "poisson":
        return total * eta - pulls * np.exp(np.minimum(eta, 600))
    log_f = special.log_ndtr if kind == "probit" else special.log_expit
    return total * log_f(eta) + (pulls - total) * log_f(-eta)


@pytest.mark.parametrize("kind", LINKS)
@pytest.mark.parametrize(("total", "pulls"), [(1, 1), (0, 1), (0.3, 0.5), (0, 1e5), (400, 1000)])
def test_a_site_gives_its_cavity_the_tilted_moments(kind, total, pulls):
    for mean, sd in [(0.5, 0.1), (-3, 2), (-25, 1), (8, 4), (-60, 9), (-300, 30), (40, 30)]:
        eta = np.linspace(min(mean - 12 * sd, -30), max(mean + 12 * sd, 30), 400_001)
        weights = special.softmax(
            log_likelihood(kind, eta, total, pulls) - ((eta - mean) / sd) ** 2 / 2
        )
        centre = weights @ eta
        variance = weights @ (eta - centre) ** 2
        rest = pulls if kind == "poisson" else pulls - total
        tau, nu = matched_site(LINKS[kind], float(mean), float(sd**2), float(total), float(rest))
        precision = tau + sd**-2
        assert (nu + mean / sd**2) / precision == pytest.approx(centre, abs=2e-3 * variance**0.5)
        assert 1 / precision == pytest.approx(variance, rel=5e-3)


@cache
def agent_of(kind, backend, discount=1):
    with pm.Model(coords={"arm": ["A", "B", "unplayed"]}) as model:
        arm, x = pm.Data("arm_idx", [0], dims="pull"), pm.Data("x", [0.0], dims="pull")
        eta = (
            pm.Normal("a", -0.5, 1, dims="arm")[arm]
            + pm.Normal("b", 0, 2, dims="arm")[arm] * x
            + x / 4
        )
        if kind == "poisson":
            pm.Poisson("reward", pm.math.exp(eta), dims="pull")
        else:
            pm.Bernoulli(
                "reward",
                (pm.math.invprobit if kind == "probit" else pm.math.invlogit)(eta),
                dims="pull",
            )
    return pmb.ThompsonSampling(model, backend, discount=discount, seed=1)


def log(kind, n):
    rng = np.random.default_rng(2)
    arm, x = rng.integers(2, size=n), rng.normal(size=n).round(1)
    eta = -1 + arm * x
    y = rng.poisson(np.exp(eta)) if kind == "poisson" else rng.random(n) < special.expit(eta)
    return pd.DataFrame(
        {"arm": np.array(["A", "B"])[arm], "x": x, "y": y.astype(float), "weight": 1.0}
    )


def on_a_grid(kind, table):
    """The means and sds of (a, b) by arm, and the log evidence."""
    a, b = np.meshgrid(np.linspace(-4, 2, 201), np.linspace(-4, 4, 201))
    means, sds, evidence = [], [], -special.gammaln(table["y"] + 1).sum()
    for _, part in table.assign(total=table["y"] * table["weight"]).groupby("arm"):
        density = -((a + 0.5) ** 2) / 2 - b**2 / 8 - np.log(4 * np.pi)
        for x, (total, pulls) in part.groupby("x")[["total", "weight"]].sum().iterrows():
            density += log_likelihood(kind, a + b * x + x / 4, total, pulls)
        evidence += special.logsumexp(density) + np.log(0.03 * 0.04)
        weights = special.softmax(density)
        means.append([(weights * x).sum() for x in (a, b)])
        sds.append(np.sqrt([(weights * x**2).sum() for x in (a, b)] - np.square(means[-1])))
    return np.array([*means, [-0.5, 0]]), np.array([*sds, [1, 2]]), evidence


def assert_moments(posterior, means, sds, error=0.0, effective=DRAWS):
    found = np.stack([posterior[name].to_numpy().reshape(-1, 3) for name in "ab"], axis=-1)
    assert np.abs((found.mean(0) - means) / sds).max() < error + 4 / np.sqrt(effective)
    assert np.abs(found.std(0) / sds - 1).max() < error + 4 / np.sqrt(2 * effective)


@pytest.mark.parametrize("kind", LINKS)
@pytest.mark.parametrize("how", ["at once", "singly", "sorted", "discounted"])
def test_ep_is_within_its_stated_error(kind, how):
    table, discount = log(kind, 400), 0.99 if how == "discounted" else 1
    agent = agent_of(kind, "ep", discount).copy(1)
    if how == "at once":
        agent.update(table["arm"], table["y"], context=table)
    else:
        for arm, x, y, _ in (table.sort_values("y") if how == "sorted" else table).itertuples(
            False
        ):
            agent.update(arm, y, context={"x": x}, elapsed=1)
            agent.select(context={"x": x})
    means, sds, evidence = on_a_grid(
        kind, table.assign(weight=discount ** np.arange(399.0, -1, -1))
    )
    error = {"at once": 0.01, "sorted": 0.2}.get(how, 0.1)
    assert_moments(agent.posterior(DRAWS, 1).posterior, means, sds, error)
    if discount == 1:
        assert agent.log_evidence() == pytest.approx(evidence, abs=0.02)


def test_ep_takes_the_logit_link_in_the_short_form():
    agent = pmb.ThompsonSampling(pmb.models.logit(2, sigma=2), "ep", seed=1)
    agent.update([0, 1], [0, 7], trials=[500, 8])
    eta = np.linspace(-20, 20, 40_001)
    density = log_likelihood("logit", eta, *np.array([[0, 7], [500, 8]])[..., None]) - eta**2 / 8
    evidence = special.logsumexp(density, axis=1) + np.log(1e-3 / np.sqrt(8 * np.pi))
    assert agent.log_evidence() == pytest.approx(evidence.sum(), abs=1e-5)


@pytest.mark.parametrize("backend", ["sun", "gibbs"])
def test_exact_probit_samplers_take_rows_block_by_block(backend):
    table, agent = log("probit", 120), agent_of("probit", backend).copy(1)
    for part in (table[:0], table[:60], table[60:]):
        agent.update(part["arm"], part["y"], context=part)
        agent.select(context={"x": 0.0})
    means, sds, evidence = on_a_grid("probit", table)
    effective = DRAWS if backend == "sun" else DRAWS / 5
    assert_moments(agent.posterior(DRAWS, 1).posterior, means, sds, effective=effective)
    if backend == "sun":
        assert agent.log_evidence() == pytest.approx(evidence, abs=0.05)
        assert 0 < agent.diagnostics()["acceptance_rate"] <= 1


def test_albert_chib_samples_the_model_of_an_agent_with_rows():
    table, agent = log("probit", 120), agent_of("probit", "ep").copy(1)
    agent.update(table["arm"], table["y"], context=table)
    with agent.model:
        trace = pm.sample(3000, tune=20, step=pmb.AlbertChib(), chains=1, random_seed=1, quiet=True)
    assert_moments(trace.posterior, *on_a_grid("probit", table)[:2], effective=600)


def published(design, y, mu, sigma, backend):
    with pm.Model(coords={"arm": ["all"]}) as model:
        pm.Data("arm_idx", np.zeros(len(y), int), dims="pull")
        x = pm.Data("x", np.asarray(design, float), dims=("pull", "feature"))
        theta = pm.Normal("theta", mu, sigma, shape=design.shape[1] + 1)
        pm.Bernoulli("y", pm.math.invprobit(theta[0] + x @ theta[1:]), observed=y, dims="pull")
    return pmb.ThompsonSampling(model, backend, seed=1)


@pytest.mark.parametrize(("backend", "error"), [("sun", 0.05), ("ep", 0.2)])
@pytest.mark.parametrize(("columns", "evidence"), [("age", -43.16), ("acid size xray", -34.55)])
def test_the_evidence_of_the_nodal_data(data, backend, error, columns, evidence):
    table = data("nodal.csv").assign(acid=lambda t: np.log(t["acid"]))
    agent = published(table[columns.split()], table["y"], 0.75, 5, backend)
    assert agent.log_evidence() == pytest.approx(evidence, abs=error)


def test_the_posterior_of_the_lupus_data(data):
    table = data("lupus.csv")
    agent = published(table[["x1", "x2"]], table["response"], 0, 100, "sun")
    theta, sds = (
        agent.posterior(DRAWS, 1).posterior["theta"].to_numpy()[0],
        np.array([1.71, 3.23, 2.12]),
    )
    assert np.abs((theta.mean(0) - [-3.01, 6.90, 3.97]) / sds).max() < 0.005 + 4 / np.sqrt(DRAWS)
    assert theta.std(0) == pytest.approx(sds, rel=0.005 + 4 / np.sqrt(DRAWS))


@pytest.mark.parametrize("backend", ["ep", "sun", "gibbs"])
@pytest.mark.parametrize("rows", [0, 30])
def test_a_saved_agent_goes_on_as_the_live_one(backend, rows, tmp_path):
    table, agent = log("probit", 34), agent_of("probit", backend).copy(1)
    agent.update(table["arm"][:rows], table["y"][:rows], context=table[:rows])
    agent.select(context={"x": 0.0})
    agent.save(tmp_path / "agent.nc")
    both = agent, pmb.load(tmp_path / "agent.nc", model=agent.read_model.source)
    for each in both:
        each.update(table["arm"][30:], table["y"][30:], context=table[30:])
    assert list(both[0].select(context=table)) == list(both[1].select(context=table))


@pytest.mark.parametrize("kind", LINKS)
@pytest.mark.parametrize("discount", [1, 0.8])
def test_ep_takes_large_batches_within_its_stated_error(kind, discount):
    """The batches need no refit, a refit of all sites at once, and one site after another."""
    ends = [10, 400, 1500, 1700, 1900, 4000]
    table, agent = log(kind, ends[-1]), agent_of(kind, "ep", discount).copy(1)
    for part in np.split(np.arange(len(table)), ends[:-1]):
        seen = table[: part[-1] + 1]
        table.loc[: part[0] - 1, "weight"] *= discount
        agent.update(seen["arm"][part], seen["y"][part], context=seen.loc[part], elapsed=1)
        if len(seen) in (400, 1900, 4000):
            means, sds, _ = on_a_grid(kind, table[: len(seen)])
            assert_moments(agent.posterior(DRAWS, 1).posterior, means, sds, 0.05)
        agent.select(context={"x": 0.0})
