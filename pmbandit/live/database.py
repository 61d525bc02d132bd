"""Connections that are durable, that outlive a fork or a restart, and whose errors are clear."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from pmbandit.live.address import Address

WAIT_SECONDS = 30
"""How long a call waits for another process's lock."""

_ATTEMPTS = 4
_CONFLICTS = {"40001", "40P01"}  # PostgreSQL undid a transaction for the sake of another.
# Without these, a server that has vanished would hold a request for many minutes.
_TIMEOUTS = {"connect_timeout": 10, "tcp_user_timeout": 30_000, "keepalives_idle": 30}
_SESSION = f"""
    SELECT set_config(name, wanted, false) FROM pg_settings JOIN (VALUES
        ('synchronous_commit', 'off', 'on'),
        ('lock_timeout', '0', '{WAIT_SECONDS}s'),
        ('default_transaction_isolation', 'serializable', 'read committed'),
        ('default_transaction_isolation', 'repeatable read', 'read committed')
    ) AS ours (name, setting, wanted) USING (name, setting)
"""


class _ForkGuard:
    """Closes every connection before a fork, once the calls that are under way have ended.

    A child that inherits an open SQLite file believes that it holds the parent's locks, even on
    connections of its own. Its writes can then go to a log that another process has deleted.
    """

    def __init__(self) -> None:
        self.engines = weakref.WeakSet[sa.Engine]()
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._close_all,
                after_in_parent=lambda: self.lock.release(),
                after_in_child=self._reset,
            )

    def _reset(self) -> None:
        self.lock, self.busy = threading.RLock(), set[int]()

    def _close_all(self) -> None:
        self.lock.acquire()
        deadline = time.monotonic() + 2 * WAIT_SECONDS
        while self.busy - {threading.get_ident()} and time.monotonic() < deadline:
            time.sleep(0.001)
        for engine in self.engines:
            engine.dispose()


_guard = _ForkGuard()


class Database:
    """Runs functions of a connection. Each may be run again, so it must do nothing but SQL."""

    def __init__(self, address: Address, create: bool = False) -> None:
        self.address, self._process = address, os.getpid()
        self.is_sqlite = address.path is not None
        self.engine = _sqlite_engine(address, create) if self.is_sqlite else _server_engine(address)
        self.insert: Callable[[sa.Table], Any] = (
            sqlite.insert if address.path else postgresql.insert
        )
        """An ``INSERT`` that can say what to do on a conflict."""
        self._errors = (
            sa.exc.DBAPIError,
            sa.exc.TimeoutError,
            self.engine.dialect.loaded_dbapi.Error,
        )
        with _guard.lock:
            _guard.engines.add(self.engine)

    def __del__(self) -> None:
        if hasattr(self, "engine"):
            self.engine.dispose(close=self.is_sqlite or self._process == os.getpid())

    def close(self) -> None:
        """Close the idle connections. A later call opens new ones."""
        self._attempt(self.engine.dispose)

    def read[R](self, work: Callable[[sa.Connection], R]) -> R:
        """Run statements that all see the data of one moment, and that hold up no writer."""
        begin = "BEGIN" if self.is_sqlite else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        return self._attempt(lambda: self._transaction(begin, work))

    def write[R](self, work: Callable[[sa.Connection], R]) -> R:
        """Run statements as one transaction, which is on disk when this returns."""
        begin = "BEGIN IMMEDIATE" if self.is_sqlite else "BEGIN"
        return self._attempt(lambda: self._transaction(begin, work))

    def _transaction[R](self, begin: str, work: Callable[[sa.Connection], R]) -> R:
        with self.engine.connect() as connection:  # It rolls back whatever is left open.
            connection.exec_driver_sql(begin)
            result = work(connection)
            connection.exec_driver_sql("COMMIT")
            return result

    def compiled(self, statement: sa.ClauseElement) -> str:
        """A statement whose parameters all have names, as ``run`` takes it."""
        return str(statement.compile(dialect=self.engine.dialect))

    def run(self, statement: str, parameters: Mapping[str, Any]) -> tuple[int, list[Any]]:
        """The number of rows that a statement changed, and those that it found.

        It is a transaction of its own. It goes straight to the driver, since SQLAlchemy's
        execution would take longer than the write itself.
        """

        def execute() -> tuple[int, list[Any]]:
            connection = self.engine.raw_connection()
            try:
                cursor = connection.dbapi_connection.execute(statement, parameters)  # type: ignore[union-attr]
                return cursor.rowcount, cursor.fetchall() if cursor.description else []
            except BaseException:
                connection.invalidate()
                raise
            finally:
                connection.close()

        return self._attempt(execute)

    def _attempt[R](self, work: Callable[[], R]) -> R:
        if self._process != os.getpid():  # A fork from C code runs none of Python's hooks.
            self.engine.dispose(close=self.is_sqlite)
            self._process = os.getpid()
        thread, start = threading.get_ident(), time.monotonic()
        for attempt in range(_ATTEMPTS):
            try:
                with _guard.lock:
                    _guard.busy.add(thread)
                return work()
            except self._errors as error:
                problem, may_pass = self._explained(getattr(error, "orig", error))
                if isinstance(problem, ConnectionError):
                    self.engine.dispose()  # After a restart, all the idle connections are dead.
            finally:
                _guard.busy.discard(thread)
            if not may_pass or time.monotonic() > start + 5:
                break
            time.sleep(0.05 * attempt)
        raise problem  # The driver's error is not its context, for that may show a password.

    def _explained(self, error: BaseException) -> tuple[Exception, bool]:
        """The error to raise, and whether another attempt may succeed."""
        said = self.address.without_passwords(" ".join(str(error).split()))
        state = getattr(error, "sqlstate", None) or getattr(error, "sqlite_errorname", "")
        where, path = self.address, self.address.path
        if state.startswith(("SQLITE_BUSY", "55P03")) or isinstance(error, sa.exc.TimeoutError):
            return TimeoutError(f"the database {where} stays busy, so try again: {said}"), True
        if path is not None and state == "SQLITE_CANTOPEN" and not path.exists():
            fix = "Experiment.create makes one, in a folder that exists and can be written to"
            return FileNotFoundError(f"there is no database {where}: {fix}"), False
        if state == "SQLITE_NOTADB":
            return ValueError(f"{where} is not a SQLite database"), False
        is_lost = not state or state.startswith(("08", "57P", "53300"))
        if path is None and is_lost and type(error).__name__ != "ProgrammingError":
            return ConnectionError(f"cannot reach the database {where}: {said}"), True
        return OSError(f"the database {where} reports: {said}"), state in _CONFLICTS


def _sqlite_engine(address: Address, create: bool) -> sa.Engine:
    assert address.path is not None
    uri = f"{address.path.as_uri()}?mode={'rwc' if create else 'rw'}"

    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(uri, WAIT_SECONDS, check_same_thread=False, uri=True)
        try:
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute(
                "PRAGMA fullfsync = ON"
            )  # On macOS, fsync stops at the disk's cache.
            if create:  # In this mode, which stays with the file, readers never hold up a writer.
                connection.execute("PRAGMA journal_mode = WAL")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    return _engine(address, creator=connect, paramstyle="named")


def _server_engine(address: Address) -> sa.Engine:
    timeouts = {name: value for name, value in _TIMEOUTS.items() if name not in address.url.query}
    try:
        engine = _engine(address, connect_args=timeouts | {"client_encoding": "utf8"})
    except ImportError:
        raise ImportError(
            "PostgreSQL needs its driver: install pmbandit with the extra 'postgres', or run "
            "pip install 'psycopg[binary]'"
        ) from None
    sa.event.listen(engine, "connect", lambda connection, _: connection.execute(_SESSION))
    return engine


def _engine(address: Address, **options: Any) -> sa.Engine:
    return sa.create_engine(
        address.url, isolation_level="AUTOCOMMIT", pool_timeout=WAIT_SECONDS, **options
    )
