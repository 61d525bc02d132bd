"""One experiment's place in a database: its settings, and the allocation that is in force."""

import secrets
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import sqlalchemy as sa

from pmbandit.live import schema
from pmbandit.live.allocation import Allocation, Fit
from pmbandit.live.database import Database
from pmbandit.live.schema import agents, allocations, experiments, versions
from pmbandit.live.settings import Settings
from pmbandit.live.values import dumps, fits_key, loads, now, shown

_SCHEMA_LOCK = int.from_bytes(b"pmbandit")


class AgentFile(NamedTuple):
    """A fitted agent as ``save`` writes it, and what its model was built for."""

    counting: int
    arms: int
    """How many of the experiment's first arms it has."""
    periods: str
    file: bytes


def checked_name(name: Any) -> str:
    """What a user passed as ``name``."""
    if not isinstance(name, str) or not fits_key(name):
        raise ValueError(f"name must be text of 1 to 200 characters, not {shown(name)}")
    return name


def _has_schema(database: Database, connection: sa.Connection) -> bool:
    if not sa.inspect(connection).has_table(versions.name):
        return False
    version = connection.scalar(sa.select(sa.func.max(versions.c.version)))
    if version != schema.VERSION:
        raise ValueError(
            f"the database {database.address} has version {version} of the schema, and this "
            f"pmbandit reads version {schema.VERSION}: upgrade pmbandit"
        )
    return True


def create(database: Database, name: str, first: Allocation, agent: AgentFile | None) -> None:
    """Add an experiment, and the tables if it is the first."""

    def add(connection: sa.Connection) -> None:
        if not database.is_sqlite:  # Two processes must not both find the tables missing.
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_SCHEMA_LOCK)))
        if not _has_schema(database, connection):
            schema.metadata.create_all(connection)
            connection.execute(versions.insert(), {"version": schema.VERSION})
        if connection.scalar(sa.select(experiments.c.id).where(experiments.c.name == name)):
            raise ValueError(
                f"the database {database.address} already has an experiment {name!r}: open it "
                "with Experiment(url, name=...), or create one with another name="
            )
        # With a counter, a new experiment could take the place, and the units, of a deleted one.
        identity = 1 + secrets.randbelow(2**47)
        row = {"id": identity, "name": name, "created_at": now(), "countings": 0}
        row |= {"settings": first.settings.to_json(), "arms": dumps(first.arms)}
        connection.execute(experiments.insert(), row | {"allocation": first.number})
        _add_allocation(connection, identity, first, agent)

    database.write(add)


def _add_allocation(
    connection: sa.Connection, experiment: int, new: Allocation, agent: AgentFile | None
) -> None:
    row = {"experiment": experiment, "number": new.number, "at": now(), "concluded": new.concluded}
    lists = {"chances": new.chances, "paused": sorted(new.paused), "fit": new.fit._asdict()}
    connection.execute(allocations.insert(), row | {k: dumps(v) for k, v in lists.items()})
    if agent is not None:
        connection.execute(agents.delete().where(agents.c.experiment == experiment))
        connection.execute(agents.insert(), {"experiment": experiment, **agent._asdict()})


class Store:
    """Reads and replaces the allocation. ``latest`` is the last that this process has seen."""

    def __init__(self, database: Database, name: str) -> None:
        self.database, self.name = database, name
        row = database.read(self._find)
        self.id: int = row.id
        self.settings = Settings.from_json(row.settings)
        self.is_ours = experiments.c.id == self.id
        self._arms = row.arms, loads(row.arms)
        self.latest: Allocation = database.read(self.allocation)

    def _find(self, connection: sa.Connection) -> sa.Row[Any]:
        names: list[str] = []
        if _has_schema(self.database, connection):
            found = connection.execute(experiments.select().where(experiments.c.name == self.name))
            if (row := found.first()) is not None:
                return row
            names = sorted(connection.scalars(sa.select(experiments.c.name)))
        fix = f"name one of {names[:20]}" if names else "Experiment.create makes one"
        raise ValueError(
            f"the database {self.database.address} has no experiment {self.name!r}: {fix}"
        )

    def allocation(self, connection: sa.Connection) -> Allocation:
        """The allocation in force, as a transaction sees it."""
        is_in_force = allocations.c.number == experiments.c.allocation
        row = connection.execute(
            sa.select(allocations, experiments.c.arms).where(
                self.is_ours, allocations.c.experiment == self.id, is_in_force
            )
        ).first()
        if row is None:
            raise ValueError(
                f"the experiment {self.name!r} has been deleted from {self.database.address}"
            )
        if row.arms != (arms := self._arms)[0]:
            arms = self._arms = row.arms, loads(row.arms)
        paused, fit = frozenset(loads(row.paused)), Fit(**loads(row.fit))
        return Allocation(self.settings, arms[1], row.number, paused, row.concluded, fit)

    def history(self, connection: sa.Connection) -> tuple[Allocation, dict[int, str]]:
        """The allocation in force, and the ``chances`` of every allocation by its number."""
        query = sa.select(*allocations.c["number", "chances"]).filter_by(experiment=self.id)
        return self.allocation(connection), {x.number: x.chances for x in connection.execute(query)}

    def current(self) -> Allocation:
        """The allocation in force now."""
        self.latest = latest = self.database.read(self.allocation)
        return latest

    def lock(self, connection: sa.Connection, **changes: Any) -> None:
        """Take turns with all else that changes the allocation or the totals. Workers go on."""
        same = {"countings": experiments.c.countings}
        connection.execute(experiments.update().where(self.is_ours).values(same | changes))

    def change(
        self, changed: Callable[[Allocation], Allocation], agent: AgentFile | None = None
    ) -> Allocation:
        """Publish a function of the allocation in force, unless it returns that very one."""

        def publish(connection: sa.Connection) -> Allocation:
            self.lock(connection)
            old = self.allocation(connection)
            if (new := changed(old)) is old:
                return old
            new = replace(new, number=old.number + 1)
            arms = {} if new.arms is old.arms else {"arms": dumps(new.arms)}
            self.lock(connection, allocation=new.number, **arms)
            _add_allocation(connection, self.id, new, agent)
            return new

        self.latest = latest = self.database.write(publish)
        return latest

    def agent_file(self) -> AgentFile:
        """The agent of the latest fit that published one."""
        query = sa.select(*agents.c[AgentFile._fields]).where(agents.c.experiment == self.id)
        return self.database.read(lambda connection: AgentFile(*connection.execute(query).one()))
