"""The designs that ``pmbandit plan`` compares, and what it says of them."""

import math
import textwrap
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

import pmbandit as pmb
from pmbandit.cli.planned import PlannedTest
from pmbandit.stopping import ProbBest

ONE_LOOK, EVEN, BANDITS = "even split, one look", "even split", ("Thompson", "top-two")
_MERITS = {  # The sign of what is better, and the words for it.
    "power": (1, "finds the winner more often"),
    "mean_days": (-1, "ends sooner"),
    "lost": (-1, "loses less during the test"),
    "bias": (-1, "overstates the winner less"),
}


def _rule(test: PlannedTest, design: str, threshold: float) -> ProbBest:
    """The looks are counted back from the last day, so that its data are used too."""
    every = test.days if design == ONE_LOOK else test.every
    return ProbBest(threshold, after=test.days % every * test.daily, every=every * test.daily)


def _figures(test: PlannedTest, result: xr.Dataset, suffix: str = "") -> pd.DataFrame:
    """The table's figures in their units, or with the suffix ``_se`` their standard errors."""
    found = pmb.operating_characteristics(result)
    sources = {
        "power": ("correct", 1),
        "wrong_arm": ("wrong", 1),
        "mean_days": ("mean_pulls", test.daily),
        "lost": ("regret", 1),
        "bias": ("bias", test.rate * test.lift),
    }
    return pd.DataFrame({k: found[source + suffix] / unit for k, (source, unit) in sources.items()})


def compare(test: PlannedTest, runs: int, seed: int) -> tuple[xr.Dataset, pd.DataFrame]:
    """The runs with one better arm, and a row of figures for each design."""
    model, rates = pmb.models.bernoulli(test.arms), np.full(test.arms, test.rate)
    policies = pmb.EvenSplit, pmb.EvenSplit, pmb.ThompsonSampling, pmb.TopTwo
    agents = {
        name: policy(model, goal="max" if test.lift > 0 else "min")
        for name, policy in zip((ONE_LOOK, EVEN, *BANDITS), policies, strict=True)
    }
    rounds, batch = test.days // test.step, test.daily * test.step
    equal, better = (
        pmb.Environment(rates),
        pmb.Environment([*rates[1:], test.rate * (1 + test.lift)]),
    )
    calibrate = partial(pmb.calibrate_stop, wrong=test.wrong, runs=runs, batch=batch, seed=2 * seed)
    found = {k: calibrate(x, equal, rounds, _rule(test, k, 0.5)) for k, x in agents.items()}
    table = pd.DataFrame(
        [(x.threshold, x.threshold_se, x.wrong, x.wrong_se) for x in found.values()],
        pd.Index(list(found), name="design"),
        ["threshold", "threshold_se", "false_winner", "false_winner_se"],
    )

    def play(thresholds: "pd.Series[float]", runs: int) -> xr.Dataset:
        stop = {name: _rule(test, name, thresholds[name]) for name in agents}
        return pmb.simulate(agents, better, rounds, runs, batch, rounds, 2 * seed + 1, stop=stop)

    result, some = play(table["threshold"], runs), runs // 3
    # The thresholds are estimates too. The same runs under others show how much that matters.
    nudged = play((table["threshold"] - 2 * table["threshold_se"]).clip(lower=0.01), some)
    moved = (_figures(test, nudged) - _figures(test, result.isel(run=slice(some)))) / 2
    errors = (_figures(test, result, "_se") ** 2 + moved.fillna(0) ** 2) ** 0.5
    for name, values in _figures(test, result).items():
        table[name], table[f"{name}_se"] = values, errors[name]
    return result, table


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    """The figures for a terminal, with the standard errors of those that designs differ in."""

    def both(name: str, scale: float = 1, unit: str = "") -> list[str]:
        pairs = zip(table[name] * scale, table[f"{name}_se"] * scale, strict=True)
        return ["" if math.isnan(se) else f"{x:,.1f}{unit} ±{se:,.1f}" for x, se in pairs]

    digits = max(4, 2 - math.floor(math.log10(1 - table["threshold"].max())))
    columns = {
        "threshold": [f"{x:.{digits}f}" for x in table["threshold"]],
        "power": both("power", 100, "%"),
        "wrong arm": [f"{x:.1%}" for x in table["wrong_arm"]],
        "mean days": both("mean_days"),
        "lost": both("lost"),
        "bias": both("bias", 100, "%"),
    }
    return pd.DataFrame(columns, table.index)


def title(test: PlannedTest) -> str:
    """The test in one line."""
    return (
        f"{100 * test.rate:g}% against {100 * test.rate * (1 + test.lift):g}%, {test.arms} arms, "
        f"{test.daily:,} visitors a day, {100 * test.wrong:g}% false winners"
    )


def _advantages(table: pd.DataFrame, ours: str, theirs: str) -> str:
    """What one design does better than another by more than two standard errors."""
    one, other, found = table.loc[ours].to_dict(), table.loc[theirs].to_dict(), []
    for name, (sign, words) in _MERITS.items():
        error = math.hypot(one[f"{name}_se"], other[f"{name}_se"])
        if sign * (one[name] - other[name]) > 2 * error:
            found.append(words)
    return " and ".join([", ".join(found[:-1]), found[-1]] if len(found) > 1 else found)


def _days(n: int) -> str:
    return "day" if n == 1 else f"{n:,} days"


def remarks(test: PlannedTest, table: pd.DataFrame) -> list[str]:
    """How to read the table, and where each design wins."""
    said = [
        f"A test lasts at most {test.days:,} day{'s' * (test.days > 1)}. The split is updated "
        f"every {_days(test.step)}. Every {_days(test.every)}, the test stops if an arm's "
        "probability of being best is above the threshold. Among equal arms, each design then "
        f"names a false winner in up to {100 * test.wrong:g}% of tests (standard error "
        f"{100 * table['false_winner_se'].max():.2g}%).",
        f"With one arm at {100 * test.rate * (1 + test.lift):g}%, power is the chance of naming "
        f"it. Lost counts the {'conversions forgone' if test.lift > 0 else 'extra failures'} on "
        "worse arms until the test ends. Bias is by how much the winner's rate is overstated, as "
        "a share of the true gain. ± is one standard error.",
    ]
    for bandit in BANDITS:
        pairs = (EVEN, bandit), (bandit, EVEN), (ONE_LOOK, bandit)
        even, its, once = (_advantages(table, *pair) or "wins on no figure" for pair in pairs)
        said.append(
            f"Against {bandit} sampling, the even split {even}. {bandit.capitalize()} sampling "
            f"{its}. With only one look, on the last day, the even split {once}."
        )
    if table["power"].max() < 0.8:
        said.append("No design reaches a power of 80%: allow more --days, or test fewer --arms.")
    said.append(
        "These figures assume steady rates. If rates drift, the even split stays fair as it is, "
        "and a bandit needs periods in its model."
    )
    return [line for text in said for line in [*textwrap.wrap(text, 88), ""]]
