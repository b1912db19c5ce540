"""The guard's part for children that are removed from parents that stay."""

import json
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from ...definitions.errors import plural
from ...definitions.placeholders import placeholders
from ...definitions.results import Counts
from ...delta.arrays import Mask, as_structs, keep_where, mask, numbers, put, stack, take, whole
from ...delta.baseline import Baseline
from ...delta.dependents import Dependents, Effect, count_dependents, counted
from ...delta.index import Index
from ...delta.nesting import filter_lists, sizes
from ...delta.plan import Operation
from ...delta.pruning import Lists, as_prunings, has_effect, is_among, merged, pruned, prunings_in, sparing, still_held
from ...delta.rows import BEFORE, FILE, NEWS, VERDICT, Verdict
from ..opening.open_step import OpenStep
from ..spool import Spool
from .dependents import Allowance, reason_to_keep, with_dependents
from .draft import Draft
from .filters import filter_digest, filter_texts


@dataclass(frozen=True)
class _Losses:
    """The children that some changes would remove, by the column of their entry."""

    new: dict[str, Lists]
    held_earlier: dict[str, Lists]


@dataclass
class _Outcome:
    """The draft's changes, once the removals from some tables are held."""

    changes: Spool
    idle: Spool  # changes that have nothing left to write
    held_records: Spool  # changes that cannot go out without their removals, as those of a `field`
    prunings: list[pa.Table] = field(default_factory=list)


class ChildGuard:
    def __init__(self, opened: OpenStep, draft: Draft) -> None:
        self._opened = opened
        self._shape = opened.shape
        self._draft = draft
        self._live: Counter[str] = Counter()  # by table
        self._prunings: list[pa.Table] = []
        self._held_records: list[pa.Table] = []  # the keys of the changes that an earlier run held
        self._earlier = self._shape.mapped.empty_table()  # the prunings that are still held
        self.filters = _filter_digests(opened)

    def see(self, source: pa.Table, index: Index, known: Baseline, earlier: pa.Table, taken: list[pa.Table]) -> None:
        """Takes in a partition, with the rows that are held so far. `taken` are now to be deleted or held whole."""
        shape = self._shape
        if not shape.children:
            return
        for name, child in shape.children.items():
            self._live[child.name] += int(sizes(known.rows[name])[known.exists].sum())
        self._held_records.append(keep_where(earlier, numbers(earlier[VERDICT]) == Verdict.DELIVER))
        prunings = still_held(prunings_in(earlier), source, index, known, shape)
        taken_keys = Index(shape.keys(pa.concat_tables(rows.select(shape.key) for rows in taken)))
        self._prunings.append(keep_where(prunings, taken_keys.find(shape.keys(prunings)) < 0))

    def check(self, saw_target: bool) -> None:
        shape, draft = self._shape, self._draft
        if not shape.children:
            return
        self._earlier = stack(self._prunings, shape.mapped)
        for table, count in self._count(self._earlier).items():
            draft.warn(f"Still held from an earlier run: the removal of {plural(count, 'row')} of {table}.")
        if self._opened.table is not None and not saw_target:
            draft.changes = self._spooled(map(self._with_current_children, draft.changes))
        prunings = [self._earlier]
        going, emptied = self._tally()
        if going:
            prunings += self._hold(going, emptied)
        draft.held.add(merged(prunings, shape))

    def _hold(self, going: Counter[str], emptied: Counter[str]) -> list[pa.Table]:
        """Takes out of the changes what is to be held. Returns the new prunings."""
        draft = self._draft
        reasons = {table: self._reason_to_hold(table, count, emptied[table]) for table, count in going.items()}
        outcome = self._holding([table for table, reason in reasons.items() if reason])
        cascaded = Counter(
            {kind: count for kind, count in count_dependents(outcome.changes).items() if kind.effect != Effect.CHILD}
        )
        cascade_reason = None if self._opened.run.approves else reason_to_keep(self._opened, cascaded)
        if cascade_reason:
            reasons = {table: reason or cascade_reason for table, reason in reasons.items()}
            outcome = self._holding(reasons)
        for table, reason in reasons.items():
            if reason and going[table]:
                draft.warn(f"Held the removal of {plural(going[table], 'row')} of {table}: {reason}.")
        if len(outcome.held_records) and not any(reasons.values()):
            draft.warn(f"Still held from an earlier run: {plural(len(outcome.held_records), 'change')}.")
        self._adopt(outcome)
        return outcome.prunings

    def _adopt(self, outcome: _Outcome) -> None:
        draft = self._draft
        draft.changes.close()
        draft.changes = outcome.changes
        idle, held = len(outcome.idle), len(outcome.held_records)
        draft.counts += Counts(changed=-idle - held, unchanged=idle, skipped=held)
        draft.held.extend(rows.select(self._shape.mapped.names) for rows in outcome.held_records)
        for rows in outcome.idle:
            self._opened.tally.add("unchanged", numbers(rows[FILE]))
            before = _before(rows)
            draft.learned.add(keep_where(before, mask(before[NEWS])))

    def _tally(self) -> tuple[Counter[str], Counter[str]]:
        """For each table that would lose any: the rows that are not held yet, and the parents left without any."""
        going: Counter[str] = Counter()
        emptied: Counter[str] = Counter()
        for rows in self._draft.changes:
            losses = self._losses(rows)
            for name, child in self._shape.children.items():
                new = sizes(losses.new[name])
                if new.any() or sizes(losses.held_earlier[name]).any():
                    going[child.name] += int(new.sum())
                    emptied[child.name] += int(((new > 0) & (sizes(rows[name]) == 0)).sum())
        return going, emptied

    def _reason_to_hold(self, table: str, going: int, emptied: int) -> str | None:
        if self._opened.run.approves or not going:
            return None
        assert self._opened.state is not None
        entries = [entry for entry in self._opened.mapper.children.values() if entry.child.name == table]
        manifest = self._opened.state.snapshot.manifest
        for entry in entries:
            if entry.guesses:
                return entry.guesses[0]
            earlier = manifest.child_filters.get(entry.child.label)
            now = self.filters.get(entry.child.label)
            if entry.never_found.is_set() and not (earlier or manifest.filter):
                return "a lookup in their key missed, and no earlier run shows which row that child is"
            if earlier and now and earlier != now:
                return "their source's filter or files differ from the last run's"
        # An empty source removes nothing unless it has `allow_empty`.
        if all(entry.matcher and not entry.matcher.size for entry in entries):
            return None
        allowance = Allowance.of(self._opened, table)
        if emptied > 1:
            allowance = replace(allowance, few_rows=0)
        return allowance.reason_to_hold(going + self._count(self._earlier)[table], lambda: self._live[table])

    def _holding(self, tables: Collection[str]) -> _Outcome:
        new_spool = self._draft.new_spool
        outcome = _Outcome(new_spool(), new_spool(), new_spool())
        hold = self._hold_records if self._opened.table is None else self._hold_rows
        written = (self._counted(hold(rows, tables, outcome)) for rows in self._draft.changes)
        outcome.changes.extend(with_dependents(self._opened, Operation.CHANGE, written))
        return outcome

    def _hold_rows(self, changes: pa.Table, tables: Collection[str], outcome: _Outcome) -> pa.Table:
        """Children in tables: the rest of each change still applies. Returns what is left to write."""
        shape = self._shape
        losses = self._losses(changes)
        held = {name: lists for name, lists in losses.new.items() if shape.children[name].name in tables}
        outcome.prunings.append(as_prunings(changes, held, shape))
        changes = sparing(sparing(changes, held, shape), losses.held_earlier, shape)
        is_idle = _has_any([*held.values(), *losses.held_earlier.values()], len(changes))
        if is_idle.any():
            is_idle &= ~has_effect(changes, _before(changes), shape)
        outcome.idle.add(keep_where(changes, is_idle))
        return keep_where(changes, ~is_idle)

    def _hold_records(self, changes: pa.Table, tables: Collection[str], outcome: _Outcome) -> pa.Table:
        """Children in fields: a record goes out with all of its children or not at all. Returns those that go."""
        shape = self._shape
        lost = self._losses(changes).new
        is_held = _has_any([lists for name, lists in lost.items() if shape.children[name].name in tables], len(changes))
        if not self._opened.run.approves:
            was_held = Index(shape.keys(stack(self._held_records, shape.mapped))).find(shape.keys(changes)) >= 0
            is_held |= was_held & _has_any(lost.values(), len(changes))
        outcome.held_records.add(keep_where(changes, is_held))
        return keep_where(changes, ~is_held)

    def _losses(self, changes: pa.Table) -> _Losses:
        shape, before = self._shape, _before(changes)
        earlier = take(self._earlier, Index(shape.keys(self._earlier)).find(shape.keys(changes)))
        losses = _Losses({}, {})
        for name, child in shape.children.items():
            going = pruned(changes[name], before[name], child)
            was_held = is_among(going, earlier[name], child)
            losses.new[name] = filter_lists(going, ~was_held)
            losses.held_earlier[name] = filter_lists(going, was_held)
        return losses

    def _counted(self, changes: pa.Table) -> pa.Table:
        """The changes, each with the number of children that it removes."""
        before = _before(changes)
        going: dict[str, np.ndarray] = {}
        for name, child in self._shape.children.items():
            going[child.name] = going.get(child.name, 0) + sizes(pruned(changes[name], before[name], child))
        for table, counts in going.items():
            changes = put(changes, Dependents(table, Effect.CHILD).column, counted(counts))
        return changes

    def _with_current_children(self, changes: pa.Table) -> pa.Table:
        """The writer removes from the table as it is, which may hold children that the snapshot does not."""
        shape, table = self._shape, self._opened.table
        assert table is not None
        found = table.fetch(shape, changes.select(shape.key))
        current = take(found, Index(shape.keys(found)).find(shape.keys(changes)))
        before = _before(changes)
        for name in shape.children:
            before = put(before, name, current[name])
        return put(changes, BEFORE, as_structs(before))

    def _count(self, prunings: pa.Table) -> Counter[str]:
        counts: Counter[str] = Counter()
        for name, child in self._shape.children.items():
            counts[child.name] += int(sizes(prunings[name]).sum())
        return +counts

    def _spooled(self, tables: Iterator[pa.Table]) -> Spool:
        spool = self._draft.new_spool()
        spool.extend(tables)
        return spool


def _filter_digests(opened: OpenStep) -> dict[str, str]:
    """By its label, what selects the children of each entry that was read whole."""
    step, run = opened.step, opened.run
    if not run.reads_source or opened.portion.reposts:
        return {}
    # A value that selects the parents, as in a run for one order, changes nothing for those that are read.
    of_parents = [name for _, text in filter_texts(step) for name in placeholders(text)]
    values = {**run.values.bound, **dict.fromkeys([*of_parents, *step.definition.source.narrow])}
    unscoped = replace(step, definition=step.definition.model_copy(update={"delete": None}))
    digests = {}
    for number, child in enumerate(opened.shape.children.values()):
        if not child.prunes:
            continue
        source = step.child_sources.get(number, step.source)
        address = run.connection(source.connection, source.place).address() if source.connection else None
        rows = step.definition.children[number].rows
        selection = json.dumps([address, rows.match, rows.column, rows.split])
        parameters = run.job.definition.parameters
        digests[child.label] = filter_digest(replace(unscoped, source=source), selection, parameters, values)
    return digests


def _before(changes: pa.Table) -> pa.Table:
    return pa.Table.from_struct_array(whole(changes[BEFORE]))


def _has_any(columns: Collection[Lists], size: int) -> Mask:
    """The parents that have a child in any of these lists."""
    found = np.zeros(size, bool)
    for lists in columns:
        found |= sizes(lists) > 0
    return found
