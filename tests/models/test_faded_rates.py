"""Arms with flat priors on their rates, whose data a discount has all but removed."""

import numpy as np
import pytest

import pmbandit as pmb

CENSORED = pmb.models.exponential, {"censored": True}, {"censored": False}
EXPOSED = pmb.models.poisson, {"exposure": True}, {"exposure": 1.0}


@pytest.mark.parametrize(
    ("case", "goal", "rewards"),
    [
        (CENSORED, "max", [100, 1]),
        (EXPOSED, "min", [1, 100]),
        ((pmb.models.poisson, {}, None), "min", [1, 100]),
    ],
)
def test_an_arm_is_tried_again_as_its_data_fade(case, goal, rewards):
    build, options, context = case
    agent = pmb.ThompsonSampling(build(2, **options), goal=goal, discount=0.9, seed=1)
    agent.update([0, 1], rewards, context=context, elapsed=0)
    tried = []
    for turn in range(100):
        chances, arm = agent.probabilities(), agent.select()
        assert chances[arm] > 1e-3
        tried += [turn] * arm
        agent.update(arm, rewards[arm], context=context, elapsed=1)
    # One pull has a twentieth of its weight left after 29 rounds.
    assert 3 <= len(tried) <= 6
    assert np.diff([0, *tried]).max() <= 30


@pytest.mark.parametrize("exposure", [False, True])
def test_faded_counts_have_a_chance_of_being_best(exposure):
    start = pmb.ThompsonSampling(pmb.models.poisson(3, exposure=exposure), discount=0.1, seed=1)
    context = {"exposure": 1.0} if exposure else None
    for elapsed in [2, 11] if exposure else [2, 11, 100, 190]:
        agent = start.copy(1)
        agent.update([0, 1, 2], [3, 0, 5], context=context, elapsed=0)
        agent.update(2, 5, context=context, elapsed=elapsed)
        for chances in (agent.prob_best(), agent.summary()["prob_best"], agent.probabilities()):
            np.testing.assert_allclose(chances, [0.5, 0.5, 0], atol=0.12 if elapsed == 2 else 0.01)
