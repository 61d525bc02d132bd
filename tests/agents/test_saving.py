"""Saving and loading. Run as a script, this file is the new process that resumes the agents."""

import datetime as dt
import json
import os
import signal
import subprocess
import sys
from collections import Counter, defaultdict, deque
from pathlib import Path

import h5netcdf
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import pmbandit as pmb
from pmbandit import storage
from pmbandit.backends import BUILT_IN, NUTS, SMC, Backend, Gibbs

FIXTURES = Path(__file__).parents[1] / "fixtures"
ARMS = pmb.factorial(colour=["red", "blue"], size=2)


def written(sigma=1.0, swap=False, link=pm.math.invprobit, labels="abc", price=None, name="slope"):
    with pm.Model(coords={"arm": list(labels)}) as model:
        priors = [("base", -0.5, 1.0), (name, 0.0, sigma)]
        found = {x[0]: pm.Normal(*x) for x in (priors[::-1] if swap else priors)}
        rate = link(found["base"] + found[name] * np.arange(len(labels)))
        pm.Bernoulli("reward", p=rate, dims="arm")
        if price:
            pm.Deterministic("mean_reward", rate * price, dims="arm")
    return model


def student(nu=4):
    with pm.Model(coords={"arm": list("abc")}) as model:
        mean, sd = pm.Normal("mean", dims="arm"), pm.HalfNormal("sd")
        pm.StudentT("reward", nu=nu, mu=mean, sigma=sd, dims="arm")
    return model


class Sticky(pmb.Agent):
    __slots__ = ("calls",)

    def __init__(self, arms, bonus, **options):
        super().__init__(arms, "bernoulli", **options)
        self.bonus, self.calls, self._recent = bonus, 0, deque(maxlen=3)
        self.noise = np.random.default_rng(5)

    def compute_indices(self, t):
        self.calls += 1
        self._recent.append(self.noise.normal())
        return self.bonus(self.calls) * sum(self._recent) * self.rng.random(len(self.arms))


class BetaDraws(Backend):
    def __init__(self, extra=1.0):
        self.extra = extra

    def update(self, model, state, statistics, rng):
        return {"a": statistics.total + self.extra, "b": statistics.failures + self.extra}

    def draw(self, model, state, n, rng):
        return model.points({"rate": rng.beta(state["a"], state["b"], (n, model.arms))})


def halving(t):
    return 0.5 ** (t / 100)


def thompson(model, backend="auto", **options):
    return lambda: pmb.ThompsonSampling(model(), backend, seed=1, **options)


def probit():
    return pmb.models.probit(ARMS, "colour * size", mu=-0.2)


def beta():
    return pmb.models.bernoulli(ARMS, 2, [1, 2, 3, 4])


QUICK = {
    "epsilon": lambda: pmb.EpsilonGreedy(ARMS, pmb.schedules.InverseSqrt(3), 0.1, seed=1),
    "own schedule": lambda: pmb.EpsilonGreedy(4, halving, seed=1),
    "softmax": lambda: pmb.Softmax(ARMS, 0.3, seed=1, discount=0.95, floor=0.05),
    "ucb": lambda: pmb.UCB(ARMS, 0.5, pmb.schedules.Inverse(), seed=1),
    "tuned": lambda: pmb.UCBTuned(ARMS, seed=1),
    "ucbv": lambda: pmb.UCBV(ARMS, 2, seed=1),
    "kl": lambda: pmb.KLUCB(ARMS, "poisson", 1, True, seed=1),
    "empirical": lambda: pmb.EmpiricalKLUCB(ARMS, seed=1, discount=0.99),
    "own policy": lambda: Sticky(ARMS, halving, seed=1),
    "profitable": lambda: pmb.Profitable(pmb.KLUCB(ARMS, seed=1, floor=0.1), [0.3, 0.9, 0.5, 0.7]),
    "conjugate": thompson(beta, keep_rewards=True, draws=2),
    "bayes ucb": lambda: pmb.BayesUCB(beta(), c=1, seed=1),
    "ids": lambda: pmb.InformationDirected(beta(), horizon=2000, seed=1),
    "even split": lambda: pmb.EvenSplit(beta(), seed=1),
    "top two": lambda: pmb.TopTwo(beta(), beta=0.3, seed=1),
    "own backend": thompson(beta, BetaDraws()),
    "smc": thompson(probit, SMC(300)),
    "sun": thompson(probit, "sun"),
    "gibbs": thompson(probit, Gibbs(10, draws=50)),
    "ep": thompson(probit, "ep"),
    "drift": thompson(lambda: pmb.models.probit(3, periods=2), pmb.backends.Drift(200)),
    "sparse": thompson(lambda: pmb.models.hierarchical(3), pmb.backends.Sparse(200)),
}
SLOW = {
    "nuts": thompson(written, NUTS(100, 100)),
    "auto": thompson(written),
    "plain smc": thompson(probit, SMC(300, move=False)),
    "cutoff": thompson(probit, SMC(300, cutoff=30)),
    "student": thompson(student, SMC(200)),
    "hierarchical": thompson(lambda: pmb.models.hierarchical(ARMS, "colour + size"), SMC(300)),
    "logit": thompson(lambda: pmb.models.logit(np.eye(2), cov=[[1, 0.5], [0.5, 2]]), SMC(300)),
    "poisson": thompson(lambda: pmb.models.poisson(3)),
    "exponential": thompson(lambda: pmb.models.exponential(3, 1, 1)),
    "normal": thompson(lambda: pmb.models.normal(3)),
    "ids smc": lambda: pmb.InformationDirected(probit(), SMC(300), seed=1, discount=0.99),
    "top two ep": lambda: pmb.TopTwo(probit(), "ep", seed=1),
    "profitable smc": lambda: pmb.Profitable(pmb.BayesUCB(probit(), SMC(300), seed=1), 0.6, 5),
}
PASSED = {
    "own schedule": lambda: {"schedule": halving},
    "own policy": lambda: {"policy": Sticky, "bonus": halving},
    "own backend": lambda: {"backend": BetaDraws()},
    "nuts": lambda: {"model": written()},
    "auto": lambda: {"model": written()},
    "student": lambda: {"model": student()},
}


def play(agent, rounds, seed):
    """The decisions, and at the end figures in which a last digit would show."""
    rng, record = np.random.default_rng(seed), []
    has_periods = not isinstance(agent, pmb.Profitable) and agent.inputs.period is not None
    period = {"period": seed - 1} if has_periods else None
    for _ in range(rounds):
        shown = agent.select() if isinstance(agent, pmb.Profitable) else agent.select(2)
        rates = 0.4 + 0.05 * agent.arms.get_indexer(shown)
        agent.update(shown, rng.random(len(shown)) < rates, elapsed=1, context=period)
        record.append(shown.tolist())
    return [*record, agent.summary().to_csv()]


def resume(folder):
    found = {}
    for path in Path(folder).glob("*.nc"):
        name = path.stem.removesuffix(" fitted")
        found[path.stem] = play(pmb.load(path, **PASSED.get(name, dict)()), 200, 2)
    Path(folder, "found.json").write_text(json.dumps(found))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agent.nc"


@pytest.mark.filterwarnings("ignore::pmbandit.SamplingWarning")  # NUTS is given very few draws
@pytest.mark.parametrize("makers", [QUICK, pytest.param(SLOW, marks=pytest.mark.slow)])
def test_a_new_process_makes_the_same_decisions(makers, tmp_path):
    expected = {}
    for name, make in makers.items():
        agent = make()
        play(agent, 20, 1)  # ends in reading, while the fit is older than the data
        if name in ("smc", "ids", "gibbs"):
            agent.select()
            agent.save(tmp_path / f"{name} fitted.nc")
            expected[f"{name} fitted"] = play(agent, 200, 2)
        agent.save(tmp_path / f"{name}.nc")
        assert set(storage.read(tmp_path / f"{name}.nc")[0]["policy"]["attributes"]["values"]) == (
            {"calls", "_recent", "noise"} if name == "own policy" else set()
        ), "a new attribute of a built-in agent needs a name in the format"
        expected[name] = play(agent, 200, 2)
    one_core = os.environ | {"OPENBLAS_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1"}
    subprocess.run([sys.executable, __file__, tmp_path], check=True, env=one_core)
    found = json.loads((tmp_path / "found.json").read_text())
    assert [name for name in expected if found[name] != expected[name]] == []


def test_the_cases_above_name_every_backend():
    assert BUILT_IN.keys() <= QUICK.keys() | SLOW.keys()


def test_saving_changes_no_decision_and_keeps_the_evidence(path):
    saved, twin = (pmb.ThompsonSampling(pmb.models.poisson(2, 1, 1), seed=1) for _ in range(2))
    for agent in (saved, twin):
        agent.update([0, 1, 1], [3, 4, 2])
    saved.save(path)
    assert pmb.load(path).log_evidence() == twin.log_evidence()
    assert play(saved, 20, 1) == play(twin, 20, 1)


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_kill_during_save_leaves_the_earlier_file(path):
    pmb.UCB(3).save(path)
    before = path.read_bytes()
    script = (
        "import os, sys, pmbandit as pmb\n"
        "os.fsync = lambda fd: (os.ftruncate(fd, 999), os.kill(os.getpid(), 9))\n"
        "pmb.UCB(5).save(sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGKILL
    assert path.read_bytes() == before
    assert len(pmb.load(path).arms) == 3


def test_a_failed_save_leaves_nothing_behind(path, monkeypatch):
    pmb.UCB(3).save(path)
    with pytest.raises(TypeError, match="cannot hold a object"):
        pmb.UCB([object(), "b"]).save(path)
    with pytest.raises(FileNotFoundError, match="no folder"):
        pmb.UCB(3).save(path.parent / "absent" / "agent.nc")

    def full(fd):
        raise OSError("no space left")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="no space"):
        pmb.UCB(5).save(path)
    assert [x for x in path.parent.iterdir() if x.suffix != ".lock"] == [path]
    assert len(pmb.load(path).arms) == 3


def test_broken_foreign_and_newer_files(path):
    agent = pmb.UCB(3)
    agent.update(0, 1234.5)
    agent.save(path)
    whole = path.read_bytes()
    changed = whole.replace(np.float64(1234.5).tobytes(), np.float64(1234.25).tobytes())
    for data in (b"", whole[:5], whole[: len(whole) // 2], whole[:-1], changed):
        path.write_bytes(data)
        with pytest.raises(ValueError, match="cut off or damaged"):
            pmb.load(path)
    path.write_text("arm,reward\n")
    with pytest.raises(ValueError, match="not a NetCDF"):
        pmb.load(path)
    xr.Dataset({"x": ("n", [1.0])}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ValueError, match="not one that"):
        pmb.load(path)
    path.write_bytes(whole)
    with h5netcdf.File(path, "a") as file:
        file.attrs["pmbandit_format"] = 3
    with pytest.raises(ValueError, match=r"newer format 3.*upgrade"):
        pmb.load(path)


@pytest.fixture(scope="module")
def hand_written(tmp_path_factory):
    agent = pmb.ThompsonSampling(written(), SMC(2000), seed=1)
    agent.update(list("abc"), [10, 30, 60], trials=100)
    agent.select()
    path = tmp_path_factory.mktemp("saved") / "agent.nc"
    agent.save(path)
    return agent, path


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sigma": 1.001}, "prior"),
        ({"link": pm.math.invlogit}, "likelihood"),
        ({"labels": "abd"}, "lacks the arm 'c'"),
        ({"labels": "abcd"}, "new arm 'd'"),
        ({"labels": "cba"}, "another order"),
        ({"price": 2.0}, "mean rewards"),
        ({"name": "other"}, "variables"),
    ],
)
def test_another_model_is_refused(hand_written, change, message):
    with pytest.raises(ValueError, match=f"not the model that was saved: .*{message}"):
        pmb.load(hand_written[1], written(**change))


def test_variables_in_another_order_are_refitted(hand_written):
    agent, path = hand_written
    ours, theirs = agent.summary(), pmb.load(path, written(swap=True)).summary()
    # Four standard errors of a difference, at an effective size of 500 each.
    assert (abs(ours["mean"] - theirs["mean"]) < 4 * ours["sd"] * np.sqrt(2 / 500)).all()


def test_another_shape_of_likelihood_is_refused(path):
    pmb.ThompsonSampling(student()).save(path)
    with pytest.raises(ValueError, match="likelihood"):
        pmb.load(path, student(nu=5))


def test_a_changed_ready_made_model_is_asked_for(path):
    with beta() as model:
        pm.Potential("tilt", model["rate"][0])
    pmb.ThompsonSampling(model).save(path)
    with pytest.raises(ValueError, match=r"'tilt' was added.*model="):
        pmb.load(path)
    with pytest.raises(ValueError, match="prior"):
        pmb.load(path, beta())
    assert pmb.load(path, model).backend.name == "smc"


def test_what_is_missing_or_wrong_is_named(path, hand_written):
    with pytest.raises(ValueError, match="needs model="):
        pmb.load(hand_written[1])
    QUICK["own policy"]().save(path)
    with pytest.raises(ValueError, match=r"policy= \(your class Sticky\), bonus="):
        pmb.load(path)
    with pytest.raises(TypeError, match="saved class Sticky"):
        pmb.load(path, policy=pmb.UCB, bonus=halving)
    with pytest.raises(ValueError, match="0 or 1"):
        pmb.load(path, policy=Sticky, bonus=halving).update("red|0", 2)
    QUICK["own schedule"]().save(path)
    with pytest.raises(ValueError, match="epsilon="):
        pmb.load(path)
    with pytest.raises(TypeError, match="no use for model="):
        pmb.load(path, beta(), epsilon=halving)
    QUICK["own backend"]().save(path)
    with pytest.raises(ValueError, match=r"backend=.*BetaDraws"):
        pmb.load(path)
    with pytest.raises(ValueError, match="with_backend"):
        pmb.load(path, backend=BetaDraws(2.0))


def test_subclasses_of_built_in_classes(path):
    class Tempered(pmb.ThompsonSampling):
        def __init__(self, heat):
            super().__init__(beta(), draws=3, seed=1)
            self.options = {"heat": heat}

    class Lender(pmb.Profitable):
        pass

    agent = Lender(Tempered(2.0), 0.4)
    agent.branch = "north"
    agent.save(path)
    loaded = pmb.load(path, policy=Tempered, wrapper=Lender)
    assert (loaded.branch, loaded.options, loaded.draws) == ("north", {"heat": 2.0}, 3)
    assert play(loaded, 20, 1) == play(agent, 20, 1)


@pytest.mark.parametrize("build", [pmb.models.probit, pmb.models.hierarchical])
def test_no_formula_is_evaluated(build, path, monkeypatch):
    agent = pmb.ThompsonSampling(build(ARMS, "colour + size"))
    agent.save(path)
    monkeypatch.setitem(sys.modules, "formulaic", None)
    assert pmb.load(path).read_model.source.coords == agent.read_model.source.coords


@pytest.mark.parametrize(
    "labels",
    [[2, 1, 0], [0.5, 1e-300, np.inf], [1, "1", 2.5], ["", "é\0日本🎰", "nan"], [True, False],
     [2**70, 1], pd.date_range("2024-03-30", periods=3, tz="Europe/Paris"), [dt.date(2024, 1, 1)]],
)  # fmt: skip
def test_labels_survive(labels, path):
    agent = pmb.UCB(labels)
    agent.save(path)
    pd.testing.assert_index_equal(pmb.load(path).arms, agent.arms, exact=True)


def test_levels_stay_text(path):
    levels = ["=1+1", "<b>", "a|b", "[red]", "$x$", "NA"]
    arms = pmb.factorial(text=levels, size=[3, 1])
    arms = arms.assign(price=np.arange(12) / 2, note="None", band=pd.cut(np.arange(12), 2))
    agent = pmb.ThompsonSampling(pmb.models.probit(arms[["text", "size"]]), "ep", arms=arms)
    agent.save(path)
    loaded = pmb.load(path)
    pd.testing.assert_frame_equal(loaded.current_parts().arms.table, arms)
    assert loaded.select(context={"text": "NA", "size": 1}) == "NA|1"
    assert loaded.read_model.source.coords == agent.read_model.source.coords


def test_plain_values_keep_their_types(path):
    values = {
        "nested": {1: (2.0, None), "$": [{3}, b"\0", -np.inf, 1j]},
        "counters": [Counter("aab"), defaultdict(list, a=[1])],
        "scalars": [np.float32(0.1), np.int8(3), np.True_, np.str_("x"), np.datetime64("2024-01")],
        "arrays": [np.array(["a", "bc"]), np.eye(2, dtype=bool), np.empty((0, 3)), np.array(2)],
        "series": pd.Series([1, None], ["a", "b"], "Int64", "name"),
        "a/b": np.arange(3, dtype=np.uint64),
        "a b": np.ones(3),
    }
    storage.write(path, values | {"columns": np.arange(6.0).reshape(2, 3).T})
    found, _ = storage.read(path)
    assert found.pop("columns").flags.f_contiguous
    assert repr(found) == repr(values)


def test_a_file_of_format_1_opens_with_a_variable_that_is_now_a_constraint():
    with pm.Model(coords={"arm": ["a", "b"]}) as model:
        rate = pm.Beta("rate", 1, 1, dims="arm")
        pm.Deterministic("admissible", rate < 0.5, dims="arm")
        pm.Bernoulli("reward", rate, dims="arm")
    agent = pmb.load(FIXTURES / "format1_admissible.nc", model)
    assert (agent.min_admissible, agent.select()) == (0, "b")
    assert agent.statistics.total.tolist() == [20, 80]


def test_files_of_format_1_open_whole():
    agent = pmb.load(FIXTURES / "format1_probit_smc.nc")
    assert (type(agent), agent.backend.particles, agent.floor) == (pmb.ThompsonSampling, 200, 0.05)
    assert agent.arms.tolist() == ["red|0", "red|1", "blue|0", "blue|1"]
    assert agent.summary()["total"].tolist() == [5, 10, 20, 40]
    assert agent.prob_best().idxmax() == "blue|1"
    assert agent.select(context={"colour": "red"}).startswith("red")

    agent = pmb.load(FIXTURES / "format1_epsilon_schedule.nc")
    assert (agent.epsilon, agent.discount) == (pmb.schedules.InverseSqrt(2.0), 0.5)
    assert agent.arms.tolist() == [7, "é"]
    assert agent.summary()[["pulls", "estimate"]].to_numpy().tolist() == [[0.5, 1.0], [1.0, 2.0]]

    agent = pmb.load(FIXTURES / "format1_profitable.nc")
    assert (type(agent.agent), agent.rounds) == (pmb.BayesUCB, 101)
    assert agent.thresholds.to_dict() == {"young": 0.9, "old": 0.8}
    assert agent.select().tolist() == ["old"]

    agent = pmb.load(FIXTURES / "format1_hierarchical_ids.nc")
    assert (type(agent), agent.horizon) == (pmb.InformationDirected, 1000)
    assert agent.read_model.source.coords["term"] == ("colour", "size", "(arm)")
    assert agent.prob_best().idxmax() == "blue|1"


def test_xarray_opens_a_file():
    with xr.open_dataset(FIXTURES / "format1_probit_smc.nc", engine="h5netcdf") as file:
        assert file["history.pulls"].to_numpy().tolist() == [100] * 4


if __name__ == "__main__":
    resume(sys.argv[1])
