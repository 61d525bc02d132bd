import numpy as np
import pandas as pd
import pytest

import pmbandit as pmb

RATES = np.array([0.05, 0.1, 0.2, 0.3, 0.5, 0.7])
DEVICES = pmb.factorial(device=["phone", "desk", "tablet"], ad=4)
DEVICE_RATES = pd.Series(np.linspace(0.05, 0.9, 12), DEVICES.index)


def near(table, value):
    return bool((abs(table["estimate"] - value) < 4 * table["se"]).all())


def trained(rates, arms, seed=0):
    agent = pmb.Softmax(arms, 0.5, seed=seed)
    agent.update(agent.arms, 100 * np.asarray(rates), trials=100)
    return agent


def slate_log(agent, rates, pages, slots=3, seed=0, context=None):
    chances = agent.probabilities(n=slots, distinct=True, context=context)
    shown = np.concatenate(
        [agent.select(slots, distinct=True, context=context) for _ in range(pages)]
    )
    paid = np.random.default_rng(seed).random(len(shown)) < np.asarray(rates[shown])
    return pd.DataFrame({"arm": shown, "reward": paid, "propensity": chances[shown].to_numpy()})


def device_log(devices, slots=1):
    agent, rng = trained(DEVICE_RATES, DEVICES), np.random.default_rng(0)
    devices, pages = np.repeat(devices, slots), []
    for at, device in enumerate(["phone", "desk", "tablet"]):
        rows, context = np.flatnonzero(devices == at), {"device": device}
        part = slate_log(agent, DEVICE_RATES, len(rows) // slots, slots, rng, context)
        pages.append(part.set_axis(rows).assign(device=device))
    return agent, pd.concat(pages).sort_index()


@pytest.fixture(scope="module")
def log():
    return slate_log(trained(RATES[::-1], 6), RATES, 3000)


def test_equal_rates_are_found_from_a_learning_agents_slates():
    agent, days = pmb.ThompsonSampling(pmb.models.bernoulli(6), floor=0.02, seed=1), []
    for day in range(5):
        days.append(slate_log(agent, np.full(6, 0.1), 300, seed=day))
        agent.update(days[-1]["arm"], days[-1]["reward"])
    for policy in (agent, "uniform", {0: 0.5, 4: 0.5}):
        assert near(pmb.evaluate(policy, pd.concat(days)), 0.1)


@pytest.mark.parametrize("order", ["as logged", "cut", "shuffled"])
def test_every_kind_of_policy_on_slates(log, order):
    log = {"as logged": log, "cut": log[1000:], "shuffled": log.sample(5000, random_state=0)}[order]
    agent = trained(RATES, 6)
    among = agent.probabilities(n=3, distinct=True)
    assert near(pmb.evaluate("uniform", log), RATES.mean())
    assert near(pmb.evaluate({5: 1.0}, log), 0.7)
    by_row = [log["arm"].map(p).to_numpy() for p in (among, among / 3)]
    for policy in (agent, among, among / 3, pd.DataFrame(dict(among / 3), log.index), *by_row):
        assert near(pmb.evaluate(policy, log), among @ RATES / 3)


def test_replay_fills_slates(log):
    greedy = pmb.EpsilonGreedy(6, 0.0)
    greedy.update(greedy.arms, 10_000 * RATES, trials=10_000)
    assert near(pmb.evaluate(greedy, log, replay=True, seed=1), 0.5)


@pytest.mark.parametrize("slots", [1, 2, 3, 5, 6])
@pytest.mark.parametrize("pages", [15, 200])
def test_the_size_is_found_whatever_columns_the_arms_have(slots, pages):
    arms = pmb.factorial(headline=2, button=3)
    agent = trained(np.full(6, 0.1), arms)
    log = slate_log(agent, pd.Series(0.1, arms.index), pages, slots)
    assert pmb.evaluate(agent, log).attrs["slots"] == slots


def test_a_slates_rows_count_as_one_visitor(log):
    paid = np.random.default_rng(0).random(3000) < 0.3
    table = pmb.evaluate("propensity", log.assign(reward=np.repeat(paid, 3)))
    assert table.loc["ips", "se"] == pytest.approx(paid.std(ddof=1) / np.sqrt(3000))


@pytest.mark.parametrize("slots", [1, 2])
@pytest.mark.parametrize("visits", ["even", "uneven", "in turn", "sorted"])
def test_a_forgotten_context_is_an_error(visits, slots):
    chances = [0.9, 0.05, 0.05] if visits == "uneven" else None
    devices = np.random.default_rng(1).choice(3, 1500, p=chances)
    devices = {"in turn": np.arange(1500) % 3, "sorted": np.sort(devices)}.get(visits, devices)
    agent, log = device_log(devices, slots)
    for policy, options in ((agent, {}), ("uniform", {"arms": DEVICES})):
        with pytest.raises(ValueError, match="context='device'"):
            pmb.evaluate(policy, log.drop(columns="device"), **options)
    value = DEVICE_RATES[log["arm"]].mean()
    assert near(pmb.evaluate(agent, log, context="device"), value)
    assert near(pmb.evaluate("propensity", log), value)
    own = {
        device: agent.probabilities(context={"device": device}, n=slots, distinct=True) / slots
        for device in log["device"].unique()
    }
    by_row = pd.DataFrame(own).T.loc[log["device"]].set_axis(log.index)
    # Three contexts in turn, with two slots each, look just like slates of six.
    options = {"slots": 2} if (visits, slots) == ("in turn", 2) else {}
    assert near(pmb.evaluate(by_row, log, **options), value)


def test_a_mean_weight_far_from_one_is_reported():
    _, log = device_log(np.repeat([0, 1, 2], [1400, 400, 200]))
    with pytest.raises(ValueError, match=r"average 0\.3"):
        pmb.evaluate("uniform", log)
    with pytest.warns(UserWarning, match=r"average 0\.[67]"):
        pmb.evaluate({"phone|3": 1.0}, log)
    with pytest.warns(UserWarning, match="80% of the policy"):
        pmb.evaluate({"phone|3": 0.2, "new": 0.8}, log[:1400])


def test_slots_settles_what_the_log_cannot():
    agent = trained(np.full(12, 0.1), DEVICES)
    log = slate_log(agent, DEVICE_RATES, 1000, 6).sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match="slots="):
        pmb.evaluate(agent, log)
    assert near(pmb.evaluate(agent, log, slots=6), DEVICE_RATES.mean())
