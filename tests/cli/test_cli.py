"""The commands, run as a user runs them."""

import io
import json
import re
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pmbandit as pmb
from pmbandit.cli import main
from tests.cli.commands import records, run

THREE = "page,n,s\na,100,12\nb,100,15\nc,100,9\n"
GRID = ["10,red,400,30", "10,blue,400,44", "9,red,400,20", "9,blue,400,27", "2,red,400,25"]
COUNTS = "--rewards", "s", "--trials", "n"
BETA = *COUNTS, "--model", "bernoulli"
ODD = ["=1+1", "<b>", "a|b", "[red]", "$x$", "NA"]


@pytest.fixture
def standard_normal_prior(monkeypatch):
    """The prior that the reference answers assume."""
    monkeypatch.setattr(pmb.models, "probit", partial(pmb.models.probit, sigma=1))


@pytest.mark.usefixtures("standard_normal_prior")
def test_probit_agrees_with_the_reference(data, data_path):
    counts = "--rewards", "signups", "--trials", "visitors"
    path = data_path("web_signup.csv")
    out = run("recommend", path, *counts, "--model", "probit", "--format", "csv").stdout
    reference = data("web_signup_posterior.csv", "reference")
    both = reference.merge(pd.read_csv(io.StringIO(out)), on=list(reference.columns[:4]))
    assert len(both) == 36
    # Four standard errors of a share of 0.84 among 20,000 effective particles.
    assert (both["prob_best_x"] - both["prob_best_y"]).abs().max() < 0.0104


def test_threshold_on_credit_data(data_path):
    options = [
        "--rewards",
        "repaid",
        "--factors",
        "checking",
        "--model",
        "bernoulli",
        "--prior",
        "jeffreys",
    ]
    table = records("recommend", data_path("german_credit.csv"), *options, "--threshold", "5/6")
    found = table.sort_values("checking")["prob_profitable"]
    np.testing.assert_allclose(found, [0, 0, 0.1205, 0.9972], atol=5e-5)


def test_interval_prob_best_and_floor():
    table = records("recommend", *BETA, "--floor", "10%", text=THREE)
    assert table["page"].tolist() == ["b", "a", "c"]
    np.testing.assert_allclose(table["prob_best"], [0.689, 0.250, 0.061], atol=1e-3)
    np.testing.assert_allclose(table["allocation"], 0.1 + 0.7 * table["prob_best"])
    np.testing.assert_allclose(
        table.loc[0, ["lower", "upper"]].tolist(), stats.beta(16, 86).interval(0.95)
    )


def test_stopping_figures():
    text = "page,n,s\na,1000,50\nb,1000,53\n"
    best = records("recommend", "-", *BETA, text=text).iloc[0]
    assert best["expected_loss"] == pytest.approx(0.00265, abs=1e-4)
    assert best["value_remaining"] == pytest.approx(0.29, abs=0.015)
    assert (
        "Most likely best: b, with probability 0.619" in run("recommend", *BETA, text=text).stdout
    )


@pytest.mark.parametrize(("model", "chance"), [("poisson", 0.2578), ("exponential", 0.3470)])
def test_rewards_that_are_not_binary(model, chance):
    options = *COUNTS, "--model", model, "--threshold", 2
    table = records("recommend", *options, text="k,n,s\na,10,17\nb,10,40\n").set_index("k")
    assert table.loc["a", "prob_profitable"] == pytest.approx(chance, abs=1e-4)


def test_normal_waits_for_an_arm_with_too_few_rewards(tmp_path):
    options = "--rewards", "x", "--model", "normal", "--plot", tmp_path / "arms.png"
    text = "k,x\na,1\na,2\na,6\na,-1\nb,5\n"
    table = records("recommend", *options, text=text).set_index("k")
    assert table["prob_best"].isna().all()
    assert table["allocation"].to_dict() == {"a": 0, "b": 1}
    # A flat prior on sigma leaves n − 2 degrees of freedom; the squares sum to 26.
    assert table.loc["a", "upper"] == pytest.approx(stats.t(2, 2, np.sqrt(26 / 2 / 4)).ppf(0.975))
    assert "No P(best) yet: 'b'" in run("recommend", *options, text=text).stdout


def test_an_arm_that_never_sold_does_not_get_the_next_period():
    text = "k,x\n" + "a,0\n" * 200 + "b,0\n" * 190 + "b,50\n" * 10
    table = records("recommend", "--rewards", "x", "--model", "normal", text=text).set_index("k")
    assert table.loc["a", "allocation"] < 0.05


def test_an_untried_champion_is_no_reason_to_stop():
    text = "k,n,s\na,10000,400\nb,10000,430\nc,0,0\n"
    assert "Do not stop: c" in run("recommend", *BETA, text=text).stdout
    assert records("recommend", *BETA, text=text)["value_remaining"].isna().all()


@pytest.mark.parametrize("model", [(), ("--model", "probit")], ids=["default", "probit"])
def test_order_of_rows_and_files_changes_nothing(tmp_path, model):
    def output(*parts):
        paths = [tmp_path / f"{at}.csv" for at in range(len(parts))]
        for path, rows in zip(paths, parts, strict=True):
            path.write_text("\n".join(["size,colour,n,s", *rows]))
        return run("recommend", *paths, *COUNTS, *model, "--format", "csv")

    whole = output(GRID)
    assert whole.stdout == output(GRID[:1:-1], GRID[1::-1]).stdout
    assert whole.stderr.startswith("probit" if model else "hierarchical")
    assert "without rows: 1" in whole.stderr


@pytest.mark.parametrize("model", ["hierarchical", "logit"])
def test_untried_combinations_borrow_from_their_levels(model):
    text = "\n".join(["size,colour,n,s", *GRID])
    table = records("recommend", *COUNTS, "--untried", "--model", model, text=text)
    table = table.set_index(["size", "colour"])
    assert table.loc[("2", "blue"), "pulls"] == 0
    assert table.loc[("2", "red"), "mean"] < table.loc[("2", "blue"), "mean"] < 0.12


@pytest.mark.usefixtures("standard_normal_prior")
@pytest.mark.slow
def test_collapsed_particles_give_way_to_nuts(monkeypatch):
    def collapse(*_):
        raise pmb.SampleCollapsed("planted")

    monkeypatch.setattr(pmb.backends.SMC, "update", collapse)
    table = records("recommend", *COUNTS, "--model", "probit", text="k,n,s\na,50,15\nb,50,26\n")
    assert table.loc[0, "prob_best"] == pytest.approx(0.984, abs=0.01)


def test_levels_stay_text(tmp_path):
    text = "=name,n,s\n" + "".join(f"{level},50,{20 - i}\n" for i, level in enumerate([*ODD, "-1"]))
    assert records("recommend", *BETA, text=text)["=name"].tolist() == [*ODD, "-1"]
    lines = run("recommend", *BETA, "--format", "csv", text=text).stdout.splitlines()
    assert [line.split(",")[0] for line in lines] == ["'=name", "'=1+1", *ODD[1:], "-1"]
    plot = tmp_path / "arms.svg"
    lines = run("recommend", *BETA, "--plot", plot, text=text).stdout.splitlines()
    assert [line.split()[0] for line in lines[2:8]] == ODD
    for label in "=1+1", "&lt;b&gt;", "a|b", "[red]", "$x$", "NA":
        assert f"<!-- {label} -->" in plot.read_text()


def test_a_terminal_is_not_sent_control_codes():
    assert "\\x1b[2Jb" in run("recommend", *BETA, text=THREE.replace("\nb", "\n\x1b[2Jb")).stdout


@pytest.mark.parametrize("form", ["table", "csv", "json"])
def test_no_output_holds_control_codes(form):
    label = "\x1b]0;x\x07\x9b2J\u202eb"
    text = THREE.replace("\nb", f"\n{label}").replace("page", "\x9bpage")
    result = run("recommend", *BETA, "--control", label, "--format", form, text=text)
    assert not set("\x1b\x07\x9b\u202e") & set(result.output)
    assert form != "json" or json.loads(result.stdout)[0]["\x9bpage"] == label


def test_labels_and_column_names_never_collide():
    text = "arm,mean,prob_best,n,s\na | b,c,x,10,1\na,b | c,x,10,9\n"
    table = records("recommend", *COUNTS, text=text)
    assert table[["arm", "mean", "prob_best"]].to_numpy().tolist() == [
        ["a", "b | c", "x"],
        ["a | b", "c", "x"],
    ]
    assert table.loc[0, "prob_best_"] > 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--floor", "0.5"], "from 0 to 1/3"),
        (["--floor", "nan"], "not a number"),
        (["--threshold", "5"], "a rate from 0 to 1"),
        (["--prior", "jeffreys"], "--model bernoulli"),
        (["--prior", "1,0"], "two positive numbers"),
        (["--model", "normal"], "one row per reward"),
        (["--factors", "page,N"], "different columns"),
        (["--encoding", "klingon"], "no encoding"),
        (["--sep", "::"], "one punctuation mark"),
        (["--plot", "arms.txt"], "must end in"),
        (["--plot", "nowhere/arms.png"], "does not exist"),
        (["-", "-"], "named twice"),
        (["absent.csv"], "does not exist"),
    ],
)
def test_bad_options(options, message):
    result = run("recommend", *COUNTS, *options, text=THREE, code=2)
    assert message in result.stderr
    assert not result.stdout


def test_compare_has_a_row_per_backend(tmp_path):
    options = *COUNTS, "--backends", "sun,gibbs-plain,conjugate", "--draws", 500
    text = "k,n,s\na,300,1\nb,300,3\n"
    table = records("compare", *options, text=text).set_index("backend")
    assert table.loc["sun", "ess_per_draw"] > 0.5 > table.loc["gibbs-plain", "ess_per_draw"]
    assert pd.isna(table.loc["conjugate", "ess_bulk"])
    out = run("compare", *options, "--plot", tmp_path / "chains.png", text=text).stdout
    assert "r_hat" in out
    assert f"conjugate: {table.loc['conjugate', 'note']}" in out
    assert (tmp_path / "chains.png").read_bytes().startswith(b"\x89PNG")
    assert "'stan'" in run("compare", *COUNTS, "--backends", "stan", text=text, code=2).stderr


def test_demo_shows_that_sharing_pays(tmp_path):
    lines = run("demo", "--runs", 8, "--plot", tmp_path / "demo.png").stdout.splitlines()
    probit, beta = (float(line.split()[2]) for line in lines[2:4])
    assert lines[2].startswith("probit")
    assert 0 < probit < beta
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")


def test_reproduce_writes_and_lists_its_files(tmp_path):
    out = run("reproduce", "beta-draws", "--quick", "--out", tmp_path / "new").stdout
    assert sorted(out.splitlines()) == sorted(map(str, (tmp_path / "new").iterdir()))
    assert len(out.splitlines()) == 2
    assert "sun-density" in run("reproduce", "nothing", code=2).stderr


def loaded_by(*arguments, text=""):
    """The exit code of a fresh process, the packages that it imported, and its other messages."""
    command = [sys.executable, "-X", "importtime", "-m", "pmbandit.cli", *arguments]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    lines = done.stderr.splitlines()
    names = {line.split("|")[-1].strip().split(".")[0] for line in lines if "import time:" in line}
    return done.returncode, names, [line for line in lines if "import time:" not in line]


@pytest.mark.parametrize("command", [[], *([name] for name in main.commands)], ids=str)
def test_help_loads_nothing_heavy(command):
    code, names, _ = loaded_by(*command, "--help")
    assert code == 0
    assert {"pmbandit", "click"} <= names
    assert not names & {"pymc", "arviz", "numba", "pandas", "numpy"}


@pytest.mark.parametrize("command", ["recommend", "compare"])
def test_a_bad_file_fails_in_one_line_before_pymc_loads(command):
    code, names, messages = loaded_by(command, *COUNTS, text=THREE.replace("15", "x"))
    assert code == 1
    assert not names & {"pymc", "pytensor", "numba"}
    assert len(messages) == 1
    assert messages[0].startswith("Error: standard input: row 3: 's' holds 'x'")


def test_the_summary_names_the_factors_and_reads_well():
    out = run("recommend", *BETA, text="page,n,s\na,1,1\n").stdout
    assert "1 arm, 1 pull." in out
    assert "Factors: page. --factors chooses others." in out
    text = "k,n,s\na,10,900000\nb,10,800000\n"
    out = run("recommend", *COUNTS, "--model", "exponential", "--factors", "k", text=text).stdout
    assert "Factors: k.\n" in out
    assert re.search(r"keep it: \d+,\d{3} per pull", out)


def test_compare_leaves_out_long_gibbs_runs_unless_asked(monkeypatch):
    monkeypatch.setattr("pmbandit.analysis.comparison.COMPARED", ("ep", "gibbs", "gibbs-plain"))
    text = "k,n,s\na,2000000,60000\nb,2000000,61000\n"
    out = run("compare", *COUNTS, text=text).stdout
    assert "gibbs, gibbs-plain: each would draw 19,200,000,000 latent normals" in out
    monkeypatch.setattr("pmbandit.analysis.comparison._MOST_LATENTS", 1)
    assert records("compare", *COUNTS, "--backends", "gibbs", text=THREE)["ess_bulk"].notna().all()


def test_compare_gives_a_reason_once_and_no_python():
    out = run("compare", *BETA, "--backends", "sun,ep,gibbs,gibbs-plain", text=THREE).stdout
    assert out.count("serves only a probit link") == 1
    assert "sun, gibbs, gibbs-plain: each serves" in out
    assert "backend=" not in out
