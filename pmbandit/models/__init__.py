"""Ready-made PyMC models, and the reader that takes any ``pm.Model`` apart."""

from pmbandit.models.distributions import CensoredTime, Rating, Sales
from pmbandit.models.independent import bernoulli, normal
from pmbandit.models.measured import counts, ratings, revenue
from pmbandit.models.rates import exponential, poisson
from pmbandit.models.reader import ReadModel
from pmbandit.models.regression import hierarchical, linear, logit, probit

__all__ = [
    "CensoredTime",
    "Rating",
    "ReadModel",
    "Sales",
    "bernoulli",
    "counts",
    "exponential",
    "hierarchical",
    "linear",
    "logit",
    "normal",
    "poisson",
    "probit",
    "ratings",
    "revenue",
]
