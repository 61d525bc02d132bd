"""The chance of being among n distinct arms that are picked one after another."""

import math
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from pmbandit import checks
from pmbandit.agents.rules import Situation
from pmbandit.agents.sample import Sample
from pmbandit.numerics import race, slates
from pmbandit.numerics.jit import Floats, Mask

_MOST_BRANCHES, _FEW_ARMS = 400, 30
_RACED_SLATES, _LONGEST_RACED = 1000, 50
_DRAWN_SLATES, _MOST_STEPS = 20_000, 200_000_000


def inclusion(
    chances: Callable[[Mask], Floats],
    at_once: Callable[[Mask, int], Floats | None],
    mask: Mask,
    n: int,
    rng: np.random.Generator,
) -> Floats:
    """Sum over the sets of arms taken so far: exact while they are few, else an unbiased sample.

    ``at_once`` may know the chances of all the picks that are left, and so spare the rest.
    """
    if n == mask.sum():
        return mask.astype(float)
    out, branches = np.zeros(len(mask)), {frozenset[int](): 1.0}
    thinned = False
    for picks_left in range(n - 1, -1, -1):
        if len(branches) == 1 and picks_left:
            left = _without(mask, *branches)
            if (
                _has_many_branches(left, picks_left)
                and (rest := at_once(left, picks_left + 1)) is not None
            ):
                out += rest
                break
        rows = np.empty((len(branches), len(mask)))
        for row, (taken, mass) in zip(rows, branches.items(), strict=True):
            row[:] = mass * chances(_without(mask, taken))
        out += rows.sum(axis=0)
        if not picks_left:
            break
        masses = rows.ravel()
        if np.count_nonzero(masses) > _MOST_BRANCHES:
            marks = np.floor(np.cumsum(masses) * _MOST_BRANCHES + rng.random())
            masses, thinned = np.diff(marks, prepend=0) / _MOST_BRANCHES, True
        sets, grown = list(branches), defaultdict[frozenset[int], float](float)
        for at in np.flatnonzero(masses):
            grown[sets[at // len(mask)] | {int(at % len(mask))}] += masses[at]
        branches = grown
    return np.clip(out, 1e-9 * thinned * mask, 1.0)


def _without(mask: Mask, taken: frozenset[int]) -> Mask:
    left = mask.copy()
    left[list(taken)] = False
    return left


def _has_many_branches(mask: Mask, picks: int) -> bool:
    arms = int(mask.sum())
    return arms > _FEW_ARMS or math.comb(arms, min(picks, arms // 2)) > _MOST_BRANCHES


def by_race(now: Situation, mask: Mask, n: int, floors: Floats) -> Floats | None:
    """For Thompson sampling on independent arms in closed form, from one table of their race."""
    closed = now.posterior.closed_form
    if not closed or n > _LONGEST_RACED or not race.can_race(*closed, mask):
        return None
    kinds, back = race.distinct(np.vstack([closed[1], floors])[:, mask])
    field = race.field_of(closed[0], kinds[:3], back, now.posterior.sign)
    if not len(table := race.table(field, n)):
        return None
    # Where the table is dear, more slates add little to the cost.
    count = _RACED_SLATES * min(max(len(field.copies) // 400, 1), 4)
    sums = slates.from_race(table, field.copies, kinds[3], n, count, now.random.stream)
    out = np.zeros(len(mask))
    out[mask] = _combined((sums / (count * field.copies))[:, back], floors[mask], n)
    return out


def by_draws(now: Situation, sample: Sample, mask: Mask, n: int, floors: Floats) -> Floats:
    """For Thompson sampling from a sample, of which only each draw's n best arms matter."""
    draws, stream = len(sample.weights), now.random.stream
    checks.fits("draws times n", draws * n, "ask for a shorter slate", checks.MOST_NUMBERS // 5)
    heaps = np.full((draws, n, 3), -np.inf)
    for arms, part in sample.parts():
        slates.keep_best(heaps, part.scores, mask[arms], arms.start, stream)
    count = min(max(_DRAWN_SLATES, draws), max(_MOST_STEPS // n**2, _MOST_BRANCHES))
    sums = slates.from_draws(slates.ranked(heaps), sample.weights, floors * mask, count, stream)
    # A draw of tiny weight may have served no slate, and yet its arms can be chosen.
    return np.asarray(np.maximum(_combined(sums / count, floors * mask, n), 1e-9 * mask))


def _combined(means: Floats, floors: Floats, n: int) -> Floats:
    """One estimate from the two that a simulation gives: an arm's chances, and its slates.

    Their errors have opposite signs, since an arm that is taken early has no later chances. The
    weights are near the best for an arm whose chance is the same in every slot.
    """
    by_rule, seen, later = means
    expected = np.maximum(by_rule, 0.0) + floors * (n - later)
    rough = np.minimum(expected, 1.0)
    found = (expected + 0.5 * (rough + rough**3) * (seen - expected)).clip(0.0, 1.0)
    room = found * (1 - found)
    return np.asarray((found + (n - found.sum()) * room / (room.sum() or 1.0)).clip(0.0, 1.0))
