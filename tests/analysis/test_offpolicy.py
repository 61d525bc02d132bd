import numpy as np
import pandas as pd
import pytest

import pmbandit as pmb

LABELS, RATES = np.array([30, 10, 20]), np.array([0.2, 0.5, 0.8])
TARGET = {30: 0.1, 10: 0.2, 20: 0.7}
VALUE = 0.68


def make_log(n, chances=(0.6, 0.3, 0.1), seed=0):
    rng = np.random.default_rng(seed)
    at = rng.choice(3, n, p=chances)
    rewards = rng.random(n) < RATES[at]
    return pd.DataFrame({"arm": LABELS[at], "reward": rewards, "propensity": np.array(chances)[at]})


def near(table, value):
    return bool((abs(table["estimate"] - value) < 4 * table["se"]).all())


def test_the_open_bandit_log(data):
    columns = {"arm": "item_id", "reward": "click", "propensity": "propensity_score"}
    table = pmb.evaluate("uniform", data("open_bandit_bts.csv"), **columns)
    assert table["estimate"].iloc[:2].round(7).tolist() == [0.0023596, 0.0023337]
    assert table.loc["ips", "effective_size"].round(1) == 340.4


def test_estimates_are_centred_and_intervals_cover():
    runs = 400
    tables = np.array([pmb.evaluate(TARGET, make_log(1000, seed=s)) for s in range(runs)])
    estimates, lower, upper = tables[..., 0], tables[..., 2], tables[..., 3]
    assert (abs(estimates.mean(0) - VALUE) < 4 * estimates.std(0) / np.sqrt(runs)).all()
    coverage = ((lower < VALUE) & (upper > VALUE)).mean(0)
    assert (abs(coverage - 0.95) < 4 * np.sqrt(0.95 * 0.05 / runs)).all()
    assert estimates[:, 2].std() < estimates[:, 0].std()


def test_every_spelling_of_a_policy_agrees():
    log = make_log(5000)
    agent = pmb.EpsilonGreedy([10, 20, 30], 0.3)
    agent.update(20, 1)
    chances = agent.probabilities()
    expected = pmb.evaluate(agent, log)
    by_row = pd.DataFrame(chances.to_dict(), log.index)
    for policy in (chances[::-1], chances.to_dict(), by_row):
        pd.testing.assert_frame_equal(pmb.evaluate(policy, log), expected)
    log["new"] = log["arm"].map(chances)
    for policy in ("new", log["new"].to_numpy()):
        table = pmb.evaluate(policy, log)
        np.testing.assert_allclose(table.iloc[:2, :5], expected.iloc[:2, :5])
        assert near(table, 0.1 * 0.2 + 0.1 * 0.5 + 0.8 * 0.8)


def test_a_users_reward_model():
    log, guess = make_log(3000), {10: 0.4, 20: 0.9, 30: 0.0}
    weights = log["arm"].map(TARGET) / log["propensity"]
    expected = 0.2 * 0.4 + 0.7 * 0.9 + (weights * (log["reward"] - log["arm"].map(guess))).mean()
    for policy in (TARGET, pd.DataFrame(TARGET, log.index)):
        for model in (guess, lambda rows: pd.DataFrame(guess, rows.index)):
            table = pmb.evaluate(policy, log, reward_model=model)
            assert table.loc["doubly_robust", "estimate"] == pytest.approx(expected)


def test_wrong_propensities_do_not_mislead_the_doubly_robust_estimate():
    with pytest.warns(UserWarning, match="average 1.[89]"):
        table = pmb.evaluate(TARGET, make_log(50_000).assign(propensity=0.1))
    assert near(table.loc[["doubly_robust"]], VALUE)
    assert not near(table.loc[["ips"]], VALUE)


def test_no_row_is_predicted_from_its_own_reward():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"arm": 0, "reward": rng.normal(size=2000), "propensity": 0.5})
    with pytest.warns(UserWarning, match="average 2,"):
        table = pmb.evaluate({0: 1.0}, log.assign(user=log.index), context="user")
    # The terms are 2r minus a near constant; a model that saw the row would shrink them to 1.5r.
    assert table.loc["doubly_robust", "se"] == pytest.approx(table.loc["ips", "se"], rel=0.01)


def test_contexts():
    arms, rng, n = pmb.factorial(device=["phone", "desk"], ad=2), np.random.default_rng(0), 40_000
    device, ad = (rng.random(n) < 0.25).astype(int), (rng.random(n) < 0.2).astype(int)
    at = 2 * device + ad
    log = pd.DataFrame({"arm": arms.index[at], "device": arms["device"].to_numpy()[at]})
    log["reward"] = rng.random(n) < np.array([0.1, 0.5, 0.9, 0.3])[at]
    log["propensity"] = np.where(ad, 0.2, 0.8)
    assert near(pmb.evaluate("uniform", log, context="device", arms=arms), 0.375)
    agent = pmb.EpsilonGreedy(arms, 0.0)
    agent.update(["phone|1", "desk|0"], [1000, 1000], trials=1000)
    assert near(pmb.evaluate(agent, log, context="device", replay=True, seed=1), 0.6)


@pytest.mark.parametrize("chances", [(1 / 3, 1 / 3, 1 / 3), (0.6, 0.3, 0.1)])
def test_replay_is_right_for_any_log(chances):
    log = make_log(30_000, chances)
    random = pmb.EpsilonGreedy(LABELS, 1.0)
    table = pmb.evaluate(random, log, replay=True, batch=7, seed=1)
    assert near(table, 0.5)
    kept = len(log) * min(chances)
    assert abs(table.loc["replay", "effective_size"] - kept) < 4 * np.sqrt(kept)

    learner = pmb.EpsilonGreedy(LABELS, 0.3, discount=0.999, seed=1)
    table = pmb.evaluate(learner, log, replay=True, seed=1)
    assert near(table.loc[["replay"]], 0.7 * 0.8 + 0.3 * 0.5)
    assert not learner.summary()["pulls"].any()
    pd.testing.assert_frame_equal(table, pmb.evaluate(learner, log, replay=True, seed=1))


def test_arms_that_the_log_never_plays():
    log = make_log(100)
    assert pmb.evaluate({10: 0.75, 99: 0.25}, log)["unlogged"].tolist() == [0.25] * 3
    with pytest.raises(ValueError, match="never plays 99"):
        pmb.evaluate(pmb.UCB([10, 20, 30, 99]), log, replay=True)


@pytest.mark.parametrize(
    ("column", "value"),
    [("propensity", 0), ("propensity", 1.5), ("propensity", np.nan), ("reward", np.inf),
     ("reward", "yes"), ("arm", None), ("arm", 99)],
)  # fmt: skip
def test_a_bad_value_is_named_with_its_row(column, value):
    log = make_log(20).astype({column: object}).set_axis(range(100, 120))
    log.loc[107, column] = value
    with pytest.raises(ValueError, match=rf"'{column}' is {value!r} in row 7 \(index 107\)"):
        pmb.evaluate(pmb.UCB(LABELS), log)


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        ({10: 0.5, 20: 0.6}, {}, "sum to 1"),
        ({"10": 1.0}, {}, "none of the log's rows"),
        ([0.2, 0.3, 0.5], {}, "each of the 20 rows"),
        ("greedy", {}, "must name one column"),
        ("uniform", {"reward": "click"}, "must name one column"),
        ("uniform", {"reward_model": {10: 1}}, "no value for the arm"),
        ("uniform", {"replay": True}, "needs an agent"),
    ],
)
def test_bad_arguments(policy, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pmb.evaluate(policy, make_log(20), **options)
