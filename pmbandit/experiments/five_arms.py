"""How probability matching and softmax share their pulls among five arms."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import pmbandit as pmb
from pmbandit.experiments.study import Study

type Floats = NDArray[np.float64]

_DRAWS = 1000


def _shares(agent: Any) -> Floats:
    if isinstance(agent, pmb.BayesianAgent):
        means, weights = agent.sample(_DRAWS)
        return np.bincount(means.argmax(axis=1), weights, len(agent.arms)).astype(float)
    return np.asarray(agent.probabilities())


def _play(agent: Any, means: Floats, horizon: int, every: int, run: int) -> list[Floats]:
    """The allocation before the first round, and after every so many."""
    rng = np.random.default_rng(run)
    agent = agent.copy(rng)
    rows = [_shares(agent)]
    for t, luck in enumerate(rng.random(horizon), 1):
        arm = agent.select()
        agent.update(arm, float(luck < means[arm]))
        if t % every == 0:
            rows.append(_shares(agent))
    return rows


def allocation(study: Study) -> None:
    """Matching and annealing close in on the best arm; a fixed temperature never does."""
    runs, horizon, every = study.size((100, 1000, 10), (3, 200, 10))
    means = np.asarray(pmb.beds.five_arms().means)
    agents = {
        f"probability matching, G = {_DRAWS:,}": pmb.ThompsonSampling(
            pmb.models.bernoulli(5), draws=_DRAWS
        ),
        "softmax, τ = 1/√t": pmb.Softmax(5, pmb.schedules.InverseSqrt()),
        "softmax, τ = 1": pmb.Softmax(5, 1),
        "softmax, τ = 0.3": pmb.Softmax(5, 0.3),
    }
    rounds, labels = np.arange(0, horizon + 1, every), [f"mean {mean}" for mean in means]
    grid = study.title("Allocation over time", 14, 6.5).subplots(2, 4, sharex=True, sharey=True)
    for (name, agent), column in zip(agents.items(), grid.T, strict=True):
        shares = np.array([_play(agent, means, horizon, every, i) for i in study.steps(name, runs)])
        for arm, label in enumerate(labels):
            study.record(name, label, "allocation probability", rounds, shares[..., arm])
        views = {"one run": shares[0], f"mean of {runs} runs": shares.mean(axis=0)}
        for ax, (view, rows) in zip(column, views.items(), strict=True):
            pmb.plots.allocation(pd.DataFrame(rows, rounds, labels), ax)
            ax.set_ylabel(f"allocation probability, {view}")
            ax.label_outer()
            if ax is not grid[0, -1]:
                ax.get_legend().remove()
        column[0].set_title(name, fontsize="medium")


def matching(study: Study) -> None:
    """G matters only in a batch, where G = 1 stakes every pull on one draw."""
    runs, horizon = study.size((100, 1000), (11, 200))
    model, bed = pmb.models.bernoulli(5), pmb.beds.five_arms()
    agents = {f"G = {draws:,}": pmb.ThompsonSampling(model, draws=draws) for draws in (1, _DRAWS)}
    figure = study.title(f"Probability matching from G draws: mean of {runs} runs", 11, 4.2)
    panels = {"one pull a round": (1, 10), "50 pulls a round": (50, 1)}
    for ax, (panel, (batch, every)) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        rounds = horizon // batch
        result = study.simulate(panel, agents, bed, rounds, runs, batch=batch, every=every)
        note = ", where G cannot matter" * (batch == 1)
        pmb.plots.regret(result, ax, per_round=True).set_title(panel + note)
