"""Profitable bandits (Achab, Clémençon and Garivier, 2018)."""

from typing import Any

import pmbandit as pmb
from pmbandit.experiments.study import Study

_BEDS = "bernoulli", "exponential close", "exponential wide", "poisson wide"
_CAP = 100  # the baselines need bounded rewards; a mean of 5 passes this with chance e⁻²⁰
_PARAMETRIC = 4


def _policies(family: str) -> dict[str, Any]:
    """The parametric policies under Jeffreys' priors, then the baselines for bounded rewards."""
    is_binary = family == "bernoulli"
    model = pmb.models.bernoulli(5, 0.5, 0.5) if is_binary else getattr(pmb.models, family)(5)
    bound = 1 if is_binary else _CAP
    policies = {
        "TS-4P": pmb.ThompsonSampling(model),
        "Bayes-UCB-4P": pmb.BayesUCB(model),
        "kl-UCB-4P": pmb.KLUCB(5, family),
        "kl-UCB+": pmb.KLUCB(5, family, plus=True),
        "empirical KL-UCB": pmb.EmpiricalKLUCB(5, bound),
        "UCB-V": pmb.UCBV(5, bound),
    }
    if not is_binary:  # where it is kl-UCB-4P itself
        policies["Bernoulli kl-UCB"] = pmb.KLUCB(5, bound=bound)
    return policies


def profitable(study: Study) -> None:
    """Policies that know the rewards' family lose far less than those that know only a bound."""
    runs, horizon, every = study.size((1000, 10_000, 50), (7, 300, 10))
    grid = study.title(f"Profitable bandits: mean of {runs:,} runs", 13, 13).subplots(4, 2)
    for name, (close, whole) in zip(_BEDS, grid, strict=True):
        family = name.split()[0]
        bed = pmb.beds.profitable(name, cap=None if family == "bernoulli" else _CAP)
        assert bed.thresholds is not None
        agents = {k: pmb.Profitable(v, bed.thresholds) for k, v in _policies(family).items()}
        result = study.simulate(name, agents, bed, horizon, runs, every=every)
        rounds = result["round"].to_numpy()
        bound = bed.lower_bound(rounds)
        study.record_exact(name, "lower bound", "cumulative regret", rounds, bound)
        pmb.plots.regret(result.isel(policy=slice(_PARAMETRIC)), close, bound).set_title(name)
        close.get_legend().remove()
        pmb.plots.regret(result, whole, bound).set_title(f"{name}, with the baselines")
