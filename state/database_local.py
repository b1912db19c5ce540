"""The ledger in SQLite, and locks on files, which the system frees when their process dies."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from ..definitions.errors import SynclineError
from ..definitions.project import Project
from .database import Database, Link
from .folders import environment_folder, make_home
from .schema import MIGRATIONS

LEDGER = "ledger.db"
LOCKS = "locks"
# These say nothing against the file, and whoever moved it away for them would lose what it knows.
_OF_THE_SYSTEM = {
    getattr(sqlite3, f"SQLITE_{name}") for name in ("FULL", "IOERR", "BUSY", "CANTOPEN", "READONLY", "PERM", "PROTOCOL")
}


class LocalDatabase(Database):
    _begin = "BEGIN IMMEDIATE"

    def __init__(self, project: Project) -> None:
        super().__init__()
        self._project = project
        self._path = environment_folder(project) / LEDGER
        self._files: dict[str, BaseFileLock] = {}
        self.shown = str(self._path)

    def damaged(self, sign: object) -> SynclineError:
        return SynclineError(
            f"{super().damaged(sign)} Or move it away: a new one knows neither the runs nor the files that `once` "
            "has read, and each step under `mode: once` or `append` then waits for `syncline resolve`."
        )

    def _connected(self, create: bool) -> Link | None:
        if self._link is None and (create or self._path.exists()):
            if create:
                self._make_folders()
            self._link = sqlite3.connect(self._path, timeout=60, isolation_level=None, check_same_thread=False)
            self._link.execute("PRAGMA synchronous = FULL")
        return self._link

    def _rest(self) -> None:
        self._close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, UnicodeDecodeError) as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF not in _OF_THE_SYSTEM:
                raise self.damaged(error) from None
            raise SynclineError(
                f"Cannot use the ledger {self._path}: {error}. Check the disk's free space and the folder's "
                "permissions, and that no other program holds the file."
            ) from None

    def _version(self, link: Link) -> int:
        return link.execute("PRAGMA user_version").fetchone()[0]

    def _migrate(self, link: Link) -> None:
        # SQLite does not wait for another process that is changing the journal mode.
        with FileLock(self._make_folders() / "migration"):
            link.execute("PRAGMA journal_mode = WAL")  # one flush a commit, and readers hold nobody up
            statements = [statement for step in MIGRATIONS[self._version(link) :] for statement in step]
            for statement in (self._begin, *statements, f"PRAGMA user_version = {len(MIGRATIONS)}", "COMMIT"):
                link.execute(statement)

    def _lock(self, name: str) -> bool:
        lock = FileLock(self._make_folders() / name, thread_local=False)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return False
        self._files[name] = lock
        return True

    def _unlock(self, name: str) -> None:
        self._files.pop(name).release()

    def _make_folders(self) -> Path:
        make_home(self._project)
        (locks := self._path.with_name(LOCKS)).mkdir(parents=True, exist_ok=True)
        return locks
