"""From a backend's name to its object."""

from pmbandit import checks
from pmbandit.backends.auto import Auto
from pmbandit.backends.base import Backend
from pmbandit.backends.conjugate import Conjugate
from pmbandit.backends.drift import Drift
from pmbandit.backends.ep import EP
from pmbandit.backends.gibbs import Gibbs
from pmbandit.backends.nuts import NUTS
from pmbandit.backends.smc import SMC
from pmbandit.backends.sparse import Sparse
from pmbandit.backends.sun import SUN

BUILT_IN: dict[str, type[Backend]] = {
    b.name: b for b in (Conjugate, SMC, SUN, Gibbs, NUTS, EP, Drift, Sparse)
}


def resolve(backend: str | Backend) -> Backend:
    """The backend that a name or an object stands for. ``auto`` never picks an approximation."""
    if isinstance(backend, Backend):
        return backend
    if not isinstance(backend, str):
        raise TypeError(
            f"backend must be a name or an object such as pmb.backends.SMC(), not {backend!r}"
        )
    return BUILT_IN.get(checks.one_of("backend", backend, ("auto", *BUILT_IN)), Auto)()
