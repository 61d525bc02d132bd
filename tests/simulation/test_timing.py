"""Environments with drift and delay, and agents with periods."""

from typing import ClassVar

import numpy as np
import pandas as pd
import pytest

import pmbandit as pmb


class Spy(pmb.UCB):
    """Always plays the first arm, and notes what it knew each time."""

    seen: ClassVar[list] = []

    def select(self, n=None, **options):
        Spy.seen.append(self.summary().iloc[0, :2].tolist())
        return [self.arms[0]] * n


def watch(environment, horizon, batch=1, **options):
    Spy.seen.clear()
    agents = {"spy": Spy(["a", "b"], **options)}
    return pmb.simulate(agents, environment, horizon, batch=batch, seed=1, progress=False)


@pytest.mark.parametrize(
    "drift",
    [
        [[0, 0], [0, 0.2], [0.5, 0]],
        pd.DataFrame({"b": [0, 0.2, 0], "a": [0, 0, 0.5]}),
        lambda t: {"b": 0.2 * (t == 1), "a": 0.5 * (t == 2)},
    ],
)
def test_regret_is_against_each_rounds_best_arm(drift):
    result = watch(pmb.Environment([0.3, 0.4], drift=drift), 3)
    np.testing.assert_allclose(result["regret"].squeeze(), [0.1, 0.4, 0.4])
    np.testing.assert_allclose(result["means"].squeeze(), [1.4 / 3, 1.4 / 3])


def test_rewards_follow_the_drift():
    watch(pmb.Environment([0, 0], drift=[0, 1, 0, 0]), 4, batch=5)
    assert Spy.seen == [[0, 0], [5, 0], [10, 5], [15, 5]]


def test_a_drift_of_zero_changes_no_seeded_result():
    agents = {"ucb": pmb.UCB(3), "thompson": pmb.ThompsonSampling(pmb.models.bernoulli(3))}
    plain, timed = (
        pmb.simulate(agents, bed, 30, runs=2, batch=4, seed=3, progress=False)
        for bed in (pmb.Environment([0.2, 0.5, 0.4], drift=x) for x in (None, np.zeros(30)))
    )
    assert plain["pulls"].equals(timed["pulls"])
    np.testing.assert_allclose(plain["regret"], timed["regret"])


def test_a_random_drift_is_the_same_for_all_agents_of_a_run():
    bed = pmb.Environment([0.5, 0.5], drift=lambda t, rng: rng.uniform(-0.1, 0.1, 2))
    result = pmb.simulate({"a": Spy(2), "b": Spy(2)}, bed, 9, runs=2, seed=1, progress=False)
    regret = result["regret"].to_numpy()
    assert (regret[0] == regret[1]).all()
    assert regret[0, 0, -1] != regret[0, 1, -1]


def test_a_conversion_under_way_counts_as_none():
    watch(pmb.Environment([1, 1], delay=lambda n, rng: np.arange(n)), 5, batch=3)
    assert Spy.seen == [[0, 0], [3, 1], [6, 3], [9, 6], [12, 9]]


def test_a_reward_to_minimise_is_left_out_until_it_arrives():
    watch(pmb.Environment([1, 1], delay=lambda n, rng: np.full(n, 2)), 5, goal="min")
    assert Spy.seen == [[0, 0], [0, 0], [0, 0], [1, 1], [2, 2]]


def test_a_number_is_the_mean_delay():
    watch(pmb.Environment([1, 1], delay=2), 25, batch=400)
    pulls, total = Spy.seen[-1]
    # By Little's law 800 rewards are under way, with a variance of at most that.
    assert abs(pulls - total - 800) < 4 * np.sqrt(800)


@pytest.mark.parametrize(("periods", "expected"), [(9, [3, 3, 3, 0]), (2, [6, 3])])
def test_late_rewards_are_booked_on_the_period_of_their_visit(periods, expected):
    last = []
    agent = pmb.ThompsonSampling(pmb.models.probit(2, periods=periods), pmb.backends.Drift(50))
    bed = pmb.Environment([1, 1], delay=lambda n, rng: np.ones(n))
    pmb.simulate({"a": agent}, bed, 4, batch=3, stop=last.append, progress=False)
    seen = last[-1].row_statistics
    assert np.bincount(seen.rows.inputs[:, 0].astype(int), seen.total).tolist() == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drift": 0.1}, "for each round"),
        ({"drift": [0, 0]}, "covers 2 rounds"),
        ({"drift": np.zeros((3, 3))}, "3 columns"),
        ({"drift": [0, 0.7, 0]}, "'b' to 1.1 in round 1"),
        ({"delay": -1}, "delay"),
        ({"delay": lambda n, rng: [-1.0]}, "at least 0"),
    ],
)
def test_bad_timing_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        watch(pmb.Environment([0.3, 0.4], **options), 3)
