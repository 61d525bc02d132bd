"""Pictures of simulations and posteriors.

Each function takes ``ax=`` and returns the axes that it drew on. None changes Matplotlib's
settings, and labels are drawn as plain text.
"""

from pmbandit.plots.by_arm import allocation, arms, prob_best
from pmbandit.plots.inputs import along
from pmbandit.plots.parameters import effects, prior_posterior
from pmbandit.plots.planning import power
from pmbandit.plots.runs import regret, regret_boxes, regret_density
from pmbandit.plots.style import COLOURS

__all__ = [
    "COLOURS",
    "allocation",
    "along",
    "arms",
    "effects",
    "power",
    "prior_posterior",
    "prob_best",
    "regret",
    "regret_boxes",
    "regret_density",
]
