"""Finds what a step under `mode: once` or `append` has sent, or the reason why that cannot be told."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from ....definitions.errors import plural
from ....definitions.results import Note
from ....definitions.write_modes import WRITE_MODES
from ....state.ledger import Ledger
from ....state.ledger.files_read import has_delivered_files
from ....state.ledger.outbox import OutboxTable
from ....state.ledger.receipts import ReceiptTable
from ....state.snapshots.delivery_memory import (
    DeliveryMemory,
    advance_generation,
    all_memories,
    finish_moves,
    memory_in,
    transfer_memory,
)
from ....state.snapshots.snapshot import Snapshot
from ....state.snapshots.step_state import StepState, find_snapshot, verified
from ....state.storage.manifest import Damaged, StepIdentity
from ...context import StepContext
from ...resolved import ResolvedStep
from .other_writers import OtherWriters
from .unsettled import Unsettled, UnsettledReason, resolve_command, unsettled


@dataclass
class FoundMemory:
    """The outcome of the search. The memory stays under its former name until `take_over`."""

    state: StepState
    own: DeliveryMemory | None = None  # the step's own, perhaps under its former name
    problem: Unsettled | None = None
    duplicates: list[Snapshot] = field(default_factory=list)  # of other steps with the same source, key and target

    def vouch_for(self, owner: StepIdentity, is_unproven: bool = False) -> None:
        """Lets the next manifest say that the memory is one of this owner's source."""
        snapshot = self.state.snapshot
        manifest = replace(snapshot.manifest, owner=owner, is_unproven=is_unproven)
        self.state.snapshot = Snapshot(snapshot.folder, manifest)

    def take_over(self, ledger: Ledger) -> None:
        """Puts the memory under the step's present name."""
        state = self.state
        owner = state.snapshot.manifest.owner
        memory = self.own
        if memory and memory.folder != state.folder:
            renamed = replace(memory.owner, job=owner.job, step=owner.step)
            transfer_memory(ledger, memory, state.folder, renamed)
            state.take_over(renamed)
        # The marks of files follow a renamed step by the origin that the ledger has for it. And a lost snapshot is
        # replaced at once, since only that can show a later loss of the ledger.
        is_known = memory and memory.generation_record and memory.owner == owner
        is_sound = memory and memory.manifest and not (state.damage or memory.is_snapshot_behind)
        if not owner.key and not (is_known and is_sound):
            state.snapshot = advance_generation(ledger, state.take_over())


class MemorySearch:
    """Looks for one step's memory: under its own name, and then under any that it may have had."""

    def __init__(
        self, step: ResolvedStep, context: StepContext, root: Path, owner: StepIdentity, other_writers: OtherWriters
    ) -> None:
        """`root` is the folder of the step's target."""
        self._step = step
        self._context = context
        self._root = root
        self._owner = owner
        self._other_writers = other_writers
        self._name = (owner.job, owner.step)
        self._ledger = Ledger(context.project)

    def find(self, writing: bool) -> FoundMemory:
        if writing:
            finish_moves(self._ledger, self._root)
        found = self._search()
        snapshot = found.state.snapshot
        # A new origin counts only once the source has been seen.
        if found.own and found.own.owner.origin and snapshot.size:
            then = found.own.owner
            owner = replace(self._owner, origin=then.origin, key_origin=then.key_origin)
            found.vouch_for(owner, snapshot.manifest.is_unproven)
        return found

    def _search(self) -> FoundMemory:
        state = find_snapshot(self._root, self._owner, is_gone=lambda owner: False)
        own = memory_in(self._ledger, state.folder)
        if own or state.damage:
            return FoundMemory(state, own, self._flaw(state, own))
        others = [other for other in all_memories(self._ledger, self._root.parent) if self._may_remember(other.owner)]
        for memory in others:
            if self._has_my_name(memory) and self._matters(memory):
                return FoundMemory(state, problem=self._changed(memory))
        gone = [
            other for other in others if not self._has_my_name(other) and not self._other_writers.exists(other.owner)
        ]
        former = self._former_self(gone)
        if former:
            return self._adopt(state, former)
        for memory in gone:
            if self._may_be_mine(memory) and self._matters(memory):
                return FoundMemory(state, problem=self._orphaned(memory))
        duplicates = [
            other for other in others if self._is_alike(other) and not self._has_my_name(other) and other not in gone
        ]
        return self._new_memory(state, duplicates)

    def _adopt(self, state: StepState, memory: DeliveryMemory) -> FoundMemory:
        try:
            snapshot = verified(memory.folder)
        except Damaged as damage:
            what = f"The state of {_named(memory)}, which may be this step, is damaged ({damage})."
            best = f"Restore {memory.folder} from a backup."
            return FoundMemory(
                state, problem=unsettled(UnsettledReason.ELSEWHERE, self._step, self._context, what, best)
            )
        adopted = replace(
            state,
            snapshot=Snapshot(memory.folder, replace(snapshot.manifest, owner=self._owner)),
            is_new=False,
            others=[other for other in state.others if other.folder != memory.folder],
            outdated=[],
            notes=[Note("info", f"Takes over the state of {_named(memory)}, which had the same source.")],
        )
        return FoundMemory(adopted, memory, self._flaw(adopted, memory))

    def _may_remember(self, owner: StepIdentity) -> bool:
        if owner.mode is None:  # format 1 did not store it
            return bool(owner.key) == bool(self._owner.key)
        return owner.mode in WRITE_MODES and WRITE_MODES[owner.mode].sends_once

    def _has_my_name(self, memory: DeliveryMemory) -> bool:
        return (memory.owner.job, memory.owner.step) == self._name

    def _has_my_origin(self, memory: DeliveryMemory) -> bool:
        if memory.owner.origin is None:
            return memory.owner.source == self._owner.source
        return memory.owner.origin == self._owner.origin

    def _is_alike(self, memory: DeliveryMemory) -> bool:
        is_here = memory.folder.parent == self._root
        return is_here and memory.owner.key == self._owner.key and self._has_my_origin(memory)

    def _former_self(self, gone: list[DeliveryMemory]) -> DeliveryMemory | None:
        """The memory that this step had before a rename. Of several, its filter decides, and then its name."""
        alike = [other for other in gone if self._is_alike(other)]
        alike = [other for other in alike if other.owner.source == self._owner.source] or alike
        alike = [other for other in alike if other.owner.step == self._owner.step] or alike
        if len(alike) != 1:
            return None
        return alike[0]

    def _may_be_mine(self, memory: DeliveryMemory) -> bool:
        """Whether the memory may be this step's, had more than its name been changed."""
        if self._has_my_origin(memory):
            return True
        if memory.folder.parent == self._root:
            return memory.owner.key == self._owner.key or memory.owner.job == self._owner.job
        return memory.owner.key == self._owner.key and memory.owner.job == self._owner.job

    def _matters(self, memory: DeliveryMemory) -> bool:
        return matters(self._ledger, memory, self._step)

    def _flaw(self, state: StepState, memory: DeliveryMemory | None) -> Unsettled | None:
        """What is wrong with the step's own memory, if anything is."""
        # Without a readable manifest, the sign is that the ledger knows nothing of a step that has a snapshot.
        is_unknown = memory is None and not self._owner.key and not has_delivered_files(self._ledger, *self._name, True)
        if is_unknown or (memory and memory.is_ledger_behind):
            what = "The ledger is lost, or older than this step's snapshot, so it may lack records that were sent."
            best = "Restore the ledger and the snapshots from one backup."
            return unsettled(
                UnsettledReason.LEDGER, self._step, self._context, what, best, "what is no longer on record"
            )
        if state.damage:
            flaw = f"damaged ({state.damage})"
        elif memory and memory.is_snapshot_behind:
            flaw = "missing" if state.is_new else "older than the ledger"
        else:
            return None
        best = f"Restore {state.snapshot.folder} as the last run left it."
        if self._owner.key:
            what = f"The record of what this step has sent is {flaw}."
            return unsettled(
                UnsettledReason.SNAPSHOT, self._step, self._context, what, best, "what is no longer on record"
            )
        # What was appended is in the ledger. The snapshot has only the kept records.
        kept = sum(part.rows for part in state.snapshot.manifest.kept)
        if kept:
            sent = resolve_command(self._step, self._context, "--all", "--sent")
            resend = resolve_command(self._step, self._context, "--all", "--resend")
            return Unsettled(
                UnsettledReason.SNAPSHOT,
                f"The step's snapshot is {flaw}, and keeps {plural(kept, 'record')} that may have been delivered "
                f"since. {best} Or run {sent} to drop them, or {resend} to try them again.",
            )
        if self._step.keeps_records and not state.damage:
            state.notes.append(Note("warning", f"The step's snapshot is {flaw}. Any records that it kept are lost."))
        return None

    def _changed(self, memory: DeliveryMemory) -> Unsettled:
        """The error for a memory that has this step's name, but another key or target."""
        if memory.owner.key != self._owner.key:
            former = f"`key: [{', '.join(memory.owner.key)}]`" if memory.owner.key else "`mode: append`"
            what = "The key has changed, so the records that were sent would not be known again."
            return unsettled(UnsettledReason.ELSEWHERE, self._step, self._context, what, f"Put {former} back.")
        what = "The step has so far sent to another address, path, table or statement."
        adopt = resolve_command(self._step, self._context, "--adopt", memory.name)
        best = f"If this target has what that one was sent, run {adopt}."
        return unsettled(UnsettledReason.ELSEWHERE, self._step, self._context, what, best)

    def _orphaned(self, memory: DeliveryMemory) -> Unsettled:
        where = "another address, path, table or statement"
        if memory.folder.parent == self._root:
            where = "this target"
        what = f"The {_named(memory)} no longer exists. It has sent records to {where}, and may be this step."
        if memory.owner.key == self._owner.key:
            best = f"If it is, run {resolve_command(self._step, self._context, '--adopt', memory.name)}."
        else:
            best = f"If it is, give this step its key: [{', '.join(memory.owner.key)}]."
        return unsettled(UnsettledReason.ELSEWHERE, self._step, self._context, what, best)

    def _new_memory(self, state: StepState, duplicates: list[DeliveryMemory]) -> FoundMemory:
        """The result for a new step that has the same source and target as others.

        Steps with keys are duplicates only if their keys overlap, which the source will show.
        """
        if self._owner.key:
            return FoundMemory(
                state, duplicates=[Snapshot(other.folder, other.manifest) for other in duplicates if other.manifest]
            )
        for duplicate in duplicates:
            is_copy = duplicate.owner.job != self._owner.job and duplicate.owner.source == self._owner.source
            if (
                is_copy
                and _reads_once(self._step)
                and has_delivered_files(self._ledger, duplicate.owner.job, duplicate.owner.step, True)
            ):
                return FoundMemory(state, problem=duplicate_step_error(self._step, self._context, duplicate.owner))
        return FoundMemory(state)


def matters(ledger: Ledger, memory: DeliveryMemory, step: ResolvedStep) -> bool:
    """Whether the step could send something twice, or lose it, if it started without this memory."""
    if memory.is_ledger_behind or OutboxTable.of(ledger, memory.folder).has_entries():
        return True
    if memory.manifest and (memory.manifest.kept or Snapshot(memory.folder, memory.manifest).size):
        return True
    if memory.owner.key:
        return memory.is_snapshot_behind
    name = (memory.owner.job, memory.owner.step)
    return ReceiptTable(ledger, *name).has_unfinished() or has_delivered_files(
        ledger, *name, settled_too=_reads_once(step)
    )


def _reads_once(step: ResolvedStep) -> bool:
    return step.source.options.file_rules.once


def duplicate_step_error(step: ResolvedStep, context: StepContext, duplicate: StepIdentity) -> Unsettled:
    other = f"step '{duplicate.step}' of job '{duplicate.job}'"
    what = f"The {other} has sent the same records from this source to this target."
    best = "If this step replaces that one, remove that one, and this one takes over its state."
    return unsettled(UnsettledReason.DUPLICATE, step, context, what, best)


def _named(memory: DeliveryMemory) -> str:
    return f"step '{memory.owner.step}' of job '{memory.owner.job}'"
