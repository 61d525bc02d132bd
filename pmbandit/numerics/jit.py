"""How kernels are compiled, and the array types that they share."""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Mask = NDArray[np.bool_]


def _compile[F: Callable[..., Any]](function: F, flags: set[str], **options: Any) -> F:
    jit = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=flags, **options)
    return cast(F, jit(function))


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function, cached on disk and free of the GIL. Infinities and NaN stay right."""
    return _compile(function, {"contract"})


def inline[F: Callable[..., Any]](function: F) -> F:
    """Compile a small kernel into each of its callers."""
    return _compile(function, {"contract"}, forceinline=True)


def reduction[F: Callable[..., Any]](function: F) -> F:
    """Compile a kernel whose sums may be reordered, which lets them use vector registers."""
    return _compile(function, {"contract", "reassoc", "nsz"})
