"""Under `mode: once`: checks that the stored keys belong to the source that is being read."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ....delta.arrays import keep_where, numbers, present, take
from ....delta.fields.mapping import MappedChunk
from ....delta.index import Index, same
from ....delta.rows import STATUS, Status
from ....delta.shape import Shape
from ....state.snapshots.snapshot import Snapshot
from ....state.storage.manifest import StepIdentity
from ....state.storage.parts import verify
from ...context import StepContext
from ...resolved import ResolvedStep
from ..bind.bound_step import BoundStep
from ..destination.memory import FoundMemory, duplicate_step_error
from ..destination.origins import differ_only_in_address, owner_of
from ..destination.unsettled import Unsettled, UnsettledReason, resolve_command, unsettled


class _Overlap:
    """Counts the source's records whose keys a snapshot has, and those of them that have its values too."""

    def __init__(self, snapshot: Snapshot, shape: Shape) -> None:
        verify(snapshot.folder, snapshot.manifest.parts)
        tables = [shape.stored.empty_table()]
        for rows in snapshot.rows(shape, keys_suffice=True):
            tables.append(keep_where(rows, numbers(rows[STATUS]) < Status.GONE).select(shape.stored.names))
        self._shape = shape
        self._sent = pa.concat_tables(tables)
        self._index = Index(shape.keys(self._sent))
        # A time of sending, or of the last change, says nothing about which record it is.
        self._names = [name for name in shape.value_names if not pa.types.is_timestamp(self._sent[name].type)]
        self.owner = snapshot.manifest.owner
        self.known = 0
        self.compared = 0
        self.agreeing = 0

    def see(self, rows: pa.Table) -> None:
        if not len(rows):
            return
        found = self._index.find(self._shape.keys(rows))
        rows = keep_where(rows, found >= 0)
        sent = take(self._sent, found[found >= 0])
        compared = np.zeros(len(rows), bool)
        differs = np.zeros(len(rows), bool)
        for name in self._names:
            was_sent = present(sent[name])  # a field that was added since is null here
            compared |= was_sent
            differs |= was_sent & ~same(sent[name], rows[name])
        self.known += len(rows)
        self.compared += int(compared.sum())
        self.agreeing += int((compared & ~differs).sum())


def check_same_feed(
    bound: BoundStep, context: StepContext, memory: FoundMemory, chunks: Iterator[MappedChunk]
) -> Iterator[MappedChunk]:
    """Passes the chunks on, and raises Unsettled after the last. An ordinary run has nothing to check."""
    step = bound.resolved
    duplicates = [_Overlap(snapshot, bound.shape) for snapshot in memory.duplicates]
    snapshot = memory.state.snapshot
    now = owner_of(step, context, snapshot.manifest.owner.key)
    _check_key_type(step, context, snapshot, bound.shape)
    own = None
    if snapshot.manifest.is_unproven or snapshot.manifest.owner != now:
        own = _Overlap(snapshot, bound.shape)
    for chunk in chunks:
        for overlap in duplicates:
            overlap.see(chunk.rows)
        if own:
            own.see(chunk.rows)
        yield chunk
    for overlap in duplicates:
        if overlap.known:
            raise duplicate_step_error(step, context, overlap.owner)
    if own:
        _check_overlap(step, context, own, now)
        # Until a key that was sent turns up, nothing shows whether it is the same feed.
        memory.vouch_for(now, is_unproven=not own.known)


def _check_key_type(step: ResolvedStep, context: StepContext, snapshot: Snapshot, shape: Shape) -> None:
    """Stops if the key has got a type in which none of the sent keys can be read, as when a time gains a zone."""
    first = next(snapshot.stored(), None)
    if first is None or all(first[name].type == shape.fields.field(name).type for name in shape.key):
        return
    if _has_sent(snapshot.stored()) and not _has_sent(snapshot.rows(shape, keys_suffice=True)):
        what = "The key has another type now, so the records that were sent would not be known again."
        raise unsettled(UnsettledReason.SOURCE, step, context, what, "Give its field the `type` that it had.")


def _has_sent(stored: Iterator[pa.Table]) -> bool:
    return any((numbers(rows[STATUS]) < Status.GONE).any() for rows in stored)


def _check_overlap(step: ResolvedStep, context: StepContext, overlap: _Overlap, now: StepIdentity) -> None:
    then = overlap.owner
    if overlap.compared:
        is_same_feed = overlap.agreeing * 2 > overlap.compared
    else:
        is_same_feed = differ_only_in_address(then.origin or "", now.origin or "")
    if then.key_origin != now.key_origin and not (overlap.known and is_same_feed):
        what = "The key is now made in another way, so the records that were sent may not be known again."
        raise _error(step, context, what, "If each record has the key that it had")
    if overlap.known and not is_same_feed:
        what = (
            f"The step's source has changed, and {overlap.known:,} of its records have keys that were sent from the "
            "former one, but do not seem to be those records."
        )
        raise _error(step, context, what, "If they are")


def _error(step: ResolvedStep, context: StepContext, what: str, condition: str) -> Unsettled:
    adopt = resolve_command(step, context, "--adopt", f"{step.job}.{step.name}")
    return unsettled(UnsettledReason.SOURCE, step, context, what, f"{condition}, run {adopt}.")
