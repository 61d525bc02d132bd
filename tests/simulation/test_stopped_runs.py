"""``simulate(..., stop=)``: the compiled loop against the live agent, and what the result holds."""

from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import pmbandit as pmb
from pmbandit.simulation import player
from pmbandit.stopping import (
    BeatsControl,
    ExpectedLoss,
    Function,
    Futility,
    ProbBest,
    ValueRemaining,
)

ARMS = ["a", "b", "c"]
BED = pmb.Environment({"c": 0.55, "a": 0.3, "b": 0.4})


@cache
def beta():
    return pmb.models.bernoulli(ARMS)


def play(agent, stop, horizon, runs, bed=BED, **options):
    options = {"seed": 1, "progress": False} | options
    return pmb.simulate({"x": agent}, bed, horizon, runs, stop=stop, **options).drop_vars("seconds")


def both_ways(monkeypatch, *arguments, **options):
    """The result of the compiled loop, and that of stepping the live agent."""
    with monkeypatch.context() as patch:
        patch.setattr(player, "teach", None)
        compiled = play(*arguments, **options)
    monkeypatch.setattr(player, "compiled_trial", lambda *_: None)
    return compiled, play(*arguments, **options)


def informed():
    agent = pmb.ThompsonSampling(beta())
    agent.update(["a", "b"], [3, 4], trials=[10, 13])
    return agent


DESIGNS = {
    "thompson": (lambda: pmb.ThompsonSampling(beta()), ProbBest(0.9), 1),
    "history": (informed, ProbBest(0.9, after=40, every=7), 2),
    "shared draws": (lambda: pmb.ThompsonSampling(beta(), draws=2), ProbBest(0.999), 60),
    "floor": (lambda: pmb.ThompsonSampling(beta(), floor=0.1), ExpectedLoss(0.005, every=5), 3),
    "discount": (lambda: pmb.ThompsonSampling(beta(), discount=0.98), ProbBest(0.9, every=4), 2),
    "ucb": (lambda: pmb.BayesUCB(beta(), goal="min"), ValueRemaining(0.3, every=6), 2),
    "top two": (lambda: pmb.TopTwo(beta(), beta=0.4), ProbBest(0.95), 6),
    "top two, sure": (lambda: pmb.TopTwo(beta(), goal="min"), ProbBest(0.9999, every=900), 45),
    "control": (
        lambda: pmb.ThompsonSampling(beta(), floor={"b": 0.3}),
        BeatsControl("b", 0.95, every=10) | Futility("b", 0.3, every=15, lift=0.2),
        5,
    ),
    "even": (lambda: pmb.EvenSplit(beta()), ProbBest(0.95) | ExpectedLoss(0.004), 4),
}


@pytest.mark.parametrize("name", DESIGNS)
def test_the_compiled_loop_is_the_live_agent_run_for_run(name, monkeypatch):
    make, stop, batch = DESIGNS[name]
    compiled, stepped = both_ways(monkeypatch, make(), stop, 60, 8, batch=batch, every=7)
    assert compiled["stopped"].any()
    assert compiled["chosen"].to_numpy().tolist() == stepped["chosen"].to_numpy().tolist()
    xr.testing.assert_allclose(compiled.drop_vars("chosen"), stepped.drop_vars("chosen"))


@pytest.mark.parametrize("policy", [pmb.ThompsonSampling, pmb.TopTwo, pmb.BayesUCB, pmb.EvenSplit])
def test_totals_have_the_distribution_of_single_pulls(policy, monkeypatch):
    floor = {} if policy is pmb.EvenSplit else {"floor": {"a": 0.15}}
    arguments = policy(beta(), **floor), ProbBest(0.95), 6, 3000
    options = {"batch": 26, "bed": pmb.Environment([0.3, 0.4, 0.45], clients=[1, 3, 2])}
    totals = play(*arguments, **options)
    monkeypatch.setattr("pmbandit.simulation.trials.TOTALS_FROM", 10**9)
    singly = play(*arguments, **options, seed=2)
    assert not play(*arguments[:3], 5, **options)["pulls"].equals(totals["pulls"][:, :5])
    ours, theirs = (pmb.operating_characteristics(x).iloc[0] for x in (totals, singly))
    for name in ["correct", "wrong", "mean_pulls", "regret", "bias", "share_a", "share_c"]:
        error = np.hypot(ours[f"{name}_se"], theirs[f"{name}_se"])
        assert abs(ours[name] - theirs[name]) <= 4 * error, name


@pytest.mark.parametrize("policy", [pmb.ThompsonSampling, pmb.TopTwo])
def test_a_run_is_the_start_of_the_run_without_a_rule(policy):
    agent = policy(beta())
    whole, cut = play(agent, None, 50, 6, batch=4), play(agent, ProbBest(0.9), 50, 6, batch=4)
    assert set(whole) == {"regret", "pulls", "means"}
    for run, rounds in enumerate(cut["stopped_at"][0].to_numpy() // 4):
        regret = whole["regret"][0, run].to_numpy()
        expected = np.append(regret[:rounds], [regret[rounds - 1]] * (50 - rounds))
        np.testing.assert_array_equal(cut["regret"][0, run], expected)


def test_looks_fall_at_after_and_then_every_so_many_pulls():
    agent = pmb.ThompsonSampling(beta())
    result = play(agent, ProbBest(0.9, after=25, every=20), 200, 200).isel(policy=0)
    stopped = result["stopped"].to_numpy()
    assert set(result["stopped_at"].to_numpy()[stopped]) == set(range(25, 200, 20))
    assert (result["stopped_at"][~stopped] == 200).all()
    assert set(result["chosen"].to_numpy()[~stopped]) == {None}
    seen = []
    play(agent, Function(lambda x: seen.append(x.statistics.pulls.sum()), 10, 7), 8, 1, batch=4)
    assert seen == [12, 20, 24, 32]


def test_each_agent_may_have_its_own_rule_and_order_of_arms():
    agents = {"one": pmb.EvenSplit(beta()), "two": pmb.EvenSplit(pmb.models.bernoulli(list("cab")))}
    stop = {"two": BeatsControl("b", 0.99, after=3000), "one": ProbBest(0.9, after=6000)}
    result = pmb.simulate(agents, BED, 3, 4, 3000, seed=1, stop=stop)
    assert result["stopped_at"].to_numpy().tolist() == [[6000] * 4, [3000] * 4]
    assert (result["chosen"] == "c").all()
    assert (result["to_beat"].sel(policy="two") == 0.4).all()
    assert abs(result["estimate"] - result["means"]).max() < 0.06
    with pytest.raises(ValueError, match="a rule for each of"):
        pmb.simulate(agents, BED, 3, stop={"one": ProbBest(0.9)})


def test_a_frequentist_agent_takes_a_function_but_no_rule_on_a_posterior():
    with pytest.raises(TypeError, match="ProbBest reads a posterior, and UCB has none"):
        play(pmb.UCB(ARMS), ProbBest(0.9), 10, 1)
    result = play(pmb.UCB(ARMS), lambda agent: agent.statistics.pulls.max() >= 200, 900, 3)
    assert (result["pulls"].max("arm") == 200).all()
    assert (result["chosen"] == "c").all()
    assert np.isnan(pmb.operating_characteristics(result).loc["x", "coverage"])


def visitors():
    table = pd.DataFrame({"x": np.linspace(0, 1, 50)})
    with pm.Model(coords={"arm": ["a", "b"]}) as model:
        arm_idx, x = pm.Data("arm_idx", [0], dims="pull"), pm.Data("x", [0.0], dims="pull")
        pm.Normal("reward", pm.Normal("slope", dims="arm")[arm_idx] * x, 1, dims="pull")
    return pmb.ThompsonSampling(model), pmb.Environment.from_model(model, context=table)


def test_visitors_who_differ_have_the_same_truth_wherever_a_run_stops(monkeypatch):
    monkeypatch.setattr(player, "_CELLS", 40)
    agent, bed = visitors()
    cut, whole = (play(agent, stop, 20, 4, bed, batch=10) for stop in (ProbBest(0.8), None))
    assert cut["stopped_at"].min() < 100
    xr.testing.assert_equal(cut["means"], whole["means"])


@pytest.mark.slow
def test_a_seed_gives_the_same_result_on_any_executor():
    agent, bed = visitors()
    gaussian = pmb.TopTwo(pmb.models.normal(ARMS)), pmb.Environment([0, 0.5, 1], "gaussian")
    designs = [
        (pmb.TopTwo(beta()), ProbBest(0.95), 30, 300, BED, 60),
        (pmb.ThompsonSampling(beta()), lambda x: x.statistics.total.max() > 9, 30, 4, BED, 1),
        (gaussian[0], ExpectedLoss(0.02, every=20), 6, 3, gaussian[1], 10),
        (agent, ProbBest(0.9), 6, 3, bed, 10),
    ]
    with ThreadPoolExecutor(2) as threads, ProcessPoolExecutor(1, get_context("spawn")) as others:
        for *design, batch in designs:
            here, *there = (play(*design, batch=batch, executor=x) for x in (None, threads, others))
            for result in there:
                xr.testing.assert_identical(result, here)
