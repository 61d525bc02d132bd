import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pmbandit as pmb


@pytest.fixture(scope="session")
def rates():
    """An agent with Beta arms, named a, b, ... by default, that has seen some totals."""

    def make(successes, trials, arms=None, **options):
        arms = list("abcdefgh"[: len(successes)]) if arms is None else arms
        agent = pmb.ThompsonSampling(pmb.models.bernoulli(arms), seed=1, **options)
        agent.update(agent.arms, successes, trials=trials)
        return agent

    return make


@pytest.fixture(scope="session")
def awkward():
    return ["<b>", "=1+1", "$x$", "a|b", "</style><script>", '" x="', "{{ 1 }}", "W" * 300, "NA"]


@pytest.fixture(scope="session")
def seasons(awkward):
    """Awkward names everywhere, in five periods and two segments. Arm 1 is best in segment 0."""
    coords = {"arm": awkward, "period": awkward[::-1], "<i>": ["<u>", "W" * 200]}
    with pm.Model(coords=coords) as model:
        arm, period, site = (pm.Data(f"{x}_idx", [0], dims="pull") for x in coords)
        own = pm.Normal("own", -1, 1, dims=("arm", "<i>"))
        shift = pm.Normal("shift", 0, 0.3, dims="period")
        pm.Bernoulli("reward", logit_p=own[arm, site] + shift[period], dims="pull")
    agent = pmb.ThompsonSampling(model, "ep", seed=1)
    arms, periods, sites = np.indices([len(awkward), 5, 2]).reshape(3, -1)
    wins = 100 + 20 * periods + 100 * (arms == 1 + sites)
    context = pd.DataFrame(
        {"period": np.array(coords["period"])[periods], "<i>": np.array(coords["<i>"])[sites]}
    )
    agent.update(np.array(awkward)[arms], wins, trials=1000, context=context)
    return agent
