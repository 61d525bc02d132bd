"""From the totals of a file to an agent that has seen them."""

import math
from typing import TYPE_CHECKING

import click
import pandas as pd

import pmbandit as pmb
from pmbandit.arms import join_levels
from pmbandit.cli.options import MAX_ARMS, Request
from pmbandit.cli.reading import Results
from pmbandit.cli.text import name_key

if TYPE_CHECKING:
    from pmbandit.agents.bayesian import BayesianAgent

_MANY_ARMS = 1_000
_NUMBERS_IN_SAMPLE = 4_000_000  # particles times arms


def combinations(levels: pd.DataFrame) -> int:
    """The number of arms, tried or not."""
    return math.prod(len(column.cat.categories) for _, column in levels.items())


def list_arms(results: Results, untried: bool = False) -> pd.DataFrame:
    """The arms by label, in an order that no order of rows or columns changes."""
    arms = results.levels.drop_duplicates()
    if untried:
        if (count := combinations(arms)) > MAX_ARMS:
            raise ValueError(
                f"the factors have {count:,} combinations, past the limit of {MAX_ARMS:,} arms; "
                "name fewer with --factors, or leave out --untried"
            )
        every = [pd.CategoricalIndex(c.cat.categories, dtype=c.dtype) for _, c in arms.items()]
        arms = pd.MultiIndex.from_product(every, names=list(arms)).to_frame(index=False)
    arms = arms.sort_values(sorted(arms.columns, key=name_key))
    # Tables and plots show these labels, so levels are escaped only if they would collide.
    plain = pd.Index([" | ".join(row) for row in arms.itertuples(index=False)], name="arm")
    return arms.set_axis(plain if plain.is_unique else join_levels(arms))


def informed_agent(
    request: Request, results: Results, arms: pd.DataFrame, floor: float = 0.0
) -> "BayesianAgent":
    """Thompson sampling on the model asked for. PyMC loads here."""
    if len(arms) > _MANY_ARMS and request.model in ("hierarchical", "probit", "logit"):
        wait = f"Fitting {len(arms):,} arms can take minutes; --model bernoulli takes seconds."
        click.echo(wait, err=True)
    table = arms[sorted(arms.columns, key=name_key)]
    model = getattr(pmb.models, request.model)(table, *(request.prior or ()))
    # A posterior that is fitted only once can afford more particles than a live agent keeps.
    backend = pmb.backends.Auto(min(max(_NUMBERS_IN_SAMPLE // len(arms), 2_000), 40_000))
    agent = pmb.ThompsonSampling(model, backend, seed=request.seed, floor=floor)
    totals = results.totals
    labels = arms.index[join_levels(arms).get_indexer(join_levels(results.levels))]
    agent.update(
        labels,
        totals["total"],
        trials=totals["trials"],
        squares=totals.get("squares"),
    )
    return agent
