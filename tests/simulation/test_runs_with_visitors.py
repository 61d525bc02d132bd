import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import special

import pmbandit as pmb
from pmbandit import Environment

ARMS, TRUTH = ["a", "b"], {"a": {"b": 0.5, "a": 0.0}, "b": [1.0, -1.0]}


def regression(outcome=lambda eta: pm.Normal("reward", eta, 2, dims="pull"), xs=(0.0,)):
    with pm.Model(coords={"arm": ARMS}) as model:
        arm_idx = pm.Data("arm_idx", [0] * len(xs), dims="pull")
        x = pm.Data("x", list(xs), dims="pull")
        a, b = pm.Normal("a", dims="arm"), pm.Normal("b", dims="arm")
        outcome(a[arm_idx] + b[arm_idx] * x)
    return model


def normal_visitors(n, rng):
    return pd.DataFrame({"x": rng.normal(size=n), "unused": "text"})


@pytest.fixture(scope="module")
def bed():
    return Environment.from_model(regression(), TRUTH, normal_visitors)


def listener(arms, seen):
    """A LinUCB agent that notes what it is told."""

    class Listener(pmb.LinUCB):
        def update(self, arms, rewards, *, context, **options):
            seen.append(pd.DataFrame({"arm": arms, "reward": np.ravel(rewards), **context}))
            super().update(arms, rewards, context=context, **options)

    return Listener(arms, ["x"])


def told(seen):
    return pd.concat(seen, ignore_index=True)


@pytest.mark.parametrize("batch", [1, 7])
def test_regret_is_against_each_visitors_best_arm_and_policies_are_paired(bed, batch, monkeypatch):
    monkeypatch.setattr("pmbandit.simulation.player._CELLS", 100)
    one, other = [], []
    agents = {"one": listener(ARMS, one), "other": listener(ARMS[::-1], other)}
    agents["other"].floor = 0.4
    result = pmb.simulate(agents, bed, 60, batch=batch, seed=1)
    one, other = told(one), told(other)
    assert one.columns.tolist() == ["arm", "reward", "x"]
    assert one["x"].is_unique
    assert one["x"].equals(other["x"])
    assert (one["reward"] == other["reward"]).equals(one["arm"] == other["arm"])
    means = np.column_stack([one["x"], 0.5 - one["x"]])
    assert result["means"][0].to_numpy() == pytest.approx(means.mean(axis=0))
    for name, rows in (("one", one), ("other", other)):
        lost = means.max(axis=1) - np.where(rows["arm"] == "a", *means.T)
        mine = result.sel(policy=name, run=0)
        assert mine["regret"].to_numpy() == pytest.approx(lost.cumsum()[batch - 1 :: batch])
        assert mine["pulls"].to_series().to_dict() == rows["arm"].value_counts().to_dict()


@pytest.mark.parametrize(
    ("outcome", "mean", "variance"),
    [
        (lambda eta: pm.Normal("reward", eta, 2, dims="pull"), lambda eta: eta, lambda m: 4),
        (
            lambda eta: pm.Bernoulli("reward", logit_p=eta, dims="pull"),
            special.expit,
            lambda m: m * (1 - m),
        ),
        (
            lambda eta: pm.Gamma("reward", 9, 9 / pm.math.exp(eta), dims="pull"),
            np.exp,
            lambda m: m**2 / 9,
        ),
    ],
    ids=["normal", "bernoulli", "gamma"],
)
def test_rewards_follow_the_likelihood_at_each_visitor(outcome, mean, variance):
    seen, n = [], 20_000
    bed = Environment.from_model(regression(outcome, [-1.0, 0.0, 1.0]), TRUTH)
    pmb.simulate({"one": listener(ARMS, seen)}, bed, 1, batch=n, seed=1)
    rows = told(seen)
    assert set(rows["x"]) == {-1, 0, 1}
    means = mean(np.where(rows["arm"] == "a", rows["x"], 0.5 - rows["x"]))
    errors = (rows["reward"] - means) / np.sqrt(variance(means))
    for moment, expected in ((errors, 0), (errors * rows["x"], 0), (errors**2, 1)):
        assert moment.mean() == pytest.approx(expected, abs=4 * moment.sem())


@pytest.mark.parametrize("batch", [1, 3])
def test_a_profitable_agent_is_judged_by_each_visitors_set(batch):
    class OnlyA(pmb.Agent):
        def compute_indices(self, t):
            return [9, -9]

    def alternating(n, rng):
        return pd.DataFrame({"x": np.resize([-1.0, 2.0], n)})

    fixed, learner = OnlyA(ARMS), pmb.ThompsonSampling(regression())
    fixed.update(ARMS, [0, 0])
    bed = Environment.from_model(regression(), TRUTH, alternating, thresholds=1)
    agents = {"fixed": pmb.Profitable(fixed, 1), "learner": pmb.Profitable(learner, 1)}
    regret = pmb.simulate(agents, bed, 600 // batch, batch=batch, seed=1)["regret"][:, 0, -1]
    # At x = −1, playing a costs 2 and leaving b out 0.5. At x = 2, the set is right.
    assert regret[0] == 300 * 2.5
    assert regret[1] < 100


def test_a_profitable_agent_may_serve_nobody(bed):
    agents = {"shy": pmb.Profitable(pmb.LinUCB(ARMS, ["x"]), 1000)}
    for batch in (1, 2):
        assert pmb.simulate(agents, bed, 9, batch=batch, seed=1)["pulls"].max() == batch


def study(bed, executor):
    agents = {
        "rows": pmb.ThompsonSampling(regression()),
        "linucb": pmb.LinUCB(ARMS, ["x"], alpha=2),
        "blind": pmb.UCB(ARMS, discount=0.99),
        "short": pmb.ThompsonSampling(pmb.models.normal(ARMS)),
    }
    return pmb.simulate(agents, bed, 200, 3, seed=2, executor=executor).drop_vars("seconds")


def test_agents_with_inputs_learn_and_a_seed_gives_the_same_on_threads(bed):
    serial = study(bed, None)
    regret = serial["regret"].isel(round=-1).mean("run").to_series()
    assert regret[["rows", "linucb"]].max() < 0.4 * regret[["blind", "short"]].min()
    with ThreadPoolExecutor(3) as threads:
        xr.testing.assert_identical(study(bed, threads), serial)


@pytest.mark.slow
def test_a_seed_gives_the_same_in_another_process():
    bed = Environment.from_model(
        regression(), context=lambda n, rng: pd.DataFrame({"x": rng.normal(size=n)})
    )
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as processes:
        xr.testing.assert_identical(study(bed, processes), study(bed, None))


def test_a_table_shows_each_row_once_and_hides_its_class():
    table = pd.DataFrame({"x": np.arange(30.0), "kind": ["b"] * 20 + ["a"] * 10}, index=[7] * 30)
    seen = []
    result = pmb.simulate(
        {"one": listener(ARMS, seen)}, Environment.from_table(table, "kind"), 30, 2, seed=1
    )
    runs = told(seen[:30]), told(seen[30:])
    assert not runs[0]["x"].equals(runs[1]["x"])
    for rows, regret in zip(runs, result["regret"][0], strict=True):
        assert sorted(rows["x"]) == list(range(30))
        is_right = rows["arm"] == np.where(rows["x"] < 20, "b", "a")
        assert (rows["reward"] == is_right).all()
        assert np.array_equal(regret, (~is_right).cumsum())
    assert result["means"].to_numpy() == pytest.approx(np.array([[1 / 3, 2 / 3]] * 2))


@pytest.mark.parametrize("batch", [1, 5])
def test_the_visitors_filter_an_agents_arms(batch):
    arms = pd.DataFrame({"device": ["phone", "desk"]}, index=ARMS)
    table = pd.DataFrame({"device": ["phone", "desk"] * 10, "kind": ARMS * 10, "x": 1.0})
    bed = Environment.from_table(table, "kind")
    assert pmb.simulate({"u": pmb.UCB(arms)}, bed, 4, batch=batch)["regret"].max() == 0


def test_a_truth_may_be_drawn_from_the_prior_or_from_a_posterior():
    model, agents = regression(), {"u": pmb.UCB(ARMS)}
    at_one = pd.DataFrame({"x": [1.0]})
    means = pmb.simulate(agents, Environment.from_model(model, None, at_one), 1, 200, seed=1)[
        "means"
    ]
    assert float((means**2).mean()) == pytest.approx(2, abs=4 * (8 / 400) ** 0.5)
    draws = xr.DataArray([[[1.0, 2.0], [3.0, 4.0]]], {"arm": ["b", "a"]}, ("chain", "draw", "arm"))
    trace = xr.DataTree.from_dict({"posterior": xr.Dataset({"a": draws, "b": 10 * draws})})
    means = pmb.simulate(agents, Environment.from_model(model, trace, at_one), 1, 2)["means"]
    assert np.sort(means, axis=0) == pytest.approx(np.array([[22, 11], [44, 33]]))


def test_the_short_form_takes_a_truth_visitors_and_any_likelihood():
    with pm.Model(coords={"arm": ARMS}) as model:
        pm.Gamma("reward", 4, 4 / pm.HalfFlat("mean", dims="arm"), dims="arm")
    seen = []
    bed = Environment.from_model(model, {"mean": [1, 3]}, normal_visitors)
    result = pmb.simulate({"one": listener(ARMS, seen)}, bed, 1, batch=4000, seed=1)
    assert result["means"][0].to_numpy() == pytest.approx([1, 3])
    rewards = told(seen).groupby("arm")["reward"]
    assert (np.abs(rewards.mean() - [1, 3]) < 4 * rewards.sem()).all()
    result = pmb.simulate({"u": pmb.UCB(ARMS)}, Environment.from_model(model, {"mean": [1, 3]}), 9)
    assert result["regret"][0, 0, -1] == pytest.approx(2 * result["pulls"][0, 0, 0])
    rates = pmb.models.bernoulli(ARMS)
    bed = Environment.from_model(rates, {rates.free_RVs[0].name: [0.2, 0.6]})
    assert bed.lower_bound(100) == pytest.approx(Environment([0.2, 0.6]).lower_bound(100))


TABLE = pd.DataFrame({"x": [0.0, 1.0, 2.0], "kind": ["a", "b", "a"]})


def modelled(*arguments, **options):
    return Environment.from_model(regression(), *arguments, **options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Environment.from_table(TABLE.to_numpy(), "kind"), "must be a pandas DataFrame"),
        (lambda: Environment.from_table(TABLE, "class"), "'class' must name one column"),
        (lambda: Environment.from_table(TABLE, TABLE["kind"]), "name of a column"),
        (lambda: Environment.from_table(TABLE[:1], "kind"), "at least 2 classes"),
        (lambda: Environment.from_table(TABLE.shift(), "kind"), "missing in row 0"),
        (lambda: Environment.from_table(TABLE[:2], "kind"), "is 3 and the table has 2 rows"),
        (lambda: Environment.from_table(TABLE, "x"), "must have the same arms"),
        (lambda: Environment.from_table(TABLE, "kind", clients=2), "no clients="),
        (lambda: Environment.from_table(TABLE[["kind"]], "kind"), "'one' cannot.*input 'x'"),
        (lambda: Environment.from_table(TABLE.replace(2.0, np.nan), "kind"), "'x' is nan in row 2"),
        (lambda: Environment([0.1, 0.2]), "has no visitors"),
        (modelled, "pass context="),
        (lambda: modelled(None, {"x": 1}), "must be a DataFrame of visitors"),
        (lambda: modelled(None, TABLE[:0]), "no rows"),
        (lambda: modelled(None, TABLE[["kind"]]), "lacks the input 'x'"),
        (lambda: modelled(None, lambda n, rng: TABLE[:2]), "must return 3 rows, not 2"),
        (lambda: modelled(None, lambda n, rng: np.ones(n)), "must return a DataFrame"),
        (lambda: modelled(None, TABLE, clients=2), "use batch="),
        (lambda: modelled(TABLE), "pass the visitors as context="),
        (lambda: modelled({"a": 0}, TABLE), "no value for 'b'"),
        (lambda: modelled({**TRUTH, "c": 0}, TABLE), "names 'c'"),
        (lambda: modelled({"a": 0, "b": [1, 2, 3]}, TABLE), r"shape \(2,\)"),
        (lambda: modelled(TRUTH, TABLE).lower_bound(10), "one mean each"),
    ],
)
def test_bad_input_is_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pmb.simulate({"one": pmb.LinUCB(ARMS, ["x"])}, make(), 3)
