"""The decisions that follow a seed, and that follow a load, change only on purpose.

To pin a change that is meant, run this file as a script with the names of the cases that moved.
"""

import json
import platform
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pymc as pm
import pytest

import pmbandit as pmb
from pmbandit.backends import NUTS, SMC, Gibbs

FIXTURES = Path(__file__).parents[1] / "fixtures"
PINS = FIXTURES / "pinned_decisions.json"
ARMS = pmb.factorial(colour=["red", "blue"], size=3)


def beta():
    return pmb.models.bernoulli(ARMS)


def probit():
    return pmb.models.probit(ARMS, sigma=1)


def written():
    with pm.Model(coords={"arm": ARMS.index}) as model:
        theta = pm.StudentT("theta", nu=4, sigma=0.7, shape=4)
        eta = pmb.design_matrix(ARMS).to_numpy() @ theta
        pm.Bernoulli("reward", p=pm.math.invprobit(eta), dims="arm")
    return model


class Noisy(pmb.Agent):
    def compute_indices(self, t):
        return self.statistics.total / (self.statistics.pulls + 1) + self.rng.random(6)


class Proportional(pmb.BayesianAgent):
    def compute_probabilities(self, available):
        means, weights = self.sample(500)
        return weights @ means


SEEDED = {
    "epsilon": lambda: pmb.EpsilonGreedy(ARMS, pmb.schedules.InverseSqrt(3), 0.1, seed=1),
    "softmax": lambda: pmb.Softmax(ARMS, 0.3, seed=1, discount=0.95, floor=0.05),
    "ucb": lambda: pmb.UCB(ARMS, seed=1),
    "ucb with a schedule": lambda: pmb.UCB(ARMS, 0.5, pmb.schedules.Inverse(), seed=1),
    "ucb tuned": lambda: pmb.UCBTuned(ARMS, seed=1),
    "ucbv": lambda: pmb.UCBV(ARMS, seed=1),
    "kl": lambda: pmb.KLUCB(ARMS, c=1, plus=True, seed=1),
    "empirical kl": lambda: pmb.EmpiricalKLUCB(ARMS, seed=1, discount=0.99),
    "own index": lambda: Noisy(ARMS, seed=1, floor=0.02),
    "own probabilities": lambda: Proportional(beta(), seed=1),
    "thompson": lambda: pmb.ThompsonSampling(beta(), seed=1, floor=0.02),
    "matching": lambda: pmb.ThompsonSampling(beta(), draws=2, seed=1, keep_rewards=True),
    "thompson poisson": lambda: pmb.ThompsonSampling(pmb.models.poisson(ARMS), seed=1),
    "bayes ucb": lambda: pmb.BayesUCB(beta(), c=1, seed=1),
    "ids": lambda: pmb.InformationDirected(beta(), seed=1),
    "ids with a horizon": lambda: pmb.InformationDirected(probit(), SMC(300), 500, seed=1),
    "top two": lambda: pmb.TopTwo(beta(), beta=0.3, seed=1),
    "top two ep": lambda: pmb.TopTwo(probit(), "ep", seed=1),
    "bayes ucb smc": lambda: pmb.BayesUCB(probit(), SMC(300), seed=1),
    "matching smc": lambda: pmb.ThompsonSampling(probit(), SMC(300), draws=2, seed=1),
    "auto": lambda: pmb.ThompsonSampling(probit(), seed=1),
    "plain smc": lambda: pmb.ThompsonSampling(probit(), SMC(300, move=False), seed=1),
    "smc with a cutoff": lambda: pmb.ThompsonSampling(probit(), SMC(300, cutoff=5), seed=1),
    "hierarchical": lambda: pmb.ThompsonSampling(pmb.models.hierarchical(ARMS), SMC(300), seed=1),
    "hand-written": lambda: pmb.ThompsonSampling(written(), SMC(300), seed=1),
    "sun": lambda: pmb.ThompsonSampling(probit(), "sun", seed=1),
    "gibbs": lambda: pmb.ThompsonSampling(probit(), Gibbs(), seed=1),
    "ep": lambda: pmb.ThompsonSampling(probit(), "ep", seed=1, discount=0.98),
    "nuts": lambda: pmb.ThompsonSampling(probit(), NUTS(600), seed=1),
    "profitable kl": lambda: pmb.Profitable(pmb.KLUCB(ARMS, seed=1, floor=0.1), 0.7),
    "profitable own": lambda: pmb.Profitable(Noisy(ARMS, seed=1), 0.9),
    "profitable thompson": lambda: pmb.Profitable(pmb.ThompsonSampling(beta(), seed=1), 0.5),
    "profitable smc": lambda: pmb.Profitable(pmb.ThompsonSampling(probit(), SMC(300), seed=1), 0.5),
    "profitable bayes ucb": lambda: pmb.Profitable(pmb.BayesUCB(probit(), SMC(300), seed=1), 0.7),
}
# The first release wrote each file from the seeded case of that name, after `play` and a decision.
SAVED = {
    "sun": "format1_sun.nc",
    "gibbs": "format1_gibbs.nc",
    "nuts": "format1_nuts.nc",
    "ep": "format1_ep.nc",
    "auto": "format1_auto.nc",
    "hand-written": "format1_hand_written.nc",
    "matching": "format1_kept_rewards.nc",
    "empirical kl": "format1_empirical_kl.nc",
}


def play(agent, seed):
    """Twelve rounds of every way to decide, with readings between, as the arms' positions."""
    rng, record = np.random.default_rng(seed), []
    for round_ in range(12):
        if isinstance(agent, pmb.Profitable):
            shown = [*agent.select(), *agent.select(context={"colour": "red"})]
        else:
            shown = [agent.select(), *agent.select(3), agent.select(available=ARMS.index[1:4])]
            shown += [*agent.select(2, distinct=True), agent.select()]
        positions = ARMS.index.get_indexer(shown)
        agent.update(shown, rng.random(len(shown)) < 0.3 + 0.08 * positions, elapsed=1)
        record.append("".join(map(str, positions)))
        if round_ % 6 == 2:
            agent.probabilities()
    return " ".join(record)


def loaded(name):
    return pmb.load(FIXTURES / SAVED[name], written() if name == "hand-written" else None)


def simulated():
    names = ["epsilon", "kl", "empirical kl", "thompson", "own index", "matching smc"]
    environment = pmb.Environment(np.linspace(0.3, 0.7, 6))
    result = pmb.simulate({name: SEEDED[name]() for name in names}, environment, 30, 2, 2, seed=1)
    return " ".join(map(str, result["pulls"].to_numpy().ravel()))


CASES = {
    **{name: lambda make=make: play(make(), 1) for name, make in SEEDED.items()},
    **{f"loaded {name}": lambda name=name: play(loaded(name), 2) for name in SAVED},
    "simulated": simulated,
}


def nuts_build():
    """NUTS magnifies last digits, so its path holds only for one build of its compilers."""
    return [platform.machine(), *(version(x) for x in ("nutpie", "numba", "pytensor"))]


@pytest.mark.filterwarnings("ignore::pmbandit.SamplingWarning")
@pytest.mark.parametrize("name", CASES)
def test_the_decisions_are_the_pinned_ones(name):
    pins = json.loads(PINS.read_text())
    if "nuts" in name and pins["nuts build"] != nuts_build():
        pytest.skip("NUTS was pinned on another build")
    assert CASES[name]() == pins[name]


@pytest.mark.parametrize("name", SAVED)
def test_a_released_file_holds_all_that_its_agent_had_seen(name):
    agent, expected = loaded(name), json.loads(PINS.read_text())[f"summary of {name}"]
    assert type(agent) is type(SEEDED[name]())
    for column, values in expected.items():
        assert agent.summary()[column].to_numpy() == pytest.approx(values, rel=1e-6)


if __name__ == "__main__":
    pins = json.loads(PINS.read_text()) | {name: CASES[name]() for name in sys.argv[1:]}
    if "nuts" in sys.argv:
        pins["nuts build"] = nuts_build()
    PINS.write_text(json.dumps(pins, indent=1) + "\n")
