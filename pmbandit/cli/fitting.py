"""From the totals of a file to an agent that has seen them."""

import math
from typing import TYPE_CHECKING, Any

import click
import numpy as np
import pandas as pd

import pmbandit as pmb
from pmbandit.arms import join_levels
from pmbandit.cli.reading import Results
from pmbandit.cli.request import BINARY_MODELS, CONTEXT_MODELS, MAX_ARMS, Request
from pmbandit.cli.rewards import pooled
from pmbandit.cli.text import listed, name_key, quoted, tidy
from pmbandit.progress import announced, paused

if TYPE_CHECKING:
    from pmbandit.agents.bayesian import BayesianAgent

_MANY_ARMS = 1_000
_NUMBERS_IN_SAMPLE = 4_000_000  # particles times arms
_REWARDS_PER_UPDATE = 1_000_000
_RESERVED = "arm", "arm_idx", "period", "period_idx", "pull", "reward", "coef", "theta"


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


def find_label(text: str, labels: "pd.Index[str]", option: str) -> str:
    """The arm that a user means. Its levels may stand between bars or commas, in any case."""
    if tidy(text) in labels:
        return tidy(text)

    def key(label: str) -> list[str]:
        return [part.strip() for part in tidy(label).casefold().replace(",", "|").split("|")]

    if len(found := [label for label in labels if key(label) == key(text)]) != 1:
        raise click.UsageError(f"{option} names {quoted(text)}, but the arms are {listed(labels)}")
    return found[0]


def played(results: Results, arms: pd.DataFrame) -> "pd.Index[str]":
    """The arm of each group of rows."""
    return arms.index[join_levels(arms).get_indexer(join_levels(results.levels))]


def inputs(results: Results) -> dict[str, str]:
    """The model's name for each column of the context that it takes. Some names are its own."""
    if results.model not in CONTEXT_MODELS:
        return {}
    return {
        name: "period" if name == results.period else name + "_" * (name in _RESERVED)
        for name in results.context.columns
        if results.context[name].nunique() > 1
    }


def _note(text: str) -> None:
    with paused():
        click.echo(text, err=True)


@announced("Building the model")
def informed_agent(
    request: Request, results: Results, arms: pd.DataFrame, **options: Any
) -> "BayesianAgent":
    """Thompson sampling on the model asked for. PyMC loads here."""
    name, names = results.model, inputs(results)
    if len(arms) > _MANY_ARMS and name in ("hierarchical", "probit", "logit"):
        _note(f"Fitting {len(arms):,} arms can take minutes; --model bernoulli takes seconds.")
    elif results.period and name in ("revenue", "counts"):
        _note(f"Fitting {name} over periods can take minutes; --period none is quicker.")
    context = results.context[list(names)].rename(columns=names)
    table, given = arms[sorted(arms.columns, key=name_key)], dict[str, Any]()
    if names:
        taken = {*_RESERVED, *names.values()}
        table = table.rename(columns=lambda column: column + "__" * (column in taken))
    if results.period:
        given["periods"] = context["period"].cat.categories.tolist()
    if segments := [column for column in context.columns if column != "period"]:
        given["context"] = context[segments].drop_duplicates().sort_values(segments)
    if name == "ratings":
        given["scores"] = sorted(set(results.totals["value"]))
    model = getattr(pmb.models, name)(table, *(request.prior or ()), **given)
    backend = pmb.backends.Auto()
    if name in BINARY_MODELS:  # Their particles are cheap, and one fit can afford many.
        backend = pmb.backends.Auto(min(max(_NUMBERS_IN_SAMPLE // len(arms), 2_000), 40_000))
    agent = pmb.ThompsonSampling(model, backend, seed=request.seed, **options)

    # Sorted groups make the fit the same in any order of rows.
    keys = [
        arms.index.get_indexer(played(results, arms)),
        *(x.cat.codes for _, x in context.items()),
    ]
    by_value = name in ("counts", "ratings")
    keys.append(results.totals["value"] * by_value)
    totals = pooled(results.totals, keys).sort_index()
    totals = totals[totals["trials"] > 0]
    arm, *codes, value = (totals.index.get_level_values(at).to_numpy() for at in range(len(keys)))
    columns = {x: context[x].cat.categories[at] for x, at in zip(context, codes, strict=True)}
    labels, rows = arms.index[arm], pd.DataFrame(columns)
    totals = totals.reset_index(drop=True)
    if not by_value:
        extra = {"revenue": ["buyers", "squares"], "normal": ["squares"], "linear": ["squares"]}
        figures: dict[str, Any] = {x: totals[x] for x in ["trials", *extra.get(name, [])]}
        agent.update(labels, totals["total"], **figures, context=rows if names else None)
        return agent
    ends = totals["trials"].cumsum().to_numpy()
    for start in range(0, int(ends[-1]), _REWARDS_PER_UPDATE):
        at = ends.searchsorted(
            np.arange(start, min(start + _REWARDS_PER_UPDATE, ends[-1])), "right"
        )
        agent.update(labels[at], value[at], context=rows.iloc[at] if names else None)
    return agent
