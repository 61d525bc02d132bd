"""Agents on a hand-written hurdle, against closed forms and PyMC's own sampler."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pmbandit as pmb

RNG = np.random.default_rng(0)
ARMS = RNG.integers(2, size=6000)
AMOUNTS = (RNG.random(6000) < 0.04 + 0.01 * ARMS) * RNG.lognormal(3, 1, 6000)


def hurdle(arms=None, sigma=1.0, observed=None):
    with pm.Model(coords={"arm": range(2)}) as model:
        given = [pm.Beta("psi", 1, 1, dims="arm"), pm.Normal("mu", 3, 2, dims="arm")]
        if arms is not None:
            arm_idx = pm.Data("arm_idx", arms, dims="pull")
            given = [x[arm_idx] for x in given]
        given += [sigma or pm.HalfNormal("sigma", 2)]
        dim = "arm" if arms is None else "pull"
        pm.HurdleLogNormal("reward", *given, dims=dim, observed=observed, default_transform=None)
    return model


def taught(model, rewards=lambda x: x):
    agent = pmb.ThompsonSampling(model, seed=1)
    for part in np.arange(6000).reshape(12, -1):
        agent.update(ARMS[part], rewards(AMOUNTS[part]))
        agent.select()
    return agent


def closed_form():
    """Each arm's posterior mean and sd of its mean reward, and the log evidence."""
    figures, evidence = [], 0.0
    for arm in range(2):
        own = AMOUNTS[arm == ARMS]
        logs = np.log(own[own > 0])
        n, k = len(own), len(logs)
        chance, variance = stats.beta(1 + k, 1 + n - k), 1 / (k + 0.25)
        amount = stats.lognorm(variance**0.5, scale=np.exp((logs.sum() + 0.75) * variance + 0.5))
        mean, square = (chance.moment(order) * amount.moment(order) for order in (1, 2))
        figures.append([mean, np.sqrt(square - mean**2)])
        evidence += special.betaln(1 + k, 1 + n - k) - logs.sum()
        evidence += stats.multivariate_normal(np.full(k, 3), np.eye(k) + 4).logpdf(logs)
    return *np.transpose(figures), evidence


def assert_closed_form(agent):
    """Within four standard errors at 1,000 effective particles."""
    (mean, sd, evidence), summary = closed_form(), agent.summary()
    assert (np.abs(summary["mean"] - mean) < 4 * sd / 1000**0.5).all()
    np.testing.assert_allclose(summary["sd"], sd, rtol=4 / 2000**0.5)
    assert agent.log_evidence() == pytest.approx(evidence, abs=0.3)


@pytest.fixture(scope="module")
def on_rows():
    return taught(hurdle([0]))


def test_a_hurdle_on_rows_has_the_exact_posterior_and_evidence_from_a_few_rows(on_rows):
    assert_closed_form(on_rows)
    assert len(on_rows.row_statistics.pulls) <= 2 * 2 * 4


def test_stand_ins_are_never_shown_as_rewards(on_rows):
    with pytest.warns(UserWarning, match="keep_rewards=True"):
        tree = on_rows.posterior(100, 1, predictive=True, log_densities=True)
    totals = np.bincount(ARMS, AMOUNTS)
    np.testing.assert_allclose(tree.observed_data["reward"], totals)
    assert tree.constant_data["reward_pulls"].values.sum() == 6000
    psi, mu = (tree.posterior[name].values[0, 0, ARMS] for name in ("psi", "mu"))
    sale = np.log(psi) + stats.lognorm(1, scale=np.exp(mu)).logpdf(AMOUNTS)
    each = np.where(AMOUNTS > 0, sale, np.log1p(-psi))
    np.testing.assert_allclose(tree.log_likelihood["reward"][0, 0], np.bincount(ARMS, each))
    # A total of about 130 log-normal sales varies by 14%, and its parameters add about 12%.
    ratios = tree.posterior_predictive["reward"].values[0] / totals
    assert ((ratios.std(axis=0) > 0.12) & (ratios.std(axis=0) < 0.3)).all()
    assert not on_rows.model.observed_RVs


@pytest.mark.slow
def test_the_short_form_has_the_same_posterior_and_is_read_by_pull():
    agent = taught(hurdle())
    assert_closed_form(agent)
    assert len(agent.row_statistics.rewards) <= 2 * 4
    tree = agent.posterior(50, 1, log_densities=True)
    np.testing.assert_array_equal(tree.observed_data["reward"], AMOUNTS)
    assert tree.log_likelihood["reward"].shape == (1, 50, 6000)


@pytest.mark.slow
def test_a_sale_and_its_amount_as_two_outcomes_have_the_same_posterior():
    with pm.Model(coords={"arm": range(2)}) as model:
        arm_idx = pm.Data("arm_idx", [0], dims="pull")
        psi, mu = pm.Beta("psi", 1, 1, dims="arm"), pm.Normal("mu", 3, 2, dims="arm")
        pm.Bernoulli("sale", psi[arm_idx], dims="pull")
        pm.LogNormal("amount", mu[arm_idx], 1, dims="pull")
        pm.Deterministic("mean_reward", psi * pm.math.exp(mu + 0.5), dims="arm")
    agent = taught(
        model, lambda x: pd.DataFrame({"sale": x > 0, "amount": np.where(x > 0, x, np.nan)})
    )
    assert_closed_form(agent)


@pytest.mark.slow
def test_a_learned_sigma_agrees_with_pymc_on_a_row_per_visitor():
    options = {"chains": 2, "cores": 1, "progressbar": False, "random_seed": 1}
    theirs = pm.sample(model=hurdle(ARMS, None, AMOUNTS), **options).posterior
    ours = taught(hurdle([0], None)).posterior(2000, 1).posterior
    for name in ("psi", "mu", "sigma"):
        sd, size = theirs[name].std(("chain", "draw")), az.ess(theirs, var_names=name)[name]
        error = np.sqrt(1 / size + 1 / 1000)
        gap = ours[name].mean(("chain", "draw")) - theirs[name].mean(("chain", "draw"))
        assert (np.abs(gap) < 4 * sd * error).all()
        assert (np.abs(ours[name].std(("chain", "draw")) / sd - 1) < 4 * error).all()


@pytest.mark.slow
def test_equal_arms_are_covered_and_seldom_told_apart():
    """Each bound lies two standard errors or more from 95% of 400, and from 2% of 200."""
    blank, rng = (
        pmb.ThompsonSampling(hurdle([0], None), pmb.backends.SMC(1000)),
        np.random.default_rng(1),
    )
    arms, truth, covered, winners = np.arange(10_000) % 2, 0.02 * np.exp(3.5), 0, 0
    for seed in range(200):
        agent = blank.copy(seed)
        agent.update(arms, (rng.random(10_000) < 0.02) * rng.lognormal(3, 1, 10_000))
        summary = agent.summary()
        covered += ((summary["lower"] < truth) & (truth < summary["upper"])).sum()
        winners += summary["prob_best"].max() > 0.99
    assert covered >= 0.92 * 400
    assert winners <= 0.04 * 200
