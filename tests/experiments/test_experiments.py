import subprocess
import sys

import matplotlib.image
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pmbandit as pmb
from pmbandit.experiments import NAMES, reproduce
from pmbandit.experiments.study import Study

SERIES = {
    "epsilon": 5,
    "annealing": 4,
    "ucb": 5,
    "beta-draws": 2,
    "thompson": 4,
    "allocation": 5,
    "matching": 2,
    "sun-density": 5,
    "sun-draws": 2,
    "factorial": 10,
    "factorial-batch": 2,
    "profitable": 8,
}


@pytest.fixture(scope="module")
def quick(tmp_path_factory):
    """An experiment's table, from one quick run."""
    folder = tmp_path_factory.mktemp("figures")

    def table(name):
        if not (folder / f"{name}.csv").exists():
            reproduce([name], folder, quick=True, progress=False)
        return pd.read_csv(folder / f"{name}.csv")

    table.folder = folder
    return table


def test_the_names_load_nothing_heavy():
    code = (
        "import sys; from pmbandit.experiments import NAMES; "
        "sys.exit(len({'numpy', 'pandas', 'numba', 'pymc', 'matplotlib'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    assert tuple(SERIES) == NAMES


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_an_experiment_writes_its_figure_and_numbers(quick, name):
    table = quick(name)
    assert list(table.columns) == ["panel", "series", "quantity", "at", "mean", "se", "n"]
    assert table["series"].nunique() == SERIES[name]
    assert not table.duplicated(["panel", "series", "quantity", "at"]).any()
    assert np.isfinite(table["mean"]).all()
    assert (table["se"][table["n"] != 1] >= 0).all()
    assert matplotlib.image.imread(quick.folder / f"{name}.png").std() > 0.05


def test_paths_come_back_once_each_and_numbers_repeat(quick, tmp_path, capfd):
    paths = reproduce(["matching", "beta-draws", "matching"], tmp_path / "a" / "b", quick=True)
    names = ["matching.png", "matching.csv", "beta-draws.png", "beta-draws.csv"]
    assert paths == [tmp_path / "a" / "b" / name for name in names]
    pd.testing.assert_frame_equal(pd.read_csv(paths[1]), quick("matching"))
    assert capfd.readouterr() == ("", "")


def test_a_wrong_name_is_refused_before_anything_runs(tmp_path):
    with pytest.raises(ValueError, match=r"no experiment 'thomson'.*thompson"):
        reproduce(["epsilon", "thomson"], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_densities_match_the_skew_normal(quick):
    for (panel, series), rows in quick("sun-density").groupby(["panel", "series"]):
        shape = float(series.split("=")[1]) * (1 if panel == "reward 1" else -1)
        exact = stats.skewnorm.pdf(rows["at"], shape)
        np.testing.assert_allclose(rows["mean"], exact, rtol=1e-4, atol=1e-12)


def test_beta_draws_win_as_often_as_they_should(quick):
    row = quick("beta-draws").query("quantity == 'share of wins'").iloc[0]
    # P(Beta(2, 1) > Y) = 1 − E[Y²].
    assert abs(row["mean"] - (1 - stats.beta(10, 20).moment(2))) < 4 * row["se"]


def test_allocations_sum_to_one(quick):
    np.testing.assert_allclose(quick("allocation").groupby(["panel", "at"])["mean"].sum(), 1, 1e-5)


def test_profitable_has_all_policies_that_apply(quick):
    counts = quick("profitable").query("series != 'lower bound'").groupby("panel")["series"]
    assert counts.nunique().tolist() == [6, 7, 7, 7]


def test_parts_are_distinct_runs_that_all_policies_share(tmp_path):
    study, bed = Study("test", quick=True, progress=False), pmb.beds.beta_means(10)
    agents = {"UCB-Tuned": pmb.UCBTuned(10)}
    result = study.simulate("panel", agents, bed, 1000, 200, every=500)
    again = study.simulate("again", {"UCB1": pmb.UCB(10)}, bed, 10, 200, threads=True)
    assert len(np.unique(result["means"], axis=0)) == 200
    assert result["means"].equals(again["means"])
    table = pd.read_csv(study.write(tmp_path)[1]).query("panel == 'panel' and at == 1000")
    total, rate = table.itertuples()
    regret = result["regret"].to_numpy()[0]
    assert total.se == pytest.approx(stats.sem(regret[:, 1]), 1e-5)
    assert rate.mean == pytest.approx(np.diff(regret).mean() / 500, 1e-5)
    assert abs(total.mean - 45.3) < 4 * np.hypot(total.se, 0.30)  # an independent simulation


@pytest.mark.slow
def test_the_120_arm_regrets_agree_with_the_published(tmp_path):
    table = pd.read_csv(reproduce("factorial-batch", tmp_path, progress=False)[1])
    final = table.query("quantity == 'cumulative regret' and at == 100")
    assert (abs(final["mean"] - [850.6, 173.6]) < 4 * np.hypot(final["se"], [22.7, 4.8])).all()
