import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pmbandit as pmb
from pmbandit.backends import Backend

slow = pytest.mark.slow


def regression(link=None, observed=None):
    with pm.Model(coords={"arm": ["a", "b"]}) as model:
        arm_idx = pm.Data("arm_idx", [0, 1, 0], dims="pull")
        x = pm.Data("x", [-1.0, 0.5, 2.0], dims="pull")
        eta = pm.Normal("a", dims="arm")[arm_idx] + pm.Normal("b", dims="arm")[arm_idx] * x
        if link is None:
            pm.Normal("reward", eta, 1, observed=observed, dims="pull")
        else:
            pm.Bernoulli("reward", link(eta), dims="pull")
    return model


def visitors(n, rng):
    return pd.DataFrame({"x": rng.normal(size=n)})


class Gaussian(Backend):
    """The linear model's posterior, with the input passed through ``distort``."""

    def __init__(self, distort=lambda x: x, weight=1):
        self.distort, self.weight = distort, weight

    def update(self, model, state, statistics, rng):
        arms, x = np.eye(2)[statistics.rows.arms], self.distort(statistics.rows.inputs)
        design = np.hstack([arms, arms * x])
        cov = np.linalg.inv(np.eye(4) + self.weight * design.T * statistics.pulls @ design)
        return {"mean": self.weight * cov @ design.T @ statistics.total, "cov": cov}

    def draw(self, model, state, n, rng):
        draws = rng.multivariate_normal(state["mean"], state["cov"], n)
        return model.points({"a": draws[:, :2], "b": draws[:, 2:]})


@pytest.mark.parametrize(
    ("backend", "simulations"),
    [
        *((name, 30) for name in ("conjugate", "sun", "gibbs")),
        ("smc", 10),
        *(pytest.param(b, 200, marks=slow) for b in ("conjugate", "sun", "gibbs", "smc", "nuts")),
    ],
)
def test_right_backends_pass(backend, simulations):
    model = regression(None if backend == "conjugate" else pm.math.invprobit)
    result = pmb.check_calibration(
        model, backend, context=visitors, simulations=simulations, seed=1
    )
    assert result.passed, result
    assert result.ranks.shape == (simulations, 5)
    assert (np.abs(result.table["coverage_90"] - 0.9) < 4 * np.sqrt(0.09 / simulations)).all()


@pytest.mark.parametrize(
    ("backend", "simulations", "passes"),
    [
        pytest.param(Gaussian(), 40, True, id="right"),
        pytest.param(Gaussian(np.negative), 40, False, id="flipped input"),
        pytest.param(Gaussian(np.zeros_like), 40, False, id="ignored input"),
        pytest.param(Gaussian(), 200, True, id="right, at length", marks=slow),
        pytest.param(Gaussian(weight=2), 200, False, id="data counted twice", marks=slow),
    ],
)
def test_planted_errors_fail(backend, simulations, passes):
    options = {"context": visitors, "simulations": simulations, "thin": 1, "seed": 1}
    assert pmb.check_calibration(regression(), backend, **options).passed is passes


def test_the_models_own_rows_are_the_visitors_and_its_rewards_are_left_out():
    model = regression(observed=[50.0, -50.0, 50.0])
    assert pmb.check_calibration(model, Gaussian(), simulations=30, thin=1, seed=1)
    agent = pmb.ThompsonSampling(model)
    assert not agent.without_history().row_statistics.pulls.size
    assert agent.row_statistics.pulls.sum() == 3


def test_backends_are_compared_for_each_visitor():
    agent, x = pmb.ThompsonSampling(regression(), seed=1), np.tile([-1.0, 1.0], 4)
    agent.update(list("aabbaabb"), x * np.tile([1, 1, 0, 0], 2), context=pd.DataFrame({"x": x}))
    backends = {"exact": "conjugate", "flipped": Gaussian(np.negative), "refused": "sun"}
    noise = 4 * np.sqrt(2 * 0.25 / 4000)
    # The slopes differ by 0.8, and each of the four coefficients has the variance 0.2.
    for context, gap in ((None, 2 * stats.norm.cdf(0.8 / 0.8**0.5) - 1), ({"x": 0}, 0)):
        table = pmb.compare_backends(agent, backends, seed=1, context=context).table
        assert table["prob_best_error"][:2].to_numpy() == pytest.approx([0, gap], abs=noise)
        assert "sun" in table["note"]["refused"]


def test_bad_input():
    with pytest.raises(ValueError, match="lacks the input 'x'"):
        pmb.check_calibration(regression(), context=pd.DataFrame({"y": [1.0]}))
    with pytest.raises(ValueError, match="lacks the input 'x'"):
        pmb.compare_backends(pmb.ThompsonSampling(regression()), context={"y": 1})
    with pytest.raises(ValueError, match="has none"):
        pmb.check_calibration(pmb.models.bernoulli(2), context=visitors)
    with pytest.raises(ValueError, match="has none"):
        pmb.compare_backends(pmb.ThompsonSampling(pmb.models.bernoulli(2)), context={"x": 1})
