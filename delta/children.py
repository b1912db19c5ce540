"""Finds each source row's children, maps them, and judges the parent by them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from threading import Event

import numpy as np
import pyarrow as pa

from .arrays import Positions, all_present, blank, keep_where, numbers, pc, put, take, whole
from .cells import Cells, flaws_in, with_columns
from .compare import child_keys
from .duplicates import settle_repeats
from .index import Index
from .mapping import Judged, Mapper
from .matching import Matcher
from .nesting import concat_lists, filter_lists, flatten, nest
from .pruning import is_among, with_verdict
from .rejects import report
from .rows import FILE, LAST_ATTEMPT, LINE, POSITION, VERDICT, Verdict
from .shape import ChildShape
from .text import as_text

_NO_RECORDS = pa.list_(pa.struct([(LINE, pa.int64())]))


@dataclass(frozen=True)
class ChildRows:
    rows: pa.Table  # as their source has them
    parents: Positions
    flaws: Mapping[str | None, Cells] = field(default_factory=dict)


ChildSource = Callable[[pa.Table], ChildRows]


def pieces_of(column: str, separator: str | None) -> ChildSource:
    """Each piece of a parent's column is a child, which sees the parent's other columns too."""

    def rows(parents: pa.Table) -> ChildRows:
        values, owners = parents[column].combine_chunks(), np.arange(len(parents))
        if separator:
            values = pc.split_pattern(as_text(values), separator)
        if pa.types.is_list(values.type) or pa.types.is_large_list(values.type):
            values, owners = values.flatten(), numbers(pc.list_parent_indices(values))
        if separator:
            values = pc.utf8_trim_whitespace(values)
        filled = ~blank(values)
        return ChildRows(put(take(parents, owners[filled]), column, keep_where(values, filled)), owners[filled])

    return rows


def records_in(column: str, used: Callable[[], Iterable[str]]) -> ChildSource:
    """The records nested in a parent's column are its children. `used` gives the columns that are read of them."""

    def rows(parents: pa.Table) -> ChildRows:
        lists = whole(parents[column])
        # A record that was kept before the job read this column has no list.
        children, owners = flatten(lists if hasattr(lists.type, "value_type") else pa.nulls(len(lists), _NO_RECORDS))
        for name in (name for name in (FILE, LINE) if name not in children.schema.names):
            children = put(children, name, take(parents[name], owners))
        return ChildRows(with_columns(children, used()), owners, flaws_in(children))

    return rows


@dataclass(frozen=True)
class Children:
    child: ChildShape
    source: ChildSource
    mapper: Mapper
    duplicates: str
    matcher: Matcher | None = None  # of children that are read from a source of their own
    guesses: Sequence[str] = ()  # what that source's reader left out, though it could be a child
    never_found: Event = field(default_factory=Event)  # set once a child's key is a lookup that has never found it

    @property
    def has_own_source(self) -> bool:
        return self.matcher is not None

    def __call__(self, parents: pa.Table) -> Judged:
        found = self.source(parents)
        source = found.rows
        owners = found.parents
        if LAST_ATTEMPT in parents.schema.names:
            source = put(source, LAST_ATTEMPT, take(parents[LAST_ATTEMPT], owners))
        if POSITION in self.child.shape.key:
            source = put(source, POSITION, np.arange(len(owners)) - np.searchsorted(owners, owners))
        judged = self.mapper.judge(source, found.flaws)
        sound = ~judged.keyless
        sound[judged.rejected] = False
        if self.child.is_field:
            sound &= ~judged.skipped
        # A skipped child stays in the list, so that its row in the target is not taken for surplus.
        verdict = np.where(judged.skipped, Verdict.SKIPPED, Verdict.DELIVER).astype(np.int8)
        rows = keep_where(put(judged.rows, VERDICT, verdict), sound)
        sound_owners = owners[sound]
        shape = self.child.shape
        repeats = settle_repeats(rows, Index(child_keys(rows, sound_owners, shape)).firsts(), shape, self.duplicates)
        conflicts = report(
            keep_where(rows, repeats.conflicting),
            (),
            "two children have the same key and other values; `duplicates: first` or `last` would choose one",
            field=", ".join(shape.key),
        )
        chosen = repeats.chosen == np.arange(len(rows))
        lists = nest(keep_where(rows, chosen), sound_owners[chosen], len(parents))
        missed = judged.keyless & judged.missed
        if self.mapper.former and missed.any():
            lists = self._with_former(lists, keep_where(source, missed), owners[missed])
        return replace(
            judged,
            rows=pa.table([lists], ["children"]),
            rejects=self._named(pa.concat_tables([judged.rejects, conflicts])),
            rejected=np.append(owners[judged.rejected], sound_owners[repeats.conflicting]),
            warnings=[self._named(entries) for entries in judged.warnings],
            warned=[owners[rows] for rows in judged.warned],
        )

    def _with_former(self, lists: pa.Array, source: pa.Table, owners: Positions) -> pa.Array:
        """Adds the children whose key is a lookup that now misses, as skipped ones under their former keys."""
        keys = self.mapper.former_keys(source)
        is_known = all_present(keys)
        if not is_known.all():
            self.never_found.set()
        former = nest(keep_where(keys, is_known), owners[is_known], len(lists))
        former = filter_lists(former, ~is_among(former, lists, self.child))
        return concat_lists([lists, with_verdict(former, self.child, Verdict.SKIPPED)])

    def _named(self, entries: pa.Table) -> pa.Table:
        return put(entries, "field", pc.binary_join_element_wise(self.child.name, entries["field"], "."))
