"""Lets a step under `mode: append` leave out the records that an unfinished run has delivered.

Such records have no key, so each is known by a digest of its values in the source.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa

from ....definitions.errors import plural
from ....definitions.names import find_name
from ....definitions.results import Note
from ....delta.arrays import Mask, as_array, keep_where, numbers, pc, put, take
from ....delta.digests import DIGEST, Digests, Multiset, digests_of
from ....delta.rows import FILE, LINE, RECORD
from ....state.ledger import Ledger
from ....state.ledger.receipts import Receipt, ReceiptInput, ReceiptTable
from ...context import StepContext
from ...resolved import ResolvedStep
from ..destination.origins import digest
from ..destination.receipts import INPUT, RECEIPT, RECORD_DIGEST, receipts_for
from ..destination.unsettled import Unsettled, UnsettledReason, resolve_command, unsettled
from ..source.feed import Feed
from ..split import WHOLE, InputSplit
from .earlier_versions import EarlierVersion

_KEPT_AS = ("syncline:tried", LINE)  # these tell a kept record from a later one with the same values
# Ends the `part` of a receipt whose step has taken all of a source that is no queue, in a run that has yet to succeed.
_COMPLETE = ":complete"


def drop_complete_receipts(ledger: Ledger, step: ResolvedStep, context: StepContext) -> None:
    """Removes the receipts that `finish` has left for the end of the run."""
    receipt_table = ReceiptTable(ledger, step.job, step.name)
    part = _part_of(step, context, WHOLE) + _COMPLETE
    receipt_table.exchange([receipt for receipt in receipt_table.receipts("") if receipt.input.part == part])


class DeliveredRecords:
    """The records of one split that earlier runs have appended, as their receipts tell."""

    def __init__(
        self, step: ResolvedStep, context: StepContext, split: InputSplit, feed: Feed, receipt_table: ReceiptTable
    ) -> None:
        self._step = step
        self._context = context
        self._split = split
        self._feed = feed
        self._receipt_table = receipt_table
        self._columns = tuple(sorted(feed.used))
        self._checksums = {file.name: file.checksum() for file in split.files} or {"": ""}
        self._part = _part_of(step, context, split)
        self._earlier: list[Receipt] = []
        self._delivered: dict[tuple[str, ...], Multiset] = {}  # by the columns that the digests are made of
        self._versions: dict[str, EarlierVersion] = {}  # by file
        self.skipped = 0
        self._has_new = False  # the source has a record without a receipt

    def load(self, unwritten: Sequence[Receipt], kept: set[str]) -> None:
        """Loads the receipts, before the source is read. Those that a run would first write or confirm count too."""
        stored = {file: self._receipt_table.receipts(file) for file in self._checksums}
        for receipt in (*chain.from_iterable(stored.values()), *unwritten):
            counts = not receipt.is_finished and (not receipt.is_pending or receipt.id in kept)
            if counts and self._concerns(receipt.input):
                self._earlier.append(receipt)
        for columns in {receipt.input.columns for receipt in self._earlier}:
            digests = b"".join(receipt.digests for receipt in self._earlier if receipt.input.columns == columns)
            self._delivered[columns] = Multiset(np.frombuffer(digests, DIGEST))
        for file, receipts in stored.items():
            finished = [receipt for receipt in receipts if receipt.is_finished]
            if finished and self._step.source.options.file_rules.once:
                self._versions[file] = EarlierVersion(finished)
        # The step's fields may have changed since.
        former = {name for receipt in self._concerned() for name in receipt.input.columns}
        for name in sorted(former):
            is_there = self._feed.has_paths or find_name(name, self._feed.types)
            if is_there and not find_name(name, self._columns):
                self._feed.column(name, self._step.source.place)

    def unsent(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """The source's rows without those that have a receipt. These must not be judged again either."""
        for rows in tables:
            is_new = np.ones(len(rows), bool)
            for columns, delivered in self._delivered.items():
                digests = self._former_digests(rows, columns)
                if digests is not None:
                    is_new &= ~delivered.take(digests, is_new)
            for version in self._versions.values():
                version.see(rows, self._former_digests)
            self.skipped += int((~is_new).sum())
            if is_new.any():
                self._has_new = True
                yield keep_where(rows, is_new)

    def with_digests(self, read: pa.Table) -> pa.Table:
        return put(read, RECORD_DIGEST, self._digests(read, self._columns))

    def labelled(self, rows: pa.Table, read: pa.Table) -> pa.Table:
        """Gives rows what their receipts need. They were made from `read`, which has its digests."""
        positions = np.searchsorted(numbers(read[RECORD]), numbers(rows[RECORD]))
        files = as_array(rows[FILE]).fill_null(-1).dictionary_encode()
        inputs = pa.array([self._input(file).to_json() for file in files.dictionary.to_pylist()], pa.string())
        rows = put(rows, RECORD_DIGEST, take(read[RECORD_DIGEST], positions))
        return put(rows, INPUT, pa.DictionaryArray.from_arrays(files.indices, inputs))

    def check(self) -> list[Note]:
        """The notes once the source is read. Raises Unsettled where it is unclear which records were delivered."""
        repeated = [file for file, version in self._versions.items() if version.is_repeated]
        if repeated:
            what = f"{repeated[0]} has changed since it was appended, and still has every record that it had then."
            raise self._stop(what, "To send only its other records")
        missing = sum(delivered.left for delivered in self._delivered.values())
        notes = []
        if self.skipped:
            notes.append(self._left_out_note())
        if not missing or self._split.reposts or self._is_other_content:
            return notes
        what = f"An unfinished run had taken {plural(missing, 'record')} that the source no longer has as they were."
        if not self._split.files and self._step.definition.write_back:
            return notes  # that is what takes them out of the source
        if not self._reads_files and (self.skipped or self._was_complete):
            if self._has_new or not self._was_complete:
                notes.append(Note("warning", f"{what} Any that have changed are added again."))
            return notes
        files = ", ".join(sorted({receipt.input.shown for receipt in self._earlier} - {""}))
        purpose = f"To leave out the {self.skipped:,} that it still has and send the others"
        if files:
            what = f"{files}: {what}"
        raise self._stop(what, purpose)

    def begin(self) -> None:
        """Drops the receipts of a file that now has other content. Call it before anything is sent."""
        if self._is_other_content:
            self._receipt_table.exchange(self._earlier)

    def keeping(self, rows: pa.Table) -> pa.Table:
        """Gives receipts to records that are to be kept for a repost, so that their file does not bring them again."""
        ids = np.full(len(rows), None, object)
        if not self._split.reposts:
            receipts = []
            labelled = self.labelled(rows.select([FILE, RECORD]), rows)
            for file in pc.unique(rows[FILE]).to_pylist():
                is_of_file: Mask = numbers(rows[FILE]) == file
                (receipt,) = receipts_for(keep_where(labelled, is_of_file))
                receipts.append(replace(receipt, is_kept=True, is_pending=True))
                ids[is_of_file] = receipt.id
            self._receipt_table.exchange([], receipts)
        return put(rows.drop_columns([RECORD_DIGEST]), RECEIPT, pa.array(ids, pa.string()))

    def finish(self) -> None:
        """Marks the receipts as complete after the step's success. They stay until the whole run has succeeded.

        Those of reposts go at once. A file of a queue keeps its own until every step is done with it.
        """
        if self._split.files:
            return
        seen = np.concatenate([np.zeros(0, DIGEST), *(delivered.taken for delivered in self._delivered.values())])
        spent = [
            receipt
            for receipt in self._receipt_table.receipts("")
            if self._concerns(receipt.input) and not receipt.is_kept
        ]
        complete = []
        if not self._split.reposts:
            complete = self._complete_receipts(spent)
        for receipt in self._earlier:
            if receipt.is_kept and not np.isin(np.frombuffer(receipt.digests, DIGEST), seen).any():
                spent.append(receipt)
        self._receipt_table.exchange(spent, complete)

    def replace(self, receipts: Sequence[Receipt]) -> None:
        """For `resolve`: stores these receipts in place of the split's."""
        self._receipt_table.exchange(self._concerned(), receipts)

    def matched(self) -> list[Receipt]:
        """For `resolve`: receipts for just those records that the source was found to have."""
        repeated = [
            receipt for version in self._versions.values() if version.is_repeated for receipt in version.found()
        ]
        return repeated + [
            Receipt(replace(self._input(-1), columns=columns), delivered.taken.astype(DIGEST).tobytes())
            for columns, delivered in self._delivered.items()
            if len(delivered.taken)
        ]

    def _left_out_note(self) -> Note:
        records = plural(self.skipped, "record")
        if not any(receipt.input.part.endswith(_COMPLETE) for receipt in self._earlier):
            return Note("info", f"Left out {records} that an earlier run had taken.")
        # The step itself had succeeded, so the source may well have been filled anew since.
        return Note(
            "warning",
            f"Left out {records} that this step had appended in a run which failed later. "
            "Until a run of the job succeeds, a new record with the same values is left out too.",
        )

    def _complete_receipts(self, stored: Sequence[Receipt]) -> list[Receipt]:
        """Receipts for what this run has sent or left out. A record that has left the source loses its own."""
        earlier_ids = {receipt.id for receipt in self._earlier}
        digests: dict[ReceiptInput, list[bytes]] = {}
        for receipt in stored:
            if receipt.id not in earlier_ids:
                digests.setdefault(receipt.input, []).append(receipt.digests)

        kept = b"".join(receipt.digests for receipt in self._earlier if receipt.is_kept)
        for columns, delivered in self._delivered.items():
            left_out = delivered.taken.astype(DIGEST)
            if kept:  # these keep the receipts that they have
                is_kept = Multiset(np.frombuffer(kept, DIGEST)).take(left_out, np.ones(len(left_out), bool))
                left_out = left_out[~is_kept]
            if len(left_out):
                digests.setdefault(replace(self._input(-1), columns=columns), []).append(left_out.tobytes())

        part = self._part + _COMPLETE
        return [Receipt(replace(input, part=part), b"".join(chunks)) for input, chunks in digests.items()]

    @property
    def _was_complete(self) -> bool:
        """Whether the step had succeeded in the earlier run, which failed only after it."""
        parts = {receipt.input.part for receipt in self._earlier if not receipt.is_kept}
        return parts == {self._part + _COMPLETE}

    @property
    def _reads_files(self) -> bool:
        return self._step.source.options.file_rules.reads_files

    @property
    def _is_other_content(self) -> bool:
        """Whether a new file has come under the old name, or the delivered lines were taken out of it."""
        if self.skipped or self._split.reposts or not self._reads_files:
            return False
        return not any(
            receipt.input.file and self._checksums[receipt.input.file] == receipt.input.checksum
            for receipt in self._earlier
        )

    def _concerned(self) -> list[Receipt]:
        return [*self._earlier, *(receipt for version in self._versions.values() for receipt in version.receipts)]

    def _former_digests(self, rows: pa.Table, columns: Sequence[str]) -> Digests | None:
        """The rows' digests over an earlier run's columns. None where the source no longer has them all."""
        if all(find_name(name, rows.schema.names) for name in columns):
            return self._digests(rows, columns)
        return None

    def _concerns(self, input: ReceiptInput) -> bool:
        if input.file not in self._checksums:
            return False
        return input.part in (self._part, self._part + _COMPLETE) or (
            bool(input.file) and "" in (input.part, self._part)
        )

    def _digests(self, rows: pa.Table, columns: Sequence[str]) -> Digests:
        names = [find_name(name, rows.schema.names) or name for name in columns]
        if self._split.reposts:
            names += _KEPT_AS
        return digests_of(rows, names)

    def _input(self, number: int) -> ReceiptInput:
        shown = self._feed.files[number] if number >= 0 else ""
        file = shown
        if file not in self._checksums:  # a member of an archive, or a row that a query made
            archives = [name for name in self._checksums if shown.startswith(f"{name}/")]
            file = archives[0] if archives else next(iter(self._checksums))
        return ReceiptInput(file, self._checksums[file], self._part, self._columns, shown)

    def _stop(self, what: str, purpose: str) -> Unsettled:
        step = self._step
        adopt = resolve_command(step, self._context, "--adopt", f"{step.job}.{step.name}")
        return unsettled(UnsettledReason.INPUT, step, self._context, what, f"{purpose}, run {adopt}.")


def _part_of(step: ResolvedStep, context: StepContext, split: InputSplit) -> str:
    """Tells apart the inputs that one file name, or no file, can stand for."""
    if split.reposts:
        return "reposts"
    if not split.files:  # with other parameters, or in another call, the same values are other records
        values = context.values
        part = digest({name: values.bound[name] for name in values.supplied if _is_fixed(context, name)})
        if context.call > 1:
            return f"{part}:{context.call}"
        return part
    if step.source.in_fileset and split.partial and split.matches:
        return split.matches[0].files[0].name
    return ""


def _is_fixed(context: StepContext, parameter: str) -> bool:
    return context.job.definition.parameters[parameter].type != "relative_date"
