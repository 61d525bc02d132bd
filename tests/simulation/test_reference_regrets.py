"""Mean regrets against independent simulations, within four combined standard errors.

The quick tests use few runs. ``make test-slow`` uses as many as the reference did.
"""

import numpy as np
import pytest

import pmbandit as pmb

M = pmb.models
ANNEALED = pmb.schedules.InverseSqrt()
POLICIES = {
    "epsilon": lambda arms: pmb.EpsilonGreedy(arms, 0.1),
    "epsilon annealed": lambda arms: pmb.EpsilonGreedy(arms, ANNEALED),
    "softmax": lambda arms: pmb.Softmax(arms, 0.1),
    "softmax annealed": lambda arms: pmb.Softmax(arms, ANNEALED),
    "ucb1": pmb.UCB,
    "ucb half": lambda arms: pmb.UCB(arms, 0.5),
    "ucb tuned": pmb.UCBTuned,
    "kl": pmb.KLUCB,
    "beta thompson": lambda arms: pmb.ThompsonSampling(M.bernoulli(arms)),
    "probit thompson": lambda arms: pmb.ThompsonSampling(M.probit(arms, sigma=1)),
    "probit information": lambda arms: pmb.InformationDirected(M.probit(arms, sigma=1)),
}
# policy: (runs, regret, standard error)
ONE_ARM = {
    10: {
        "epsilon": (2000, 61.6, 1.05),
        "epsilon annealed": (2000, 51.2, 1.18),
        "softmax": (2000, 78.7, 0.62),
        "softmax annealed": (2000, 40.2, 0.62),
        "ucb1": (2000, 131.2, 0.67),
        "ucb half": (2000, 68.5, 0.31),
        "ucb tuned": (2000, 45.3, 0.30),
        "kl": (1000, 57.3, 0.43),
        "beta thompson": (2000, 52.2, 0.33),
    },
    30: {
        "epsilon": (2000, 117.2, 1.67),
        "epsilon annealed": (2000, 110.4, 1.93),
        "softmax": (2000, 133.4, 0.98),
        "softmax annealed": (2000, 79.5, 1.46),
        "ucb1": (2000, 264.5, 1.31),
        "ucb half": (2000, 167.0, 0.52),
        "ucb tuned": (2000, 115.3, 0.49),
        "kl": (1000, 150.5, 0.68),
        "beta thompson": (2000, 138.8, 0.52),
    },
    "factorial": {
        "epsilon annealed": (8000, 39.4, 0.35),
        "softmax annealed": (8000, 40.7, 0.24),
        "ucb tuned": (8000, 54.7, 0.25),
        "beta thompson": (8000, 59.8, 0.31),
        "probit thompson": (1000, 30.2, 0.44),
        "probit information": (1000, 24.2, 0.50),
    },
}
# bed: (regret, standard error) of Thompson sampling, Bayes-UCB and kl-UCB, over 1,000 runs
PROFITABLE = {
    "bernoulli": ((71.6, 2.19), (80.5, 0.88), (99.8, 0.88)),
    "exponential close": ((1735.2, 34.12), (4522.8, 57.93), (6118.8, 61.27)),
    "exponential wide": ((554.3, 12.02), (666.4, 8.85), (871.9, 9.50)),
    "poisson wide": ((157.4, 2.67), (179.8, 13.65), (211.8, 1.84)),
}
sizes = pytest.mark.parametrize("share", [0.1, pytest.param(1, marks=pytest.mark.slow)])


def assert_regret(agent, bed, horizon, runs, regret, error):
    result = pmb.simulate({"agent": agent}, bed, horizon, int(runs), every=horizon, seed=2)
    final = result["regret"].to_numpy().ravel()
    ours = final.std(ddof=1) / np.sqrt(len(final))
    print(f"{final.mean():.1f} ± {ours:.2f} against {regret} ± {error}")
    assert abs(final.mean() - regret) <= 4 * np.hypot(ours, error)


@sizes
@pytest.mark.parametrize(
    ("bed", "policy"),
    [
        pytest.param(bed, policy, marks=[pytest.mark.slow] * (policy == "probit information"))
        for bed in ONE_ARM
        for policy in ONE_ARM[bed]
    ],
)
def test_policies_that_play_one_arm(bed, policy, share):
    runs, *truth = ONE_ARM[bed][policy]
    if bed == "factorial":
        setting = POLICIES[policy](pmb.beds.factorial_arms()), pmb.beds.factorial_bed(), 400
    else:
        setting = POLICIES[policy](bed), pmb.beds.beta_means(bed), 1000
    assert_regret(*setting, share * runs, *truth)


@sizes
@pytest.mark.parametrize("name", PROFITABLE)
@pytest.mark.parametrize("policy", range(3), ids=["thompson", "bayes ucb", "kl"])
def test_profitable_policies(name, policy, share):
    family, bed = name.split()[0], pmb.beds.profitable(name)
    model = M.bernoulli(5, 0.5, 0.5) if family == "bernoulli" else getattr(M, family)(5)
    agent = (
        pmb.KLUCB(5, family) if policy == 2 else (pmb.ThompsonSampling, pmb.BayesUCB)[policy](model)
    )
    assert_regret(
        pmb.Profitable(agent, bed.thresholds), bed, 10**4, share * 1000, *PROFITABLE[name][policy]
    )


@pytest.mark.slow
def test_exact_draws_and_moved_particles_agree_and_plain_particles_lose():
    arms = pmb.beds.factorial_arms()
    backends = {"exact": "sun", "moved": "smc", "plain": pmb.backends.SMC(move=False)}
    agents = {
        name: pmb.ThompsonSampling(M.probit(arms, sigma=1), b) for name, b in backends.items()
    }
    independent = ["epsilon annealed", "softmax annealed", "ucb tuned", "beta thompson"]
    agents |= {name: POLICIES[name](arms) for name in independent}
    result = pmb.simulate(agents, pmb.beds.factorial_bed(), 400, 500, every=400, seed=3)
    regret = result["regret"].isel(round=-1).to_pandas().T
    print(regret.agg(["mean", "sem"]).round(2).to_string())

    def lead(first, second):
        """By how many paired standard errors the first loses less."""
        gap = regret[second] - regret[first]
        return gap.mean() / gap.sem()

    assert abs(lead("exact", "moved")) < 4
    for good in ("exact", "moved"):
        assert min(lead(good, other) for other in [*independent, "plain"]) > 4
