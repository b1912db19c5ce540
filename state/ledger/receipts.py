"""Receipts: the records that a step under `mode: append` has delivered, of an input that it may read again."""

import json
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any
from uuid import uuid4

import sqlalchemy as sa
from xxhash import xxh3_128_digest

from ..database.tables import FILES, RECEIPTS
from .runs import Ledger

_CHECKSUM_BYTES = 16


@dataclass(frozen=True)
class ReceiptInput:
    """What a receipt's records were read from."""

    file: str  # its name in its queue; empty where the source is no queue
    checksum: str  # that file's
    part: str  # tells apart the reads of one file, or of a source that is no queue
    columns: tuple[str, ...]  # those that the records' digests are made of
    shown: str  # the file that their lines are counted in, if any

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "ReceiptInput":
        data = json.loads(text)
        data["columns"] = tuple(data["columns"])
        return cls(**data)


@dataclass(frozen=True)
class Receipt:
    """The digests of some delivered records of one input."""

    input: ReceiptInput
    digests: bytes  # eight bytes for each record
    is_kept: bool = False  # for a repost; or, where the source is no queue, for as long as that still has them
    is_pending: bool = False  # it counts only once the snapshot keeps its records
    is_finished: bool = False  # all of the file was delivered, and it stays in its folder
    id: str = field(default_factory=lambda: uuid4().hex)


class ReceiptTable:
    """One step's receipts in the ledger."""

    def __init__(self, ledger: Ledger, job: str, step: str) -> None:
        self._ledger = ledger
        self._step = {"job": job, "step": step}

    def receipts(self, file: str) -> list[Receipt]:
        """Returns the receipts for every version of a file."""
        columns = RECEIPTS.c["input", "digests", "kept", "pending", "finished", "id"]
        rows = self._ledger.query(sa.select(*columns).filter_by(file=file, **self._step))
        with self._ledger.decoding():
            return [_parse(*row) for row in rows]

    def has_unfinished(self) -> bool:
        return self._ledger.has_rows(sa.select(RECEIPTS).filter_by(finished=False, **self._step))

    def pending_ids(self) -> set[str]:
        return set(self._ledger.values(sa.select(RECEIPTS.c.id).filter_by(pending=True, **self._step)))

    def exchange(self, old: Sequence[Receipt], new: Sequence[Receipt] = ()) -> None:
        """Removes the `old` receipts and adds the `new` ones, in one transaction."""
        rows = [self._row_of(receipt) for receipt in new]
        self._ledger.exchange(RECEIPTS, [receipt.id for receipt in old], rows)

    def resolve_pending(self, confirmed: Collection[str]) -> None:
        """Makes the pending receipts with these ids count, and removes all other pending ones."""
        with self._ledger.transaction() as connection:
            for id in confirmed:
                connection.execute(RECEIPTS.update().filter_by(id=id).values(pending=False))
            connection.execute(RECEIPTS.delete().filter_by(pending=True, **self._step))

    def clear(self) -> None:
        with self._ledger.transaction() as connection:
            connection.execute(RECEIPTS.delete().filter_by(**self._step))

    def _row_of(self, receipt: Receipt) -> dict[str, Any]:
        input_json = receipt.input.to_json()
        return {
            "id": receipt.id,
            **self._step,
            "file": receipt.input.file,
            "input": input_json,
            "digests": _checksum(input_json, receipt.digests) + receipt.digests,
            "kept": receipt.is_kept,
            "pending": receipt.is_pending,
            "finished": receipt.is_finished,
        }


def finish_receipts(ledger: Ledger, job: str, connection: str, file: str, stays: bool) -> None:
    """Removes a file's receipts from the steps that have just delivered all of it.

    If the file `stays` in its folder, the receipts of this delivery are kept, as finished.
    """
    steps = sa.select(FILES.c.step).filter_by(
        job=job, name=file, connection=connection, outcome="delivered", settled=False
    )
    is_delivered = sa.and_(RECEIPTS.c.job == job, RECEIPTS.c.file == file, RECEIPTS.c.step.in_(steps))
    if not ledger.has_rows(sa.select(RECEIPTS).where(is_delivered)):
        return
    with ledger.transaction() as transaction:
        if stays:
            transaction.execute(RECEIPTS.delete().where(is_delivered).filter_by(finished=True))
            transaction.execute(RECEIPTS.update().where(is_delivered).values(finished=True))
        else:
            transaction.execute(RECEIPTS.delete().where(is_delivered))


def _parse(input_json: str, content: bytes, kept: int, pending: int, finished: int, id: str) -> Receipt:
    checksum = content[:_CHECKSUM_BYTES]
    digests = content[_CHECKSUM_BYTES:]
    if checksum != _checksum(input_json, digests):
        raise ValueError(id)
    return Receipt(ReceiptInput.from_json(input_json), digests, bool(kept), bool(pending), bool(finished), id)


def _checksum(input_json: str, digests: bytes) -> bytes:
    return xxh3_128_digest(input_json.encode() + digests)
