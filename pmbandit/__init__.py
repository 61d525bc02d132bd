"""Bayesian bandits in which every policy is an ordinary PyMC model.

Names load on first use, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_MODULES = {
    "backends": "backends",
    "beds": "simulation.beds",
    "models": "models",
    "plots": "plots",
    "schedules": "agents.schedules",
}
_HOMES = {
    "agents.base": "Agent",
    "agents.bayesian": "BayesianAgent",
    "agents.frequentist": "EmpiricalKLUCB EpsilonGreedy KLUCB Softmax UCB UCBTuned UCBV",
    "agents.bayesian_policies": "BayesUCB InformationDirected ThompsonSampling TopTwo",
    "agents.profitable": "Profitable",
    "agents.saving": "load",
    "analysis.calibration": "check_calibration",
    "analysis.comparison": "compare_backends",
    "analysis.offpolicy": "evaluate",
    "arms": "factorial",
    "backends.gibbs": "AlbertChib",
    "backends.sun": "TruncatedMultivariateNormal UnifiedSkewNormal",
    "design": "design_matrix",
    "errors": "SampleCollapsed SamplingBudgetExceeded SamplingWarning UnsupportedModel",
    "simulation.environment": "Environment",
    "simulation.runner": "simulate",
}
_NAMES = {name: home for home, names in _HOMES.items() for name in names.split()}

__all__ = [*_MODULES, *_NAMES]


def __dir__() -> list[str]:
    return sorted(__all__)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        value: Any = import_module(f"{__name__}.{_MODULES[name]}")
    elif name in _NAMES:
        value = getattr(import_module(f"{__name__}.{_NAMES[name]}"), name)
    else:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value
    return value
