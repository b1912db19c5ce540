"""A process's one connection to a ledger: its transactions, and the locks that it holds there."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from threading import RLock
from typing import Any

import sqlalchemy as sa
from sqlalchemy import event
from sqlalchemy.exc import ResourceClosedError

from ...concurrency.stopping import Stop
from ...definitions.errors import SynclineError
from .schema import LATEST_VERSION

_GROUP_COMMIT_SECONDS = 0.05  # how long a thread waits for the next thread's commit, before it makes its own


class LedgerDatabase(ABC):
    """The ledger's database, which all threads of a process use through one connection, one at a time.

    Transactions are committed in groups. A thread that finds others waiting leaves its transaction open, and they
    join it, each under a savepoint. The last one commits, so that all of them share one flush to disk.
    """

    shown: str  # its name in messages
    _begin = "BEGIN"

    def __init__(self, url: str | sa.URL, **options: Any) -> None:
        # SQLAlchemy would begin a transaction for each query too, so this class sends BEGIN and COMMIT itself.
        self._engine = sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT", **options)
        event.listen(self._engine, "handle_error", self._on_error)
        self._connection: sa.Connection | None = None
        self._is_migrated = False
        self._held_locks: dict[str, Stop | None] = {}  # each with what to set if it is lost
        self._mutex = RLock()
        self._waiting: list[None] = []  # an item for each thread; unlike a counter, a list needs no lock of its own
        self._depth = 0  # how many times the present thread has entered `_exclusive`
        self._group_commit: Future[None] | None = None  # set while a transaction is open

    def query(self, statement: sa.Executable) -> Sequence[Any]:
        """Returns a query's rows. Where there is no ledger yet, it returns none and creates none."""
        with self._exclusive() as is_outermost:
            if is_outermost:
                self._commit_group()
            connection = self._migrated(create=False)
            if connection is None:
                return []
            return connection.execute(statement).all()

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        """A transaction that is durable once the block ends. One inside another is part of the outer one."""
        with self._exclusive() as is_outermost:
            connection = self._migrated(create=True)
            assert connection is not None
            if not is_outermost:
                yield connection
                return
            is_joining = self._group_commit is not None
            commit = self._group_commit or Future()
            connection.exec_driver_sql("SAVEPOINT joined" if is_joining else self._begin)
            try:
                self._group_commit = commit
                yield connection
            except BaseException:
                self._roll_back(connection, is_joining)
                raise
            if not self._waiting:
                self._commit_group()
        if not wait([commit], _GROUP_COMMIT_SECONDS).done:
            with self._exclusive():
                self._commit_group()
        commit.result()

    def damaged(self, symptom: object) -> SynclineError:
        """Returns the error for a ledger that is damaged."""
        return SynclineError(f"The ledger {self.shown} is damaged ({symptom}). Restore it from a backup.")

    def try_lock(self, name: str) -> bool:
        """Takes a lock without waiting. Returns False if it is held, by this process or another."""
        with self._exclusive():
            self._commit_group()
            if name in self._held_locks or not self._lock(name):
                return False
            self._held_locks[name] = None
            return True

    def watch(self, name: str, stop: Stop) -> None:
        """Sets `stop` if the lock is ever lost."""
        with self._mutex:
            if name in self._held_locks:
                self._held_locks[name] = stop

    @abstractmethod
    def confirm_locks(self) -> None:
        """Raises if this process has lost its locks."""

    def unlock(self, name: str) -> None:
        with self._exclusive():
            try:
                with suppress(SynclineError):  # each transaction of the group raises it too
                    self._commit_group()
                self._unlock(name)
            finally:
                del self._held_locks[name]

    @contextmanager
    def _exclusive(self) -> Iterator[bool]:
        """Gives this thread the sole use of the connection. Yields False if the thread had that already."""
        self._waiting.append(None)
        try:
            self._mutex.acquire()
        finally:
            self._waiting.pop()
        self._depth += 1
        try:
            yield self._depth == 1
        finally:
            self._depth -= 1
            try:
                if not (self._depth or self._held_locks or self._group_commit):
                    self._on_idle()
            finally:
                self._mutex.release()

    def _migrated(self, create: bool) -> sa.Connection | None:
        """Returns the connection, with its tables up to date; or None if there is no ledger and `create` is off."""
        connection = self._connect(create)
        if connection is None or self._is_migrated:
            return connection
        version = self._version(connection)
        if version > LATEST_VERSION:
            raise SynclineError(f"The ledger {self.shown} was written by a later Syncline. Upgrade this one.")
        if version == 0 and not create:
            return None
        if version < LATEST_VERSION:
            self._migrate(connection)
        self._is_migrated = True
        return connection

    def _commit_group(self) -> None:
        """Commits the open transaction, if there is one, and tells the threads that wait for it."""
        commit = self._group_commit
        if commit is None or self._connection is None:
            return
        try:
            self._commit(self._connection)
        except BaseException as error:
            self._close(error)
            raise
        self._group_commit = None
        commit.set_result(None)

    def _commit(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("COMMIT")

    def _roll_back(self, connection: sa.Connection, has_joined: bool) -> None:
        """Undoes this thread's writes, and keeps those of the threads whose transaction it has joined."""
        try:
            connection.exec_driver_sql("ROLLBACK TO SAVEPOINT joined" if has_joined else "ROLLBACK")
        except (SynclineError, ResourceClosedError) as error:
            self._close(error)
        if not has_joined:
            self._group_commit = None

    def _close(self, cause: BaseException | None = None) -> None:
        """Closes the connection, and fails the transactions that were waiting for their commit."""
        commit = self._group_commit
        connection = self._connection
        self._group_commit = None
        self._connection = None
        self._is_migrated = False
        if commit:
            message = f"A write to {self.shown} was cut short."
            if isinstance(cause, SynclineError):
                message = str(cause)
            commit.set_exception(SynclineError(message))
        if connection:
            connection.invalidate()  # closes it without a rollback, which fails on one that is lost
            connection.close()

    def _on_error(self, context: sa.engine.ExceptionContext) -> SynclineError | None:
        """Returns the error to raise in place of the driver's."""
        context.is_disconnect = False  # else SQLAlchemy would replace the connection, and Ctrl-C would free its locks
        return self._translated(context.original_exception)

    @abstractmethod
    def _connect(self, create: bool) -> sa.Connection | None:
        """Returns the open connection, or opens it. None if the database does not exist and `create` is off."""

    @abstractmethod
    def _on_idle(self) -> None:
        """Called whenever no thread, transaction or lock needs the connection."""

    @abstractmethod
    def _translated(self, error: BaseException) -> SynclineError | None:
        """Returns our error for one of the driver's, and None for any other."""

    @abstractmethod
    def _version(self, connection: sa.Connection) -> int:
        """Returns the ledger's format version, which is 0 before it has tables."""

    @abstractmethod
    def _migrate(self, connection: sa.Connection) -> None:
        """Brings the tables up to date. Another process may be doing the same."""

    @abstractmethod
    def _lock(self, name: str) -> bool:
        """Takes a lock, unless another process holds it."""

    @abstractmethod
    def _unlock(self, name: str) -> None: ...
