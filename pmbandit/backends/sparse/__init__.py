"""A Markov chain for probit and logit models with thousands of coefficients."""

from pmbandit.backends.sparse.backend import Sparse

__all__ = ["Sparse"]
