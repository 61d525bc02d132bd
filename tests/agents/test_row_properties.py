"""Properties of agents with inputs or several outcomes that hold for any data."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import strategies as st
from scipy import special, stats

import pmbandit as pmb
from pmbandit.outcomes import parts_of
from tests.properties import efforts, for_all

ARMS = ["a", "b", "c"]
OUTCOMES = {
    "regression": lambda arm, x: pm.Normal(
        "y", pm.Normal("level", dims="arm")[arm] + pm.Normal("slope") * x, 2, dims="pull"
    ),
    "exposure": lambda arm, x: pm.Poisson(
        "count", pm.Gamma("rate", 2, 1, dims="arm")[arm] * x, dims="pull"
    ),
    "amount": lambda arm, x: pm.Gamma(
        "amount", pm.Exponential("shape", 1), pm.Exponential("lam", 1, dims="arm")[arm], dims="pull"
    ),
}


@cache
def blank(name, discount=1.0):
    with pm.Model(coords={"arm": ARMS}) as model:
        arm, x = pm.Data("arm_idx", [0], dims="pull"), pm.Data("x", [1.0], dims="pull")
        if name == "amount":  # Its input only shifts the mean reward, so rewards are compressed.
            OUTCOMES[name](arm, x)
            pm.Deterministic("mean_reward", x - model["lam"][arm], dims="pull")
        elif name == "several":
            for make in OUTCOMES.values():
                make(arm, x)
            pm.Deterministic("mean_reward", model["level"], dims="arm")
        else:
            OUTCOMES[name](arm, x)
    return pmb.ThompsonSampling(model, discount=discount)


@st.composite
def logs(draw):
    """Few distinct inputs, and often enough rows that they are pooled and compressed."""
    rng, size = (
        np.random.default_rng(draw(st.integers(0, 99))),
        draw(st.sampled_from([90, 7, 250, 1])),
    )
    xs = draw(st.lists(st.floats(0.01, 30), min_size=1, max_size=4))
    amounts = rng.lognormal(draw(st.floats(-8, 8)), draw(st.sampled_from([1, 0, 1e-9, 4])), size)
    log = {"arm": rng.choice(ARMS[: draw(st.integers(1, 3))], size), "x": rng.choice(xs, size)}
    return pd.DataFrame(log | {"y": rng.normal(size=size), "count": rng.poisson(2, size)}).assign(
        amount=amounts
    )


@st.composite
def histories(draw):
    """A log, and its rows in another order and in batches."""
    log = draw(logs())
    order = np.random.default_rng(draw(st.integers(0, 99))).permutation(len(log))
    cuts = sorted([*draw(st.lists(st.integers(0, len(log)), max_size=5)), len(log) - 1])
    return log, [log.iloc[rows] for rows in np.split(order, cuts) if len(rows)]


def tell(agent, batch, **options):
    outcomes = agent.outcomes
    if len(batch) == 1:  # A single pull takes a way of its own.
        (row,) = batch.to_dict("records")
        rewards = {x: row[x] for x in outcomes} if len(outcomes) > 1 else row[outcomes[0]]
        agent.update(row["arm"], rewards, context={"x": row["x"]}, **options)
    else:
        rewards = batch[outcomes] if len(outcomes) > 1 else batch[outcomes[0]]
        agent.update(batch["arm"], rewards, context=batch[["x"]], **options)
    return agent


def told(name, batches, fit=False):
    agent = blank(name).copy(1)
    for batch in batches:
        tell(agent, batch)
        if fit:
            agent.select(context={"x": 1.0})
    return agent


def cell_sums(arms, x, weights, rewards, outcome):
    """Each cell's pulls, its total, and its log likelihood under parameters of its own."""
    terms = {"pulls": weights, "total": weights * rewards}
    if outcome == "amount":  # The others keep no single rewards, and need none.
        terms = {"pulls": weights} | {a: weights * stats.gamma.logpdf(rewards, a) for a in (0.5, 3)}
    return pd.DataFrame(terms).groupby([arms, x]).sum()


def assert_holds(agent, log):
    """The rows that backends get have the statistics of a log, whose rows may have a weight."""
    for outcome, data in parts_of(agent.current_parts().observations, agent.outcomes).items():
        seen, found = log[log[outcome].notna()].reset_index(drop=True), data.statistics()
        arms, weights = seen["arm"].map(ARMS.index), seen.get("weight", pd.Series(1.0, seen.index))
        np.testing.assert_allclose(data.pulls, np.bincount(arms.astype(int), weights, 3))
        rewards = found.rows.rewards if outcome == "amount" else found.total / found.pulls
        np.testing.assert_allclose(
            cell_sums(found.rows.arms, found.rows.inputs[:, 0], found.pulls, rewards, outcome),
            cell_sums(arms, seen["x"], weights, seen[outcome], outcome),
            rtol=1e-7,
        )


def exact_evidence(name, log):
    arms, x = pd.get_dummies(log["arm"]).to_numpy(float), log["x"].to_numpy()
    if name == "regression":
        covariance = arms @ arms.T + np.outer(x, x) + 4 * np.eye(len(x))
        return stats.multivariate_normal(cov=covariance).logpdf(log["y"])
    counts = log["count"].to_numpy()
    shapes, rates = 2 + counts @ arms, 1 + x @ arms
    fixed = counts @ np.log(x) - special.gammaln(counts + 1).sum()
    return fixed + (special.gammaln(shapes) - shapes * np.log(rates)).sum()


@efforts
@pytest.mark.parametrize("name", ["regression", "exposure"])
def test_any_order_and_batching_give_the_closed_form(name, effort):
    @for_all(10 * effort, histories())
    def _(history):
        log, agent = history[0], told(name, history[1], fit=True)
        assert_holds(agent, log)
        assert agent.log_evidence() == pytest.approx(exact_evidence(name, log), abs=1e-6)
        # The fit that was carried from batch to batch decides as a fit of all rows at once does.
        found, expected = (x.summary(context={"x": 2.0}) for x in (agent, told(name, [log])))
        assert (abs(found["mean"] - expected["mean"]) < 5 * expected["sd"] / 20_000**0.5).all()


@efforts
@pytest.mark.parametrize("name", ["amount", "several"])
def test_pooling_and_compression_keep_the_log_likelihood_under_a_discount(name, effort):
    @for_all(15 * effort, histories(), st.sampled_from([0, 1, 2.5]))
    def _(history, elapsed):
        agent, batches = blank(name, 0.5).copy(1), history[1]
        for batch in batches:
            tell(agent, batch, elapsed=elapsed)
        aged = [x.assign(weight=0.5 ** (elapsed * age)) for age, x in enumerate(batches[::-1])]
        assert_holds(agent, pd.concat(aged))


@efforts
def test_an_outcome_that_is_nan_is_one_that_is_left_out(effort):
    @for_all(10 * effort, logs(), st.integers(0, 99), st.sampled_from([0.4, 0.95]))
    def _(log, seed, share):
        names = blank("several", 0.5).outcomes
        log[names] = log[names].mask(np.random.default_rng(seed).random((len(log), 3)) < share)
        together, apart = blank("several", 0.5).copy(1), blank("several", 0.5).copy(1)
        tell(together, log, elapsed=0)
        for name in names:
            seen = log[log[name].notna()]
            apart.update(seen["arm"], seen[[name]], context=seen[["x"]], elapsed=0)
        assert_holds(together, log)
        assert_holds(apart, log)
        assert together.statistics.pulls.sum() == log[names].notna().any(axis=1).sum()


FAULTS = [("arm", "z"), ("x", np.nan), ("x", -1.0), ("y", np.inf), ("count", 0.5), ("amount", -1.0)]


@efforts
def test_a_refused_update_changes_nothing(effort):
    @for_all(12 * effort, logs(), logs(), st.sampled_from(FAULTS), st.integers(0, 250))
    def _(log, batch, fault, row):
        agent, bad = (
            tell(blank("several", 0.5).copy(1), log, elapsed=0),
            batch.astype({"count": float}),
        )
        bad.loc[row % len(bad), fault[0]] = fault[1]
        with pytest.raises(ValueError, match=r"position|row|'x'|'z'"):
            tell(agent, bad, elapsed=3)
        assert_holds(agent, log)
        # The refused rows must not show up in the arrays that later tables share.
        assert_holds(tell(agent, batch, elapsed=0), pd.concat([log, batch]))


@efforts
@pytest.mark.parametrize("name", ["regression", "several"])
def test_an_agent_that_is_saved_or_pickled_goes_on_as_it_would_have(name, effort, tmp_path):
    is_exact, start = name == "regression", blank(name, 0.5)

    @for_all(3 * effort, logs(), logs())
    def _(log, later):
        agent, path = tell(start.copy(1), log, elapsed=0), tmp_path / "agent.nc"
        if is_exact:
            agent.select(context={"x": 1.0})
        path.unlink(missing_ok=True)
        agent.save(path)
        all_three = (
            agent,
            pmb.load(path, start.read_model.source),
            pickle.loads(pickle.dumps(agent)),
        )
        for each in all_three:
            assert_holds(
                tell(each, later, elapsed=1),
                pd.concat([log.assign(weight=0.5), later.assign(weight=1)]),
            )
        if is_exact:
            assert len({tuple(x.select(30, context={"x": 1.0})) for x in all_three}) == 1
