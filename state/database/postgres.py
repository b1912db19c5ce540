"""The ledger and the locks in PostgreSQL.

One connection holds the locks and does all the writing, so a process that has lost them can write nothing.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from threading import Thread
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.pq import TransactionStatus
from xxhash import xxh3_64_intdigest

from ...connectors.sql.logins import answered, cannot_open
from ...connectors.sql.postgres.link import message_of, open_link
from ...definitions.errors import SynclineError
from .base import LedgerDatabase
from .schema import LATEST_VERSION, upgrade

_HEARTBEAT_SECONDS = 0.5
_IDLE_SECONDS = 3  # until a connection that is not in use is closed
# Cut off from the server, a holder gives up after 20 seconds; the server frees its locks after 60.
_CLIENT_SETTINGS = {"keepalives_idle": 5, "keepalives_interval": 5, "keepalives_count": 3, "tcp_user_timeout": 20_000}
_SESSION_SETTINGS = """
    SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3;
    SET tcp_user_timeout = 60000; SET lock_timeout = 60000; SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""


class PostgresLedger(LedgerDatabase):
    """The database of a shared state: one schema, and advisory locks."""

    def __init__(self, name: str, schema: str, login: Callable[[], tuple[str, str | None]]) -> None:
        """`login` returns the URL and the password. It is called late, since a secret may be slow to fetch."""
        super().__init__("postgresql+psycopg://", creator=self._open_session, use_native_hstore=False)
        self._driver: psycopg.Connection[Any]  # under the latest connection
        self._name = name
        self._schema = schema
        self._login = login
        self._idle_since = 0.0
        self._is_pooler_checked = False
        self.shown = f"{schema} in the connection '{name}'"
        self._lost_message = (
            f"The connection '{name}' to the ledger was lost, and this run's locks with it. "
            "The next run finishes the work."
        )

    def confirm_locks(self) -> None:
        with self._exclusive():
            self._connect(create=False).exec_driver_sql("SELECT 1").close()

    def _connect(self, create: bool) -> sa.Connection:
        if self._connection and self._driver.closed:
            self._close()
        if self._connection is None:
            if self._held_locks:
                raise SynclineError(self._lost_message)
            self._connection = self._engine.connect()
            Thread(target=self._monitor, args=(self._connection,), daemon=True).start()
        return self._connection

    def _open_session(self) -> psycopg.Connection[Any]:
        self._driver = self._open()
        try:
            self._refuse_shared_sessions(self._driver)
            self._driver.execute(f'SET search_path = "{self._schema}"; {_SESSION_SETTINGS}'.encode())
        except BaseException:
            self._driver.close()
            raise
        return self._driver

    def _open(self) -> psycopg.Connection[Any]:
        try:
            url, password = self._login()
            return open_link(url, password, **_CLIENT_SETTINGS)
        except psycopg.Error as error:
            raise SynclineError(cannot_open(self._name, message_of(error))) from None

    def _refuse_shared_sessions(self, driver: psycopg.Connection[Any]) -> None:
        """Raises behind a pooler in transaction mode. Locks and the search path need a server session of their own."""
        # A pooler makes up the process id that it announces at the login.
        if self._is_pooler_checked or _server_process(driver) == driver.info.backend_pid:
            return
        with self._open() as other:
            processes: dict[psycopg.Connection[Any], set[int]] = {driver: set(), other: set()}
            # Whether the pool reuses its last session or takes them in turn, this order makes one change hands.
            for client in [driver, other, other, driver, driver, other] * 2:
                processes[client].add(_server_process(client))
        ours, theirs = processes.values()
        if len(ours) > 1 or len(theirs) > 1 or ours == theirs:
            raise SynclineError(
                f"The connection '{self._name}' leads through a pooler that shares its sessions, as PgBouncer does "
                "in transaction mode, so the ledger's locks would not hold. Connect to PostgreSQL directly, "
                "or through a pool with `pool_mode = session`."
            )
        self._is_pooler_checked = True

    def _monitor(self, connection: sa.Connection) -> None:
        """A thread for each connection: it closes one that is broken or idle, and stops the runs that lose locks."""
        while self._connection is connection:
            time.sleep(_HEARTBEAT_SECONDS)
            with self._mutex:
                if self._connection is connection and not self._group_commit:
                    self._close_if_broken_or_idle(connection)
        self._stop_lock_holders()

    def _close_if_broken_or_idle(self, connection: sa.Connection) -> None:
        if self._held_locks:
            with suppress(SynclineError):
                connection.exec_driver_sql("SELECT 1").close()
        is_idle = not self._held_locks and time.monotonic() > self._idle_since + _IDLE_SECONDS
        if self._driver.closed or is_idle:
            self._close()

    def _stop_lock_holders(self) -> None:
        """Repeats until the lost locks are all released, since a holder may call `watch` only later."""
        while True:
            with self._mutex:
                if self._connection or not self._held_locks:
                    return
                stops = [stop for stop in self._held_locks.values() if stop]
            for stop in stops:
                stop.set(self._lost_message)
            time.sleep(_HEARTBEAT_SECONDS)

    def _on_idle(self) -> None:
        self._idle_since = time.monotonic()

    def _translated(self, error: BaseException) -> SynclineError | None:
        if not isinstance(error, psycopg.Error):
            return None
        if self._held_locks and self._driver.closed:
            return SynclineError(self._lost_message)
        return SynclineError(answered(self._name, message_of(error)))

    def _commit(self, connection: sa.Connection) -> None:
        # After a failed statement, COMMIT would roll back without an error.
        if self._driver.info.transaction_status == TransactionStatus.INERROR:
            raise SynclineError(f"A write to the ledger {self.shown} failed.")
        super()._commit(connection)

    def _version(self, connection: sa.Connection) -> int:
        has_table = sa.text("SELECT 1 FROM pg_tables WHERE schemaname = :schema AND tablename = 'format'")
        if not connection.scalar(has_table, {"schema": self._schema}):
            return 0
        return connection.exec_driver_sql("SELECT version FROM format").scalar_one()

    def _migrate(self, connection: sa.Connection) -> None:
        # Taken before the transaction, which then sees the tables that another process has just made.
        connection.scalar(sa.func.pg_advisory_lock(self._lock_key("migration")))
        try:
            with self._driver.transaction():
                # IF NOT EXISTS would need the right to create a schema even where an administrator has made it.
                if not self._engine.dialect.has_schema(connection, self._schema):
                    connection.execute(sa.schema.CreateSchema(self._schema))
                version = self._version(connection)
                if version == 0:
                    connection.exec_driver_sql("CREATE TABLE format AS SELECT 0 AS version")
                upgrade(connection, version)
                connection.exec_driver_sql(f"UPDATE format SET version = greatest(version, {LATEST_VERSION})")
        finally:
            self._unlock("migration")

    def _lock(self, name: str) -> bool:
        return bool(self._connect(create=False).scalar(sa.func.pg_try_advisory_lock(self._lock_key(name))))

    def _unlock(self, name: str) -> None:
        if self._connection:
            try:
                self._connection.scalar(sa.func.pg_advisory_unlock(self._lock_key(name)))
            except SynclineError:
                self._close()

    def _lock_key(self, name: str) -> sa.ColumnElement[int]:
        """Returns the number of an advisory lock, which must fit a signed 64-bit integer."""
        return sa.literal(xxh3_64_intdigest(f"{self._schema}/{name}".encode()) >> 1, sa.BigInteger)


def _server_process(driver: psycopg.Connection[Any]) -> int:
    [(process,)] = driver.execute("SELECT pg_backend_pid()").fetchall()
    return process
