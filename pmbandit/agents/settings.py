"""An agent's settings and a user's own attributes, and how a file holds them."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from pmbandit import checks
from pmbandit.agents import schedules
from pmbandit.encoding import can_store

_SCHEDULES = {name: getattr(schedules, name) for name in schedules.__all__}


class Setting[T]:
    """An attribute that is checked whenever it is set, and saved under its own name.

    A ``fixed`` one shapes what is kept of the rewards, so it is set only once.
    """

    def __init__(
        self,
        check: Callable[..., T] = checks.number,  # type: ignore[assignment]
        optional: bool = False,
        fixed: bool = False,
        **limits: Any,
    ) -> None:
        self.check, self.optional, self.fixed = partial(check, **limits), optional, fixed

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    if TYPE_CHECKING:  # Without this method, Python reads the value straight from the agent.

        def __get__(self, agent: object, owner: type) -> T: ...

    def __set__(self, agent: object, value: Any) -> None:
        if self.fixed and self.name in vars(agent):
            raise AttributeError(f"{self.name} is fixed when an agent is built")
        checked = None if value is None and self.optional else self.check(self.name, value)
        # The rule and the shortcut held the old value.
        vars(agent).update({self.name: checked, "_shortcut": None, "_kept_rule": None})


def attributes(thing: object) -> dict[str, Any]:
    """An object's attributes, also those in slots."""
    state: Any = object.__getstate__(thing)
    return {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else dict(state or {})


def sort_out(values: Mapping[str, Any]) -> dict[str, Any]:
    """Values that a file holds, built-in schedules, and the names that ``load`` must ask for."""
    sorted_out: dict[str, Any] = {"values": {}, "schedules": {}, "needed": []}
    for name, value in values.items():
        if can_store(value):
            sorted_out["values"][name] = value
        elif _SCHEDULES.get(kind := type(value).__name__) is type(value):
            sorted_out["schedules"][name] = {"name": kind, "settings": dataclasses.asdict(value)}
        else:
            sorted_out["needed"].append(name)
    return sorted_out


def gather(sorted_out: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of ``sort_out``."""
    built = {k: _SCHEDULES[v["name"]](**v["settings"]) for k, v in sorted_out["schedules"].items()}
    return {**sorted_out["values"], **built, **{k: given[k] for k in sorted_out["needed"]}}


def describe_class(thing: object) -> tuple[type, dict[str, Any]]:
    """The built-in class behind an object, and what a file holds of a user's subclass.

    A built-in class annotates its attributes. Any other attribute is the user's.
    """
    ours = [kind for kind in type(thing).__mro__ if kind.__module__.startswith("pmbandit.agents.")]
    declared = {name for kind in ours for name in kind.__annotations__}
    own = {name: value for name, value in attributes(thing).items() if name not in declared}
    name = None if type(thing) is ours[0] else type(thing).__name__
    return ours[0], {"class": name, "attributes": sort_out(own)}
