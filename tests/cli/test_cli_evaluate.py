"""Policies from a log, and the difference of two."""

import numpy as np
import pandas as pd
import pytest

import pmbandit as pmb
from tests.cli.commands import records, run

CHANCES, RATES = np.array([0.5, 0.3, 0.2]), np.array([0.10, 0.15, 0.30])


def simulated(rows, rng):
    played = rng.choice(3, rows, p=CHANCES)
    log = pd.DataFrame({"arm": np.array(["a", "b", "c"])[played], "propensity": CHANCES[played]})
    return log.assign(reward=1 * (rng.random(rows) < RATES[played]))


LOG = simulated(2000, np.random.default_rng(1))
TEXT = LOG.assign(pick="c", chance=1 * (LOG["arm"] == "c")).to_csv(index=False)


@pytest.mark.parametrize(
    ("policy", "shares"),
    [
        ("uniform", [1 / 3] * 3),
        ("logged", CHANCES),
        ("b=20%, C=0.8", [0, 0.2, 0.8]),
        *((name, [0, 0, 1]) for name in ("c", "pick", "chance")),
    ],
    ids=str,
)
def test_ways_to_name_a_policy(policy, shares):
    weights = LOG["arm"].map(dict(zip("abc", shares, strict=True))) / LOG["propensity"]
    table = records("evaluate", "--policy", policy, text=TEXT).set_index("estimator")
    assert table.loc["ips", "estimate"] == pytest.approx((weights * LOG["reward"]).mean())


def test_the_difference_is_paired():
    options = "--policy", "c", "--baseline", "logged"
    text = TEXT.replace(",", ";").replace(".", ",")
    row = (
        records("evaluate", *options, text=text)
        .set_index(["of", "estimator"])
        .T["difference", "ips"]
    )
    terms = ((LOG["arm"] == "c") / LOG["propensity"] - 1) * LOG["reward"]
    assert [row["estimate"], row["se"]] == pytest.approx([terms.mean(), terms.sem()])
    assert "'c' earns more than 'logged'" in run("evaluate", *options, text=TEXT).stdout
    assert "cannot tell 'c' from 'c'" in run("evaluate", *options[:3], "c", text=TEXT).stdout


def test_intervals_of_a_difference_cover():
    rng, runs = np.random.default_rng(2), 150
    policy, base = {"b": 0.5, "c": 0.5}, {"a": 0.1, "b": 0.5, "c": 0.4}
    tables = [pmb.evaluate(policy, simulated(600, rng), baseline=base) for _ in range(runs)]
    rows = pd.concat(table.xs("difference") for table in tables)
    covered = ((rows["lower"] < 0.02) & (rows["upper"] > 0.02)).groupby("estimator").mean()
    assert (covered > 0.95 - 3 * np.sqrt(0.95 * 0.05 / runs)).all()
    widths = tables[0]["upper"] - tables[0]["lower"]
    assert (widths["difference"] < widths["policy"] / 3).all()


def test_an_arm_that_the_log_lacks_widens_the_difference():
    table = pmb.evaluate({"c": 0.7, "new": 0.3}, LOG, baseline="logged").xs("difference")
    gain = 0.7 * RATES[2] - CHANCES @ RATES
    assert (table["lower"] < gain).all()
    assert (table["upper"] > gain + 0.3).all()


@pytest.mark.parametrize(
    ("last", "options", "code", "message"),
    [
        ("a,0,1", [], 1, "row 2002: 'propensity' holds '0'"),
        ("a,,1", [], 1, "--skip-missing"),
        ("a,,1", ["--skip-missing"], 0, "Skipped 1 row"),
        ("", ["--policy", "d"], 2, "the arms are 'a', 'b', 'c'"),
        ("", ["--policy", "a=0.2,b=0.2"], 2, "add up to 1"),
        ("", ["--rewards", "click"], 1, "--arm, --rewards and --propensity"),
    ],
)
def test_bad_logs_and_policies(last, options, code, message):
    assert message in run("evaluate", *options, text=TEXT + last, code=code).output


@pytest.fixture(scope="module")
def live_log(tmp_path_factory):
    """A third of the units have no record, and the best arm was paused for a while."""
    path, rng = tmp_path_factory.mktemp("live") / "test.db", np.random.default_rng(0)
    arms = ["a", "b, c", 'the "best"']
    with pmb.Experiment.create(path, arms, model="normal", period=None, seed=1) as test:
        test.assign(list(range(300)))
        test.pause(arms[2])
        test.assign(list(range(300, 500)))
        log = test.log()
    log["reward"] = log["arm"].map(dict(zip(arms, RATES, strict=True))) + rng.random(500)
    log.loc[rng.random(500) < 1 / 3, "reward"] = np.nan
    return log.assign(pick=arms[2])


@pytest.mark.parametrize("options", [(), ("--skip-missing",)])
@pytest.mark.parametrize(
    ("spec", "policy"), [("uniform", "uniform"), ("a", {"a": 1}), ("pick", {'the "best"': 1})]
)
def test_an_experiments_log_gives_what_the_library_does(live_log, spec, policy, options):
    wanted = pmb.evaluate(policy, live_log)
    table = records("evaluate", "--policy", spec, *options, text=live_log.to_csv(index=False))
    assert wanted.attrs["rows"] == (500 if spec == "a" else 300)
    np.testing.assert_allclose(table[wanted.columns], wanted, rtol=1e-9)


def test_an_experiments_log_is_checked_and_its_gaps_are_named(live_log):
    said = run("evaluate", text=live_log.to_csv(index=False)).output
    assert f"without a record ({live_log['reward'].isna().sum()})" in said
    assert "Left out 200 rows" in said
    said = run("evaluate", text=live_log.assign(unavailable="a").to_csv(index=False), code=1).output
    assert "row 2: 'unavailable' holds 'a', but a list of arms is needed" in said
    said = run(
        "evaluate", text=live_log.drop(columns="recorded_at").to_csv(index=False), code=1
    ).output
    assert "'reward' is empty" in said


def test_a_context_of_many_numbers_is_grouped_into_ranges():
    rng = np.random.default_rng(2)
    log = simulated(6000, rng).assign(
        age=rng.uniform(18, 80, 6000), shop=rng.integers(60, size=6000)
    )
    log["reward"] += log["age"] / 10
    ranged = log.assign(age=log["age"].rank().sub(1) // 600)
    wanted = pmb.evaluate("uniform", ranged, context=["age", "shop"])
    table = records("evaluate", "--context", "age,shop", text=log.to_csv(index=False))
    np.testing.assert_allclose(table[wanted.columns], wanted, rtol=1e-9)
    ids = log.assign(age=[f"u{at}" for at in range(6000)]).to_csv(index=False)
    assert "leave it out of" in run("evaluate", "--context", "age", text=ids, code=1).output
