"""Checks of the numbers that users pass as settings."""

import math
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike

from pmbandit.numerics.jit import Floats

type Seed = int | np.random.Generator | None

MOST_NUMBERS = 250_000_000
"""In one result, which then takes 2 GB."""
MOST_SAMPLED = 100_000_000
"""Draws times parameters in a sampler, which holds several copies of them."""


def fits(what: str, count: int, advice: str, most: int = MOST_NUMBERS) -> None:
    """Refuse a size that is past its limit, before any memory or time is spent on it."""
    if count > most:
        raise ValueError(f"{what} would be {count:,}, past the limit of {most:,}: {advice}")


def sample_fits(draws: int, parameters: int, setting: str) -> None:
    """Refuse a sample that is too large. ``setting`` is the backend's way to ask for less."""
    fewer = MOST_SAMPLED // parameters
    advice = "use a model with fewer arms or coefficients"
    if fewer >= 100:
        advice += f", or at most {fewer:,} draws, through backend=pmb.backends.{setting}"
    fits(
        f"{draws:,} draws times {parameters:,} parameters", draws * parameters, advice, MOST_SAMPLED
    )


def whole(name: str, value: object, least: int = 1) -> int:
    """``value`` as an int of at least ``least``."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def number(
    name: str,
    value: object,
    *,
    least: float | None = None,
    above: float | None = None,
    most: float | None = None,
    below: float | None = None,
) -> float:
    """``value`` as a finite float inside the given limits."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    x = float(value)
    if (
        math.isfinite(x)
        and (least is None or x >= least)
        and (above is None or x > above)
        and (most is None or x <= most)
        and (below is None or x < below)
    ):
        return x
    limits = {"at least": least, "above": above, "at most": most, "below": below}
    wanted = " and ".join(f"{word} {at:g}" for word, at in limits.items() if at is not None)
    raise ValueError(f"{name} must be {wanted or 'finite'}, not {value}")


def finite(name: str, values: ArrayLike) -> Floats:
    """``values`` as a new float array without NaN or infinity."""
    try:
        array = np.array(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold numbers: {error}") from None
    bad = np.argwhere(~np.isfinite(np.atleast_1d(array)))
    if len(bad):
        where = f" at position {', '.join(map(str, bad[0]))}" if array.ndim else ""
        raise ValueError(f"{name} must be finite, not {np.atleast_1d(array)[*bad[0]]}{where}")
    return array


def cholesky(name: str, values: ArrayLike, size: int) -> Floats:
    """The lower Cholesky factor of a covariance matrix, which is checked on the way."""
    matrix = np.atleast_2d(finite(name, values))
    if matrix.shape != (size, size):
        raise ValueError(f"{name} must have shape {(size, size)}, not {matrix.shape}")
    if np.abs(matrix - matrix.T).max() > 1e-10 * np.abs(matrix).max():
        raise ValueError(f"{name} must be symmetric")
    try:
        return np.asarray(np.linalg.cholesky(matrix), dtype=np.float64)
    except np.linalg.LinAlgError:
        smallest = np.linalg.eigvalsh(matrix)[0]
        raise ValueError(
            f"{name} must be positive definite, but its smallest eigenvalue is {smallest:.3g}"
        ) from None


def one_of[T](name: str, value: T, choices: tuple[T, ...]) -> T:
    """``value``, if it is among ``choices``."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def generator(seed: Seed) -> np.random.Generator:
    """A generator of our own, so that the one a user passed is drawn from only once."""
    if seed is not None and not isinstance(seed, np.random.Generator):
        whole("seed", seed, 0)
    return np.random.default_rng(np.random.default_rng(seed).integers(2**63, size=2))
