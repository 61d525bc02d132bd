import pickle
import warnings

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pmbandit as pmb
from pmbandit.backends.smc.few_rows import FewRows
from tests.agents.trials import DOSES, chained, dose_finding, sale_and_amount

RESPONSES = np.array([2, 6, 9])


@pytest.fixture(scope="module")
def blank():
    return pmb.ThompsonSampling(dose_finding(), min_admissible=0.1, seed=1)


def trial(blank, toxicities=(0, 2, 8)):
    agent = blank.copy(1)
    agent.update(DOSES, {"response": RESPONSES, "toxicity": toxicities}, trials=12)
    return agent


def patients(n=40, gaps=False):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"arm": rng.integers(2, size=n), "age": rng.normal(size=n)})
    table["response"] = rng.binomial(1, special.expit(table["arm"] - 0.5 + table["age"]))
    table["stay"] = rng.normal(6 - 3 * table["response"] + table["age"])
    if gaps:
        table.loc[::3, "stay"] = np.nan
    return table


@pytest.fixture(scope="module")
def ward():
    return pmb.ThompsonSampling(chained(), seed=1)


def admitted_patients(ward, table):
    agent = ward.copy(1)
    agent.update(agent.arms[table["arm"]], table, context=table)
    return agent


def log_likelihood(agent, **values):
    """At one point, from the graph that the general samplers take."""
    read = agent.read_model
    free = read.prior.unconstrain(read.points({k: [x] for k, x in values.items()}))
    return FewRows(read)(free.T, agent.row_statistics)[0]


def test_time_passes_with_empty_lists():
    agent = pmb.ThompsonSampling(dose_finding(), min_admissible=0.1, discount=0.5)
    agent.update("low", {"response": 1}, elapsed=0)
    agent.update([], [], elapsed=1)
    assert agent.row_statistics.pulls.tolist() == [0.5]


def test_a_trial_never_plays_the_toxic_dose(blank):
    agent = trial(blank)
    agent.floor = 0.1
    table = agent.summary()
    # Three standard errors of a share among 1,000 effective draws, at each one's own size.
    assert (abs(table["prob_admissible"] - [0.990, 0.798, 0.004]) < [0.01, 0.038, 0.006]).all()
    assert table["prob_best"].to_numpy() == pytest.approx([0.048, 0.952, 0], abs=0.02)
    assert table.loc["high", "prob_best"] == 0
    assert "high" not in agent.select(2000)
    assert agent.outcomes == ["response", "toxicity"]
    assert table.iloc[:, :5].to_dict("list") == {
        "pulls": [12] * 3,
        "response_pulls": [12] * 3,
        "response_total": [2, 6, 9],
        "toxicity_pulls": [12] * 3,
        "toxicity_total": [0, 2, 8],
    }
    exact = special.betaln(1 + np.r_[RESPONSES, 0, 2, 8], 13 - np.r_[RESPONSES, 0, 2, 8]).sum()
    assert agent.log_evidence() == pytest.approx(exact, abs=0.3)


def test_a_trial_in_which_all_doses_are_toxic_has_no_arm(blank):
    with pytest.raises(pmb.NoAdmissibleArm):
        trial(blank, [8, 9, 11]).select()


def test_single_patients_with_gaps_give_each_outcome_its_own_posterior(blank):
    agent, rng, counts = blank.copy(1), np.random.default_rng(0), np.zeros((2, 2, 3))
    agent.min_admissible = 0
    for _ in range(150):
        dose, values, seen = agent.select(), rng.integers(2, size=2), rng.random(2) < 0.7
        agent.update(dose, dict(zip(agent.outcomes, np.where(seen, values, None), strict=True)))
        counts[[0, 1], values, DOSES.index(dose)] += seen
    exact = stats.beta(1 + counts[:, 1], 1 + counts[:, 0])
    means, weights = agent.sample()
    assert (abs(weights @ means - exact.mean()[0]) < 4 * exact.std()[0] / np.sqrt(500)).all()
    assert agent.prob_admissible().to_numpy() == pytest.approx(exact.cdf(0.3)[1], abs=0.05)


@pytest.mark.parametrize(
    "rewards",
    [
        {"response": [1, 0, np.nan], "toxicity": [None, 1, pd.NA]},
        pd.DataFrame({"response": [True, False, None], "toxicity": [np.nan, 1, np.nan], "id": 7}),
        pd.DataFrame({"response": [1, 0, None], "toxicity": [None, 1, None]}, dtype="Int64"),
        pd.DataFrame({"response": [1, 0, None], "toxicity": [None, 1, None]}, dtype="boolean"),
    ],
)
def test_an_outcome_may_be_unobserved_and_a_pull_with_none_is_no_pull(blank, rewards):
    agent = blank.copy()
    agent.update(DOSES, rewards)
    agent.update("low", {"toxicity": 1})
    agent.update(["low", "low"], {"response": [1, 1], "toxicity": None})
    agent.update("middle", pd.Series({"response": 1, "toxicity": np.nan}))
    agent.update(DOSES, {})
    assert agent.statistics.pulls.tolist() == [4, 2, 0]
    data = pmb.Agent.summary(agent).to_numpy().tolist()
    assert data == [[4, 3, 3, 1, 1], [2, 2, 1, 1, 1], [0] * 5]


def test_totals_may_have_trials_by_outcome(blank):
    agent, trials = blank.copy(), {"response": [10, 5, np.nan], "toxicity": 8}
    agent.update(DOSES, {"response": [3, 4, None], "toxicity": [1, 2, 3]}, trials=trials)
    data = pmb.Agent.summary(agent).to_numpy().tolist()
    assert data == [[10, 10, 3, 8, 1], [8, 5, 4, 8, 2], [8, 0, 0, 8, 3]]


@pytest.mark.parametrize(
    ("rewards", "options", "message"),
    [
        ([1, 0, 1], {}, "must be a DataFrame or a mapping"),
        (
            {"response": [1, 0, 1], "toxicity": [None, 0, 2]},
            {},
            "'toxicity', reward 2 at position 2",
        ),
        ({"response": [1, 0, 1], "toxicity": [0, np.inf, 1]}, {}, "'toxicity', reward inf"),
        ({"response": [1, 0, 1], "toxicity": ["no", "no", "yes"]}, {}, "toxicity must be numbers"),
        ({"response": [1, 0, 1], "toxcity": [0, 0, 1]}, {}, "name 'toxcity'"),
        (pd.DataFrame({"response": [1, 0, 1], "toxcity": 0}), {}, "lack the outcome 'toxicity'"),
        ({"response": [1, 0, 1], "toxicity": [0, 0]}, {}, "have the lengths"),
        ({"response": [1, 0]}, {}, "3 arms but 2 rewards"),
        ({"response": [1, 0, 1], "toxicity": [None, 1, 7]}, {"trials": 5}, "total 7 at position 2"),
        ({"response": [1, 0, 1]}, {"trials": {"toxicity": 5}}, "no entry for the outcome 'resp"),
        ({"response": [1, 0, 1]}, {"trials": 5, "squares": 1}, "squares must be a mapping"),
        ({"response": pd.Series([1, 0, 0], DOSES[::-1])}, {}, "another order"),
        (
            {"response": pd.Series([1, 0, 0]), "toxicity": pd.Series([1, 0, 0], [2, 1, 0])},
            {},
            "another order",
        ),
    ],
)
def test_bad_feedback_is_named_and_changes_nothing(blank, rewards, options, message):
    agent = blank.copy()
    before = agent.current_parts().observations
    with pytest.raises((ValueError, TypeError), match=message):
        agent.update(DOSES, rewards, **options)
    assert agent.current_parts().observations is before
    assert not len(agent.row_statistics.pulls)


def test_one_outcome_may_be_passed_by_its_name():
    for agent in (pmb.UCB(DOSES), pmb.ThompsonSampling(pmb.models.bernoulli(DOSES))):
        agent.update(DOSES, {"reward": [1, None, 0]})
        agent.update("high", pd.DataFrame({"reward": [3]}), trials=4)
        assert np.array(agent.statistics[:2]).tolist() == [[1, 0, 5], [1, 0, 3]]
        with pytest.raises(ValueError, match=r"the outcomes are \['reward'\]"):
            agent.update("low", {"response": 1})
    shop = pmb.ThompsonSampling(pmb.models.revenue(["a", "b"]))
    shop.update(["a", "b"], {"reward": [None, 30.0]}, trials=100, buyers=[np.nan, 1])
    assert set(shop.row_statistics.rows.arms) == {1}
    assert shop.statistics.total.tolist() == [0, 30]


def test_a_discount_fades_also_the_outcome_that_was_not_observed():
    agent = pmb.ThompsonSampling(dose_finding(None), discount=0.5, seed=1)
    agent.update(DOSES, {"response": RESPONSES, "toxicity": [0, 2, 8]}, trials=12, elapsed=0)
    agent.select()
    agent.update("low", {"toxicity": 1}, elapsed=2)
    table, exact = agent.summary(), stats.beta(1 + RESPONSES / 4, 1 + (12 - RESPONSES) / 4)
    assert table["response_pulls"].tolist() == [3, 3, 3]
    assert table["toxicity_pulls"].tolist() == table["pulls"].tolist() == [4, 3, 3]
    assert (abs(table["mean"] - exact.mean()) < 4 * exact.std() / np.sqrt(500)).all()


@pytest.fixture(scope="module")
def hurdles():
    """A hurdle reward, and the same as two outcomes, which never need many rows."""
    rng = np.random.default_rng(0)
    one, two = (pmb.ThompsonSampling(sale_and_amount(x), seed=1) for x in (True, False))
    for _ in range(20):
        arms, sale = rng.choice(["a", "b"], 500), rng.random(500) < 0.3
        amount = rng.lognormal(3, 1, 500)
        one.update(arms, sale * amount)
        two.update(arms, {"sale": sale, "amount": np.where(sale, amount, np.nan)})
        assert len(two.row_statistics.pulls) < 100
    return one, two


def test_a_hurdle_as_two_outcomes_has_the_same_likelihood(hurdles):
    one, two = hurdles
    for rate, mu, sigma in (([0.3, 0.2], [3, 2], 1), ([0.01, 0.9], [0, 5], 0.4)):
        point = {"rate": rate, "mu": mu, "sigma": sigma}
        assert log_likelihood(two, **point) == pytest.approx(log_likelihood(one, **point), 1e-9)


@pytest.mark.slow
def test_a_hurdle_as_two_outcomes_has_the_same_posterior(hurdles):
    first, second = (agent.summary() for agent in hurdles)
    assert (abs(first["mean"] - second["mean"]) < 4 * first["sd"] * np.sqrt(2 / 500)).all()
    assert second["amount_total"].to_numpy() == pytest.approx(first["total"].to_numpy())


def by_hand(table, a, response_age, days, sigma):
    p = special.expit(np.array(a)[table["arm"]] + response_age * table["age"])
    stay = stats.norm(np.array(days)[table["response"]] + response_age * table["age"], sigma)
    return stats.bernoulli(p).logpmf(table["response"]).sum() + np.nansum(
        stay.logpdf(table["stay"])
    )


POINT = {"a": [0.3, -1.0], "response_age": 0.7, "days": [5.0, 2.0], "sigma": 1.3}


def test_an_outcome_may_depend_on_another(ward):
    agent = admitted_patients(ward, table := patients(gaps=True))
    assert (agent.outcomes, agent.inputs.names) == (["response", "stay"], ["age"])
    assert log_likelihood(agent, **POINT) == pytest.approx(by_hand(table, **POINT))
    with pytest.raises(ValueError, match="'stay', position 1 lacks the outcome 'response'"):
        agent.update(["a", "b"], {"response": [1, None], "stay": [3, 4]}, context={"age": 0})
    totals = {"trials": 3, "squares": {"stay": 1.0}, "context": {"age": 0}}
    with pytest.raises(ValueError, match="hides each pull's 'response'"):
        agent.update("a", {"response": 1, "stay": 9}, **totals)
    agent.update("a", {"response": 3, "stay": 9}, **totals)
    assert agent.row_statistics.rows.inputs[-1].tolist() == [0, 1, 1]


@pytest.mark.parametrize(("gaps", "through_data"), [(False, False), (False, True), (True, False)])
def test_observed_outcomes_are_the_first_history(gaps, through_data):
    table = patients(gaps=gaps)
    given = table.copy()
    if gaps:
        given.loc[0, "response"], table = np.nan, table.iloc[1:]
    with warnings.catch_warnings(action="ignore"):  # PyMC warns that it would impute.
        model = chained(given, through_data)
    agent = pmb.ThompsonSampling(model)
    assert agent.statistics.pulls.sum() == len(table)
    conditioned = agent.model
    point = {k: np.array(x) for k, x in POINT.items() if k != "sigma"}
    point["sigma_log__"] = np.log(POINT["sigma"])
    found = conditioned.compile_fn(conditioned.datalogp, mode="FAST_COMPILE")(point)
    assert found == pytest.approx(by_hand(table, **POINT))
    assert not pmb.Agent.summary(agent.without_history()).any(axis=None)


def test_the_mean_over_visitors_counts_each_pull_once(ward):
    agent = ward.copy(1)
    rewards = {"response": [1, 0], "stay": [3, None]}
    agent.update("a", rewards, context=pd.DataFrame({"age": [-2.0, 2.0]}))
    each = [agent.summary(context={"age": age})["mean"] for age in (-2.0, 2.0)]
    assert agent.summary()["mean"].to_numpy() == pytest.approx(np.mean(each, axis=0))


def test_the_posterior_has_its_groups_by_outcome(ward):
    agent = admitted_patients(ward, table := patients(gaps=True))
    tree = agent.posterior(100, 1, predictive=True, log_densities=True, prior=True)
    for group in ("observed_data", "posterior_predictive", "log_likelihood"):
        assert tree[group]["response"].sizes["pull_of_response"] == 40
        assert tree[group]["stay"].sizes["pull_of_stay"] == table["stay"].count()
    draw = {name: tree["posterior"][name].values[0, 0] for name in POINT}
    found = sum(x.values[0, 0].sum() for x in tree["log_likelihood"].values())
    assert found == pytest.approx(by_hand(table, **draw))
    responded = tree["constant_data"]["response_of_stay"]
    stays = tree["posterior_predictive"]["stay"].groupby(responded).mean(...)
    assert stays.values == pytest.approx(table.groupby("response")["stay"].mean(), abs=0.6)
    assert ward.posterior(10, 1, predictive=True)["posterior_predictive"]["stay"].shape == (
        1,
        10,
        2,
    )


def test_files_and_pickles_resume(ward, tmp_path):
    agent = admitted_patients(ward, table := patients(gaps=True))
    agent.select(context=table)
    agent.update("a", {"response": 1}, context={"age": 0.5})
    agent.save(path := tmp_path / "agent.nc")
    others = [pmb.load(path, chained()), pickle.loads(pickle.dumps(agent))]
    expected = agent.select(context=table).tolist()
    for other in others:
        assert other.select(context=table).tolist() == expected
        assert other.summary().equals(agent.summary())
        with pytest.raises(ValueError, match="'response', reward 2"):
            other.update("a", {"response": 2, "stay": 1}, context={"age": 0})
    with pytest.raises(ValueError, match="it has the outcomes"):
        pmb.load(path, pmb.models.bernoulli(["a", "b"]))
    with chained() as other:
        pm.Potential("more", -other["sigma"])
    with pytest.raises(ValueError, match="its prior"):
        pmb.load(path, other)


def test_with_model_matches_outcomes_by_name(blank):
    agent = trial(blank)
    wider = agent.with_model(dose_finding(doses=["top", *DOSES[::-1]]))
    assert pmb.Agent.summary(wider).loc[DOSES].equals(pmb.Agent.summary(agent))
    with pm.Model(coords={"arm": DOSES}) as responses:
        arm_idx = pm.Data("arm_idx", [0], dims="pull")
        pm.Bernoulli("response", pm.Beta("p", 1, 1, dims="arm")[arm_idx], dims="pull")
    with pytest.raises(ValueError, match="the outcome 'toxicity' has data"):
        agent.with_model(responses, min_admissible=None)
    one = agent.with_model(responses, min_admissible=None, drop=True)
    assert one.statistics.total.tolist() == RESPONSES.tolist()
    both = one.with_model(dose_finding(), min_admissible=0.1)
    both.update("low", {"toxicity": 1})
    assert pmb.Agent.summary(both).loc["low"].tolist() == [13, 12, 2, 1, 1]
    with pytest.raises(ValueError, match="the outcome 'reward' has data"):
        one.with_model(pmb.models.bernoulli(DOSES)).with_model(dose_finding(None))


def test_an_outcome_under_a_flat_prior_must_be_seen_for_each_arm():
    with pm.Model(coords={"arm": ["a", "b"]}) as model:
        arm_idx = pm.Data("arm_idx", [0], dims="pull")
        gain, risk = pm.Flat("gain", dims="arm"), pm.Beta("risk", 1, 1, dims="arm")
        pm.Normal("y", gain[arm_idx], dims="pull")
        pm.Bernoulli("harm", risk[arm_idx], dims="pull")
        pm.Deterministic("mean_reward", gain - risk, dims="arm")
    agent = pmb.ThompsonSampling(model, seed=1)
    agent.update(["a", "b"], {"y": [1.0, None], "harm": [None, 0]})
    assert agent.probabilities().tolist() == [0, 1]


def test_models_that_cannot_be_read_show_the_fix():
    def model(write):
        with pm.Model(coords={"arm": ["a", "b"]}) as made:
            write(pm.Beta("p", 1, 1, dims="arm")[pm.Data("arm_idx", [0], dims="pull")])
        return made

    def unobserved_parent(p):
        pm.Normal("y", pm.Bernoulli("x", p, dims="pull"), dims="pull")

    def circle(p):
        x, y = (pm.Data(name, [0.0], dims="pull") for name in ("xs", "ys"))
        pm.Normal("x", p + y, observed=x), pm.Normal("y", p + x, observed=y)
        pm.Deterministic("mean_reward", p)

    def of_an_outcome(p):
        x, _ = pm.Normal("x", p, dims="pull"), pm.Normal("y", p, dims="pull")
        pm.Deterministic("mean_reward", x - p)

    for write, message in [
        (lambda p: [pm.Normal(x, p, dims="pull") for x in "xy"], "'x', 'y': say what to maximise"),
        (unobserved_parent, "make it an outcome with observed="),
        (circle, "in a circle"),
        (of_an_outcome, "'mean_reward' depends on 'x'"),
    ]:
        with pytest.raises(pmb.UnsupportedModel, match=message):
            pmb.ThompsonSampling(model(write))


@pytest.mark.parametrize("backend", ["conjugate", "sun", "gibbs", "ep"])
def test_backends_for_one_outcome_refuse(blank, backend):
    with pytest.raises(pmb.UnsupportedModel, match="several outcomes"):
        blank.with_backend(backend)


@pytest.mark.slow
def test_every_general_backend_agrees_with_pymc(ward):
    agent, names = admitted_patients(ward, table := patients()), list(POINT)
    options = {"chains": 2, "cores": 1, "random_seed": 1, "progressbar": False}
    theirs = az.summary(pm.sample(2000, model=chained(table), **options), names, round_to="none")
    trees = pmb.compare_backends(agent, ["smc", "nuts"], 2000, 2, 1, progress=False).posteriors
    trees["agent.model"] = pm.sample(2000, model=agent.model, **options)
    assert len(trees) == 3
    for tree in trees.values():
        ours = az.summary(tree, names, round_to="none")
        error = np.hypot(theirs["mcse_mean"], theirs["sd"] / np.sqrt(1000))
        assert (abs(ours["mean"] - theirs["mean"]) < 4 * error).all()
        assert (abs(ours["sd"] / theirs["sd"] - 1) < 0.12).all()


@pytest.mark.slow
def test_calibration_passes():
    visitors = patients()[["age"]]
    options = {"simulations": 60, "pulls": 5, "seed": 1, "progress": False}
    assert pmb.check_calibration(chained(), context=visitors, **options)
