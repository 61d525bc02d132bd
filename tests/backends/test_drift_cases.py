"""Six weeks of four arms and 2,000 visitors a day, at a base rate of 4% that may move."""

import numpy as np
import pandas as pd
import pytest

import pmbandit as pmb

pytestmark = pytest.mark.slow

DAYS, VISITORS, RUNS = 42, 2000, 100
EQUAL, ONE_BETTER = np.ones(4), np.array([1, 1, 1, 1.1])
FLAT, RISING = np.full((DAYS, 1), 0.04), np.linspace(0.03, 0.05, DAYS)[:, None]


def thompson(periods=DAYS):
    """A small sample spares time. The last day's verdict comes from the default one."""
    model = pmb.models.hierarchical(4, periods=periods)
    return pmb.ThompsonSampling(model, pmb.backends.Auto(400), floor=0.02, seed=0)


def verdict(agent):
    return agent.with_backend("auto").prob_best().to_numpy()


def last_prob_best(rates, seed):
    """Each run's final P(best). ``rates`` is a function of the day and a generator."""
    found = []

    def note(agent):
        if agent.statistics.pulls.sum() == DAYS * VISITORS:
            found.append(verdict(agent))

    bed = pmb.Environment(np.zeros(4), drift=rates)
    pmb.simulate({"a": thompson()}, bed, DAYS, RUNS, VISITORS, seed=seed, progress=False, stop=note)
    return np.array(found)


def check(case, figure, limit):
    print(f"{case}: {figure:.3f}, at most {limit}")
    assert figure <= limit


def test_a_rising_rate_names_no_winner_among_equal_arms():
    found = last_prob_best(lambda day: RISING[day] * EQUAL, 2)
    check("T2", (found.max(axis=1) >= 0.95).mean(), 0.05)


def test_a_rising_rate_does_not_hide_the_better_arm():
    found = last_prob_best(lambda day: RISING[day] * ONE_BETTER, 3)
    check("T3", (found.argmax(axis=1) != 3).mean(), 0.10)


def test_periods_cost_little_regret_where_nothing_moves():
    agents, bed = (
        {"with": thompson(), "without": thompson(None)},
        pmb.Environment(0.04 * ONE_BETTER),
    )
    result = pmb.simulate(agents, bed, DAYS, RUNS, VISITORS, seed=4, progress=False)
    ours, plain = result["regret"].isel(round=-1).to_numpy()
    ratio = ours.mean() / plain.mean()
    error = (ours - ratio * plain).std() / plain.mean() / np.sqrt(RUNS)
    check(f"T4 ({ours.mean():.0f} against {plain.mean():.0f}, error {error:.3f})", ratio, 1.1)


def test_late_conversions_do_not_hide_a_better_arm_that_joins_later():
    start, rng, leaders = thompson(), np.random.default_rng(5), []
    cells = pd.DataFrame({"period": np.arange(DAYS).repeat(4), "arm": np.tile(range(4), DAYS)})
    for _ in range(RUNS):
        visits, waiting, booked = np.zeros((3, DAYS, 4), int)
        agent = start.copy(rng.integers(2**32))
        for day in range(DAYS):
            shares = agent.probabilities(available=range(3 if day < 10 else 4))
            visits[day] = rng.multinomial(VISITORS, shares / shares.sum())
            waiting[day] = rng.binomial(visits[day], 0.04 * ONE_BETTER)
            arrived = rng.binomial(waiting, 1 / 6)  # This is a mean delay of 5 days.
            waiting, booked = waiting - arrived, booked + arrived
            agent = start.copy(rng.integers(2**32))
            agent.update(cells["arm"], booked.ravel(), trials=visits.ravel(), context=cells)
        leaders.append(verdict(agent).argmax())
    check("T5", np.mean(np.array(leaders) != 3), 0.12)


def test_daily_noise_names_no_winner_among_equal_arms():
    found = last_prob_best(lambda day, rng: 0.04 * rng.lognormal(-0.02, 0.2, 4), 6)
    check("T6", (found.max(axis=1) >= 0.99).mean(), 0.05)
