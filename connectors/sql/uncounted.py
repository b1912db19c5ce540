"""The tables from which triggers can remove rows without the database's counters telling of it."""

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .database import TableName

EMPTIED = "a trigger would empty a whole table"


@dataclass(frozen=True)
class Reach:
    """Where a batch may have removed rows that the counters miss."""

    tables: frozenset["TableName"] = frozenset()
    is_complete: bool = True  # else rows may have gone from other tables too
    # Why the batch is to be held, whatever the numbers:
    if_emptied: str | None = None  # if one of the tables has lost all its rows
    if_elsewhere: str | None = None  # if other tables have lost any
    unseen: tuple[str, ...] = ()  # the names of tables within reach that the role may not count


class UncountedTables:
    """Finds those tables for one writer. This one is for a database whose counters miss nothing."""

    def expected(self) -> frozenset["TableName"]:
        """The tables that are known, before a batch, to be within its reach."""
        return frozenset()

    def reached(self, counted: Counter["TableName"]) -> Reach:
        """Those of a batch that has just been written. `counted` is what the counters say of it."""
        return Reach()
