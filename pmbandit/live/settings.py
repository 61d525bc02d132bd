"""What is fixed when an experiment is created, as far as a worker must know it."""

import math
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from pmbandit.live.values import Calendar, dumps, loads


class Outcome(NamedTuple):
    """Something that is recorded of a unit, with what a worker can check without the model."""

    name: str
    low: float
    high: float
    whole: bool
    allowed: list[float] | None
    """All of its values, if they are few."""
    refused: list[float]
    """Values inside the limits that it cannot have."""
    described: str
    missing: float | None = None
    """What a unit without a record counts as. With None, it is left out."""

    def allows(self, value: float) -> bool:
        """Whether it can have this value."""
        return (
            math.isfinite(value)
            and self.low <= value <= self.high
            and not (self.whole and value % 1)
            and value not in self.refused
            and (self.allowed is None or value in self.allowed)
        )


class Maker(NamedTuple):
    """A model or a policy. Of the user's own, only the name is known."""

    name: str
    built_in: bool
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Settings:
    """The arguments of ``Experiment.create``, and what its model says of the data."""

    model: Maker
    policy: Maker
    control: Any
    floor: float | dict[Any, float] | None
    period: float | None
    """In seconds."""
    timezone: str
    goal: Literal["max", "min"]
    min_admissible: float | None
    stop: dict[str, Any] | None
    salt: str
    """All random numbers follow from it."""
    outcomes: list[Outcome]
    inputs: list[dict[str, Any]]
    """The fields of each of the model's ``Input``s, but for the period."""

    @cached_property
    def calendar(self) -> Calendar:
        """How times become periods."""
        return Calendar.checked(self.timezone, self.period and f"{self.period:.0f}s")

    def input_names(self, deciding: bool) -> list[str]:
        """The inputs that ``assign`` takes, or else those that ``record`` takes."""
        return [field["name"] for field in self.inputs if field["decides"] == deciding]

    @cached_property
    def record_is_one_number(self) -> bool:
        """Whether each record replaces all of the one before it."""
        return len(self.outcomes) == 1 and not self.input_names(deciding=False)

    def to_json(self) -> str:
        """The column ``settings``."""
        parts = {name: getattr(self, name)._asdict() for name in ("model", "policy")}
        return dumps(asdict(self) | parts | {"outcomes": [x._asdict() for x in self.outcomes]})

    @classmethod
    def from_json(cls, text: str) -> "Settings":
        """The inverse of ``to_json``."""
        saved = loads(text)
        saved |= {name: Maker(**saved[name]) for name in ("model", "policy")}
        return cls(**saved | {"outcomes": [Outcome(**x) for x in saved["outcomes"]]})
