"""Reads a statement's results to their end.

A batch or a procedure has a result for each of its statements. Drivers for SQL Server and MySQL raise an error only
when the cursor reaches it, and drop it if the cursor is closed before.
"""

from typing import Any

_ROWS_AT_ONCE = 1_000


def finish(cursor: Any) -> int:
    """Discards what is left. Returns the last row count, since a trigger's come before the statement's own; or -1."""
    count = -1
    while True:
        while cursor.description and cursor.fetchmany(_ROWS_AT_ONCE):
            pass
        if cursor.rowcount >= 0:
            count = cursor.rowcount
        if not _next_result(cursor):
            return count


def skip_counts(cursor: Any) -> None:
    """Moves to the first result that has rows."""
    while not cursor.description and _next_result(cursor):
        pass


class ToTheEnd:
    """A cursor that looks at the results behind its rows before it says that those are all."""

    def __init__(self, cursor: Any) -> None:
        self._cursor = cursor
        self._is_finished = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cursor, name)

    def fetchmany(self, size: int) -> Any:
        if self._is_finished:
            return []
        rows = self._cursor.fetchmany(size)
        if not rows:
            self._is_finished = True
            if _next_result(self._cursor):
                finish(self._cursor)
        return rows


def _next_result(cursor: Any) -> bool:
    """DB-API lets a driver without several results either lack the method or refuse it."""
    if not hasattr(cursor, "nextset"):
        return False
    try:
        return bool(cursor.nextset())
    except Exception as error:
        if type(error).__name__ in ("NotSupportedError", "NotImplementedError"):
            return False
        raise
