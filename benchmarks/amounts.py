"""How often each law of amounts covers the true revenue: ``python -m benchmarks.amounts``.

The posteriors are large-sample ones under flat priors, in plain NumPy. Of each two equal arms, the
table also shows how often one gets a chance above 0.99 of being better.
"""

import numpy as np
import pandas as pd

DRAWS, RATE = 1000, 0.02
TRUTHS = {
    "log-normal": (lambda rng, n: rng.lognormal(0, 1, n), np.exp(0.5)),
    "Gamma 2": (lambda rng, n: rng.gamma(2, 1, n), 2),
    "Gamma 1": (lambda rng, n: rng.gamma(1, 1, n), 1),
    "three prices": (lambda rng, n: rng.choice([10.0, 30, 100], n, p=[0.6, 0.3, 0.1]), 25),
}
LAWS = ["log-normal", "Gamma", "inverse Gaussian", "mean and variance"]


def mean_amounts(amounts, rng):
    """Posterior draws of the mean amount, with a row for each of ``LAWS``."""
    n, mean, logs = len(amounts), amounts.mean(), np.log(amounts)
    z, chi2 = rng.normal(size=DRAWS), rng.chisquare(n - 1, DRAWS)
    variance, gap = logs.var() * n / chi2, np.log(mean) - logs.mean()
    shape = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap) * chi2 / n
    return np.array(
        [
            np.exp(logs.mean() + z * np.sqrt(variance / n) + variance / 2),
            mean * n * shape / rng.gamma(n * shape),
            mean * np.exp(z * np.sqrt((mean * (1 / amounts).mean() - 1) / chi2)),
            mean + z * np.sqrt(amounts.var() / chi2),
        ]
    )


def revenues(draw, visitors, rng):
    """The same of one arm's revenue per visitor."""
    buyers = rng.binomial(visitors, RATE)
    rates = rng.beta(buyers + 0.5, visitors - buyers + 0.5, DRAWS)
    return rates * mean_amounts(draw(rng, buyers), rng)


def study(visitors, runs, rng):
    """By law and truth, the coverage and the share of false winners, in percent."""
    table = {}
    for name, (draw, mean) in TRUTHS.items():
        tests = np.array([[revenues(draw, visitors, rng) for _ in "ab"] for _ in range(runs)])
        ranks, wins = (tests < RATE * mean).mean(axis=3), (tests[:, 0] > tests[:, 1]).mean(axis=2)
        table["covers", name] = 100 * ((ranks > 0.025) & (ranks < 0.975)).mean(axis=(0, 1))
        table["false winner", name] = 100 * (np.abs(wins - 0.5) > 0.49).mean(axis=0)
    return pd.DataFrame(table, LAWS).sort_index(axis=1).round(1)


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    for size, repeats in ((5000, 2000), (100_000, 1000)):
        print(f"{size:,} visitors an arm\n{study(size, repeats, generator).to_string()}\n")
