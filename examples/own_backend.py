"""A backend of your own: a posterior on a grid, for probit models with very few coefficients.

A backend turns statistics into a state, which is a dict of arrays. A `SampleBackend` needs only
`points` and `weights` in it; decisions, summaries and saving then work as with any other.
"""

import numpy as np
from scipy import special

import pmbandit as pmb
from pmbandit.backends.base import probit_design


class Grid(pmb.backends.SampleBackend):
    name = "grid"
    approximate = True

    def __init__(self, nodes=201):
        self.nodes = nodes

    def start(self, model, rng):
        probit_design(model, self.name)  # refuses other models, and names backends that serve them
        if model.size > 2:
            raise pmb.UnsupportedModel(f"grid serves 2 coefficients at most, not {model.size}")
        return {}

    def update(self, model, state, statistics, rng):
        # In these coordinates the prior is N(0, I), whatever the model's mean and covariance.
        design, offset = probit_design(model, self.name)
        axes = np.meshgrid(*[np.linspace(-4, 4, self.nodes)] * model.size)
        points = np.column_stack([axis.ravel() for axis in axes])
        eta = points @ design.T + offset
        log_density = (
            special.log_ndtr(eta) @ statistics.total
            + special.log_ndtr(-eta) @ statistics.failures
            - (points**2).sum(axis=1) / 2
        )
        return {"points": points, "weights": special.softmax(log_density)}


if __name__ == "__main__":
    model = pmb.models.probit(pmb.factorial(button=["grey", "green"]))
    agent = pmb.ThompsonSampling(model, backend=Grid(), seed=1)
    agent.update(["grey", "green"], [4, 8], trials=20)
    print(agent.summary().round(3), end="\n\n")
    print(pmb.compare_backends(agent, [Grid(), "sun"], seed=1))
