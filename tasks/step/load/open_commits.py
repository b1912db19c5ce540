"""Keeps a statement or a file of changes from getting rows twice, when a run ends between commit and checkpoint.

Such a target cannot be read back. So a note is stored just before the commit, and removed after the checkpoint. A run
that finds the note learns whether the commit took place, and takes the rows that it had from the change log.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from ....connectors.protocols import TraceableTarget
from ....definitions.errors import SynclineError, plural
from ....definitions.results import Note, short_id
from ....delta.arrays import as_array, keep_where, numbers, put
from ....delta.changes.baseline import stored_positions
from ....delta.index import Index
from ....delta.nesting import as_fields
from ....delta.rows import BEFORE, STATUS, STORED_AT, Status
from ....delta.shape import Shape
from ....state.folders import place_of
from ....state.ledger.changes import ChangeKind, ChangeSet, changes_of_run
from ....state.ledger.outbox import OutboxEntry, OutboxTable
from ...context import StepContext
from ...resolved import ResolvedStep
from ..destination.outbox import Outbox
from ..destination.unsettled import Unsettled, UnsettledReason, resolve_command

_SUFFIX = "/commit"  # keeps the note apart from the step's records in the outbox


class OpenCommit:
    """The note on one step's commit that is not checkpointed yet. `answered` says that the commit took place."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        state = outbox.state
        places = [place_of(folder) + _SUFFIX for folder in (state.folder, state.snapshot.folder)]
        self._table = OutboxTable(outbox.ledger, *places)
        self._note: OutboxEntry | None = None

    @classmethod
    def of(cls, outbox: Outbox) -> "OpenCommit | None":
        """None for a step that has other means to know what its target has got."""
        traits = outbox.target.traits
        if traits.readable or traits.idempotent or outbox.sends_once or not outbox.key:
            return None
        return cls(outbox)

    # In the run that commits

    def prepare(self, run: str, step: str, transaction: str | None) -> None:
        """Call it once the change log is stored, and before its keys are in doubt. The commit counts as not made."""
        facts = pa.table({"run": [run], "step": [step], "has_failed": [True]})
        self._store(OutboxEntry(facts, transaction=transaction))

    def begin(self) -> None:
        """From now on the commit may take place."""
        self._set_failed(False)

    def confirm(self) -> None:
        if self._note:
            self._store(replace(self._note, answered=True))

    def fail(self) -> None:
        """The commit has failed plainly, so it counts as not made unless the target shows otherwise."""
        self._set_failed(True)

    def end(self) -> None:
        if self._note:
            self._table.exchange([self._note])
            self._note = None

    # In a later run

    def find(self) -> bool:
        """Returns whether an earlier run has left a note."""
        self._note = next(iter(self._table.entries()), None)
        return self._note is not None

    def was_made(self) -> bool | None:
        """Whether the commit that `find` has found took place. None: only a person can tell."""
        assert self._note
        target = self._outbox.target
        was_made = None
        if self._note.answered:
            was_made = True
        elif self._note.transaction and isinstance(target, TraceableTarget):
            was_made = target.committed(self._note.transaction)
        if was_made is None and self._fact("has_failed"):
            return False
        if was_made and self._changes() is None:
            return None
        return was_made

    def ask_target(self, step: ResolvedStep, context: StepContext, writing: bool) -> list[Note]:
        """Settles whether an earlier run's commit took place, or raises Unsettled. `checkpoint` must follow."""
        if not self.find():
            return []
        was_made = self.was_made()
        if was_made is None:
            raise self._unsettled(step, context)
        if not was_made:
            if writing:
                self.fail()
            return []
        if writing:
            self.settle(was_made)
        rows = plural(self._count(), "row")
        return [Note("info", f"An interrupted run had delivered {rows}, which a run does not send again.")]

    def settle(self, was_made: bool) -> None:
        """Records what became of the commit that `find` has found."""
        if not was_made:
            if self._outbox.target.traits.commits_in_parts:
                self.end()  # some rows may have arrived, so all stay in doubt, and are sent again
            else:
                self.fail()
            return
        changes = self._changes()
        if changes is None:
            raise SynclineError("`retention` has removed the record of those rows, so they can only be sent again.")
        self.confirm()
        self._answer_outbox(changes)

    def checkpoint(self, shape: Shape) -> None:
        """Stores the rows of a commit that took place in the snapshot, or else what they were to replace."""
        if self._note is None:
            return
        changes = self._changes()
        for kind, rows in changes.rows(self._outbox.ledger) if changes else ():
            if not self._note.answered:
                self._take_back(kind, rows, shape)
            elif kind == "removed":
                self._put_gone(rows)
            elif kind == "deactivated":
                self._put_deactivated(rows, shape)
            else:
                self._put_logged(_with_status(rows, Status.DELIVERED), shape)
        self.end()

    def _take_back(self, kind: ChangeKind, rows: pa.Table, shape: Shape) -> None:
        """Ends the doubt about rows that did not arrive. A delete's stays, and has kept the row's values."""
        if kind == "added":
            self._put_gone(rows)
        elif kind == "changed":
            self._put_logged(pa.Table.from_struct_array(as_array(rows[BEFORE])), shape)

    def _put_logged(self, rows: pa.Table, shape: Shape) -> None:
        logged = replace(self._outbox.shape_of(rows), children=shape.children)
        try:
            fields = as_fields(rows, logged)
        except KeyError:  # the step has got other children since, so each row has changed
            return
        self._put(put(fields, STATUS, rows[STATUS]), logged)

    def _put_gone(self, rows: pa.Table) -> None:
        keys = rows.select(self._outbox.key)
        self._put(_with_status(keys, Status.GONE), self._outbox.shape_of(keys))

    def _put_deactivated(self, logged: pa.Table, shape: Shape) -> None:
        """The log has only the key and the values of `set`. The others are in the snapshot."""
        marks = [name for name in shape.value_names if name in logged.schema.names]
        index = Index(shape.keys(logged))
        for stored in self._outbox.state.as_stored().rows(shape):
            found = index.find(shape.keys(stored))
            is_logged = (found >= 0) & (numbers(stored[STATUS]) == Status.IN_DOUBT)
            if not is_logged.any():
                continue
            rows = keep_where(stored, is_logged)
            for name in marks:
                rows = put(rows, name, logged[name].take(found[is_logged]))
            self._put(_with_status(rows, Status.ABSENT), shape)

    def _put(self, rows: pa.Table, shape: Shape) -> None:
        """Stores those of the rows whose keys are still in doubt. A later run has settled the others."""
        state = self._outbox.state
        snapshot = state.as_stored()
        keys = self._outbox.shape_of(rows.select(shape.key))
        parts = snapshot.rows(keys, keys_suffice=True)
        doubted = (keep_where(part, numbers(part[STATUS]) == Status.IN_DOUBT) for part in parts)
        positions = stored_positions(doubted, rows, keys)
        edit = snapshot.edit(shape)
        edit.put(keep_where(put(rows, STORED_AT, positions), positions >= 0))
        state.follow(edit.commit_rows())

    def _set_failed(self, has_failed: bool) -> None:
        if self._note:
            self._store(replace(self._note, records=put(self._note.records, "has_failed", np.array([has_failed]))))

    def _store(self, note: OutboxEntry) -> None:
        self._table.exchange([self._note] if self._note else [], [note])
        self._note = note

    def _fact(self, name: str) -> str | bool:
        assert self._note
        return self._note.records[name][0].as_py()

    def _changes(self) -> ChangeSet | None:
        """The commit's rows: the last that its step has logged in that run."""
        logged = changes_of_run(self._outbox.ledger, str(self._fact("run")))
        return next((changes for changes in reversed(logged) if changes.header.step == self._fact("step")), None)

    def _count(self) -> int:
        changes = self._changes()
        if changes is None:
            return 0
        return sum(part.rows for parts in changes.parts.values() for part in parts)

    def _answer_outbox(self, changes: ChangeSet) -> None:
        """Has `write_back` done for the rows that the target took, since they will not be sent again."""
        outbox = self._outbox
        entries = [entry for entry in outbox.entries() if not entry.answered]
        if not entries:
            return
        taken = pa.concat_tables(rows.select(outbox.key) for _, rows in changes.rows(outbox.ledger))
        shape = outbox.shape_of(taken)
        index = Index(shape.keys(taken))
        for entry in entries:
            arrived = keep_where(entry.records, index.find(shape.keys(entry.records)) >= 0)
            outbox.answer(replace(entry, records=arrived), {})

    def _unsettled(self, step: ResolvedStep, context: StepContext) -> Unsettled:
        run = short_id(str(self._fact("run")))
        sent = resolve_command(step, context, "--all", "--sent")
        resend = resolve_command(step, context, "--all", "--resend")
        return Unsettled(
            UnsettledReason.DOUBT,
            f"Run {run} ended just as it committed {plural(self._count(), 'row')} to {self._outbox.target.name}, and "
            f"nothing shows whether they arrived. Look there. Run {sent} if they all did, "
            f"or {resend} to send them all again.",
        )


def _with_status(rows: pa.Table, status: Status) -> pa.Table:
    return put(rows, STATUS, np.full(len(rows), status, np.int8))
