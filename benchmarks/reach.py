"""Prints how far each exact method reaches in observations and coefficients, as Markdown.

A cell is the acceptance rate and the median processor time of `posterior` on new data.
Pulls are spread uniformly over a factorial bed whose rates are near 5%.

Usage: ``python -m benchmarks.reach``. ``TARGETS`` times ``probabilities`` on the widest bed.
"""

import argparse
import statistics
import time

import numpy as np
from scipy import special

import pmbandit as pmb
from benchmarks.common import faster, seconds
from pmbandit.backends.sun import SUN
from pmbandit.backends.sun.choice import METHODS

BEDS = [(2, 3, 5), (2, 3, 4, 5), (2, 4, 6, 8), (2, 6, 20, 2)]
OBSERVATIONS = [100, 400, 1000, 10**4, 10**6]


def history(design: np.ndarray, observations: int) -> tuple[np.ndarray, np.ndarray]:
    """Successes and trials by arm. A bed has the same truth at every size."""
    rng = np.random.default_rng(0)
    intercept = rng.normal(special.ndtri(0.05), 0.1**0.5)
    rates = special.ndtr(design @ np.append(intercept, rng.normal(0, 0.5, design.shape[1] - 1)))
    trials = rng.multinomial(observations, np.full(len(design), 1 / len(design)))
    return rng.binomial(trials, rates), trials


def cell(design: np.ndarray, method: str, observations: int, options: argparse.Namespace) -> str:
    """The acceptance rate and the time, or how soon the call was refused."""
    model, times, outcomes = pmb.models.probit(design), [], []
    successes, trials = history(design, observations)
    for seed in range(options.repeats):
        agent = pmb.ThompsonSampling(model, backend=SUN(method, options.budget), seed=seed)
        agent.posterior(1, 1)  # compiling the model is not the sampler's work
        start = time.process_time()
        agent.update(agent.arms, successes, trials=trials)
        try:
            rates = agent.posterior(options.draws, 1).sample_stats["acceptance_rate"]
            outcomes.append(f"{float(rates.mean()):.2g}")
        except pmb.SamplingBudgetExceeded:
            outcomes.append("refused")
        times.append(time.process_time() - start)
        if times[-1] > 2:
            break
    if options.no_times:
        return outcomes[0]
    return f"{outcomes[0]}, {1e3 * statistics.median(times):,.0f} ms"


def r9_sun():
    """The sweep's cell at 480 arms, against the 20 s that the envelope alone took there."""
    arms = pmb.factorial(a=2, b=6, c=20, d=2)
    design = pmb.design_matrix(arms).to_numpy()
    blank = pmb.ThompsonSampling(pmb.models.probit(arms, sigma=1), "sun")
    for n in (10**4, 10**8):
        rng = np.random.default_rng(1)
        rates = special.ndtr(design @ rng.normal(0, 0.25, design.shape[1]) - 1.3)
        pulls = rng.multinomial(n, np.full(len(design), 1 / len(design)))
        successes = rng.binomial(pulls, rates)

        def work(seed, successes=successes, pulls=pulls):
            agent = blank.copy(seed)
            agent.update(agent.arms, successes, trials=pulls)
            agent.probabilities()

        yield faster(f"sun, probabilities(), 480 arms, n = {n:,}; 20 s", seconds(work, 3), 20, 10)


TARGETS = {"R9SUN": r9_sun}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--budget", type=float, default=SUN().budget)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-times", action="store_true", help="print acceptance rates only")
    options = parser.parse_args()
    print("| Method | Arms | p |", " | ".join(f"n = {n:,}" for n in OBSERVATIONS), "|")
    print("| --- " * (3 + len(OBSERVATIONS)) + "|")
    for method in METHODS:
        cell(np.eye(2), method, 10, options)  # loads the kernels
        for levels in BEDS:
            arms = pmb.factorial(**{f"f{i}": count for i, count in enumerate(levels)})
            design = pmb.design_matrix(arms).to_numpy()
            cells = " | ".join(cell(design, method, n, options) for n in OBSERVATIONS)
            print(f"| {method} | {len(design)} | {design.shape[1]} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
