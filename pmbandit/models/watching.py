"""Notices when the user changes data of a model that an agent has already read."""

import contextlib
import os
import warnings
from collections.abc import Collection
from pathlib import Path

import pymc as pm

from pmbandit.models.copying import shared_data


def warn(message: str) -> None:
    """Warn at the user's own line, past the package and its decorators from ``contextlib``."""
    ours = f"{Path(__file__).parents[1]}{os.sep}", contextlib.__file__.removesuffix(".py")
    warnings.warn(message, skip_file_prefixes=ours)


class WatchedData:
    """A model's ``pm.Data`` and other shared variables, without those named in ``on_rows``."""

    def __init__(self, model: pm.Model, on_rows: Collection[str]) -> None:
        free_to_change = {*model.dim_lengths.values(), *(model[name] for name in on_rows)}
        shared = set(shared_data(model.named_vars.values())) - free_to_change
        self._watched = [(x, x.get_value(borrow=True)) for x in shared]

    def warn_if_changed(self) -> None:
        """Warn, once, if one of them has a new value."""
        for position, (variable, then) in enumerate(watched := self._watched):
            if (now := variable.get_value(borrow=True)) is then:  # setting replaces the array
                continue
            watched[position] = variable, now
            if not variable.type.values_eq(now, then):
                self._watched = []
                warn(
                    f"{repr(variable.name) if variable.name else 'a shared variable'} has changed "
                    "since the agent read its model, and the agent keeps the old value. To pass "
                    "the new one, for past rewards too, write agent = agent.with_model(model). "
                    "What differs from pull to pull is an input: in a model with a row per pull, "
                    'write pm.Data("x", [0.0], dims="pull") and pass context={"x": value} to '
                    "select and update"
                )
                return
