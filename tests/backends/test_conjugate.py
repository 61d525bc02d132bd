"""Independent arms in closed form."""

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, stats

import pmbandit as pmb
from pmbandit.backends import SMC

M = pmb.models
ARMS = [0] * 6 + [1] * 8
COUNTS = [2, 0, 3, 1, 4, 2, 5, 3, 1, 4, 6, 2, 3, 3]
AMOUNTS = [2.3, 0.4, 3.1, 1.7, 4.4, 2.0, 5.2, 3.3, 1.1, 4.8, 6.0, 2.6, 3.9, 3.0]
PROPER = {
    "bernoulli": (lambda: M.bernoulli(2, 2, 3), np.array(COUNTS) > 2),
    "poisson": (lambda: M.poisson(2, 2, 0.5), COUNTS),
    "exponential": (lambda: M.exponential(2, 3, 4), AMOUNTS),
    "normal": (lambda: M.normal(2, sigma=1.5, mu=1, kappa=0.5), AMOUNTS),
    "normal-inverse-gamma": (lambda: M.normal(2, mu=1, kappa=0.5, alpha=3, beta=4), AMOUNTS),
}
IMPROPER = {
    "poisson, Jeffreys": (lambda: M.poisson(2), COUNTS),
    "exponential, Jeffreys": (lambda: M.exponential(2), AMOUNTS),
    "normal, flat": (lambda: M.normal(2), AMOUNTS),
}


def beta_agent(totals, trials):
    agent = pmb.ThompsonSampling(M.bernoulli(len(totals)), seed=1)
    agent.update(agent.arms, totals, trials=trials)
    return agent


def test_prob_best_of_known_cases():
    agent = beta_agent([12, 15, 9], 100)
    assert agent.prob_best().tolist() == pytest.approx([0.250, 0.689, 0.061], abs=6e-4)
    assert agent.prob_best(available=[0, 2]).tolist() == pytest.approx([0.751, 0, 0.249], abs=6e-4)
    assert beta_agent([600, 640], 400_000).prob_best().tolist() == pytest.approx(
        [0.128, 0.872], abs=6e-4
    )


@pytest.mark.parametrize(
    ("totals", "trials"), [([3 * 10**9, 1], [8 * 10**9, 3]), ([0, 0], [10**6, 10]), ([30, 70], 100)]
)
def test_prob_best_finds_narrow_and_distant_posteriors(totals, trials):
    first, second = (stats.beta(1 + s, 1 + n - s) for s, n in np.broadcast(totals, trials))
    truth = integrate.quad(
        lambda u: second.cdf(first.isf(np.exp(-u))) * np.exp(-u), 0, 60, limit=200
    )[0]
    assert beta_agent(totals, trials).prob_best()[0] == pytest.approx(truth, rel=0.02)


def test_stopping_figures():
    agent = beta_agent([50, 53], 1000)
    assert agent.prob_best()[1] == pytest.approx(0.6186455, abs=1e-6)  # by SciPy's quadrature
    assert agent.expected_loss()[1] == pytest.approx(0.00265, abs=1e-4)
    assert agent.value_remaining() == pytest.approx(0.29, abs=0.015)


def test_an_own_mean_reward_decides():
    with pm.Model(coords={"arm": ["cheap", "dear"]}) as model:
        rate = pm.Beta("rate", 1, 1, dims="arm")
        pm.Deterministic("mean_reward", rate * np.array([10, 20]), dims="arm")
        pm.Bernoulli("reward", rate, dims="arm")
    for backend in ("conjugate", "smc"):
        agent = pmb.ThompsonSampling(model, backend, seed=1)
        agent.update(agent.arms, [100, 60], trials=1000)
        assert agent.prob_best()["dear"] == pytest.approx(0.88, abs=0.025)
        assert (agent.select(5000) == "dear").mean() == pytest.approx(0.88, abs=0.03)


@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=[pytest.mark.slow] * (x != "normal, flat")) for x in IMPROPER | PROPER],
)
def test_nuts_gives_the_conjugate_answer(name):
    model, rewards = (PROPER | IMPROPER)[name]
    agent = pmb.ThompsonSampling(model(), seed=1)
    agent.update(ARMS, rewards)
    table = agent.summary(0.8)
    for backend in ("conjugate", "nuts"):
        draws = agent.with_backend(backend, seed=1).posterior(2500)["posterior"]["mean_reward"]
        for column, level in (("lower", 0.1), ("upper", 0.9)):
            below = (draws.to_numpy() < table[column].to_numpy()).mean(axis=(0, 1))
            assert below == pytest.approx([level] * 2, abs=4 * (0.09 / 3000) ** 0.5)


@pytest.mark.parametrize("name", PROPER)
def test_the_evidence_is_the_prior_mean_of_the_likelihood(name):
    model, rewards = PROPER[name]
    agent = pmb.ThompsonSampling(model(), seed=1)
    prior = agent.posterior(100_000, 2)["posterior"]
    mean = prior["mean_reward"].to_numpy().reshape(-1, 2)[:, ARMS]
    sigma = (
        prior["precision"].to_numpy().reshape(-1, 2)[:, ARMS] ** -0.5
        if "precision" in prior
        else 1.5
    )
    likelihood = {
        "bernoulli": lambda: stats.bernoulli.pmf(rewards, mean),
        "poisson": lambda: stats.poisson.pmf(rewards, mean),
        "exponential": lambda: stats.expon.pdf(rewards, scale=mean),
    }.get(name, lambda: stats.norm.pdf(rewards, mean, sigma))().prod(axis=1)
    agent.update(ARMS[:-1], rewards[:-1])
    agent.update(ARMS[-1], rewards[-1])
    error = likelihood.std() / likelihood.mean() / np.sqrt(len(likelihood))
    assert agent.log_evidence() == pytest.approx(np.log(likelihood.mean()), abs=4 * error)
    if name in ("poisson", "normal-inverse-gamma"):
        by_smc = agent.with_backend(SMC(20_000), seed=1).log_evidence()
        assert by_smc == pytest.approx(agent.log_evidence(), abs=0.08)


@pytest.mark.parametrize(
    "policy", [pmb.ThompsonSampling, pmb.BayesUCB, pmb.TopTwo, pmb.InformationDirected]
)
def test_an_improper_arm_is_played_first_and_named(policy):
    agent = policy(M.poisson(["a", "b", "c"]), seed=1)
    agent.update(["a", "c"], [50, 40])
    assert set(agent.select(20)) == {"b"}
    assert agent.probabilities()["b"] == 1
    assert agent.select(available=["a", "c"]) != "b"
    assert agent.summary()["mean"].isna().tolist() == [False, True, False]
    for read in (agent.posterior, agent.prob_best, agent.value_remaining):
        with pytest.raises(ValueError, match="'b' is still improper"):
            read()
    with pytest.raises(ValueError, match="improper prior"):
        agent.log_evidence()


def test_the_default_normal_model_decides_alike_in_cents_and_euros():
    def decisions(unit):
        agent, rng, out = pmb.ThompsonSampling(M.normal(3), seed=1), np.random.default_rng(0), []
        for _ in range(200):
            out.append(agent.select())
            agent.update(out[-1], unit * rng.normal(5 + 0.3 * out[-1]))
        return out

    assert decisions(1) == decisions(100)


def test_normal_totals_need_their_squares_and_survive_a_large_mean():
    rewards = 1e9 + np.array(AMOUNTS)
    each, totals = (pmb.ThompsonSampling(M.normal(1), seed=1) for _ in range(2))
    each.update(0, rewards)
    with pytest.raises(ValueError, match="squares="):
        totals.update(0, rewards.sum(), trials=14)
    totals.update(0, rewards.sum(), trials=14, squares=14 * np.var(AMOUNTS))
    assert each.summary()["sd"][0] == pytest.approx(totals.summary()["sd"][0], rel=1e-6)


def test_a_likelihood_that_needs_the_rewards_needs_them_kept():
    with pm.Model(coords={"arm": [0, 1]}) as robust:
        pm.LogNormal("reward", pm.Normal("mu", dims="arm"), 1, dims="arm")
    for keep in (False, True):
        agent = pmb.ThompsonSampling(M.normal(2), keep_rewards=keep)
        agent.update(ARMS, AMOUNTS)
        if not keep:
            with pytest.raises(ValueError, match="keep_rewards=True"):
                agent.with_model(robust)
    swapped = agent.with_model(robust)
    assert swapped.statistics.rewards[:, 1].tolist() == AMOUNTS
    with pytest.raises(ValueError, match="-2 at position 1"):
        swapped.update([0, 1], [1, -2])
    with pytest.raises(ValueError, match="pass each reward"):
        swapped.update(0, 7.5, trials=3)
    with pytest.raises(ValueError, match=r"2\.3 at position 0"):
        agent.with_model(M.poisson(2))


def test_a_dropped_arm_takes_its_evidence_along():
    agent = pmb.ThompsonSampling(M.poisson(["a", "b"], 2, 1))
    agent.update(["a", "b"], [3, 20])
    assert agent.with_model(M.poisson(["a"], 2, 1), drop=True).log_evidence() == pytest.approx(
        np.log(1 / 8)
    )


def test_a_users_index_is_not_asked_about_an_improper_arm():
    class Greedy(pmb.BayesianAgent):
        def compute_indices(self, t):
            means, weights = self.sample()
            return weights @ means

    agent = Greedy(M.normal(2), seed=1)
    agent.update([0] * 14 + [1], [*AMOUNTS, 100])
    assert agent.indices().tolist() == pytest.approx([np.mean(AMOUNTS), np.inf], abs=0.05)
    assert pmb.Profitable(agent, 5).select().tolist() == [1]
    means, _ = agent.sample()
    assert np.isfinite(means[:, 0]).all()
    assert np.isnan(means[:, 1]).all()
    with pytest.raises(ValueError, match="1 is still improper"):
        agent.prob_best()


def test_a_flat_prior_outside_the_conjugate_models_waits_for_data():
    with pm.Model(coords={"arm": ["a", "b", "c"]}) as model:
        pm.Bernoulli("reward", pm.math.invprobit(pm.Flat("eta", shape=3)), dims="arm")
    agent = pmb.ThompsonSampling(model, seed=1)
    agent.update(agent.arms, [2, 3, 0], trials=5)
    assert set(agent.select(9)) == {"c"}
    assert agent.summary()["mean"].isna().all()
    assert agent.probabilities(available=["a", "b"]).tolist() == [0.5, 0.5, 0]
    assert set(agent.select(40, available=["a", "b"])) == {"a", "b"}
    with pytest.raises(ValueError, match=r"'c' is still improper.*'eta'"):
        agent.prob_best(available=["a", "b"])


@pytest.mark.parametrize("elapsed", [15, 60, 600])
def test_faded_exponential_arms_keep_their_odds(elapsed):
    """As the shapes go to 0, each arm's log mean is exponential with its shape as the rate."""
    agent = pmb.ThompsonSampling(pmb.models.exponential(2), discount=0.5, seed=1)
    agent.update([0, 1, 1, 1], [1.0, 5.0, 5.0, 5.0], elapsed=0)
    agent.update([], [], elapsed=elapsed)
    assert agent.probabilities()[0] == pytest.approx(0.75, abs=4 * 0.44 / 200)
    assert (agent.select(40_000) == 0).mean() == pytest.approx(0.75, abs=4 * 0.44 / 200)


@pytest.mark.parametrize("model", [pmb.models.bernoulli, pmb.models.poisson])
def test_vague_priors_rank_rates_below_the_smallest_float(model):
    agent = pmb.ThompsonSampling(model(2, [1e-4, 3e-4], 1), seed=1)
    agent.update([0, 1], [0, 0], trials=[5, 50])
    assert agent.prob_best()[0] == pytest.approx(0.25, abs=4 * 0.44 / 200)
    assert (agent.select(40_000) == 0).mean() == pytest.approx(0.25, abs=4 * 0.44 / 200)
