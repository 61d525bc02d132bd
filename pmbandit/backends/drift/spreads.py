"""Where a chain's spreads start, and the draws of those that no row informs."""

import numpy as np

from pmbandit.backends.drift.cells import Cells
from pmbandit.models.drift_parts import Part
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.numerics.random import Stream, fill_normal
from pmbandit.numerics.walk_rewards import AMOUNT
from pmbandit.numerics.walk_spreads import Spreads


def first_spreads(part: Part, seen: Cells) -> Spreads:
    """The spreads that each arm's mean and variance suggest."""
    if (prior := part.spread) is None or not len(seen.played):
        return Spreads(0.0, 0, 0.0, 0.0, np.zeros(1), np.zeros(1), np.empty((0, 2)))
    _, total, pulls, squares, arm, *_ = seen.rewards
    n = np.bincount(arm, pulls)
    mean = np.bincount(arm, total) / n
    squares = np.bincount(arm, squares + pulls * (total / pulls - mean[arm]) ** 2)
    if part.link == AMOUNT:
        logs = 0.5 * np.log((squares + 0.5 * mean**2) / (n + 1))
        pairs = np.c_[logs, np.exp(-2 * logs)]
    else:
        excess = (squares + 2) / (n * mean + 1) - 1
        spreads = np.expm1(np.clip(excess / (1 + mean), 1 / (1 + mean) / np.sqrt(n + 1), 5))
        logs, pairs = np.log(spreads), np.c_[spreads, np.log1p(spreads)]
    steps = 2 / np.sqrt(1 + np.r_[n, n.sum()])
    centre = prior.mean + prior.offset, prior.anchor, prior.slope, prior.sd**-2
    return Spreads(*centre, np.r_[logs, logs.mean()], steps, pairs)


def fill_spreads(part: Part, played: Ints, drawn: Floats, points: Floats, stream: Stream) -> None:
    """Write the log spreads of all arms and their t into columns of points, given the played."""
    prior, out = part.spread, points[part.first_spread :]
    assert prior is not None
    fill_normal(stream, out)
    if len(played):
        out[-1] = drawn[-1]
    else:
        out[-1] = (
            prior.sd * out[-1] + prior.mean + prior.offset + prior.slope * points[prior.anchor]
        )
    out[:-1] += out[-1]
    out[played] = drawn[:-1]
