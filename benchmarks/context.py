"""The targets for visitors who differ. Each function yields results."""

import gc
import multiprocessing
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
from threadpoolctl import threadpool_limits

import pmbandit as pmb
from benchmarks.common import Result, faster, seconds
from benchmarks.visitors import (
    BayesianBandits,
    MabWiser,
    Ours,
    Run,
    VowpalWabbit,
    bed_names,
    error,
    play,
    run_of,
)

RECOMMENDED_AVERAGE = 16
PEERS = {
    "bayesianbandits": partial(BayesianBandits, "laplace"),
    "bayesianbandits, RVGA": partial(BayesianBandits, "rvga"),
    "bayesianbandits, linear": partial(BayesianBandits, "linear"),
    "MABWiser": MabWiser,
    "Vowpal Wabbit": VowpalWabbit,
}


def _hand_written(run):
    names = list(run.visitors)
    with pm.Model(coords={"arm": range(run.arms), "feature": names}) as model:
        arm_idx = pm.Data("arm_idx", [0], dims="pull")
        x = pm.Data("x", np.zeros((1, len(names))), dims=("pull", "feature"))
        a, b = pm.Normal("a", 0, 2, dims="arm"), pm.Normal("b", 0, 2, dims=("arm", "feature"))
        pm.Bernoulli("reward", logit_p=a[arm_idx] + (b[arm_idx] * x).sum(axis=1), dims="pull")
    return model


@cache
def _agent(bed, kind, average=1):
    """An agent without data. Its sample of visitors is one whose means are 0 and sds 1."""
    run = run_of(bed, 0)
    sample = (run.visitors - run.visitors.mean()) / run.visitors.std(ddof=0)
    if kind == "LinUCB":
        return pmb.LinUCB(run.arms, list(sample))
    if kind == "linear":
        return pmb.ThompsonSampling(pmb.models.linear(run.arms, context=sample))
    if kind == "hand-written":
        return pmb.ThompsonSampling(_hand_written(run))
    model = pmb.models.logit(run.arms, context=sample, sigma=2)
    return pmb.ThompsonSampling(model, "ep" if kind == "ep" else "auto", average=average)


def _player(bed, kind, run, seed, **options):
    if kind in PEERS:
        return PEERS[kind](run, seed)
    return Ours(_agent(bed, kind, **options).copy(seed), run)


@cache
def _played(bed, kind):
    """The median seconds of a round over three runs, and the first run with its player."""
    play(_player(bed, kind, warm := run_of(bed, 9, 300), 9), warm)
    found = []
    for seed in range(3):
        player = _player(bed, kind, run := run_of(bed, seed), seed)
        played, time_ = play(player, run)
        found.append((time_, (player, run, played)))
    return np.median([time_ for time_, _ in found]), found[0][1]


def _race(bed, ours, peer, target):
    return faster(f"{ours}, {bed}; {peer}", _played(bed, ours)[0], _played(bed, peer)[0], target)


@cache
def _error(bed, kind):
    return error(*_played(bed, kind)[1])


def _accuracy(bed, kind, limit):
    ours, peers = _error(bed, kind), (_error(bed, peer) for peer in list(PEERS)[:2])
    theirs = "{:.2f} sd, with RVGA {:.2f}".format(*peers)
    work = f"its error, at most {limit}; bayesianbandits"
    return Result(work, f"{ours:.3f} sd", theirs, limit / ours, 1)


def x1():
    for bed in bed_names():
        for kind in ("hand-written", "logit"):
            yield _race(bed, kind, "bayesianbandits", 2)
            yield _accuracy(bed, kind, 0.15)


def x2():
    for bed in bed_names():
        yield _race(bed, "ep", "bayesianbandits", 20)
        yield _race(bed, "ep", "Vowpal Wabbit", 2)
        yield _accuracy(bed, "ep", 0.2)


def x3():
    for bed in bed_names():
        yield _race(bed, "linear", "bayesianbandits, linear", 30)
        yield _race(bed, "LinUCB", "MABWiser", 30)


def x4():
    run, rounds = run_of("clicks", 0, 60_000), np.arange(60_000).reshape(6, -1)
    for kind, peer in (("ep", "bayesianbandits"), ("linear", "bayesianbandits, linear")):
        agent, other = _agent("clicks", kind).copy(0), PEERS[peer](run, 0)

        def ours(i, agent=agent):
            visitors = run.visitors.iloc[rounds[i]]
            shown = agent.select(context=visitors)
            agent.update(shown, run.rewards[rounds[i], shown], context=visitors)

        def theirs(i, agent=other.agent, x=other.x):
            shown = np.array(agent.pull(x[rounds[i]]))
            for arm in np.unique(shown).tolist():
                own = rounds[i][shown == arm]
                agent.select_for_update(arm).update(x[own], run.rewards[own, arm])

        spare = agent.copy(1)
        for i in range(4):  # Later batches call further kernels, which are loaded only once.
            ours(i, spare)
        yield faster(f"{kind}, 10,000 visitors at once; {peer}", seconds(ours), seconds(theirs), 2)


def _saturating(arm_idx=(0, 0), dose=(1.0, 1.0), reward=None):
    with pm.Model(coords={"arm": range(3)}) as model:
        arm_idx = pm.Data("arm_idx", np.array(arm_idx), dims="pull")
        dose = pm.Data("dose", np.array(dose), dims="pull")
        top, half = pm.Normal("top", 2, 1, dims="arm"), pm.LogNormal("half", dims="arm")
        mean = top[arm_idx] * dose / (half[arm_idx] + dose)
        observed = None if reward is None else pm.Data("seen", reward, dims="pull")
        pm.Normal("reward", mean, pm.HalfNormal("noise"), observed=observed, dims="pull")
    return model


def x5():
    rng, agent, times = np.random.default_rng(0), pmb.ThompsonSampling(_saturating()), []
    dose = rng.uniform(0, 5, (2000, 1))
    rates = np.array([1.5, 2.0, 3.0]) * dose / (np.array([0.2, 1.0, 3.0]) + dose)
    run = Run(pd.DataFrame(dose, columns=["dose"]), rates, rng.normal(rates, 0.5))
    for seed in range(4):
        played, time_ = play(Ours(agent.copy(seed), run), run)
        times.append(time_)
    compiled = nutpie.compile_pymc_model(_saturating(reward=np.zeros(2)))

    def refit(n, seed):
        seen = run.rewards[np.arange(n), played[:n]]
        data = compiled.with_data(arm_idx=played[:n], dose=dose[:n, 0], seen=seen)
        options = {"adaptation": "low_rank", "save_warmup": False, "progress_bar": False}
        nutpie.sample(data, draws=2500, tune=300, chains=2, seed=seed, **options)

    peer = np.mean([seconds(partial(refit, n), 3) for n in range(200, 2000, 400)])
    yield faster("a saturating curve, 2,000 rounds; tuned NUTS", np.median(times[1:]), peer, 50)


def x6():
    long, short = (run_of("clicks", 0, rounds) for rounds in (10**5, 10**4))
    for kind in ("logit", "ep", "linear", "LinUCB"):
        play(_player("clicks", kind, warm := run_of("clicks", 9, 300), 9), warm)
        early = play(_player("clicks", kind, short, 0), short)[1]
        late = play(player := _player("clicks", kind, long, 0), long)[1]
        yield faster(f"{kind}, a round of 10⁵; of 10⁴", late, early, 0.5)
    tracemalloc.start()
    agent = _agent("clicks", "logit").copy(0)
    for part in np.arange(10**5).reshape(100, -1):
        shown = agent.select(context=long.visitors.iloc[part])
        agent.update(shown, long.rewards[part, shown], context=long.visitors.iloc[part])
    gc.collect()
    held, rows = tracemalloc.get_traced_memory()[0], 10**5 * 8 * (player.agent.inputs.width + 5)
    tracemalloc.stop()
    megabytes = (f"{size / 1e6:.1f} MB" for size in (held, rows))
    yield Result("logit, memory after 10⁵; the rows' own", *megabytes, rows / held, 0.5)


def regret(bed, kind, seed, **options):
    """That of one run."""
    with threadpool_limits(1):
        run = run_of(bed, seed)
        return run.regret(play(_player(bed, kind, run, seed, **options), run)[0])


def x7():
    ratios, seeds = [], range(20)
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for bed in bed_names():

            def mean(kind, bed=bed, **options):
                found = list(pool.map(partial(regret, bed, kind, **options), seeds))
                return np.mean(found), np.std(found, ddof=1) / len(found) ** 0.5

            ours, plain = mean("logit", average=RECOMMENDED_AVERAGE), mean("logit")
            peers = {name: mean(name) for name in PEERS}
            best = min(peers, key=peers.get)
            ratios.append(ours[0] / peers[best][0])
            shown = "{:.0f} ± {:.0f}".format
            for name, other in [("Thompson sampling", plain), *peers.items()]:
                yield Result(
                    f"regret, {bed}; {name}", shown(*ours), shown(*other), other[0] / ours[0], 0
                )
    mean_ratio = np.exp(np.log(ratios).mean())
    yield Result(
        "regret over the best peer's; limit", f"{mean_ratio:.3f}", "0.9", 0.9 / mean_ratio, 1
    )


TARGETS = {f.__name__.upper(): f for f in (x1, x2, x3, x4, x5, x6, x7)}
