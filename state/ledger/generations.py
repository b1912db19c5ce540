"""The generations that each snapshot may have. A snapshot is known by its place: its folder, as `place_of` names it."""

import json
from dataclasses import asdict, dataclass

import sqlalchemy as sa

from ...definitions.results import now
from ..database.tables import FILES, GENERATIONS, OUTBOX, RECEIPTS
from ..storage.manifest import StepIdentity
from .runs import Ledger


@dataclass(frozen=True)
class GenerationRecord:
    """The ledger's record of one snapshot: whose it is, and the generations that its manifest may have."""

    owner: StepIdentity
    oldest: int
    newest: int
    stored: str


def generation_records(ledger: Ledger) -> dict[str, GenerationRecord]:
    """Returns the ledger's record of each snapshot, by the snapshot's place."""
    records = {}
    for place, owner, oldest, newest, stored in ledger.query(sa.select(GENERATIONS)):
        with ledger.decoding():
            records[place] = GenerationRecord(StepIdentity.from_json(json.loads(owner)), oldest, newest, stored)
    return records


def record_next_generation(ledger: Ledger, place: str, owner: StepIdentity, present: int, allow_present: bool) -> int:
    """Records and returns a snapshot's next generation. With `allow_present`, its present one stays valid too."""
    with ledger.transaction() as connection:
        recorded = connection.scalar(GENERATIONS.delete().filter_by(place=place).returning(GENERATIONS.c.newest))
        newest = max(present, recorded or 0) + 1
        oldest = present if allow_present else newest
        row = {"place": place, "owner": json.dumps(asdict(owner)), "oldest": oldest, "newest": newest, "stored": now()}
        connection.execute(GENERATIONS.insert(), row)
    return newest


def require_newest_generation(ledger: Ledger, place: str) -> None:
    """Records that a snapshot has its newest generation, so that no older one is valid any more."""
    with ledger.transaction() as connection:
        connection.execute(GENERATIONS.update().filter_by(place=place).values(oldest=GENERATIONS.c.newest))


def transfer_records(ledger: Ledger, old: str, old_owner: StepIdentity, new: str, owner: StepIdentity) -> None:
    """Gives the generations, outbox, receipts and files of the step at the place `old` to the step at `new`."""
    with ledger.transaction() as connection:
        if new != old and ledger.has_rows(sa.select(GENERATIONS).filter_by(place=old)):
            connection.execute(GENERATIONS.delete().filter_by(place=new))
            connection.execute(GENERATIONS.update().filter_by(place=old).values(place=new))
        connection.execute(GENERATIONS.update().filter_by(place=new).values(owner=json.dumps(asdict(owner))))
        connection.execute(OUTBOX.update().filter_by(owner=old).values(owner=new))
        for table in (RECEIPTS, FILES):
            of_old_owner = table.update().filter_by(job=old_owner.job, step=old_owner.step)
            connection.execute(of_old_owner.values(job=owner.job, step=owner.step))


def remove_records(ledger: Ledger, place: str) -> None:
    """Removes a snapshot's generations and its outbox."""
    with ledger.transaction() as connection:
        connection.execute(GENERATIONS.delete().filter_by(place=place))
        connection.execute(OUTBOX.delete().filter_by(owner=place))
