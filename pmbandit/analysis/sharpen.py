"""A larger sample than a live agent keeps, for a posterior that is fitted only once."""

from pmbandit.agents.bayesian import BayesianAgent
from pmbandit.backends import SMC
from pmbandit.errors import SampleCollapsed

_NUMBERS_IN_SAMPLE = 4_000_000  # particles times arms
_FEWEST_PARTICLES, _MOST_PARTICLES = 2_000, 40_000


def sharpened(agent: BayesianAgent, seed: int) -> BayesianAgent:
    """The agent with as many particles as its number of arms allows, if it uses SMC."""
    if agent.backend.name != "smc":
        return agent
    particles = min(max(_NUMBERS_IN_SAMPLE // len(agent.arms), _FEWEST_PARTICLES), _MOST_PARTICLES)
    larger = agent.with_backend(SMC(particles), seed=seed)
    try:
        larger.prob_best()
    except SampleCollapsed:  # only "auto" falls back by itself, and it takes no particle count
        return agent.with_backend("nuts", seed=seed)
    return larger
