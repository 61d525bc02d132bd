"""Revenue, counts and ratings under ``Drift``, against posteriors computed without it."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pmbandit as pmb
from pmbandit.backends import Drift
from pmbandit.backends.drift import chain

models = pmb.models
FEW = pd.DataFrame({"arm": [0, 0, 0, 1, 1, 1, 0, 1], "period": [0, 0, 0, 0, 2, 2, 2, 2]})


def ratings(arms, periods, **options):
    table = pmb.factorial(a=2, b=2)[:3].reset_index(drop=True) if np.isscalar(arms) else arms
    return models.ratings(table, [1, 2, 4, 9], **options)


CASES = {
    "revenue": (models.revenue, {"rate": 0.4, "amount": 20}, [0, 12, 31, 0, 0, 44, 0, 0]),
    "counts": (models.counts, {"mean": 4}, [2, 3, 14, 0, 1, 6, 5, 0]),
    "ratings": (ratings, {"alpha": [1, 0.5, 2, 1]}, [1, 4, 4, 9, 9, 4, 1, 9]),
}


def figures(read, values):
    """Bounded figures of each parameter's location and spread, on its unconstrained scale."""
    free = read.prior.unconstrain(values)
    free -= np.median(read.prior.unconstrain(read.prior.forward_draws(99, generator())), axis=0)
    return np.hstack([np.tanh(free), np.tanh(2 * free) ** 2])


def generator():
    return np.random.default_rng(0)


def chains_of(read, tree):
    """The figures of a tree's draws, with their standard errors."""
    chains, draws = (tree.posterior.sizes[name] for name in ("chain", "draw"))
    values = [tree.posterior[name].to_numpy().reshape(chains * draws, -1) for name in read.names]
    found = figures(read, np.hstack(values))
    errors = [az.mcse(column.reshape(chains, draws)) for column in found.T]
    return found.mean(axis=0), np.ravel(errors)


def assert_agree(ours, theirs):
    gaps = (ours[0] - theirs[0]) / np.hypot(ours[1], theirs[1])
    assert np.abs(gaps).max() < 4.5, gaps.round(1)


@pytest.fixture(
    scope="module",
    params=[
        ("revenue", 3),
        pytest.param(("counts", 3), marks=pytest.mark.slow),
        ("counts", None),
        ("ratings", None),
    ],
    ids=str,
)
def few(request):
    """A few rewards that leave one arm unplayed, and their log densities at draws of the prior."""
    (name, periods), n = request.param, 60_000
    build, guesses, rewards = CASES[name]
    agent = pmb.ThompsonSampling(build(3, periods=periods, **guesses), seed=1)
    read, inputs = agent.read_model, FEW[["period"] if periods else []].to_numpy(float)
    values = read.prior.forward_draws(n, generator())
    logs = read.row_functions.log_density(
        values, FEW["arm"].to_numpy(), inputs, np.array(rewards, float)
    )
    return agent, rewards, values, logs


def weighted(found, logs):
    weights = np.exp(logs - logs.max())
    mean = (weights := weights / weights.sum()) @ found
    return mean, np.sqrt(weights**2 @ (found - mean) ** 2)


@pytest.mark.parametrize("seen", [1, len(FEW)])
def test_all_parameters_agree_with_importance_sampling(few, seen):
    start, rewards, values, logs = few
    agent, read = start.copy(1), start.read_model
    agent.update(FEW["arm"][:seen], rewards[:seen], context=FEW[:seen])
    assert agent.backend.name == "drift"
    theirs = weighted(figures(read, values), logs[:seen].sum(axis=0))
    assert_agree(chains_of(read, agent.posterior(3000, 2)), theirs)


@pytest.mark.parametrize("discount", [1, 0.9])
@pytest.mark.slow
def test_single_rewards_are_reweighted_to_the_same_posterior(few, discount):
    start, rewards, values, logs = few
    agent = pmb.ThompsonSampling(start.read_model.source, discount=discount, seed=2)
    read, reweighted = agent.read_model, 0
    inputs = np.full((3, read.inputs.width), 2.0)
    found = np.tanh(read.row_functions.scores(values, np.arange(3), inputs).T / 8)
    for seen, (row, reward) in enumerate(zip(FEW.to_dict("records"), rewards, strict=True), 1):
        agent.update(row["arm"], reward, context=pd.Series(row), elapsed=1)
        agent.select()
        means, weights = agent.sample(context={"period": 2} if read.drift.periods else None)
        reweighted += np.ptp(weights) > 0
        ours = np.tanh(means / 8)
        error = ours.std(axis=0) / np.sqrt(agent.diagnostics()["effective_size"])
        fading = discount ** np.arange(seen)[::-1]
        assert_agree((weights @ ours, error), weighted(found, fading @ logs[:seen]))
    assert reweighted >= 2 or (discount < 1 and read.drift.periods)


@pytest.fixture(scope="module")
def shop():
    return pmb.ThompsonSampling(models.revenue(2, periods=3, rate=0.9, amount=20))


@pytest.mark.parametrize("size", [15, 50])
@pytest.mark.parametrize("others", [[], [20.0]], ids=["alone in its period", "alone in its cell"])
def test_a_lone_large_sale_gives_one_posterior_from_any_start(shop, size, others, monkeypatch):
    sales = np.r_[20.0 * size, generator().lognormal(3, 0.3, 12), others]
    arm = np.r_[0, [0] * 10, 1, 1, [1] * len(others)].astype(int)
    period = np.r_[2, [0, 1] * 6, [2] * len(others)].astype(int)

    # These are draws of the amounts' prior, which is written out here, and their weights.
    rng, n = generator(), 400_000
    step, cell = rng.lognormal(np.log([[0.02], [0.015]]), [[1.25], [1]], (2, n))
    level = rng.normal(np.log(20), 1, n)
    log_sd = level + rng.normal(-0.5, 1, n) + rng.normal(size=(2, n))
    eta = level + rng.normal(0, 0.5, (2, n)) + cell * rng.normal(size=(3, 2, n))
    eta += step * rng.normal(size=(3, 1, n)).cumsum(axis=0)
    logs = np.where((step < 0.1) & (cell < 0.05), 0.0, -np.inf)
    for y, a, p in zip(sales, arm, period, strict=True):
        squares = (y - np.exp(eta[p, a])) ** 2 + (0.05 * y) ** 2
        logs -= log_sd[a] + 0.5 * squares * np.exp(-2 * log_sd[a])
    theirs = weighted(np.c_[log_sd.T, np.log(step), np.log(cell)], logs)

    def ours():
        agent = shop.copy(1)
        agent.update(arm, sales, context=pd.DataFrame({"period": period}))
        assert agent.backend.name == "drift"
        drawn = agent.posterior(2000, 2).posterior
        names = "amount_sd", "amount_drift_scale", "amount_cell_scale"
        found = np.log(np.dstack([drawn[name] for name in names]))
        return found.mean(axis=(0, 1)), np.ravel([az.mcse(x.T) for x in found.T])

    def without_the_large_sale(part, seen, usual=chain.first_spreads):
        spreads = usual(part, seen)
        spreads.logs[:], spreads.pairs[:] = np.log(6), (np.log(6), 1 / 36)
        return spreads

    assert_agree(ours(), theirs)
    monkeypatch.setattr(chain, "first_spreads", without_the_large_sale)
    assert_agree(ours(), theirs)


@pytest.mark.parametrize("name", ["revenue", "counts"])
def test_moves_of_single_arms_keep_the_posterior(name, monkeypatch):
    """They serve thousands of arms, whose Hamiltonian moves need this many steps."""
    tune = vars(chain.Chain)["_tune"]

    def with_many_steps(one, n):
        tune(one, n)
        vars(one)["_tuning"] = vars(one)["_tuning"]._replace(steps=16.0)

    monkeypatch.setattr(chain.Chain, "_tune", with_many_steps)
    build, guesses, rewards = CASES[name]
    agent = pmb.ThompsonSampling(build(3, **guesses), seed=1)
    agent.update(FEW["arm"], rewards)
    read, data = (
        agent.read_model,
        (FEW["arm"].to_numpy(), np.empty((8, 0)), np.array(rewards) + 0.0),
    )
    values = read.prior.forward_draws(100_000, generator())
    logs = read.row_functions.log_density(values, *data).sum(axis=0)
    assert_agree(chains_of(read, agent.posterior(5000, 2)), weighted(figures(read, values), logs))


def test_late_rewards_for_an_early_period_count():
    agent = pmb.ThompsonSampling(models.counts(2, periods=9), Drift(500), seed=1)
    log = pd.DataFrame({"arm": [0, 1] * 90, "period": np.arange(180) // 20})
    agent.update(log["arm"], np.arange(180) // 2 % 5, context=log)
    before = agent.summary(context={"period": 0})["mean"]
    agent.update([1] * 30, [9] * 30, context={"period": 0})
    assert (agent.summary(context={"period": 0})["mean"] > before)[1]


@pytest.mark.parametrize("change", ["potential", "mean", "threshold"])
def test_a_changed_model_goes_to_another_backend(change):
    with models.counts(2, context=pd.DataFrame({"x": [1.0, 2.0]})) as model:
        mean = model["reward"].owner.op.dist_params(model["reward"].owner)
        mean = mean[0] * (1 / mean[1] - 1)
        if change == "potential":
            pm.Potential("calm", -model["dispersion"].sum())
        else:
            factor = 2.0 if change == "mean" else model["x"] < 100
            pm.Deterministic("mean_reward", mean * factor, dims="pull")
    assert models.ReadModel(model).drift is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "arms", "periods", "visitors"),
    [
        ("revenue", 2, 7, 3000),
        ("counts", 2, 7, 400),
        ("revenue", pmb.factorial(a=2, b=3), None, 1500),
        ("ratings", pmb.factorial(a=2, b=3), None, 1500),
    ],
)
def test_a_long_run_of_pm_sample_agrees(name, arms, periods, visitors):
    agent, rng = pmb.ThompsonSampling(CASES[name][0](arms, periods=periods)), generator()
    arm, period = rng.integers(len(agent.arms), size=visitors), rng.integers(7, size=visitors)
    level = np.exp(0.2 * arm + 0.08 * period)
    rewards = rng.poisson(8 * level * rng.gamma(2, 0.5, visitors))
    if name == "revenue":
        rewards = (rng.random(visitors) < 0.03 * level) * rng.lognormal(3, 0.8, visitors) * level
    if name == "ratings":
        rewards = np.array([1, 4, 9])[np.digitize(rewards, [8, 20])]
    agent.update(agent.arms[arm], rewards, context=pd.DataFrame({"period": period}))
    tree = pm.sample(
        6000,
        tune=600,
        chains=2,
        cores=1,
        target_accept=0.9,
        model=agent.model,
        random_seed=1,
        quiet=True,
        compute_convergence_checks=False,
    )
    read = agent.read_model
    assert_agree(chains_of(read, agent.posterior(20_000, 2, seed=1)), chains_of(read, tree))
