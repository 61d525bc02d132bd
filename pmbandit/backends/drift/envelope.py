"""Orders the coefficients so that their Cholesky factor is mostly zeros.

Without periods, two arms' own coefficients never meet in a row. The arms are lined up by their
rarest shared coefficient, and each coefficient follows the last arm that has it. Then only the few
that are shared all along the line have long rows. A walk ties all arms together.
"""

import numpy as np

from pmbandit import checks
from pmbandit.numerics.jit import Ints

_MOST_ENTRIES = 5_000_000  # A chain on so many takes some minutes.


def _ranges(columns: Ints, arms: Ints, size: int) -> tuple[Ints, Ints]:
    """The lowest and the highest arm of each column's entries."""
    lowest, highest = np.full(size, arms.max(initial=0)), np.full(size, -1)
    np.minimum.at(lowest, columns, arms)
    np.maximum.at(highest, columns, arms)
    return lowest, highest


def places_and_lengths(starts: Ints, columns: Ints, arms: Ints, size: int) -> tuple[Ints, Ints]:
    """Each coefficient's new place, and the length of the factor's row at each place."""
    row = np.repeat(np.arange(len(arms)), np.diff(starts))
    lowest, highest = _ranges(columns, arms[row], size)
    rarity = np.bincount(columns, minlength=size).argsort(kind="stable").argsort()
    rarest = np.full(arms.max(initial=0) + 1, size)
    np.minimum.at(rarest, arms[row], np.where(lowest < highest, rarity, size)[columns])
    lowest, highest = _ranges(columns, rarest.argsort(kind="stable").argsort()[arms[row]], size)
    places = np.lexsort([-lowest, highest]).argsort()
    first_in_row, first = np.full(len(arms), size), np.arange(size)
    np.minimum.at(first_in_row, row, places[columns])
    np.minimum.at(first, places[columns], first_in_row[row])
    lengths = np.arange(1, size + 1) - first
    advice = "use fewer arms, or leave out a factor with many levels"
    what = "the arms with rewards times the coefficients that they share"
    checks.fits(what, int(lengths.sum()), advice, _MOST_ENTRIES)
    return places, lengths
