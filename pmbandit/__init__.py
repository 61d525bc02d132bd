"""Bayesian bandits in which every policy is an ordinary PyMC model.

Names load on first use, so that importing the package costs nothing.
"""

from importlib import import_module

import lazy_loader

from pmbandit import caches

__version__ = "0.1.0"

caches.ensure_pytensor_folder()

# The public names are those of __init__.pyi. lazy_loader cannot reach a subpackage's modules.
_find, _, __all__ = lazy_loader.attach_stub(__name__, __file__)
_NESTED = {"beds": ".simulation.beds", "schedules": ".agents.schedules"}
__all__ += _NESTED


def __dir__() -> list[str]:
    return sorted(__all__)


def __getattr__(name: str) -> object:
    return import_module(_NESTED[name], __name__) if name in _NESTED else _find(name)
