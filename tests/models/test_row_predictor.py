"""The traced design of a row model is the model's own graph, at inputs that it has never seen."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from pmbandit.models.reader import ReadModel
from pmbandit.numerics.terms import IDENTITY, LOG

KNOTS = np.array([-1.0, 0.0, 40.0])


def read(predictor, outcome=lambda eta, d: pm.Bernoulli("reward", logit_p=eta, dims="pull")):
    coords = {"arm": list("abc"), "site": list("pqrs"), "feature": list("uv")}
    with pm.Model(coords=coords) as model:
        d = {
            "arm": pm.Data("arm_idx", [0], dims="pull"),
            "x": pm.Data("x", [0.5], dims="pull"),
            "X": pm.Data("X", [[1.0, 2.0]], dims=("pull", "feature")),
            "site": pm.Data("site_idx", [0], dims="pull"),
        }
        outcome(predictor(**d), d)
    return ReadModel(model)


def normal(name, *shape, mu=0.3, sd=1.5):
    return pm.Normal(name, mu, sd, shape=shape)


def far_rows(model, n=200):
    """Rows far from the model's own, on both sides of every threshold."""
    rng = np.random.default_rng(1)
    sites = rng.choice(list("pqrs"), n)
    rows = (
        {"x": rng.normal() * 10.0 ** rng.integers(3), "X": rng.normal(size=2), "site": site}
        for site in sites
    )
    return rng.integers(3, size=n), np.vstack([model.inputs.encode(row) for row in rows])


COV = np.array([[2.0, 0.7], [0.7, 1.0]])
# Each with the number of its independent blocks.
SPELLINGS = {
    "slopes": (lambda arm, x, **_: normal("a", 3)[arm] + normal("b", 3)[arm] * x, 3),
    "sum": (lambda arm, X, **_: (X * normal("w", 3, 2)[arm]).sum(-1) - 2, 3),
    "dot": (lambda arm, X, **_: pm.math.dot(X, normal("w", 2)) + normal("a", 3)[arm], 1),
    "all arms, then one": (
        lambda arm, X, **_: (X @ normal("w", 2, 3))[pt.arange(arm.shape[0]), arm],
        3,
    ),
    "einsum": (lambda arm, X, **_: pt.einsum("ij,ji->i", X, normal("w", 2, 3)[:, arm]), 3),
    "one hot": (
        lambda arm, x, **_: (pt.eq(arm[:, None], np.arange(3)) * x[:, None]) @ normal("b", 3),
        3,
    ),
    "table of arms": (
        lambda arm, x, **_: pt.as_tensor([[1.0, 0], [1, 0], [0, 2]])[arm] @ normal("b", 2) * x,
        2,
    ),
    "spline": (
        lambda arm, x, **_: (pt.maximum(x[:, None] - KNOTS, 0) ** 2 * normal("w", 3, 3)[arm]).sum(
            1
        ),
        3,
    ),
    "bins": (lambda arm, x, **_: normal("w", 4, 3)[pt.searchsorted(KNOTS, x), arm], 3),
    "functions": (
        lambda arm, x, **_: (
            pt.stack([pt.log1p(abs(x)), pt.sin(x) / 3, x % 2, pt.tanh(x), pt.clip(x, 0, 9)], 1)
            @ normal("w", 5)
            + pt.sqrt(x**2)
            + 0 * arm
        ),
        1,
    ),
    "sites": (lambda arm, site, **_: normal("a", 3)[arm] + normal("u", 4)[site], 1),
    "sites by arm": (lambda arm, site, **_: normal("u", 4, 3)[site, arm], 3),
    "cells": (lambda arm, site, **_: normal("u", 12)[arm * 4 + site], 3),
    "cells by site": (
        lambda arm, site, x, **_: normal("u", 24).reshape((12, 2))[
            site * 3 + arm, (x > 0).astype(int)
        ],
        3,
    ),
    "shared only far out": (lambda arm, x, **_: normal("a", 3)[pt.switch(x > 40, 0, arm)], 1),
    "switch": (lambda arm, x, **_: pt.switch(pt.eq(arm, 0), normal("a"), normal("b") * x), 2),
    "correlated": (
        lambda arm, X, **_: (X * pm.MvNormal("w", [1, 2], COV, shape=(3, 2))[arm]).sum(1),
        3,
    ),
    "centred scale": (
        lambda arm, **_: pm.Normal("a", normal("m"), pm.HalfNormal("s"), shape=3)[arm],
        1,
    ),
    "scale after indexing": (
        lambda arm, x, **_: pm.HalfNormal("s", shape=3)[arm] * x * normal("z", 3, mu=0)[arm],
        3,
    ),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_any_spelling_gives_the_models_own_predictor(name):
    predictor, blocks = SPELLINGS[name]
    model = read(predictor)
    latent, (arms, inputs) = model.latent, far_rows(model)
    assert latent is not None, model.why_not_probit
    points = model.from_value_rows(model.prior.probes)
    wanted = model.row_functions.scores(model.prior.probes, arms, inputs)
    close = {"rtol": 1e-9, "atol": 1e-9}
    np.testing.assert_allclose(model.row_scores(points, arms, inputs), wanted, **close)
    paired = model.paired_scores(points[np.arange(200) % 6], inputs)
    np.testing.assert_allclose(
        paired[arms, range(200)], wanted[range(200), np.arange(200) % 6], **close
    )
    np.testing.assert_allclose(model.scores(points, inputs[7])[arms[7]], wanted[7], **close)

    assert latent.blocks.count == blocks
    starts, columns, _, _ = latent.rows_of(arms, inputs)
    of_entry = latent.blocks.block_of_arm[arms].repeat(np.diff(starts))
    assert (latent.blocks.block_of_coefficient[columns] == of_entry).all()


@pytest.mark.parametrize(
    "predictor",
    [
        lambda arm, x, **_: normal("a", 3)[arm] * normal("b") * x,
        lambda arm, x, **_: pt.maximum(normal("a", 3)[arm] * x, -1e6),
        lambda arm, x, **_: pt.switch(x > 1e6, normal("a", 3)[arm] ** 2, normal("b")),
        lambda arm, x, **_: (x > normal("c")) * normal("a", 3)[arm],
        lambda arm, x, **_: normal("a", 3)[arm] + (x > 1e6) * pm.HalfNormal("s"),
    ],
)
def test_what_is_not_linear_somewhere_is_left_to_the_general_samplers(predictor):
    assert read(predictor).latent is None


def test_a_poisson_mean_with_an_exposure_has_the_log_link():
    model = read(
        SPELLINGS["slopes"][0],
        lambda eta, d: pm.Poisson("reward", (1 + d["x"] ** 2) * pt.exp(eta / 100) / 2, dims="pull"),
    )
    arms, inputs = far_rows(model)
    assert model.latent.link == LOG
    means = model.means(model.row_scores(model.from_value_rows(model.prior.probes), arms, inputs))
    np.testing.assert_allclose(means, model.row_functions.scores(model.prior.probes, arms, inputs))


def test_a_noise_that_changes_its_variable_with_an_input_is_not_taken_for_an_arms():
    def outcome(which):
        def build(eta, d):
            pm.Normal(
                "reward", eta, pt.sqrt(pm.InverseGamma("v", 2, 2, shape=3))[which(d)], dims="pull"
            )

        return build

    def flat(arm, **_):
        return pm.Flat("a", shape=3)[arm]

    assert read(flat, outcome(lambda d: d["arm"])).latent.link == IDENTITY
    assert read(flat, outcome(lambda d: pt.switch(d["x"] > 1e6, 0, d["arm"]))).latent is None
