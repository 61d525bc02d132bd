"""``assign`` and ``record``: units, times, bad input, and what a worker loads."""

import datetime as dt
import pickle
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import pmbandit as pmb
from tests.live.support import START, contents, serve, sql

RATES = {"a": 0.1, "b": 0.13, "c": 0.12}


def test_a_unit_keeps_its_arm_and_the_propensity_that_was_used(create, url):
    test, other = create(), pmb.Experiment(url)
    first = serve(test, range(600), RATES)
    assert (first["propensity"] == 1 / 3).all()
    shares = test.refresh()
    assert shares.max() > 0.4

    assert other.assign(5) == tuple(first.loc[5])
    new = other.assign("new")  # This handle has not been told of the refresh.
    assert new.propensity == shares[new.arm]
    both = other.assign([*range(6000), 599, 5999])
    pd.testing.assert_frame_equal(both[:600], first)
    assert both.iloc[-1].equals(both.iloc[-3])
    later = both[600:6000]
    assert (later["propensity"] == later["arm"].map(shares)).all()
    errors = np.sqrt(shares * (1 - shares) / len(later))
    assert (abs(later["arm"].value_counts(normalize=True) - shares) < 4 * errors).all()


def test_racing_threads_agree_while_the_allocation_changes(create):
    test = create()

    def visit(thread):
        seen = []
        for unit in range(60):
            if thread == 0:
                (test.resume if unit % 2 else test.pause)("a")
            seen.append(test.assign(unit) if thread % 2 else tuple(test.assign([unit, -1]).loc[0]))
        return seen

    with ThreadPoolExecutor(4) as pool:
        seen = list(pool.map(visit, range(4)))
    assert seen[0] == seen[1] == seen[2] == seen[3]
    assert len(test.log()) == 61


def test_a_seed_fixes_the_arms_in_any_order_but_not_across_experiments(create, tmp_path):
    units = list(range(900))
    arms = create().assign(units)["arm"]
    options = {"model": "bernoulli", "period": None, "seed": 1}
    twin = pmb.Experiment.create(tmp_path / "twin.db", ["a", "b", "c"], **options)
    assert twin.assign(units[::-1])["arm"].tolist() == arms.tolist()[::-1]
    other = create(name="other").assign(units)["arm"]
    assert abs((other == arms).mean() - 1 / 3) < 4 * np.sqrt(2 / 9 / 900)


def test_any_text_is_a_unit_or_a_label(create):
    labels = ["a'; DROP TABLE pmbandit_units; --", "%(arm)s :x\0", 3]
    test = create(labels, name="it's 100% :new")
    long = "".join(map(chr, range(1000, 9000)))
    units = ["x", "X", "x ", "x\0", "x\0y", "\ud800", "é", "e\u0301", "017", "%s", *labels[:2]]
    units += [long, long + "!", "sha256:" + "0" * 64, "😀" * 200]
    decisions = [test.assign(unit) for unit in units]
    test.record(units[:8], 1)
    for unit in units[8:]:
        test.record(unit, 0)
    log = test.log()
    assert log["unit"].tolist() == units
    assert log["arm"].tolist() == [x.arm for x in decisions] == test.assign(units)["arm"].tolist()
    assert log["reward"].tolist() == [1] * 8 + [0] * 8
    assert test.refresh().index.tolist() == labels


def test_a_number_is_the_same_unit_as_its_text(create):
    test, key = create(), uuid.uuid4()
    for unit in (17, "17", 17.0, np.int32(17), np.str_("17"), key, str(key), 10**30):
        assert test.assign(unit).unit is unit
    assert test.log()["unit"].tolist() == ["17", str(key), str(10**30)]


def test_the_last_record_stands(create):
    test = create(["a"])
    test.assign(["x", "y", "z"])
    test.record("x", True)
    test.record("x", 1)
    test.record(["y", "y"], [0, 1])
    assert test.log()["reward"].tolist() == [1, 1, 0]
    assert test.log()["recorded_at"].isna().tolist() == [False, False, True]
    test.record("x", {"reward": 0})
    assert test.summary().loc["a", ["pulls", "total"]].tolist() == [3, 1]


def test_bad_input_is_refused_and_changes_nothing(create, url):
    test = create()
    test.assign(["x", "y"], at=START)
    before, shuffled = contents(url), pd.Series([1, 0], [1, 0])
    for error, words, call in [
        (pmb.UnknownUnit, "no unit 'z'", lambda: test.record("z", 1)),
        (pmb.UnknownUnit, "no unit 'z'", lambda: test.record(["x", "z"], 1)),
        (ValueError, "2 is impossible: it must be 0 or 1", lambda: test.record("x", 2)),
        (ValueError, "nan at position 1", lambda: test.record(["x", "y"], [1, np.nan])),
        (TypeError, "must be a number, not '1'", lambda: test.record("x", "1")),
        (TypeError, "must be a number, not None", lambda: test.record("x", None)),
        (ValueError, "2 units but 3", lambda: test.record(["x", "y"], [1, 1, 1])),
        (ValueError, "another order", lambda: test.record(pd.Series(["x", "y"]), shuffled)),
        (ValueError, "outcomes", lambda: test.record("x", {"sale": 1})),
        (ValueError, "was assigned at", lambda: test.record("x", 1, at="2027-02-28")),
        (ValueError, "was assigned at", lambda: test.record(["x"], 1, at=["2027-02-28"])),
        (ValueError, "omit context", lambda: test.record("x", 1, context={"age": 3})),
        (ValueError, "decide by 'age'", lambda: test.assign("z", context={"age": 3})),
        (ValueError, "must be a datetime", lambda: test.assign("z", at=1_800_000_000)),
        (ValueError, "must be a datetime", lambda: test.assign("z", at="03/04/2027")),
        (ValueError, "must be a datetime", lambda: test.assign(["z", "w"], at=[START, pd.NaT])),
        (ValueError, "must not be empty", lambda: test.assign("")),
        (TypeError, "not None", lambda: test.assign(["z", None])),
        (TypeError, "not True", lambda: test.assign(True)),
        (TypeError, "not nan", lambda: test.assign(np.nan)),
        (TypeError, "not 1e", lambda: test.assign(1e17)),
        (ValueError, "unknown arm 'd'", lambda: test.pause("d")),
        (ValueError, "unknown arm 'd'", lambda: test.conclude("d")),
        (ValueError, "already has the arm 'a'", lambda: test.add_arms(["d", "a"])),
        (ValueError, "already has an experiment", create),
        (ValueError, r"one of \['default'\]", lambda: pmb.Experiment(url, name="other")),
        (ValueError, "unknown arm 'd'", lambda: create(name="new", control="d")),
        (ValueError, "period=None", lambda: create(name="new", period="1D")),
        (ValueError, "at least a minute", lambda: create(name="new", period=1)),
        (ValueError, "Europe/Paris", lambda: create(name="new", timezone="Mars")),
        (ValueError, "at most 1/3", lambda: create(name="new", floor=0.5)),
        (ValueError, "0.5 in missing=", lambda: create(name="new", missing=0.5)),
        (TypeError, "must be a function", lambda: create(name="new", model=pmb.models.normal(2))),
        (TypeError, "unlike UCB", lambda: create(name="new", policy=pmb.UCB)),
        (TypeError, "built-in stopping", lambda: create(name="new", stop=lambda agent: True)),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert contents(url) == before


def test_empty_sequences_and_an_empty_log(create):
    test = create()
    assert test.assign([]).columns.tolist() == ["unit", "arm", "propensity", "at"]
    test.record([], [])
    assert test.log().columns.tolist() == [
        "unit",
        "at",
        "arm",
        "propensity",
        "reward",
        "recorded_at",
        "unavailable",
    ]
    assert test.refresh().tolist() == [1 / 3] * 3
    assert not test.status().problems


def test_times_and_periods_follow_the_zone(create):
    def model(arms, periods):
        return pmb.models.bernoulli(arms)

    test = create(model=model, period="1D", timezone="America/New_York")
    times = {
        "2027-03-14 04:59Z": "2027-03-13",
        "2027-03-14 23:30": "2027-03-14",  # The clocks change on this day.
        "2027-03-15T04:00+00:00": "2027-03-15",
        dt.date(2027, 3, 16): "2027-03-16",
        np.datetime64("2027-03-17T01:00:00.000000001"): "2027-03-17",
        pd.Timestamp("2027-03-19 08:00", tz="Asia/Tokyo"): "2027-03-18",
    }
    test.assign(range(6), at=list(times))
    assert test.log()["period"].tolist() == list(times.values())
    assert test.assign(1).at == pd.Timestamp("2027-03-15 03:30Z") == test.log()["at"][1]

    weekly = create(name="weekly", model=model, period="7D")
    weekly.assign([0, 1], at=np.array(["2027-03-07", "2027-03-08"], "M8[ns]"))
    assert weekly.log()["period"].tolist() == ["2027-03-01", "2027-03-08"]


def test_a_record_is_not_refused_because_another_clock_runs_ahead(create):
    test = create()
    test.assign("x", at=dt.datetime.now(dt.UTC) + dt.timedelta(seconds=30))
    test.record("x", 1)
    assert test.log()["reward"].tolist() == [1]


def test_a_handle_can_be_pickled_and_knows_when_its_experiment_is_gone(create, url):
    test = pickle.loads(pickle.dumps(create()))
    test.assign("x")
    sql(url, "DELETE FROM pmbandit_experiments")
    assert create().log().empty
    with pytest.raises(ValueError, match="has been deleted"):
        test.assign("y")


WORKER = """
import os, sys
import pmbandit as pmb

test = pmb.Experiment(sys.argv[1])
test.assign("parent")
wait, go = os.pipe()
if not (child := os.fork()):
    test.assign("before")
    os.write(go, b".")
    while test.allocation["c"]:
        pass
    os.read(wait, 1)
    test.assign("after")
    os._exit(0)
test.record("parent", 1)
test.record(test.assign(["x", "y"])["unit"], [0, 1])
os.read(wait, 1)
test.pause("c")
test.status(), test.log(), test.close()
os.write(go, b".")
assert os.waitpid(child, 0)[1] == 0
assert not {"pymc", "pytensor", "numba", "scipy"} & set(sys.modules)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="there is no fork")
def test_a_worker_loads_no_model_and_its_forked_child_loses_nothing(create, url):
    create().close()
    subprocess.run([sys.executable, "-c", WORKER, url], check=True, timeout=100)
    assert set(pmb.Experiment(url).log()["unit"]) == {"parent", "before", "after", "x", "y"}
