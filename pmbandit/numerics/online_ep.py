"""Expectation propagation on data rows, which keeps a Gaussian for each block and no sites.

A new row gets one site update. Sites go stale as the posterior narrows or moves, so a block is
*refitted* once its rows have grown by a quarter, half their weight has faded, or its mean has moved
further than chance explains. That costs about a constant per row.

A block's *record* holds what tells when: the five numbers named below, whether a refit is due, and
then its mean after the last refit.
"""

import math

import numpy as np

from pmbandit.numerics import tape
from pmbandit.numerics.gaussian import CHUNK, Data, Packing, block_mean, bounds, distance
from pmbandit.numerics.jit import Floats, inline, kernel
from pmbandit.numerics.linear import Rows
from pmbandit.numerics.sites import add_site, fit_block
from pmbandit.numerics.terms import LOG

# The weight and the rows at the last refit, those added since, and the discount since.
_WEIGHT, _ROWS, _NEW_WEIGHT, _NEW_ROWS, _LEFT, _DUE, _MEAN = range(7)
_GROWTH, _MOST_FADED, _LEAST_WEIGHT = 0.25, 0.5, 0.01
_NEGLIGIBLE = 1e-5  # A refit leaves out rows whose weight has faded below this.


def new_records(packing: Packing) -> Floats:
    """The records of blocks without data, end to end."""
    return np.zeros(_MEAN * (len(packing[0]) - 1) + packing[1].shape[1])


@inline
def _record(packing: Packing, block: int) -> int:
    """Where a block's record starts."""
    return int(_MEAN * block + packing[0][block, 1])


@kernel
def age(records: Floats, packing: Packing, data: Data, known: int, kept: float) -> bool:
    """Count the new rows and the discount ``kept``. Returns whether that makes any refit due."""
    (arms, _, pulls, _), is_any_due = data, False
    for block in range(len(packing[0]) - 1 if kept != 1 else 0):
        at = _record(packing, block)
        for k in range(_DUE):
            records[at + k] *= kept
        if records[at + _LEFT] < _MOST_FADED and records[at + _WEIGHT] > _LEAST_WEIGHT:
            records[at + _DUE], is_any_due = 1, True
    for i in range(known, arms.size):
        at = _record(packing, packing[2][arms[i]])
        for old, new, step in (
            (_WEIGHT, _NEW_WEIGHT, pulls[i]),
            (_ROWS, _NEW_ROWS, min(pulls[i], 1.0)),
        ):
            records[at + new] += step
            if records[at + new] > _GROWTH * records[at + old]:
                records[at + _DUE], is_any_due = 1, True
    return is_any_due


@kernel
def is_due(factor: Floats, records: Floats, packing: Packing, block: int) -> bool:
    """Whether a block needs a refit. If that is because its mean has moved, the record notes it."""
    at, size = _record(packing, block), bounds(packing, block)[2]
    # Chance moves the mean by about a quarter of this size. The harm of a longer way falls with the
    # root of the rows, as the posterior's skewness does.
    limit = size + 0.1 * math.sqrt(records[at + _ROWS])
    if distance(factor, records[at + _MEAN : at + _MEAN + size]) > limit:
        records[at + _DUE] = 1
    return bool(records[at + _DUE])


@kernel
def note_refit(factor: Floats, records: Floats, packing: Packing, block: int) -> None:
    """Start a block's record anew."""
    at, size = _record(packing, block), bounds(packing, block)[2]
    mean = block_mean(factor, size)
    for k in range(size):
        records[at + _MEAN + k] = mean[k]
    records[at + _WEIGHT] += records[at + _NEW_WEIGHT]
    records[at + _ROWS] += records[at + _NEW_ROWS]
    records[at + _NEW_WEIGHT] = records[at + _NEW_ROWS] = records[at + _DUE] = 0.0
    records[at + _LEFT] = 1.0


def make_due(records: Floats, packing: Packing, block: int) -> None:
    """Leave a block to ``refit``."""
    records[_record(packing, block) + _DUE] = 1


@kernel
def advance(
    factors: Floats,
    records: Floats,
    packing: Packing,
    program: tape.Tape,
    table: Rows,
    link: int,
    data: Data,
    known: int,
    kept: float,
) -> tuple[bool, int]:
    """Take in the rows after the ``known`` ones, in place, once the factors have faded by ``kept``.

    Returns whether ``refit`` must follow, and the first row whose predictor is not finite, or −1.
    """
    arms, inputs, pulls, total = data
    is_any_due, work = age(records, packing, data, known, kept), np.empty(packing[1].shape[1])
    for first in range(known, arms.size, CHUNK):
        end = min(first + CHUNK, arms.size)
        rows = tape.design(
            program, table, work.size, arms[first:end], inputs[first:end], np.int64(0)
        )[0]
        for i in range(first, end):
            block, offset = packing[2][arms[i]], rows[3][i - first]
            at = _record(packing, block)
            if link == LOG and offset == -math.inf and total[i] == 0:
                continue  # No events in no exposure are no data.
            if not abs(offset) < math.inf:
                return False, i
            if records[at + _DUE] or not pulls[i] > 0:
                continue
            begin, stop, size = bounds(packing, block)
            factor = factors[begin:stop]
            add_site(
                factor, factor, work[:size], rows, i - first, packing, link, pulls[i], total[i]
            )
            is_any_due |= is_due(factor, records, packing, block)
    return is_any_due, -1


@kernel
def refit(
    factors: Floats,
    records: Floats,
    packing: Packing,
    program: tape.Tape,
    table: Rows,
    link: int,
    data: Data,
    known: int,
    limits: tuple[float, int],
    for_evidence: bool,
) -> tuple[int, float, float]:
    """Fit the blocks that are due, or ``for_evidence`` all, to all their rows, in place.

    Returns the most passes, the largest last move and the log evidence; see ``sites.fit_block``.
    """
    (arms, inputs, pulls, total), blocks = data, len(packing[0]) - 1
    # The rows of each block are chained from the first to the last.
    chains, after = np.zeros((2, blocks), np.int64), np.empty(arms.size, np.int64)
    head, count = chains[0], chains[1]
    for i in range(arms.size - 1, -1, -1):
        block = packing[2][arms[i]]
        if pulls[i] > _NEGLIGIBLE:
            head[block], after[i] = i, head[block]
            count[block] += 1
    passes, moved, evidence = 0, 0.0, 0.0
    for block in range(blocks):
        at, n, i = _record(packing, block), count[block], head[block]
        seen = int(np.int64(0))  # For a literal, Numba would compile ``fit_block`` twice.
        if not (for_evidence or records[at + _DUE]):
            continue
        own_arms, own_inputs = np.empty(n, np.int64), np.empty((n, inputs.shape[1]))
        own = np.empty((2, n))
        for row in range(n):
            own_arms[row], own[0, row], own[1, row] = arms[i], pulls[i], total[i]
            for k in range(inputs.shape[1]):
                own_inputs[row, k] = inputs[i, k]
            seen, i = seen + (i < known), after[i]
        rows = tape.design(program, table, packing[1].shape[1], own_arms, own_inputs, np.int64(0))[
            0
        ]
        fit = fit_block(
            factors, packing, block, link, rows, (own[0], own[1], seen), limits, for_evidence
        )
        passes, moved, evidence = max(passes, fit[0]), max(fit[1], moved), evidence + fit[2]
        begin, stop, _ = bounds(packing, block)
        note_refit(factors[begin:stop], records, packing, block)
    return passes, moved, evidence
