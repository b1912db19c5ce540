"""Finds the tables that triggers may remove rows from, in a database of which Syncline knows no counter."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from ..databases import StoredSql
from . import other_catalogs
from .database import TableName
from .other_catalogs import COLUMNS, NAMES_AT_ONCE, Catalog
from .reflection import may_read
from .session import DatabaseError
from .table import Table
from .trigger_texts import Cascading, TriggerTexts, named, names_in, with_cascades
from .uncounted import EMPTIED, Reach, UncountedTables

if TYPE_CHECKING:
    from .sqlalchemy_database import SqlAlchemyDatabase

_NAME = r'(?:[\w$]+|"[^"]+"|`[^`]+`|\[[^\]]+\])'
# SQL Server may have TOP or an alias before FROM, and needs no FROM, nor does Oracle. @ and # start temporary tables.
_DELETED = re.compile(
    rf"(?i)\b(?:TRUNCATE(?:\s+TABLE)?|(?<!THEN )DELETE(?:\s+TOP\s*\(\w+\))?(?:(?:\s+{_NAME})?\s+FROM)?)(?:\s+ONLY)?\s+"
    rf"(?:{_NAME}?\.)*(?!(?:FROM|WHERE|WHEN|OUTPUT|TOP|TABLE)\b)({_NAME})"
)


def triggered_tables(database: "SqlAlchemyDatabase", written: Sequence[Table]) -> UncountedTables:
    """Goes by the first catalog that the database has."""
    for catalog in other_catalogs.CATALOGS:
        with suppress(DatabaseError), database.savepoint():
            _select(database, catalog, catalog.triggers, {written[0].name})
            break
    else:
        return UncountedTables()
    return ReflectedTriggers(database, catalog, written)


class ReflectedTriggers(TriggerTexts):
    """Nothing shows whether a trigger has deleted, so all tables within reach are counted for each batch."""

    def __init__(self, database: "SqlAlchemyDatabase", catalog: Catalog, written: Sequence[Table]) -> None:
        self._database = database
        self._catalog = catalog
        default, self._all_schemas = database.schema_names()
        self._written = {(table.schema or default, table.name) for table in written}
        self._not_tables: set[str] = set()  # the names of views and synonyms, in lower case
        schemas = {schema for schema, _ in self._written if schema}
        super().__init__(database.syntax, schemas, {table.name for table in written})

    def expected(self) -> frozenset[TableName]:
        return self._reach.tables

    def reached(self, counted: Counter[TableName]) -> Reach:
        return self._reach

    def _definitions(self, names: set[str]) -> Iterable[tuple[bool, str, str | None]]:
        # Unlike MariaDB's, the cascades of these databases set off triggers.
        cascaded = with_cascades(named(self._cascading, names), self._cascading)
        tables = names | {name for _, name in cascaded}
        found = _select(self._database, self._catalog, self._catalog.triggers, tables)
        stored = _select(self._database, self._catalog, self._catalog.query, names)
        self._not_tables = {definition.name for definition in stored if definition.is_view}
        if not found:  # then only a view that can be read may lead to a trigger
            stored = [definition for definition in stored if definition.is_view and definition.body]
        return [(definition.is_view, definition.schema or "", definition.body) for definition in found + stored]

    @cached_property
    def _cascading(self) -> Cascading:
        return self._database.cascading_keys()

    @cached_property
    def _reach(self) -> Reach:
        if not (self._removing or self._has_hidden_text):
            return Reach()
        in_question = {name.lower() for name in self._schemas | names_in(self._removing)}
        tables: set[TableName] = set()
        for schema in self._all_schemas:
            if schema.lower() in in_question:
                tables.update((schema, name) for name in self._database.base_tables(schema))
        # The step's own removals are subtracted from the counts, so their tables are counted too.
        reached = self._within_reach(tables, self._cascading) | with_cascades(self._written & tables, self._cascading)
        readable = frozenset(name for name in reached if may_read(self._database, name))
        deleted = self._deleted_names()
        cascaded = with_cascades(named(tables, deleted), self._cascading)
        unseen = deleted - {name.lower() for _, name in tables} - self._not_tables
        unseen |= {name for _, name in cascaded - readable}
        truncates = any(re.search(r"(?i)\bTRUNCATE\s", statement) for statement in self._removing)
        return Reach(readable, if_emptied=EMPTIED if truncates else None, unseen=tuple(sorted(unseen)))

    def _deleted_names(self) -> set[str]:
        """The names, in lower case, of what the statements delete from."""
        names = set()
        for statement in self._removing:
            for spelled in _DELETED.findall(statement):
                is_query = re.search(rf"(?i){re.escape(spelled)}\s+AS\s*\(", statement)  # of a WITH
                if not is_query:
                    names.add(spelled.strip('"`[]').lower())
        return names


def _select(database: "SqlAlchemyDatabase", catalog: Catalog, query: str, names: set[str]) -> list[StoredSql]:
    """The definitions that one of the catalog's queries has for these names."""
    ordered = sorted({name.lower() for name in names})
    rows = []
    for start in range(0, len(ordered), NAMES_AT_ONCE):
        some = ordered[start : start + NAMES_AT_ONCE]
        markers = ", ".join(database.marker(number) for number in range(len(some)))
        rows += database.all_rows(query.format(names=markers), some)
    return catalog.definitions([dict(zip(COLUMNS, row, strict=True)) for row in rows])
