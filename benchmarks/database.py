"""Live experiments: R4 and R5. PostgreSQL is measured if PMBANDIT_TEST_POSTGRES names a server."""

import os
import secrets
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing, contextmanager
from functools import partial

import numpy as np
import pandas as pd
import psycopg
import sqlalchemy as sa

import pmbandit as pmb
from benchmarks.common import faster
from pmbandit.live.address import Address

CALLS, ROUNDS = 100, 15
START, DAYS, NEW = pd.Timestamp("2027-03-01", tz="UTC"), 42, 10_000


@contextmanager
def sqlite():
    """A new database's address, and a driver's connection whose commits are as durable as ours."""
    # The working folder is on a disk, which the folder for temporary files may not be.
    with tempfile.TemporaryDirectory(dir=".") as folder:
        path = os.path.join(folder, "bench.db")
        with closing(sqlite3.connect(path, isolation_level=None)) as bare:
            for setting in ("journal_mode = WAL", "synchronous = FULL", "fullfsync = ON"):
                bare.execute(f"PRAGMA {setting}")
            yield path, bare


@contextmanager
def postgres():
    schema, url = f"bench_{secrets.token_hex(8)}", sa.make_url(os.environ["PMBANDIT_TEST_POSTGRES"])
    url = url.update_query_dict({"options": f"-csearch_path={schema}"})
    with psycopg.connect(url.render_as_string(False), autocommit=True) as bare:
        bare.execute(f"CREATE SCHEMA {schema}")
        try:
            yield url, bare
        finally:
            bare.execute(f"DROP SCHEMA {schema} CASCADE")


def databases():
    has_server = os.environ.get("PMBANDIT_TEST_POSTGRES")
    return {"SQLite": sqlite} | ({"PostgreSQL": postgres} if has_server else {})


def medians(calls):
    """Each call's time for a new key. They take turns, since a disk's speed changes."""
    times = {name: [] for name in calls}
    for _ in range(ROUNDS):
        keys = [secrets.token_hex(16) for _ in range(CALLS)]
        for name, call in calls.items():
            start = time.perf_counter()
            for key in keys:
                call(key)
            times[name].append((time.perf_counter() - start) / CALLS)
    return {name: statistics.median(own) for name, own in times.items()}


def insert(bare, key):
    mark = "?" if isinstance(bare, sqlite3.Connection) else "%s"
    statement = f"INSERT INTO bare VALUES ({mark}, {mark}, {mark}, {mark})"
    bare.execute(statement, (key, "new", 0.5, time.time()))


def r4():
    for name, database in databases().items():
        with database() as (url, bare), pmb.Experiment.create(url, ["old", "new"]) as test:
            bare.execute("CREATE TABLE bare (unit TEXT PRIMARY KEY, arm TEXT, p FLOAT, at FLOAT)")
            calls = {"bare": partial(insert, bare), "assign": test.assign}
            times = medians(calls | {"record": partial(test.record, reward=1)})
        for call in ("assign", "record"):
            work = f"`{call}` on {name}; the driver's insert, as durable"
            yield faster(work, times[call], times["bare"], 0.5)


def fill(url, size):
    """So many units over six weeks, of which 4% have converted. SQL makes them far quicker."""
    first = int(START.timestamp()) // 86_400
    engine = sa.create_engine(Address(url).url)
    with engine.begin() as connection:
        connection.execute(
            sa.text(f"""
            INSERT INTO pmbandit_units
                (experiment, unit, at, period, arm, propensity, allocation, record)
            WITH RECURSIVE numbers (n) AS (
                SELECT CAST(0 AS BIGINT) UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {size})
            SELECT id, CAST(n * 2654435761 % 4294967296 AS TEXT),
                ({first} + n * {DAYS} / {size}) * 86400000000, {first - 4} + n * {DAYS} / {size},
                n % 4, 0.25, 1, CASE WHEN n % 25 = 0 THEN :sale ELSE '{{}}' END
            FROM numbers, pmbandit_experiments"""),
            {"sale": '{"reward":1.0}'},
        )
    engine.dispose()


def refresh_time(database, stored):
    with database() as (url, _), pmb.Experiment.create(url, list("abcd"), seed=1) as test:
        fill(url, stored)
        test.refresh()
        times, rng = [], np.random.default_rng(0)
        for _ in range(3):
            units = [str(x) for x in rng.integers(2**32, 2**53, NEW)]
            test.assign(units, at=START + pd.Timedelta(days=DAYS - 1))
            test.record(units[::25], 1)
            start = time.perf_counter()
            test.refresh()
            times.append(time.perf_counter() - start)
        return statistics.median(times)


def r5():
    for name, database in databases().items():
        many, few = (refresh_time(database, stored) for stored in (10**6, 10**5))
        yield faster(f"`refresh` of 10⁴ new units beside 10⁶, {name}; beside 10⁵", many, few, 0.5)


TARGETS = {"R4": r4, "R5": r5}
