"""The chance of being among n distinct arms that are picked one after another."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from pmbandit.numerics.jit import Floats, Mask

_MOST_BRANCHES = 400


def inclusion(
    chances: Callable[[Mask], Floats], mask: Mask, n: int, rng: np.random.Generator
) -> Floats:
    """Sum over the sets of arms taken so far: exact while they are few, else an unbiased sample."""
    if n == mask.sum():
        return mask.astype(float)
    out, branches = np.zeros(len(mask)), {frozenset[int](): 1.0}
    thinned = False
    for picks_left in range(n - 1, -1, -1):
        rows = np.empty((len(branches), len(mask)))
        for row, (taken, mass) in zip(rows, branches.items(), strict=True):
            left = mask.copy()
            left[list(taken)] = False
            row[:] = mass * chances(left)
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
