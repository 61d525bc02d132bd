"""The sweep's part ``agents``: each kind of model through an agent's own calls."""

import time
from functools import partial

import pymc as pm

import pmbandit as pmb
from benchmarks.sweep_data import DAYS, Size, visits

M, VISITOR = pmb.models, ["age", "device"]
ROUNDS, STARS = 100, [1, 2, 3, 4, 5]


def doses(arms):
    """Two outcomes and a constraint."""
    with pm.Model(coords={"arm": arms}) as model:
        arm_idx = pm.Data("arm_idx", [0], dims="pull")
        works, harms = pm.Beta("works", 1, 1, dims="arm"), pm.Beta("harms", 1, 1, dims="arm")
        pm.Bernoulli("bought", works[arm_idx], dims="pull")
        pm.Bernoulli("harm", harms[arm_idx], dims="pull")
        pm.Deterministic("mean_reward", works, dims="arm")
        pm.Deterministic("admissible", harms < 0.3, dims="arm")
    return model


def thompson(model, *arguments, factors=False, context=None, agent=None, **options):
    """A maker of Thompson sampling on a ready-made model, from a size and a log."""

    def make(size, log):
        sample = {"context": log[context].head(500)} if context else {}
        built = model(size.table if factors else size.labels, *arguments, **sample, **options)
        return pmb.ThompsonSampling(built, seed=1, **agent or {})

    return make


def calls(make, reward, size):
    """``first`` is the decision after the history. ``table`` decides and learns a tenth more."""
    log = visits(size)
    yield None
    agent = make(size, log)
    yield "build"
    names, is_fading = agent.inputs.names, agent.discount < 1
    cut = len(log) * 9 // 10
    past, today = log[:cut], log[cut:]
    batch, single = ({"elapsed": x} if is_fading else {} for x in (100, 1))
    agent.update(agent.arms[past["at"]], past[reward], context=past if names else None, **batch)
    yield "update"
    rows = today[:ROUNDS].to_dict("records")
    visitors = [{name: row[name] for name in names} or None for row in rows]
    rewards = [
        row[reward] if isinstance(reward, str) else {x: row[x] for x in reward} for row in rows
    ]
    yield None
    agent.select(context=visitors[0])
    yield "first"
    rounds, start = 0, time.process_time()
    while rounds < len(rows) and time.process_time() - start < 0.5:
        arm = agent.select(context=visitors[rounds])
        agent.update(arm, rewards[rounds], context=visitors[rounds], **single)
        rounds += 1
    yield "round", rounds
    shown = agent.select(context=today)
    agent.update(shown, today[reward], context=today if names else None, **batch)
    agent.select(context=visitors[0])
    yield "table"
    agent.probabilities(context=today[:100])
    yield "probabilities"
    agent.summary()
    yield "summary"
    if isinstance(agent, pmb.BayesianAgent):
        agent.posterior(500, 2)
        yield "posterior"
        pmb.report(agent, "report.html", control=agent.arms[0])
        yield "report"
    agent.save("agent.nc")
    yield "save"
    pmb.load("agent.nc", doses(size.labels) if isinstance(reward, list) else None)
    yield "load"


FADING = {"discount": 0.999}
AGENTS = {
    "logit, context": (thompson(M.logit, context=VISITOR), "bought"),
    "logit, context, ep": (thompson(M.logit, context=VISITOR, agent={"backend": "ep"}), "bought"),
    "logit, context, discount": (thompson(M.logit, context=VISITOR, agent=FADING), "bought"),
    "hierarchical, context": (thompson(M.hierarchical, context=VISITOR), "bought"),
    "hierarchical, periods": (thompson(M.hierarchical, factors=True, periods=DAYS), "bought"),
    "hierarchical, periods, context": (
        thompson(M.hierarchical, context=["device"], periods=DAYS),
        "bought",
    ),
    "linear, context": (thompson(M.linear, context=VISITOR), "score"),
    "linear, periods": (thompson(M.linear, periods=DAYS), "score"),
    "LinUCB": (lambda size, _: pmb.LinUCB(size.labels, ["age", "exposure"]), "score"),
    "revenue": (thompson(M.revenue), "amount"),
    "revenue, discount": (thompson(M.revenue, agent=FADING), "amount"),
    "revenue, factors": (thompson(M.revenue, factors=True), "amount"),
    "revenue, periods": (thompson(M.revenue, periods=DAYS), "amount"),
    "revenue, context": (thompson(M.revenue, context=VISITOR), "amount"),
    "counts": (thompson(M.counts), "seconds"),
    "counts, factors, periods": (thompson(M.counts, factors=True, periods=DAYS), "seconds"),
    "ratings": (thompson(M.ratings, STARS), "stars"),
    "ratings, factors": (thompson(M.ratings, STARS, factors=True), "stars"),
    "poisson, exposure": (thompson(M.poisson, exposure=True), "faults"),
    "exponential, censored": (thompson(M.exponential, censored=True), "days"),
    "outcomes, constraint": (thompson(doses, agent={"min_admissible": 0.1}), ["bought", "harm"]),
}
CASES = {name: partial(calls, *how) for name, how in AGENTS.items()}


def warm_up():
    """Load the libraries, and the kernels that most cases share."""
    list(CASES["hierarchical, periods"](Size((2, 2), 30)))
