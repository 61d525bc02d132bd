"""The sweep's part ``policies``: each policy and backend, from 2 to 5,000 arms."""

import time
from functools import partial
from itertools import product

import numpy as np
from scipy import special

import pmbandit as pmb

M = pmb.models
LEVELS = {2: (2,), 30: (2, 3, 5), 480: (2, 6, 20, 2), 5000: (10, 20, 25)}
AGENTS = {
    **{
        policy.__name__: policy
        for policy in (
            pmb.EpsilonGreedy,
            pmb.Softmax,
            pmb.UCB,
            pmb.UCBTuned,
            pmb.UCBV,
            pmb.KLUCB,
            pmb.EmpiricalKLUCB,
        )
    },
    **{
        f"{policy.__name__}/{name}": lambda arms, policy=policy, model=model: policy(model(arms))
        for policy in (pmb.ThompsonSampling, pmb.BayesUCB, pmb.InformationDirected, pmb.TopTwo)
        for name, model in (("conjugate", M.bernoulli), ("smc", partial(M.probit, sigma=1)))
    },
    **{
        f"ThompsonSampling/{name}": lambda arms, name=name: pmb.ThompsonSampling(
            M.probit(arms, sigma=1), name
        )
        for name in ("sun", "gibbs", "nuts", "ep")
    },
    "ThompsonSampling/hierarchical": lambda arms: pmb.ThompsonSampling(M.hierarchical(arms)),
}
SIZES = {
    f"{arms} arms, {n:.0e} pulls": (arms, int(n)) for arms, n in product(LEVELS, [10, 1e4, 1e8])
}


def calls(make, sizes):
    """``first`` is the decision after the whole history, and ``round`` the mean of later ones."""
    size, n = sizes
    arms, rng = (
        pmb.factorial(**dict(zip("abcd", LEVELS[size], strict=False))),
        np.random.default_rng(1),
    )
    design = pmb.design_matrix(arms).to_numpy()
    rates = special.ndtr(design @ rng.normal(0, 0.25, design.shape[1]) - 1.3)
    pulls = rng.multinomial(n, np.full(size, 1 / size))
    yield None
    agent = make(arms)
    yield "build"
    agent.update(agent.arms, rng.binomial(pulls, rates), trials=pulls)
    yield "update"
    agent.select()
    yield "first"
    rounds, start = 0, time.perf_counter()
    while rounds < 200 and time.perf_counter() - start < 0.2:
        agent.update(agent.select(), rounds % 8 == 0)
        rounds += 1
    yield "round", rounds
    agent.probabilities()
    yield "probabilities"
    agent.summary()
    yield "summary"
    if isinstance(agent, pmb.BayesianAgent):
        agent.posterior(500, 2)
        yield "posterior"
    agent.save("agent.nc")
    yield "save"
    pmb.load("agent.nc")
    yield "load"
    pmb.simulate({"agent": agent}, pmb.Environment(rates), min(rounds, 20), progress=False)
    yield "simulate"


CASES = {name: partial(calls, make) for name, make in AGENTS.items()}
