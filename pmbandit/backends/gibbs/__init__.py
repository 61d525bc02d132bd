"""Albert and Chib's Gibbs sampler, as a backend and as a PyMC step method."""

from pmbandit.backends.gibbs.backend import Gibbs
from pmbandit.backends.gibbs.step import AlbertChib

__all__ = ["AlbertChib", "Gibbs"]
