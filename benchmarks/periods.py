"""A day's refit of a model with periods."""

import time

import arviz as az
import numpy as np
import nutpie
import pandas as pd
import pymc as pm
from scipy import special

import pmbandit as pmb
from benchmarks.common import faster, seconds
from pmbandit.models.periods import CELL_SD, STEP_SD


def totals(arms, days):
    """2,000 visitors a day on uneven shares, at a base rate that rises from 3% to 5%."""
    rng = np.random.default_rng([16, arms])
    trials = rng.multinomial(2000, rng.dirichlet(np.full(arms, 2), days))
    eta = special.ndtri(np.linspace(0.03, 0.05, days))[:, None] + rng.normal(0, 0.03, arms)
    return trials, rng.binomial(trials, special.ndtr(eta + rng.normal(0, 0.02, trials.shape)))


def by_hand(trials, total):
    """The same model on a table of counts, which spares NUTS all indexing."""
    days, arms = trials.shape
    with pm.Model() as model:
        own = pm.Deterministic("own", pm.HalfNormal("scale", 0.5) * pm.Normal("z", shape=arms))
        step, cell = (
            pm.LogNormal(name, np.log(median), sd)
            for name, (median, sd) in {"step": STEP_SD, "cell": CELL_SD}.items()
        )
        level = pm.Normal("intercept") + step * pm.Normal("steps", shape=days).cumsum()
        eta = level[:, None] + own + cell * pm.Normal("cells", shape=trials.shape)
        # A Binomial of invprobit loses its gradient in the tails, where a chain may start.
        log_p, log_q = (pm.logcdf(pm.Normal.dist(), x) for x in (eta, -eta))
        pm.Potential("total", (total * log_p + (trials - total) * log_q).sum())
    return nutpie.compile_pymc_model(model, var_names=["own"])


def nuts_seconds(compiled, effective_size, draws, adaptation):
    """Tuning, and the draws for that effective size, but never more than 2 chains of 2,500."""
    nutpie.sample(compiled, draws=2, tune=20, chains=1, progress_bar=False)  # one-off set-up
    start = time.perf_counter()
    trace = nutpie.sample(
        compiled, draws=draws, tune=300, chains=2, seed=1, adaptation=adaptation, progress_bar=False
    )
    elapsed = time.perf_counter() - start
    tuning, drawing = (
        float(trace[group]["n_steps"].sum()) for group in ("warmup_sample_stats", "sample_stats")
    )
    size = float(az.ess(trace, var_names=["own"])["own"].min())
    return (
        elapsed * (tuning + drawing * min(effective_size / size, 2500 / draws)) / (tuning + drawing)
    )


def r3():
    """A fresh agent takes all totals and decides once. NUTS is charged for at most the same ESS."""
    for arms, days, draws, repeats in ((4, 42, 2500, 5), (30, 365, 100, 1)):
        trials, total = totals(arms, days)
        period, arm = np.indices(trials.shape).reshape(2, -1)
        start = pmb.ThompsonSampling(pmb.models.hierarchical(arms, periods=days))
        data = {"trials": trials.ravel(), "context": pd.DataFrame({"period": period})}
        fitted = []

        def refit(seed, start=start, arm=arm, total=total, data=data, fitted=fitted):
            fitted.append(start.copy(seed))
            fitted[-1].update(arm, total.ravel(), **data)
            fitted[-1].select()

        ours = seconds(refit, repeats)
        size = fitted[-1].diagnostics()["effective_size"]
        # The low-rank adaptation of 11,000 parameters would not fit in the benchmark's time.
        adaptation = "low_rank" if arms == 4 else "diag"
        peer = nuts_seconds(by_hand(trials, total), size, draws, adaptation)
        yield faster(f"a day's refit, {arms} arms and {days} days; tuned NUTS", ours, peer, 5)


TARGETS = {"R3": r3}
