"""What the two distributions share: the shapes of their arguments, and the normal density."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular

from pmbandit import checks
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.links import LOG_ROOT_TAU

type Size = int | tuple[int, ...] | None


def covariance(name: str, values: ArrayLike) -> tuple[Floats, Floats]:
    """A checked covariance matrix and its lower Cholesky factor."""
    matrix = np.atleast_2d(checks.finite(name, values))
    if not matrix.size:
        raise ValueError(f"{name} must have at least one row and column")
    return matrix, checks.cholesky(name, matrix, len(matrix))


def vector(name: str, values: ArrayLike, size: int) -> Floats:
    """``values`` as a new vector of ``size`` floats; a number is repeated."""
    try:
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold numbers: {error}") from None
    if array.shape not in ((), (size,)):
        raise ValueError(f"{name} must be a number or have shape {(size,)}, not {array.shape}")
    return np.full(size, array)


def draw_shape(size: Size) -> tuple[int, ...]:
    """The leading shape that ``size=`` asks for."""
    if size is None:
        return ()
    return tuple(checks.whole("size", n, 0) for n in (size if isinstance(size, tuple) else (size,)))


def as_points(x: ArrayLike, dim: int) -> Floats:
    """``x`` with shape (..., dim). In one dimension the last axis may be left out."""
    points = checks.finite("x", x)
    if dim == 1 and (points.ndim < 2 or points.shape[-1] != 1):
        return points[..., None]
    if points.shape[-1:] != (dim,):
        raise ValueError(f"x must have shape (..., {dim}), not {points.shape}")
    return points


def whiten(centred: Floats, root: Floats) -> tuple[Floats, Floats]:
    """Points of N(0, root @ root.T) as points of N(0, I), and their log density before that."""
    flat = solve_triangular(root, centred.reshape(-1, len(root)).T, lower=True)
    white = np.asarray(flat.T, dtype=np.float64).reshape(centred.shape)
    constant = len(root) * LOG_ROOT_TAU + np.log(root.diagonal()).sum()
    return white, -0.5 * np.square(white).sum(axis=-1) - constant
