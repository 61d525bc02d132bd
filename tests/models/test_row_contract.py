"""Row models as people write them, against PyMC's own density; and what is refused."""

import pickle
import warnings

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

from pmbandit.agents.fingerprint import fingerprint
from pmbandit.errors import UnsupportedModel
from pmbandit.history import Statistics
from pmbandit.inputs import Input
from pmbandit.models import ReadModel
from pmbandit.models.improper import improper_arms
from pmbandit.rows import DataRows

ARMS = np.array([0, 1, 2, 1, 0])
X = np.array([0.3, -1.2, 0.8, 2.0, 0.1])
REAL, COUNTS = np.array([0.5, 1.5, 0.2, 2.0, 1.1]), np.array([0, 2, 1, 0, 1])
NUMPY = pytensor.compile.mode.Mode("py", None)


def regression(outcome, rows=5, **coords):
    """A model of lines by arm, to which ``outcome`` adds a likelihood of their value."""
    with pm.Model(coords={"arm": ["a", "b", "c"], **coords}) as model:
        arm_idx = pm.Data("arm_idx", ARMS[:rows], dims="pull")
        x = pm.Data("x", X[:rows], dims="pull")
        a, b = pm.Normal("a", dims="arm"), pm.Normal("b", dims="arm")
        outcome(a[arm_idx] + b[arm_idx] * x, model)
    return model


def data(name, values, model, **options):
    """An input with as many rows as the model has."""
    rows = len(model["arm_idx"].get_value())
    return pm.Data(name, np.asarray(values)[:rows], dims=options.pop("dims", "pull"), **options)


def own_mean(mu):
    pm.Deterministic("mean_reward", mu, dims="pull")
    return mu


def shifted_gamma(mu, size):
    return mu - 9 + pm.Gamma.dist(9, 1, size=size)


def laplace_logp(value, mu):
    return -abs(value - mu) - np.log(2)


def laplace_random(mu, rng, size):
    return rng.laplace(mu, size=size)


# Each takes the predictor, the model and the keywords that say what is observed.
OUTCOMES = {
    "normal": (REAL, lambda mu, m, **k: pm.Normal("y", mu, pm.HalfNormal("s"), **k)),
    "noise by input": (REAL, lambda mu, m, **k: pm.Normal("y", mu, pt.exp(m["x"]), **k)),
    "probit": (COUNTS % 2, lambda mu, m, **k: pm.Bernoulli("y", pm.math.invprobit(mu), **k)),
    "exponential": (REAL, lambda mu, m, **k: pm.Exponential("y", pt.exp(mu), **k)),
    "binomial": (
        COUNTS,
        lambda mu, m, **k: pm.Binomial("y", data("n", [2, 5, 1, 3, 4], m), logit_p=mu, **k),
    ),
    "boolean": (
        REAL,
        lambda mu, m, **k: pm.Gumbel("y", pt.switch(~data("new", X > 0, m), mu, 0.5), 1, **k),
    ),
    "mixture": (
        REAL,
        lambda mu, m, **k: pm.Mixture(
            "y", [0.3, 0.7], [pm.Normal.dist(mu, 1), pm.Laplace.dist(0, pm.HalfNormal("s"))], **k
        ),
    ),
    "normal mixture": (
        REAL,
        lambda mu, m, **k: pm.NormalMixture(
            "y", pm.Dirichlet("w", [1, 1]), pt.stack([mu, -mu], axis=1), 1.0, **k
        ),
    ),
    "zero-inflated": (COUNTS, lambda mu, m, **k: pm.ZeroInflatedPoisson("y", 0.7, pt.exp(mu), **k)),
    "hurdle": (
        REAL * (COUNTS > 0),
        lambda mu, m, **k: pm.HurdleLogNormal("y", pm.math.invlogit(mu), mu, 1, **k),
    ),
    "categorical": (
        COUNTS,
        lambda mu, m, **k: pm.Categorical("y", logit_p=mu[:, None] * np.arange(3), **k),
    ),
    "ordinal": (COUNTS, lambda mu, m, **k: pm.OrderedLogistic("y", mu, [-1.0, 1.0], **k)),
    "censored": (
        REAL,
        lambda mu, m, **k: pm.Censored(
            "y", pm.Normal.dist(own_mean(mu)), None, data("end", [1, 1.5, 3, 2, 2], m), **k
        ),
    ),
    "truncated": (
        REAL,
        lambda mu, m, **k: pm.Truncated("y", pm.Logistic.dist(own_mean(mu)), lower=0, **k),
    ),
    "custom dist": (
        REAL,
        lambda mu, m, **k: pm.CustomDist("y", own_mean(mu), dist=shifted_gamma, **k),
    ),
    "custom logp": (
        REAL,
        lambda mu, m, **k: pm.CustomDist(
            "y", own_mean(mu), logp=laplace_logp, random=laplace_random, **k
        ),
    ),
}


def statistics_of(arms, inputs, rewards):
    ones = np.ones(len(arms))
    return Statistics(ones, rewards, 0 * ones, rows=DataRows(arms, inputs, rewards))


def pymc_log_likelihood(model, read, values):
    """PyMC's own log density of each observed row, at one row of the parameters' values."""
    point = read.prior.free.named(read.prior.unconstrain(values[None])[0])
    graph = model.logp(model.observed_RVs[-1], sum=False)[0]
    function = pytensor.function(model.value_vars, graph, mode=NUMPY, on_unused_input="ignore")
    return function(*(point[x.name] for x in model.value_vars))


@pytest.mark.parametrize("name", OUTCOMES)
def test_any_likelihood_on_one_placeholder_row_is_pymcs_own_on_all_rows(name):
    rewards, outcome = OUTCOMES[name]
    full = regression(lambda mu, m: outcome(mu, m, observed=rewards))
    read = ReadModel(regression(lambda mu, m: outcome(mu, m, observed=rewards[:1]), rows=1))
    arms, inputs, outcomes = ReadModel(full).history
    (seen,) = outcomes.values()
    assert np.array_equal(seen, rewards)
    values = read.prior.probes[:1]
    ours = read.row_functions.log_density(values, arms, inputs, seen)[:, 0]
    assert ours == pytest.approx(pymc_log_likelihood(full, read, values[0]), rel=1e-6)
    conditioned = read.conditioned(statistics_of(arms, inputs, seen))
    assert pymc_log_likelihood(conditioned, read, values[0]) == pytest.approx(ours, rel=1e-6)

    # The mean that is maximised is that of the rewards drawn, within 4.5 standard errors.
    point, many = read.from_value_rows(values), np.arange(5).repeat(4000)
    draws = read.draw_rewards_at(point, arms[many], inputs[many], np.random.default_rng(0))
    draws, means = draws.reshape(5, -1), read.means(read.row_scores(point, arms, inputs))[:, 0]
    if name not in ("censored", "truncated"):
        assert (abs(draws.mean(axis=1) - means) < 4.5 * draws.std(axis=1) / 4000**0.5).all()


@pytest.mark.parametrize(
    "outcome",
    [
        lambda mu, m: pm.HurdlePoisson("y", 0.6, pt.exp(mu)),
        lambda mu, m: pm.HurdleNegativeBinomial("y", 0.6, pt.exp(mu), 3.0),
    ],
)
def test_the_mean_of_hurdle_counts_is_that_of_their_probabilities(outcome):
    read, counts = ReadModel(regression(outcome, rows=1)), np.arange(200.0)
    point = read.points({"a": [[0.0, 1, 2]], "b": [[1.0, 1, 1]]})
    rows = np.ones(200, int), np.full((200, 1), -0.5)
    chances = np.exp(read.row_functions.log_density(read.value_rows(point), *rows, counts))
    assert read.row_scores(point, *rows)[0] == pytest.approx(counts @ chances)


def masked(mu, m, distribution=pm.Normal.dist):
    with warnings.catch_warnings(action="ignore"):
        m.register_rv(distribution(mu), "y", observed=np.where(COUNTS == 1, np.nan, REAL))


def mixed(mu):
    return pm.Mixture.dist([0.5, 0.5], [pm.Normal.dist(mu), pm.Normal.dist(mu, 2)])


SPELLINGS = {
    "dims": lambda mu, m: pm.Normal("y", mu, dims="pull"),
    "no dims": lambda mu, m: pm.Normal("y", mu),
    "shape": lambda mu, m: pm.Normal("y", mu, shape=m["x"].shape),
    "fixed shape": lambda mu, m: pm.Normal("y", mu, shape=len(m["x"].get_value())),
    "observed data": lambda mu, m: pm.Normal("y", mu, observed=data("seen", REAL, m)),
    "observed data without dims": lambda mu, m: pm.Normal(
        "y", mu, observed=data("seen", REAL, m, dims=None), shape=mu.shape
    ),
    "deterministics": lambda mu, m: pm.Deterministic(
        "twice", 2 * pm.Normal("y", pm.Deterministic("mu", mu, dims="pull")), dims="pull"
    ),
    "mean by arm": lambda mu, m: (
        pm.Normal("y", mu),
        pm.Deterministic("mean_reward", m["a"] + 2 * m["b"], dims="arm"),
    ),
    "other data": lambda mu, m: (
        pm.Normal("survey", m["a"].mean(), observed=pm.Data("answers", np.ones(5))),
        pm.Normal("y", mu * pm.Data("price", np.ones(3))[m["arm_idx"]] + pytensor.shared(0.0)),
    ),
}


@pytest.mark.parametrize(
    ("name", "rows"),
    [(name, rows) for name in SPELLINGS for rows in ((0, 1, 3) if "dims" in name else (1, 3))],
)
def test_spellings_and_placeholders_change_nothing(name, rows):
    coords = {"pull": list("vwxyz")[:rows]} if rows == 3 else {}
    read = ReadModel(regression(SPELLINGS[name], rows, **coords))
    assert read.inputs.fields == (Input("x", decides=name != "mean by arm"),)
    assert (read.history is not None) == (name.startswith("observed") and rows > 0)
    a, b = np.array([1.0, 2, 3]), np.array([0.5, 0, -1])
    point = read.points({"a": [a], "b": [b]})
    assert read.scores(point, np.array([2.0]))[:, 0] == pytest.approx(a + 2 * b)
    conditioned = read.conditioned(statistics_of(ARMS, X[:, None], REAL))
    density = pymc_log_likelihood(conditioned, read, read.value_rows(point)[0])
    assert density == pytest.approx(-0.5 * (REAL - a[ARMS] - b[ARMS] * X) ** 2 - 0.9189385)


@pytest.mark.parametrize("distribution", [pm.Normal.dist, pm.Poisson.dist, mixed])
def test_what_pymc_would_impute_is_not_observed(distribution):
    def positive(mu):
        return distribution(pt.exp(mu))

    read = ReadModel(regression(lambda mu, m: masked(mu, m, positive)))
    assert read.names == ["a", "b"]
    assert read.likelihood.name == "y"
    assert np.array_equal(read.history[0], ARMS[COUNTS != 1])
    assert np.array_equal(read.history[1][:, 0], X[COUNTS != 1])
    point = read.points({"a": [[0.0, 1, 2]], "b": [[1.0, 1, 1]]})
    assert read.means(read.row_scores(point, ARMS, X[:, None]))[:, 0] == pytest.approx(
        np.exp(ARMS + X)
    )


def test_inputs_of_every_kind_and_a_copy_that_reads_them_alike():
    def outcome(mu, m):
        site = data("site_idx", COUNTS % 2, m)
        features = data("features", np.ones((5, 2)), m, dims=("pull", "feature"))
        others = data("others", np.ones((5, 3)), m, dims=("pull", "other"))
        mu += pm.Normal("c", dims="site")[site] + features @ pm.Normal("d", dims="feature")
        mu += others @ (pm.Normal("e", shape=others.shape[1]) + pm.Normal("f", dims="other"))
        mu += pm.Normal("g", shape=3)[data("group", COUNTS, m)]
        pm.Normal("y", mu, data("noise", REAL, m), observed=REAL)

    read = ReadModel(regression(outcome, site=["n", "s"], feature=["u", "v"]))
    assert read.inputs.fields == (
        Input("features", (2,), columns=("u", "v")),
        Input("group", levels=(0, 1, 2), whole=True),
        Input("noise", decides=False),
        Input("others", (3,)),
        Input("site", levels=("n", "s"), whole=True),
        Input("x"),
    )
    again = pickle.loads(pickle.dumps(read))
    points, (arms, inputs, outcomes) = read.from_value_rows(read.prior.probes), again.history
    (rewards,) = outcomes.values()
    assert np.array_equal(
        read.row_scores(points, arms, inputs), again.row_scores(points, arms, inputs)
    )
    conditioned = read.conditioned(statistics_of(arms, inputs, rewards))
    assert conditioned.named_vars_to_dims["features"] == ("pull", "feature")
    assert np.isfinite(pymc_log_likelihood(conditioned, read, read.prior.probes[0])).all()


def test_paired_scores_are_each_points_own():
    read = ReadModel(regression(lambda mu, m: pm.Normal("y", pt.tanh(mu))))
    rng = np.random.default_rng(0)
    a, b, x = rng.normal(size=(100, 3)), rng.normal(size=(100, 3)), rng.normal(size=(100, 1))
    assert read.paired_scores(read.points({"a": a, "b": b}), x) == pytest.approx(
        np.tanh(a + b * x).T
    )


@pytest.mark.parametrize("name", ["normal", "mixture"])
def test_single_precision(name):
    with pytensor.config.change_flags(floatX="float32"):
        model = regression(lambda mu, m: OUTCOMES[name][1](mu, m, observed=REAL))
    read, exact = ReadModel(model), ReadModel(regression(lambda mu, m: OUTCOMES[name][1](mu, m)))
    rows = exact.prior.probes, ARMS, X[:, None], REAL
    expected = exact.row_functions.log_density(*rows)
    assert read.row_functions.log_density(*rows) == pytest.approx(expected, rel=1e-5)


def test_a_free_reward_by_arm_is_the_short_form_whatever_else_the_model_holds():
    def outcome(mu, m):
        pm.Normal("earlier", mu, observed=REAL, dims="pull")
        pm.Normal("reward", m["a"], dims="arm")

    assert ReadModel(regression(outcome)).inputs is None


def normal(mu):
    return pm.Normal("y", mu, observed=REAL[: mu.shape.eval(mode=NUMPY)[0]])


def centred_logp(value, mu):
    return -((value - mu + mu.mean()) ** 2)


REFUSED = {
    "mean": (
        lambda mu, m: normal(mu * (m["x"] - m["x"].mean())),
        "combines 'x' across pulls, by Sum",
    ),
    "cumsum": (lambda mu, m: normal(mu + m["x"].cumsum()), "combines 'x' across pulls, by Cum"),
    "reversed": (lambda mu, m: normal(mu + m["x"][::-1]), "combines 'x' across pulls"),
    "noise": (lambda mu, m: pm.Normal("y", mu, m["x"].max()), "combines 'x' across pulls, by Max"),
    "order": (lambda mu, m: normal(mu + pt.arange(mu.shape[0])), "number or the order"),
    "own density": (
        lambda mu, m: pm.CustomDist("y", own_mean(mu), logp=centred_logp),
        "density of 'y'",
    ),
    "mean reward": (
        lambda mu, m: (
            normal(mu),
            pm.Deterministic("mean_reward", m["b"] * m["x"].sum(), dims="arm"),
        ),
        "pulls must be independent",
    ),
    "latent": (lambda mu, m: normal(mu + pm.Normal("e", dims="pull")), "'e' is a latent variable"),
    "latent by shape": (
        lambda mu, m: normal(mu + pm.Normal("e", shape=mu.shape)),
        "'e' is a latent variable",
    ),
    "latent of a fixed length": (
        lambda mu, m: normal(mu + pm.Normal("e", shape=5)),
        "'e' is a latent variable",
    ),
    "prior": (lambda mu, m: normal(mu * pm.HalfNormal("s", m["x"].std())), "the prior of 's'"),
    "array": (lambda mu, m: normal(mu + REAL), "an array of the fixed length 5.*pm.Data"),
    "index array": (lambda mu, m: normal(mu + m["a"][ARMS]), "fixed length 5.*pm.Data"),
    "matrix": (lambda mu, m: normal(mu + np.ones((5, 3)) @ m["a"]), "fixed length 5.*pm.Data"),
    "noise array": (lambda mu, m: pm.Normal("y", mu, REAL), "fixed length 5.*pm.Data"),
    "no dims": (lambda mu, m: normal(mu + pm.Data("z", REAL)), "'z' of the fixed length 5"),
    "two outcomes": (lambda mu, m: (normal(mu), pm.Normal("z", mu)), "several outcomes, 'y', 'z'"),
    "no outcome": (lambda mu, m: None, "no outcome"),
    "vectors": (lambda mu, m: pm.Normal("y", mu[:, None], shape=(5, 2)), "one number per pull"),
    "multivariate": (lambda mu, m: pm.MvNormal("y", mu, np.eye(5)), "one number per pull"),
    "potential": (lambda mu, m: pm.Potential("p", -(mu**2)), "Potential 'p'.*CustomDist"),
    "transposed": (
        lambda mu, m: (normal(mu), pm.Data("z", np.ones((3, 5)), dims=("arm", "pull"))),
        "'z' must have 'pull' as its first",
    ),
    "rewards as an input": (
        lambda mu, m: pm.Normal("y", mu, (seen := data("seen", REAL, m)), observed=seen),
        "'seen' holds the observed rewards",
    ),
    "one mean": (
        lambda mu, m: (normal(mu), pm.Deterministic("mean_reward", m["a"].sum())),
        "one value per pull or per arm",
    ),
    "mean of the outcome": (lambda mu, m: own_mean(2 * normal(mu)), "depends on 'y'"),
    "unknown mean": (
        lambda mu, m: pm.CustomDist("y", mu, logp=laplace_logp),
        'knows no mean.*dims="pull"',
    ),
    "discrete": (lambda mu, m: normal(mu + pm.Poisson("k", 1)), "'k' is discrete"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusals_name_the_cause(name):
    outcome, message = REFUSED[name]
    with pytest.raises(UnsupportedModel, match=message):
        ReadModel(regression(outcome))


@pytest.mark.parametrize(
    ("rows", "outcome", "message"),
    [
        (1, REFUSED["mean"][0], "combines 'x' across pulls"),
        (1, REFUSED["latent"][0], "'e' is a latent variable"),
        (1, lambda mu, m: normal(mu + pm.Data("z", [0.0])), "'z' has one row.*dims='pull'"),
        (3, lambda mu, m: normal(mu + m["a"]), r"write a\[arm_idx\]"),
    ],
)
def test_a_placeholders_length_hides_no_fault(rows, outcome, message):
    with pytest.raises(UnsupportedModel, match=message):
        ReadModel(regression(outcome, rows))


@pytest.mark.parametrize("coords", [{}, {"arm": ["a", "b"]}])
def test_a_plain_regression_is_shown_the_row_form(coords):
    with pm.Model(coords=coords) as model:
        pm.Normal("y", pm.Normal("b") * X, observed=REAL)
    with pytest.raises(UnsupportedModel, match=r'pm.Data\("arm_idx", positions, dims="pull"\)'):
        ReadModel(model)
    with model:
        pm.Data("arm_idx", ARMS)
    with pytest.raises(UnsupportedModel, match='dims="pull"' if coords else 'coordinate "arm"'):
        ReadModel(model)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"arm_idx": [0, 1, -1, 0, 0]}, "'arm_idx' hold -1 in row 2"),
        ({"x": [0, np.inf, 0, 0, 0]}, "'x' hold inf in row 1"),
        ({"x": [0.0, 1.0]}, "'x' has 2 rows, but 'arm_idx' has 5"),
    ],
)
def test_a_bad_history_is_refused(changed, message):
    model = regression(lambda mu, m: normal(mu))
    for name, values in changed.items():
        model[name].set_value(np.array(values, model[name].dtype))
    with pytest.raises((ValueError, UnsupportedModel), match=message):
        ReadModel(model)


def test_an_input_that_breaks_the_likelihood_is_found():
    def offset(mu, m):
        pm.Poisson("y", pt.exp(mu + pt.log(data("exposure", np.zeros(5), m))))

    read = ReadModel(regression(offset))
    inputs = np.column_stack([[1.0, 2, 0, -1, 1], X])
    assert read.family.first_impossible(ARMS, np.zeros(5), inputs) == 2
    assert read.family.first_impossible(ARMS[:2], np.ones(2), inputs[:2]) == -1
    assert (
        ReadModel(regression(lambda mu, m: pm.Poisson("y", pt.exp(mu)))).family.first_impossible
        is None
    )
    binomial = ReadModel(regression(OUTCOMES["binomial"][1])).family
    assert (
        binomial.first_impossible(ARMS, np.full(5, 2.0), np.column_stack([[2, 3, 1, 2, 2], X])) == 2
    )


def test_a_position_that_the_model_computes_must_exist():
    def by_year(mu, m):
        pm.Normal("y", mu + pm.Normal("g", shape=3)[data("year", 2020 + COUNTS, m) - 2020])

    read = ReadModel(regression(by_year, rows=1))
    inputs = np.column_stack([X, [2020, 2022, 2021, 2023, 2020]])
    assert read.family.first_impossible(ARMS, REAL, inputs) == 3
    assert np.isfinite(fingerprint(read)["likelihood"]).all()


def test_only_data_that_are_no_rows_are_watched():
    model = regression(
        lambda mu, m: pm.Normal("y", mu * pm.Data("k", 1.0), observed=data("seen", REAL, m))
    )
    read = ReadModel(model)
    pm.set_data({"arm_idx": [0], "x": [1.0], "seen": [0.0]}, model)
    read.warn_if_data_changed()
    assert len(pickle.loads(pickle.dumps(read)).history[0]) == 5
    pm.set_data({"k": 2.0}, model)
    with pytest.warns(UserWarning, match=r"'k' has changed.*context="):
        read.warn_if_data_changed()


def test_under_flat_priors_an_arm_needs_rows_that_span_its_coefficients():
    with pm.Model(coords={"arm": ["a", "b", "c"]}) as model:
        arm_idx, x = pm.Data("arm_idx", [0], dims="pull"), pm.Data("x", [0.0], dims="pull")
        a, b = pm.Flat("a", dims="arm"), pm.Flat("b", dims="arm")
        pm.Laplace("y", a[arm_idx] + b[arm_idx] * x, 1)
    read = ReadModel(model)
    assert improper_arms(read, read.no_data()).all()
    assert improper_arms(read, statistics_of(ARMS, X[:, None], REAL)).tolist() == [0, 0, 1]
    arms, inputs = np.r_[ARMS, 2], np.r_[X, 0.0][:, None]
    assert improper_arms(read, statistics_of(arms, inputs, np.ones(6))) is None
