import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pmbandit as pmb

ARMS = ["a", "b", "c"]
SUCCESSES = np.array([2, 5, 11])


def capped(limit=0.5):
    """The arm "c" pays most, and is ruled out by it."""
    with pmb.models.bernoulli(ARMS) as model:
        pm.Deterministic("admissible", model["rate"] < limit, dims="arm")
    return model


def taught(policy=pmb.ThompsonSampling, model=None, **options):
    agent = policy(model or capped(), **{"min_admissible": 0.1, "seed": 1} | options)
    agent.update(ARMS, SUCCESSES, trials=12)
    return agent


class Greedy(pmb.BayesianAgent):
    def compute_indices(self, t):
        means, weights = self.sample()
        return weights @ means


class Stubborn(pmb.BayesianAgent):
    def compute_probabilities(self, available):
        return [1, 1, 1e9]


@pytest.mark.parametrize(
    "policy",
    [pmb.ThompsonSampling, pmb.BayesUCB, pmb.InformationDirected, pmb.TopTwo, Greedy, Stubborn],
)
@pytest.mark.parametrize("floor", [0.0, 0.1, {"c": 0.5}])
def test_no_policy_and_no_floor_plays_an_arm_that_is_ruled_out(policy, floor):
    agent = taught(policy, floor=floor)
    labels, chances = agent.select(200, propensity=True)
    assert "c" not in {*labels, *(agent.select() for _ in range(30))}
    assert agent.probabilities()["c"] == 0
    assert agent.probabilities().sum() == pytest.approx(1)
    assert chances == pytest.approx(agent.probabilities()[labels].to_numpy())
    assert sorted(agent.select(2, distinct=True)) == ["a", "b"]
    assert agent.probabilities(n=2, distinct=True).tolist() == [1, 1, 0]


@pytest.mark.parametrize("backend", ["conjugate", "smc"])
def test_the_probability_is_that_of_the_posterior(backend):
    agent = taught(backend=backend)
    exact = stats.beta(1 + SUCCESSES, 13 - SUCCESSES).cdf(0.5)
    # Four standard errors of a share among 1,000 effective draws.
    assert (abs(agent.prob_admissible() - exact) < 4 * np.sqrt(exact * (1 - exact) / 1000)).all()
    table = agent.summary()
    assert table["prob_admissible"].tolist() == agent.prob_admissible().tolist()
    assert table["prob_best"].tolist() == agent.prob_best().tolist()
    assert table.loc["c", "prob_best"] == 0
    assert np.isnan(table.loc["c", "expected_loss"])
    assert agent.expected_loss().index.tolist() == ["a", "b"]
    assert agent.indices().isna().tolist() == [False, False, True]


@pytest.mark.parametrize("backend", ["sun", "gibbs", "ep"])
def test_the_probit_backends_honour_it(backend):
    with pm.Model(coords={"arm": ARMS}) as model:
        rate = pm.math.invprobit(pm.Normal("theta", dims="arm"))
        pm.Bernoulli("reward", rate, dims="arm")
        pm.Deterministic("admissible", rate < 0.5, dims="arm")
    agent = taught(model=model, backend=backend)
    assert agent.prob_admissible().to_numpy() == pytest.approx([0.989, 0.709, 0.002], abs=0.06)
    assert "c" not in agent.select(100)


def test_an_arm_is_played_just_while_its_reported_probability_reaches_the_limit():
    agent = taught()
    agent.min_admissible = agent.prob_admissible()["b"]
    assert "b" in agent.select(50)
    agent.min_admissible = np.nextafter(agent.min_admissible, 1)
    assert set(agent.select(50)) == {"a"}


def test_single_rounds_stop_playing_an_arm_as_soon_as_it_is_ruled_out():
    agent = pmb.ThompsonSampling(capped(), min_admissible=0.1, seed=1)
    for _ in range(60):
        chances, arm = agent.prob_admissible(), agent.select()
        assert chances[arm] >= 0.1
        agent.update(arm, int(arm == "c"))
    assert agent.statistics.pulls[2] == 3  # 0.5⁴ is the first power below 0.1.


def test_without_an_admissible_arm_decisions_are_refused_and_reports_go_on():
    agent = taught(model=capped(0.02))
    for call in (agent.select, agent.probabilities, lambda: agent.select(propensity=True)):
        with pytest.raises(pmb.NoAdmissibleArm, match="'a', has prob_admissible"):
            call()
    assert agent.prob_best().tolist() == agent.summary()["prob_best"].tolist() == [0, 0, 0]
    assert agent.expected_loss().empty
    assert np.isnan(agent.value_remaining())
    assert len(pmb.Profitable(agent, 0.0).select()) == 0
    with pytest.raises(pmb.NoAdmissibleArm):
        taught().select(available=["c"])
    with pytest.raises(pmb.NoAdmissibleArm, match="only 2 of the 3"):
        taught().select(3, distinct=True)


def test_profitable_leaves_out_what_is_ruled_out():
    lender = pmb.Profitable(taught(floor=0.3), 0.0)
    assert lender.select().tolist() == ["a", "b"]
    assert lender.probabilities()["c"] == 0
    assert lender.summary()["prob_profitable"].to_numpy() == pytest.approx(1)


def test_profitable_has_no_chances_where_nothing_is_admissible():
    lender = pmb.Profitable(taught(model=capped(0.001), floor=0.3), 0.0)
    assert lender.probabilities().tolist() == [0, 0, 0]


def test_reading_changes_no_decision():
    plain, read = taught(backend="smc"), taught(backend="smc")
    read.prob_admissible(), read.summary()
    assert plain.select(50).tolist() == read.select(50).tolist()


def test_the_setting_goes_with_the_constraint():
    plain = pmb.models.bernoulli(ARMS)
    with pytest.raises(ValueError, match="pass min_admissible="):
        pmb.ThompsonSampling(capped())
    with pytest.raises(ValueError, match="no constraint"):
        pmb.ThompsonSampling(plain, min_admissible=0.1)
    with pytest.raises(ValueError, match="no constraint"):
        pmb.ThompsonSampling(plain).prob_admissible()
    agent = taught()
    for value in (None, 1.5):
        with pytest.raises(ValueError, match="min_admissible"):
            agent.min_admissible = value
    with pytest.raises(ValueError, match="min_admissible=None"):
        agent.with_model(plain)
    free = agent.with_model(plain, min_admissible=None)
    assert free.select() == "c"
    assert "c" not in free.with_model(capped(), min_admissible=0.1).select(100)
    assert agent.with_model(capped(0.99)).select() == "c"


def test_copies_and_files_keep_the_limit(tmp_path):
    agent = taught()
    agent.save(path := tmp_path / "agent.nc")
    loaded = pmb.load(path, capped())
    assert loaded.prob_admissible().equals(agent.prob_admissible())
    assert loaded.select(30).tolist() == agent.select(30).tolist()
    for other in (agent.copy(), agent.with_backend("smc"), pickle.loads(pickle.dumps(agent))):
        assert other.min_admissible == 0.1
        assert "c" not in other.select(100)
    with pytest.raises(ValueError, match="another limit"):
        pmb.load(path, capped(0.501))
    with pytest.raises(ValueError, match="lacks the constraint"):
        pmb.load(path, pmb.models.bernoulli(ARMS))
    with pytest.raises(ValueError, match="'admissible' was added"):
        pmb.load(path)


def test_an_improper_posterior_admits_no_arm():
    with pmb.models.poisson(["a", "b"]) as model:
        pm.Deterministic("admissible", model["rate"] < 5, dims="arm")
    agent = pmb.ThompsonSampling(model, min_admissible=0.1, seed=1)
    agent.update("a", 1)
    with pytest.raises(ValueError, match="no arm is known to be admissible"):
        agent.select()
    assert agent.summary()[["prob_admissible", "prob_best"]].isna().all(axis=None)
    agent.update("b", 30)
    assert agent.select() == "a"


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda m: pm.Deterministic("admissible", 1 - m["rate"], dims="arm"), "true or false"),
        (lambda m: pm.Data("admissible", [True] * 3, dims="arm"), "must be a Deterministic"),
        (lambda m: pm.Deterministic("admissible", m["rate"][0] < 0.3), "one value per arm"),
        (lambda m: pm.Deterministic("admissible", m["reward"] < 1), "depends on"),
    ],
)
def test_what_cannot_be_a_constraint_is_refused(write, message):
    with pmb.models.bernoulli(ARMS) as model:
        write(model)
    with pytest.raises(pmb.UnsupportedModel, match=message):
        pmb.ThompsonSampling(model, min_admissible=0.1)


@pytest.mark.parametrize("distribution", [pm.Bernoulli, pm.Exponential])
def test_a_second_outcome_in_the_short_form_gets_one_warning(distribution):
    with pmb.models.bernoulli(ARMS) as model:
        distribution("toxicity", pm.Beta("risk", 1, 1, dims="arm"), dims="arm")
    with pytest.warns(UserWarning, match=r"(?s)nothing in the model uses 'toxicity'.*arm_idx") as w:
        agent = pmb.ThompsonSampling(model, seed=1)
    assert [x.filename for x in w] == [__file__]
    assert agent.copy().outcomes == ["reward"]


def by_weight(limit=lambda load: load < 10):
    """An arm's load is its unknown dose over the weight, on which the reward does not depend."""
    with pm.Model(coords={"arm": ["low", "high"]}) as model:
        arm_idx = pm.Data("arm_idx", [0], dims="pull")
        weight = pm.Data("weight", [70.0], dims="pull")
        dose = pm.Normal("dose", [300, 700], 50, dims="arm")
        pm.Normal("reward", dose[arm_idx], 50, dims="pull")
        pm.Deterministic("admissible", limit(dose[arm_idx] / weight), dims="pull")
    return model


def test_the_constraint_may_depend_on_the_visitor():
    agent = pmb.ThompsonSampling(by_weight(), min_admissible=0.1, seed=1, floor=0.05)
    with pytest.raises(ValueError, match="lacks the input 'weight'"):
        agent.select()
    visitors = pd.DataFrame({"weight": [100.0, 40, 70, 40]}, index=list("wxyz"))
    exact = stats.norm([300, 700], 50).cdf(10 * visitors.to_numpy())
    assert agent.prob_admissible(context=visitors).to_numpy() == pytest.approx(exact, abs=0.02)
    chosen = agent.select(200, context=visitors)
    assert (chosen == "high").mean(axis=1) == pytest.approx([0.95, 0, 0.95, 0], abs=0.06)
    assert (chosen[[1, 3]] == "low").all()
    assert agent.select(context={"weight": 40.0}) == "low"
    assert agent.probabilities(context=visitors)["high"].round(2).tolist() == [0.95, 0, 0.95, 0]
    assert agent.summary(context=visitors).loc[("x", "high"), "prob_best"] == 0

    visitors.loc[["y", "z"], "weight"] = 12.0, 11.0
    with pytest.raises(pmb.NoAdmissibleArm, match=r"row 2 \(index 'y'\)") as caught:
        agent.select(context=visitors)
    assert caught.value.row == 2
    served = pmb.Profitable(agent, 0.0).select(context=visitors)
    assert served.sum(axis=1).tolist() == [2, 1, 0, 0]


@pytest.mark.parametrize("count", [20, 5000])
def test_without_a_context_the_worst_visitor_seen_counts(count):
    agent = pmb.ThompsonSampling(by_weight(), min_admissible=0.1, seed=1)
    visitors = pd.DataFrame({"weight": np.random.default_rng(0).uniform(90, 110, count)})
    visitors.loc[7, "weight"] = 62.0
    agent.update(["low"] * count, [300] * count, context=visitors)
    assert agent.prob_admissible().equals(agent.prob_admissible(context={"weight": 62.0}))
    assert agent.prob_best().tolist() == [1, 0]


def test_a_constraint_that_couples_pulls_is_refused_and_another_limit_is_noticed(tmp_path):
    with pytest.raises(pmb.UnsupportedModel, match="independent"):
        pmb.ThompsonSampling(by_weight(lambda load: load < load.mean()), min_admissible=0.1)
    pmb.ThompsonSampling(by_weight(), min_admissible=0.1).save(path := tmp_path / "agent.nc")
    assert pmb.load(path, by_weight()).min_admissible == 0.1
    with pytest.raises(ValueError, match="another limit"):
        pmb.load(path, by_weight(lambda load: load < 10.1))
