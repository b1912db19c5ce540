"""The shape of a step's rows: which fields there are, and how each is compared and written."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa

from ..definitions.column_types import ColumnType
from ..definitions.model import Limit
from .arrays import numbers, put, whole
from .hashing import hash_rows
from .index import Keys
from .rows import FILE, HASH, LINE, RECORD, STATUS, VERDICT, awaited, folded, kept
from .spelling import arrow_type
from .values import Typed

Fold = Callable[[pa.Array], pa.Array]


@dataclass(frozen=True)
class Column:
    """A column as its connector describes it."""

    name: str
    type: ColumnType
    nullable: bool = True
    has_default: bool = False
    writable: bool = True
    fold: Fold | None = None  # gives equal text for values that the target counts as equal
    respell: Callable[[pa.Array], Typed] | None = None  # gives values as the target will hand them back

    @property
    def is_required(self) -> bool:
        """Whether each new row must bring a value for it."""
        return self.writable and not self.nullable and not self.has_default

    def comparable(self, values: Any) -> pa.Array:
        return self.fold(whole(values)) if self.fold else values


@dataclass(frozen=True)
class OwnLookup:
    """What a lookup reads. Where its table is the step's own, that is read again between writes."""

    matched: tuple[Column, ...]
    returned: Column
    where: str | None

    @property
    def columns(self) -> list[Column]:
        return list({column.name: column for column in (self.returned, *self.matched)}.values())


@dataclass(frozen=True)
class Slot:
    """A column that the step writes."""

    column: Column
    overwrite: str = "always"
    may_be_kept: bool = False  # rows have a `kept` column for it
    max_change: Limit | None = None
    awaits: OwnLookup | None = None  # rows have an `awaited` column for it


@dataclass(frozen=True)
class Deactivation:
    """`delete: {set, restore}`, typed."""

    constants: Mapping[str, pa.Scalar]
    stamps: Mapping[str, pa.Scalar]
    restore: Mapping[str, pa.Scalar]
    restore_stamps: Mapping[str, pa.Scalar]


@dataclass(frozen=True)
class Shape:
    slots: Mapping[str, Slot]
    key: tuple[str, ...]
    children: Mapping[str, "ChildShape"] = field(default_factory=dict)
    deactivation: Deactivation | None = None
    carried: Mapping[str, str] = field(default_factory=dict)  # columns of the source that go along, unseen
    scope: str | None = None  # SQL that a row must still meet when it is deleted

    @cached_property
    def value_names(self) -> list[str]:
        return [name for name in self.slots if name not in self.key]

    @cached_property
    def fields(self) -> pa.Schema:
        """A row as the target holds it."""
        own = [(name, arrow_type(slot.column.type)) for name, slot in self.slots.items()]
        nested = [(name, pa.list_(pa.struct(child.shape.fields))) for name, child in self.children.items()]
        return pa.schema(own + nested)

    @cached_property
    def stored(self) -> pa.Schema:
        """A row as the snapshot holds it."""
        return self.fields.append(pa.field(STATUS, pa.int8()))

    @cached_property
    def mapped(self) -> pa.Schema:
        """A row as mapping leaves it."""
        columns = [(name, arrow_type(slot.column.type)) for name, slot in self.slots.items()]
        columns += [(name, pa.list_(pa.struct(child.shape.mapped))) for name, child in self.children.items()]
        for name, slot in self.slots.items():
            if slot.may_be_kept:
                columns.append((kept(name), pa.bool_()))
            if slot.awaits:
                columns.append((awaited(name), pa.struct([(c.name, arrow_type(c.type)) for c in slot.awaits.matched])))
        columns += [(kept(name), pa.bool_()) for name, child in self.children.items() if child.kept_without]
        columns += [(name, pa.string()) for name in self.carried]
        return pa.schema([*columns, (FILE, pa.int32()), (LINE, pa.int64()), (RECORD, pa.int64()), (VERDICT, pa.int8())])

    def with_hash(self, rows: pa.Table) -> pa.Table:
        """Adds what `keys` needs, so that folding and hashing are done once."""
        if not self.key:
            return rows
        for name in self.key:
            column = self.slots[name].column
            if column.fold:
                rows = put(rows, folded(name), column.comparable(rows[name]))
        return put(rows, HASH, hash_rows(self._key_columns(rows)))

    def keys(self, rows: pa.Table) -> Keys:
        if HASH not in rows.schema.names:
            rows = self.with_hash(rows)
        return Keys(self._key_columns(rows), numbers(rows[HASH]))

    def _key_columns(self, rows: pa.Table) -> list[pa.ChunkedArray]:
        return [rows[folded(name) if self.slots[name].column.fold else name] for name in self.key]


@dataclass(frozen=True)
class ChildShape:
    name: str  # of its table, or of the field that holds them
    shape: Shape  # its key tells the children of one parent apart
    parent: Mapping[str, Column]  # each column of the foreign key, and the parent's column that it holds
    removes: bool  # its `delete`
    complete: bool  # all of its source was read
    fixed: Mapping[str, pa.Scalar]  # constants in the key: rows with other values there are not this step's
    kept_without: str | None = None  # a record that lacks this path keeps the children that it has
    can_move: bool = False  # its key is unique in the whole table, so a child stays itself under another parent
    moving: pa.Table | None = None  # the keys of the children that this plan takes from one parent to another

    @property
    def label(self) -> str:
        """Its name, with the constants that tell it from other entries for the same table."""
        return self.name + "".join(f"[{value}]" for value in self.fixed.values())

    @property
    def is_field(self) -> bool:
        """Whether the children are part of their parent's record, and not rows of a table."""
        return not self.parent

    @property
    def prunes(self) -> bool:
        return self.removes and self.complete
