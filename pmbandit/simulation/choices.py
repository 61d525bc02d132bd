"""Whether the choices of stopped runs were right."""

from typing import Any

import numpy as np
import xarray as xr

from pmbandit.numerics.jit import Floats, Ints, Mask


def by_policy(result: xr.Dataset) -> dict[Any, xr.Dataset]:
    """Each policy's part of the result of ``simulate(..., stop=)``, or of a selection from it."""
    if not isinstance(result, xr.Dataset):
        raise TypeError(f"result must be what simulate returns, not {type(result).__name__}")
    if "chosen" not in result:
        raise ValueError(
            "result must be what simulate returns with stop=, as in stop=ProbBest(0.99)"
        )
    if "policy" not in result.dims:
        return {result["policy"].item(): result}
    return {name: result.isel(policy=at) for at, name in enumerate(result.indexes["policy"])}


def right_choices(one: xr.Dataset, to_beat: Floats, tolerance: float) -> Mask:
    """By run and arm, whether choosing it is correct, given each run's ``to_beat``."""
    sign = 1.0 if one.attrs["goal"] == "max" else -1.0
    values, bar = sign * one["means"].to_numpy(), sign * to_beat[:, None]
    slack = tolerance + 1e-12 * np.abs(values).max(axis=1, keepdims=True)
    allowed = one["admissible"].to_numpy() if "admissible" in one else np.True_
    best = np.where(allowed, values, -np.inf).max(axis=1, keepdims=True)
    is_best = allowed & (values >= best - slack)
    is_winner = is_best & ~is_best.all(axis=1, keepdims=True)
    right: Mask = np.where(np.isnan(bar), is_winner, allowed & (values > bar + slack))
    return right


def chosen_positions(one: xr.Dataset) -> Ints:
    """Each run's chosen arm, or −1, in the result of one policy."""
    position = {label: at for at, label in enumerate(one.indexes["arm"].tolist())}
    return np.array([position.get(label, -1) for label in one["chosen"].to_numpy()])


def is_correct(one: xr.Dataset, tolerance: float) -> Mask:
    """Whether each run of one policy chose an arm, and rightly."""
    chosen, right = chosen_positions(one), right_choices(one, one["to_beat"].to_numpy(), tolerance)
    correct: Mask = (chosen >= 0) & right[np.arange(len(chosen)), chosen]
    return correct
