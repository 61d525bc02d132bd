"""The default priors of the regressions treat all levels alike, in any coding and any unit."""

import io
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from click.testing import CliRunner
from scipy import special, stats

import pmbandit as pmb
from pmbandit.cli import main

M = pmb.models
COMMON, EFFECT = 2.0, 0.5
TABLE = pmb.factorial(a=["p", "q", "r"], b=["u", "v", "w", "z"]).assign(
    x=[1.0, 4, 2, 8, 5, 7, 3, 3, 9, 6, 0, 2], y=[2.0, 1, 0, 3, 3, 1, 5, 2, 2, 0, 4, 1]
)


def design_of(model):
    """The arms' predictors are this matrix times standard normals."""
    latent = M.ReadModel(model).latent
    assert not latent.offset.any()
    return latent.design


def covariance(model):
    design = design_of(model)
    return (design @ design.T).toarray()


def same(column):
    return np.equal.outer(*[column.to_numpy(object)] * 2) * 1.0


def informed(model, successes, trials, backend="auto"):
    agent = pmb.ThompsonSampling(model, backend, seed=1)
    agent.update(agent.arms, successes, trials=trials)
    return agent


@pytest.mark.parametrize(
    "formula",
    [None, "a + b + x", "0 + a + b + x", "C(a, contr.sum) + C(b, contr.poly) + scale(x)",
     "C(a, contr.treatment('r')) + C(b, contr.helmert) + x"],
)  # fmt: skip
def test_every_coding_has_the_covariance_of_exchangeable_effects(formula):
    z = stats.zscore(TABLE.x.to_numpy())
    expected = COMMON**2 + EFFECT**2 * (same(TABLE.a) + same(TABLE.b) + np.outer(z, z))
    found = covariance(M.probit(TABLE[["a", "b", "x"]], formula))
    np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("rows", [slice(None), slice(1, -2)], ids=["whole", "cells missing"])
def test_an_interaction_has_an_effect_for_every_cell(rows):
    table = pmb.factorial(a=4, b=5)[rows]
    expected = COMMON**2 + EFFECT**2 * (same(table.a) + same(table.b) + np.eye(len(table)))
    np.testing.assert_allclose(covariance(M.logit(table, "a * b")), 4 * expected, atol=1e-9)


@pytest.mark.parametrize("build", [M.probit, M.hierarchical])
@pytest.mark.parametrize(
    "formula", [None, "a * x + b", "x * y", "x + I(x**2)", "I(x * y) + x + y", "a + bs(x, df=4)"]
)
def test_names_order_unit_and_origin_change_nothing(build, formula):
    recoded = TABLE.assign(
        a=TABLE.a.map({"p": "c", "q": "a", "r": "b"}).astype(str),
        b=TABLE.b.cat.reorder_categories(["z", "u", "w", "v"]),
        x=1e-6 * (200 - TABLE.x),
        y=1e8 + 86_400 * TABLE.y,
    )
    if formula == "a + bs(x, df=4)":
        recoded["x"] = 50 + 7 * TABLE.x
    found = covariance(build(recoded, formula))
    np.testing.assert_allclose(found, covariance(build(TABLE, formula)), atol=1e-4)


def test_an_origin_beyond_the_precision_of_floats_is_named():
    with pytest.raises(ValueError, match="'x' varies too little"):
        M.probit(TABLE.assign(x=1e10 + TABLE.x))


def test_constant_columns_and_unused_levels_change_nothing():
    table = TABLE[["a", "x"]]
    padded = table.assign(a=table.a.cat.set_categories(["o", "p", "q", "r"]), k=0.1, j=7, zero=0)
    for formula in (None, "a + x + k + j + zero"):
        found = covariance(M.probit(padded, formula))
        np.testing.assert_allclose(found, covariance(M.probit(table)), atol=1e-9)


@pytest.mark.parametrize("build", [M.probit, M.logit, M.hierarchical])
def test_levels_with_equal_rare_data_are_equally_likely_to_be_best(build):
    agent = informed(build(pmb.factorial(a=4)), [5] * 4, 5000)
    # Four standard errors among 5,000 effective particles.
    np.testing.assert_allclose(agent.prob_best(), 0.25, atol=0.025)


@pytest.mark.parametrize("build", [M.probit, M.logit, M.hierarchical])
@pytest.mark.parametrize("arms", [2, pmb.factorial(a=2)], ids=["no columns", "a factor"])
def test_an_arm_without_a_success_does_not_beat_a_rare_rate(build, arms):
    assert informed(build(arms), [0, 30], [1000, 10_000]).prob_best().iloc[0] < 0.15


def test_arms_without_columns_agree_with_quadrature():
    eta = np.linspace(-25, 5, 30_001)
    first, second = (
        special.softmax(stats.binom.logpmf(s, n, special.expit(eta)) - eta**2 / (2 * 4**2))
        for s, n in ((0, 1000), (30, 10_000))
    )
    found = informed(M.logit(2), [0, 30], [1000, 10_000]).prob_best().iloc[0]
    assert found == pytest.approx(first @ second.cumsum(), abs=0.012)


@pytest.mark.parametrize("build", [M.probit, M.logit, M.hierarchical])
@pytest.mark.parametrize("rate", [0.001, 0.5, 0.9])
def test_the_prior_gives_way_at_any_rate(build, rate):
    trials = round(10 / min(rate, 1 - rate))
    table = informed(build(pmb.factorial(a=2, b=2)), [round(rate * trials)] * 4, trials).summary()
    assert ((table["mean"] - rate).abs() < 0.3 * table["sd"]).all()


@pytest.mark.parametrize(
    ("arms", "given"),
    [(TABLE, {"sigma": 1}), (TABLE, {"mu": 0}), (TABLE, {"cov": np.eye(8)}),
     (pmb.design_matrix(TABLE).to_numpy(), {})],
)  # fmt: skip
def test_a_stated_prior_or_an_array_keeps_standard_normal_coefficients(arms, given):
    found = design_of(M.logit(arms, **given)).toarray()
    np.testing.assert_allclose(found, pmb.design_matrix(TABLE))


@pytest.mark.parametrize("formula", [None, "a + b + c"])
def test_many_levels_keep_the_design_sparse(formula):
    table = pmb.factorial(a=2, b=6, c=20)
    model = M.probit(table, formula)
    assert design_of(model).nnz == 4 * len(table)
    expected = COMMON**2 + EFFECT**2 * sum(same(column) for _, column in table.items())
    np.testing.assert_allclose(covariance(model), expected, atol=1e-9)


@pytest.mark.parametrize("arms", [2000, pmb.factorial(a=2000)], ids=["no columns", "a factor"])
def test_thousands_of_arms_build_no_covariance_matrix(arms):
    def peak(**prior):
        tracemalloc.start()
        M.probit(arms, **prior)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak() < peak(sigma=1) + 2000**2 * 8 / 2
    assert M.probit(arms)["theta"].owner.op.name == "normal"


@pytest.mark.parametrize("backend", ["smc", "gibbs", "ep"])
def test_the_backends_agree_on_a_wide_model_and_it_is_saved(backend, tmp_path):
    model, successes = M.probit(pmb.factorial(a=2, b=13)), np.arange(26) % 7 + 5
    exact = informed(model, successes, 30, "sun").summary()
    informed(model, successes, 30, backend).save(tmp_path / "agent.nc")
    agent = pmb.load(tmp_path / "agent.nc")
    assert ((agent.summary()["mean"] - exact["mean"]).abs() < 0.2 * exact["sd"]).all()
    assert agent.posterior().posterior["theta"].coef[:2].values.tolist() == ["Intercept", "a[1]"]


@pytest.mark.parametrize("model", ["probit", "logit"])
def test_the_command_line_ranks_renamed_levels_alike(model):
    def prob_best(names):
        rows = [f"{name},5000,{s}\n" for name, s in zip(names, [5, 4, 7, 5], strict=True)]
        options = ["--rewards", "s", "--trials", "n", "--model", model, "--format", "csv"]
        out = CliRunner().invoke(main, ["recommend", *options], "k,n,s\n" + "".join(rows)).stdout
        return pd.read_csv(io.StringIO(out), index_col="k")["prob_best"][list(names)].to_numpy()

    # Four standard errors of a difference, with 20,000 effective particles on each side.
    np.testing.assert_allclose(prob_best("abcd"), prob_best("dcba"), atol=0.02)


@pytest.mark.parametrize(
    "dtype",
    [object, "str", "string[python]", "string[pyarrow]", pd.ArrowDtype(pa.string()),
     pd.ArrowDtype(pa.large_string()), pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))],
    ids=str,
)  # fmt: skip
def test_digits_in_any_type_of_text_are_a_factor(dtype):
    table = pd.DataFrame({"k": pd.Series(["1", "2", "30"], dtype=dtype)})
    for formula in (None, "k"):
        found = pmb.design_matrix(table, formula)
        np.testing.assert_array_equal(found, [[1, 0, 0], [1, 1, 0], [1, 0, 1]])
    assert len(M.hierarchical(pd.concat([table] * 2, ignore_index=True), "k").coords["level"]) == 3
