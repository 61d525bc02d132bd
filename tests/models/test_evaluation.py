"""Graphs as NumPy calls, against PyTensor's own evaluation."""

import numpy as np
import pytensor.tensor as pt
import pytest

from pmbandit.models.evaluation import AtPoints, Program, for_large_arrays, rewritten
from pmbandit.models.graphs import Layout, interpreted

GRAPHS = {
    "reciprocals of whole numbers": lambda x, k: pt.reciprocal(k) + x * pt.reciprocal(k.sum()),
    "norm": lambda x, k: x / pt.linalg.norm(x, ord=2),
    "booleans": lambda x, k: pt.add(x > 0, k, x) + pt.exp(x > 0) + pt.switch(~(x > 0), k, x),
    "without a ufunc": lambda x, k: pt.softplus(800 * x) + pt.clip(x, 0, 1) + pt.ones_like(x),
    "whole numbers": lambda x, k: k // 2 + k / 4 + pt.gammaln(k) + k**0.5 + pt.log(k[0]),
    "inner graph": lambda x, k: pt.pad(x[:, None] * k, 1, mode="edge").T,
}


@pytest.mark.parametrize("name", GRAPHS)
def test_a_program_gives_what_pytensor_gives(name):
    x, k = pt.dvector(), pt.lvector()
    values = np.array([-1.5, 0.25, 2.0]), np.array([1, 2, 5])
    # PyTensor goes first, since its ops remember how they were last prepared.
    expected = interpreted([x, k], GRAPHS[name](x, k))(*values)
    (found,) = Program([x, k], [GRAPHS[name](x, k)])(*values)
    assert found == pytest.approx(expected, rel=1e-12)


def factor(x):
    return pt.linalg.cholesky(pt.eye(3) + x[:, None] * x)


AT_POINTS = {
    "picks": lambda x, k: x[k] * k + pt.outer(x, x**2)[k, k[::-1]],
    "sets": lambda x, k: pt.zeros((3, 2))[:, 1].set(x)[1:].inc(x[0])[k].inc(x[:2]).cumsum(axis=0),
    "mixes": lambda x, k: pt.logsumexp(pt.stack([x[k], k * x[0], pt.ones_like(k)], 1), axis=1),
    "gammas": lambda x, k: pt.gammaln(pt.exp(3 * x[k]) + k),
    "tails": lambda x, k: pt.log1mexp(-pt.exp(3 * x)) + pt.log(pt.sigmoid(900 * x)) + x**4,
    "switches": lambda x, k: pt.switch(k > 1, x[k], 2.0) + pt.switch(x[0] > -9, k, x[1]),
    "products": lambda x, k: pt.tanh((k[:, None] * np.arange(3.0)) @ x),
}


@pytest.mark.parametrize("name", [*AT_POINTS, "factors"])
def test_values_and_gradients_at_many_points_are_those_at_each(name):
    x, k = pt.tensor("x", shape=(3,)), pt.lvector()
    value = (factor(x) @ x if name == "factors" else AT_POINTS[name](x, k)).sum()
    graphs = [value] if name == "factors" else [value, pt.grad(value, x)]
    layout, graphs, inputs = rewritten(Layout([x], [(3,)]), graphs, [k])
    points, positions = np.random.default_rng(0).normal(size=(3, 400)).T, np.array([2, 0, 2, -2])
    each = interpreted([*layout.variables, *inputs], graphs)
    expected = zip(*(each(point, positions) for point in points[:20]), strict=True)

    def without_compiling(*given):
        function = for_large_arrays(*given)
        assert isinstance(function, Program)
        return function

    found = AtPoints(layout, graphs, inputs, without_compiling)(points, positions)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(
            np.broadcast_to(ours[:20], np.shape(theirs)), theirs, rtol=1e-11, atol=1e-12
        )


def test_a_matrix_without_a_factor_spoils_only_its_own_point():
    x = pt.tensor("x", shape=(1,))
    (found,) = AtPoints(Layout([x], [(1,)]), [pt.linalg.cholesky(x[None])])(np.c_[[4.0, -1, 9]])
    np.testing.assert_array_equal(found.ravel(), [2, np.nan, 3])
