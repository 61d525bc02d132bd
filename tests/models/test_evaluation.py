"""Graphs as NumPy calls, against PyTensor's own evaluation."""

import numpy as np
import pytensor.tensor as pt
import pytest

from pmbandit.models.evaluation import Program
from pmbandit.models.graphs import interpreted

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
