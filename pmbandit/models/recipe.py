"""What a ready-made model records of its own call: for ``context`` and saving, not the prior."""

from typing import Any, NamedTuple

import pandas as pd
import pymc as pm

from pmbandit.arms import PerArm, per_label
from pmbandit.numerics.jit import Floats


class Recipe(NamedTuple):
    """A function of ``pmb.models`` with its arguments."""

    name: str
    arms: pd.DataFrame
    arguments: dict[str, Any]


def new_model(name: str, arms: pd.DataFrame, /, **arguments: Any) -> pm.Model:
    """An empty model with the coordinate ``arm``, outside any enclosing model."""
    model = pm.Model(coords={"arm": arms.index}, model=None)
    model.bandit_recipe = Recipe(name, arms, arguments)
    return model


def recipe_of(model: pm.Model) -> Recipe | None:
    """The call that made a ready-made model."""
    recipe: Recipe | None = getattr(model, "bandit_recipe", None)
    return recipe


def positive(name: str, values: PerArm, labels: "pd.Index[Any]", zero: bool = False) -> Floats:
    """One number per label, above 0, or at least 0 with ``zero``."""
    array = per_label(name, values, labels)
    bad = array < 0 if zero else array <= 0
    if bad.any():
        raise ValueError(
            f"{name} must be {'at least' if zero else 'above'} 0, not {array[bad][0]:g} "
            f"(for {labels[bad].tolist()[0]!r})"
        )
    return array
