"""The variables of a posterior, taken apart into scalars."""

from collections.abc import Iterable
from itertools import product

import numpy as np
import xarray as xr

from pmbandit.numerics.jit import Floats


def scalar_draws(tree: xr.DataTree, names: Iterable[str]) -> Floats:
    """The draws of each element of the named variables: shape (scalar, chain, draw)."""
    arrays = [np.asarray(tree["posterior"][name], dtype=np.float64) for name in names]
    flat = np.concatenate([array.reshape(*array.shape[:2], -1) for array in arrays], axis=-1)
    return np.ascontiguousarray(flat.transpose(2, 0, 1))


def scalar_labels(tree: xr.DataTree, names: Iterable[str]) -> list[str]:
    """A label such as ``theta[red]`` for each row of ``scalar_draws``."""
    labels = []
    for name in names:
        variable = tree["posterior"].data_vars[name]
        for place in product(*(variable[dim].to_numpy() for dim in variable.dims[2:])):
            labels.append(f"{name}[{', '.join(map(str, place))}]" if place else name)
    return labels
