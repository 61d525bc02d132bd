"""The test that ``pmbandit plan`` is asked about: its checks and its defaults."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import click

MOST_ARMS, _MOST_VISITORS = 50, 10**9
_MOST_UPDATES = 200  # of the split in one test, and fewer from five arms on


@dataclass(frozen=True)
class PlannedTest:
    """The test to plan. Its split is updated every ``step`` days, and looked at every ``every``."""

    rate: float
    lift: float
    arms: int
    daily: int
    wrong: float
    days: int
    every: int
    step: int

    @classmethod
    def checked(
        cls, rate: float, lift: float, arms: int, daily: int, wrong: float, **times: int | None
    ) -> "PlannedTest":
        """The test that the options describe, with defaults for ``days`` and ``every``."""
        if not 0 < rate < 1:
            raise click.UsageError(f"--rate must lie between 0 and 100%, as in 4%, not {rate:g}")
        if lift == 0 or not 0 < rate * (1 + lift) < 1:
            raise click.UsageError(
                f"--lift is relative, as in 10%, and must give another rate between 0 and 100%, "
                f"not {100 * rate * (1 + lift):g}%"
            )
        if not 0 < wrong <= 0.5:
            raise click.UsageError(
                f"--false-winner must lie above 0 and at most 50%, not {wrong:g}"
            )
        days = times["days"] or _usual_days(rate, lift, arms, daily, wrong)
        if days * daily > _MOST_VISITORS:
            raise click.UsageError(
                f"{days:,} days of {daily:,} visitors are more than the {_MOST_VISITORS:,} that "
                "can be simulated: give a larger --lift or fewer --days"
            )
        step = math.ceil(days / min(_MOST_UPDATES, 4 * _MOST_UPDATES // arms))
        every = min(times["every"] or (7 if days >= 28 else 1), days)
        if step > 1:  # Looks fall on updates, in whole weeks unless they were asked for otherwise.
            step = next(
                (n for n in range(step, every) if every % n == 0), -(-step // every) * every
            )
        return cls(rate, lift, arms, daily, wrong, -(-days // step) * step, max(every, step), step)


def _usual_days(rate: float, lift: float, arms: int, daily: int, wrong: float) -> int:
    """About the time in which an even split with one look has a power of 90%, in whole weeks."""
    other = rate * (1 + lift)
    z = NormalDist().inv_cdf(1 - wrong / 2) + NormalDist().inv_cdf(0.9)
    each = (rate * (1 - rate) + other * (1 - other)) * (z / (other - rate)) ** 2
    days = math.ceil(each * arms / daily)
    return days if days < 7 else 7 * math.ceil(days / 7)
