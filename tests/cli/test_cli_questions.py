"""Segments, controls, goals, layouts, kinds of file, and the choice of a model."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pmbandit as pmb
from pmbandit.cli.reading import read_results
from pmbandit.cli.request import Request
from tests.cli.commands import records, run

COUNTS = "--rewards", "s", "--trials", "n"
BETA = *COUNTS, "--model", "bernoulli"
DEVICES = (
    "v,device,n,s\np,phone,20000,400\nq,phone,20000,600\n"
    "p,desktop,20000,1400\nq,desktop,20000,1000\n"
)
RNG = np.random.default_rng(1)
REWARDS = {
    "hierarchical": RNG.integers(0, 2, 400),
    "counts": RNG.negative_binomial(0.3, 0.05, 400),
    "revenue": (RNG.random(400) < 0.2) * RNG.lognormal(3, 1, 400).round(2),
    "ratings": RNG.integers(1, 6, 400),
    "normal": RNG.normal(size=400),
}


def visitors(rewards):
    return pd.DataFrame({"v": np.resize(["a", "b"], len(rewards)), "y": rewards})


def test_lower_is_better():
    best = records("recommend", *COUNTS, "--goal", "min", text="v,n,s\na,900,171\nb,880,123\n")
    assert best.loc[0, "v"] == "b"
    assert best.loc[0, "prob_best"] > 0.99


@pytest.mark.parametrize("model", ["hierarchical", "bernoulli"])
def test_each_segment_has_its_own_ranking(model):
    options = *COUNTS, "--by", "device", "--model", model, "--floor", "p=20%", "--control", "p"
    result = run("recommend", *options, "--threshold", "4%", "--format", "csv", text=DEVICES)
    by_device = pd.read_csv(io.StringIO(result.stdout)).groupby("device")
    assert by_device["v"].first().to_dict() == {"phone": "q", "desktop": "p"}
    assert by_device["total"].first().to_dict() == {"phone": 600, "desktop": 1400}
    np.testing.assert_allclose(by_device["allocation"].sum(), 1)
    np.testing.assert_allclose(by_device["allocation"].first(), [1, 0.8], atol=1e-3)
    np.testing.assert_allclose(by_device["prob_profitable"].first(), [1, 0], atol=1e-3)
    assert 'Stop: the best option depends on "device"' in result.stderr


def test_lift_interval_floors_and_report(tmp_path):
    text, page = "v,n,s\nold,10000,400\nnew,10000,460\nx,,\n", tmp_path / "r.html"
    options = *BETA, "--control", "Old", "--skip-missing"
    new = records("recommend", *options, "--floor", "5%", "--floor", "old=30%", text=text).iloc[0]
    found = new[["lift", "lift_lower", "lift_upper", "prob_beats_control"]].tolist()
    np.testing.assert_allclose(found, [0.150, 0.009, 0.311, 0.982], atol=0.008)
    assert new["allocation"] == pytest.approx(0.05 + 0.65 * new["prob_best"])
    new = records("recommend", *options, "--interval", "80%", text=text).iloc[0]
    np.testing.assert_allclose([new["lower"], new["upper"]], stats.beta(461, 9541).interval(0.8))
    out = run("recommend", *options, "--report", page, text=text).stdout
    assert "lift_lower" in out
    for shown in out, page.read_text("utf-8"):
        assert "Skipped 1 row with a missing cell." in shown
        assert "is best is 98%" in shown


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--control", "r"], "--control names 'r', but the arms are 'p', 'q'"),
        (["--floor", "p=0.7", "--floor", "q=0.4"], "add up to at most 1"),
        (["--interval", "95"], "between 0 and 1"),
        (["--report", "results.csv"], "must end in .html"),
        (["--model", "revenue"], "--buyers and --squares"),
        (["--model", "counts"], "one row per reward"),
        (["--by", "v"], "different columns"),
    ],
)
def test_bad_options(options, message):
    result = run("recommend", *COUNTS, "--factors", "v", *options, text=DEVICES, code=2)
    assert message in result.stderr


@pytest.mark.parametrize("model", REWARDS)
def test_the_rewards_choose_the_model(read, model):
    assert read(visitors(REWARDS[model]).to_csv(index=False), rewards="y").model == model


def test_whole_prices_are_amounts_and_dates_need_a_model_with_periods(read):
    assert read(visitors([0, 19, 49, 0] * 5).to_csv(index=False), rewards="y").model == "revenue"
    for name in "ratings", "normal":
        rows = visitors(REWARDS[name]).assign(day=np.arange(400) // 100)
        assert read(rows.to_csv(index=False), rewards="y").model == "linear"


@pytest.mark.parametrize("stray", [99, -1, 0.5])
def test_a_stray_code_among_0_and_1_chooses_no_model(read, stray):
    with pytest.raises(ValueError, match=f"holds 0 or 1, but {stray} in a few rows"):
        read(visitors([*REWARDS["hierarchical"], stray]).to_csv(index=False), rewards="y")


def test_ratings_agree_with_the_library():
    rows = visitors(REWARDS["ratings"])
    table = records("recommend", "--rewards", "y", text=rows.to_csv(index=False)).set_index("v")
    agent = pmb.ThompsonSampling(pmb.models.ratings(["a", "b"], [1, 2, 3, 4, 5]), seed=1)
    agent.update(rows["v"], rows["y"])
    # The posterior sd is 0.1, so this is some six errors of a mean of 4,000 draws.
    np.testing.assert_allclose(table["mean"].sort_index(), agent.summary()["mean"], atol=0.01)


def test_totals_of_revenue_say_what_the_rows_say(read):
    rows = visitors(REWARDS["revenue"])
    sums = (
        rows.assign(n=1, b=rows["y"] > 0, q=rows["y"] ** 2).groupby(["v", rows.index // 50]).sum()
    )
    text = sums.droplevel(1).to_csv()
    found = read(text, rewards="y", trials="n", buyers="b", squares="q")
    assert found.model == "revenue"
    by_arm = rows.groupby("v")["y"]
    np.testing.assert_allclose(found.totals["squares"], by_arm.var(ddof=0) * 200)
    np.testing.assert_allclose(found.totals["buyers"], by_arm.agg(np.count_nonzero))
    with pytest.raises(ValueError, match="Totals of counts or amounts hide their spread"):
        read(text, rewards="y", trials="n", factors=("v",))


@pytest.mark.slow
@pytest.mark.parametrize("model", ["counts", "revenue"])
@pytest.mark.parametrize("days", [1, 4])
def test_counts_and_revenue_find_the_better_arm(model, days):
    rows = visitors(np.tile(REWARDS[model], 4)).assign(day=np.arange(1600) // (1600 // days))
    rows["y"] *= np.where(rows["v"] == "b", 3, 1)
    table = records("recommend", "--rewards", "y", text=rows.to_csv(index=False))
    assert table.loc[0, "v"] == "b"
    assert table.loc[0, "lower"] < rows.groupby("v")["y"].mean()["b"] < table.loc[0, "upper"]


@pytest.mark.parametrize(
    ("rewards", "model", "fits"),
    [
        (REWARDS["counts"], "poisson", "counts"),
        (RNG.lognormal(0, 2, 400), "exponential", "revenue"),
        (REWARDS["revenue"], "normal", "revenue"),
        (REWARDS["hierarchical"], "normal", "hierarchical"),
        (RNG.poisson(4, 400), "poisson", None),
        (RNG.exponential(4, 400), "exponential", None),
        (REWARDS["normal"], "normal", None),
    ],
)
def test_a_model_that_contradicts_the_data_is_told_so(read, rewards, model, fits):
    notes = read(visitors(rewards).to_csv(index=False), rewards="y", model=model).notes
    assert [f"--model {fits}" in note for note in notes] == [True] * bool(fits)


@pytest.mark.parametrize("name", ["conversions", "x"])
def test_a_measure_is_no_factor(read, data, name):
    text = data("hillstrom_email.csv").rename(columns={"conversions": name}).to_csv(index=False)
    results = read(text, rewards="visits", trials="customers")
    assert list(results.levels) == ["segment", "history_segment", "newbie", "channel"]
    assert results.remarks == [f"Left out as measures: {name}."]


def test_a_measure_that_would_split_arms_is_refused(read):
    rows = visitors(REWARDS["hierarchical"])
    for name in "clicked", "x":
        text = rows.assign(**{name: rows["y"] * (rows.index % 3 + 5)}).to_csv(index=False)
        with pytest.raises(ValueError, match=f"'{name}' looks like a measure"):
            read(text, rewards="y")


def test_a_column_per_arm():
    text = "A,B,C\n" + "0,1,0\n0,1,1\n1,0,\n" * 20
    for options, code in (["--rewards", "A"], 1), (["--rewards", "A,B"], 1), ([], 2):
        assert "--arm-columns" in run("recommend", *options, text=text, code=code).stderr
    table = records("recommend", "--arm-columns", "A,B,C", "--model", "bernoulli", text=text)
    found = table[["arm", "pulls", "total"]].to_numpy().tolist()
    assert found == [["B", 60, 40], ["C", 40, 20], ["A", 60, 20]]


def test_outcomes_in_words(read):
    text = "v,event\na,view\na,Click\nb,view\n"
    with pytest.raises(ValueError, match=r"'view'.*--success WORD"):
        read(text, rewards="event")
    assert read(text, rewards="event", success=("click",)).totals["total"].sum() == 1
    with pytest.raises(ValueError, match=r"no row holds 'clik'.*'view', 'Click'"):
        read(text, rewards="event", success=("clik",))


def test_excel_and_parquet_give_the_totals_of_csv(tmp_path):
    rows = pd.DataFrame({"v": [7, 8, 7, 8], "y": [1.234, 0, 2.5, 1e-7]})
    rows["at"] = pd.to_datetime(["2026-01-02 10:00", "2026-01-02 00:00", *["2026-01-03 09:00"] * 2])
    rows.to_csv(tmp_path / "a.csv", index=False)
    rows.assign(tags=[[1]] * 4).set_axis([5, 3, 2, 9]).to_parquet(tmp_path / "a.parquet")
    with pd.ExcelWriter(tmp_path / "a.XLSX", engine="openpyxl") as book:
        pd.DataFrame({"note": ["hello"]}).to_excel(book, sheet_name="About")
        rows.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)

    def read(name, **options):
        results = read_results(Request((str(tmp_path / name),), "y", model="linear", **options))
        return pd.concat(results[:3], axis=1)

    for found in read("a.parquet"), read("a.XLSX"), read("a.XLSX", decimal=",", sheet="Data"):
        pd.testing.assert_frame_equal(found, read("a.csv"))
    with pytest.raises(ValueError, match="--sheet must be one of 'About', 'Data'"):
        read("a.XLSX", sheet="Other")
    for name in "b.xlsx", "b.parquet":
        rows.to_csv(tmp_path / name)
        with pytest.raises(ValueError, match=name):
            read(name)


def test_merged_labels_hold_for_their_rows(tmp_path):
    rows = pd.read_csv(io.StringIO(DEVICES)).set_index(["device", "v"])
    rows.to_excel(tmp_path / "a.xlsx", merge_cells=True)
    results = read_results(Request((str(tmp_path / "a.xlsx"),), "s", "n"))
    assert results.levels["device"].tolist() == ["phone", "phone", "desktop", "desktop"]
