"""Sequential Monte Carlo: one loop, and a target for each kind of model."""

from pmbandit.backends.smc.backend import SMC

__all__ = ["SMC"]
