"""Six weeks of 2,000 visitors a day through ``Experiment``, with its defaults and a daily refresh.

Without periods about four in five of such runs go wrong, and that would pass these tests about
once in 100.
"""

import numpy as np
import pandas as pd
import pytest

import pmbandit as pmb
from pmbandit.live.fitting import Fitter
from pmbandit.reporting.verdict import Verdict
from tests.live.support import START

DAYS, VISITORS, RUNS = 42, 2000, 5
pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def read_each_model_once(monkeypatch):
    """All runs have the same models, and reading one takes longer than fitting it."""
    built, seen = Fitter.built, {}

    def remembered(self, arms, periods):
        key = len(arms), *periods
        return seen[key] if key in seen else seen.setdefault(key, built(self, arms, periods))

    monkeypatch.setattr(Fitter, "built", remembered)
    unread = Verdict("It is not read.", False, None, (), "open")
    monkeypatch.setattr("pmbandit.live.judging.verdict_on", lambda *_, **__: unread)


def final_chances(path, seed, arms, rate, mean_delay=0, joins=None):
    test, rng = pmb.Experiment.create(path, arms, seed=seed), np.random.default_rng(seed)
    under_way = pd.Series([], dtype=float)  # The day on which each unit will convert.
    for day in range(DAYS):
        if joins and day == 10:
            test.add_arms([joins])
        at = START + pd.Timedelta(days=day)
        seen = test.assign(range(day * VISITORS, (day + 1) * VISITORS), at=at)
        buyers = seen["unit"][rng.random(VISITORS) < [rate(arm, day) for arm in seen["arm"]]]
        due = pd.Series(day + rng.exponential(mean_delay, len(buyers)), buyers)
        under_way = pd.concat([under_way, due])
        test.record(under_way.index[under_way < day + 1], 1, at=at + pd.Timedelta(hours=23))
        under_way = under_way[under_way >= day + 1]
        test.refresh()
    return test.agent.prob_best()


def test_a_rising_rate_makes_no_winner_of_equal_arms(tmp_path):
    def rate(arm, day):
        return 0.03 + 0.02 * day / (DAYS - 1)

    best = [final_chances(tmp_path / f"{x}.db", x, list("abcd"), rate).max() for x in range(RUNS)]
    print(np.round(best, 2))
    assert sum(chance >= 0.95 for chance in best) <= 1


def test_late_conversions_do_not_hide_a_better_arm_that_joins_later(tmp_path):
    def rate(arm, day):
        return 0.044 if arm == "d" else 0.04

    runs = [final_chances(tmp_path / f"{x}.db", x, list("abc"), rate, 5, "d") for x in range(RUNS)]
    print([(x.idxmax(), round(x["d"], 2)) for x in runs])
    assert sum(chances.idxmax() != "d" for chances in runs) <= 1
