"""The generations that each snapshot may have. A snapshot is known by its place: its folder, as `place_of` names it."""

import json
from dataclasses import asdict, dataclass

from ...definitions.results import now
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
    sql = "SELECT place, owner, oldest, newest, stored FROM witnesses"
    records = {}
    for place, owner, oldest, newest, stored in ledger.query(sql):
        with ledger.decoding():
            records[place] = GenerationRecord(StepIdentity.from_json(json.loads(owner)), oldest, newest, stored)
    return records


def record_next_generation(ledger: Ledger, place: str, owner: StepIdentity, present: int, allow_present: bool) -> int:
    """Records and returns a snapshot's next generation. With `allow_present`, its present one stays valid too."""
    with ledger.transaction() as connection:
        newest = present + 1
        for (recorded,) in connection.execute(
            "DELETE FROM witnesses WHERE place = $place RETURNING newest", place=place
        ):
            newest = max(newest, recorded + 1)
        oldest = present if allow_present else newest
        row = {"place": place, "owner": json.dumps(asdict(owner)), "oldest": oldest, "newest": newest, "stored": now()}
        connection.insert("witnesses", [row])
    return newest


def require_newest_generation(ledger: Ledger, place: str) -> None:
    """Records that a snapshot has its newest generation, so that no older one is valid any more."""
    with ledger.transaction() as connection:
        connection.execute("UPDATE witnesses SET oldest = newest WHERE place = $place", place=place)


def transfer_records(ledger: Ledger, old: str, old_owner: StepIdentity, new: str, owner: StepIdentity) -> None:
    """Gives the generations, outbox, receipts and files of the step at the place `old` to the step at `new`."""
    with ledger.transaction() as connection:
        if new != old and connection.execute("SELECT 1 FROM witnesses WHERE place = $old", old=old):
            connection.execute("DELETE FROM witnesses WHERE place = $new", new=new)
            connection.execute("UPDATE witnesses SET place = $new WHERE place = $old", new=new, old=old)
        owner_json = json.dumps(asdict(owner))
        connection.execute("UPDATE witnesses SET owner = $owner WHERE place = $new", owner=owner_json, new=new)
        connection.execute("UPDATE outbox SET owner = $new WHERE owner = $old", new=new, old=old)
        for table in ("receipts", "files"):
            connection.execute(
                f"UPDATE {table} SET job = $job, step = $step WHERE job = $old_job AND step = $old_step",
                job=owner.job,
                step=owner.step,
                old_job=old_owner.job,
                old_step=old_owner.step,
            )


def remove_records(ledger: Ledger, place: str) -> None:
    """Removes a snapshot's generations and its outbox."""
    with ledger.transaction() as connection:
        connection.execute("DELETE FROM witnesses WHERE place = $place", place=place)
        connection.execute("DELETE FROM outbox WHERE owner = $place", place=place)
