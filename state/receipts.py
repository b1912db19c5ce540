"""Receipts: the records that a step under `mode: append` has delivered, of an input that it may read again."""

import json
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field
from uuid import uuid4

from xxhash import xxh3_128_digest

from .ledger import Ledger

_CHECKSUM_BYTES = 16


@dataclass(frozen=True)
class Input:
    """What some records were read from."""

    file: str  # as it lies in its queue; empty where the source is no queue
    checksum: str  # that file's
    part: str  # tells apart the reads of one file, or of a source that is no queue
    columns: tuple[str, ...]  # those that the records' digests are made of
    shown: str  # the file that their lines are counted in, if any

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Input":
        data = json.loads(text)
        return cls(**data | {"columns": tuple(data["columns"])})


@dataclass(frozen=True)
class Receipt:
    input: Input
    digests: bytes  # eight for each record
    is_kept: bool = False  # for a repost; or, where the source is no queue, for as long as that still has them
    is_pending: bool = False  # it counts only if the snapshot has come to keep them
    is_finished: bool = False  # all of the file was taken, and it stays in its folder
    id: str = field(default_factory=lambda: uuid4().hex)


class ReceiptBook:
    """One step's receipts."""

    def __init__(self, ledger: Ledger, job: str, step: str) -> None:
        self._ledger = ledger
        self._name = (job, step)

    def receipts(self, file: str) -> list[Receipt]:
        sql = "SELECT input, digests, kept, pending, finished, id FROM receipts WHERE job = ? AND step = ? AND file = ?"
        with self._ledger.decoding():
            return [_parsed(*row) for row in self._ledger.query(sql, *self._name, file)]

    def has_unfinished(self) -> bool:
        sql = "SELECT 1 FROM receipts WHERE job = ? AND step = ? AND finished = 0 LIMIT 1"
        return bool(self._ledger.query(sql, *self._name))

    def pending_ids(self) -> set[str]:
        sql = "SELECT id FROM receipts WHERE job = ? AND step = ? AND pending = 1"
        return {id for (id,) in self._ledger.query(sql, *self._name)}

    def exchange(self, old: Sequence[Receipt], new: Sequence[Receipt] = ()) -> None:
        """Durably, and both or neither."""
        rows = []
        for receipt in new:
            input = receipt.input.to_json()
            stored = _checksum(input, receipt.digests) + receipt.digests
            flags = (receipt.is_kept, receipt.is_pending, receipt.is_finished)
            rows.append((receipt.id, *self._name, receipt.input.file, input, stored, *flags))
        if old or rows:
            with self._ledger.transaction() as database:
                database.executemany("DELETE FROM receipts WHERE id = ?", [(receipt.id,) for receipt in old])
                database.executemany("INSERT INTO receipts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def settle_pending(self, confirmed: Collection[str]) -> None:
        """Drops those that are not `confirmed`."""
        with self._ledger.transaction() as database:
            database.executemany("UPDATE receipts SET pending = 0 WHERE id = ?", [(id,) for id in confirmed])
            database.execute("DELETE FROM receipts WHERE job = ? AND step = ? AND pending = 1", self._name)

    def clear(self) -> None:
        with self._ledger.transaction() as database:
            database.execute("DELETE FROM receipts WHERE job = ? AND step = ?", self._name)


def finish_receipts(ledger: Ledger, job: str, connection: str, file: str, stays: bool) -> None:
    """Removes those of the steps that have just delivered all of a file. If that `stays`, so do its newest ones."""
    which = """job = ? AND file = ? AND step IN (
        SELECT step FROM files
        WHERE job = ? AND name = ? AND connection = ? AND outcome = 'delivered' AND settled = 0)"""
    parameters = (job, file, job, file, connection)
    if ledger.query(f"SELECT 1 FROM receipts WHERE {which} LIMIT 1", *parameters):
        with ledger.transaction() as database:
            database.execute(f"DELETE FROM receipts WHERE {which} AND finished >= ?", (*parameters, stays))
            database.execute(f"UPDATE receipts SET finished = 1 WHERE {which}", parameters)


def _parsed(input: str, stored: bytes, kept: int, pending: int, finished: int, id: str) -> Receipt:
    digests = stored[_CHECKSUM_BYTES:]
    if stored[:_CHECKSUM_BYTES] != _checksum(input, digests):
        raise ValueError(id)
    return Receipt(Input.from_json(input), digests, bool(kept), bool(pending), bool(finished), id)


def _checksum(input: str, digests: bytes) -> bytes:
    return xxh3_128_digest(input.encode() + digests)
