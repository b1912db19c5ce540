"""The outbox: records that are on their way to a target, or whose reply is yet to be written back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from uuid import uuid4

import pyarrow as pa
import sqlalchemy as sa
from xxhash import xxh3_128_digest

from ...definitions.results import now
from ..database.tables import OUTBOX
from ..folders import place_of
from .runs import Ledger

_CHECKSUM_BYTES = 16
_TRANSACTION = b"syncline:transaction"


@dataclass(frozen=True)
class OutboxEntry:
    """The records of one request or batch in the outbox."""

    records: pa.Table
    request: bytes | None = None  # to be sent again as it is
    answered: bool = False  # the target has these records
    id: str = field(default_factory=lambda: uuid4().hex)
    stored: str = field(default_factory=now)
    transaction: str | None = None  # by which the target's database can tell whether it was committed


class OutboxTable:
    """One step's rows in the outbox. Their owner is the place of the step's snapshot, which a rename changes."""

    def __init__(self, ledger: Ledger, owner: str, former_owner: str) -> None:
        self._ledger = ledger
        self._owner = owner
        self._former_owner = former_owner

    @classmethod
    def of(cls, ledger: Ledger, folder: Path, former_folder: Path | None = None) -> "OutboxTable":
        """Returns the outbox of the step whose snapshot belongs in this folder."""
        return cls(ledger, place_of(folder), place_of(former_folder or folder))

    def entries(self) -> list[OutboxEntry]:
        """Returns the entries under the step's present and former place, the oldest first."""
        columns = OUTBOX.c["records", "request", "answered", "id", "stored"]
        is_own = OUTBOX.c.owner.in_([self._owner, self._former_owner])
        rows = self._ledger.query(sa.select(*columns).where(is_own).order_by(OUTBOX.c.stored))
        with self._ledger.decoding():
            return [_parse(*row) for row in rows]

    def has_entries(self) -> bool:
        """Returns whether there is any entry under the step's present place."""
        return self._ledger.has_rows(sa.select(OUTBOX).filter_by(owner=self._owner))

    def take_over(self) -> None:
        """Moves the entries from the step's former place to its present one."""
        with self._ledger.transaction() as connection:
            connection.execute(OUTBOX.update().filter_by(owner=self._former_owner).values(owner=self._owner))

    def exchange(self, old: Sequence[OutboxEntry], new: Sequence[OutboxEntry] = ()) -> None:
        """Removes the `old` entries and adds the `new` ones that have records, in one transaction."""
        rows = [self._row_of(entry) for entry in new if len(entry.records)]
        self._ledger.exchange(OUTBOX, [entry.id for entry in old], rows)

    def _row_of(self, entry: OutboxEntry) -> dict[str, Any]:
        return {
            "id": entry.id,
            "owner": self._owner,
            "stored": entry.stored,
            "records": _serialize(entry),
            "request": entry.request,
            "answered": entry.answered,
        }


def _serialize(entry: OutboxEntry) -> bytes:
    """Returns a checksum followed by the records. Without it, a damaged key or request would be sent as a new one."""
    metadata = None
    if entry.transaction:
        metadata = {_TRANSACTION: entry.transaction}
    table = entry.records.replace_schema_metadata(metadata)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    records = sink.getvalue().to_pybytes()
    return _checksum(records, entry.request, entry.answered) + records


def _parse(content: bytes, request: bytes | None, answered: int, id: str, stored: str) -> OutboxEntry:
    checksum = content[:_CHECKSUM_BYTES]
    records = content[_CHECKSUM_BYTES:]
    if checksum != _checksum(records, request, bool(answered)):
        raise ValueError(id)
    table = pa.ipc.open_stream(records).read_all()
    metadata = table.schema.metadata or {}
    transaction = metadata.get(_TRANSACTION, b"").decode() or None
    return OutboxEntry(table.replace_schema_metadata(None), request, bool(answered), id, stored, transaction)


def _checksum(records: bytes, request: bytes | None, answered: bool) -> bytes:
    return xxh3_128_digest(records + (request or b"") + bytes([answered]))
