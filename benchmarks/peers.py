"""What users would run without pmbandit, each set up as well as we know how."""

import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import nutpie
import pymc as pm
import xarray as xr
from scipy import special

import pmbandit as pmb


def gaussian(design):
    """The linear predictor under N(0, 1) priors."""
    return design @ pm.Normal("theta", shape=design.shape[1])


def student(design):
    """The linear predictor under Student-t priors with a learned scale."""
    scale = pm.HalfNormal("scale", 0.5)
    return design @ pm.StudentT("theta", nu=4, sigma=scale, shape=design.shape[1])


def student_with_arm_effects(design):
    """The same, with an effect for each arm."""
    return student(design) + pm.HalfNormal("arm_scale", 0.1) * pm.Normal("z", shape=len(design))


def bed_design(size):
    """The design matrix of a factorial bed."""
    return pmb.design_matrix(pmb.beds.factorial_arms(size)).to_numpy()


class TunedNuts:
    """nutpie, compiled once, on per-arm counts, with a low-rank mass matrix."""

    def __init__(self, size, predictor=gaussian):
        design = bed_design(size)
        with pm.Model() as model:
            eta, unit = predictor(design), pm.Normal.dist()
            wins, losses = (pm.Data(name, np.zeros(size)) for name in ("wins", "losses"))
            pm.Potential("data", wins * pm.logcdf(unit, eta) + losses * pm.logcdf(unit, -eta))
        self.compiled = nutpie.compile_pymc_model(model)

    def __call__(self, pulls, total, seed, draws=2500, **options):
        return nutpie.sample(
            self.compiled.with_data(wins=total, losses=pulls - total),
            draws=draws,
            tune=300,
            chains=2,
            seed=seed,
            adaptation="low_rank",
            save_warmup=False,
            progress_bar=False,
            **options,
        )


def rows(size, pulls, total):
    """A design row and a reward per observation."""
    counts = np.concatenate([total, pulls - total]).astype(int)
    design = np.tile(bed_design(size), (2, 1)).repeat(counts, axis=0)
    return design, np.repeat([1.0, 0.0], size).repeat(counts)


def plain_pymc(design, rewards, seed):
    """``pm.sample`` with its defaults."""
    with pm.Model(), warnings.catch_warnings(action="ignore"):
        pm.Bernoulli("reward", pm.math.invprobit(gaussian(design)), observed=rewards)
        return pm.sample(random_seed=seed, quiet=True)


_MCMCPACK = """
suppressMessages(library(MCMCpack))
rows <- read.table("rows.txt")
fit <- function() MCMCprobit(V1 ~ . - 1, rows, burnin = 200, mcmc = {draws}, b0 = 0, B0 = 1,
                             beta.start = c(qnorm(mean(rows$V1)), rep(0, ncol(rows) - 2)))
time <- median(replicate(3, system.time(fit())[["elapsed"]]))
write.table(fit(), "draws.txt", row.names = FALSE, col.names = FALSE)
cat(time)
"""


def mcmcpack(design, rewards, draws):
    """The seconds and the draws of ``MCMCprobit``, timed inside R."""
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(Path(folder, "rows.txt"), np.column_stack([rewards, design]), "%g")
        Path(folder, "fit.R").write_text(_MCMCPACK.format(draws=draws))
        time = subprocess.run(["Rscript", "fit.R"], cwd=folder, capture_output=True, check=True)
        theta = np.loadtxt(Path(folder, "draws.txt"))
    return float(time.stdout), xr.Dataset({"theta": (("chain", "draw", "coef"), theta[None])})


def ibis(design, rewards, n):
    """The particles library's IBIS sampler with N = n. By default it then holds 10n particles."""
    import particles
    from particles import distributions, smc_samplers

    class Probit(smc_samplers.StaticModel):
        def logpyt(self, theta, t):
            return special.log_ndtr(theta["theta"] @ self.data[t])

    size = design.shape[1]
    prior = distributions.StructDist({"theta": distributions.MvNormal(cov=np.eye(size))})
    model = Probit(data=design * (2 * rewards - 1)[:, None], prior=prior)
    particles.SMC(fk=smc_samplers.IBIS(model), N=n).run()


def river_loop(policy, means, rounds, seed):
    """Rounds of pull and update with one of river's policies."""
    from river import bandit, proba

    agent = bandit.UCB(delta=1) if policy == "ucb" else bandit.ThompsonSampling(proba.Beta())
    arms = list(range(len(means)))
    for luck in np.random.default_rng(seed).random(rounds).tolist():
        arm = agent.pull(arms)
        agent.update(arm, luck < means[arm])
