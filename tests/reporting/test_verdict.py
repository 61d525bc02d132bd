import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special

import pmbandit as pmb
from pmbandit.reporting.sequential import boundary
from pmbandit.reporting.verdict import fault_of, verdict


@pytest.mark.parametrize(
    ("successes", "trials", "goal", "kind", "chosen"),
    [
        ([400, 520], 10_000, "max", "winner", "b"),
        ([400, 520], 10_000, "min", "winner", "a"),
        ([171, 113], [900, 880], "min", "winner", "b"),
        ([400, 475], 10_000, "max", "open", None),  # The chance of being best is 0.995.
        ([400, 440], 10_000, "max", "open", None),
        ([400, 400], 10_000, "max", "open", None),
        ([100_000, 100_100], 1_000_000, "max", "equal", "a"),
        ([100_000, 100_100], 1_000_000, "min", "equal", "a"),
        ([9_900, 9_910], 10_000, "max", "open", None),  # The failures may differ by a third.
        ([0, 0], 0, "max", "early", None),
        ([1, 9999, 0], [10_000, 10_000, 0], "max", "early", None),
        ([0, 990], [9, 1000], "max", "early", None),
        ([0, 50], 50, "max", "early", None),
        ([0, 0], [100, 100_000], "max", "early", None),  # The prior alone gives a 0.999.
        ([0, 0], [100, 100_000], "min", "early", None),
        ([100, 100_000], [100, 100_000], "max", "early", None),
        ([500], 1000, "max", "early", None),
    ],
)
def test_the_default(rates, successes, trials, goal, kind, chosen):
    found = verdict(rates(successes, trials, goal=goal), control="a")
    assert (found.kind, found.chosen, found.stop) == (kind, chosen, chosen is not None)
    assert found.sentence.startswith("Stop: " if found.stop else "Keep going: ")
    assert "100%" not in str(found)


def test_the_evidence_is_the_known_lift(rates):
    # Under Beta(1, 1) priors the lift is 0.150, from 0.009 to 0.311, and b wins with 0.982.
    assert verdict(rates([400, 460], 10_000), control="a").reasons == (
        'The chance that "b" is best is 98%.',
        'Its rate is about 4.6%, against 4.0% for "a": 15% higher (likely range +1% to +31%).',
        "Luck often gives a lead of this size at some point of an experiment.",
    )


def test_amounts_below_zero_are_compared_by_their_difference():
    agent = pmb.ThompsonSampling(pmb.models.normal(["a", "b"], sigma=10), seed=1)
    agent.update(["a", "b"], [-2000, -1000], trials=200)
    # The difference is 5 with a standard deviation of 1.
    assert verdict(agent, control="a").reasons[1].endswith("5 higher (likely range +3 to +7).")


def test_rewards_far_from_zero_are_not_equal_for_that():
    agent = pmb.ThompsonSampling(pmb.models.normal(["a", "b"]), seed=1)
    agent.update(["a", "b"] * 200, 1e4 + np.repeat(np.random.default_rng(1).normal(size=200), 2))
    assert verdict(agent).kind == "open"


def test_a_few_large_sales_are_too_few():
    agent = pmb.ThompsonSampling(pmb.models.revenue(["a", "b"]), seed=1)
    agent.update("a", [0.0] * 20_000 + [10.0, 12.0])
    agent.update("b", [0.0] * 200 + [50.0, 60.0, 55.0, 70.0, 40.0])
    assert agent.prob_best()["b"] > 0.99
    assert "fewer than 10 events" in str(verdict(agent))


def test_a_users_rule_decides(rates):
    unsure, sure = rates([400, 440], 10_000), rates([400, 520], 10_000)
    assert verdict(unsure, stop=pmb.stopping.ProbBest(0.9))[1:3] == (True, "b")
    assert verdict(unsure, stop=lambda agent: "a")[1:3] == (True, "a")
    assert verdict(sure, stop=pmb.stopping.Futility("b"))[1:3] == (True, None)
    assert not verdict(sure, stop=pmb.stopping.ProbBest(0.9, after=50_000)).stop
    early = verdict(rates([0, 5], 5), stop=pmb.stopping.ProbBest(0.9))
    assert early.stop
    assert "fewer than 10 observations" in str(early)
    with pytest.raises(TypeError):
        verdict(sure, stop=0.95)


def test_paused_arms_do_not_compete(rates):
    agent = rates([400, 520, 900, 0], [10_000, 10_000, 10_000, 0])
    assert verdict(agent, available=["a", "b"]).chosen == "b"
    assert not verdict(agent, available=["a"]).stop


@pytest.mark.parametrize(
    ("successes", "kind", "chosen"),
    [([100, 200, 600], "winner", "b"), ([100, 300, 600], "open", None), ([600] * 3, "none", None)],
)
def test_a_constraint(successes, kind, chosen, tmp_path):
    with pmb.models.bernoulli(["a", "b", "c"]) as model:
        pm.Deterministic("admissible", model["rate"] < 0.3, dims="arm")
    agent = pmb.ThompsonSampling(model, min_admissible=0.1, seed=1)
    agent.update(agent.arms, successes, trials=1000)
    found = pmb.report(agent, tmp_path / "r.html", control="a")
    assert (found.kind, found.chosen, found.stop) == (kind, chosen, kind != "open")
    assert "ruled out</span>" in (tmp_path / "r.html").read_text("utf-8")


def test_segments_with_different_winners(rates):
    arms = pmb.factorial(device=["phone", "desktop"], page=["p", "q"])
    found = verdict(rates([400, 600, 1400, 1000], 20_000, arms), control="p", by="device")
    assert (found.kind, found.stop, found.chosen) == ("depends", True, None)
    assert found.reasons == (
        'For "phone": "q" is the best option.',
        'For "desktop": "p" is the best option.',
    )
    agreed = verdict(rates([400, 600, 1000, 1400], 20_000, arms), by="device")
    assert (agreed.chosen, agreed.reasons[-1]) == ("q", "That holds in every segment.")


def test_uneven_traffic_in_segments_does_not_reverse_the_ranking(rates):
    arms = pmb.factorial(week=2, page=["A", "B"])
    agent = rates([9000, 1200, 200, 2700], [90_000, 10_000, 10_000, 90_000], arms)
    assert verdict(agent, by="week").chosen == "B"


def test_segments_with_options_of_their_own(rates):
    arms = pd.DataFrame({"shop": ["x", "x", "y", "y"]}, list("abcd"))
    assert verdict(rates([400, 600, 50, 150], 10_000, arms), by="shop").stop
    waiting = verdict(rates([400, 600, 50, 51], 10_000, arms), by="shop")
    assert waiting.sentence == "Keep going: there is no clear winner in 1 of 2 segments."


def test_a_sample_that_failed_stops_nothing(rates, monkeypatch):
    assert fault_of({"r_hat": 1.002, "divergent": 0.0, "effective_size": 900}) is None
    monkeypatch.setattr(pmb.BayesianAgent, "diagnostics", lambda agent: {"r_hat": 1.5})
    found = verdict(rates([400, 520], 10_000))
    assert (found.stop, found.sentence) == (False, "Keep going: the figures are not reliable.")


def test_a_random_walk_seldom_crosses_the_boundary():
    steps, rng = np.unique(np.geomspace(10, 1e7, 300).round()), np.random.default_rng(1)
    walks = (rng.normal(size=(4000, len(steps))) * np.sqrt(np.diff(steps, prepend=0))).cumsum(1)
    scores = np.abs(walks) / np.sqrt(steps)
    assert 0.025 < (scores > [boundary(x, 0.05) for x in steps]).any(axis=1).mean() < 0.05
    assert (scores > 2.326).any(axis=1).mean() > 0.4


@pytest.mark.parametrize(("off", "stop"), [(-0.15, False), (0.15, True)])
def test_a_lead_counts_from_the_boundary_on(off, stop):
    agent = pmb.ThompsonSampling(pmb.models.normal(["a", "b"], sigma=10), seed=1)
    # The difference has a standard deviation of 1, and the margin is next to nothing.
    agent.update(["a", "b"], [-200 * (boundary(200, 0.05) + off), 0], trials=200)
    assert verdict(agent).stop == stop


def test_one_lucky_segment_of_many_does_not_count(rates):
    lucky = [400, 505]  # 3.6 standard deviations
    assert verdict(rates(lucky, 10_000)).stop
    agent = rates(lucky + [450, 445] * 29, 10_000, pmb.factorial(shop=30, page=["p", "q"]))
    assert verdict(agent, by="shop").kind != "depends"


def test_a_conclusion_stands_whatever_the_results_say(rates):
    found = verdict(rates([400, 520], 10_000), concluded="a")
    assert found[:3] == ('Concluded: new units get "a".', True, "a")
    assert found.reasons[0] == 'By the results: "b" is the best option.'
    with pytest.raises(ValueError, match="unknown arm 'z'"):
        verdict(rates([1, 1], 10), concluded="z")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("truth", "days", "adapts", "least", "most"),
    [
        ([0.05, 0.05], 14, False, 0, 0.05),
        ([0.05, 0.05], 365, False, 0, 0.05),
        ([0.05, 0.05], 28, True, 0, 0.05),
        ([0.05] * 4, 28, False, 0, 0.05),
        ([0.05, 0.06], 14, False, 0.3, 1),
        ([0.05, 0.06], 28, False, 0.8, 1),
        ([0.05, 0.07], 14, False, 0.9, 1),
    ],
)
def test_the_winners_of_daily_looks(rates, truth, days, adapts, least, most):
    rng, runs, arms = np.random.default_rng(1), 400, len(truth)
    start, stopped, best = rates([0] * arms, 0), 0, 0
    for run in range(runs):
        wins, pulls, shares = np.zeros(arms), np.zeros(arms), np.full(arms, 1 / arms)
        for _ in range(days):
            new = rng.multinomial(500 * arms, shares)
            wins, pulls = wins + rng.binomial(new, truth), pulls + new
            means, order = wins / pulls, np.argsort(wins / pulls)[-2:]
            sd = np.sqrt((means * (1 - means) / pulls)[order].sum())
            score = np.diff(means[order])[0] / sd
            if adapts:  # Thompson sampling, with an experiment's default floor
                shares[order] = 0.05 + 0.9 * special.ndtr([-score, score])
            # Nothing stops far below the boundary, and this is much quicker than a verdict.
            if score + 0.02 * means.max() / sd > boundary(wins[order].mean(), 0.05) - 0.15:
                agent = start.copy(run)
                agent.update(agent.arms, wins, trials=pulls)
                if (found := verdict(agent)).stop:
                    stopped += 1  # "The best, or within 2% of it" is true of equal arms too.
                    best += found.sentence.endswith("is the best option.")
                    break
    print(truth, days, adapts, f"of {runs} runs, {stopped} stop, and {best} name the best")
    assert stopped / runs >= least
    assert best / runs <= most
