"""``evaluate`` on an experiment's log as it is."""

import io

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pmbandit as pmb
from tests.live.support import START, serve


def is_near(table, truth, errors=3.5):
    return (abs(table["estimate"] - truth) < errors * table["se"]).all()


def patchy_log(rng, size=1500):
    """The split changes halfway, and arm b, which is worth 0.7 against 0.2, seldom reports."""
    chance_of_b = np.where(np.arange(size) < size / 2, 0.5, 0.8)
    is_b = rng.random(size) < chance_of_b
    log = pd.DataFrame({"arm": np.where(is_b, "b", "a"), "recorded_at": START})
    log["propensity"] = np.where(is_b, chance_of_b, 1 - chance_of_b)
    rewards = (rng.random(size) < np.where(is_b, 0.7, 0.2)).astype(float)
    is_known = (rng.random(size) < np.where(is_b, 0.3, 0.9)) & (np.arange(size) < 0.8 * size)
    return log.assign(reward=np.where(is_known, rewards, np.nan))


def test_units_without_a_record_bias_neither_estimates_nor_errors():
    rng, runs = np.random.default_rng(1), 100
    tables = pd.concat(pmb.evaluate("uniform", patchy_log(rng)) for _ in range(runs))
    for _, found in tables.groupby(level=0):
        spread = found["estimate"].std()
        assert abs(found["estimate"].mean() - 0.45) < 3.5 * spread / runs**0.5
        assert found["se"].mean() == pytest.approx(spread, rel=3.5 / (2 * runs) ** 0.5)
        assert ((found["lower"] < 0.45) & (found["upper"] > 0.45)).mean() > 0.88


def test_differences_and_replay_allow_for_them_too():
    log = patchy_log(np.random.default_rng(2), 6000)
    assert is_near(pmb.evaluate({"b": 1}, log, baseline="uniform").loc["difference"], 0.25)
    even = pmb.EpsilonGreedy(["a", "b"], 1.0)
    assert is_near(pmb.evaluate(even, log, replay=True, seed=1), 0.45)


def test_records_may_depend_on_an_agents_inputs():
    rng, size = np.random.default_rng(3), 20_000
    log = pd.DataFrame({"age": rng.normal(size=size), "arm": rng.choice(["a", "b"], size)})
    is_known = rng.random(size) < 1 / (1 + np.exp(-log["age"]))
    rewards = (log["age"] + rng.normal(size=size)).where(is_known)
    log = log.assign(reward=rewards, propensity=0.5, recorded_at=START)
    assert rewards.mean() > 0.35
    assert is_near(pmb.evaluate(pmb.LinUCB(["a", "b"], ["age"]), log), 0)


def test_an_arm_without_any_record_may_be_worth_anything():
    log = patchy_log(np.random.default_rng(4))
    log.loc[log["arm"] == "b", "reward"] = np.nan
    found = pmb.evaluate("uniform", log)
    np.testing.assert_allclose(found["unlogged"], 0.5, atol=0.05)
    assert ((found["lower"] < 0.12) & (found["upper"] > 0.58)).all()
    with pytest.raises(ValueError, match="has a record"):
        pmb.evaluate({"b": 1}, log)
    with pytest.raises(ValueError, match="has a record of 'reward'"):
        pmb.evaluate("uniform", log.assign(reward=np.nan))
    with pytest.raises(ValueError, match="'reward' is nan"):  # There it may mean no click.
        pmb.evaluate("uniform", log.drop(columns="recorded_at"))


def two_outcomes(arms, periods):
    with pm.Model(coords={"arm": arms, "period": periods}) as model:
        arm, period = (pm.Data(f"{x}_idx", [0], dims="pull") for x in ("arm", "period"))
        works = pm.Normal("works", dims="arm")[arm] + pm.Normal("shift", dims="period")[period]
        pm.Normal("response", works, 1, dims="pull")
        pm.Bernoulli("toxicity", pm.Beta("harms", 1, 1, dims="arm")[arm], dims="pull")
        pm.Deterministic("mean_reward", works, dims="pull")
    return model


def test_several_outcomes_each_get_a_table(tmp_path):
    test = pmb.Experiment.create(tmp_path / "t.db", ["a", "b"], model=two_outcomes, seed=1)
    seen, rng = test.assign(range(2000), at=START), np.random.default_rng(5)
    is_b = seen["arm"] == "b"
    test.record(seen["unit"], {"toxicity": rng.random(2000) < np.where(is_b, 0.4, 0.1)})
    test.record(seen["unit"][::2], {"response": rng.normal(2.0 * is_b[::2])})
    test.assign(range(2000, 2500), at=START + pd.Timedelta(days=1))  # a period without records
    found = pmb.evaluate("uniform", log := test.log())
    assert found.index.names == ["outcome", "estimator"]
    assert is_near(found.loc["response"], 1)
    assert is_near(found.loc["toxicity"], 0.25)
    pd.testing.assert_frame_equal(
        pmb.evaluate("uniform", log, reward="toxicity"), found.loc["toxicity"]
    )
    assert is_near(pmb.evaluate(test.agent, log).loc["response"], 2)
    with pytest.raises(ValueError, match=r"\['toxicty'\] but lack the outcome 'toxicity'"):
        test.record([0], pd.DataFrame({"response": [1.0], "toxicty": [1]}))


def test_only_the_times_count_in_which_the_policys_arms_ran(create):
    test, rates = create(["a", "b"]), {"a": 0.1, "b": 0.4, "c": 0.7}
    serve(test, range(1000), rates, 0)
    test.add_arms(["c"])
    serve(test, range(1000, 2500), rates, 1)
    test.conclude("c")
    serve(test, range(2500, 4500), rates, 2)
    log = test.log()
    assert log["unavailable"].unique().tolist() == ['["c"]', "[]", '["a", "b"]']
    for policy, rows, truth in [
        ("uniform", 1500, 0.4),
        ({"a": 0.5, "b": 0.5, "c": 0}, 2500, 0.25),
        (pd.DataFrame({"a": 0, "b": 0, "c": 1}, log.index), 3500, 0.7),
        ("logged", 4500, (250 + 600 + 1400) / 4500),
    ]:
        found = pmb.evaluate(policy, log)
        assert found.attrs["rows"] == rows
        assert is_near(found, truth)
    from_file = pd.read_csv(io.StringIO(log.to_csv()))
    assert pmb.evaluate("uniform", from_file).attrs["rows"] == 1500
    with pytest.raises(ValueError, match="no time in which all"):
        pmb.evaluate("uniform", log.drop(range(1000, 2500)))
