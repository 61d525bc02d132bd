"""One function per target. Each yields results."""

import gc
import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special

import pmbandit as pmb
from benchmarks import peers
from benchmarks.common import Result, ess, faster, history, play, richer, seconds, show, truth
from benchmarks.memory import memory
from pmbandit.backends import SUN, Gibbs
from pmbandit.backends.sun.additive import Additive
from pmbandit.numerics.rows import observed_rows
from tests.backends import dense_tilting


def _probit(size, backend="auto"):
    return pmb.ThompsonSampling(pmb.models.probit(pmb.beds.factorial_arms(size), sigma=1), backend)


def _round(agent, size, repeats=9):
    rates = [truth(size, seed) for seed in range(repeats + 1)]
    return seconds(lambda i: play(agent.copy(i), rates[i], 400, i), repeats) / 400


def _refit(nuts, size):
    data = [history(size, 200, seed) for seed in range(6)]
    return seconds(lambda i: nuts(*data[i], i))


def s1():
    ours = _round(_probit(30), 30, 21)
    yield faster("smc round, 30 arms; tuned NUTS", ours, _refit(peers.TunedNuts(30), 30), 1000)
    design, rewards = peers.rows(30, *history(30, 400, 0))
    order = np.random.default_rng(0).permutation(400)
    for n in (5000, 500):
        ibis = seconds(lambda _, n=n: peers.ibis(design[order], rewards[order], n), 3) / 400
        yield faster(f"smc round, 30 arms; particles, N = {n:,}", ours, ibis, 25)


def s2():
    ours = _round(_probit(480), 480)
    yield faster("smc round, 480 arms; tuned NUTS", ours, _refit(peers.TunedNuts(480), 480), 300)


def s3():
    beta = pmb.ThompsonSampling(pmb.models.bernoulli(pmb.beds.factorial_arms()))
    rates, costs = truth(30, 0), {}
    for agent in (_probit(30), _probit(30, "nuts"), beta):
        for n in (10**3, 10**6):
            pulls, total = history(30, n, 0)
            rng, times = np.random.default_rng(0), []
            for seed in range(8):
                tracemalloc.start() if seed == 7 else None
                live = agent.copy(seed)
                live.update(live.arms, total, trials=pulls)
                live.select()

                def batch(_, live=live, rng=rng):
                    shown = live.select(100)
                    live.update(shown, rng.random(100) < rates[shown].to_numpy())

                times.append(seconds(lambda _: [batch(i) for i in range(3)], 1) / 3)
            gc.collect()
            costs[n] = np.median(times[:7]), tracemalloc.get_traced_memory()[0]
            tracemalloc.stop()
        (early, small), (late, large) = costs.values()
        name = agent.backend.name
        yield faster(f"{name}, 100 pulls after 10⁶; after 10³", late, early, 1 / 1.5)
        kilobytes = (f"{size / 1000:,.0f} kB" for size in (large, small))
        yield Result(f"{name}, memory after 10⁶; after 10³", *kilobytes, small / large, 0.95)


def _hand_written(predictor):
    with pm.Model(coords={"arm": pmb.beds.factorial_arms().index}) as model:
        eta = pm.Deterministic("eta", predictor(peers.bed_design(30)), dims="arm")
        pm.Bernoulli("reward", pm.math.invprobit(eta), dims="arm")
    return pmb.ThompsonSampling(model, "smc")


def s4():
    for name, predictor, target in (
        ("Student-t", peers.student, 400),
        ("Student-t and arm effects", peers.student_with_arm_effects, 10),
    ):
        agent, nuts = _hand_written(predictor), peers.TunedNuts(30, predictor)
        yield faster(
            f"smc round, {name}; tuned NUTS", _round(agent, 30, 5), _refit(nuts, 30), target
        )
        if predictor is peers.student:
            yield from _accuracy(agent, nuts)


def _accuracy(agent, nuts):
    errors, design = {25: [], 100: [], 400: []}, peers.bed_design(30)
    for seed in range(7):
        live = agent.copy(seed)
        for n, found in errors.items():
            play(live, truth(30, seed), n - int(live.statistics.pulls.sum()), [seed, n])
            long = nuts(*live.statistics[:2], seed, draws=20_000, target_accept=0.95)
            eta = long["posterior"]["theta"].to_numpy().reshape(-1, 8) @ design.T
            table, rates = live.summary(), special.ndtr(eta)
            best = np.bincount(eta.argmax(axis=1), minlength=30) / len(eta)
            off = (table["mean"] - rates.mean(axis=0)).abs() / rates.std(axis=0)
            found.append((off.max(), (table["prob_best"] - best).abs().max()))
    for n, found in errors.items():
        in_mean, in_best = np.median(found, axis=0)
        yield Result(
            f"error in a mean, n = {n}; limit", f"{in_mean:.3f} sd", "0.1 sd", 0.1 / in_mean, 1
        )
        yield Result(
            f"error in P(best), n = {n}; limit", f"{in_best:.4f}", "0.02", 0.02 / in_best, 1
        )


def _loaded(agent, data, seed):
    agent = agent.copy(seed)
    agent.update(agent.arms, data[1], trials=data[0])
    return agent


def s5():
    agent, data = _probit(30, "nuts"), [history(30, 400, seed) for seed in range(10)]
    nuts = peers.TunedNuts(30)
    ours = seconds(lambda i: _loaded(agent, data[i], i).select(), 9)
    yield faster("nuts refit; tuned NUTS", ours, seconds(lambda i: nuts(*data[i], i), 9), 1)
    plain = seconds(lambda i: peers.plain_pymc(*peers.rows(30, *data[i]), i), 3)
    yield faster("nuts refit; plain PyMC", ours, plain, 25)


def _ess_rate(sample, data):
    """The median over histories."""
    return np.median([ess(sample(d, 0)) / seconds(lambda i, d=d: sample(d, i), 3) for d in data])


def s6():
    agent, nuts = _probit(30, "sun"), peers.TunedNuts(30)
    for n in (400, 10**4, 10**6):
        data = [history(30, n, seed) for seed in range(5)]
        ours = _ess_rate(lambda d, i: _loaded(agent, d, i).posterior(2500, 2), data)
        yield richer(
            f"sun, n = {n:,}; tuned NUTS", ours, _ess_rate(lambda d, i: nuts(*d, i), data), 10
        )


def s7():
    agent, data = _probit(30, SUN("additive")), history(30, 400, 0)
    ours = 5000 / seconds(lambda i: _loaded(agent, data, i).posterior(2500, 2), 3)
    problem = *peers.rows(30, *data), np.zeros(8), np.eye(8)
    dense = seconds(
        lambda i: dense_tilting.probit_draws(*problem, 1000, np.random.default_rng(i)), 3
    )
    yield richer("additive, n = 400; dense tilting", ours, 1000 / dense, 20, "draws/s")
    rows = observed_rows(peers.bed_design(30), np.zeros(30), data[1], data[0] - data[1])
    set_up = seconds(lambda _: Additive(rows))
    yield faster(
        "its set-up with the saddle point; its 5,000 draws", set_up, 5000 / ours - set_up, 1
    )


def s8():
    if not shutil.which("Rscript"):
        print("S8 needs R with MCMCpack, such as Debian's r-cran-mcmcpack", file=sys.stderr)
        return
    agent = _probit(30, Gibbs())
    for n, draws in ((400, 40_000), (10**4, 8000)):
        rates = []
        for data in (history(30, n, seed) for seed in range(3)):
            ours = _ess_rate(
                lambda d, i, draws=draws: _loaded(agent, d, i).posterior(draws, 1), [data]
            )
            time, theirs = peers.mcmcpack(*peers.rows(30, *data), draws)
            rates.append((ours, ess(theirs) / time))
        yield richer(f"gibbs, n = {n:,}; MCMCpack", *sorted(rates, key=lambda r: r[0] / r[1])[1], 3)


def s9():
    for arms, rounds, target in ((10, 20_000, 2), (480, 2000, 20)):
        means = np.random.default_rng(0).beta(1, 6, arms).tolist()
        agents = {
            "thompson": pmb.ThompsonSampling(pmb.models.bernoulli(arms)),
            "ucb": pmb.UCB(arms),
        }
        for name, agent in agents.items():
            setting = pd.Series(means), rounds
            ours = seconds(lambda i, a=agent, s=setting: play(a.copy(i), *s, i))
            peer = seconds(lambda i, s=(name, means, rounds): peers.river_loop(*s, i), 3)
            yield faster(f"{name}, {arms} arms; river", ours / rounds, peer / rounds, target)


def s10():
    agents = {"thompson": pmb.ThompsonSampling(pmb.models.bernoulli(10))}
    bed = pmb.beds.beta_means(10)
    ours = seconds(lambda i: pmb.simulate(agents, bed, 1000, 500, seed=i, progress=False))
    means = np.random.default_rng(0).beta(1, 6, (500, 10)).tolist()
    peer = seconds(lambda i: [peers.river_loop("thompson", row, 1000, i) for row in means], 1)
    yield faster("simulate, 500 runs; a loop over river", ours, peer, 50)


def _python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, text=True)


def s11():
    report = "print(len({'pymc', 'arviz', 'numba', 'pandas'} & set(sys.modules)))"
    for name, code in (
        ("import pmbandit", "import pmbandit"),
        (
            "pmbandit --help",
            "from pmbandit.cli import main; main(['--help'], standalone_mode=False)",
        ),
    ):
        heavy = int(_python(f"import sys; {code}; {report}").stdout.split()[-1])
        time = show(seconds(lambda _, code=code: _python(code)))
        yield Result(f"{name}; heavy imports", time, f"{heavy} loaded", float(heavy == 0), 1)


def first():
    code = (
        "import pmbandit as pmb; "
        "pmb.ThompsonSampling(pmb.models.probit(pmb.factorial(a=2, b=3, c=5), sigma=1)).select()"
    )
    imports = seconds(lambda _: _python("import pymc, arviz, numba"))
    yield faster(
        "first decision; importing PyMC, ArviZ, Numba",
        seconds(lambda _: _python(code)),
        imports,
        0.5,
    )


def log():
    arms, rng = pmb.beds.factorial_arms(), np.random.default_rng(0)
    codes, agent = rng.integers(30, size=10**7), _probit(30)
    for kind, labels in (
        ("text", pd.Series(arms.index[codes])),
        ("categorical", pd.Categorical.from_codes(codes, arms.index)),
    ):
        table = pd.DataFrame({"arm": labels, "reward": (rng.random(10**7) < 0.05).astype(int)})
        ours = seconds(lambda _, t=table: agent.update(t["arm"], t["reward"]), 3)
        peer = seconds(lambda _, t=table: t.groupby("arm")["reward"].sum(), 3)
        yield faster(f"update, 10⁷ rows, {kind}; pandas groupby", ours, peer, 0.5)


def information():
    agent = pmb.InformationDirected(pmb.models.probit(pmb.beds.factorial_arms(), sigma=1))
    ours, peer = _round(agent, 30), _round(_probit(30), 30)
    yield faster("information-directed round; Thompson round", ours, peer, 0.2)


TARGETS = {
    f.__name__.upper(): f
    for f in (s1, s2, s3, s4, s5, s6, s7, s8, s9, s10, s11, first, log, information, memory)
}
