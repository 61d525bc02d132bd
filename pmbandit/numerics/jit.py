"""How kernels are compiled, and the array types that they share."""

import ast
import hashlib
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib.util import resolve_name
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Mask = NDArray[np.bool_]


@cache
def _read(module: str) -> tuple[bytes, set[str]]:
    """A module's source, and the full names of all that it imports from its own package."""
    spec = sys.modules[module].__spec__
    if spec is None or spec.origin is None:
        raise ValueError(f"a kernel must be defined in an importable module, not in {module}")
    source, names = Path(spec.origin).read_bytes(), set[str]()
    # A kernel sees only its module's globals, so imports inside functions do not matter.
    statements = (x for x in ast.parse(source).body if not isinstance(x, ast.FunctionDef))
    for node in (node for statement in statements for node in ast.walk(statement)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            home = resolve_name("." * node.level + (node.module or ""), spec.parent)
            names |= {home, *(f"{home}.{alias.name}" for alias in node.names)}
    return source, {name for name in names if name.split(".")[0] == module.split(".")[0]}


def kernel_key(function: Callable[..., Any]) -> str:
    """The identifier under which a function's machine code is cached.

    It changes with the source of the function's module, and of each module of the package that
    this one imports from, at any depth. Numba itself watches only the function's own file, so it
    would go on using an old kernel, constant or record from another one.
    """
    modules = [function.__module__]
    for module in modules:
        modules += sorted(name for name in _read(module)[1] - set(modules) if name in sys.modules)
    digest = hashlib.sha256(b"\0".join(_read(module)[0] for module in modules))
    return f"{function.__name__}_{digest.hexdigest()[:16]}"


def _compile[F: Callable[..., Any]](function: F, flags: set[str], inlined: bool = False) -> F:
    if numba.config.DISABLE_JIT:
        raise RuntimeError(
            "pmbandit cannot run with NUMBA_DISABLE_JIT set, since its kernels call C functions "
            "and rely on machine arithmetic: unset that variable"
        )
    function.__qualname__ = kernel_key(function)  # Numba names its cache files after this.
    # Both are set either way, since Numba would let a callee inherit them from its first caller.
    options = {"forceinline": inlined, "_nrt": not inlined}
    jit = partial(numba.njit, nogil=True, error_model="numpy", fastmath=flags, **options)
    try:
        return cast(F, jit(cache=True)(function))
    except RuntimeError:  # No cache folder is writable, so each process compiles for itself.
        return cast(F, jit(cache=False)(function))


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


def direct(function: Any, types: Any) -> Callable[..., Any]:
    """A kernel without Numba's look at the arguments' types, a third of a small call's cost."""
    return cast(Callable[..., Any], function.compile(types))
