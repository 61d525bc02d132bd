"""The predictors of the ready-made row models, looked at without an agent."""

import warnings

import formulaic
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

import pmbandit as pmb
from pmbandit.models import graphs
from pmbandit.models.recipe import recipe_of

ARMS = pd.DataFrame(
    {"colour": ["red", "blue", "red", "blue"], "price": [1.0, 2.0, 4.0, 9.0]}, list("abcd")
)


def visitors(n, seed, spread=1.0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": 45 + spread * rng.uniform(-20, 20, n),
            "net income": rng.lognormal(10, 0.5, n),
            "device": rng.choice(["phone", "desktop", "tablet"], n),
            "member": rng.random(n) < 0.3,
            "day": rng.integers(0, 7, n),
        }
    )


SAMPLE = visitors(300, 0)


def with_arms(rows, seed):
    arm = np.random.default_rng(seed).choice(ARMS.index, len(rows))
    return rows.assign(arm=arm).join(ARMS, on="arm")


def design_at(model, rows):
    """The predictor at each unit vector of coefficients, from the model's own graph."""
    data = {}
    for variable in model.data_vars:
        name = variable.name.removesuffix("_idx")
        if name in model.coords and name != variable.name:
            data[variable] = pd.Index(model.coords[name]).get_indexer(rows[name])
        else:
            data[variable] = rows[variable.name].to_numpy()
    theta = model[next(name for name in ("theta_", "theta") if name in model.named_vars)]
    at = theta.type()
    given = {x: pt.as_tensor(values.astype(x.dtype)) for x, values in data.items()} | {theta: at}
    first = graphs.parameters_of(model["reward"])[0]
    eta = first if isinstance(model["reward"].owner.op, pm.Normal) else first.owner.inputs[0]
    predict = graphs.interpreted([at], graphs.substitute(eta, given))
    size = len(recipe_of(model).arguments["design"]["coefs"])
    return np.column_stack([predict(unit).copy() for unit in np.eye(size)])


def prior_covariance(model, rows):
    design = design_at(model, rows) * recipe_of(model).arguments["sigma"]
    return design @ design.T


def outside(first, second):
    """The largest share of a column of ``first`` that the columns of ``second`` do not span."""
    first, second = (
        x[:, x.any(axis=0)] / np.abs(x[:, x.any(axis=0)]).max(0) for x in (first, second)
    )
    return np.abs(first - second @ np.linalg.lstsq(second, first, rcond=1e-11)[0]).max()


@pytest.mark.parametrize(
    "formula",
    [
        "arm * (age + device)",
        "colour * device + price * log(`net income`)",
        "arm:age",
        "0 + age + age:price",
        "0 + arm + arm:poly(age, 3)",
        "0 + poly(age, 2)",
        "I(age**2) + age + colour:poly(age, 2, raw=True):member",
        "arm * bs(age, df=5, extrapolation='clip')",
        "bs(age, df=4, degree=2, extrapolation='extend') + log(Q('net income'))",
        "bs(np.log(age), 4, extrapolation='clip')",
        "colour * cr(age, df=4)",
        "cc(age, df=4)",
        "C(day) * colour + C(device, contr.sum)",
        "C(day) + arm:day + C(price):age",
        "I(price / age) + np.sqrt(age) + np.maximum(age - 50, 0) + np.log1p(age % 7)",
        "arm * I((age > 40) & ~member) + I(device == 'phone'):age + age",
        "0 + scale(age):center(`net income`)",
        "np.where(member, age, -price) + {age * (device != 'tablet')}",
    ],
)
def test_the_predictor_spans_what_formulaic_does_on_fresh_rows(formula):
    fresh = with_arms(visitors(400, 1, spread=1.4), 2)
    spec = formulaic.model_matrix(formula, with_arms(SAMPLE, 3)).model_spec
    with warnings.catch_warnings(action="ignore"):
        # formulaic takes a boolean for a number, where each of its two values has an effect here.
        theirs = np.asarray(spec.get_model_matrix(fresh), float)
        if ":member" in formula:
            theirs = np.hstack([theirs, spec.get_model_matrix(fresh.assign(member=~fresh.member))])
    ours = design_at(pmb.models.logit(ARMS, formula, context=SAMPLE), fresh)
    assert outside(theirs, ours) < 1e-8
    assert outside(ours, theirs) < 1e-8


def test_by_default_each_arm_has_its_own_coefficients_on_standardised_numbers():
    sample = SAMPLE[["age", "net income"]]
    model = pmb.models.logit(["a", "b"], context=sample, sigma=2)
    z = np.c_[np.ones(300), (sample - sample.mean()) / sample.std(ddof=0)]
    assert design_at(model, sample.assign(arm="b")) == pytest.approx(np.c_[0 * z, z])
    assert graphs.constant(graphs.parameters_of(model["theta"])[1]) == pytest.approx(2)


def test_a_b_spline_is_level_beyond_the_sample():
    model = pmb.models.logit(ARMS, "bs(age, df=5)", context=SAMPLE)
    design = design_at(model, pd.DataFrame({"arm": "a", "age": [SAMPLE.age.max(), 1e6]}))
    assert design[0] == pytest.approx(design[1])


@pytest.mark.parametrize(
    "formula",
    [None, "arm * (I(age**2) + age + device)", "colour * cr(age, df=4) + price * poly(age, 3)"],
)
def test_units_origins_and_orders_leave_the_prior_as_it_is(formula):
    def changed(rows):
        device = pd.Categorical(rows.device, ["tablet", "phone", "desktop"])
        return rows.assign(age=2027 - rows.age * 12, device=device, member=~rows.member).iloc[
            :, ::-1
        ]

    fresh, arms = with_arms(visitors(30, 1), 2), ARMS.assign(price=100 * ARMS.price + 7)
    first = pmb.models.logit(ARMS, formula, context=SAMPLE)
    second = pmb.models.logit(arms.iloc[::-1, ::-1], formula, context=changed(SAMPLE)[::-1])
    assert prior_covariance(second, changed(fresh)) == pytest.approx(
        prior_covariance(first, fresh), rel=1e-7
    )


def test_every_declared_level_counts_and_a_boolean_has_both():
    sample = pd.DataFrame({"plan": pd.Categorical(["free"], ["free", "paid"]), "new": [True]})
    assert pmb.models.probit(["a"], context=sample).coords["coef"] == (
        *("arm[a]", "arm[a]:plan[free]", "arm[a]:plan[paid]"),
        *("arm[a]:new[False]", "arm[a]:new[True]"),
    )
    model = pmb.models.probit(["a"], "C(day, levels=range(9))", context=SAMPLE)
    assert model.coords["day"] == tuple(range(9))


def test_a_dot_stands_for_all_columns_and_hashed_values_are_levels():
    model = pmb.models.logit(["a"], "0 + arm:.", context=SAMPLE[["age", "day"]])
    assert model.coords["coef"] == ("arm[a]:age", "arm[a]:day")
    assert len(pmb.models.logit(2, "hashed(device, 99)", context=SAMPLE).coords["coef"]) == 4


def test_the_model_holds_a_bounded_part_of_the_columns_that_it_uses():
    log = visitors(5000, 0).assign(arm="a", reward=np.nan, at=pd.Timestamp("2026-01-01"))
    model = pmb.models.hierarchical(ARMS, "arm * (age + device)", context=log)
    assert [x.name for x in model.data_vars] == ["arm_idx", "age", "device_idx"]
    assert model["age"].get_value().shape == (256,)
    assert np.isin(model["age"].get_value(), log.age).all()


def test_a_prior_is_given_by_term_or_by_coefficient():
    sigma = {"arm[b]:age": 3, "arm:age": 0.1}
    model = pmb.models.logit(["a", "b"], context=SAMPLE[["age"]], mu=-3, sigma=sigma)
    means, sds = map(graphs.constant, graphs.parameters_of(model["theta"]))
    assert (means.tolist(), sds.tolist()) == ([-3, 0, -3, 0], [4, 0.1, 4, 3])


def test_hierarchical_has_few_scales_however_many_columns_there_are():
    model = pmb.models.hierarchical(ARMS, context=SAMPLE)
    scales = graphs.constant(graphs.parameters_of(model["scale"])[1])
    assert dict(zip(model.coords["term"], scales, strict=True)) == {
        **dict.fromkeys(["colour", "price", "(context)", "(columns):(context)"], 0.5),
        **dict.fromkeys(["(arm)", "(arm):(context)"], 0.1),
    }


def test_linear_is_flat_in_just_enough_coefficients():
    arms = pmb.factorial(colour=2, font=3).assign(twice=[0, 0, 0, 2, 2, 2], one=1)
    assert len(pmb.models.linear(arms).coords["flat_coef"]) == 4
    assert len(pmb.models.linear(arms, "colour * font").coords["flat_coef"]) == 6
    assert len(pmb.models.linear(3, context=SAMPLE).coords["flat_coef"]) == 3


@pytest.mark.parametrize(
    ("context", "formula", "message"),
    [
        (np.ones((3, 2)), None, "must be a DataFrame"),
        (SAMPLE[:0], None, "no rows"),
        (pd.DataFrame(np.eye(2)), None, "add_prefix"),
        (SAMPLE[["age", "age"]], None, "'age' stands twice"),
        (SAMPLE.assign(age=3.3), None, "'age'.*constant"),
        (SAMPLE.assign(age=SAMPLE.age.mask(SAMPLE.index == 7)), None, "'age'.*nan in row 7"),
        (SAMPLE.assign(age=np.inf), None, "'age'.*inf in row 0"),
        (SAMPLE.assign(device=SAMPLE.device.mask(SAMPLE.index == 2)), None, "'device'.*row 2"),
        (SAMPLE.assign(at=pd.date_range("2026", periods=300)), None, "'at'.*weekday"),
        (SAMPLE.assign(user=SAMPLE.index.astype(str)), None, "'user'.*300 levels"),
        (SAMPLE.assign(mixed=[1, "a"] * 150), None, "'mixed'.*mixed"),
        (SAMPLE.assign(price=SAMPLE.age), None, "both the arms and context.*'price'"),
        (SAMPLE.assign(reward=SAMPLE.age), None, "cannot be named 'reward'"),
        (SAMPLE.assign(device_idx=SAMPLE.day), None, "'device_idx'"),
        (SAMPLE, "arm * aeg", "'aeg' is none of the columns"),
        (SAMPLE, "age + log(aeg)", "'aeg'"),
        (SAMPLE, "arm + colour", "names no column of context"),
        (SAMPLE, "reward ~ age", "left-hand side"),
        (None, SAMPLE, "as context="),
        (SAMPLE, "age +", "cannot read"),
        (SAMPLE, "log(day)", r"'log\(day\)'.*-inf for a row"),
        (SAMPLE, "lag(age)", "as a column of context"),
        (SAMPLE, "I(age - age.mean())", "as a column of context"),
        (SAMPLE, "C(age // 10)", "levels are not known"),
        (SAMPLE, "C(day, levels=[1, 2])", "which is no level"),
        (SAMPLE, "I(age * device)", "single numbers"),
        (SAMPLE, "bs(age, df=4, extrapolation='na')", "'clip' or 'extend'"),
    ],
)
def test_what_cannot_be_used_is_refused_by_name(context, formula, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pmb.models.probit(ARMS, formula, context=context)


@pytest.mark.parametrize(
    ("build", "prior", "message"),
    [
        ("logit", {"sigma": {"age": 1}}, "none of the terms"),
        ("logit", {"sigma": 0}, "above 0"),
        ("logit", {"sigma": 1, "cov": np.eye(4)}, "not both"),
        ("logit", {"cov": np.eye(3)}, "shape"),
        ("linear", {"mu": 50}, "give kappa"),
        ("linear", {"kappa": 0}, "depends on the visitor"),
        ("linear", {"kappa": {"arm[a]": 1}}, "all of a term's"),
        ("linear", {"sigma": 0}, "above 0"),
    ],
)
def test_a_prior_that_makes_no_sense_is_refused(build, prior, message):
    with pytest.raises(ValueError, match=message):
        getattr(pmb.models, build)(["a", "b"], context=SAMPLE[["age"]], **prior)
