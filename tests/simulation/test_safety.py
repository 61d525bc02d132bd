import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pmbandit as pmb
from pmbandit.stopping import ProbBest
from tests.agents.test_admissible import ARMS, by_weight, capped
from tests.agents.trials import DOSES, chained, dose_finding, sale_and_amount

TRUTH = {"p": [0.2, 0.5, 0.8], "q": [0.05, 0.15, 0.7]}


class Always(pmb.Agent):
    def __init__(self, arms, label):
        super().__init__(arms)
        self.label = label

    def compute_indices(self, t):
        return self.arms == self.label


def run(agents, environment, horizon, **options):
    return pmb.simulate(agents, environment, horizon, seed=1, progress=False, **options)


@pytest.fixture(scope="module")
def trial():
    return pmb.ThompsonSampling(dose_finding(doses=DOSES[::-1]), min_admissible=0.1, seed=1)


def test_regret_is_against_the_best_admissible_arm(trial):
    def with_reward(drawn):
        return drawn.assign(reward=drawn["response"])

    bed = pmb.Environment.from_model(dose_finding(), TRUTH, observe=with_reward)
    result = run({x: Always(DOSES, x) for x in DOSES} | {"trial": trial}, bed, 20, batch=5)
    regret, pulls = result["regret"].isel(run=0, round=-1), result["pulls"].sel(policy="trial")[0]
    assert regret.values == pytest.approx([30, 0, 0, 0.3 * pulls.sel(arm="low").item()])
    assert result["admissible"].values.tolist() == [[True, True, False]]
    assert result["inadmissible_pulls"][:, 0].values.tolist() == [0, 0, 100, pulls.sel(arm="high")]
    assert pulls.sel(arm="high") < 20
    assert not result["unserved"].any()


def test_agents_and_environments_must_share_their_outcomes(trial):
    with pytest.raises(ValueError, match="the environment has one reward"):
        run({"trial": trial}, pmb.Environment([0.1, 0.2, 0.3]), 5)
    with pytest.raises(ValueError, match=r"y.assign\(reward=y\['response'\]\)"):
        run({"ucb": pmb.UCB(DOSES)}, pmb.Environment.from_model(dose_finding(), TRUTH), 5)
    bed = pmb.Environment.from_model(dose_finding(), TRUTH, observe=lambda y: y[y["response"] > 0])
    with pytest.raises(ValueError, match="the rows that it was given"):
        run({"trial": trial}, bed, 5)


@pytest.mark.parametrize("policy", [pmb.ThompsonSampling, pmb.TopTwo])
@pytest.mark.parametrize("kind", ["plain", "drifting", "model"])
def test_a_run_without_an_admissible_arm_ends(policy, kind):
    bed = pmb.Environment([1.0, 1.0, 1.0], drift=np.zeros(50) if kind == "drifting" else None)
    if kind == "model":
        bed = pmb.Environment.from_model(capped(), {"rate": 1 - 1e-9})
    agents = {"agent": policy(capped(), min_admissible=0.1)}
    plain, stopped = run(agents, bed, 50), run(agents, bed, 50, stop=ProbBest(0.99, after=40))
    for result in (plain, stopped):
        assert result["pulls"].values.tolist() == [[[3, 3, 3]]]
        assert result["unserved"].item() == 41
        assert not result["regret"].any()
    assert (stopped["stopped"].item(), stopped["chosen"].item()) == (True, None)
    assert stopped["stopped_at"].item() == 9


@pytest.mark.parametrize("batch", [1, 10])
def test_a_visitor_without_an_admissible_arm_is_not_served(batch):
    def visitors(n, rng):
        return pd.DataFrame({"weight": np.resize([10.0, 45, 200, 200], n)})

    bed = pmb.Environment.from_model(by_weight(), {"dose": [300, 700]}, visitors)
    agent = pmb.ThompsonSampling(by_weight(), min_admissible=0.1)
    result = run({"agent": agent}, bed, 40 // batch, batch=batch)
    assert result["pulls"].values.tolist() == [[[10, 20]]]
    assert (result["unserved"].item(), result["inadmissible_pulls"].item()) == (10, 0)
    assert not result["regret"].any()
    assert not result["admissible"].any()


def test_profitable_loses_nothing_by_leaving_out_an_inadmissible_arm():
    agent = pmb.ThompsonSampling(capped(), min_admissible=0.1)
    agent.update(ARMS, [400, 400, 900], trials=1000)
    bed = pmb.Environment.from_model(capped(), {"rate": [0.4, 0.4, 0.9]})
    result = run({"lender": pmb.Profitable(agent, 0.1)}, bed, 10)
    assert result["pulls"].values.tolist() == [[[10, 10, 0]]]
    assert not result["regret"].any()


def drawn(bed, n=4000):
    population, rng = bed.population, np.random.default_rng(0)
    return next(population.visits(population.points(1, rng)[0], n, n, rng))


def test_an_outcome_is_drawn_given_the_one_it_depends_on():
    truth = {"a": [0, 1], "response_age": 0, "days": [9, 2], "sigma": 0.01}
    rewards = drawn(
        pmb.Environment.from_model(chained(), truth, pd.DataFrame({"age": [0]}))
    ).rewards
    assert rewards["stay"] == pytest.approx(9 - 7 * rewards["response"], abs=0.1)
    assert rewards["response"].mean(axis=0) == pytest.approx([0.5, 0.731], abs=4 * 0.5 / 63)


def test_observe_hides_outcomes():
    def if_sold(y):
        return y.assign(amount=y["amount"].where(y["sale"] == 1))

    truth = {"rate": [0.1, 0.5], "mu": 3, "sigma": 1}
    visits = drawn(pmb.Environment.from_model(sale_and_amount(False), truth, observe=if_sold))
    assert (np.isnan(visits.rewards["amount"]) == (visits.rewards["sale"] == 0)).all()
    assert visits.means[0] == pytest.approx(np.array([0.1, 0.5]) * np.exp(3.5))


@pytest.mark.parametrize(
    "write",
    [
        lambda x: pm.NegativeBinomial("reward", mu=x, alpha=2, dims="arm"),
        lambda x: pm.HurdleGamma("reward", 0.3, x, 1.0, dims="arm", default_transform=None),
        lambda x: pm.OrderedLogistic("reward", x, [1.0, 3.0], dims="arm", compute_p=False),
    ],
)
def test_rewards_of_any_likelihood_have_their_means(write):
    with pm.Model(coords={"arm": ["a", "b"]}) as model:
        write(pm.Exponential("x", 1, dims="arm"))
    _, means, rewards, _ = drawn(pmb.Environment.from_model(model, {"x": [1, 3]}))
    assert (abs(rewards.mean(axis=0) - means[0]) < 4 * rewards.std(axis=0) / 63).all()


def uniform_log(arms, n, **columns):
    played = np.random.default_rng(0).choice(arms, n)
    return pd.DataFrame({"arm": played, "propensity": 1 / len(arms), **columns})


def test_evaluation_leaves_out_what_is_ruled_out_and_replays_all_outcomes(trial):
    log = uniform_log(DOSES, 600)
    log["response"] = log["toxicity"] = (log["arm"] == "high").astype(float)
    table = pmb.evaluate(trial, log, reward="response", replay=True, batch=5, seed=1)
    assert table.loc["replay", "estimate"] < 0.05  # It learns to leave the one dose that works.
    taught = trial.copy(1)
    taught.update(log["arm"], log)
    assert pmb.evaluate(taught, log, reward="response").loc["ips", "estimate"] == 0
    with pytest.raises(ValueError, match="no column 'toxicity'"):
        pmb.evaluate(trial, log.drop(columns="toxicity"), reward="response", replay=True)
    with pytest.warns(UserWarning, match="replay ends early"):
        pmb.evaluate(trial, log.assign(toxicity=1), reward="response", replay=True, seed=1)


def test_evaluation_names_the_row_without_an_admissible_arm():
    log = uniform_log(["low", "high"], 50, reward=300.0, weight=70.0)
    log.loc[31, "weight"] = 5.0
    with pytest.raises(pmb.NoAdmissibleArm, match="in row 31 of"):
        pmb.evaluate(pmb.ThompsonSampling(by_weight(), min_admissible=0.1), log)
