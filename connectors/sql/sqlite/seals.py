"""Proves that nobody else wrote to a SQLite table between two runs.

The seal is a digest of the table's definition and of the bytes of its pages, which are all that its rows are made of.
Writes to other tables leave it alone. The file's change counter would be no proof: it stands still in WAL mode, and a
restored file can reach the same count with other rows.

A run takes the next seal just after its commit, and keeps it if no other connection has committed since the survey.
"""

import json
from contextlib import suppress
from typing import TYPE_CHECKING

from ...protocols import OnDelete, TableStats
from ..seals import Seal
from ..session import DatabaseError
from ..table import Table
from . import pages

if TYPE_CHECKING:
    from .database import Sqlite

SMALLEST_FILE = 1 << 20  # bytes. A smaller one is read in no time, and is not worth a descriptor that stays open.

_DEFINITION = "SELECT rootpage, sql FROM sqlite_master WHERE type = 'table' AND name = ?"


class CommitWatch:
    """Tells whether any other connection has committed to a file, or replaced it, since the watch was made."""

    def __init__(self, database: "Sqlite") -> None:
        self._database = database
        self._version = self._data_version()

    def is_quiet(self) -> bool:
        return self._data_version() == self._version and self._database.is_at_its_path()

    def _data_version(self) -> int:
        return self._database.one_row("PRAGMA data_version")[0]


def survey(database: "Sqlite", table: Table, earlier: str | None, watch: CommitWatch) -> TableStats:
    """The table's row count and its present seal, and whether that equals the `earlier` one."""
    rows = database.count_rows((None, table.name))
    seal = _take(database, table, watch)
    if seal is None and not rows:
        seal = json.dumps([table.version, None])  # it holds for no table, but lets a first load leave one that does
        return TableStats(rows, seal, is_current=watch.is_quiet)
    return TableStats(rows, seal, seal is not None and seal == earlier, watch.is_quiet)


def writes_only_named_rows(database: "Sqlite", table: Table) -> bool:
    """Whether no trigger and no foreign key's action can carry a write to the table on to other rows of it."""
    if table.rewrites:
        return False
    if all(key.on_delete == key.on_update == OnDelete.NONE for key in database.referrers(table)):
        return True
    has_triggers = bool(database.all_rows("SELECT 1 FROM sqlite_master WHERE type = 'trigger'"))
    actions = database.all_rows("SELECT on_delete, on_update FROM pragma_foreign_key_list(?)", [table.name])
    has_actions = any(OnDelete.of(rule) != OnDelete.NONE for rules in actions for rule in rules)
    return not (has_triggers or has_actions)


class SqliteSeal(Seal):
    """Takes a table's next seal from the file. `watch` is the writer's, and began while the survey still held."""

    def __init__(self, writer: "Sqlite", table: Table, watch: CommitWatch) -> None:
        self._writer = writer
        self._table = table
        self._watch = watch

    def is_only_writer(self) -> bool:
        return self._watch.is_quiet()

    def commit(self) -> str | None:
        self._writer.commit()
        return _take(self._writer, self._table, self._watch)


def _take(database: "Sqlite", table: Table, watch: CommitWatch) -> str | None:
    """The table's seal. None if the file is small or in use by others, or this SQLite cannot list a table's pages."""
    with suppress(DatabaseError, OSError):
        (page_size,) = database.one_row("PRAGMA page_size")
        (page_count,) = database.one_row("PRAGMA page_count")
        if page_size * page_count < SMALLEST_FILE or not watch.is_quiet() or not _has_checkpointed(database):
            return None
        # The transaction keeps others from writing pages to the file that they may yet take back.
        with database.read_transaction():
            definition = database.all_rows(_DEFINITION, [table.name])
            listed = database.all_rows("SELECT pageno FROM dbstat('main') WHERE name = ?", [table.name])
            if not listed:
                return None
            digest = pages.digest(database.path, page_size, sorted(number for (number,) in listed))
        if watch.is_quiet():
            return json.dumps([table.version, definition, digest])
    return None


def _has_checkpointed(database: "Sqlite") -> bool:
    """Copies the write-ahead log, if there is one, into the file. Returns whether all of it is there now."""
    is_busy, logged, copied = database.one_row("PRAGMA main.wal_checkpoint(PASSIVE)")
    return not is_busy and logged == copied
