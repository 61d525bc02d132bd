"""How kernels are compiled, and the array types that they share."""

import inspect
import sys
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Mask = NDArray[np.bool_]


@cache
def _fingerprint(module: str) -> int:
    """A checksum of a module's source and of all the kernel modules that it uses."""
    names = (
        getattr(inspect.getmodule(x), "__name__", "") for x in vars(sys.modules[module]).values()
    )
    used = sorted({name for name in names if name.startswith(f"{__package__}.")} - {module})
    source = Path(inspect.getfile(sys.modules[module])).read_bytes()
    return zlib.crc32(source + str([_fingerprint(name) for name in used]).encode())


def _compile[F: Callable[..., Any]](function: F, flags: set[str], inlined: bool = False) -> F:
    # Numba names its cache files after this, and itself watches only the function's own file.
    # It would go on running the old code of a kernel from another file.
    function.__qualname__ += f"_{_fingerprint(function.__module__):08x}"
    # Both are set either way, since Numba would let a callee inherit them from its first caller.
    options = {"forceinline": inlined, "_nrt": not inlined}
    jit = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=flags, **options)
    return cast(F, jit(function))


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function, cached on disk and free of the GIL. Infinities and NaN stay right."""
    return _compile(function, {"contract"})


def inline[F: Callable[..., Any]](function: F) -> F:
    """Compile a small kernel into each of its callers, without reference counting.

    Counting references to its arguments would cost more than its work. So it must not make an
    array, or call a kernel that returns one.
    """
    return _compile(function, {"contract"}, inlined=True)


def reduction[F: Callable[..., Any]](function: F) -> F:
    """Compile a kernel whose sums may be reordered, which lets them use vector registers."""
    return _compile(function, {"contract", "reassoc", "nsz"})


def direct(function: Any, types: str) -> Callable[..., Any]:
    """A kernel without Numba's look at the arguments' types, a third of a small call's cost."""
    return cast(Callable[..., Any], function.compile(types))
