"""Follows the foreign keys along which a delete spreads: to count those rows, to keep them, and to put them back."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

import numpy as np
import pyarrow as pa

from ...definitions.errors import plural
from ...definitions.results import Note
from ...delta.arrays import Mask, Positions, keep_where, numbers, pc, put, take
from ...delta.compare import child_keys
from ...delta.dependents import Dependents, Effect, counted, to_restore_in
from ...delta.index import Index, Keys
from ...delta.nesting import Groups, flatten, nest
from ...delta.plan import Operation
from ...delta.pruning import pruned
from ...delta.rows import BEFORE, REACH
from ...delta.shape import Shape
from ...delta.values import convert
from ..protocols import OnDelete, Referrer
from .child_tables import ChildTable
from .database import Database, Update
from .misfits import misfit_cells, write_back
from .session import Refusal
from .table import Table
from .table_rows import complete, distinct, fetched, gathered, is_among, keys_of


@dataclass(frozen=True)
class _Edge:
    """A foreign key with an action, and the table that has it."""

    referrer: Referrer
    table: Table


@dataclass(frozen=True)
class _Found:
    """Rows of one table, each with the position of the step's row that it depends on."""

    table: Table
    rows: pa.Table
    owners: Positions

    def where(self, wanted: Mask) -> "_Found":
        return _Found(self.table, keep_where(self.rows, wanted), self.owners[wanted])

    def plus(self, other: "_Found | None") -> "_Found":
        if other is None:
            return self
        return _Found(self.table, pa.concat_tables([self.rows, other.rows]), np.append(self.owners, other.owners))

    @property
    def keys(self) -> Keys:
        return keys_of(self.rows, self.table, self.table.primary_key or self.rows.schema.names)

    @property
    def keys_by_owner(self) -> Keys:
        return Keys.of([pa.array(self.owners), *self.keys.columns])


class _Walk:
    """All that depends on some of the step's rows. A dependent of several of them is there once for each."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.going: dict[str, _Found] = {}  # by the table's identity
        self.found: dict[Dependents, _Found] = {}
        self.unreadable: dict[Dependents, Mask] = {}  # the step's rows that may have dependents there
        self.misfits: dict[Dependents, _Found] = {}
        self.blocking: list[_Edge] = []  # these lead to rows of the step's own table that are to stay

    def add_going(self, found: _Found) -> _Found:
        """Returns those that are new."""
        earlier = self.going.get(found.table.identity)
        if earlier is not None:
            found = found.where(Index(earlier.keys_by_owner).find(found.keys_by_owner) < 0)
        self.going[found.table.identity] = earlier.plus(found) if earlier else found
        return found

    def add(self, kind: Dependents, found: _Found) -> None:
        earlier = self.found.get(kind)
        if len(found.rows):
            self.found[kind] = earlier.plus(found) if earlier else found

    def staying(self, found: _Found) -> _Found:
        going = self.going.get(found.table.identity)
        if going is None:
            return found
        return found.where(Index(going.keys).find(found.keys) < 0)

    def reach(self) -> Positions:
        """For each of the step's rows, how many others are touched with it."""
        reach = np.zeros(self.size, np.int64)
        for found in self.found.values():
            reach += np.bincount(found.owners, minlength=self.size)
        return reach + sum(self.unreadable.values(), np.zeros(self.size, np.int64))


class Cascades:
    def __init__(self, database: Database, table: Table, shape: Shape, children: Mapping[str, ChildTable]) -> None:
        self._database = database
        self._table = table
        self._shape = shape
        self._children = children
        self._locks = False

    def with_dependents(self, operation: Operation, rows: pa.Table) -> pa.Table:
        """The rows, with what would go if they were written now."""
        if not self._reaches_others(operation, rows) and not (len(rows) and self._prunes(operation, rows)):
            return rows
        walk = self._walk(operation, rows)
        for kind in self._in_order(walk):
            found = walk.found[kind]
            if kind.effect == Effect.CHILD:
                rows = put(rows, kind.column, counted(np.bincount(found.owners, minlength=len(rows))))
                continue
            if kind.effect == Effect.SET_NULL:
                found = walk.staying(found)
            found = _once_each(found)
            rows = put(rows, kind.column, nest(found.rows, found.owners, len(rows)))
        for kind, found in walk.misfits.items():
            order = np.argsort(found.owners, kind="stable")
            rows = put(rows, kind.column, nest(take(found.rows, order), found.owners[order], len(rows)))
        for kind, concerned in walk.unreadable.items():
            rows = put(rows, kind.column, counted(concerned.astype(np.int64)))
        return put(rows, REACH, walk.reach())

    def check(self, operation: Operation, rows: pa.Table) -> None:
        """Before a write: refuses it if it would reach further than was planned."""
        if not self._reaches_others(operation, rows):
            return
        self._locks = True
        walk = self._walk(operation, rows)
        if walk.blocking:
            columns = ", ".join(walk.blocking[0].referrer.columns)
            raise Refusal(
                f"other rows of {self._table.name} refer to it by {columns}, and the database would delete or change "
                "them with it; give them another value there, or remove them from the source too",
                blocked=True,
            )
        planned = numbers(rows[REACH].fill_null(0)) if REACH in rows.schema.names else 0
        if (walk.reach() > planned).any():
            kinds = [*walk.found, *walk.unreadable]
            tables = ", ".join(dict.fromkeys(kind.table for kind in kinds))
            raise Refusal(f"rows of {tables} that were not counted refer to it, and would go with it", blocked=True)

    def count_rows(self, name: str) -> int:
        return self._database.survey(self._tables[name], None).rows

    def restore(self, rows: pa.Table, note: Callable[[Note], None]) -> None:
        """For `undo`, once the rows themselves are back."""
        for kind in to_restore_in(rows):
            dependents, _ = flatten(rows[kind.column_to_restore])
            if not len(dependents):
                continue
            if kind.effect == Effect.UNREADABLE:
                note(Note("warning", f"Rows of {kind.table} that went with these could not be seen, and are not back."))
                continue
            table = self._tables.get(kind.table)
            if table is None:
                raise Refusal(f"{kind.table} no longer depends on {self._table.name}, so its rows cannot be put back")
            if kind.effect == Effect.CASCADE:
                self._insert(table, _fitted(dependents, table))
            elif not table.primary_key:
                cells = plural(len(dependents), "value")
                note(Note("warning", f"{kind.table} has no primary key, so {cells} there could not be put back."))
            elif kind.effect == Effect.MISFIT:
                write_back(self._database, table, dependents)
            else:
                self._refer_again(table, kind, _fitted(dependents, table))

    def _insert(self, table: Table, rows: pa.Table) -> None:
        key = table.primary_key
        if key:
            found = fetched(self._database, table, [table.columns[name] for name in key], rows.select(key))
            rows = keep_where(rows, ~is_among(rows, found, table, key))
        if len(rows):
            self._database.insert(table, rows.select([n for n in rows.schema.names if table.columns[n].writable]))

    def _refer_again(self, table: Table, kind: Dependents, rows: pa.Table) -> None:
        """A foreign key that was emptied, and that somebody has filled since, stays as it is."""
        key = table.primary_key
        fields = kind.foreign_key
        edges = [edge for edges in self._edges.values() for edge in edges if edge.table.identity == table.identity]
        was_emptied = any(e.referrer.columns == fields and e.referrer.on_delete == OnDelete.SET_NULL for e in edges)
        only_blanks = fields if was_emptied else ()
        self._database.update(table, Update(rows.select([*key, *fields]), key, fields, only_blanks))

    def _reaches_others(self, operation: Operation, rows: pa.Table) -> bool:
        if not len(rows):
            return False
        if operation == Operation.DELETE:
            return not self._shape.deactivation and bool(self._children or self._spreads)
        return self._prunes(operation, rows) and self._spreads

    def _prunes(self, operation: Operation, rows: pa.Table) -> bool:
        return operation == Operation.CHANGE and bool(self._children) and BEFORE in rows.schema.names

    @cached_property
    def _edges(self) -> dict[str, list[_Edge]]:
        """By the identity of each table that a delete can reach, the keys that lead on from it."""
        edges: dict[str, list[_Edge]] = {}
        waiting = [self._table, *(child.table for child in self._children.values())]
        while waiting:
            table = waiting.pop()
            if table.identity in edges:
                continue
            referrers = [one for one in self._database.referrers(table) if one.on_delete != OnDelete.NONE]
            found = [_Edge(one, self._describe(one)) for one in referrers]
            edges[table.identity] = [edge for edge in found if not self._holds_children(table, edge)]
            readable = [edge for edge in found if edge.referrer.readable]
            waiting += [edge.table for edge in readable if edge.referrer.on_delete == OnDelete.CASCADE]
        return edges

    def _describe(self, referrer: Referrer) -> Table:
        """Of a table that the role may not read, only the name is known."""
        if referrer.readable:
            return self._database.describe(referrer.schema, referrer.table)
        return Table(referrer.table, "", f"{referrer.schema}.{referrer.table}", {}, schema=referrer.schema)

    def _holds_children(self, parent: Table, edge: _Edge) -> bool:
        """The step removes those itself, before the database can."""
        return parent.identity == self._table.identity and any(
            child.table.identity == edge.table.identity and set(child.child.parent) == set(edge.referrer.columns)
            for child in self._children.values()
        )

    @property
    def _spreads(self) -> bool:
        return any(self._edges.values())

    @cached_property
    def _tables(self) -> dict[str, Table]:
        """Each table that may have dependents, by the name that it is shown and stored under."""
        tables = {child.table.name: child.table for child in self._children.values()}
        for table in (edge.table for edges in self._edges.values() for edge in edges):
            if all(table.identity != known.identity for known in tables.values()):
                needs_schema = table.name in tables or not self._is_in_own_schema(table)
                tables[f"{table.schema}.{table.name}" if needs_schema else table.name] = table
        return tables

    def _is_in_own_schema(self, table: Table) -> bool:
        if self._table.schema is not None or table.schema is None:
            return table.schema == self._table.schema
        # The step's table is in the connection's default schema, whose name it does not tell.
        is_there = any(name == table.name for _, name in self._database.table_names(None))
        return is_there and self._database.describe(None, table.name).identity == table.identity

    def _name_of(self, table: Table) -> str:
        return next(name for name, known in self._tables.items() if known.identity == table.identity)

    def _walk(self, operation: Operation, rows: pa.Table) -> _Walk:
        walk = _Walk(len(rows))
        positions = np.arange(len(rows))
        if operation == Operation.DELETE:
            own = self._own_rows(rows, positions, walk)
            waiting = [walk.add_going(own)]
            for child in self._children.values():
                children = walk.add_going(self._children_of(own, child, walk))
                # A before-image holds only the children that have a key, so the others are kept as a cascade's are.
                has_key = complete(children.rows, child.child.shape.key)
                walk.add(Dependents(child.table.name, Effect.CHILD), children.where(has_key))
                walk.add(Dependents(child.table.name, Effect.CASCADE), children.where(~has_key))
                waiting.append(children)
        else:
            waiting = [walk.add_going(self._pruned(rows, name, walk)) for name in self._children]
        while waiting:
            going = waiting.pop(0)
            if len(going.rows):
                for edge in self._edges[going.table.identity]:
                    waiting += self._follow(going, edge, walk)
        return walk

    def _follow(self, going: _Found, edge: _Edge, walk: _Walk) -> list[_Found]:
        """Returns the rows that go in their turn."""
        referrer = edge.referrer
        name = self._name_of(edge.table)
        if not referrer.readable:
            concerned = walk.unreadable.setdefault(Dependents(name, Effect.UNREADABLE), np.zeros(walk.size, bool))
            concerned[going.owners] = True
            return []
        found = self._referring(going, referrer.referenced, edge.table, referrer.columns, walk)
        cascades = referrer.on_delete == OnDelete.CASCADE
        # The step's own table must match the source, so only the step may remove its rows or change its fields.
        if edge.table.identity == self._table.identity and (cascades or set(referrer.columns) & set(self._shape.slots)):
            if len(walk.staying(found).rows):
                walk.blocking.append(edge)
            return []
        if not cascades:
            walk.add(Dependents(name, Effect.SET_NULL, referrer.columns), found)
            return []
        found = walk.add_going(found)
        walk.add(Dependents(name, Effect.CASCADE), found)
        return [found]

    def _own_rows(self, rows: pa.Table, positions: Positions, walk: _Walk) -> _Found:
        key = self._shape.key
        return self._referring(_Found(self._table, rows, positions), key, self._table, key, walk)

    def _children_of(self, parents: _Found, child: ChildTable, walk: _Walk) -> _Found:
        link = child.child.parent
        return self._referring(parents, [column.name for column in link.values()], child.table, list(link), walk)

    def _pruned(self, changes: pa.Table, name: str, walk: _Walk) -> _Found:
        child = self._children[name]
        lost, owners = flatten(pruned(changes[name], pc.struct_field(changes[BEFORE], [name]), child.child))
        losing = np.unique(owners)
        children = self._children_of(self._own_rows(take(changes, losing), losing, walk), child, walk)
        shape = child.child.shape
        is_lost = Index(child_keys(lost, owners, shape)).find(child_keys(children.rows, children.owners, shape)) >= 0
        return children.where(is_lost)

    def _referring(
        self, parents: _Found, referenced: Sequence[str], table: Table, link: Sequence[str], walk: _Walk
    ) -> _Found:
        """The rows of `table` whose `link` holds what a parent has in `referenced`."""
        linked = [table.columns[name] for name in link]
        values = [convert(parents.rows[name], one.type).values for name, one in zip(referenced, linked, strict=True)]

        def owned(rows: pa.Table) -> _Found:
            found, positions = Groups(rows, [rows[name] for name in link], linked).all(values)
            return _Found(table, found, parents.owners[positions])

        columns = list(table.columns.values())
        keys = distinct(pa.table(values, list(link)), table)
        raw = list(self._database.fetch(table, columns, keys, lock=self._locks and table.lockable))
        if table.identity != self._table.identity and not self._locks:
            names = list(dict.fromkeys([*table.primary_key, *link]))
            for cells in (cells for rows in raw for cells in misfit_cells(rows, columns, names)):
                found = owned(cells)
                found = replace(found, rows=found.rows.drop_columns([n for n in link if n not in table.primary_key]))
                kind = Dependents(self._name_of(table), Effect.MISFIT)
                walk.misfits[kind] = found.plus(walk.misfits.get(kind))
        return owned(gathered(raw, columns))

    def _in_order(self, walk: _Walk) -> list[Dependents]:
        """Such that each table's rows can be put back after those that they refer to."""
        tables = [found.table for found in walk.found.values()]
        order = list(dict.fromkeys(table.identity for table in tables))
        needs = {table.identity: {key.table for key in table.foreign_keys} - {table.identity} for table in tables}
        with suppress(CycleError):
            order = list(TopologicalSorter(needs).static_order())

        def place(kind: Dependents) -> tuple[bool, int]:
            return kind.effect == Effect.SET_NULL, order.index(walk.found[kind].table.identity)

        return sorted(walk.found, key=place)


def _once_each(found: _Found) -> _Found:
    """Each row under only the first of its owners, in their order."""
    order = np.argsort(found.owners, kind="stable")
    found = _Found(found.table, take(found.rows, order), found.owners[order])
    return found.where(found.owners[Index(found.keys).firsts()] == found.owners)


def _fitted(rows: pa.Table, table: Table) -> pa.Table:
    """Stored rows in the columns that the table has now."""
    names = [name for name in rows.schema.names if name in table.columns]
    return pa.table({name: convert(rows[name], table.columns[name].type).values for name in names})
