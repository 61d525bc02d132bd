"""``refresh``, and the calls that steer and read an experiment."""

import sys

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa
from click.testing import CliRunner
from scipy import integrate, stats

import pmbandit as pmb
from pmbandit.cli import main
from pmbandit.live import totals
from tests.live.support import serve, sql, transaction

RATES = {"a": 0.1, "b": 0.13, "c": 0.12}
UNCOUNTED = "SELECT count(*) FROM pmbandit_units WHERE counted <> record"


def assert_counts_match(test):
    counted = test.log().groupby("arm")["reward"].agg(["count", "sum"])
    table = test.summary().loc[counted.index, ["pulls", "total"]]
    np.testing.assert_allclose(table, counted)


def test_the_allocation_is_thompsons_over_the_default_floor(create):
    test = create(["a", "b"])
    serve(test, range(800), RATES)
    counted = test.log().groupby("arm")["reward"].agg(["count", "sum"]).to_numpy()
    a, b = (stats.beta(1 + total, 1 + pulls - total) for pulls, total in counted)
    best = integrate.quad(lambda x: b.pdf(x) * a.cdf(x), 0, 0.4)[0]
    assert test.refresh()["b"] == pytest.approx(0.05 + 0.9 * best, abs=0.005)
    assert test.agent.probabilities()["b"] == pytest.approx(test.allocation["b"], abs=0.005)


@pytest.mark.parametrize("missing", ["auto", None])
def test_totals_follow_revisions_of_old_records(create, url, monkeypatch, missing):
    monkeypatch.setattr(totals, "_BATCH", 70)
    test, other, rng = create(missing=missing), create(name="other"), np.random.default_rng(0)
    serve(other, range(50), RATES)
    for size in (100, 200, 300):
        test.assign(range(size))
        test.record(rng.integers(size, size=80), rng.integers(2, size=80))
        assert_counts_match(test)
        test.refresh()
        assert_counts_match(test)
        assert sql(url, UNCOUNTED) == [(50,)]
    test.record(range(300), 0)
    test.refresh()
    assert sorted(sql(url, "SELECT DISTINCT record FROM pmbandit_totals")) == [('{"reward":0.0}',)]
    test.record(3, 0)
    assert sql(url, UNCOUNTED) == [(50,)]
    assert_counts_match(other)


def test_a_transaction_that_commits_late_is_counted(server):
    test = pmb.Experiment.create(server, ["a"], model="bernoulli", period=None)
    test.assign(["old", "held"])
    with transaction(server) as slow:
        slow.execute(sa.text("UPDATE pmbandit_units SET record = :x"), {"x": '{"reward":1.0}'})
        slow.exec_driver_sql(
            "INSERT INTO pmbandit_units (experiment, unit, at, period, arm, propensity, allocation)"
            " SELECT id, 'late', 0, 0, 0, 1, 1 FROM pmbandit_experiments"
        )
        test.assign("newer")
        test.refresh()  # It does not wait for the rows that are held.
        assert test.summary().loc["a", ["pulls", "total"]].tolist() == [3, 0]
    test.refresh()
    assert sql(server, UNCOUNTED) == [(0,)]
    assert test.summary().loc["a", ["pulls", "total"]].tolist() == [4, 2]


def meanwhile(url, action):
    """A handle whose fits let something else happen between reading the data and publishing."""

    def model(arms):
        action()
        return pmb.models.bernoulli(arms)

    return pmb.Experiment(url, model=model)


def test_a_slow_or_failed_refresh_undoes_nothing(create, url):
    test = create(model=lambda arms: pmb.models.bernoulli(arms))
    serve(test, range(300), {"a": 0.5, "b": 0, "c": 0})

    def newer():
        serve(test, range(300, 3000), {"a": 0, "b": 0.5, "c": 0})
        test.refresh()

    assert meanwhile(url, newer).refresh()["b"] == test.allocation["b"] > 0.9

    with pytest.raises(ZeroDivisionError):
        meanwhile(url, lambda: 1 / 0).refresh()
    with pytest.raises(ValueError, match=r"Experiment\(url, model="):
        pmb.Experiment(url).refresh()
    with pytest.raises(ValueError, match="same arms"):
        pmb.Experiment(url, model=lambda arms: pmb.models.bernoulli(3)).refresh()
    assert test.allocation["b"] > 0.9

    shares = meanwhile(url, lambda: (test.pause("b"), test.add_arms(["d"]))).refresh()
    assert shares["b"] == 0
    assert shares["d"] == pytest.approx(1 / 3)
    assert shares.sum() == pytest.approx(1)


def test_steering_changes_only_what_new_units_get(create, url):
    test, worker = create(floor={"a": 0.2, "b": 0.1}), pmb.Experiment(url)
    old = serve(test, range(900), {"a": 0, "b": 0.5, "c": 0.2})
    np.testing.assert_allclose(test.refresh(), [0.2, 0.8, 0], atol=1e-6)
    test.pause("b")
    assert test.refresh().tolist() == pytest.approx([0.2, 0, 0.8], abs=1e-6)
    assert "b" not in {worker.assign(-unit).arm for unit in range(1, 30)}
    assert test.verdict().chosen == "c"
    with pytest.raises(ValueError, match="resume it first"):
        test.conclude("b")
    test.pause("a")
    with pytest.raises(ValueError, match="only arm"):
        test.pause("c")

    test.resume("a"), test.resume("b"), test.add_arms("d")
    assert test.allocation["d"] == pytest.approx(0.7 / 4)
    test.conclude("d")
    test.refresh()
    assert test.assign("new")[1:3] == worker.assign("new")[1:3] == ("d", 1)
    assert test.status().table["state"].tolist() == ["ended"] * 3 + ["chosen"]
    pd.testing.assert_frame_equal(worker.assign(range(900)), old)
    test.conclude(None)
    assert test.allocation["a"] == pytest.approx(0.2)


def test_the_verdict_follows_the_stored_rule(create, url, tmp_path):
    rule = pmb.stopping.BeatsControl("a", 0.99, after=1000)
    create(["a", "b"], control="a", stop=rule, goal="min", missing=0)
    test = pmb.Experiment(url)
    serve(test, range(900), {"a": 0.3, "b": 0.1})
    assert not test.verdict().stop
    assert test.verdict(pmb.stopping.ProbBest(0.99)).chosen == "b"
    serve(test, range(900, 1000), {"a": 0.3, "b": 0.1})
    test.refresh()
    assert test.status().verdict.startswith('Stop: the stopping rule chooses "b"')
    assert test.summary().loc["b", "lift_upper"] < 0


def test_evaluate_recovers_a_policys_value_from_the_log(create):
    test, rates = create(), {"a": 0.1, "b": 0.4, "c": 0.2}
    for day, size in enumerate([200, 2000, 4000, 4000]):
        serve(test, range(day * 10_000, day * 10_000 + size), rates, day)
        test.refresh()
    log = test.log()
    found = pmb.evaluate({"a": 0.5, "c": 0.5}, log)
    assert (abs(found["estimate"] - 0.15) < 3 * found["se"]).all()
    assert found["se"].max() < 0.02
    assert log["reward"].mean() > 0.35


def test_status_finds_traffic_that_the_propensities_do_not_explain(create, url):
    test = create()
    for day in range(3):
        serve(test, range(day * 1000, day * 1000 + 1000), {"a": 0.2, "b": 0.21, "c": 0.2}, day)
        test.refresh()
    status, log = test.status(), test.log()
    assert not status.problems
    assert status.table["units"].tolist() == log["arm"].value_counts().sort_index().tolist()
    assert status.table["expected"].sum() == pytest.approx(3000)

    sql(url, "DELETE FROM pmbandit_units WHERE arm = 1 AND id % 3 = 0")
    assert any(problem.startswith("'b' has") for problem in test.status().problems)
    assert CliRunner().invoke(main, ["status", url]).exit_code == 3

    silent = create(name="silent")
    serve(silent, range(600), {"a": 0.2, "b": 0.2, "c": 0})
    assert [x[:18] for x in silent.status().problems] == ["'c' has 0 records "]
    rated = create(name="rated", missing=None)
    serve(rated, range(900), {"a": 0.9, "b": 0.9, "c": 0.3})
    assert any(problem.startswith("'c' has") for problem in rated.status().problems)


def own_model(arms):
    return pmb.models.bernoulli(arms)


def test_the_commands(create, url, tmp_path, monkeypatch):
    serve(create(name="page", model=own_model), range(3000), {"a": 0.1, "b": 0.3, "c": 0.1})
    monkeypatch.setenv("PMBANDIT_DATABASE", url)
    monkeypatch.setattr("sys.path", list(sys.path))
    own, page = ["--model", f"{__name__}:own_model"], tmp_path / "page.html"

    def run(command, *more, code=0):
        result = CliRunner().invoke(main, [command, "--name", "page", *more])
        assert result.exit_code == code, result.output
        return result.output

    assert "Never refreshed" in run("status")
    assert "--model MODULE:NAME" in run("refresh", code=1)
    assert "MODULE:NAME" in run("refresh", "--model", "no_such_module:x", code=2)
    assert "0.933" in run("refresh", *own)
    assert 'Stop: "b" is the best option.' in run("status")
    assert "arm,state,share,units,expected,recorded" in run("status", "--format", "csv")
    assert 'Stop: "b"' in run("report", *own, "-o", str(page))
    assert url not in page.read_text("utf-8")


def test_the_stored_rule_looks_no_more_often_than_it_says(create):
    test, rates = create(["a", "b"], stop=pmb.stopping.ProbBest(0.99, every=500)), {"a": 0, "b": 0}
    serve(test, range(510), rates)
    test.refresh()
    serve(test, range(510, 900), rates | {"b": 0.5})
    assert test.verdict(pmb.stopping.ProbBest(0.99)).stop
    assert not test.verdict().stop
    test.refresh()
    assert test.status().verdict.startswith("Keep going")
    for start in 900, 1010:
        serve(test, range(start, start + 110), rates | {"b": 0.5})
        test.refresh()
        assert test.status().verdict.startswith("Stop")
        assert test.verdict().chosen == "b"


def test_a_report_never_replaces_the_database(tmp_path):
    path = tmp_path / "t.db"
    test = pmb.Experiment.create(f"sqlite:///{path}", 2, model="bernoulli", period=None)
    for own in path, f"{path}-wal":
        with pytest.raises(ValueError, match="the database itself"):
            test.report(own)
