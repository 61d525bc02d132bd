"""What the property tests share. Their examples are the same in every run."""

import pytest
from hypothesis import HealthCheck, given, settings

seeded = settings(
    derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
efforts = pytest.mark.parametrize("effort", [1, pytest.param(10, marks=pytest.mark.slow)])
"""A factor on the number of examples."""


def for_all(examples, *strategies):
    """A decorator that checks a function at once, on so many examples."""
    return lambda check: settings(seeded, max_examples=examples)(given(*strategies)(check))()
