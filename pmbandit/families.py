"""Families of rewards: which values they take, and what must be kept of them."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from pmbandit.compression import Compression
from pmbandit.numerics import sufficient, tally
from pmbandit.numerics.jit import Floats, Ints, Mask

_LARGEST = sys.float_info.max


@dataclass(frozen=True)
class Family:
    """What a reward may be.

    ``needs`` says what a learner must keep per arm besides the count: the total, also the
    centred sum of squares, or the rewards themselves.
    """

    name: str
    code: int = tally.OTHER
    low: float = -_LARGEST
    high: float = _LARGEST
    whole: bool = False
    needs: Literal["totals", "squares", "rewards"] = "totals"
    first_impossible: Callable[..., int] | None = None
    """Of arm positions, rewards and any encoded inputs: the first that a model rules out, or −1."""
    is_void: Callable[..., Mask] | None = None
    """Of the same: which of those that it rules out only say nothing, as 0 events in no time do."""
    compress: Compression | None = None
    """How a few rewards can stand in for many, where rewards are needed. Else equal ones pool."""
    values: str = ""
    """The possible rewards in words, where ``low``, ``high`` and ``whole`` do not tell."""

    def describe(self, arm: Ints | None = None, inputs: Floats | None = None) -> str:
        """The allowed values, for messages. They may depend on the one pull that is given."""
        if self.values and self.compress is not None and arm is not None:
            trials = self.compress.trials_of(arm, np.empty((1, 0)) if inputs is None else inputs)
            return self.values.format(n=f"{trials[0]:.15g}")
        if self.values:
            return self.values.format(n="its n")
        if self.needs == "rewards" and self.first_impossible is not None:
            return "a value to which that distribution gives a finite log density"
        if self.high == 1 and self.whole:
            return "0 or 1"
        kind = "a whole number" if self.whole else "a finite number"
        if self.high < _LARGEST:
            return f"{kind} from {self.low:g} to {self.high:g}"
        return f"{kind} of at least {self.low:g}" if self.low > -_LARGEST else kind

    def can_total(self, totals: Floats, trials: Floats) -> Mask:
        """Whether each total can be the sum of so many rewards."""
        with np.errstate(all="ignore"):
            fine: Mask = (self.low * trials <= totals) & (totals <= self.high * trials)
            fine &= np.isfinite(totals) & ((totals == np.floor(totals)) | (not self.whole))
        return fine

    def covers(self, other: "Family") -> bool:
        """Whether every reward of ``other`` is one of this family."""
        return self.low <= other.low and other.high <= self.high and self.whole <= other.whole


BERNOULLI = Family("bernoulli", tally.BERNOULLI, 0.0, 1.0, whole=True)
POISSON = Family(
    "poisson", tally.POISSON, 0.0, whole=True, compress=Compression(sufficient.POISSON)
)
EXPONENTIAL = Family("exponential", tally.EXPONENTIAL, 0.0, compress=Compression(sufficient.GAMMA))
GAUSSIAN = Family("gaussian", tally.GAUSSIAN, compress=Compression(sufficient.NORMAL))
GAUSSIAN_UNKNOWN_SIGMA = replace(GAUSSIAN, code=tally.STUDENT, needs="squares")
ANY = Family("real")
SALES = Family(
    "sales",
    low=0.0,
    needs="rewards",
    values="an amount, or 0 for no sale. Subtract a refund from the sale that it undoes, before "
    "you pass that sale",
)

BY_NAME = {f.name: f for f in (BERNOULLI, POISSON, EXPONENTIAL, GAUSSIAN)} | {"normal": GAUSSIAN}


def family_named(name: str) -> Family:
    """The family that a user names."""
    if name not in BY_NAME:
        raise ValueError(f"family must be one of {', '.join(map(repr, BY_NAME))}, not {name!r}")
    return BY_NAME[name]
