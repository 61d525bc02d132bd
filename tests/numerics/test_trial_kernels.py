import numpy as np
import pytest
from scipy import integrate, special, stats

from pmbandit.numerics import allocation, beta_race, race, tally
from pmbandit.numerics.random import new_streams


def test_the_race_agrees_with_the_general_integral_on_all_scales():
    rng = np.random.default_rng(1)
    for _ in range(150):
        size, sign, prior = rng.choice([1, 2, 4, 30]), rng.choice([-1.0, 1]), rng.choice([0.5, 1])
        pulls = np.floor(10 ** (rng.uniform(0, 7) - rng.uniform(0, 2, size)))
        wins, mask = (
            rng.binomial(pulls.astype(int), 10 ** rng.uniform(-3, 0)),
            rng.random(size) < 0.8,
        )
        mask[0], posts = True, np.array([wins + prior, pulls - wins + prior, 0 * pulls])
        ours = beta_race.prob_best(posts[:2], mask, sign, beta_race.COARSE)[0]
        # The general integral is right to about 2e-5.
        np.testing.assert_allclose(
            ours, race.race(tally.BERNOULLI, posts, mask, sign)[0], atol=5e-5
        )
        np.testing.assert_allclose(
            ours, beta_race.prob_best(posts[:2], mask, sign, 0.3)[0], atol=1e-6
        )


def test_the_coarse_race_stays_right_with_many_arms():
    rng = np.random.default_rng(0)
    trials = rng.integers(20, 40, 1000)
    successes, mask = rng.binomial(trials, 0.1), np.ones(1000, bool)
    posts = np.array([successes + 1.0, trials - successes + 1, np.zeros(1000)])
    ours = beta_race.prob_best(posts[:2], mask, 1.0, beta_race.COARSE)[0]
    np.testing.assert_allclose(ours, race.race(tally.BERNOULLI, posts, mask, 1.0)[0], atol=1e-6)


def test_the_fine_race_gets_the_digits_of_a_tiny_chance():
    shapes, both = np.array([[300.0, 170], [700, 830]]), np.ones(2, bool)
    inner = lambda x: stats.beta.pdf(x, 170, 830) * special.betainc(300, 700, x)  # noqa: E731
    exact = integrate.fixed_quad(inner, 0.1, 0.4, n=300)[0]
    assert exact < 1e-11
    assert beta_race.prob_best(shapes, both, 1.0, beta_race.FINE)[0][1] == pytest.approx(
        exact, 0.01, 0
    )


@pytest.mark.parametrize(("n", "p"), [(1, 0.3), (40, 0.45), (60, 0.9), (2000, 0.04), (10**8, 0.7)])
def test_binomial_draws(n, p):
    stream, exact = new_streams(np.random.default_rng(1)), stats.binom(n, p)
    draws = np.array([allocation.binomial(stream, n, p) for _ in range(40_000)])
    cuts = exact.ppf(np.linspace(0.002, 0.998, 40))
    assert abs((draws[:, None] <= cuts).mean(axis=0) - exact.cdf(cuts)).max() < 4 * 0.5 / 200
    assert (allocation.binomial(stream, n, 0.0), allocation.binomial(stream, n, 1.0)) == (0, n)


def test_a_deal_is_even_and_gives_every_place_each_arm_alike():
    stream, mask = new_streams(np.random.default_rng(1)), np.array([True, False, True, True])
    deals = np.empty((6000, 5), np.int64)
    for deal in deals:
        allocation.deal(stream, mask, deal)
    assert {tuple(sorted(np.bincount(deal, minlength=4))) for deal in deals} == {(0, 1, 2, 2)}
    shares = (deals[..., None] == [0, 2, 3]).mean(axis=0)
    assert abs(shares - 1 / 3).max() < 4 * (2 / 9 / 6000) ** 0.5
