"""What the tests of live experiments share."""

from contextlib import contextmanager

import numpy as np
import pandas as pd
import sqlalchemy as sa

from pmbandit.live.address import Address

START = pd.Timestamp("2027-03-01", tz="UTC")


@contextmanager
def transaction(url):
    """A connection of the test's own, which commits at the end."""
    engine = sa.create_engine(Address(url).url)
    try:
        with engine.begin() as connection:
            yield connection
    finally:
        engine.dispose()


def sql(url, statement):
    with transaction(url) as connection:
        result = connection.execute(sa.text(statement))
        return result.all() if result.returns_rows else None


def contents(url):
    """All that a failed call must leave as it was."""
    tables = "experiments", "allocations", "units", "totals"
    return [sorted(map(repr, sql(url, f"SELECT * FROM pmbandit_{name}"))) for name in tables]


def serve(test, units, rates, seed=0, **options):
    """Assign these units, and record the conversions among them."""
    decisions = test.assign(list(units), **options)
    luck = np.random.default_rng(seed).random(len(decisions))
    converted = decisions[luck < decisions["arm"].map(rates).to_numpy(float)]
    test.record(converted["unit"], 1)
    return decisions
