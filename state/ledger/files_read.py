"""Which files each step has read from a folder, so that none is lost or read twice."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Literal

import sqlalchemy as sa

from ..database.tables import FILES
from .runs import Ledger

# claimed: a run began with the file, and has not recorded what became of it.
FileOutcome = Literal["claimed", "delivered", "failed"]


@dataclass(frozen=True)
class FileConsumer:
    """A step that reads files, with its folder and its target: by their names, and by digests of their addresses."""

    job: str
    step: str
    connection: str
    target: str
    address: str = ""  # empty in a record of format 1
    target_address: str = ""


@dataclass(frozen=True)
class FileRecord:
    """The record that one step has read one version of a file."""

    consumer: FileConsumer
    name: str
    number: int  # counts the records of one name
    checksum: str
    size: int
    modified: float
    outcome: FileOutcome
    settled: bool  # the job is finished with it, and has moved it if it is to be moved
    taken: float  # when it was claimed, in seconds since 1970
    confirmed: bool  # a later look found the same checksum under this size and time


_CONSUMER_COLUMNS = [FILES.c[field.name] for field in fields(FileConsumer)]
_FILE_COLUMNS = [FILES.c[field.name] for field in fields(FileRecord)[1:]]


def file_records(
    ledger: Ledger, consumer: FileConsumer, others: Sequence[tuple[str, str]], settled_too: bool
) -> list[FileRecord]:
    """Returns the records of this step, of the `others`, and of every step that reads its folder, the oldest first."""
    alternatives = [FILES.c.connection == consumer.connection, FILES.c.address == consumer.address]
    for job, step in [(consumer.job, consumer.step), *others]:
        alternatives.append(sa.and_(FILES.c.job == job, FILES.c.step == step))
    records = sa.select(*_CONSUMER_COLUMNS, *_FILE_COLUMNS).where(sa.or_(*alternatives)).order_by(FILES.c.number)
    if not settled_too:
        records = records.filter_by(settled=False)
    rows = ledger.query(records)
    split = len(_CONSUMER_COLUMNS)
    return [FileRecord(FileConsumer(*row[:split]), *row[split:]) for row in rows]


def has_delivered_files(ledger: Ledger, job: str, step: str, settled_too: bool) -> bool:
    """Returns whether a step is recorded to have delivered any file."""
    delivered = sa.select(FILES).filter_by(job=job, step=step, outcome="delivered")
    if not settled_too:
        delivered = delivered.filter_by(settled=False)
    return ledger.has_rows(delivered)


def in_progress(ledger: Ledger, run: str) -> list[str]:
    """Returns the names of the files that a run has claimed and not yet concluded."""
    names = sa.select(FILES.c.name).filter_by(outcome="claimed", run=run).distinct().order_by(FILES.c.name)
    return ledger.values(names)


def claim(ledger: Ledger, run: str, consumer: FileConsumer, files: Sequence[tuple[str, str, int, float]]) -> None:
    """Records that a run begins to read these files. Each is its name, checksum, size and time of change."""
    with ledger.transaction() as connection:
        for name, checksum, size, modified in files:
            connection.execute(FILES.delete().filter_by(job=consumer.job, step=consumer.step, settled=False, name=name))
            last_number = connection.scalar(sa.select(sa.func.max(FILES.c.number)).where(FILES.c.name == name))
            row = {
                "run": run,
                **asdict(consumer),
                "name": name,
                "number": (last_number or 0) + 1,
                "checksum": checksum,
                "size": size,
                "modified": modified,
                "outcome": "claimed",
                "settled": False,
                "taken": time.time(),
            }
            connection.execute(FILES.insert(), row)


def conclude(ledger: Ledger, consumer: FileConsumer, names: Sequence[str], outcome: FileOutcome | None) -> None:
    """Records what became of claimed files. Without an outcome the claim is dropped, and they are new again."""
    change = FILES.update().values(outcome=outcome)
    if outcome is None:
        change = FILES.delete()
    with ledger.transaction() as connection:
        for name in names:
            connection.execute(change.filter_by(job=consumer.job, step=consumer.step, settled=False, name=name))


def settle(ledger: Ledger, job: str, connection: str, name: str) -> None:
    """Records that a job is finished with a file, and has moved it if it is to be moved."""
    concluded = FILES.update().filter_by(job=job, connection=connection, name=name).where(FILES.c.outcome != "claimed")
    with ledger.transaction() as transaction:
        transaction.execute(concluded.values(settled=True))


def confirm(ledger: Ledger, confirmed: Sequence[FileRecord]) -> None:
    """Records that these files were found unchanged, so that their size and time identify them from now on."""
    with ledger.transaction() as connection:
        for record in confirmed:
            same = FILES.update().filter_by(name=record.name, number=record.number, checksum=record.checksum)
            connection.execute(same.values(confirmed=True))


def replace_consumer(ledger: Ledger, old: FileConsumer, new: FileConsumer | None) -> None:
    """Gives the records of `old` to `new`, or removes them if that is None."""
    with ledger.transaction() as connection:
        if new is None:
            connection.execute(FILES.delete().filter_by(**asdict(old)))
        else:
            connection.execute(FILES.update().filter_by(**asdict(old)).values(asdict(new)))


def read_along_with(ledger: Ledger, job: str, step: str, names: Iterable[str]) -> dict[str, str]:
    """Returns, by name, the latest checksum of each file that a step delivered in one run with one of these."""
    delivered = sa.select(FILES.c.name, FILES.c.checksum).filter_by(job=job, step=step, outcome="delivered")
    checksums = {}
    for name in names:
        runs = delivered.with_only_columns(FILES.c.run).filter_by(name=name).correlate(None)
        checksums.update(ledger.query(delivered.where(FILES.c.run.in_(runs)).order_by(FILES.c.number)))
    return checksums
