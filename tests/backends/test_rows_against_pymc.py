"""``auto`` on six hand-written row models, against a long run of PyMC on a row per observation."""

import numpy as np
import pymc as pm
import pytest
from row_models import CASES

import pmbandit as pmb
from pmbandit.backends import Auto

ROUNDS = 2000


class Watched(Auto):
    """Keeps the latest state, so that the very particles that decide can be read."""

    def update(self, model, state, statistics, rng):
        self._latest = model, super().update(model, state, statistics, rng)
        return self._latest[1]

    def values(self):
        model, state = self._latest
        return model.values(self.draw(model, state, 50_000, np.random.default_rng(0)))


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_live_rounds_and_one_batch_agree_with_a_long_run_of_pymc(name):
    case, rng = CASES[name], np.random.default_rng(0)
    backends = {"live": Watched(), "batch": Watched()}
    live = pmb.ThompsonSampling(case.model(), backends["live"], seed=1)
    table, shown, rewards = case.visitors(ROUNDS, rng), [], []
    for at in range(ROUNDS):
        visitor = table.iloc[[at]]
        shown.append(live.select(context=visitor)[0])
        rewards.append(case.rewards(shown[-1], visitor, rng)[0])
        live.update(shown[-1:], rewards[-1:], context=visitor)
    plain = case.model(table.assign(arm=shown, reward=rewards))
    batch = pmb.ThompsonSampling(plain, backends["batch"], seed=2)
    names = [rv.name for rv in plain.free_RVs]
    settings = {"chains": 2, "cores": 1, "target_accept": 0.9, "compute_convergence_checks": False}
    reference = pm.sample(
        4000,
        model=plain,
        nuts_sampler="nutpie",
        var_names=names,
        random_seed=3,
        quiet=True,
        **settings,
    ).posterior

    for (how, backend), agent in zip(backends.items(), (live, batch), strict=True):
        assert agent.diagnostics()["backend"] == "smc"
        ours, gaps = backend.values(), []
        for variable in names:
            theirs = reference[variable].to_numpy().reshape(-1, *ours[variable].shape[1:])
            levels = [np.quantile(x, [0.16, 0.5, 0.84], axis=0) for x in (ours[variable], theirs)]
            apart = [ours[variable].mean(axis=0) - theirs.mean(axis=0), *np.subtract(*levels)]
            gaps.append(np.abs(apart / theirs.std(axis=0)).reshape(4, -1).max(axis=1))
        mean, *quantiles = np.max(gaps, axis=0)
        print(f"{name}, {how}: means {mean:.3f} and quantiles {max(quantiles):.3f} sds apart")
        # Each side has 1,000 effective draws or more, and these quantiles 1.5 times a mean's error.
        assert mean < 4 * (2 / 1000) ** 0.5
        assert max(quantiles) < 1.5 * 4 * (2 / 1000) ** 0.5
