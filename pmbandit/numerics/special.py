"""SciPy's special functions, callable from cached kernels.

They are linked by symbol name. A ctypes pointer would keep Numba from caching its callers.
"""

from typing import Any

import llvmlite.binding
from numba import types
from numba.extending import get_cython_function_address


def _link(name: str, arguments: int, fused: bool = False) -> Any:
    """The double-precision function. Its last argument is Cython's dispatch flag: pass 0."""
    exported = f"__pyx_fuse_0{name}" if fused else name
    address = get_cython_function_address("scipy.special.cython_special", exported)
    llvmlite.binding.add_symbol(f"pmbandit_{name}", address)
    signature = types.float64(*[types.float64] * arguments, types.intc)
    return types.ExternalFunction(f"pmbandit_{name}", signature)


betainc = _link("betainc", 3, fused=True)
betaincinv = _link("betaincinv", 3, fused=True)
betainccinv = _link("betainccinv", 3, fused=True)
gammainc = _link("gammainc", 2)
gammaincc = _link("gammaincc", 2)
gammaincinv = _link("gammaincinv", 2)
gammainccinv = _link("gammainccinv", 2)
stdtr = _link("stdtr", 2, fused=True)
stdtrit = _link("stdtrit", 2, fused=True)
ndtri = _link("ndtri", 1)
