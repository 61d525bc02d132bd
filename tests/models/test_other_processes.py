"""Agents and their conditioned models keep their log densities in a new process."""

import pickle
import subprocess
import sys

import cloudpickle
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pmbandit as pmb

READER = """
import pickle, sys
agents, step, point = pickle.load(sys.stdin.buffer)
models = [agent.model for agent in agents] + [step.model]
pickle.dump([float(m.compile_logp(mode="FAST_COMPILE")(point)) for m in models], sys.stdout.buffer)
"""


def laplace_agent(reward):
    with pm.Model(coords={"arm": range(2)}) as model:
        mu = pm.CustomDist("theta", logp=lambda x: -0.5 * x**2, dims="arm")
        pm.Deterministic("mean_reward", 1 * mu, dims="arm")
        reward(mu)
    agent = pmb.ThompsonSampling(model, seed=1)
    agent.update([0, 1], [1.0, 3.0])
    return agent


def test_custom_densities_survive_pickling():
    def logp(x, mu):
        return -abs(x - mu)

    def dist(mu, size):
        return pm.Normal.dist(mu, size=size)

    def mixed(mu):
        parts = [pm.CustomDist.dist(mu, logp=logp) for _ in range(2)]
        pm.Mixture("reward", [0.5, 0.5], parts, dims="arm")

    agents = [
        laplace_agent(lambda mu: pm.CustomDist("reward", mu, logp=logp, dims="arm")),
        laplace_agent(lambda mu: pm.CustomDist("reward", mu, dist=dist, logp=logp, dims="arm")),
        laplace_agent(mixed),
    ]
    probit = pmb.ThompsonSampling(pmb.models.probit(np.eye(2), sigma=1))
    probit.update([0, 1], [2, 7], trials=[6, 8])
    theta = np.array([0.5, -1.0])
    sent = cloudpickle.dumps((agents, pmb.AlbertChib(model=probit.model), {"theta": theta}))
    done = subprocess.run([sys.executable, "-P", "-c", READER], input=sent, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    of_probit = stats.norm.logcdf([theta, -theta]) * [[2, 7], [4, 1]]
    expected = [-0.625 - 4.5] * 3 + [of_probit.sum() + stats.norm.logpdf(theta).sum()]
    assert pickle.loads(done.stdout) == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("step", [pmb.AlbertChib, pm.NUTS])
def test_spawned_chains_sample_the_agents_model(step):
    agent = pmb.ThompsonSampling(pmb.models.probit(np.eye(2), sigma=1))
    agent.update([0, 1], [2, 7], trials=[6, 8])
    with agent.model:
        tree = pm.sample(
            1000,
            tune=300,
            step=step(),
            chains=2,
            cores=2,
            mp_ctx="spawn",
            random_seed=1,
            quiet=True,
        )
    means = tree.posterior["theta"].mean(("chain", "draw")).to_numpy()
    assert means == pytest.approx([-0.3527, 0.9323], abs=4 * 0.47 / 500**0.5)
