"""Periods, contexts, constraints and other rewards than conversions, through the same calls."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pmbandit as pmb
from pmbandit.backends.conjugate import Conjugate
from pmbandit.live import makers
from pmbandit.live.settings import Maker
from tests.live.support import START, contents, serve, sql


def test_by_default_a_change_in_all_rates_is_not_put_down_to_an_arm(url):
    test = pmb.Experiment.create(url, ["old", "new"], control="old", seed=1)
    weeks = [("old", 9000, 900), ("new", 1000, 120), ("old", 1000, 20), ("new", 9000, 270)]
    for part, (arm, size, conversions) in enumerate(weeks):
        test.conclude(arm)
        units = np.arange(size // 2) + 10_000 * part
        test.assign(units, at=START + pd.Timedelta(days=part // 2))
        test.record(units[: conversions // 2], 1)
    test.conclude(None)
    assert test.refresh()["new"] > 0.65  # Pooled over both days, "old" is surely the better.

    test.assign("mistyped", at="2207-03-01")
    periods = next(x.levels for x in test.agent.inputs if x.name == "period")
    assert periods[:2] + periods[-1:] == ("2027-03-01", "2027-03-02", "2207-03-01")
    assert len(periods) == 10


def visitors(size, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"age": rng.normal(size=size), "site": rng.choice(["x", "y"], size)})


def test_workers_decide_by_context_without_fitting(create, url, monkeypatch):
    test = create(["a", "b"], model=pmb.models.linear, context=visitors(50, 0))
    seen = visitors(200, 1).assign(unused="?")
    first = test.assign(range(200), context=seen)
    noise = np.random.default_rng(2).normal(size=200)
    test.record(first["unit"], np.where(first["arm"] == "b", seen["age"], 0) + noise)
    test.refresh()
    agent, worker = test.agent, pmb.Experiment(url)

    def refuse(*_):
        raise AssertionError("a worker has fitted")

    new = pd.DataFrame({"age": [-3, 0, 3] * 40, "site": "x"})
    with monkeypatch.context() as patch:
        patch.setattr(Conjugate, "update", refuse)
        decisions = worker.assign(range(200, 320), context=new)
        one = worker.assign("one", context={"age": 3, "site": "y"})
    chances = agent.probabilities(context=new).to_numpy()
    used = chances[np.arange(120), agent.arms.get_indexer(decisions["arm"])]
    np.testing.assert_allclose(decisions["propensity"], used, atol=0.04)
    assert [chances[0, 0], chances[2, 1]] == pytest.approx([0.95, 0.95], abs=1e-3)
    assert worker.assign("one") == one

    before = contents(url)
    for context, words in [
        (None, "lacks the input"),
        ({"age": np.nan, "site": "x"}, "'age' is nan"),
        ({"age": 1, "site": "z"}, "'site' is 'z'"),
        (new, "1 units but 120 rows"),
    ]:
        with pytest.raises(ValueError, match=words):
            worker.assign("bad", context=context)
    assert contents(url) == before

    test.pause("b")
    assert worker.assign("two", context={"age": 3, "site": "y"})[1:3] == ("a", 1)
    test.add_arms(["c"])
    assert "c" in worker.assign(range(400, 420), context={"age": 3, "site": "y"})["arm"].tolist()
    log = test.log()
    pd.testing.assert_frame_equal(log.loc[:199, ["age", "site"]], seen[["age", "site"]])
    assert log["reward"].isna().sum() == 142
    assert pmb.evaluate(agent, log).loc["doubly_robust", "estimate"] > 0.1
    assert test.status().table["expected"].sum() == pytest.approx(len(log))


def test_a_context_filters_the_arms_by_their_columns(create):
    test = create(pmb.factorial(device=["phone", "desk"], page=["p", "q"]))
    devices = pd.DataFrame({"device": ["phone", "desk"] * 200})
    rates = {"phone|p": 0.1, "phone|q": 0.5, "desk|p": 0.5, "desk|q": 0.1}
    first = serve(test, range(400), rates, context=devices)
    assert (first["arm"].str.split("|").str[0] == devices["device"]).all()
    test.add_arms(pmb.factorial(device=["watch"], page=["p"]))
    later = test.assign(range(400, 800), context=devices).groupby("arm")["propensity"].mean()
    expected = {"desk|p": 0.95, "desk|q": 0.05, "phone|p": 0.05, "phone|q": 0.95}
    assert later.to_dict() == pytest.approx(expected, abs=1e-3)
    assert test.log()["device"].tolist() == devices["device"].tolist() * 2
    assert not test.status().problems


@pytest.mark.parametrize(
    ("model", "arguments", "rewards", "impossible", "missing"),
    [
        ("revenue", {}, [9.99, 9.99, 25.0, 0], -1, 0),
        ("counts", {}, [3, 3, 7, 0], -1, 0),
        ("ratings", {"scores": [0, 2.5, 5]}, [0, 2.5, 2.5, 5], 4, None),
        ("normal", {}, [0.1, 0.1, 0.1, -2], np.inf, None),
    ],
)
def test_other_rewards(tmp_path, model, arguments, rewards, impossible, missing):
    options = {"model": model, "model_args": arguments, "period": None}
    test = pmb.Experiment.create(tmp_path / "test.db", ["a"], **options)
    test.assign(range(10))
    test.record(range(4), rewards)
    with pytest.raises(ValueError, match="is impossible"):
        test.record(5, impossible)
    found = test.agent.statistics
    expected = np.array(rewards + [0] * 6 * (missing == 0))
    assert [found.pulls[0], found.total[0]] == pytest.approx([len(expected), expected.sum()])
    assert found.squares[0] == pytest.approx(expected.var() * len(expected))


def test_an_exposure_comes_with_the_reward(create):
    test = create(["a"], model="poisson", model_args={"exposure": True})
    test.assign(range(3))
    test.record(0, 5, context={"exposure": 1})
    test.record([0, 1], [5, 7], context=pd.DataFrame({"exposure": [3.5, 100]}))
    for context in (None, {"exposure": -1}):
        with pytest.raises(ValueError, match="exposure"):
            test.record(2, 1, context=context)
    test.refresh()
    assert test.summary().loc["a", "mean"] == pytest.approx(12.5 / 103.5)
    np.testing.assert_array_equal(test.log()["exposure"], [3.5, 100, np.nan])


def shares(arms):
    with pm.Model(coords={"arm": arms}) as model:
        mean = pm.Beta("mean", 2, 2, dims="arm")
        pm.Beta("reward", mu=mean, nu=10, dims="arm")
    return model


def test_a_record_that_only_the_model_can_refuse_stops_no_refresh(tmp_path):
    path = tmp_path / "test.db"
    test = pmb.Experiment.create(path, ["a", "b"], model=shares, period=None)
    test.assign(range(9))
    test.record(range(9), np.linspace(0.1, 0.9, 9))
    for reward in (-0.2, 0, 1, 1.2):
        with pytest.raises(ValueError, match="is impossible"):
            pmb.Experiment(path).record(0, reward)
    sql(path, """UPDATE pmbandit_units SET record = '{"reward": 7.5}' WHERE unit = '4'""")
    with pytest.warns(UserWarning, match="1 of the units are left out.*7.5"):
        test.refresh()
    assert "rules out" in test.status().problems[0]
    test.record(4, 0.5)
    assert test.agent.statistics.pulls.sum() == pytest.approx(9)


def doses(arms):
    with pm.Model(coords={"arm": arms}) as model:
        arm_idx = pm.Data("arm_idx", [0], dims="pull")
        works, harms = pm.Beta("works", 1, 1, dims="arm"), pm.Beta("harms", 1, 1, dims="arm")
        pm.Bernoulli("response", works[arm_idx], dims="pull")
        pm.Bernoulli("toxicity", harms[arm_idx], dims="pull")
        pm.Deterministic("mean_reward", works, dims="arm")
        pm.Deterministic("admissible", harms < 0.3, dims="arm")
    return model


def test_several_outcomes_under_a_constraint(create, url):
    test = create(["low", "high"], model=doses, min_admissible=0.1, missing={"response": 0})
    worker = pmb.Experiment(url)
    patients = worker.assign(range(40))
    is_high = (patients["arm"] == "high").to_numpy()
    worker.record(range(30), pd.DataFrame({"toxicity": is_high[:30], "response": np.nan}))
    worker.record(0, {"response": 1})
    log = test.log()
    assert log.loc[0, ["response", "toxicity"]].tolist() == [1, is_high[0]]
    assert log[["response", "toxicity"]].count().tolist() == [40, 30]
    assert test.summary()[["response_pulls", "toxicity_pulls"]].sum().tolist() == [40, 30]
    with pytest.raises(ValueError, match="some of the outcomes"):
        worker.record(0, 1)

    assert test.refresh().tolist() == [1, 0]
    assert test.status().table["state"].tolist() == ["running", "inadmissible"]
    worker.record(range(40), {"toxicity": 1})
    assert test.refresh().tolist() == [0, 0]
    with pytest.raises(pmb.NoAdmissibleArm):
        worker.assign("new")
    assert worker.assign(0).arm == patients["arm"][0]
    assert "No arm is admissible" in test.status().problems[0]

    test.add_arms(["lower"])
    assert test.allocation.tolist() == [0, 0, 0]
    test.refresh()
    assert worker.assign("new").arm == "lower"


@pytest.mark.parametrize(
    ("formula", "is_code"),
    [
        ("0 + (a + `b c`)**2 + C(d):np.log(x) + bs(age, df=4) + I(0.5 * x)", False),
        ("a + open(b)", True),
        ("a + x.abs()", True),
        ("a + {b}", True),
        ("`open`(a)", True),
        ("I((open)(a))", True),
        ("I(a.log(b))", True),
        ("I(C(a) for C in b)", True),
    ],
)
def test_a_stored_formula_runs_no_code(formula, is_code):
    maker = Maker("probit", True, {"formula": formula})
    if is_code:
        with pytest.raises(ValueError, match="function of your own"):
            makers.resolved("model", maker, None)
    else:
        assert makers.resolved("model", maker, None).keywords == {"formula": formula}


@pytest.mark.parametrize(
    ("name", "formula", "missing"),
    [
        ("mean_reward", lambda p: p * [5, 9], 0),
        ("mean_reward", lambda p: 1 - p, np.nan),
        ("admissible", lambda p: p > 0.02, 0),
        ("admissible", lambda p: p < 0.3, np.nan),
    ],
)
@pytest.mark.parametrize("on_rows", [False, True])
def test_an_unrecorded_harm_does_not_count_as_none(tmp_path, name, formula, missing, on_rows):
    def model(arms):
        with pm.Model(coords={"arm": arms}) as model:
            p = pm.Beta("p", 1, 9, dims="arm")
            if on_rows:
                pm.Bernoulli("reward", p[pm.Data("arm_idx", [0], dims="pull")], dims="pull")
            else:
                pm.Bernoulli("reward", p, dims="arm")
            pm.Deterministic(name, formula(p), dims="arm")
        return model

    least = 0.1 if name == "admissible" else None
    test = pmb.Experiment.create(
        tmp_path / "t.db", ["a", "b"], model=model, period=None, min_admissible=least
    )
    test.assign(1)
    np.testing.assert_equal(test.log()["reward"].item(), missing)


def test_filters_beside_inputs_stop_no_refresh(create):
    arms, ages = pd.DataFrame({"site": list("xxy")}, list("abc")), pd.DataFrame({"age": [20, 60]})
    test = create(arms, model="linear", context=ages)
    for unit, more in enumerate([{}, {"site": "x"}, {"site": "y"}]):
        test.assign(unit, context={"age": 30} | more)
        test.record(unit, unit)
    test.pause("c")
    assert test.refresh()[["a", "b"]].sum() == pytest.approx(1)


@pytest.mark.parametrize("is_flat", [False, True])
def test_a_prior_that_cannot_show_a_harm_needs_missing(tmp_path, is_flat):
    def model(arms):
        with pm.Model(coords={"arm": arms}) as model:
            log = pm.Flat("log", dims="arm") if is_flat else pm.Normal("log", 0, 100, dims="arm")
            pm.Poisson("reward", pm.math.exp(log), dims="arm")
            pm.Deterministic("mean_reward", -log, dims="arm")
        return model

    with pytest.raises(ValueError, match="pass missing=0"):
        pmb.Experiment.create(tmp_path / "t.db", ["a", "b"], model=model, period=None)
