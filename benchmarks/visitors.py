"""The beds on which visitors differ, and ourselves and our peers as players on them.

A player gets all visitors ahead, in the form that suits it best, so that only its calls are timed.
"""

import time
import warnings
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
from scipy import special

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


class Run(NamedTuple):
    """Visitors, and for each of them every arm's rate and reward."""

    visitors: pd.DataFrame
    rates: np.ndarray
    rewards: np.ndarray

    @property
    def arms(self):
        return self.rates.shape[1]

    def design(self):
        return np.column_stack([np.ones(len(self.visitors)), self.visitors])

    def regret(self, played):
        return (self.rates.max(axis=1) - self.rates[np.arange(len(played)), played]).sum()


def bed_names():
    """The beds at hand: the two tables need their files."""
    return [name for name in ("shuttle", "segment") if (DATA / f"{name}.csv").exists()] + ["clicks"]


def run_of(bed, seed, rounds=4000):
    """One run of a bed, of at most so many rounds."""
    rng = np.random.default_rng([14, seed])
    if bed == "clicks":
        x = rng.normal(size=(rounds, 9))
        rates = special.expit(rng.normal(-3, 0.3, 10) + x @ rng.normal(0, 0.25, (9, 10)))
        rewards = rng.random(rates.shape) < rates
    else:
        table = pd.read_csv(DATA / f"{bed}.csv")
        x, order = table.iloc[:, :-1], rng.permutation(len(table))[:rounds]
        x = ((x - x.mean()) / x.std()).to_numpy()[order]
        rates = rewards = pd.get_dummies(table.iloc[:, -1]).to_numpy(float)[order]
    names = [f"x{j}" for j in range(x.shape[1])]
    return Run(pd.DataFrame(x, columns=names), rates, rewards.astype(float))


def play(player, run):
    """The arms played, and the mean seconds of a round."""
    played, rewards, start = [], run.rewards.tolist(), time.perf_counter()
    for i, paid in enumerate(rewards):
        played.append(arm := player.select(i))
        player.update(i, arm, paid[arm])
    return np.array(played), (time.perf_counter() - start) / len(played)


class Ours:
    def __init__(self, agent, run):
        self.agent, self.visitors = agent, run.visitors.to_dict("records")

    def select(self, i):
        return self.agent.select(context=self.visitors[i])

    def update(self, i, arm, reward):
        self.agent.update(arm, reward, context=self.visitors[i])

    def coefficients(self):
        """The live posterior's means, from its logits at and near the origin."""
        origin, logits = dict.fromkeys(self.visitors[0], 0.0), []
        for visitor in [origin, *(origin | {name: 0.1} for name in origin)]:
            rates, weights = self.agent.sample(20_000, context=visitor)
            logits.append(weights @ special.logit(rates))
        return np.column_stack([logits[0], *((x - logits[0]) / 0.1 for x in logits[1:])])


class BayesianBandits:
    """Thompson sampling on a learner for each arm: "laplace", "rvga" or "linear"."""

    def __init__(self, kind, run, seed):
        import bayesianbandits as bb

        warnings.filterwarnings("ignore", "Posterior approximation did not converge")

        def learner():
            if kind == "linear":
                return bb.NormalInverseGammaRegressor()
            return bb.BayesianGLM(
                0.25, approximator=bb.RVGAApproximator() if kind == "rvga" else None
            )

        arms = [bb.Arm(arm, learner=learner()) for arm in range(run.arms)]
        self.agent, self.x = bb.ContextualAgent(arms, bb.ThompsonSampling(), seed), run.design()

    def select(self, i):
        return self.agent.pull(self.x[i : i + 1])[0]

    def update(self, i, arm, reward):
        self.agent.update(self.x[i : i + 1], np.array([reward]))

    def coefficients(self):
        return np.array([arm.learner.coef_ for arm in self.agent.arms])


class MabWiser:
    """Its LinUCB."""

    def __init__(self, run, seed):
        from mabwiser.mab import MAB, LearningPolicy

        self.agent = MAB(list(range(run.arms)), LearningPolicy.LinUCB(1.0, 1.0), seed=seed)
        self.x = run.design()
        self.agent.fit([0], [0.0], np.zeros((1, self.x.shape[1])))  # It predicts only once fitted.

    def select(self, i):
        return self.agent.predict(self.x[i : i + 1])

    def update(self, i, arm, reward):
        self.agent.partial_fit([arm], [reward], self.x[i : i + 1])


class VowpalWabbit:
    """SquareCB, with a slope for each arm."""

    def __init__(self, run, seed):
        from vowpalwabbit import Workspace

        self.agent = Workspace("--cb_explore_adf -q UA --squarecb --quiet")
        features = (
            " ".join(f"{k}:{v:.5f}" for k, v in row.items())
            for row in run.visitors.to_dict("records")
        )
        self.shared = [f"shared |U {line}" for line in features]
        self.actions = [f"|A a{arm}" for arm in range(run.arms)]
        self.luck = np.random.default_rng(seed).random(len(self.shared)).tolist()

    def select(self, i):
        self.chances, left = self.agent.predict([self.shared[i], *self.actions]), self.luck[i]
        for arm, chance in enumerate(self.chances):
            if (left := left - chance) <= 0:
                return arm
        return arm

    def update(self, i, arm, reward):
        actions = self.actions.copy()
        actions[arm] = f"0:{-reward}:{self.chances[arm]} {actions[arm]}"
        self.agent.learn([self.shared[i], *actions])


@cache
def _logistic(width):
    with pm.Model() as model:
        x, y = pm.Data("x", np.zeros((2, width))), pm.Data("y", np.zeros(2))
        eta = x @ pm.Normal("theta", 0, 2, shape=width)
        pm.Potential("data", y * eta - pm.math.log1pexp(eta))
    return nutpie.compile_pymc_model(model)


def error(player, run, played):
    """The worst arm's root mean square distance of the predictor from the true posterior's mean.

    It is in posterior sds, over the run's visitors, against 8,000 NUTS draws for each arm.
    """
    x, errors = run.design(), []
    for arm, believed in enumerate(player.coefficients()):
        own = played == arm
        data = _logistic(x.shape[1]).with_data(x=x[own], y=run.rewards[own, arm])
        trace = nutpie.sample(
            data, draws=4000, chains=2, seed=arm, adaptation="low_rank", progress_bar=False
        )
        theta = trace["posterior"]["theta"].to_numpy().reshape(-1, x.shape[1])
        variance = ((x @ np.cov(theta.T)) * x).sum(axis=1)
        errors.append(np.sqrt(np.mean((x @ (believed - theta.mean(axis=0))) ** 2 / variance)))
    return max(errors)
