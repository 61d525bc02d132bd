"""Operating characteristics against exact sums, and calibrated thresholds on fresh seeds."""

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pmbandit as pmb
from pmbandit.stopping import BeatsControl, ExpectedLoss, Futility, ProbBest, ValueRemaining


def figures(agent, means, horizon, stop, runs, batch, tolerance=0.0, seed=1):
    bed = pmb.Environment(means)
    result = pmb.simulate({"x": agent}, bed, horizon, runs, batch, horizon, seed, stop=stop)
    return pmb.operating_characteristics(result, tolerance).loc["x"]


def even(arms=2, **options):
    return pmb.EvenSplit(pmb.models.bernoulli(arms), **options)


def assert_near(found, **exact):
    for name, value in exact.items():
        assert abs(found[name] - value) <= 4 * found[f"{name}_se"] + 1e-9, name


@pytest.mark.parametrize(("horizon", "batch"), [(1, 200), (10, 20)])
def test_one_look_at_a_hundred_patients_an_arm(horizon, batch):
    design = horizon, ProbBest(0.975, after=200), 10_000, batch
    assert_near(figures(even(), [0.3, 0.3], *design), concluded=0.0494, wrong=0.0494, correct=0)
    assert_near(figures(even(), [0.3, 0.5], *design), correct=0.8316, mean_pulls=200, regret=20)
    assert_near(figures(even(goal="min"), [0.7, 0.5], *design), correct=0.8316, share_0=0.5)


def test_bias_coverage_and_length_are_the_exact_sums():
    """Two looks, at 10 and 20 patients an arm. Each figure is a sum over the four counts."""
    rates, (x, w) = np.array([0.3, 0.5]), special.roots_sh_legendre(50)
    counts = np.indices([11] * 4).reshape(2, 2, -1)
    chance = stats.binom.pmf(counts, 10, rates[:, None]).prod(axis=(0, 1))

    def second_is_best(s, n):
        each = stats.beta(1 + np.arange(n + 1)[:, None], 1 + n - np.arange(n + 1)[:, None])
        return ((each.cdf(x) * w) @ each.pdf(x).T)[s[0], s[1]]

    early = abs(second_is_best(counts[0], 10) - 0.5) > 0.41
    n, s = np.where(early, 10, 20), np.where(early, counts[0], counts.sum(axis=0))
    best = np.where(early, second_is_best(counts[0], 10), second_is_best(counts.sum(axis=0), 20))
    won, winner = chance * (abs(best - 0.5) > 0.41), ((best > 0.5).astype(int), np.arange(len(n)))
    covered = abs(stats.beta.cdf(rates[:, None], 1 + s, 1 + n - s) - 0.5) < 0.475
    found = figures(even(), rates, 2, ProbBest(0.91, every=20), 10_000, 20)
    assert_near(
        found,
        correct=won @ (best > 0.5),
        wrong=won @ (best < 0.5),
        mean_pulls=2 * chance @ n,
        bias=won @ ((1 + s) / (2 + n) - rates[:, None])[winner] / won.sum(),
        winner_coverage=won @ covered[winner] / won.sum(),
        coverage=chance @ covered.mean(axis=0),
    )
    assert found[["pulls_10", "median_pulls", "pulls_90"]].tolist() == [20, 40, 40]


@pytest.mark.slow
def test_standard_errors_are_the_spread_between_seeds():
    agent = pmb.ThompsonSampling(pmb.models.bernoulli(2))
    rows = [figures(agent, [0.3, 0.5], 300, ProbBest(0.9), 150, 1, seed=i) for i in range(40)]
    for name in ["correct", "mean_pulls", "median_pulls", "regret", "bias", "coverage", "share_1"]:
        spread = np.std([row[name] for row in rows], ddof=1)
        ratio = spread / np.mean([row[f"{name}_se"] for row in rows])
        assert abs(ratio - 1) < 4 / (2 * 39) ** 0.5, name


@pytest.mark.parametrize(
    ("means", "stop", "tolerance", "is_correct"),
    [
        ([0.3, 0.5, 0.5], lambda _: 1, 0, True),
        ([0.5, 0.5, 0.5], lambda _: 1, 0, False),
        ([0.3, 0.49, 0.5], lambda _: 1, 0, False),
        ([0.3, 0.49, 0.5], lambda _: 1, 0.01, True),
        ([0.49, 0.5, 0.49], lambda _: 1, 0.01, False),
        ([0.3, 0.499, 0.5], BeatsControl(0, 0.9), 0, True),
        ([0.3, 0.33, 0.33], BeatsControl(0, 1e-6, lift=0.1), 0, False),
        ([0.3, 0.3, 0.3], BeatsControl(0, 0.9, lift=-0.5), 0, True),
    ],
)
def test_what_counts_as_correct(means, stop, tolerance, is_correct):
    found = figures(even(3), means, 1, stop, 10, 3000, tolerance)
    assert found[["concluded", "correct", "wrong"]].tolist() == [1, is_correct, not is_correct]


DESIGNS = {
    "best": (pmb.TopTwo, [0.2] * 3, ProbBest(0.5), 60),
    "close arms": (pmb.ThompsonSampling, [0.2, 0.22, 0.21], ExpectedLoss(1), 60),
    "remaining": (pmb.EvenSplit, [0.2, 0.21], ValueRemaining(after=400, every=200), 60),
    "control": (pmb.EvenSplit, [0.2] * 3, Futility(0, 0.3) | BeatsControl(0, 0.5), 60),
    "two rules": (pmb.EvenSplit, [0.2] * 2, ProbBest(0.5) | ProbBest(0.99, after=600), 60),
    "few patients": (pmb.ThompsonSampling, [0.4] * 2, ProbBest(0.5), 4),
}


@pytest.mark.parametrize("name", DESIGNS)
@pytest.mark.slow
def test_a_calibrated_threshold_holds_on_fresh_seeds(name):
    policy, means, stop, batch = DESIGNS[name]
    agent, runs = policy(pmb.models.bernoulli(len(means))), 3000
    found = pmb.calibrate_stop(
        agent, pmb.Environment(means), 12, stop, 0.1, runs=runs, batch=batch, seed=1
    )
    same, fresh = (figures(agent, means, 12, found.rule, runs, batch, seed=i) for i in (1, 2))
    assert same["wrong"] == pytest.approx(found.wrong)
    assert 0.09 < found.wrong < 0.1
    assert abs(fresh["wrong"] - found.wrong) < 4 * np.hypot(fresh["wrong_se"], found.wrong_se)


def test_calibration_steps_any_other_agent_to_the_same_threshold():
    class Own(pmb.EvenSplit):
        pass

    model, design = pmb.models.bernoulli(2), (pmb.Environment([0.3, 0.32]), 8, ProbBest(0.5), 0.2)
    one, other = (
        pmb.calibrate_stop(x(model), *design, runs=40, batch=20, seed=1)
        for x in (pmb.EvenSplit, Own)
    )
    assert one == other


@pytest.mark.parametrize(
    ("means", "stop", "wrong", "message"),
    [
        ([0.3, 0.3], Futility(0), 0.05, "chooses by a threshold"),
        ([0.3, 0.3], ProbBest(0.9), 0.001, "many more runs"),
        ([0.3, 0.3], ProbBest(0.9, after=10**6), 0.05, "never got to look"),
        ([0.1, 0.9], ProbBest(0.9), 0.05, "calibrate on equal arms"),
        ([0.3, 0.3], ProbBest(0.9) | ProbBest(0.6), 0.05, "other rules alone"),
        ([0.3, 0.3], ValueRemaining(quantile=0.6), 0.05, "even the strictest"),
    ],
)
def test_a_rate_out_of_reach_is_explained(means, stop, wrong, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pmb.calibrate_stop(
            even(), pmb.Environment(means), 3, stop, wrong, runs=200, batch=100, seed=1
        )


def test_the_power_curve_ends_at_the_share_of_correct_runs():
    bed, agents = pmb.Environment([0.3, 0.33]), {"one": even(), "two": even()}
    result = pmb.simulate(agents, bed, 10, 200, 100, seed=1, stop=ProbBest(0.9)).sel(policy="two")
    x, y = pmb.plots.power(result, daily=50).lines[0].get_data()
    plt.close("all")
    assert (x[-1], y[0], y[-1]) == (
        20,
        0,
        pmb.operating_characteristics(result).at["two", "correct"],
    )
    with pytest.raises(ValueError, match="stop="):
        pmb.operating_characteristics(result[["regret"]])


def test_drift_and_delay_go_through_the_same_calls():
    agent, rule = even(), ProbBest(0.975, after=200)
    late = pmb.Environment([0.3, 0.3], drift=[[0, 0.1], [0, 0.3]], delay=lambda n, rng: 0)
    result = pmb.simulate({"x": agent}, late, 2, 300, 100, seed=1, stop=rule)
    # Rates that vary give counts of a little less variance, which is far inside the error here.
    assert_near(pmb.operating_characteristics(result).loc["x"], correct=0.8316)
    equal = pmb.Environment([0.3, 0.3], drift=[0, 0.2], delay=1)
    found = pmb.calibrate_stop(agent, equal, 2, rule, 0.2, runs=100, batch=100, seed=1)
    assert abs(found.threshold - 0.9) < 4 * found.threshold_se


def test_the_best_admissible_arm_is_the_correct_one():
    with pmb.models.bernoulli(3) as model:
        pm.Deterministic("admissible", model["rate"] < 0.7, dims="arm")
    bed = pmb.Environment.from_model(model, {"rate": [0.1, 0.5, 0.9]})
    agents = {"x": pmb.EvenSplit(model, min_admissible=0.1)}
    result = pmb.simulate(agents, bed, 1, 3, 600, seed=1, stop=ProbBest(0.99))
    assert pmb.operating_characteristics(result).at["x", "correct"] == 1
    assert (result["chosen"] == 1).all()
