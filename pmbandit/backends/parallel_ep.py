"""How ``ep`` takes in a large batch: all rows' sites at once.

Sites that are matched at once converge in a pass or two where the rows are many. A block in which
they do not is left to ``online_ep.refit``, which takes one site after another.
"""

from typing import NamedTuple

import numpy as np

from pmbandit.models.row_predictor import RowPredictor
from pmbandit.numerics import batches, gaussian, online_ep, sites
from pmbandit.numerics.gaussian import Data, Packing
from pmbandit.numerics.jit import Floats, Ints

_MOST_PASSES = 5
# A first pass stands if no row has more than this leverage, and it moves less than so many sds.
_SLIGHT, _SHORT_STEP = 0.25, 0.3
_MOST_NUMBERS = 2**24  # in the dense design of one block


class _Rows(NamedTuple):
    """Some rows of one block."""

    design: Floats
    offset: Floats
    pulls: Floats
    total: Floats


def _fitted(
    link: int, base: Floats, start: Floats, rows: _Rows, tolerance: float, passes: int
) -> tuple[Floats, bool]:
    """The factor ``base`` times the rows' sites, and whether it has converged from ``start``."""
    size, matched, factor = len(rows.design), np.zeros((2, len(rows.offset))), start
    for done in range(passes):
        means, variances = batches.moments(factor, rows.design)
        leverage = sites.match_all(link, means + rows.offset, variances, *rows[2:], matched)
        earlier = gaussian.block_mean(factor, size), gaussian.log_determinant(factor, size)
        factor = base.copy()
        batches.absorb_all(factor, rows.design, matched[0], matched[1] - matched[0] * rows.offset)
        limit = tolerance if done else _SHORT_STEP * (leverage < _SLIGHT)
        if sites.move(factor, *earlier) < limit:
            return factor, True
    return factor, False


def add_batch(
    factors: Floats,
    records: Floats,
    latent: RowPredictor,
    packing: Packing,
    data: Data,
    known: int,
    tolerance: float,
) -> bool:
    """``online_ep.advance`` after ``age``, with some refits. Returns whether any is still due."""
    arms, _, pulls, total = data
    prior, by_arm = gaussian.standard(packing), batches.rows_by_arm(arms, 0, latent.arms)

    def rows_of(parts: list[Ints], size: int) -> _Rows | None:
        """None if their design is too large to hold, or not finite."""
        if size * sum(map(len, parts)) > _MOST_NUMBERS:
            return None
        found = [batches.design_of(latent.program, packing, 0, data, x) for x in parts if len(x)]
        design, offset, _ = (
            found[0] if len(found) == 1 else map(np.hstack, zip(*found, strict=True))
        )
        every = np.concatenate(parts)
        is_finite = np.isfinite(offset.sum() + design.sum())
        return _Rows(design, offset, pulls[every], total[every]) if is_finite else None

    def is_done(block: int) -> bool:
        begin, end, size = gaussian.bounds(packing, block)
        factor, own = factors[begin:end], [by_arm[a] for a in np.flatnonzero(packing[2] == block)]
        new = [x[x.searchsorted(known) :] for x in own]
        is_due = online_ep.is_due(factor, records, packing, block)
        if not any(map(len, new)):
            return not is_due
        if (rows := rows_of(new, size)) is None:
            return False
        passes = 1 if is_due else _MOST_PASSES  # Before a refit, it only finds a place to start.
        start, is_settled = _fitted(latent.link, factor, factor, rows, tolerance, passes)
        if is_settled and not online_ep.is_due(start, records, packing, block):
            factor[:] = start
            return True
        if (rows := rows_of(own, size)) is None:
            return False
        whole, is_settled = _fitted(
            latent.link, prior[begin:end], start, rows, tolerance, _MOST_PASSES
        )
        if is_settled:
            factor[:] = whole
            online_ep.note_refit(factor, records, packing, block)
        return is_settled

    left = [block for block in range(len(packing[0]) - 1) if not is_done(block)]
    for block in left:
        online_ep.make_due(records, packing, block)
    return bool(left)
