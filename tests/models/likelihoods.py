"""Likelihoods in both forms, each with its PyMC distribution and a source of rewards."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pymc as pm

ARMS = ["a", "b", "c"]
TRIALS = np.array([40, 60, 25])
CUTS = np.array([-1.0, 0.0, 0.5, 2.0])


class Case(NamedTuple):
    kind: type
    parameters: Callable  # of a real number, a positive one, a chance and the trials, all by pull
    most_rows: int | None = 4  # that an arm needs


def _chances(x):
    return pm.math.softmax(x[..., None] * np.arange(5.0), axis=-1)


CASES = {
    "log-normal": Case(pm.LogNormal, lambda x, s, p, n: {"mu": x, "sigma": s}),
    "gamma": Case(pm.Gamma, lambda x, s, p, n: {"alpha": s, "beta": p}),
    "beta": Case(pm.Beta, lambda x, s, p, n: {"alpha": s, "beta": p}),
    "half-normal": Case(pm.HalfNormal, lambda x, s, p, n: {"sigma": s}),
    "geometric": Case(pm.Geometric, lambda x, s, p, n: {"p": p / 4}),
    "binomial": Case(pm.Binomial, lambda x, s, p, n: {"n": 50, "p": p}),
    "binomial by arm": Case(pm.Binomial, lambda x, s, p, n: {"n": n, "p": p}),
    "hurdle log-normal": Case(
        pm.HurdleLogNormal, lambda x, s, p, n: {"psi": p, "mu": x, "sigma": s}
    ),
    "hurdle gamma": Case(pm.HurdleGamma, lambda x, s, p, n: {"psi": p, "alpha": s, "beta": p}),
    "hurdle poisson": Case(pm.HurdlePoisson, lambda x, s, p, n: {"psi": p, "mu": 9 * s}),
    "inflated poisson": Case(pm.ZeroInflatedPoisson, lambda x, s, p, n: {"psi": p, "mu": 9 * s}),
    "inflated binomial": Case(
        pm.ZeroInflatedBinomial, lambda x, s, p, n: {"psi": p, "n": n, "p": p}
    ),
    "categorical": Case(pm.Categorical, lambda x, s, p, n: {"p": _chances(x)}, 5),
    "ordinal": Case(
        pm.OrderedLogistic, lambda x, s, p, n: {"eta": x, "cutpoints": CUTS, "compute_p": False}, 5
    ),
    "negative binomial": Case(pm.NegativeBinomial, lambda x, s, p, n: {"mu": s, "alpha": 9}, 15),
    "student": Case(pm.StudentT, lambda x, s, p, n: {"nu": 4, "mu": x, "sigma": s}, None),
}
TRUTH = {
    "x": np.array([-0.5, 0.2, 0.7]),
    "s": np.array([0.6, 1.0, 1.5]),
    "p": np.array([0.3, 0.5, 0.6]),
}


def model_of(name, rows):
    case = CASES[name]
    with pm.Model(coords={"arm": ARMS}) as model:
        given = [
            pm.Normal("x", dims="arm"),
            pm.LogNormal("s", 0, 0.5, dims="arm"),
            pm.Beta("p", 2, 2, dims="arm"),
            pm.math.constant(TRIALS),
        ]
        if rows:
            arm_idx = pm.Data("arm_idx", [0], dims="pull")
            given = [x[arm_idx] for x in given]
        case.kind("reward", **case.parameters(*given), dims="pull" if rows else "arm")
    return model


def distribution(name, arms, values=TRUTH):
    """PyMC's own distribution of a reward for each of these pulls."""
    given = [pm.math.constant(x[arms]) for x in (values["x"], values["s"], values["p"], TRIALS)]
    parameters = CASES[name].parameters(*given)
    parameters.pop("compute_p", None)
    return CASES[name].kind.dist(**parameters)
