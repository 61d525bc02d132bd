"""Ready-made PyMC models, and the reader that takes any ``pm.Model`` apart."""

from pmbandit.models.independent import bernoulli, exponential, normal, poisson
from pmbandit.models.reader import ReadModel
from pmbandit.models.regression import hierarchical, linear, logit, probit

__all__ = [
    "ReadModel",
    "bernoulli",
    "exponential",
    "hierarchical",
    "linear",
    "logit",
    "normal",
    "poisson",
    "probit",
]
