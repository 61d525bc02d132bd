"""Totals of revenue, as a shop's database gives them, turned into stand-ins for the rewards."""

import numpy as np

from pmbandit.compression import StandIns
from pmbandit.numerics.jit import Floats, Mask

_SQUARES = "SUM(amount * amount) - SUM(amount) * SUM(amount) / COUNT(*), over all visitors"
_ROUNDING = 1e-3  # The share by which rounded or single-precision sums may be off.


def sales_of(
    totals: Floats, trials: Floats, buyers: Floats | None, squares: Floats | None
) -> tuple[Floats, StandIns]:
    """Each total's centred sum of squares, and weighted amounts with the same mean and variance.

    The totals and trials have been checked, and all arrays have one length.
    """
    if buyers is None:
        _refuse(
            (totals > 0) & (trials > 1),
            "does not say how many bought: pass buyers= with the number of visitors whose amount "
            f"is above 0, and squares= with {_SQUARES}",
        )
        buyers = (totals > 0).astype(np.float64)
    is_whole = (buyers == np.floor(buyers)) & (buyers >= 0) & (buyers <= trials)
    _refuse(~is_whole, "needs buyers= to be a whole number from 0 to its trials")
    _refuse(
        (buyers > 0) != (totals > 0),
        "must be 0 exactly if its buyers= are: count as buyers those whose amount is above 0",
    )
    mean, visitors = totals / np.maximum(buyers, 1), np.maximum(trials, 1)
    if_equal = totals * mean * (1 - buyers / visitors)
    if squares is None:
        _refuse(
            buyers > 1,
            f"does not say how much the amounts vary: pass squares= with {_SQUARES}",
        )
        squares = if_equal
    # The amounts vary most if one buyer paid nearly all.
    least, most = if_equal - _ROUNDING * totals * mean, (1 + _ROUNDING) * totals**2
    _refuse(
        ~((least <= squares) & (squares <= most)),
        f"cannot have these squares= with so many buyers: pass {_SQUARES}",
    )
    within = np.clip(squares - if_equal, 0, totals * (totals - mean))
    return if_equal + within, _stand_ins(trials, buyers, mean, within / np.maximum(buyers, 1))


def _stand_ins(trials: Floats, buyers: Floats, mean: Floats, variance: Floats) -> StandIns:
    """Zeros, and two amounts. Their weights differ where the lower would not be positive."""
    below = np.minimum(np.sqrt(variance), mean / 2)
    above = np.divide(variance, below, out=np.zeros(len(mean)), where=below > 0)
    high = buyers * np.divide(below, below + above, out=np.zeros(len(mean)), where=below > 0)
    rewards = np.r_[np.zeros(len(mean)), mean - below, mean + above]
    weights = np.r_[trials - buyers, buyers - high, high]
    used = weights > 0
    return StandIns(np.tile(np.arange(len(mean)), 3)[used], rewards[used], weights[used])


def _refuse(is_wrong: Mask, why: str) -> None:
    if is_wrong.any():
        raise ValueError(f"the total at position {int(is_wrong.argmax())} {why}")
