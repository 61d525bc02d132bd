"""An agent's random numbers."""

import copy
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self
from weakref import WeakSet

import numpy as np
from numpy.random import Generator

from pmbandit import checks
from pmbandit.numerics.random import Stream, new_streams

_UNSEEDED: "WeakSet[Randomness]" = WeakSet()


@dataclass(slots=True, weakref_slot=True, eq=False)
class Randomness:
    """Each user of random numbers has its own source, so that none shifts another's.

    Without a seed they start afresh in each process, so that workers do not repeat each other.
    """

    generator: Generator
    """For a policy that a user wrote."""
    stream: Stream
    """For kernels."""
    reading_seed: int
    for_backend: Generator
    sample_seed: int
    """For the draws behind reported figures."""
    is_seeded: bool
    is_for_reading: bool = False

    def __post_init__(self) -> None:
        if not self.is_seeded:
            _UNSEEDED.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.is_seeded:
            own = self.generator, self.stream, self.reading_seed
            return Randomness, (*own, self.for_backend, self.sample_seed, True)
        return _unseeded, (self.sample_seed,)

    @classmethod
    def start(cls, seed: checks.Seed, has_backend: bool) -> Self:
        """The sources that follow from a seed."""
        rng = checks.generator(seed)
        stream, reading_seed = new_streams(rng), int(rng.integers(2**63))
        if not has_backend:
            return cls(rng, stream, reading_seed, rng, 0, seed is not None)
        for_backend = np.random.default_rng(rng.integers(2**63))
        return cls(
            rng, stream, reading_seed, for_backend, int(rng.integers(2**63)), seed is not None
        )

    def renew(self, seed: checks.Seed = None) -> None:
        """Take new random numbers for decisions. Reported figures stay as they are."""
        new = self.start(seed, has_backend=True)
        self.generator, self.stream, self.for_backend = new.generator, new.stream, new.for_backend
        self.reading_seed, self.is_seeded = new.reading_seed, new.is_seeded

    def seed_of_successor(self, seed: checks.Seed) -> checks.Seed:
        """The given seed, or else one that follows from these sources if they have a seed."""
        return self.generator if seed is None and self.is_seeded else seed

    def for_reading(self, observations: float) -> "Randomness":
        """Sources for a call that only reads, which leaves these as they are.

        The backend's is a copy, so a reading finds the very fit that the next decision will use.
        """
        rng = np.random.default_rng([self.reading_seed, int(observations), int(self.stream[0])])
        for_backend = Generator(copy.copy(self.for_backend.bit_generator))
        own = rng, new_streams(rng), self.reading_seed
        return Randomness(*own, for_backend, self.sample_seed, self.is_seeded, is_for_reading=True)

    def position(self) -> list[Any]:
        """A value that changes whenever a random number is drawn."""
        states = (rng.bit_generator.state for rng in (self.generator, self.for_backend))
        return [int(self.stream[0]), *states]

    def saved(self) -> dict[str, Any]:
        """The part ``random`` of a file. The backend's sources are stored with the backend."""
        own = {name: getattr(self, name) for name in ("generator", "stream", "reading_seed")}
        return own | {"seeded": self.is_seeded}

    @classmethod
    def restored(cls, contents: Mapping[str, Any]) -> "Randomness":
        """The sources in a file. One that does not say whether it had a seed resumes exactly."""
        own, backend = contents["random"], contents.get("backend", {})
        sample_seed = backend.get("sample_seed", 0)
        if not own.get("seeded", True):
            return _unseeded(sample_seed)
        for_backend = backend.get("generator", own["generator"])
        return cls(
            own["generator"], own["stream"], own["reading_seed"], for_backend, sample_seed, True
        )


def _unseeded(sample_seed: int) -> Randomness:
    random = Randomness.start(None, has_backend=True)
    random.sample_seed = sample_seed
    return random


def _renew_unseeded() -> None:
    for random in list(_UNSEEDED):
        if not random.is_seeded:  # It may have been given a seed since.
            random.renew()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_unseeded)
