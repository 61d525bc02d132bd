"""The statements that add, find and revise units."""

from collections.abc import Callable, Iterable
from itertools import batched
from typing import Any, NamedTuple

import pandas as pd
import sqlalchemy as sa

from pmbandit.live.schema import experiments, units
from pmbandit.live.store import Store

type Row = dict[str, Any]

_AT_ONCE = 500
_OF_ONE = ("experiment", "unit", "full_unit", "at", "period", "arm", "propensity", "allocation")


class Stored(NamedTuple):
    """What the database holds of a unit."""

    unit: str
    at: int
    arm: int
    propensity: float
    context: str
    record: str


class Units:
    """The unique index on the unit settles every race: the first insert stands."""

    def __init__(self, store: Store) -> None:
        self._store, self._database = store, store.database
        insert, compiled = store.database.insert(units), store.database.compiled
        given = {name: sa.bindparam(name, type_=units.c[name].type) for name in _OF_ONE}
        if_in_force = sa.select(*given.values()).where(
            experiments.c.id == given["experiment"], experiments.c.allocation == given["allocation"]
        )
        self._add = insert.on_conflict_do_nothing()
        self._add_one = compiled(insert.from_select(_OF_ONE, if_in_force).on_conflict_do_nothing())
        is_it = units.c.unit == sa.bindparam("key"), units.c.experiment == sa.bindparam("ours")
        self._find_one = compiled(sa.select(*units.c[Stored._fields]).where(*is_it))
        new: Row = {"record": sa.bindparam("new"), "recorded_at": sa.bindparam("when")}
        self._revise = units.update().where(*is_it).values(new)
        self._revise_one = compiled(self._revise.where(units.c.at <= sa.bindparam("latest")))

    def add_one(self, row: Row) -> bool:
        """Add a unit, unless it is there already or its allocation is no longer in force."""
        return self._database.run(self._add_one, row)[0] == 1

    def find_one(self, key: str) -> Stored | None:
        """A unit, if it is there."""
        rows = self._database.run(self._find_one, {"key": key, "ours": self._store.id})[1]
        return Stored(*rows[0]) if rows else None

    def revise_one(self, key: str, record: str, when: int, latest: int) -> bool:
        """Replace a unit's record, if it was assigned by the time ``latest``."""
        row = {"key": key, "ours": self._store.id, "new": record, "when": when, "latest": latest}
        return self._database.run(self._revise_one, row)[0] == 1

    def _found(
        self, connection: sa.Connection, keys: Iterable[str], lock: bool = False
    ) -> dict[str, Stored]:
        query = sa.select(*units.c[Stored._fields]).where(units.c.experiment == self._store.id)
        # Transactions that lock their rows in one order cannot deadlock.
        query = query.order_by(units.c.unit).with_for_update() if lock else query
        return {
            row.unit: Stored(*row)
            for some in batched(sorted(keys), _AT_ONCE)
            for row in connection.execute(query.where(units.c.unit.in_(some)))
        }

    def find(self, keys: Iterable[str]) -> dict[str, Stored]:
        """Those of these units that are there."""
        distinct = set(keys)
        if len(distinct) == 1:
            return {x.unit: x for x in map(self.find_one, distinct) if x is not None}
        return self._database.read(lambda connection: self._found(connection, distinct))

    def add(self, rows: list[Row]) -> dict[str, Stored]:
        """Add all of these units, and return what stands, which may be another process's."""

        def add_all(connection: sa.Connection) -> dict[str, Stored]:
            if len(rows) > 1 and not self._database.is_sqlite:  # Two batches could deadlock.
                ours = sa.literal(self._store.id, sa.BigInteger)
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(ours)))
            connection.execute(self._add, rows)
            return self._found(connection, (row["unit"] for row in rows))

        return self._database.write(add_all)

    def revise(
        self,
        keys: Iterable[str],
        revised: Callable[[dict[str, Stored]], dict[str, tuple[str, int]]],
    ) -> None:
        """Set records, and their times, to a function of these units, which nobody else changes."""
        distinct, ours = set(keys), self._store.id

        def revise_all(connection: sa.Connection) -> None:
            new = revised(self._found(connection, distinct, lock=True)).items()
            if rows := [{"key": k, "ours": ours, "new": x, "when": when} for k, (x, when) in new]:
                connection.execute(self._revise, rows)

        self._database.write(revise_all)

    def all(self) -> pd.DataFrame:
        """Every unit, in the order of assignment."""
        names = (*Stored._fields, "full_unit", "period", "allocation", "recorded_at")
        query = sa.select(*units.c[names]).where(units.c.experiment == self._store.id)
        query = query.order_by(units.c.at, units.c.id)
        rows = self._database.read(lambda connection: [*map(tuple, connection.execute(query))])
        return pd.DataFrame(rows, columns=names, dtype=object)
