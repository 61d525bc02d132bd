"""The made-up shop that the sweep runs on. No sampler was tuned to it."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

import pmbandit as pmb

DAYS, START = 14, pd.Timestamp("2027-03-01", tz="UTC")


class Size(NamedTuple):
    """The arms cross two factors."""

    levels: tuple[int, int]
    visitors: int

    @property
    def table(self):
        """The arms with their factors."""
        layouts, offers = self.levels
        return pmb.factorial(
            layout=[f"l{x}" for x in range(layouts)], offer=[f"o{x}" for x in range(offers)]
        )

    @property
    def labels(self):
        """The same arms without factors."""
        return [f"v{x}" for x in range(self.levels[0] * self.levels[1])]


SIZES = {"4 arms, 3,000 pulls": Size((2, 2), 3000), "40 arms, 30,000 pulls": Size((5, 8), 30_000)}


def visits(size):
    """A log in order of time, on uneven shares, with a column for each kind of reward."""
    rng, n, arms = np.random.default_rng([19, size.visitors]), size.visitors, len(size.labels)
    shares = rng.dirichlet(np.full(arms, 3))
    at, period = rng.choice(arms, n, p=shares), np.sort(rng.integers(DAYS, size=n))
    age, device = rng.normal(size=n), rng.choice(3, n, p=[0.6, 0.3, 0.1])
    lift = rng.normal(0, 0.15, (arms, 3))[at, device] + rng.normal(0, 0.1, arms)[at] * age
    lift += rng.normal(0, 0.05, DAYS).cumsum()[period]
    bought, days = rng.random(n) < special.expit(lift - 2.5), rng.exponential(20 * np.exp(lift))
    exposure = rng.uniform(0.5, 3, n)
    columns = {
        "at": at,
        "arm": np.array(size.labels)[at],
        "propensity": shares[at],
        "period": period,
        "date": (START + pd.to_timedelta(period, "D")).strftime("%Y-%m-%d"),
        "age": age,
        "device": np.array(["phone", "desktop", "tablet"])[device],
        "bought": bought.astype(int),
        "amount": bought * rng.lognormal(3.5 + lift, 0.9).round(2),
        "seconds": rng.poisson(60 * np.exp(lift) * rng.gamma(0.8, 1.25, n)),
        "stars": 1 + np.digitize(2 * lift + rng.logistic(size=n), [-2.5, -1.5, -0.5, 0.8]),
        "score": lift + rng.normal(size=n),
        "exposure": exposure,
        "faults": rng.poisson(exposure * np.exp(lift)),
        "days": np.minimum(days, 30),
        "censored": days > 30,
        "harm": (rng.random(n) < 0.1 + 0.3 * at / arms).astype(int),
    }
    return pd.DataFrame(columns).join(size.table.reset_index(drop=True), on="at")
