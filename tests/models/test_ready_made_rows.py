"""Agents on the ready-made row models."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pmbandit as pmb

BINARY = ["probit", "logit", "hierarchical"]
RNG = np.random.default_rng(0)
VISITORS = pd.DataFrame(
    {"age": RNG.uniform(20, 70, 120), "device": RNG.choice(["phone", "desktop"], 120)}
)
SHOWN = RNG.choice(["A", "B"], 120)
BOUGHT = RNG.binomial(1, np.where(SHOWN == "A", VISITORS.age / 100, 0.4))


@pytest.mark.parametrize("name", BINARY)
def test_each_device_gets_its_own_best_arm(name):
    rows = pd.DataFrame({"device": ["phone", "phone", "desktop", "desktop"]})
    agent = pmb.ThompsonSampling(getattr(pmb.models, name)(["A", "B"], context=rows), seed=1)
    trials = [20_000, 20_000, 5000, 5000]
    agent.update(list("ABAB"), [1000, 800, 200, 300], trials=trials, context=rows)
    assert agent.prob_best(context={"device": "phone"})["A"] > 0.99
    assert agent.prob_best(context={"device": "desktop"})["B"] > 0.99


@pytest.mark.parametrize("name", [*BINARY, "linear"])
def test_orders_batches_and_units_leave_the_posterior_as_it_is(name):
    def changed(rows):
        device = pd.Categorical(rows.device, ["phone", "desktop"])
        return pd.DataFrame({"device": device, "age": 24_000 - 12 * rows.age})

    build, other = getattr(pmb.models, name), changed(VISITORS)
    first = pmb.ThompsonSampling(build(["A", "B"], context=VISITORS), seed=1)
    first.update(SHOWN, BOUGHT, context=VISITORS)
    second = pmb.ThompsonSampling(build(["A", "B"], context=other), seed=2)
    for at in reversed(range(120)):
        second.select(context=other.iloc[at].to_dict())
        second.update(SHOWN[at], BOUGHT[at], context=other.iloc[at].to_dict())
    for at in (0, 1, VISITORS.age.argmax()):
        ours = first.summary(context=VISITORS.iloc[at].to_dict())
        theirs = second.summary(context=other.iloc[at].to_dict())
        # Four standard errors, if each side has at least 1,000 effective draws.
        assert (abs(ours["mean"] - theirs["mean"]) < 4 * ours["sd"] * (2 / 1000) ** 0.5).all()
        assert (abs(ours["sd"] / theirs["sd"] - 1) < 4 * (1 / 1000) ** 0.5).all()


@pytest.mark.parametrize("name", ["logit", "hierarchical"])
def test_an_arm_that_is_ahead_on_every_weekday_is_best_for_everybody(name):
    rows = pd.DataFrame({"weekday": np.tile(np.arange(7), 2)})
    model = getattr(pmb.models, name)(["A", "B"], "arm * C(weekday)", context=rows)
    agent = pmb.ThompsonSampling(model, seed=1)
    # A has most of its traffic on the good days, so that its overall rate is the higher one.
    rates = np.r_[np.linspace(0.04, 0.16, 7), np.linspace(0.06, 0.19, 7)]
    trials = np.r_[np.arange(1, 8) ** 2, np.arange(7, 0, -1) ** 2] * 200
    agent.update(np.repeat(["A", "B"], 7), np.rint(rates * trials), trials=trials, context=rows)
    summary = agent.summary()
    assert (summary["total"] / summary["pulls"]).idxmax() == "A"
    assert agent.prob_best()["B"] > 0.99
    assert agent.value_remaining() < 0.001


def test_linear_with_a_proper_prior_has_the_closed_form():
    sample, rows = pd.DataFrame({"x": [-1, 1]}), pd.DataFrame({"x": [-1, 0, 1, 2] * 2})
    agent = pmb.ThompsonSampling(pmb.models.linear(["A", "B"], None, sample, 1, kappa=1), seed=1)
    agent.update(list("AAAABBBB"), [0.1, 0.9, 2.2, 2.8, 2.1, 1.4, 1.1, 0.2], context=rows)
    assert agent.backend.name == "conjugate"
    assert agent.log_evidence() == pytest.approx(-12.6640, abs=1e-4)
    assert agent.prob_best(context={"x": -1})["A"] == pytest.approx(0.0666, abs=0.005)


@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (0.01, 1e-4), (10_000, 0.01), (-1e9, 1e6)])
def test_the_default_of_linear_is_least_squares_in_any_unit(origin, unit):
    arms, rng = pmb.factorial(colour=2, font=3), np.random.default_rng(1)
    design, shown = pmb.design_matrix(arms).to_numpy(), np.arange(20) % 5  # One is never played.
    rewards = design[shown] @ [0, 1, -1, 2] + rng.normal(size=20)
    agent = pmb.ThompsonSampling(pmb.models.linear(arms), seed=1)
    agent.update(arms.index[shown], origin + unit * rewards)
    fit, (squares,), *_ = np.linalg.lstsq(design[shown], rewards)
    leverage = np.diag(design @ np.linalg.solve(design[shown].T @ design[shown], design.T))
    # A prior that is flat in sigma costs one more degree of freedom.
    exact = stats.t(15, design @ fit, np.sqrt(squares / 15 * leverage))
    summary = agent.summary()
    assert agent.backend.name == "conjugate"
    assert (abs((summary["mean"] - origin) / unit - exact.mean()) < 4 * exact.std() / 200).all()
    assert summary["sd"].to_numpy() / unit == pytest.approx(exact.std(), rel=4 / 200)


@pytest.mark.parametrize("noise", [1e-3, 1])
@pytest.mark.parametrize("context", [None, VISITORS], ids=["no inputs", "inputs"])
def test_linear_finds_the_best_arm_far_from_zero(noise, context):
    means = {"A": 10_000, "B": 9990, "C": 10_010, "D": 9000}
    start = pmb.ThompsonSampling(pmb.models.linear(list(means), context=context))
    for seed in range(5):
        agent, rng, played = start.copy(seed=seed), np.random.default_rng(seed), []
        for visitor in VISITORS.to_dict("records"):
            visitor = None if context is None else visitor
            played.append(arm := agent.select(context=visitor))
            agent.update(arm, rng.normal(means[arm], noise), context=visitor)
        assert played[60:].count("C") > 50


def test_linear_splits_traffic_until_the_first_sale():
    agent = pmb.ThompsonSampling(pmb.models.linear(3, context=VISITORS), seed=1)
    for visitor in VISITORS.to_dict("records"):
        agent.update(agent.select(context=visitor), 0, context=visitor)
    assert agent.summary()["pulls"].min() > 20


@pytest.mark.parametrize("name", [*BINARY, "linear"])
def test_a_saved_agent_goes_on_alike_and_reads_no_formula(name, tmp_path, monkeypatch):
    arms = pd.DataFrame({"price": [3.0, 5.0]}, ["A", "B"])
    rows = VISITORS.assign(band=pd.cut(VISITORS.age, 2), member=VISITORS.index % 3 == 0)
    formula = "arm * device + cr(age, df=3) + I(price / age) + band + member"
    agent = pmb.ThompsonSampling(getattr(pmb.models, name)(arms, formula, context=rows), seed=1)
    agent.update(SHOWN, BOUGHT, context=rows)
    agent.select(context=rows)
    agent.save(tmp_path / "agent.nc")
    monkeypatch.delattr(formulaic, "Formula")
    loaded = pmb.load(tmp_path / "agent.nc")
    assert (loaded.select(context=rows) == agent.select(context=rows)).all()


@pytest.mark.parametrize("name", ["logit", "hierarchical", "linear"])
def test_columns_may_have_odd_names_and_those_of_the_models_own_parts(name):
    numbers = ["net income", "row_idx", "theta", "z", "scale", "pull", "coef_idx", "intercept"]
    rows = pd.DataFrame(np.random.default_rng(1).normal(size=(120, 8)), columns=numbers)
    rows = rows.assign(term=VISITORS.device, site_idx=VISITORS.device[::-1].to_numpy())
    agent = pmb.ThompsonSampling(getattr(pmb.models, name)(["A", "B"], context=rows), seed=1)
    assert sorted(agent.inputs.names) == sorted(rows.columns)
    agent.update(SHOWN[:9], BOUGHT[:9], context=rows[:9])
    assert len(agent.select(context=rows)) == 120


@pytest.mark.parametrize("age", [0, -1])
def test_a_visitor_outside_the_domain_of_a_log_is_refused(age):
    agent = pmb.ThompsonSampling(pmb.models.logit(2, "arm * log(age)", context=VISITORS), seed=1)
    for context in ({"age": age}, pd.DataFrame({"age": [30, age]})):
        for call in (agent.select, agent.prob_best):
            with pytest.raises(ValueError, match=f"'age': {age}"):
                call(context=context)
