"""The target for trials under a stopping rule."""

import numpy as np

import pmbandit as pmb
from benchmarks.common import faster, seconds

RATES, PATIENTS, THRESHOLD, TRIALS = [0.3, 0.3, 0.5], 300, 0.99, 10_000


def users_loop(agent, trials, seed):
    """Trials through the live agent's public calls, with a look after each patient."""
    rng = np.random.default_rng(seed)
    for _ in range(trials):
        own = agent.copy(rng)
        for luck in rng.random(PATIENTS).tolist():
            arm = own.select()
            own.update(arm, luck < RATES[arm])
            if own.prob_best().max() > THRESHOLD:
                break


def compiled(agent, trials, seed):
    """The same trials through ``simulate``, with their operating characteristics."""
    bed, stop = pmb.Environment(RATES), pmb.stopping.ProbBest(THRESHOLD)
    options = {"every": PATIENTS, "seed": seed, "progress": False, "stop": stop}
    return pmb.operating_characteristics(
        pmb.simulate({"": agent}, bed, PATIENTS, trials, **options)
    )


def r6():
    """10,000 trials of three Beta arms. The loop plays 30, and its time is scaled up."""
    for policy in pmb.ThompsonSampling, pmb.TopTwo:
        agent = policy(pmb.models.bernoulli(len(RATES)))
        ours = seconds(lambda seed, agent=agent: compiled(agent, TRIALS, seed), 1)
        loop = seconds(lambda seed, agent=agent: users_loop(agent, 30, seed), 1) * TRIALS / 30
        yield faster(
            f"{TRIALS:,} stopped trials, {policy.__name__}; a user's loop", ours, loop, 100
        )


TARGETS = {"R6": r6}
