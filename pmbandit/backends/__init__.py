"""Interchangeable ways to compute a posterior."""

from pmbandit.backends.auto import Auto
from pmbandit.backends.base import Backend, Chains, Live, SampleBackend, State
from pmbandit.backends.choice import BUILT_IN, resolve
from pmbandit.backends.conjugate import Conjugate
from pmbandit.backends.drift import Drift
from pmbandit.backends.ep import EP
from pmbandit.backends.gibbs import Gibbs
from pmbandit.backends.nuts import NUTS
from pmbandit.backends.smc import SMC
from pmbandit.backends.sparse import Sparse
from pmbandit.backends.sun import SUN
from pmbandit.history import Statistics

__all__ = [
    "BUILT_IN",
    "EP",
    "NUTS",
    "SMC",
    "SUN",
    "Auto",
    "Backend",
    "Chains",
    "Conjugate",
    "Drift",
    "Gibbs",
    "Live",
    "SampleBackend",
    "Sparse",
    "State",
    "Statistics",
    "resolve",
]
