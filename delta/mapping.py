"""Turns source rows into rows of the target's fields, judging each on the way."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ..definitions.results import Counts
from .arrays import Mask, Positions, conform, keep_where, mask, numbers, pc, present, put
from .cells import Cells, FieldRule, absent_in, first_of
from .rejects import DEFERRED, REJECTED, REJECTS, WARNING, report
from .rows import FILE, ORIGIN, RECORD, VERDICT, Verdict, awaited, kept
from .shape import Shape
from .text import as_text

if TYPE_CHECKING:
    from .children import Children

Condition = Callable[[pa.Table], tuple[Mask, pa.Array | None]]


@dataclass(frozen=True)
class Judged:
    """Rows in the `mapped` schema, none left out yet."""

    rows: pa.Table
    skipped: Mask
    keyless: Mask  # the key is not known
    unreadable: Mask  # and it could be any key
    missed: Mask  # a lookup in the key found nothing
    rejects: pa.Table = field(default_factory=REJECTS.empty_table)  # one entry for each rejected row
    rejected: Positions = field(default_factory=lambda: np.zeros(0, int))  # the row of each entry
    warnings: list[pa.Table] = field(default_factory=list)
    warned: list[Positions] = field(default_factory=list)


@dataclass(frozen=True)
class Mapped:
    rows: pa.Table  # those whose key is known
    rejects: list[pa.Table]
    counts: Counts  # `read`, and what is settled already
    unreadable_keys: int
    files: Positions | None = None  # of every row that was read
    former_keys: pa.Table | None = None  # with VERDICT, of the rows whose key is a lookup that missed; null if unknown


@dataclass(frozen=True)
class Mapper:
    shape: Shape
    fields: Sequence[FieldRule]  # in an order in which each can use those before it
    children: Mapping[str, "Children"] = field(default_factory=dict)
    delete_when: Condition | None = None
    former: Sequence[FieldRule] = ()  # the key's fields, with lookups into all that their tables have ever held

    def map(self, source: pa.Table, flaws: Mapping[str | None, Cells]) -> Mapped:
        """`flaws` are what was found wrong with the rows before mapping, by source column."""
        struck = np.zeros(len(source), bool)
        if self.delete_when:
            struck, faults = self.delete_when(source)
            flaws = {**flaws, "delete_when": Cells(pa.nulls(len(source)), faults)}
        judged = self.judge(source, flaws, only_key=struck)
        verdict = np.select([struck, judged.skipped], [Verdict.DELETE, Verdict.SKIPPED], Verdict.DELIVER)
        verdict[judged.rejected] = Verdict.REJECTED
        delivered = verdict == Verdict.DELIVER
        warnings = [
            keep_where(entries, delivered[rows]) for entries, rows in zip(judged.warnings, judged.warned, strict=True)
        ]
        # Without a key there is no comparison to count a skipped row.
        dropped = judged.keyless if self.shape.key else ~delivered
        deferred = int(mask(pc.equal(judged.rejects["kind"], DEFERRED)).sum())
        counts = Counts(
            read=len(source),
            rejected=len(judged.rejected) - deferred,
            deferred=deferred,
            skipped=int((dropped & (verdict != Verdict.REJECTED)).sum()),
            warnings=sum(map(len, warnings)),
        )
        rows = keep_where(put(judged.rows, VERDICT, verdict.astype(np.int8)), ~dropped)
        former_keys = None
        missed = judged.keyless & judged.missed & ~struck
        if self.former and missed.any():
            former_keys = put(self.former_keys(keep_where(source, missed)), VERDICT, verdict[missed].astype(np.int8))
        return Mapped(
            rows=self.shape.with_hash(rows),
            rejects=[judged.rejects, *warnings],
            counts=counts,
            unreadable_keys=int(judged.unreadable.sum()),
            files=numbers(judged.rows[FILE]),
            former_keys=former_keys,
        )

    def former_keys(self, source: pa.Table) -> pa.Table:
        """The key that each row had while its lookups found their rows. A part is null where they never did."""
        cells = _cells_of(self.former, source)
        return pa.table({name: cells[name].values for name in self.shape.key})

    def judge(self, source: pa.Table, flaws: Mapping[str | None, Cells], only_key: Mask | None = None) -> Judged:
        """Maps every field. Rows under `only_key` are judged by their key alone."""
        size = len(source)
        key = self.shape.key
        cells = _cells_of(self.fields, source)
        rows = self._assemble(source, cells)
        keyless, unreadable, skipped, missed = (np.zeros(size, bool) for _ in range(4))
        for name in key:
            missed |= cells[name].flag("missed")
            keyless |= ~present(cells[name].values)
            unreadable |= ~present(cells[name].values) & ~cells[name].flag("missed")

        exempt = np.zeros(size, bool) if only_key is None else only_key
        for name, one in cells.items():
            skipped |= one.flag("skipped") & (~exempt | (name in key))
        judged = Judged(rows, skipped, keyless, unreadable & ~skipped, missed)
        # A row's first fault is its reason, and the key's come first.
        for name, one in (*flaws.items(), *sorted(cells.items(), key=lambda item: item[0] not in key)):
            excused = skipped | (exempt & (name not in key))
            judged = _with_faults(
                _with_warnings(judged, name, one, key), name, one, key, excused | one.flag("deferred")
            )
        for name, rule in self.children.items():
            judged = _with_children(judged, name, rule(source), key, exempt=skipped | exempt)
        # Only a row with nothing else wrong is worth waiting for.
        for name, one in ((name, one) for name, one in cells.items() if "deferred" in one.flags):
            excused = skipped | (exempt & (name not in key)) | ~one.flag("deferred")
            judged = _with_faults(judged, name, one, key, excused, DEFERRED)
        return judged

    def _assemble(self, source: pa.Table, cells: Mapping[str, Cells]) -> pa.Table:
        columns = {name: source[name] for name in ORIGIN if name in source.schema.names}
        columns |= {name: one.values for name, one in cells.items()}
        columns |= {name: as_text(source[column]) for name, column in self.shape.carried.items()}
        for name, child in self.shape.children.items():
            if path := child.kept_without:  # XML has an empty list there, which means that there are none
                columns[kept(name)] = pa.array(absent_in(source, [path]) & ~present(source[path]))
        for name, slot in self.shape.slots.items():
            if slot.may_be_kept:
                columns[kept(name)] = pa.array(
                    cells[name].flag("kept") if name in cells else np.ones(len(source), bool)
                )
            if name in cells and cells[name].awaited is not None:
                columns[awaited(name)] = cells[name].awaited
        return conform(pa.table(columns), self.shape.mapped)


def _cells_of(rules: Sequence[FieldRule], source: pa.Table) -> dict[str, Cells]:
    cells: dict[str, Cells] = {}
    for rule in rules:
        cells[rule.name] = rule.cells(source, cells)
    return cells


def _entries(
    judged: Judged, name: str | None, cells: Cells, key: Sequence[str], reasons: pa.Array, rows: Mask, kind: str
) -> pa.Table:
    shown = keep_where(first_of(cells.raw, cells.values), rows)
    return report(keep_where(judged.rows, rows), key, keep_where(reasons, rows), kind, name, shown)


def _with_warnings(judged: Judged, name: str | None, cells: Cells, key: Sequence[str]) -> Judged:
    if cells.warnings is not None and (rows := present(cells.warnings)).any():
        judged.warnings.append(_entries(judged, name, cells, key, cells.warnings, rows, WARNING))
        judged.warned.append(np.flatnonzero(rows))
    return judged


def _with_faults(
    judged: Judged, name: str | None, cells: Cells, key: Sequence[str], exempt: Mask, kind: str = REJECTED
) -> Judged:
    if cells.faults is None:
        return judged
    rows = present(cells.faults) & ~exempt
    rows[judged.rejected] = False
    return _rejecting(judged, _entries(judged, name, cells, key, cells.faults, rows, kind), np.flatnonzero(rows))


def _with_children(judged: Judged, name: str, children: Judged, key: Sequence[str], exempt: Mask) -> Judged:
    """A child's reject or warning keeps its own file and line, and takes its parent's key."""

    def of_parent(entries: pa.Table, parents: Positions) -> pa.Table:
        own = report(judged.rows.select([*key, RECORD]).take(parents), key, None)
        return put(put(entries, "key", own["key"]), RECORD, own[RECORD])

    for entries, parents in zip(children.warnings, children.warned, strict=True):
        judged.warnings.append(of_parent(entries, parents))
        judged.warned.append(parents)
    rejects_first = np.argsort(mask(pc.equal(children.rejects["kind"], DEFERRED)), kind="stable")
    parents, first = np.unique(children.rejected[rejects_first], return_index=True)
    first = rejects_first[first]
    fresh = ~exempt[parents] & ~np.isin(parents, judged.rejected)
    judged = replace(judged, rows=put(judged.rows, name, children.rows[0]))
    return _rejecting(judged, of_parent(children.rejects.take(first[fresh]), parents[fresh]), parents[fresh])


def _rejecting(judged: Judged, entries: pa.Table, rows: Positions) -> Judged:
    return replace(
        judged, rejects=pa.concat_tables([judged.rejects, entries]), rejected=np.append(judged.rejected, rows)
    )
