"""Orders the coefficients so that their Cholesky factor is mostly zeros.

Without periods, two arms' own coefficients never meet in a row. If they come first, arm by arm,
only the few rows of the shared coefficients are long. A walk ties all arms together.
"""

import numpy as np

from pmbandit.numerics.jit import Ints


def places_and_envelope(starts: Ints, columns: Ints, arms: Ints, size: int) -> tuple[Ints, Ints]:
    """Each coefficient's new place, and for each place the first that it shares a row with."""
    row = np.repeat(np.arange(len(arms)), np.diff(starts))
    beyond = int(arms.max(initial=0)) + 1
    lowest, highest = np.full(size, beyond), np.full(size, -1)
    np.minimum.at(lowest, columns, arms[row])
    np.maximum.at(highest, columns, arms[row])
    places = np.argsort(np.argsort(np.where(lowest < highest, beyond, highest), kind="stable"))
    first_in_row, envelope = np.full(len(arms), size), np.arange(size)
    np.minimum.at(first_in_row, row, places[columns])
    np.minimum.at(envelope, places[columns], first_in_row[row])
    return places, envelope
