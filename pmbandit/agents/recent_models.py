"""The models of the latest loads, read once. Reading is most of the cost of ``load``.

A server that takes turns on a file loads it for every request, each time with the same model.
"""

import hashlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain
from typing import Any, NamedTuple

import cloudpickle
import pymc as pm
import pytensor
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors

from pmbandit.models.copying import shared_data
from pmbandit.models.graphs import COMPILING
from pmbandit.models.reader import ReadModel

_MOST_KEPT = 8


class _Contents(NamedTuple):
    """All that a user can change in a model: the objects that make it up, and their data."""

    parts: list[Any]
    digest: bytes

    @classmethod
    def of(cls, model: pm.Model) -> "_Contents":
        graphs = [*model.named_vars.values(), *model.rvs_to_values.values()]
        graphs += model.dim_lengths.values()
        variables = list(ancestors(graphs))
        tables = model.named_vars, model.named_vars_to_dims, model.coords
        settings = model.rvs_to_transforms, model.rvs_to_initial_values
        entries = (x for table in (*tables, *settings) for pair in table.items() for x in pair)
        data = [x.data for x in variables if isinstance(x, Constant)]
        data += [x.get_value(borrow=True) for x in shared_data(graphs)]
        parts = chain(variables, entries, model.basic_RVs, model.potentials)
        return cls(list(parts), hashlib.sha256(cloudpickle.dumps(data)).digest())

    def is_like(self, other: "_Contents") -> bool:
        return self.digest == other.digest and [*map(id, self.parts)] == [*map(id, other.parts)]


class _Entry(NamedTuple):
    model: pm.Model
    contents: _Contents
    read: ReadModel
    recipe: str | None


_entries: deque[_Entry] = deque(maxlen=_MOST_KEPT)
_handed: ContextVar[tuple[pm.Model, ReadModel] | None] = ContextVar("handed over", default=None)


def known(model: pm.Model) -> ReadModel | None:
    """What was remembered of this very model, unless it has changed since."""
    entry = next((x for x in reversed(_entries.copy()) if x.model is model), None)
    return entry.read if entry and entry.contents.is_like(_Contents.of(model)) else None


@contextmanager
def handing_over(model: pm.Model, checked: ReadModel) -> Iterator[None]:
    """Let the agent that ``load`` builds have the reading that was checked against its file."""
    token = _handed.set((model, checked))
    try:
        yield
    finally:
        _handed.reset(token)


def read(model: pm.Model) -> ReadModel:
    """What ``load`` hands over, or else a new reading: a user's function may have changed since."""
    handed = _handed.get()
    return handed[1] if handed and handed[0] is model else ReadModel(model)


def remember(model: pm.Model, recipe: str | None = None) -> ReadModel:
    """Read a model anew, and keep it in place of the oldest."""
    with COMPILING, pytensor.config.change_flags(traceback__limit=0):
        fresh = ReadModel(model)  # Noting where each node was made takes a quarter of the time.
    _entries.append(_Entry(model, _Contents.of(model), fresh, recipe))
    return fresh


def of_recipe(recipe: str) -> pm.Model | None:
    """The ready-made model that was remembered with this digest of its recipe."""
    return next((x.model for x in _entries.copy() if x.recipe == recipe), None)
