import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pmbandit as pmb
from pmbandit.analysis import by_row

ARMS = ["down", "flat", "up"]
BEST = np.sqrt(2 / np.pi)  # E|x|, where the arms' means are −x, 0 and x


def logged(n, seed):
    """Its propensities depend on the visitor."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    chances = np.where(x[:, None] > 0.5, [0.5, 0.3, 0.2], [0.25, 0.25, 0.5])
    arms = (rng.random((n, 1)) > chances.cumsum(axis=1)).sum(axis=1)
    log = pd.DataFrame({"x": x, "arm": np.array(ARMS)[arms], "note": "unused"})
    return log.assign(propensity=chances[range(n), arms], reward=rng.normal((arms - 1) * x, 0.5))


def informed(**options):
    """It plays the best arm but for its floor, as it has seen the true means many times."""
    agent, x = pmb.LinUCB(ARMS, ["x"], alpha=0, **options), np.tile([-1.0, 1.0], 3)
    means = np.repeat([-1, 0, 1], 2) * x
    agent.update(np.repeat(ARMS, 2), 1000 * means, trials=1000, context=pd.DataFrame({"x": x}))
    return agent


def covers(table, truth):
    return (np.abs(table["estimate"] - truth) < 4 * table["se"]).all()


@pytest.fixture
def sampled(monkeypatch):
    """Short logs go the way of long ones, with the fewest decisions per row."""
    monkeypatch.setattr(by_row, "_MOST_VISITORS", 0)
    monkeypatch.setattr(by_row, "_DECISIONS", 0)


@pytest.mark.usefixtures("sampled")
@pytest.mark.parametrize("logs", [60, pytest.param(600, marks=pytest.mark.slow)])
def test_the_intervals_cover_the_true_value(logs):
    agent, truth = informed(floor=0.1), 0.7 * BEST
    # With one seed, all logs would share the noise of the agent's decisions.
    tables = pd.concat(pmb.evaluate(agent.copy(seed), logged(400, seed)) for seed in range(logs))
    covered = ((tables["lower"] < truth) & (truth < tables["upper"])).groupby("estimator").sum()
    assert covered.min() >= stats.binom.ppf(0.001, logs, 0.95)
    estimates, errors = (tables[name].groupby("estimator") for name in ("estimate", "se"))
    assert (np.abs(estimates.mean() - truth) < 4 * estimates.sem()).all()
    assert (np.abs(errors.mean() / estimates.std() - 1) < 4 / np.sqrt(2 * logs)).all()


def test_the_regression_on_the_inputs_is_about_as_good_as_the_true_means():
    log, agent = logged(5000, 1), informed(seed=1)
    true_means = pd.DataFrame(np.outer(log["x"], [-1, 0, 1]), columns=ARMS)
    fitted, known = (pmb.evaluate(agent, log, reward_model=m) for m in (None, true_means))
    assert covers(fitted, BEST)
    assert fitted["se"]["doubly_robust"] == pytest.approx(known["se"]["doubly_robust"], rel=0.03)
    assert fitted["se"]["doubly_robust"] < 0.7 * fitted["se"]["ips"]


def test_no_row_is_predicted_from_its_own_reward():
    log = logged(200, 1)
    log.loc[:1, "reward"] = -9, 9

    def predicted(frame):
        rows = by_row.Log(frame, "arm", "reward", "propensity", None, informed())
        return by_row.cross_fitted_regression(rows, rows.arms, 3).values

    changed = log.assign(reward=log["reward"].mask(log.index == 5, 8.0))
    assert predicted(changed)[5] == pytest.approx(predicted(log)[5])
    assert not np.allclose(predicted(changed), predicted(log))


@pytest.fixture(scope="module")
def bayesian():
    with pm.Model(coords={"arm": ARMS, "side": ["left", "right"]}) as model:
        arm_idx, side = (pm.Data(name, [0], dims="pull") for name in ("arm_idx", "side_idx"))
        mean = pm.Normal("mean", dims=("arm", "side"))
        pm.Normal("reward", mean[arm_idx, side], pm.Data("noise", [1.0], dims="pull"), dims="pull")
    agent, past = pmb.ThompsonSampling(model, seed=1), sided(logged(12, 0)).assign(noise=1.0)
    agent.update(past["arm"], past["reward"], context=past)
    return agent


def sided(log):
    return log.assign(side=np.where(log["x"] < 0, "left", "right"))


def test_an_agent_is_evaluated_by_its_probabilities_and_stays_as_it_is(bayesian, request):
    log, twin = sided(logged(3000, 2)), bayesian.copy(5)
    agent = bayesian.copy(5)
    chances = agent.probabilities(context=log)
    exact = pmb.evaluate(agent, log)
    assert exact.loc["ips"].to_numpy() == pytest.approx(pmb.evaluate(chances, log).loc["ips"])
    assert exact.equals(pmb.evaluate(agent, log, context="side"))
    request.getfixturevalue("sampled")
    assert covers(pmb.evaluate(agent, log), (log["x"] * (chances["up"] - chances["down"])).mean())
    assert np.array_equal(agent.select(context=log), twin.select(context=log))


@pytest.mark.parametrize("visitors", [200, 1200])
def test_slates(visitors, monkeypatch):
    monkeypatch.setattr(by_row, "_DECISIONS", 0)
    rng = np.random.default_rng(1)
    x = rng.normal(size=visitors).repeat(2)
    arms = rng.random((visitors, 3)).argsort(axis=1)[:, :2].ravel()
    log = pd.DataFrame({"x": x, "arm": np.array(ARMS)[arms], "propensity": 2 / 3})
    log["reward"] = rng.normal((arms - 1) * x, 0.2)
    table = pmb.evaluate(informed(seed=1), log, replay=True, batch=visitors // 200, seed=1)
    assert table.attrs["slots"] == 2
    assert covers(table, BEST / 2)


@pytest.mark.parametrize("batch", [1, 2, 20])
def test_replay_learns_from_the_inputs(batch):
    log = logged(6000, 3)
    learned = pmb.evaluate(pmb.LinUCB(ARMS, ["x"], seed=1), log, replay=True, batch=batch, seed=1)
    assert covers(learned.loc[["replay"]], BEST)
    assert learned["effective_size"]["replay"] == pytest.approx(1200, abs=4 * np.sqrt(6000 * 0.16))
    assert covers(learned.loc[["ips"]], 0)


def test_a_column_filters_the_arms_only_if_it_is_named():
    arms = pd.DataFrame({"slope": [-1, 0, 1]}, index=ARMS)
    log = logged(300, 1).join(arms, on="arm")
    plain, with_table = (pmb.LinUCB(given, ["x"], seed=1) for given in (ARMS, arms))
    assert pmb.evaluate(plain, log).equals(pmb.evaluate(with_table, log))
    named = pmb.evaluate(with_table, log.assign(propensity=1), context="slope")
    assert named["estimate"]["ips"] == pytest.approx(log["reward"].mean())


def test_a_bad_input_is_named(bayesian):
    log = sided(logged(50, 1))
    with pytest.raises(ValueError, match=r"from the log.*lacks the input 'x'"):
        pmb.evaluate(informed(), log.drop(columns="x"))
    with pytest.raises(ValueError, match="'side' is 'middle' in row 7"):
        pmb.evaluate(bayesian, log.assign(side=log["side"].mask(log.index == 7, "middle")))
    with pytest.raises(ValueError, match="lacks the input 'noise'"):
        pmb.evaluate(bayesian, log, replay=True)
