"""The backend for ``revenue``, ``counts``, ``ratings`` and the models with ``periods=``."""

from pmbandit.backends.drift.backend import Drift

__all__ = ["Drift"]
