"""A table as its database describes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ...delta.shape import Column
from ..protocols import ForeignKey


@dataclass(frozen=True)
class Table:
    name: str
    sql: str  # quoted, with its schema
    identity: str
    columns: Mapping[str, Column]
    primary_key: tuple[str, ...] = ()
    unique_keys: tuple[tuple[str, ...], ...] = ()
    foreign_keys: tuple[ForeignKey, ...] = ()
    native_types: Mapping[str, str] = field(default_factory=dict)
    collations: Mapping[str, str] = field(default_factory=dict)  # by column, where its key has one of its own
    estimated_rows: int | None = None
    rewrites: bool = False  # it has triggers or rules
    transactional: bool = True
    settles_conflicts: bool = False  # by itself, replacing or ignoring rows
    takes_copy: bool = False
    version: str | None = None  # where rows can be sealed: changes whenever the definition does
