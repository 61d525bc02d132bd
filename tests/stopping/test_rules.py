"""The rules on a live agent, against quadrature and draws of SciPy's."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, stats

import pmbandit as pmb
from pmbandit import stopping
from pmbandit.stopping import BeatsControl, ExpectedLoss, Futility, ProbBest, Stop, ValueRemaining

ARMS, WINS, PULLS = ["a", "b", "c"], np.array([40, 30, 9]), np.array([100, 60, 25])


def informed(wins=WINS, pulls=PULLS, model=None, **options):
    agent = pmb.ThompsonSampling(model or pmb.models.bernoulli(ARMS), seed=1, **options)
    agent.update(ARMS[: len(wins)], wins, trials=pulls)
    return agent


def unbeaten(arm, rivals, factor, sign):
    """P(no rival is better than factor times the arm)."""
    each = [stats.beta(1 + s, 1 + n - s) for s, n in zip(WINS, PULLS, strict=True)]
    tails = [each[r].cdf if sign > 0 else each[r].sf for r in rivals]
    inner = lambda x: each[arm].pdf(x) * np.prod([f(factor * x) for f in tails], axis=0)  # noqa: E731
    return integrate.fixed_quad(inner, 0, 1, n=400)[0]


@pytest.mark.parametrize(("goal", "sign", "leader"), [("max", 1, 1), ("min", -1, 2)])
@pytest.mark.parametrize(("backend", "error"), [("conjugate", 2e-6), ("draws", 4 * 0.5 / 200)])
def test_the_figures_are_those_of_the_posterior(goal, sign, leader, backend, error, monkeypatch):
    if backend == "draws":  # As for any other model, from 40,000 draws.
        monkeypatch.setattr("pmbandit.stopping.figures._beta_shapes", lambda *_: None)
    agent, others = informed(goal=goal), [a for a in range(3) if a != leader]
    close = lambda value: pytest.approx(value, abs=error)  # noqa: E731
    assert ProbBest(0.9).measure(agent) == (close(unbeaten(leader, others, 1, sign)), ARMS[leader])
    for lift in (0, 0.2, -0.15):
        chances = [1 - unbeaten(0, [arm], 1 + sign * lift, sign) for arm in (1, 2)]
        expected = close(max(chances)), ARMS[1 + np.argmax(chances)]
        assert BeatsControl("a", 0.9, lift=lift).measure(agent) == expected
        assert Futility("a", lift=lift).measure(agent) == (expected[0], None)
    remaining, chosen = ValueRemaining(quantile=0.9).measure(agent)
    assert (unbeaten(leader, others, 1 + sign * remaining, sign), chosen) == (
        close(0.9),
        ARMS[leader],
    )
    draws = sign * np.random.default_rng(1).beta(1 + WINS, 1 + PULLS - WINS, (400_000, 3))
    losses = draws.max(axis=1) - draws[:, leader]
    se = losses.std() / (400_000 if backend == "conjugate" else 36_000) ** 0.5
    assert ExpectedLoss(1).measure(agent) == (
        pytest.approx(losses.mean(), abs=4 * se),
        ARMS[leader],
    )


EAGER = [
    ProbBest(0.01),
    ExpectedLoss(1),
    ValueRemaining(100),
    BeatsControl("a", 0.01),
    Futility("a", 0.9999),
]


@pytest.mark.parametrize("rule", EAGER, ids=repr)
def test_no_rule_fires_while_the_champion_has_no_data(rule):
    agent = informed([400, 430], 10_000)
    assert agent.value_remaining() == np.inf
    assert rule(agent) is None
    assert rule(pmb.ThompsonSampling(pmb.models.bernoulli(ARMS))) is None
    assert rule(pmb.ThompsonSampling(pmb.models.normal(ARMS))) is None
    assert rule(agent, available=["a", "b"]) is not None
    agent.update("c", 380, trials=10_000)
    assert rule(agent).chosen == (None if isinstance(rule, Futility) else "b")


def test_futility_does_not_give_up_on_an_untried_arm():
    agent = informed([400, 530], 10_000, goal="min")
    assert ProbBest(0.9)(agent).chosen == "a"
    assert Futility("a", 0.1)(agent) is None


def test_an_arm_that_is_not_admissible_is_not_chosen():
    with pmb.models.bernoulli(ARMS) as model:
        pm.Deterministic("admissible", model["rate"] < 0.6, dims="arm")
    agent = informed([100, 400, 900], 1000, model, min_admissible=0.1)
    assert [rule(agent).chosen for rule in EAGER[:4]] == ["b"] * 4
    assert stopping.as_rule(lambda _: True)(agent).chosen == "b"


def test_after_every_and_since():
    agent, rule = informed(), ProbBest(0.5, after=100, every=40)
    assert [bool(rule(agent, since=n)) for n in (None, 0, 179, 180)] == [True, True, True, False]
    assert ProbBest(0.5, after=185)(agent)
    assert ProbBest(0.5, after=186)(agent) is None


def test_the_first_rule_that_fires_gives_the_verdict():
    agent, give_up = informed(), lambda _: Stop(None, "Out of money.")
    assert (ProbBest(0.99) | give_up | ProbBest(0.5))(agent) == Stop(None, "Out of money.")
    assert ((lambda _: False) | ProbBest(0.5) | give_up)(agent).chosen == "b"
    assert stopping.as_rule(lambda _: "c")(agent).chosen == "c"
    assert stopping.as_rule(lambda _: 0)(pmb.UCB(2)).chosen == 0


def test_a_look_changes_no_decision():
    one, other = informed(), informed()
    (ProbBest(0.999) | ValueRemaining(1e-6))(one)
    assert one.select(50).tolist() == other.select(50).tolist()


def test_rules_survive_json():
    rule = BeatsControl(("x", 1), 0.99, 10, 5, lift=0.1) | Futility(np.int64(0)) | ValueRemaining()
    assert stopping.from_dict(json.loads(json.dumps(stopping.to_dict(rule)))) == rule


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ProbBest(95), "threshold must be above 0 and below 1"),
        (lambda: ProbBest(0.9, every=0), "every must be at least 1"),
        (lambda: ProbBest(0.9) | 0.95, "such as pmb.stopping.ProbBest"),
        (lambda: stopping.as_rule(ProbBest), "such as pmb.stopping.ProbBest"),
        (lambda: BeatsControl("z", 0.9, after=10**6)(informed()), "'z'"),
        (lambda: ProbBest(0.9)(pmb.UCB(2)), "UCB has none"),
        (lambda: ProbBest(0.9)(informed(), context=pd.DataFrame({"x": [1, 2]})), "one visitor"),
        (lambda: stopping.as_rule(lambda x: x.prob_best() > 0.9)(informed()), "must return"),
        (lambda: stopping.to_dict(lambda _: True), "only the built-in"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError, KeyError), match=message):
        call()


def test_rules_and_frequentist_runs_do_not_load_pymc():
    code = (
        "import sys, pmbandit as pmb; pmb.stopping.ProbBest(0.9);"
        "pmb.simulate({'u': pmb.UCB(2)}, pmb.Environment([0, 1]), 5, stop=lambda agent: True);"
        "assert 'pymc' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
