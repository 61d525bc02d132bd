"""Means that drift from round to round, and rewards that arrive late."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from numpy.typing import ArrayLike

from pmbandit import checks
from pmbandit.arms import match_arms, per_label
from pmbandit.numerics.jit import Floats

type Drift = ArrayLike | pd.DataFrame | Callable[..., Any] | None
type Delay = float | Callable[[int, Generator], ArrayLike] | None


def checked_drift(drift: Drift) -> Any:
    """The argument ``drift``, as far as it can be checked without the arms and the horizon."""
    if drift is None or callable(drift):
        return drift
    drift = pd.DataFrame(drift) if isinstance(drift, Mapping) else drift
    if (values := checks.finite("drift", drift)).ndim not in (1, 2):
        raise ValueError(
            "drift needs a number, or a row of one per arm, for each round: pass a sequence such "
            "as np.linspace(0, 0.02, horizon), or a function of the round"
        )
    return drift if isinstance(drift, pd.DataFrame) else values


def shifts(drift: Any, arms: "pd.Index[Any]", horizon: int, rng: Generator) -> Floats:
    """What one run adds to the means, of shape (rounds, arms)."""
    if callable(drift):
        needed = [x for x in _parameters(drift) if x.default is x.empty]
        extra = (rng,) if len(needed) == 2 else ()
        return np.array([per_label("drift", drift(t, *extra), arms) for t in range(horizon)])
    if drift is None:
        return np.zeros((horizon, len(arms)))
    if len(drift) < horizon:
        raise ValueError(f"drift covers {len(drift)} rounds, but horizon={horizon}")
    if isinstance(drift, pd.DataFrame):
        drift = drift.to_numpy(float)[:, match_arms(drift.columns, arms, "drift", "the agents")]
    if drift.ndim == 2 and drift.shape[1] != len(arms):
        raise ValueError(f"drift has {drift.shape[1]} columns, but there are {len(arms)} arms")
    return np.broadcast_to(drift[:horizon].reshape(horizon, -1), (horizon, len(arms)))


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:  # Some built-in functions have no signature.
        return []
    return [x for x in found if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]


def delays(delay: Delay, n: int, rng: Generator) -> Floats:
    """The whole rounds that each of n rewards takes. With 0 it is known before the next round."""
    if not delay:
        return np.zeros(n)
    if not callable(delay):
        return (rng.geometric(1 / (1 + delay), n) - 1).astype(np.float64)
    drawn = np.asarray(delay(n, rng), np.float64)
    if drawn.shape not in ((), (n,)) or not (drawn >= 0).all():
        raise ValueError(
            f"delay(n, rng) must return n numbers of rounds, each at least 0, not {drawn!r} for "
            f"n={n}"
        )
    return np.full(n, np.floor(drawn), np.float64)
