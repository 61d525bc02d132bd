import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest

import pmbandit as pmb
from pmbandit.backends import Backend

slow = pytest.mark.slow


class Beta(Backend):
    """The posterior of uniform rates, with the counts passed through ``distort``."""

    def __init__(self, distort):
        self.distort = distort

    def update(self, model, state, statistics, rng):
        return {"counts": self.distort(np.array([statistics.total, statistics.failures]))}

    def draw(self, model, state, n, rng):
        return model.points({model.names[0]: rng.beta(*1 + state["counts"], (n, model.arms))})


def probit():
    return pmb.models.probit(pmb.factorial(a=2, b=2), mu=-0.3, sigma=0.7)


@pytest.mark.parametrize(
    "backend",
    ["conjugate", "gibbs", *(pytest.param(b, marks=slow) for b in ("sun", "smc", "nuts"))],
)
def test_right_backends_pass(backend):
    model = pmb.models.bernoulli(3, alpha=2) if backend == "conjugate" else probit()
    result = pmb.check_calibration(model, backend, seed=1)
    assert result.passed, result
    assert result.ranks.shape == (200, 4)
    assert (np.abs(result.table["coverage_90"] - 0.9) < 4 * np.sqrt(0.09 / 200)).all()


@pytest.mark.parametrize(
    ("distort", "passes"),
    [
        pytest.param(lambda counts: counts, True, id="right"),
        pytest.param(lambda counts: 2 * counts, False, id="data counted twice"),
        pytest.param(lambda counts: counts + np.array([[1], [0]]), False, id="wrong prior"),
    ],
)
def test_planted_errors_fail(distort, passes):
    result = pmb.check_calibration(pmb.models.bernoulli(2), Beta(distort), thin=1, pulls=5, seed=1)
    assert bool(result) is passes
    assert ("FAILED" in repr(result)) is not passes


def test_only_the_misfit_catches_a_backend_that_ignores_the_data():
    model = pmb.models.bernoulli(["$a_$", "b"])
    result = pmb.check_calibration(model, Beta(np.zeros_like), simulations=60, thin=1, seed=1)
    assert list(result.table["passed"]) == [True, True, False]
    result.plot().viz["figure"].item().canvas.draw()
    plt.close("all")
    with pytest.raises(ValueError, match="quantity"):
        result.plot("nothing")


@slow
def test_truths_honour_a_potential():
    with pm.Model(coords={"arm": [0, 1]}) as model:
        rate = pm.Beta("rate", 1, 1, dims="arm")
        pm.Potential("tilt", 3 * pm.math.log(rate).sum())
        pm.Bernoulli("reward", rate, dims="arm")
    tilted = Beta(lambda counts: counts + np.array([[3], [0]]))
    assert pmb.check_calibration(model, tilted, thin=1, seed=1)
    assert not pmb.check_calibration(model, Beta(lambda counts: counts), thin=1, seed=1)


def test_the_warnings_of_all_fits_come_as_one():
    hasty = pmb.backends.EP(max_passes=1)
    with pytest.warns(pmb.SamplingWarning, match="10 warnings in 10") as caught:
        pmb.check_calibration(probit(), hasty, simulations=10, seed=1)
    assert len(caught) == 1


def test_bad_input():
    with pytest.raises(ValueError, match="proper"):
        pmb.check_calibration(pmb.models.poisson(2), "conjugate")
    with pytest.raises(pmb.UnsupportedModel, match="gibbs"):
        pmb.check_calibration(pmb.models.bernoulli(2), "gibbs")
    with pytest.raises(ValueError, match="simulations"):
        pmb.check_calibration(probit(), "gibbs", simulations=1)
