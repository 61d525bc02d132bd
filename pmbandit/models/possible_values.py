"""The values that a distribution of rewards can take, in words for an error message."""

import numpy as np
import pymc as pm
import pytensor.tensor.random.basic as rvs

from pmbandit.models.distributions import CensoredTimeRV, RatingRV
from pmbandit.models.graphs import Graph, constant, parameters_of, uses_values
from pmbandit.models.likelihood import Likelihood
from pmbandit.models.sufficiency import nonzero_part
from pmbandit.numerics.jit import Floats

_MOST_LISTED = 12
_POSITIVE, _COUNT = "more than 0", "a whole number of at least 0"
_WORDS = {
    _POSITIVE: (pm.LogNormal, pm.Gamma, pm.InverseGamma, pm.Weibull),
    "0 or more": (pm.HalfNormal, pm.HalfStudentT, pm.HalfCauchy, CensoredTimeRV),
    "between 0 and 1, exclusive": (pm.Beta, pm.Kumaraswamy, pm.LogitNormal),
    "a finite number": (pm.StudentT, pm.Laplace, pm.Logistic, pm.Cauchy, pm.SkewNormal),
    _COUNT: (pm.Poisson, pm.NegativeBinomial),
    "a whole number of at least 1": (pm.Geometric,),
}


def possible_values(likelihood: Likelihood, variables: list[Graph]) -> str:
    """Empty if they are not known. ``{n}`` stands for a Binomial's trials in the pull at hand."""
    reward, unknown = likelihood.reward, [*variables, *likelihood.row_data.values()]
    part = nonzero_part(reward)
    op = part.owner.op
    if isinstance(op, rvs.BinomialRV):
        return "a whole number from 0 to {n}"
    if isinstance(op, rvs.CategoricalRV):
        count = constant(likelihood.at_probe(parameters_of(part)[0].shape[-1]))
        return _listed(np.arange(float(count)))
    if isinstance(op, RatingRV) and not uses_values(scores := parameters_of(part)[1], unknown):
        return _listed(np.unique(constant(scores)))
    words = next((words for words, kinds in _WORDS.items() if isinstance(op, kinds)), "")
    if part is reward or words == _COUNT:
        return words
    return "0 or more" if words == _POSITIVE else words and f"0 or {words}"


def _listed(values: Floats) -> str:
    shown = [f"{x:g}" for x in values]
    shown = shown if len(shown) <= _MOST_LISTED else [*shown[:3], "...", shown[-1]]
    return f"one of {', '.join(shown)}"
