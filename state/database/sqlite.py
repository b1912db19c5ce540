"""The ledger in SQLite, and locks on files, which the system frees when their process dies."""

import sqlite3
from pathlib import Path

import sqlalchemy as sa
from filelock import BaseFileLock, FileLock, Timeout

from ...definitions.errors import SynclineError
from ...definitions.project import Project
from ..folders import LEDGER, LOCKS, environment_folder, make_home
from .base import LedgerDatabase
from .schema import LATEST_VERSION, upgrade

# These errors do not mean that the file is damaged. A user who moved it away for them would lose what it knows.
_SYSTEM_ERRORS = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_READONLY,
}


class SqliteLedger(LedgerDatabase):
    """The database of a state on this machine. Its file is open only while it is in use."""

    _begin = "BEGIN IMMEDIATE"

    def __init__(self, project: Project) -> None:
        super().__init__("sqlite://", creator=self._open)
        self._project = project
        self._path = environment_folder(project) / LEDGER
        self._lock_files: dict[str, BaseFileLock] = {}
        self.shown = str(self._path)

    def damaged(self, symptom: object) -> SynclineError:
        return SynclineError(
            f"{super().damaged(symptom)} Or move it away: a new one knows neither the runs nor the files that `once` "
            "has read, and each step under `mode: once` or `append` then waits for `syncline resolve`."
        )

    def confirm_locks(self) -> None:
        """A lock on a file cannot be lost while its process lives."""

    def _connect(self, create: bool) -> sa.Connection | None:
        if self._connection is None and (create or self._path.exists()):
            if create:
                self._make_folders()
            self._connection = self._engine.connect()
            self._connection.exec_driver_sql("PRAGMA synchronous = FULL")
        return self._connection

    def _open(self) -> sqlite3.Connection:
        return sqlite3.connect(self._path, timeout=60, check_same_thread=False)

    def _on_idle(self) -> None:
        self._close()

    def _translated(self, error: BaseException) -> SynclineError | None:
        if not isinstance(error, sqlite3.Error | UnicodeDecodeError):
            return None
        primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if primary_code not in _SYSTEM_ERRORS:
            return self.damaged(error)
        return SynclineError(
            f"Cannot use the ledger {self._path}: {error}. Check the disk's free space and the folder's "
            "permissions, and that no other program holds the file."
        )

    def _version(self, connection: sa.Connection) -> int:
        return connection.exec_driver_sql("PRAGMA user_version").scalar_one()

    def _migrate(self, connection: sa.Connection) -> None:
        # SQLite does not wait for another process that is changing the journal mode.
        with FileLock(self._make_folders() / "migration"):
            # One flush a commit, and readers hold nobody up.
            connection.exec_driver_sql("PRAGMA journal_mode = WAL").close()
            connection.exec_driver_sql(self._begin)
            upgrade(connection, self._version(connection))
            connection.exec_driver_sql(f"PRAGMA user_version = {LATEST_VERSION}")
            connection.exec_driver_sql("COMMIT")

    def _lock(self, name: str) -> bool:
        lock = FileLock(self._make_folders() / name, thread_local=False)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return False
        self._lock_files[name] = lock
        return True

    def _unlock(self, name: str) -> None:
        self._lock_files.pop(name).release()

    def _make_folders(self) -> Path:
        """Makes the state's folders, and returns that of the lock files."""
        make_home(self._project)
        locks = self._path.with_name(LOCKS)
        locks.mkdir(parents=True, exist_ok=True)
        return locks
