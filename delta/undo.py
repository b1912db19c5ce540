"""Decides how to put back what a run wrote, in the rows that are still as it left them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ..definitions.results import Counts
from .arrays import Mask, as_structs, choose, inverse, keep_where, mask, numbers, present, put, take, whole
from .baseline import from_target
from .compare import child_keys, compare
from .dependents import restorable_in
from .index import Index
from .nesting import concat_lists, flatten, nest, sizes
from .refit import as_mapped
from .rejects import WARNING, report
from .rows import BEFORE, VERDICT, Verdict, kept, misfit
from .shape import ChildShape, Shape
from .upserts import Rules, decide_upserts

_AFTER = "syncline:after"
_HAD = "syncline:had"
_HAS = "syncline:has"


@dataclass(frozen=True)
class Reversal:
    counts: Counts
    adds: pa.Table
    changes: pa.Table
    deletes: pa.Table
    rejects: list[pa.Table]


def events(rows: pa.Table, removed: bool, shape: Shape) -> pa.Table:
    """Rows of the change log in one schema, whatever their kind: before and after, and whether each existed."""
    had = BEFORE in rows.schema.names
    after = as_mapped(rows, shape)
    before = as_mapped(pa.Table.from_struct_array(whole(rows[BEFORE])), shape) if had else after
    existed = np.all([mask(before[name].is_valid()) & had for name in shape.key], axis=0)
    for name in shape.key:
        before = put(before, name, choose(existed, before[name], after[name]))
    columns = {
        BEFORE: as_structs(before),
        _AFTER: as_structs(after),
        _HAD: existed,
        _HAS: np.full(len(rows), not removed),
    }
    return shape.with_hash(pa.table({**{name: after[name] for name in shape.key}, **columns}))


def misfits(rows: pa.Table, key: Sequence[str]) -> Iterator[pa.Table]:
    """Warnings of the values that these rows of the change log lost, and that no typed write can put back."""
    if BEFORE not in rows.schema.names:
        return
    before = pa.Table.from_struct_array(whole(rows[BEFORE]))
    for name in (name for name in before.schema.names if misfit(name) in before.schema.names):
        lost = present(before[misfit(name)])
        if kept(name) in rows.schema.names:
            lost &= ~mask(rows[kept(name)])
        reason = "it held this value, which does not fit the column and is not put back; write it there yourself"
        values = keep_where(before[misfit(name)], lost)
        yield report(keep_where(rows.select(key), lost), key, reason, WARNING, name, values)


def with_dependents_to_restore(rows: pa.Table, logged: Sequence[pa.Table], shape: Shape) -> pa.Table:
    """The rows, each with what the database cascaded to when the run wrote it. `logged` is from the change log."""
    index = Index(shape.keys(rows))
    for entries in logged:
        keys = as_mapped(entries.select(shape.key), Shape({name: shape.slots[name] for name in shape.key}, shape.key))
        positions = inverse(index.find(shape.keys(keys)), len(rows))
        for kind in restorable_in(entries):
            lists = take(entries[kind.column], positions)
            if kind.column_to_restore in rows.schema.names:
                lists = concat_lists([rows[kind.column_to_restore], lists])
            rows = put(rows, kind.column_to_restore, lists)
    return rows


def distinct_keys(events: pa.Table, shape: Shape) -> pa.Table:
    return keep_where(events.select(shape.key), Index(shape.keys(events)).firsts() == np.arange(len(events)))


def decide_undo(events: pa.Table, found: pa.Table, shape: Shape, written: Mapping[str, ChildShape]) -> Reversal:
    """`found` is what the target holds under the events' keys. `written` are the children as the step writes them."""
    before, after, had, has = _net_effect(events, shape)
    size = len(before)
    index = Index(shape.keys(before))
    known = from_target(found, index, shape)
    partners = inverse(known.source_row, size)
    exists = partners >= 0
    now = take(known.rows, partners)

    for name in shape.value_names:  # where the row is still there, only the cells that the run wrote go back
        before = put(before, kept(name), mask(before[kept(name)]) | (exists & has & mask(after[kept(name)])))
    for name, child in shape.children.items():
        before = put(before, name, _sparing_others(before[name], after[name], now[name], child))

    def holds(rows: pa.Table, shape: Shape) -> Mask:
        comparison = compare(rows, known.rows, partners, shape)
        return ~(comparison.fields_differ | comparison.children_differ)

    as_left = np.where(has, holds(after, _as_written(shape, written)), ~exists)
    as_left &= had | ~_gained_children(after, now, shape)
    edited = ~as_left & ~np.where(had, holds(before, shape), ~exists)
    verdict = np.select([edited, had], [Verdict.REJECTED, Verdict.DELIVER], Verdict.SKIPPED).astype(np.int8)
    upserts = decide_upserts(put(before, VERDICT, verdict), np.arange(size), known, shape, Rules(approved=True))
    reasons = np.where(has, np.where(exists, "changed", "removed"), "added again")[edited]
    left = report(keep_where(before, edited), shape.key, [f"{how} since that run, so left as it is" for how in reasons])
    return Reversal(
        upserts.counts + Counts(read=size, rejected=len(left)),
        upserts.adds,
        upserts.changes,
        known.select(partners[exists & ~had & ~edited], shape),
        [left, *upserts.rejects],
    )


def _net_effect(events: pa.Table, shape: Shape) -> tuple[pa.Table, pa.Table, Mask, Mask]:
    """A run that read several files may have written a key several times."""
    firsts = Index(shape.keys(events)).firsts()
    lasts = np.arange(len(events))
    np.maximum.at(lasts, firsts, np.arange(len(events)))
    own = firsts == np.arange(len(events))
    first = keep_where(events, own)
    last = take(events, lasts[own])
    before, first_after, last_before, after = (
        pa.Table.from_struct_array(whole(rows[name])) for rows in (first, last) for name in (BEFORE, _AFTER)
    )
    for name in shape.value_names:
        unknown = mask(before[kept(name)])
        untouched = mask(after[kept(name)]) & mask(last[_HAS])
        before = put(before, name, choose(unknown, last_before[name], before[name]))
        before = put(before, kept(name), unknown & mask(last_before[kept(name)]))
        after = put(after, name, choose(untouched, first_after[name], after[name]))
        after = put(after, kept(name), mask(after[kept(name)]) & mask(first_after[kept(name)]))
    return before, after, mask(first[_HAD]), mask(last[_HAS])


def _as_written(shape: Shape, written: Mapping[str, ChildShape]) -> Shape:
    """Children that others have added since do not count, nor do the fields that the step leaves alone."""
    children = {}
    for name, child in shape.children.items():
        own = written[name].shape.slots if name in written else {}
        slots = {n: replace(slot, overwrite=own.get(n, slot).overwrite) for n, slot in child.shape.slots.items()}
        children[name] = replace(child, removes=False, shape=replace(child.shape, slots=slots))
    return replace(shape, children=children)


def _sparing_others(
    before: pa.ChunkedArray, after: pa.ChunkedArray, now: pa.ChunkedArray, child: ChildShape
) -> pa.Array:
    """The children to be put back, with those that the run did not write marked to be left alone."""
    shape = child.shape
    (old, old_parents), (new, new_parents), (held, held_parents) = map(flatten, (before, after, now))
    wrote = numbers(new[VERDICT]) != Verdict.SKIPPED
    written = Index(child_keys(keep_where(new, wrote), new_parents[wrote], shape))
    is_other = written.find(child_keys(held, held_parents, shape)) < 0
    others = as_mapped(keep_where(held, is_other), shape)
    others_parents = held_parents[is_other]
    others = put(others, VERDICT, np.full(len(others), Verdict.SKIPPED, np.int8))
    wanted = Index(child_keys(others, others_parents, shape)).find(child_keys(old, old_parents, shape)) < 0
    parents = np.append(old_parents[wanted], others_parents)
    order = np.argsort(parents, kind="stable")
    return nest(take(pa.concat_tables([keep_where(old, wanted), others]), order), parents[order], len(before))


def _gained_children(after: pa.Table, now: pa.Table, shape: Shape) -> Mask:
    """Removing such a row would take somebody else's children with it."""
    gained = np.zeros(len(after), bool)
    for name, child in shape.children.items():
        own = (column for column, other in shape.children.items() if other.name == child.name)
        gained |= sizes(now[name]) > sum(sizes(after[column]) for column in own)
    return gained
