"""Which files each step has taken from a folder, so that none is lost or read twice."""

import time
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Literal

from .ledger import Ledger

Outcome = Literal["claimed", "delivered", "failed"]

_OPEN = "job = ? AND step = ? AND settled = 0"
_TAKER = "job, step, connection, target, address, target_address"
_MARK = "name, number, checksum, size, modified, outcome, settled, taken, confirmed"


@dataclass(frozen=True)
class Taker:
    """A step, with what it reads and writes: by their names, and by digests of their addresses."""

    job: str
    step: str
    connection: str
    target: str
    address: str = ""  # empty in a mark of format 1
    target_address: str = ""


@dataclass(frozen=True)
class Mark:
    taker: Taker
    name: str
    number: int  # counts the marks of one name
    checksum: str
    size: int
    modified: float
    outcome: Outcome  # claimed: a run began with it, and has not said what became of it
    settled: bool  # it has been moved, if it is to be
    taken: float  # when, in seconds since 1970
    confirmed: bool  # a later look found the same checksum under this size and time


def marks(ledger: Ledger, taker: Taker, others: Sequence[tuple[str, str]], settled_too: bool) -> list[Mark]:
    """The step's own, those of the `others`, and those of every step that reads the same folder. The oldest first."""
    names = [(taker.job, taker.step), *others]
    whose = " OR ".join(["connection = ?", "address = ?", *["(job = ? AND step = ?)"] * len(names)])
    which = "" if settled_too else "AND settled = 0"
    sql = f"SELECT {_TAKER}, {_MARK} FROM files WHERE ({whose}) {which} ORDER BY number"
    rows = ledger.query(sql, taker.connection, taker.address, *(part for name in names for part in name))
    return [Mark(Taker(*row[:6]), *row[6:]) for row in rows]


def has_marks(ledger: Ledger, job: str, step: str, settled_too: bool) -> bool:
    sql = "SELECT 1 FROM files WHERE job = ? AND step = ? AND outcome = 'delivered' AND settled <= ? LIMIT 1"
    return bool(ledger.query(sql, job, step, settled_too))


def in_progress(ledger: Ledger, run: str) -> list[str]:
    sql = "SELECT DISTINCT name FROM files WHERE outcome = 'claimed' AND run = ? ORDER BY name"
    return [name for (name,) in ledger.query(sql, run)]


def claim(ledger: Ledger, run: str, taker: Taker, files: Sequence[tuple[str, str, int, float]]) -> None:
    """Each file is its name, checksum, size and time."""
    with ledger.transaction() as database:
        for file in files:
            database.execute(f"DELETE FROM files WHERE {_OPEN} AND name = ?", (taker.job, taker.step, file[0]))
            database.execute(
                f"INSERT INTO files (run, {_TAKER}, name, checksum, size, modified, taken, outcome, settled, number) "
                "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'claimed', 0, "
                "(SELECT coalesce(max(number), 0) + 1 FROM files WHERE name = ?))",
                (run, *astuple(taker), *file, time.time(), file[0]),
            )


def conclude(ledger: Ledger, taker: Taker, names: Sequence[str], outcome: Outcome | None) -> None:
    """Without an outcome the claim is dropped, and the files are as new to the next run."""
    change = "DELETE FROM files" if outcome is None else f"UPDATE files SET outcome = '{outcome}'"
    with ledger.transaction() as database:
        database.executemany(f"{change} WHERE {_OPEN} AND name = ?", [(taker.job, taker.step, name) for name in names])


def settle(ledger: Ledger, job: str, connection: str, name: str) -> None:
    with ledger.transaction() as database:
        database.execute(
            "UPDATE files SET settled = 1 WHERE job = ? AND connection = ? AND name = ? AND outcome <> 'claimed'",
            (job, connection, name),
        )


def confirm(ledger: Ledger, confirmed: Sequence[Mark]) -> None:
    with ledger.transaction() as database:
        sql = "UPDATE files SET confirmed = 1 WHERE name = ? AND number = ? AND checksum = ?"
        database.executemany(sql, [(mark.name, mark.number, mark.checksum) for mark in confirmed])


def replace_taker(ledger: Ledger, old: Taker, new: Taker | None) -> None:
    """Without a new one, the marks are removed."""
    where = " AND ".join(f"{name} = ?" for name in _TAKER.split(", "))
    with ledger.transaction() as database:
        if new is None:
            database.execute(f"DELETE FROM files WHERE {where}", astuple(old))
        else:
            changes = where.replace(" AND", ",")
            database.execute(f"UPDATE files SET {changes} WHERE {where}", (*astuple(new), *astuple(old)))
