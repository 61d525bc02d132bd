"""Every backend on one factorial posterior: speed, effective sample size and error.

python examples/compare_samplers.py [FIGURE.png]
"""

import sys

import numpy as np

import pmbandit as pmb

rng = np.random.default_rng(1)
arms = pmb.beds.factorial_arms(30)
rates = pmb.beds.factorial_bed(30).means(rng)

agent = pmb.ThompsonSampling(pmb.models.probit(arms), seed=1)
agent.update(arms.index, rng.binomial(30, rates), trials=30)

# A backend that cannot serve the model, here `conjugate`, gets a row that says why.
comparison = pmb.compare_backends(agent, seed=1)
print(comparison)

if len(sys.argv) > 1:
    comparison.plot()[0, 0].figure.savefig(sys.argv[1])
