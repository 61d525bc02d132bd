"""What a ready-made model records of its own call: for ``context`` and saving, not the prior."""

from typing import Any, NamedTuple

import pandas as pd
import pymc as pm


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
