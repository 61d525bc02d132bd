"""Rules for independent arms, on Bernoulli means drawn from Beta(1, 6)."""

from collections.abc import Callable
from typing import Any

import pmbandit as pmb
from pmbandit.experiments.study import Study


def annealed(arms: Any) -> dict[str, Any]:
    """The two value rules with the schedule 1/√t."""
    schedule = pmb.schedules.InverseSqrt()
    return {
        "ε-greedy, ε = 1/√t": pmb.EpsilonGreedy(arms, schedule),
        "softmax, τ = 1/√t": pmb.Softmax(arms, schedule),
    }


def _compare(
    study: Study, title: str, agents: Callable[[int], dict[str, Any]], horizon: int = 1000
) -> None:
    runs, horizon = study.size((500, horizon), (21, horizon // 5))
    grid = study.title(f"{title}: mean of {runs} runs", 11, 7.5).subplots(2, 2, sharex=True)
    for arms, (top, bottom) in zip((10, 30), grid.T, strict=True):
        panel, bed = f"{arms} arms", pmb.beds.beta_means(arms)
        result = study.simulate(panel, agents(arms), bed, horizon, runs, every=10)
        pmb.plots.regret(result, top, per_round=True).set(title=panel, xlabel="")
        top.get_legend().remove()
        pmb.plots.regret(result, bottom)


def epsilon(study: Study) -> None:
    """Too little exploration settles on a poor arm; too much keeps paying for it."""
    values = 0.01, 0.05, 0.1, 0.2, 0.3
    _compare(study, "ε-greedy", lambda k: {f"ε = {e}": pmb.EpsilonGreedy(k, e) for e in values})


def annealing(study: Study) -> None:
    """Fixed exploration against exploration that fades."""

    def agents(arms: int) -> dict[str, Any]:
        fixed = {
            "ε-greedy, ε = 0.1": pmb.EpsilonGreedy(arms, 0.1),
            "softmax, τ = 0.1": pmb.Softmax(arms, 0.1),
        }
        return annealed(arms) | fixed

    _compare(study, "Fixed and annealed exploration", agents)


def ucb(study: Study) -> None:
    """Three widths of the upper confidence bound."""

    def agents(arms: int) -> dict[str, Any]:
        bounds = {
            "UCB-Tuned": pmb.UCBTuned(arms),
            "UCB, σ = ½": pmb.UCB(arms, 0.5),
            "UCB1": pmb.UCB(arms),
        }
        return annealed(arms) | bounds

    _compare(study, "Upper confidence bounds", agents)


def thompson(study: Study) -> None:
    """Thompson sampling with a flat prior, beside the best of the other rules."""

    def agents(arms: int) -> dict[str, Any]:
        sampler = pmb.ThompsonSampling(pmb.models.bernoulli(arms))
        return annealed(arms) | {"UCB-Tuned": pmb.UCBTuned(arms), "Thompson, Beta(1, 1)": sampler}

    _compare(study, "Thompson sampling", agents, 2000)
