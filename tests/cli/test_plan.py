import json

import pytest
from click.testing import CliRunner
from scipy import stats

from pmbandit.cli import main
from pmbandit.cli.planned import PlannedTest


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def plan(arguments):
    return CliRunner().invoke(main, ["plan", *arguments.split()], catch_exceptions=False)


@pytest.mark.parametrize("lift", [0.1, -0.1])
def test_one_look_has_the_power_of_the_classical_test(lift, tmp_path):
    result = plan(f"--rate 20% --lift {lift} --daily 1000 --days 8 --runs 1500 --format json")
    rows = {row["design"]: row for row in json.loads(result.stdout)}
    assert list(rows) == ["even split, one look", "even split", "Thompson", "top-two"]
    assert all(0.045 < row["false_winner"] <= 0.05 for row in rows.values())
    other, once = 0.2 * (1 + lift), rows["even split, one look"]
    z = 0.02 / ((0.16 + other * (1 - other)) / 4000) ** 0.5
    assert abs(once["power"] - stats.norm.cdf(z - 1.96)) < 4 * once["power_se"]
    assert abs(once["threshold"] - 0.975) < 4 * once["threshold_se"]
    assert (once["mean_days"], once["lost"]) == (8, pytest.approx(80))
    assert rows["even split"]["bias"] > once["bias"] > 0
    assert (tmp_path / "pmbandit-plan.png").stat().st_size > 10_000


def test_it_says_where_the_even_split_wins():
    text = " ".join(plan("--rate 20% --lift 10% --daily 1000 --runs 1500").stdout.split())
    assert "Against Thompson sampling, the even split finds the winner more often" in text
    assert "Thompson sampling loses less during the test" in text


@pytest.mark.parametrize(("daily", "every"), [(2000, None), (30, None), (500, 30), (300, 1)])
def test_a_long_test_has_a_bounded_number_of_rounds_and_looks_on_them(daily, every):
    test = PlannedTest.checked(0.04, 0.1, 4, daily, 0.05, days=None, every=every)
    assert test.days // test.step <= 200
    assert test.days % test.step == test.every % test.step == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--rate 4 --lift 10%", "as in 4%"),
        ("--rate 60% --lift 1", "--lift is relative"),
        ("--rate 4% --lift 0", "--lift is relative"),
        ("--rate 4% --lift 0.0001", "can be simulated"),
        ("--rate 4% --lift 10% --false-winner 5", "at most 50%"),
        ("--rate 4% --lift 10% --false-winner 0.1%", "--runs 10000"),
    ],
)
def test_bad_options_are_named(arguments, message):
    result = plan(f"{arguments} --daily 100")
    assert result.exit_code == 2
    assert message in result.stderr
