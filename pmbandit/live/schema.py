"""The tables, as the manual's page on the database describes them.

Times are whole microseconds since 1970 in UTC, and an arm is its position among the experiment's
arms, so that both mean the same on every database. What has no fixed shape is JSON.
"""

from typing import Any

import sqlalchemy as sa

VERSION = 1
"""Raise this with any change that an older release would misread, and upgrade older databases."""

NO_RECORD = "{}"
NOT_COUNTED = ""

metadata = sa.MetaData()

# Keys are only compared for equality, which is quickest byte by byte.
_KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
# Only a key that is declared INTEGER is SQLite's own row number.
_ROW_NUMBER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _required(name: str, kind: Any, **more: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, **more)


def _key(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, primary_key=True, autoincrement=False)


versions = sa.Table("pmbandit_schema", metadata, _key("version", sa.Integer))

experiments = sa.Table(
    "pmbandit_experiments",
    metadata,
    _key("id", sa.BigInteger),
    _required("name", _KEY, unique=True),
    _required("created_at", sa.BigInteger),
    _required("settings", sa.Text),
    _required("arms", sa.Text),
    _required("allocation", sa.BigInteger),
    _required("countings", sa.BigInteger),
)

allocations = sa.Table(
    "pmbandit_allocations",
    metadata,
    _key("experiment", sa.BigInteger),
    _key("number", sa.BigInteger),
    _required("at", sa.BigInteger),
    _required("chances", sa.Text),
    _required("paused", sa.Text),
    sa.Column("concluded", sa.Integer),
    _required("fit", sa.Text),
)

units = sa.Table(
    "pmbandit_units",
    metadata,
    sa.Column("id", _ROW_NUMBER, primary_key=True),
    _required("experiment", sa.BigInteger),
    _required("unit", _KEY),
    sa.Column("full_unit", sa.Text),
    _required("at", sa.BigInteger),
    _required("period", sa.BigInteger),
    _required("arm", sa.Integer),
    _required("propensity", sa.Double),
    _required("allocation", sa.BigInteger),
    sa.Column("chances", sa.Text),
    _required("context", sa.Text, server_default="{}"),
    _required("context_key", _KEY, server_default=""),
    _required("record", _KEY, server_default=NO_RECORD),
    sa.Column("recorded_at", sa.BigInteger),
    _required("counted", _KEY, server_default=NOT_COUNTED),
    sa.UniqueConstraint("unit", "experiment", name="pmbandit_units_once"),
)

UNCOUNTED = units.c.counted != units.c.record
"""Whether the totals lack a unit, or hold an earlier record of it."""

sa.Index(
    "pmbandit_units_uncounted",
    units.c.experiment,
    sqlite_where=UNCOUNTED,
    postgresql_where=UNCOUNTED,
)

totals = sa.Table(
    "pmbandit_totals",
    metadata,
    _key("experiment", sa.BigInteger),
    _key("period", sa.BigInteger),
    _key("arm", sa.Integer),
    _key("context_key", _KEY),
    _key("record", _KEY),
    _required("context", sa.Text),
    _required("units", sa.BigInteger),
)

agents = sa.Table(
    "pmbandit_agents",
    metadata,
    _key("experiment", sa.BigInteger),
    _required("counting", sa.BigInteger),
    _required("arms", sa.Integer),
    _required("periods", sa.Text),
    _required("file", sa.LargeBinary),
)
