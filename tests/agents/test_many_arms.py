"""Wide problems: what is read in parts equals the whole, and what cannot fit is refused at once."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, stats

import pmbandit as pmb
from pmbandit.agents import posterior, sample
from pmbandit.models import scoring, stored_design
from pmbandit.numerics import samples

ARMS = pmb.factorial(a=4, b=5)
VISITORS = pd.DataFrame({"age": [20.0, 35.0, 60.0]})


def with_own_mean():
    with pmb.models.probit(ARMS) as model:
        rate = model["reward"].owner.inputs[-1]
        pm.Deterministic("mean_reward", rate * np.arange(1, 21), dims="arm")
    return model


@pytest.mark.parametrize(
    ("build", "context"),
    [
        (lambda: pmb.models.probit(ARMS, "a"), None),
        (with_own_mean, None),
        (lambda: pmb.models.linear(ARMS, "a + b + age", VISITORS), {"age": 30}),
        (lambda: pmb.models.logit(ARMS, "a + b + age", context=VISITORS), None),
    ],
    ids=["ties", "graph", "one visitor", "all visitors"],
)
def test_figures_read_in_parts_are_those_of_the_whole(build, context, monkeypatch):
    model, rng = build(), np.random.default_rng(0)
    arms, rewards = rng.choice(ARMS.index, 200), rng.integers(2, size=200)

    def figures():
        agent = pmb.ThompsonSampling(model, seed=1, goal="min")
        agent.update(arms, rewards, context={"age": 40} if agent.inputs else None)
        some = {"available": ARMS.index[3:], "context": context}
        table = agent.summary(control="1|1", **some)
        return np.r_[table.to_numpy().ravel(), agent.value_remaining(**some)]

    whole = figures()
    monkeypatch.setattr(sample, "MOST_KEPT", 2**14)
    monkeypatch.setattr(sample, "_IN_ONE_PART", 2**14 - 2**13 + 2**11)
    monkeypatch.setattr(scoring, "_IN_ONE_GRAPH", 2**14)
    np.testing.assert_allclose(figures(), whole, rtol=1e-8, atol=1e-12)


def test_a_wide_sample_keeps_only_its_scores(monkeypatch):
    monkeypatch.setattr(posterior, "MOST_KEPT", 1000)
    monkeypatch.setattr(posterior, "_MOST_NUMBERS", 5000)
    agent = pmb.ThompsonSampling(pmb.models.ratings(3, [1, 2]), seed=1, goal="min")
    agent.update([0, 0, 0, 1], [2, 2, 2, 1])
    table, laws = agent.summary(), stats.beta([4, 1, 1], [1, 2, 1], loc=1)
    assert (np.abs(table["mean"] - laws.mean()) < 4 * laws.std() / np.sqrt(2000)).all()
    assert table["prob_best"].idxmax() == 1


def test_quantiles_are_those_of_the_sorted_draws():
    rng = np.random.default_rng(0)
    values = np.array([rng.normal(size=999), rng.standard_cauchy(999), rng.integers(3, size=999)])
    values = np.vstack([values, np.ones(999), np.r_[np.inf, values[0, 1:]]])
    weights, levels = rng.dirichlet(np.full(999, 0.3)), [0.001, 0.3, 0.95]
    wanted = [np.quantile(x, levels, weights=weights, method="inverted_cdf") for x in values]
    assert (wanted == samples.quantiles(values, weights, levels).T).all()


@pytest.mark.parametrize(
    ("successes", "trials"),
    [([3, 5, 4], [10, 10, 10]), ([700_000, 0], [10**6, 1]), ([600, 480], [1000, 1000])],
    ids=["close", "narrow in broad", "clear leader"],
)
def test_expected_losses_in_closed_form(successes, trials):
    agent = pmb.ThompsonSampling(pmb.models.bernoulli(len(trials)))
    agent.update(agent.arms, successes, trials=trials)
    laws = stats.beta(np.add(successes, 1), np.subtract(trials, successes) + 1)
    x = np.linspace(0, 1, 20_001)[:, None]
    cdfs = laws.cdf(x)
    wanted = integrate.simpson(cdfs - cdfs.prod(axis=1, keepdims=True), x=x[:, 0], axis=0)
    assert agent.expected_loss().to_numpy() == pytest.approx(wanted, rel=1e-3)


def test_the_best_of_many_uniform_arms():
    table = pmb.ThompsonSampling(pmb.models.bernoulli(20_000)).summary()
    assert table["expected_loss"].to_numpy() == pytest.approx(20_000 / 20_001 - 0.5, abs=1e-7)


def test_a_discount_that_leaves_one_arm_next_to_nothing_does_not_tie_the_race():
    agent = pmb.ThompsonSampling(pmb.models.poisson(["a", "b"]), discount=0.5, seed=1)
    agent.update(["a", "b"], [1, 1], elapsed=0)
    agent.update("a", 1, elapsed=660)
    assert agent.probabilities()["b"] == pytest.approx(1)


@pytest.mark.parametrize("build", [pmb.models.probit, pmb.models.hierarchical])
def test_a_sparse_design_is_the_same_model_and_is_saved(build, monkeypatch, tmp_path):
    arms = pmb.factorial(a=150, b=2).assign(x=np.linspace(1, 4, 300))
    agent = pmb.ThompsonSampling(build(arms), seed=1)
    monkeypatch.setattr(stored_design, "_FEW_COLUMNS", 1000)
    monkeypatch.setattr("pmbandit.models.predictor._FEW_COLUMNS", 1000)
    ours, dense = agent.read_model.latent, pmb.ThompsonSampling(build(arms)).read_model.latent
    assert abs(ours.design - dense.design).max() < 1e-12
    assert (ours.group == dense.group).all()
    agent.save(tmp_path / "agent.nc")
    assert abs(pmb.load(tmp_path / "agent.nc").read_model.latent.design - ours.design).max() == 0


def many():
    return pmb.ThompsonSampling(pmb.models.bernoulli(5000))


def table_of(rows):
    return pd.DataFrame(index=range(rows))


@pytest.mark.parametrize(
    "call",
    [
        lambda: pmb.factorial(a=1000, b=1000, c=1000),
        lambda: pmb.factorial(a=10**9),
        lambda: pmb.UCB(range(10**10)),
        lambda: pmb.design_matrix(20_000),
        lambda: pmb.models.hierarchical(pmb.factorial(a=100, b=100), "a * b"),
        lambda: pmb.models.probit(pmb.factorial(a=3000).assign(x=np.arange(3000))),
        lambda: pmb.models.logit(2000, context=pd.DataFrame({"city": [*map(str, range(600))] * 5})),
        lambda: pmb.UCB(3).select(10**10),
        lambda: pmb.ThompsonSampling(pmb.models.probit(11_000), "ep"),
        lambda: pmb.ThompsonSampling(pmb.models.probit(21_000), "smc").select(),
        lambda: many().select(10**7),
        lambda: many().posterior(10**5),
        lambda: many().probabilities(context=table_of(10**5)),
        lambda: many().select(2, context=table_of(10**5), distinct=True),
    ],
)
def test_what_cannot_fit_is_refused(call):
    with pytest.raises(ValueError, match=r"past the limit of [\d,]+: \w+"):
        call()
