"""The ledger and the locks in PostgreSQL.

One connection holds the locks and does all the writing, so a process that has lost them can write nothing.
"""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from threading import Thread
from typing import Any, cast

import psycopg
from psycopg.pq import TransactionStatus
from xxhash import xxh3_64_intdigest

from ..connectors.sql.logins import answered, cannot_open
from ..connectors.sql.postgres.link import message_of, open_link
from ..definitions.errors import SynclineError
from .database import Database, Link
from .schema import MIGRATIONS

_TYPES = {"TEXT": 'TEXT COLLATE "C"', "INTEGER": "BIGINT", "REAL": "DOUBLE PRECISION", "BLOB": "BYTEA"}
_BEAT, _IDLE = 0.5, 3  # seconds between looks at the connection, and until an unused one is closed
# Cut off from the server, a holder gives up after 20 seconds; the server frees its locks after 60.
_CLIENT = {"keepalives_idle": 5, "keepalives_interval": 5, "keepalives_count": 3, "tcp_user_timeout": 20_000}
_SERVER = """
    SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3;
    SET tcp_user_timeout = 60000; SET lock_timeout = 60000; SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""


class _Link:
    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self.connection = connection

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> psycopg.Cursor[Any]:
        return self.connection.execute(_marked(sql), _bound(parameters))

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]]) -> psycopg.Cursor[Any]:
        cursor = self.connection.cursor()
        if bound := list(map(_bound, rows)):  # else it would cost a round trip
            cursor.executemany(_marked(sql), bound)
        return cursor

    def close(self) -> None:
        self.connection.close()


def _marked(sql: str) -> bytes:
    return re.sub(r"('[^']*')|\?", lambda found: found[1] or "%s", sql.replace("%", "%%")).encode()


def _bound(parameters: Sequence[Any]) -> list[Any]:
    """SQLite takes true for 1, and any character in a text."""
    return [
        int(value) if isinstance(value, bool) else value.replace("\0", "\ufffd") if isinstance(value, str) else value
        for value in parameters
    ]


def _server_process(connection: psycopg.Connection[Any]) -> int:
    return connection.execute("SELECT pg_backend_pid()").fetchall()[0][0]


class SharedDatabase(Database):
    def __init__(self, name: str, schema: str, login: Callable[[], tuple[str, str | None]]) -> None:
        """`login` gives the URL and the password. It is called late, since a secret may be slow to fetch."""
        super().__init__()
        self._name = name
        self._schema = schema
        self._login = login
        self._rested = 0.0
        self._has_own_session = False  # behind a pooler, once that has been tried
        self.shown = f"{schema} in the connection '{name}'"

    def confirm_locks(self) -> None:
        with self._turn():
            self._connected(create=False).execute("SELECT 1")

    def _connected(self, create: bool) -> Link:
        if self._link and cast(_Link, self._link).connection.closed:
            self._close()
        if self._link is None:
            if self._held:
                raise SynclineError(self._lost)
            link = _Link(self._open())
            try:
                self._refuse_shared_sessions(link.connection)
            except BaseException:
                link.close()
                raise
            link.connection.execute(f'SET search_path = "{self._schema}"; {_SERVER}'.encode())
            self._link = link
            Thread(target=self._look_after, args=(link,), daemon=True).start()
        return self._link

    def _open(self) -> psycopg.Connection[Any]:
        try:
            return open_link(*self._login(), **_CLIENT)
        except psycopg.Error as error:
            raise SynclineError(cannot_open(self._name, message_of(error))) from None

    def _refuse_shared_sessions(self, connection: psycopg.Connection[Any]) -> None:
        """Locks and the search path belong to a server session, which a pooler in transaction mode hands around."""
        # A pooler makes up the process id that it announces at the login.
        if self._has_own_session or _server_process(connection) == connection.info.backend_pid:
            return
        with self._open() as other:
            # Whether the pool reuses its last session or takes them in turn, this order makes one change hands.
            turns = [connection, other, other, connection, connection, other] * 2
            seen = {(one is other, _server_process(one)) for one in turns}
        if len(seen) != 2 or len({process for _, process in seen}) != 2:
            raise SynclineError(
                f"The connection '{self._name}' leads through a pooler that shares its sessions, as PgBouncer does "
                "in transaction mode, so the ledger's locks would not hold. Connect to PostgreSQL directly, "
                "or through a pool with `pool_mode = session`."
            )
        self._has_own_session = True

    @property
    def _lost(self) -> str:
        return (
            f"The connection '{self._name}' to the ledger was lost, and this run's locks with it. "
            "The next run finishes the work."
        )

    def _look_after(self, link: _Link) -> None:
        """Stops the runs whose locks are gone, and closes a connection that nobody uses."""
        while self._link is link:
            time.sleep(_BEAT)
            with self._mutex:
                if self._link is not link or self._group:
                    continue
                if self._held:
                    with suppress(psycopg.Error):
                        link.execute("SELECT 1")
                if link.connection.closed or (not self._held and time.monotonic() > self._rested + _IDLE):
                    self._close()
        while True:
            with self._mutex:
                stops = [] if self._link else list(self._held.values())
            if not stops:
                return
            for stop in filter(None, stops):
                stop.set(self._lost)
            time.sleep(_BEAT)

    def _rest(self) -> None:
        self._rested = time.monotonic()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        link = cast(_Link | None, self._link)
        try:
            yield
        except psycopg.Error as error:
            lost = self._held and link and link.connection.closed
            raise SynclineError(self._lost if lost else answered(self._name, message_of(error))) from None

    def _end(self, link: Link) -> None:
        # After a failed statement, COMMIT would roll back without a word.
        if cast(_Link, link).connection.info.transaction_status == TransactionStatus.INERROR:
            raise SynclineError(f"A write to the ledger {self.shown} failed.")
        super()._end(link)

    def _version(self, link: Link) -> int:
        sql = "SELECT 1 FROM pg_tables WHERE schemaname = ? AND tablename = 'format'"
        if not link.execute(sql, [self._schema]).fetchone():
            return 0
        return link.execute("SELECT version FROM format").fetchone()[0]

    def _migrate(self, link: Link) -> None:
        # Taken before the transaction, which then sees the tables that another process has just made.
        link.execute("SELECT pg_advisory_lock(?)", [self._number("migration")])
        try:
            with cast(_Link, link).connection.transaction():
                # IF NOT EXISTS would need the right to create a schema even where an administrator has made it.
                if not link.execute("SELECT 1 FROM pg_namespace WHERE nspname = ?", [self._schema]).fetchone():
                    link.execute(f'CREATE SCHEMA "{self._schema}"')
                version = self._version(link)
                if not version:
                    link.execute("CREATE TABLE format AS SELECT 0 AS version")
                for statement in (statement for step in MIGRATIONS[version:] for statement in step):
                    link.execute(re.sub(rf"\b({'|'.join(_TYPES)})\b", lambda found: _TYPES[found[0]], statement))
                link.execute("UPDATE format SET version = greatest(version, ?)", [len(MIGRATIONS)])
        finally:
            self._unlock("migration")

    def _lock(self, name: str) -> bool:
        return self._connected(False).execute("SELECT pg_try_advisory_lock(?)", [self._number(name)]).fetchone()[0]

    def _unlock(self, name: str) -> None:
        if self._link:
            try:
                self._link.execute("SELECT pg_advisory_unlock(?)", [self._number(name)])
            except psycopg.Error:
                self._close()

    def _number(self, name: str) -> int:
        return xxh3_64_intdigest(f"{self._schema}/{name}".encode()) >> 1
