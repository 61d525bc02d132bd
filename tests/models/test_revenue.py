"""The ready-made model of revenue per visitor."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pmbandit as pmb

ARMS = ["old", "new"]
FIGURES = ["mean", "lower", "upper"]


@pytest.fixture(scope="module")
def blank():
    return pmb.ThompsonSampling(pmb.models.revenue(ARMS), seed=1)


def visits(amounts, visitors):
    arms = np.repeat(ARMS, visitors)
    return arms, np.concatenate(
        [np.pad(1.0 * np.array(x), (0, visitors - len(x))) for x in amounts]
    )


def fitted(blank, amounts, visitors, seed=1):
    agent = blank.copy(seed)
    agent.update(*visits(amounts, visitors))
    return agent


def by_sql(arms, amounts):
    log = pd.DataFrame({"total": amounts, "buyers": amounts > 0, "raw": amounts**2, "trials": 1})
    sums = log.groupby(arms).sum()
    return sums.assign(squares=sums.raw - sums.total**2 / sums.trials)


def assert_alike(table, other, unit=1):
    """Half of 2,000 particles are effective, so a 2.5% quantile has an error of 0.09 sd."""
    gaps = (table[FIGURES] - other[FIGURES] / unit).div(table["sd"], axis=0).abs()
    assert (gaps.max() < [0.2, 0.5, 0.9]).all()
    np.testing.assert_allclose(table["prob_best"], other["prob_best"], atol=0.07)


def test_many_sales_give_the_sample_mean_and_its_standard_error(blank):
    rng = np.random.default_rng(0)
    amounts = [rng.lognormal(3, 1, 2000), rng.gamma(0.5, 70, 2100)]
    table, rewards = fitted(blank, amounts, 10**5).summary(), visits(amounts, 10**5)[1]
    rewards = rewards.reshape(2, -1)
    errors = stats.sem(rewards, axis=1)
    np.testing.assert_allclose((table["mean"] - rewards.mean(axis=1)) / errors, 0, atol=0.15)
    np.testing.assert_allclose(table["sd"], errors, rtol=0.08)


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_the_currency_changes_nothing(blank, unit):
    amounts = [np.array([12, 30, 95.0]), np.array([20, 22, 8, 41, 60, 15.0])]
    table = fitted(blank, amounts, 200).summary()
    assert_alike(table, fitted(blank, [unit * x for x in amounts], 200, seed=2).summary(), unit)


def test_arms_are_even_until_something_is_sold(blank):
    for agent in (blank.copy(1), fitted(blank, [[], []], 500)):
        assert agent.prob_best()["new"] == pytest.approx(0.5, abs=0.05)


def test_one_sale_sets_the_scale_and_decides_little(blank):
    table = fitted(blank, [[], [49.0]], 100).summary()
    assert 0.55 < table["prob_best"]["new"] < 0.85
    assert (table["lower"] > 1e-3).all()
    assert (table["upper"] < 5).all()
    assert table["lower"]["new"] < 0.49 < table["upper"]["new"]


def test_an_arm_that_never_sells_is_given_up(blank):
    agent = fitted(blank, [[], np.linspace(5, 80, 40)], 2000)
    assert agent.prob_best()["new"] > 0.99


@pytest.mark.parametrize("prices", [(9.99, 9.99), pytest.param((5, 500), marks=pytest.mark.slow)])
def test_a_single_price_leaves_only_the_chance_uncertain(blank, prices):
    buyers = np.array([400, 420])
    table = fitted(blank, [[x] * n for x, n in zip(prices, buyers, strict=True)], 10_000).summary()
    exact = stats.beta(buyers, 10_000 - buyers, scale=prices)
    np.testing.assert_allclose((table["mean"] - exact.mean()) / exact.std(), 0, atol=0.15)
    np.testing.assert_allclose(table["sd"], exact.std(), rtol=0.08)


@pytest.mark.parametrize("amounts", [[[1, 1, 1, 1, 6], [3, 500, 2, 2]], [[7.1] * 3, []]])
def test_totals_have_the_likelihood_of_their_rewards(blank, amounts):
    single, summed = fitted(blank, amounts, 50), blank.copy(1)
    sums = by_sql(*visits(amounts, 50))
    summed.update(sums.index, sums.total, **sums[["trials", "buyers", "squares"]])
    np.testing.assert_allclose(summed.statistics[:3], single.statistics[:3])
    model = pmb.models.ReadModel(pmb.models.revenue(ARMS))

    def log_likelihood(agent):
        pulls, *_, (arms, inputs, rewards, *_) = agent.row_statistics
        return pulls @ model.row_functions.log_density(model.prior.probes, arms, inputs, rewards)

    np.testing.assert_allclose(log_likelihood(summed), log_likelihood(single), rtol=1e-9)


@pytest.mark.parametrize(
    ("total", "given", "message"),
    [
        (-5, {}, "refund"),
        (-5, {"trials": 10, "buyers": 1}, "refund"),
        (90, {"trials": 10}, "pass buyers="),
        (90, {"trials": 10, "buyers": 3}, "pass squares= with SUM"),
        (90, {"buyers": 3}, "needs trials="),
        (90, {"trials": 10, "buyers": 11, "squares": 1}, "from 0 to its trials"),
        (90, {"trials": 10, "buyers": np.nan, "squares": 1}, "whole number"),
        (90, {"trials": 10, "buyers": 0}, "must be 0"),
        (90, {"trials": 10, "buyers": 3, "squares": 200}, "cannot have these squares"),
        (90, {"trials": 10, "buyers": 3, "squares": np.nan}, "cannot have these squares"),
    ],
)
def test_bad_feedback_names_its_fix_and_changes_nothing(blank, total, given, message):
    agent = blank.copy(1)
    with pytest.raises(ValueError, match=message):
        agent.update("old", total, **given)
    assert not agent.statistics.pulls.any()


def test_totals_need_no_more_than_they_hide(blank):
    agent = blank.copy(1)
    agent.update("old", 0, trials=100)
    agent.update("new", 30, trials=100, buyers=1)
    assert agent.statistics.total.tolist() == [0, 30]
    with pytest.raises(ValueError, match=r"models\.revenue"):
        pmb.ThompsonSampling(pmb.models.normal(ARMS)).update("old", 3, trials=2, buyers=1)


def test_the_rows_do_not_grow_with_the_data(blank):
    agent, rng = blank.copy(1), np.random.default_rng(0)
    for _ in range(10):
        agent.update(*visits(rng.lognormal(3, 1, (2, 100)), 1000))
        agent.select()
        assert len(agent.row_statistics.pulls) <= 16
