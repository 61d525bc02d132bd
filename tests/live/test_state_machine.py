"""Any sequence of calls on an experiment, against a plain dictionary of its units."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings, stateful
from hypothesis import strategies as st
from scipy import stats

import pmbandit as pmb
from pmbandit.live import totals
from tests.live.support import START
from tests.properties import efforts, seeded

LABELS = ["a", "b", 'c"', "d é"]
GRID = (np.arange(2000) + 0.5) / 2000
units = st.sampled_from([*range(8), "3", "ü'\0", "x" * 300])
some_units = st.lists(units, max_size=8)
pair = st.tuples(st.integers(0, 30), st.integers(0, 1))
records = st.one_of(st.tuples(pair), st.lists(pair, min_size=2, max_size=8))
arms, handles, days = st.sampled_from(LABELS), st.integers(0, 1), st.integers(0, 2)


def steady(arms, periods):
    """The totals are kept by period, but the posterior is in closed form."""
    return pmb.models.bernoulli(arms)


class Machine(stateful.RuleBasedStateMachine):
    """Two handles take turns, so each often knows only an allocation that is out of date."""

    def __init__(self, url, name):
        super().__init__()
        self.place = {"url": url, "name": name, "model": steady}
        self.units, self.labels, self.paused, self.concluded = {}, LABELS[:2], set(), None

    @stateful.initialize(missing=st.sampled_from([0, None]))
    def create(self, missing):
        first = pmb.Experiment.create(arms=self.labels, missing=missing, seed=1, **self.place)
        self.tests, self.missing = [first, pmb.Experiment(**self.place)], missing
        # A run may leave out any of the rules, so it starts with units that have been counted.
        self.assign(0, [*range(6)], 1)
        self.record(0, [(0, 1), (1, 1), (2, 0)], 0)
        self.tests[0].refresh()
        self.record(0, [(3, 1), (4, 1), (5, 0)], 0)
        self.refresh(0)

    def teardown(self):
        for test in getattr(self, "tests", []):
            test.close()

    @property
    def running(self):
        return [x for x in self.labels if x not in self.paused and self.concluded in (None, x)]

    def counts(self):
        rows = [(x["arm"], x["reward"]) for x in self.units.values() if x["reward"] is not None]
        by_arm = ([reward for arm, reward in rows if arm == label] for label in self.labels)
        return np.array([[len(rewards), sum(rewards)] for rewards in by_arm]).T

    @stateful.rule(handle=handles, given=st.one_of(units, some_units), day=days)
    def assign(self, handle, given, day):
        shares, at = self.tests[1 - handle].allocation, START + pd.Timedelta(days=day)
        found = self.tests[handle].assign(given, at=at)
        for x in found.itertuples() if isinstance(given, list) else [found]:
            if str(x.unit) not in self.units:
                assert x.arm in self.running
                new = {"arm": x.arm, "propensity": shares[x.arm], "at": at, "reward": self.missing}
                self.units[str(x.unit)] = new | {"is_recorded": False}
            known = self.units[str(x.unit)]
            assert (x.arm, x.propensity, x.at) == (known["arm"], known["propensity"], known["at"])

    @stateful.rule(handle=handles, pairs=records, day=days)
    def record(self, handle, pairs, day):
        known, at = list(self.units), START + pd.Timedelta(days=day + 1)
        pairs = [(known[place % len(known)], reward) for place, reward in pairs]
        given = pairs[0] if len(pairs) == 1 else map(list, zip(*pairs, strict=True))
        if any(self.units[unit]["at"] > at for unit, _ in pairs):
            with pytest.raises(ValueError, match="no record at"):
                self.tests[handle].record(*given, at=at)
            return
        self.tests[handle].record(*given, at=at)
        for unit, reward in pairs:
            self.units[unit] |= {"reward": reward, "is_recorded": True}

    @stateful.rule(handle=handles, last=st.sampled_from([("nobody", 1), (None, 1), ("", 2)]))
    def fail_to_record(self, handle, last):
        with pytest.raises((pmb.UnknownUnit, TypeError, ValueError)):
            self.tests[handle].record([*self.units, last[0]], [1] * len(self.units) + [last[1]])

    @stateful.rule(handle=handles)
    def refresh(self, handle):
        shares, (pulls, wins) = self.tests[handle].refresh(), self.counts()
        at = [self.labels.index(x) for x in self.running]
        rates = stats.beta(1 + wins[at, None], 1 + (pulls - wins)[at, None])
        below = rates.cdf(GRID)
        best = (rates.pdf(GRID) * below.prod(axis=0) / below).mean(axis=1)
        np.testing.assert_allclose(shares[self.running], 0.1 / len(at) + 0.9 * best, atol=1e-3)
        self.read(1 - handle)

    def attempt(self, is_allowed, call, arm):
        if is_allowed:
            call(arm)
        else:
            with pytest.raises(ValueError, match="arm"):
                call(arm)
        return is_allowed

    @stateful.rule(handle=handles, arm=arms)
    def add_arms(self, handle, arm):
        if self.attempt(arm not in self.labels, self.tests[handle].add_arms, [arm]):
            self.labels = [*self.labels, arm]

    @stateful.rule(handle=handles, arm=arms)
    def pause_or_resume(self, handle, arm):
        test = self.tests[handle]
        if arm in self.paused:
            test.resume(arm)
            self.paused.remove(arm)
        elif self.attempt(arm in self.labels and self.running != [arm], test.pause, arm):
            self.paused.add(arm)

    @stateful.rule(handle=handles, arm=st.one_of(st.none(), arms))
    def conclude(self, handle, arm):
        is_allowed = arm is None or (arm in self.labels and arm not in self.paused)
        if self.attempt(is_allowed, self.tests[handle].conclude, arm):
            self.concluded = arm

    @stateful.rule(handle=handles, is_pickled=st.booleans())
    def reopen(self, handle, is_pickled):
        (old := self.tests[handle]).close()
        new = pickle.loads(pickle.dumps(old)) if is_pickled else pmb.Experiment(**self.place)
        self.tests[handle] = new

    @stateful.rule(handle=handles)
    def read(self, handle):
        test = self.tests[handle]
        np.testing.assert_array_equal(test.agent.statistics[:2], self.counts())
        status, log = test.status(), test.log()
        assert status.table["units"].sum() == pytest.approx(status.table["expected"].sum())
        assert status.table["recorded"].sum() == log["recorded_at"].notna().sum()
        assert str(status.verdict).startswith("Concluded") == (self.concluded is not None)
        log = log.assign(is_recorded=log["recorded_at"].notna()).set_index("unit")
        log["reward"] = log["reward"].astype(object).where(log["reward"].notna(), None)
        columns = ["arm", "propensity", "at", "reward", "is_recorded"]
        assert log[columns].to_dict("index") == self.units

    @stateful.invariant()
    def only_running_arms_have_a_share(self):
        shares = self.tests[0].allocation
        assert shares.index.tolist() == self.labels
        assert shares.index[shares > 0].tolist() == self.running
        assert shares.sum() == pytest.approx(1)

    @stateful.invariant()
    def traffic_goes_on_between_all_calls(self):
        size = len(self.units)
        self.assign(1, f"visitor {size}", size % 3)
        self.record(1, [(size, 1)], size % 2)
        self.record(1, [(size // 3, size % 2)], 2)


@efforts
def test_an_experiment_is_its_dictionary_of_units(url, effort, monkeypatch):
    monkeypatch.setattr(totals, "_BATCH", 3)
    names, size = (
        map(str, itertools.count()),
        {"max_examples": 3 * effort, "stateful_step_count": 30},
    )
    stateful.run_state_machine_as_test(
        lambda: Machine(url, next(names)), settings=settings(seeded, **size)
    )
