"""Models with several outcomes."""

import numpy as np
import pymc as pm

DOSES = ["low", "middle", "high"]


def dose_finding(limit=0.3, doses=DOSES):
    with pm.Model(coords={"arm": doses}) as model:
        arm_idx = pm.Data("arm_idx", [0], dims="pull")
        p, q = pm.Beta("p", 1, 1, dims="arm"), pm.Beta("q", 1, 1, dims="arm")
        pm.Bernoulli("response", p[arm_idx], dims="pull")
        pm.Bernoulli("toxicity", q[arm_idx], dims="pull")
        pm.Deterministic("mean_reward", p, dims="arm")
        if limit is not None:
            pm.Deterministic("admissible", q < limit, dims="arm")
    return model


def chained(table=None, through_data=False):
    """A stay in hospital that depends on the age, and on whether there was a response."""
    empty = {"arm": np.zeros(0, int), "age": [], "response": np.zeros(0, int), "stay": []}
    table = {k: np.asarray(x) for k, x in dict(empty if table is None else table).items()}
    with pm.Model(coords={"arm": ["a", "b"]}) as model:
        arm_idx = pm.Data("arm_idx", table["arm"], dims="pull")
        age = pm.Data("age", table["age"], dims="pull")
        a, slope = pm.Normal("a", dims="arm"), pm.Normal("response_age")
        days, sigma = pm.Normal("days", 5, 2, shape=2), pm.HalfNormal("sigma")
        p = pm.math.invlogit(a[arm_idx] + slope * age)
        seen = pm.Data("seen", table["response"], dims="pull") if through_data else None
        response = pm.Bernoulli(
            "response", p, observed=seen if through_data else table["response"], dims="pull"
        )
        mean = days[seen if through_data else response] + slope * age
        pm.Normal("stay", mean, sigma, observed=table["stay"], dims="pull")
        pm.Deterministic("mean_reward", -(p * days[1] + (1 - p) * days[0]), dims="pull")
    return model


def sale_and_amount(joined):
    with pm.Model(coords={"arm": ["a", "b"]}) as model:
        arm_idx = pm.Data("arm_idx", [0], dims="pull")
        rate, mu = pm.Beta("rate", 1, 4, dims="arm"), pm.Normal("mu", 3, 1, dims="arm")
        sigma = pm.HalfNormal("sigma")
        if joined:
            pm.HurdleLogNormal(
                "reward", rate[arm_idx], mu[arm_idx], sigma, dims="pull", default_transform=None
            )
        else:
            pm.Bernoulli("sale", rate[arm_idx], dims="pull")
            pm.LogNormal("amount", mu[arm_idx], sigma, dims="pull")
            pm.Deterministic("mean_reward", rate * pm.math.exp(mu + sigma**2 / 2), dims="arm")
    return model
