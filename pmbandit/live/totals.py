"""Counts of equal units, which are kept up to date at a cost that follows the changes.

Each unit remembers the record with which it was last counted, and an index holds just those units
whose record is another. No clock or sequence says what is new, so a transaction that commits late
is never missed, and a revision moves its unit from one count to another.
"""

import time
from typing import Any, NamedTuple

import pandas as pd
import sqlalchemy as sa

from pmbandit.live.allocation import Allocation
from pmbandit.live.schema import NOT_COUNTED, UNCOUNTED, experiments, totals, units
from pmbandit.live.store import Store

_BATCH = 2500  # Workers on SQLite wait while so many units are counted.
_CELL = ("experiment", "period", "arm", "context_key")
# PostgreSQL cannot tell how few units are uncounted, and would plan to read them all.
_BY_INDEX = sa.select(
    *(sa.func.set_config(x, "off", True) for x in ("enable_seqscan", "enable_bitmapscan", "jit"))
)


class Snapshot(NamedTuple):
    """An experiment at one moment."""

    counting: int
    allocation: Allocation
    cells: pd.DataFrame
    """The number of ``units`` with each ``period``, ``arm``, ``context`` and ``record``."""


def _changes(which: sa.ColumnElement[bool]) -> list[sa.Select[Any]]:
    """What these uncounted units add to the totals, and what they take from them."""
    cell, context, size = units.c[_CELL], sa.func.min(units.c.context), sa.func.count()
    new, old = units.c.record, units.c.counted
    return [
        sa.select(*cell, new, context, size).where(which).group_by(*cell, new),
        sa.select(*cell, old, context, -size).where(which, old != NOT_COUNTED).group_by(*cell, old),
    ]


def _next_batch(store: Store, connection: sa.Connection) -> tuple[sa.ColumnElement[bool], int]:
    """Some uncounted units that nobody else can change meanwhile, and their number."""
    uncounted = sa.and_(units.c.experiment == store.id, UNCOUNTED)
    first = sa.select(units.c.id).where(uncounted).limit(_BATCH)
    if store.database.is_sqlite:  # There is no other writer, and the index is in the order of ids.
        some = first.order_by(units.c.id).subquery().c.id
        last, size = connection.execute(sa.select(sa.func.max(some), sa.func.count())).one()
        return sa.and_(uncounted, units.c.id <= (last or 0)), size
    connection.execute(_BY_INDEX)
    # A unit that is being recorded just now stays uncounted, so nobody waits for it.
    ids = list(connection.scalars(first.with_for_update(skip_locked=True)))
    # Text is much quicker to send than a list, each of whose values the driver would look at.
    array = sa.cast(sa.literal(f"{{{','.join(map(str, ids))}}}"), sa.ARRAY(sa.BigInteger))
    return units.c.id == sa.any_(array), len(ids)


def _count_some(store: Store, connection: sa.Connection) -> int:
    store.lock(connection, countings=experiments.c.countings + 1)
    which, size = _next_batch(store, connection)
    for change in _changes(which):
        insert = store.database.insert(totals).from_select(totals.c.keys(), change)
        added = {"units": totals.c.units + insert.excluded.units}
        connection.execute(
            insert.on_conflict_do_update(index_elements=totals.primary_key, set_=added)
        )
    connection.execute(units.update().where(which).values(counted=units.c.record))
    if size < _BATCH:
        connection.execute(totals.delete().filter_by(experiment=store.id, units=0))
    return size


def count(store: Store) -> None:
    """Bring the totals up to date, in short transactions that each leave them right."""
    while store.database.write(lambda connection: _count_some(store, connection)) == _BATCH:
        if store.database.is_sqlite:
            time.sleep(0.01)  # Its lock has no queue, so workers get their turn only in a pause.


def snapshot(store: Store) -> Snapshot:
    """All units, counted or not. It changes nothing."""
    ours = totals.select().where(totals.c.experiment == store.id)
    parts = sa.union_all(ours, *_changes(sa.and_(units.c.experiment == store.id, UNCOUNTED)))
    part = parts.subquery().c
    keys, size = part["period", "arm", "context_key", "record"], sa.func.sum(part.units)
    cells = sa.select(part.period, part.arm, sa.func.min(part.context), part.record)
    cells = cells.add_columns(sa.cast(size, sa.BigInteger)).group_by(*keys).having(size > 0)

    def read(connection: sa.Connection) -> Snapshot:
        if not store.database.is_sqlite:
            connection.execute(_BY_INDEX)
        allocation = store.allocation(connection)
        counting = connection.scalar(sa.select(experiments.c.countings).where(store.is_ours))
        rows = [*map(tuple, connection.execute(cells.order_by(*keys)))]
        table = pd.DataFrame(rows, columns=["period", "arm", "context", "record", "units"])
        return Snapshot(counting, allocation, table.astype({"arm": int, "units": int}))

    return store.database.read(read)
