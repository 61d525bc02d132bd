"""The backend for models with ``periods=``."""

from pmbandit.backends.drift.backend import Drift

__all__ = ["Drift"]
