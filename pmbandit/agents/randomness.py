"""An agent's random numbers."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.random import Generator

from pmbandit import checks
from pmbandit.numerics.random import Stream, new_streams


@dataclass(slots=True)
class Randomness:
    """Each user of random numbers has its own source, so that none shifts another's."""

    generator: Generator
    """For a policy that a user wrote."""
    stream: Stream
    """For kernels."""
    reading_seed: int
    for_backend: Generator
    sample_seed: int
    """For the draws behind reported figures."""

    @classmethod
    def start(cls, seed: checks.Seed, has_backend: bool) -> Self:
        """The sources that follow from a seed."""
        rng = checks.generator(seed)
        stream, reading_seed = new_streams(rng), int(rng.integers(2**63))
        if not has_backend:
            return cls(rng, stream, reading_seed, rng, 0)
        for_backend = np.random.default_rng(rng.integers(2**63))
        return cls(rng, stream, reading_seed, for_backend, int(rng.integers(2**63)))

    def for_reading(self, observations: float) -> "Randomness":
        """Sources for a call that only reads, which leaves these as they are.

        The backend's is a copy, so a reading finds the very fit that the next decision will use.
        """
        rng = np.random.default_rng([self.reading_seed, int(observations), int(self.stream[0])])
        for_backend = Generator(copy.copy(self.for_backend.bit_generator))
        return Randomness(rng, new_streams(rng), self.reading_seed, for_backend, self.sample_seed)

    def position(self) -> list[Any]:
        """A value that changes whenever a random number is drawn."""
        states = (rng.bit_generator.state for rng in (self.generator, self.for_backend))
        return [int(self.stream[0]), *states]

    def saved(self) -> dict[str, Any]:
        """The part ``random`` of a file. The backend's sources are stored with the backend."""
        return {name: getattr(self, name) for name in ("generator", "stream", "reading_seed")}

    @classmethod
    def restored(cls, contents: Mapping[str, Any]) -> Self:
        """The sources in a file."""
        own, backend = contents["random"], contents.get("backend", {})
        return cls(
            own["generator"],
            own["stream"],
            own["reading_seed"],
            backend.get("generator", own["generator"]),
            backend.get("sample_seed", 0),
        )
