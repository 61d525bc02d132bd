"""Decisions and readings for visitors who differ."""

import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pmbandit as pmb

DATA = pd.DataFrame(
    {
        "arm": ["A"] * 4 + ["B"] * 4,
        "x": [-1.0, 0, 1, 2] * 2,
        "y": [0.1, 0.9, 2.2, 2.8, 2.1, 1.4, 1.1, 0.2],
    }
)
TWO = pd.DataFrame({"x": [-1.0, 2.0], "note": ["u", "v"]}, index=[10, 20])
POLICIES = [pmb.ThompsonSampling, pmb.BayesUCB, pmb.InformationDirected, pmb.TopTwo]


def lines(arms=("A", "B"), observed=None, sd=1):
    with pm.Model(coords={"arm": list(arms)}) as model:
        played = [0] if observed is None else [arms.index(arm) for arm in observed.arm]
        arm_idx = pm.Data("arm_idx", played, dims="pull")
        x = pm.Data("x", [0.0] if observed is None else observed.x.to_numpy(), dims="pull")
        a, b = pm.Normal("a", 0, sd, dims="arm"), pm.Normal("b", 0, sd, dims="arm")
        y = None if observed is None else observed.y.to_numpy()
        pm.Normal("reward", a[arm_idx] + b[arm_idx] * x, 1, observed=y, dims="pull")
    return model


def by_site(sites=("north", "south")):
    with pm.Model(coords={"arm": ["A", "B"], "site": list(sites)}) as model:
        arm_idx = pm.Data("arm_idx", [0], dims="pull")
        site_idx = pm.Data("site_idx", [0], dims="pull")
        noise = pm.Data("noise", [1.0], dims="pull")
        mean = pm.Normal("mean", dims=("arm", "site"))
        pm.Normal("reward", mean[arm_idx, site_idx], noise, dims="pull")
    return model


def exact(data, x, weights=1.0, sd=1):
    """Each arm's posterior mean and sd of its mean reward at x."""
    out, data = [], data.assign(w=weights)
    for _, part in data.groupby("arm"):
        design, at = np.c_[np.ones(len(part)), part.x], np.array([1, x])
        cov = np.linalg.inv(np.eye(2) / sd**2 + design.T * part.w.to_numpy() @ design)
        out.append([at @ cov @ design.T @ (part.w * part.y), np.sqrt(at @ cov @ at)])
    return np.array(out).T


def assert_posterior(table, mean, sd, draws=40_000):
    np.testing.assert_array_less(abs(table["mean"] - mean), 4 * sd / draws**0.5)
    np.testing.assert_allclose(table["sd"], sd, rtol=4 / (2 * draws) ** 0.5)


def taught(policy=pmb.ThompsonSampling, **options):
    if policy is pmb.LinUCB:
        agent = policy(["A", "B"], ["x"], seed=1, **options)
    else:
        agent = policy(lines(), seed=1, **options)
    agent.update(DATA.arm, DATA.y, context=DATA, elapsed=0)
    return agent


@pytest.fixture(scope="module")
def fitted():
    return taught()


def test_readings_are_for_the_visitor(fitted):
    assert fitted.prob_best(context={"x": -1})["A"] == pytest.approx(0.0666, abs=0.005)
    table = fitted.prob_best(context=TWO)
    assert table.index.tolist() == [10, 20]
    np.testing.assert_allclose(table["A"], [0.0666, 0.9793], atol=0.005)
    np.testing.assert_allclose(fitted.probabilities(context=TWO), table, atol=1e-4)
    assert_posterior(fitted.summary(context=TWO).loc[20], *exact(DATA, 2))
    assert_posterior(fitted.summary(context=TWO.loc[10]), *exact(DATA, -1))
    assert fitted.expected_loss(context=TWO).idxmin(axis=1).tolist() == ["B", "A"]
    assert fitted.value_remaining(context=TWO)[20] == 0
    assert fitted.value_remaining(context={"x": 0.3}) > 0.1


def test_without_a_context_means_are_over_the_visitors_seen(fitted):
    assert_posterior(fitted.summary(), *exact(DATA, DATA.x.mean()))
    assert fitted.summary()["pulls"].tolist() == [4, 4]


def test_the_mean_over_many_visitors_is_that_over_all_of_them():
    rng, n = np.random.default_rng(0), 30_000
    data = pd.DataFrame({"arm": rng.choice(["A", "B"], n), "x": rng.normal(size=n)})
    data["y"] = 5 * data.x + rng.normal(size=n)  # A thousand visitors would be 20 sds off.
    agent = pmb.ThompsonSampling(lines(), seed=1)
    agent.update(data.arm, data.y, context=data)
    mean, sd = exact(data, data.x.mean())
    np.testing.assert_array_less(abs(agent.summary()["mean"] - mean), 0.1 * sd)
    np.testing.assert_allclose(agent.summary()["sd"], sd, rtol=0.05)


@pytest.mark.parametrize(
    ("policy", "options"),
    [(policy, {}) for policy in [*POLICIES[:3], pmb.LinUCB]]
    + [(pmb.TopTwo, {"beta": 0.8})]
    + [(pmb.ThompsonSampling, {"average": 4}), (pmb.ThompsonSampling, {"backend": "smc"})],
)
def test_decisions_have_the_frequencies_of_their_propensities(policy, options):
    agent, n = taught(policy, floor=0.05, **options), 4000
    visitors = pd.DataFrame({"x": np.tile([0.0, 0.6], n)})
    chances = agent.probabilities(context=visitors)
    twin = pickle.loads(pickle.dumps(agent))
    shown, propensity = agent.select(context=visitors, propensity=True)
    assert shown.tolist() == twin.select(context=visitors).tolist()
    np.testing.assert_array_equal(propensity, np.where(shown == "A", chances["A"], chances["B"]))
    share, chance = (shown == "A").reshape(n, 2).mean(axis=0), chances["A"][:2].to_numpy()
    np.testing.assert_array_less(abs(share - chance), 4.5 * np.sqrt(chance * (1 - chance) / n))
    assert chance[0] < chance[1]


def test_the_mean_of_four_draws_is_half_as_wide():
    mean, sd = exact(DATA, 0.0)
    right = stats.norm.cdf((mean[0] - mean[1]) / np.hypot(*sd / 2))
    agent = taught(average=4)
    assert agent.probabilities(context={"x": 0})["A"] == pytest.approx(right, abs=0.012)
    assert agent.prob_best(context={"x": 0})["A"] > right + 0.08
    plain = pmb.ThompsonSampling(pmb.models.bernoulli(2), average=9, seed=1)
    plain.update([0, 1], [50, 55], trials=100)
    assert (plain.select(4000) == 1).mean() == pytest.approx(0.983, abs=0.01)
    assert plain.probabilities()[1] == pytest.approx(0.983, abs=0.005)


def test_visitors_share_the_draws_that_were_asked_for():
    agent = taught(draws=1)
    for _ in range(20):  # Two lines cross once at most.
        shown = agent.select(context=pd.DataFrame({"x": np.linspace(-2, 3, 50)}))
        assert (shown[1:] != shown[:-1]).sum() <= 1


def test_shapes_of_decisions(fitted):
    agent = fitted.copy(1)
    label, chance = agent.select(context={"x": 1}, propensity=True)
    assert (type(label), type(chance)) == (str, float)
    assert agent.select(3, context={"x": 1}).shape == (3,)
    assert agent.select(context=TWO).shape == (2,)
    assert agent.select(context=TWO[:0]).shape == (0,)
    assert agent.probabilities(context=TWO[:0]).shape == (0, 2)
    many = agent.select(500, context=TWO)
    assert ((many == "A").mean(axis=1) > 0.5).tolist() == [False, True]
    assert set(agent.select(9, context=TWO, available=["B"]).ravel()) == {"B"}


@pytest.mark.parametrize("policy", [pmb.ThompsonSampling, pmb.TopTwo])
def test_a_slate_for_each_row(policy):
    agent = policy(lines(("A", "B", "C")), seed=1)
    agent.update(DATA.arm, DATA.y, context=DATA)
    visitors = pd.DataFrame({"x": np.tile([-1.0, 2.0], 2000)})
    slates, chances = agent.select(2, context=visitors, distinct=True, propensity=True)
    assert (slates[:, 0] != slates[:, 1]).all()
    among = agent.probabilities(context=visitors, n=2, distinct=True)
    assert chances[1, 1] == among.loc[1, slates[1, 1]]
    for arm in agent.arms:
        shown = (slates == arm).any(axis=1).reshape(-1, 2).mean(axis=0)
        np.testing.assert_allclose(shown, among[arm][:2], atol=0.045)


def test_a_table_filters_the_arms_row_by_row():
    agent = pmb.UCB(pmb.factorial(device=["phone", "desk"], colour=2), seed=1)
    visitors = pd.DataFrame({"device": ["desk", "phone", "desk"], "age": [1, None, 3]})
    shown = agent.select(context=visitors)
    assert [label.split("|")[0] for label in shown] == visitors.device.tolist()
    assert agent.probabilities(context=visitors).loc[1].tolist() == [0.5, 0.5, 0, 0]
    agent.update(shown, [1, 0, 1], context=visitors)
    with pytest.raises(ValueError, match="row 1 of the context, no arm has device='tv'"):
        agent.select(context=pd.DataFrame({"device": ["desk", "tv"]}))


def test_observed_rows_are_the_first_history(tmp_path):
    model = lines(observed=DATA)
    agent = pmb.ThompsonSampling(model, seed=1)
    assert_posterior(agent.summary(context={"x": 2}), *exact(DATA, 2))
    agent.save(tmp_path / "a.nc")
    for other in (pmb.load(tmp_path / "a.nc", model), agent.with_model(model)):
        assert other.statistics.pulls.tolist() == [4, 4]


@pytest.mark.parametrize(
    ("context", "error", "message"),
    [
        (None, ValueError, "lacks the input 'x'"),
        (pd.DataFrame({"z": [1, 2]}), ValueError, r"lacks the input 'x': it has \['z'\]"),
        ({"x": 1, "y": 2}, ValueError, "names 'y'"),
        (pd.DataFrame({"x": [1, np.nan]}, ["p", "q"]), ValueError, r"'x' is nan in row 1 \(index"),
        (pd.DataFrame({"x": pd.array([1, None])}), ValueError, "'x' is <NA> in row 1"),
        (pd.DataFrame({"x": [1, "2"]}), ValueError, "'x' is '2' in row 1"),
        (pd.DataFrame({"x": pd.date_range("2026", periods=2)}), ValueError, "in row 0"),
        (pd.DataFrame([[1, 2]] * 2, columns=["x", "x"]), ValueError, "stands twice"),
        ({"x": np.inf}, ValueError, "'x' is inf"),
        ({"x": "1"}, ValueError, "'x' is '1'"),
        ({"x": [1, 2]}, TypeError, "pass several as a DataFrame"),
        (np.ones((2, 1)), TypeError, "so that each value has a name"),
    ],
)
@pytest.mark.parametrize("policy", [pmb.ThompsonSampling, pmb.LinUCB])
def test_a_bad_context_is_named_and_changes_nothing(policy, context, error, message, fitted):
    base = fitted if policy is pmb.ThompsonSampling else taught(policy)
    agent, twin = base.copy(1), base.copy(1)
    with pytest.raises(error, match=message):
        agent.update(["A", "B"], [1, 2], context=context)
    with pytest.raises(error, match=message):
        agent.select(context=context)
    assert agent.indices(context=TWO).equals(twin.indices(context=TWO))
    assert agent.statistics.pulls.sum() == 8


def test_rewards_and_rows_are_never_mixed(fitted):
    agent = fitted.copy(1)
    with pytest.raises(ValueError, match="got 3 rewards but a context of 2 rows"):
        agent.update("A", [1, 2, 3], context=TWO)
    with pytest.raises(ValueError, match=r"rewards.loc\[context.index\]"):
        agent.update(DATA.arm, DATA.y[::-1], context=DATA)
    with pytest.raises(ValueError, match=r"arms.loc\[context.index\]"):
        agent.update(DATA.arm[::-1], DATA.y, context=DATA)
    assert agent.statistics.pulls.sum() == 8


def test_totals_may_come_from_a_groupby_on_several_columns():
    sums = DATA.groupby(["arm", "x"]).y.agg(["sum", "size"])
    cells, agent = sums.index.to_frame(index=False), pmb.ThompsonSampling(lines(), seed=1)
    agent.update(cells.arm, sums["sum"], trials=sums["size"], context=cells)
    assert_posterior(agent.summary(context={"x": 2}), *exact(DATA, 2))
    with pytest.raises(ValueError, match="another order"):
        agent.update(cells.arm, sums["sum"][::-1], context=cells.set_axis(sums.index))


def test_row_numbers_are_not_taken_for_arms():
    log, agent = pd.DataFrame({"arm": [2, 1], "y": [5, 7]}, index=[1, 2]), pmb.UCB(3)
    agent.update(log.arm, log.y)
    assert agent.statistics.total.tolist() == [0, 7, 5]


def test_durations_are_not_taken_for_numbers(fitted):
    with pytest.raises(TypeError, match="divide a duration by its unit"):
        fitted.copy().update("A", np.array([1, 2], "timedelta64[ns]"), context=TWO)


def test_a_table_of_no_records_needs_no_columns(fitted):
    agent, nobody = fitted.copy(1), pd.DataFrame([])
    agent.update(agent.select(context=nobody), [], context=nobody)
    assert agent.statistics.pulls.sum() == 8


def test_a_lender_without_history_is_a_lender(fitted):
    lender = pmb.Profitable(fitted.copy(1), {"A": 1, "B": 2}, rounds=9).without_history()
    assert (lender.thresholds.tolist(), lender.rounds) == ([1, 2], 0)
    assert lender.statistics.pulls.sum() == 0


def test_levels_go_by_label_and_select_needs_only_what_decides():
    agent = pmb.ThompsonSampling(by_site(), seed=1)
    agent.update(["A", "B"], [3, -3], context={"site": "south", "noise": 0.5})
    assert agent.select(context={"site": "south"}) == "A"
    assert_posterior(agent.summary(context={"site": "north"}), np.zeros(2), np.ones(2))
    with pytest.raises(ValueError, match="lacks the input 'noise'"):
        agent.update("A", 1, context={"site": "south"})
    with pytest.raises(ValueError, match=r"'site' is 'east' in row 1, but .* \['north', 'south'\]"):
        agent.select(context=pd.DataFrame({"site": ["north", "east"]}))
    wider = agent.with_model(by_site(("east", "south", "north")))
    table = wider.summary(context={"site": "south"})
    assert_posterior(table, np.array([2.4, -2.4]), np.full(2, 0.2**0.5))
    for other, message in [(by_site(["north", "west"]), "'south'"), (lines(), "the input 'x'")]:
        with pytest.raises(ValueError, match=f"does not suit the new model.*{message}"):
            agent.with_model(other)


def test_with_model_carries_rows_to_other_priors_arms_and_the_short_form(fitted):
    other = fitted.with_model(lines(("C", "B", "A"), sd=3))
    assert_posterior(other.summary(context={"x": 2}).loc[["A", "B"]], *exact(DATA, 2, sd=3))
    short = fitted.with_model(pmb.models.normal(["A", "B"]))
    np.testing.assert_allclose(short.summary()["mean"], [1.5, 1.2])
    with pytest.raises(ValueError, match="lacks the input 'x'"):
        short.with_model(lines())


@pytest.mark.parametrize("discount", [1, 0.99])
def test_equal_rows_are_pooled_without_changing_the_posterior(discount):
    rng, n = np.random.default_rng(0), 1500
    data = pd.DataFrame({"arm": rng.choice(["A", "B"], n), "x": rng.integers(3, size=n)})
    data["y"] = data.x + rng.normal(size=n)
    agent = pmb.ThompsonSampling(lines(), seed=1, discount=discount)
    for i, (arm, x, y) in enumerate(data.itertuples(index=False)):
        agent.update(arm, y, context={"x": x}, elapsed=1)
        if i % 7 == 0:
            agent.select(context={"x": x})
    assert len(agent.row_statistics.pulls) < 100
    weights = discount ** np.arange(n)[::-1]
    assert_posterior(agent.summary(context={"x": 2}), *exact(data, 2, weights))


def test_a_fit_forgets_the_rows_that_a_discount_has_dropped():
    agent, later = taught(discount=0.9), pd.concat([DATA.assign(y=-DATA.y)] * 12)
    agent.select(context={"x": 2})
    agent.update(later.arm, later.y, context=later, elapsed=300)
    assert_posterior(agent.summary(context={"x": 2}), *exact(later, 2))


def test_a_file_saved_while_a_discount_leaves_it_improper_keeps_no_old_fit(tmp_path):
    model, visitor = pmb.models.linear(["A", "B"], context=DATA[["x"]]), {"x": 2}
    agent = pmb.ThompsonSampling(model, discount=0.9, seed=1)
    agent.update(DATA.arm, DATA.y + 10, context=DATA, elapsed=0)
    agent.select(context=visitor)
    agent.update([], [], elapsed=50)
    agent.save(tmp_path / "agent.nc")
    resumed = pmb.load(tmp_path / "agent.nc")
    for each in (agent, resumed):
        each.select(context=visitor)
        each.update(DATA.arm, DATA.y, context=DATA, elapsed=0)
    pd.testing.assert_frame_equal(resumed.summary(context=visitor), agent.summary(context=visitor))


@pytest.mark.parametrize("elapsed", [6900, 100_000])
def test_an_arm_with_a_flat_prior_is_played_first_once_it_is_forgotten(elapsed):
    model = pmb.models.linear(["A", "B"], context=DATA[["x"]], sigma=1)
    agent = pmb.ThompsonSampling(model, discount=0.9, seed=1)
    agent.update(DATA.arm, DATA.y, context=DATA, elapsed=0)
    agent.select(context={"x": 2})
    agent.update("A", DATA.y, context=DATA, elapsed=elapsed)
    assert set(agent.select(20, context={"x": 2})) == {"B"}


def test_totals_count_as_their_pulls():
    agent = pmb.ThompsonSampling(lines(), seed=1)
    agent.update(DATA.arm, 3 * DATA.y, trials=3, context=DATA)
    assert_posterior(agent.summary(context={"x": 2}), *exact(DATA, 2, 3.0))


@pytest.mark.parametrize("policy", [*POLICIES, pmb.LinUCB])
def test_a_saved_agent_resumes_with_rows_that_it_has_not_fitted(policy, tmp_path):
    agent = taught(policy, discount=0.9)
    agent.select(context=TWO)
    agent.update("B", 4.0, context={"x": 1.5}, elapsed=2)
    agent.save(tmp_path / "a.nc")
    loaded = pmb.load(tmp_path / "a.nc", None if policy is pmb.LinUCB else lines())
    agent.probabilities(context=TWO)
    for x in np.linspace(-1, 2, 30):
        arm = agent.select(context={"x": x})
        assert loaded.select(context={"x": x}) == arm
        for each in (agent, loaded):
            each.update(arm, x, context={"x": x}, elapsed=0.1)
    assert agent.probabilities(context=TWO).equals(loaded.probabilities(context=TWO))


def test_linucb_has_the_ridge_regressions_bounds():
    expected = [[0.7216, 2.2475], [3.3506, 1.0926]]
    np.testing.assert_allclose(taught(pmb.LinUCB).indices(context=TWO), expected, atol=5e-5)
    agent = taught(pmb.LinUCB, alpha=2, ridge=4, discount=0.5)
    agent.update(DATA.arm, 3 * DATA.y, trials=3, context=DATA, elapsed=1)
    mean, sd = exact(DATA, 2, 3.5, sd=0.5)
    indices = agent.with_arms(["C", "B", "A"]).indices(context={"x": 2})
    np.testing.assert_allclose(indices[["A", "B", "C"]], [*(mean + 2 * sd), 5**0.5])


def test_a_policy_of_ones_own_samples_for_the_visitor_at_hand():
    class Greedy(pmb.BayesianAgent):
        def compute_indices(self, t):
            means, weights = self.sample()
            return weights @ means

    assert taught(Greedy).select(context=TWO).tolist() == ["B", "A"]


def test_a_lender_decides_for_each_applicant():
    lender = pmb.Profitable(taught(), {"A": 2.0, "B": 1.0})
    mean, sd = np.array([exact(DATA, x) for x in TWO.x]).transpose(1, 0, 2)
    right = stats.norm.sf([2.0, 1.0], mean, sd)
    np.testing.assert_allclose(lender.probabilities(context=TWO), right, atol=0.01)
    np.testing.assert_allclose(
        lender.summary(context=TWO).prob_profitable, right.ravel(), atol=0.01
    )
    served = lender.select(context=TWO.loc[[10, 20] * 1000])
    np.testing.assert_allclose(served.groupby(level=0).mean(), right, atol=0.06)
    assert lender.select(context={"x": 30}).tolist() == ["A"]


@pytest.mark.parametrize("policy", POLICIES)
def test_an_arm_that_is_never_available_leaves_the_others_a_posterior(policy):
    def taught_on(arms):
        agent = policy(pmb.models.linear(arms, context=DATA[["x"]]), seed=1)
        agent.update(DATA.arm, DATA.y, context=DATA)
        return agent

    three, two, visitor = taught_on(["C", "A", "B"]), taught_on(["A", "B"]), {"x": 2}
    assert three.select(context=visitor) == "C"
    chances = three.probabilities(context=visitor, available=["A", "B"])
    np.testing.assert_allclose(chances[1:], two.probabilities(context=visitor), atol=0.03)
    assert "C" not in three.select(context=DATA[["x"]], available=["A", "B"])
    for context in (visitor, None):
        ours, theirs = (x.summary(context=context)[["lower", "upper"]] for x in (three, two))
        np.testing.assert_allclose(ours[1:], theirs, atol=0.03)
        assert ours.loc["C"].isna().all()
