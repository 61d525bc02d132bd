"""From a backend's name to its object, and what ``auto`` picks."""

from pmbandit import checks
from pmbandit.backends.base import Backend
from pmbandit.backends.conjugate import Conjugate
from pmbandit.backends.ep import EP
from pmbandit.backends.gibbs import Gibbs
from pmbandit.backends.nuts import NUTS
from pmbandit.backends.smc import SMC
from pmbandit.backends.smc.targets import MultilevelTarget, target_of
from pmbandit.backends.sun import SUN
from pmbandit.models.reader import ReadModel

BUILT_IN: dict[str, type[Backend]] = {b.name: b for b in (Conjugate, SMC, SUN, Gibbs, NUTS, EP)}

# Beyond this many parameters, moving every particle by gradients costs more than a NUTS refit.
_WIDEST_FOR_SMC = 200


def resolve(backend: str | Backend, model: ReadModel) -> Backend:
    """The backend that a name or an object stands for. ``auto`` never picks an approximation."""
    if isinstance(backend, Backend):
        return backend
    if not isinstance(backend, str):
        raise TypeError(
            f"backend must be a name or an object such as pmb.backends.SMC(), not {backend!r}"
        )
    if checks.one_of("backend", backend, ("auto", *BUILT_IN)) != "auto":
        return BUILT_IN[backend]()
    if model.conjugate is not None:
        return Conjugate()
    too_wide = model.size > _WIDEST_FOR_SMC and not isinstance(target_of(model), MultilevelTarget)
    return NUTS() if model.prior.flat or too_wide else SMC()
