"""The variables of a posterior, taken apart into scalars."""

from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np
import xarray as xr

from pmbandit.numerics.jit import Floats


def _variable(tree: xr.DataTree, name: str) -> xr.DataArray:
    return tree["posterior"].data_vars[name].transpose("chain", "draw", ...)


def scalar_draws(tree: xr.DataTree, names: Iterable[str]) -> Floats:
    """The draws of each element of the named variables: shape (scalar, chain, draw)."""
    arrays = [np.asarray(_variable(tree, name), dtype=np.float64) for name in names]
    flat = np.concatenate([array.reshape(*array.shape[:2], -1) for array in arrays], axis=-1)
    return np.ascontiguousarray(flat.transpose(2, 0, 1))


def scalar_places(tree: xr.DataTree, name: str) -> list[tuple[Any, ...]]:
    """The coordinates of each element of one variable, in the order of ``scalar_draws``."""
    variable = _variable(tree, name)
    return list(product(*(variable[dim].to_numpy().tolist() for dim in variable.dims[2:])))


def scalar_labels(tree: xr.DataTree, names: Iterable[str]) -> list[str]:
    """A label such as ``theta[red]`` for each row of ``scalar_draws``."""
    return [
        f"{name}[{', '.join(map(str, place))}]" if place else name
        for name in names
        for place in scalar_places(tree, name)
    ]
