"""The sweep's parts ``experiments``, ``analysis`` and ``commands``."""

import contextlib
import io
from functools import partial

import numpy as np
import pandas as pd

import pmbandit as pmb
from benchmarks.sweep_agents import STARS, VISITOR, doses
from benchmarks.sweep_data import DAYS, START, visits

M, SINGLES = pmb.models, 50


def fill(test, log, reward, context=None):
    """Assign and record the log's visitors, a day at a time."""
    for day, rows in log.groupby("period"):
        at, units = START + pd.Timedelta(days=day), rows.index.astype(str).tolist()
        test.assign(units, context=rows[context] if context else None, at=at)
        test.record(units, rows[reward], at=at)


def experiment(reward, size, context=None, **options):
    log = visits(size)
    sample = log[context].head(500) if context else None
    past, today = log[log["period"] < DAYS - 1], log[log["period"] == DAYS - 1]
    yield None
    with pmb.Experiment.create("live.db", size.labels, context=sample, seed=1, **options) as test:
        yield "create"
        fill(test, past, reward, context)
        yield "fill"
        test.refresh()
        yield "refresh"
        at = START + pd.Timedelta(days=DAYS - 1)
        for unit, row in enumerate(today[:SINGLES].to_dict("records")):
            test.assign(f"u{unit}", context=context and {x: row[x] for x in context}, at=at)
            value = row[reward] if isinstance(reward, str) else {x: row[x] for x in reward}
            test.record(f"u{unit}", value, at=at)
        yield "one unit", SINGLES
        fill(test, today, reward, context)
        test.refresh()
        yield "next day"
        for call in (test.status, test.summary, test.verdict, test.log):
            call()
            yield call.__name__
        test.report("report.html")
        yield "report"


EXPERIMENTS = {
    "default": partial(experiment, "bought"),
    "context": partial(experiment, "bought", context=["device"]),
    "logit, context": partial(experiment, "bought", context=VISITOR, model="logit", period=None),
    "revenue": partial(experiment, "amount", model="revenue"),
    "counts": partial(experiment, "seconds", model="counts"),
    "ratings": partial(
        experiment, "stars", model="ratings", model_args={"scores": STARS}, period=None
    ),
    "outcomes": partial(
        experiment, ["bought", "harm"], model=doses, period=None, min_admissible=0.1
    ),
}


def evaluating(policy, size, **options):
    log = visits(size).rename(columns={"bought": "reward"})
    log = log[["arm", "reward", "propensity", *VISITOR]]
    if policy != "uniform":
        policy = policy(size.labels, log[VISITOR])
        policy.update(log["arm"][:1000], log["reward"][:1000], context=log[:1000])
    yield None
    pmb.evaluate(policy, log[1000:], seed=1, **options)
    yield "call"


def _personal(arms, sample):
    return pmb.ThompsonSampling(M.logit(arms, context=sample), "ep", seed=1)


def _linucb(arms, _):
    return pmb.LinUCB(arms, ["age"], seed=1)


def planning(policy, size, model=M.bernoulli, runs=500, calibrate=False):
    agent, rates = policy(model(size.labels)), pd.Series(0.05, size.labels)
    weeks = {"horizon": DAYS, "batch": size.visitors // 3, "runs": runs, "progress": False}
    stop = pmb.stopping.BeatsControl("v0", 0.99) | pmb.stopping.Futility("v0", 0.05)
    yield None
    if calibrate:
        stop = pmb.stopping.ProbBest(0.95)
        pmb.calibrate_stop(agent, pmb.Environment(rates), stop=stop, wrong=0.05, seed=1, **weeks)
    else:
        bed = pmb.Environment(rates * np.linspace(1, 1.3, len(rates)))
        pmb.operating_characteristics(pmb.simulate({"a": agent}, bed, stop=stop, seed=1, **weeks))
    yield "call"


def on_a_table(policy, size):
    log = visits(size)
    agent = policy(size.labels, log[VISITOR])
    bed = pmb.Environment.from_table(log[["arm", *VISITOR]], "arm")
    yield None
    pmb.simulate({"a": agent}, bed, size.visitors // 10, seed=1, progress=False)
    yield "call"


def under_drift(size):
    agent = pmb.ThompsonSampling(M.hierarchical(size.labels, periods=DAYS))
    rates = pd.Series(np.linspace(0.04, 0.05, len(size.labels)), size.labels)
    bed = pmb.Environment(rates, drift=np.linspace(0, 0.02, DAYS), delay=2)
    yield None
    pmb.simulate({"a": agent}, bed, DAYS, batch=size.visitors // DAYS, seed=1, progress=False)
    yield "call"


ANALYSIS = {
    "evaluate, uniform": partial(evaluating, "uniform", baseline="logged"),
    "evaluate, Thompson with a context": partial(evaluating, _personal),
    "evaluate, LinUCB": partial(evaluating, _linucb),
    "evaluate, replay": partial(evaluating, _personal, replay=True),
    "500 stopped trials, Thompson": partial(planning, pmb.ThompsonSampling),
    "500 stopped trials, top-two": partial(planning, pmb.TopTwo),
    "5 stopped trials, hierarchical": partial(
        planning, pmb.ThompsonSampling, model=M.hierarchical, runs=5
    ),
    "calibrate_stop": partial(planning, pmb.EvenSplit, calibrate=True),
    "simulate a table, Thompson": partial(on_a_table, _personal),
    "simulate a table, LinUCB": partial(on_a_table, _linucb),
    "simulate drift and delay": under_drift,
}


def command(line, size, columns=None):
    """One command in this process, so without the imports. ``columns`` are those of log.csv."""
    from pmbandit.cli import main

    log = visits(size)
    if columns:
        log[columns.split()].to_csv("log.csv", index=False)
    if "live.db" in line:
        with pmb.Experiment.create("live.db", size.labels, seed=1) as test:
            fill(test, log, "bought")
            if not line.startswith("refresh"):
                test.refresh()
    line = line.format(arms=len(size.labels), daily=size.visitors, runs=size.visitors // 1500)
    yield None
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        main(line.split(), standalone_mode=False)
    yield "call"


def recommend(reward, columns, options=""):
    line = f"recommend log.csv --rewards {reward} {options}"
    return partial(command, line, columns=f"{columns} {reward}")


COMMANDS = {
    "recommend": recommend("bought", "layout offer"),
    "recommend, dates, report": recommend("bought", "date arm", "--control v0 --report r.html"),
    "recommend, dates, by": recommend("bought", "date arm device", "--by device"),
    "recommend revenue, dates": recommend("amount", "date layout offer"),
    "recommend revenue, by": recommend("amount", "arm device", "--by device"),
    "recommend counts, dates": recommend("seconds", "date arm"),
    "recommend ratings, by": recommend("stars", "arm device", "--model ratings --by device"),
    "recommend linear, dates": recommend("score", "date arm"),
    "evaluate": partial(
        command,
        "evaluate log.csv --rewards bought --policy v1 --baseline logged --context age,device",
        columns="arm bought propensity age device",
    ),
    "compare": partial(
        command, "compare log.csv --rewards bought --draws 250", columns="layout offer bought"
    ),
    "plan": partial(command, "plan --rate 4% --lift 20% --arms {arms} --daily {daily}"),
    "refresh": partial(command, "refresh live.db"),
    "status": partial(command, "status live.db"),
    "report": partial(command, "report live.db"),
    "demo": partial(command, "demo --runs {runs}"),
    "reproduce": partial(command, "reproduce thompson --quick"),
}
