"""Ties a step's `children` to their tables and their sources."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

import pyarrow as pa

from ..connectors.protocols import ReadableTarget
from ..definitions.column_types import TEXT, ColumnType
from ..definitions.document import Place
from ..definitions.errors import plural
from ..definitions.fields import Field
from ..definitions.job import Child
from ..definitions.names import find_name
from ..definitions.results import Note
from ..delta.arrays import Positions, put
from ..delta.children import Children, ChildSource, pieces_of
from ..delta.mapping import Mapper
from ..delta.nesting import Groups
from ..delta.rejects import WARNING
from ..delta.shape import ChildShape, Column, Shape
from ..delta.values import convert
from .binding import Binder, Bound, Side, constant, fields_by_name, wanted_columns
from .context import RunContext
from .feed import Feed
from .lookups import Lookups
from .resolving import ResolvedStep


@dataclass
class ChildBinder:
    step: ResolvedStep
    run: RunContext
    target: ReadableTarget
    feed: Feed  # the parents'
    lookups: Lookups
    files: list[str]
    notes: list[Note]
    warnings: list[pa.Table]

    def bind(self, number: int) -> Children:
        child, place = self.step.definition.children[number], self.step.place / "children" / number
        table = self.target.beside(child.table, place)
        side = Side(table.name, table.columns)
        parent = self._parent(child, table, side, place)
        if number not in self.step.child_sources:
            column = self.feed.column(child.rows.column or "", place / "rows" / "from")
            bound = self._bound(child, self.feed, table, parent, place)
            return self._children(child, table, parent, bound, pieces_of(column, child.rows.split), True, place)
        with closing(Feed(self.step.child_sources[number], self.run, self.files, self.feed.reads)) as feed:
            wanted = [*child.rows.match, *(wanted_columns(child.fields) if child.fields else table.wanted)]
            feed.open(wanted, assumed=wanted)
            bound = self._bound(child, feed, table, parent, place)
            source, complete = self._matched(child, feed, place / "rows")
        return self._children(child, table, parent, bound, source, complete, place)

    def _children(
        self,
        child: Child,
        table: ReadableTarget,
        parent: dict[str, Column],
        bound: Bound,
        source: ChildSource,
        complete: bool,
        place: Place,
    ) -> Children:
        for rule in bound.rules:
            if bound.slots[rule.name].awaits or rule.options.check.max_change:
                raise (place / "fields" / rule.name).error(
                    "a child's field cannot have `max_change`, or look into the step's own table. "
                    "Give it a step of its own."
                )
        fixed = {
            rule.name: constant(rule.options.value, rule.column, place / "fields" / rule.name, rule.options)
            for rule in bound.rules
            if rule.in_key and rule.options.has("value")
        }
        shape = ChildShape(
            table.name, Shape(bound.slots, bound.key), parent, child.delete == "remove" and complete, fixed
        )
        return Children(shape, source, Mapper(shape.shape, bound.rules), self.step.definition.duplicates)

    def _parent(self, child: Child, table: ReadableTarget, side: Side, place: Place) -> dict[str, Column]:
        named = child.parent and tuple(side.column_name(name, place / "parent") for name in child.parent)
        keys = [key for key in table.foreign_keys if key.table == self.target.identity]
        keys = [key for key in keys if not named or set(key.columns) == set(named)]
        if len(keys) != 1 and not named:
            raise place.error(
                f"{table.name} has {'several foreign keys' if keys else 'no foreign key'} to {self.target.name}. "
                "Name the column that holds the parent with 'parent'."
            )
        columns, referenced = (keys[0].columns, keys[0].referenced) if keys else (named or (), ())
        referenced = referenced or self.target.primary_key
        if len(columns) != len(referenced):
            raise (place / "parent").error(f"'parent' needs one column for each of {self.target.name}'s primary key.")
        parents = self.target.columns or {}
        return {name: parents[find_name(to, parents) or to] for name, to in zip(columns, referenced, strict=True)}

    def _bound(self, child: Child, feed: Feed, table: ReadableTarget, parent: dict[str, Column], place: Place) -> Bound:
        columns = table.columns or {}
        side = Side(table.name, columns)
        fields: dict[str, Field] | None = child.fields
        if not fields:
            names = [name for name, column in columns.items() if column.writable and name not in parent]
            fields, _ = fields_by_name(feed, names, side, place)
        mapped = [side.column_name(name, place / "fields" / name) for name in fields]
        for name, column in zip(fields, mapped, strict=True):
            if column in parent:
                raise (place / "fields" / name).error(f"'{column}' is filled from the parent. Remove this field.")
        if child.key:
            key = [side.column_name(name, place / "key") for name in child.key]
        else:
            key = _default_key(table, parent, mapped, place)
        return Binder(feed, side, self.lookups).bind(
            fields, [name for name in key if name not in parent], place / "fields"
        )

    def _matched(self, child: Child, feed: Feed, place: Place) -> tuple[ChildSource, bool]:
        """Children from a source of their own, and whether all of it could be read."""
        pairs = [
            (feed.column(own, place / "match" / own), self.feed.column(parents, place / "match" / own))
            for own, parents in child.rows.match.items()
        ]
        types = [_common_type(feed.types[own], self.feed.types[parents]) for own, parents in pairs]

        def values(rows: pa.Table, names: Sequence[str]) -> list[pa.Array]:
            return [convert(rows[name], type).values for name, type in zip(names, types, strict=True)]

        rows = feed.all_rows()
        links = values(rows, [own for own, _ in pairs])
        groups = Groups(rows, links, [Column(str(number), type) for number, type in enumerate(types)])
        self.warnings += [put(entries, "kind", pa.repeat(WARNING, len(entries))) for entries in feed.unusable]
        self.notes += feed.reading.notes
        doubts = list(feed.reading.gaps)
        unplaced = sum(map(len, feed.unusable)) + len(rows) - groups.size
        if unplaced:
            doubts.append(f"the parent of {plural(unplaced, 'row')} cannot be told")
        if not len(rows) and not doubts and not child.rows.allow_empty:
            doubts.append("their source has no rows, and `allow_empty` is not set")
        if doubts and child.delete == "remove" and feed.reads:
            self.notes.append(Note("warning", f"No rows of {child.table} are removed: {doubts[0]}."))

        def source(parents: pa.Table) -> tuple[pa.Table, Positions]:
            return groups.all(values(parents, [name for _, name in pairs]))

        return source, not doubts


def _default_key(table: ReadableTarget, parent: dict[str, Column], mapped: list[str], place: Place) -> list[str]:
    """What tells one parent's children apart."""
    for key in (table.primary_key, *table.unique_keys):
        if key and set(key) <= {*parent, *mapped}:
            return list(key)
    if len(mapped) == 1:
        return mapped
    raise place.error(f"nothing tells one parent's rows in {table.name} apart. Name the fields that do with 'key'.")


def _common_type(one: ColumnType | None, other: ColumnType | None) -> ColumnType:
    typed = [type for type in (one, other) if type and type.kind != "text"]
    if any(type.is_number for type in typed):
        return ColumnType("integer" if all(type.kind == "integer" for type in typed) else "decimal")
    return ColumnType(typed[0].kind, zoned=typed[0].zoned) if typed else TEXT
