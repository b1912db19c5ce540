"""Finds the tables from which MariaDB's triggers may remove rows, with those that foreign keys cascade to from there.

The server's own counter is one for all tables, and leaves out cascades. It only shows that a trigger has deleted.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

from ..database import UNKNOWN_TABLE, Database, TableName
from ..session import DatabaseError
from ..table import Table
from ..trigger_texts import TriggerTexts, names_in
from ..uncounted import Reach

_SYSTEM = "('information_schema', 'mysql', 'performance_schema', 'sys')"
# What runs when a statement names a table, a routine or a view. A text that the role may not read is empty.
_DEFINITIONS = f"""
    SELECT 'trigger', event_object_schema, action_statement FROM information_schema.triggers
    WHERE event_object_schema IN ({{schemas}}) AND event_object_table IN ({{names}})
    UNION ALL
    SELECT 'routine', routine_schema, routine_definition FROM information_schema.routines
    WHERE routine_schema IN ({{schemas}}) AND routine_name IN ({{names}}) AND routine_schema NOT IN {_SYSTEM}
    UNION ALL
    SELECT 'view', table_schema, view_definition FROM information_schema.views
    WHERE table_schema IN ({{schemas}}) AND table_name IN ({{names}}) AND table_schema NOT IN {_SYSTEM}
"""
_TABLES = """
    SELECT table_schema, table_name, transactions FROM information_schema.tables
    LEFT JOIN information_schema.engines USING (engine)
    WHERE table_schema IN ({schemas}) AND table_type IN ('BASE TABLE', 'SYSTEM VERSIONED')
"""
_FOREIGN_KEYS = """
    SELECT DISTINCT table_schema, table_name, constraint_name, referenced_table_schema, referenced_table_name
    FROM information_schema.key_column_usage WHERE referenced_table_name IS NOT NULL
"""
# A role that may only read a table is not shown its keys here, and those are taken to cascade.
_OTHER_RULES = """
    SELECT constraint_schema, table_name, constraint_name FROM information_schema.referential_constraints
    WHERE delete_rule <> 'CASCADE'
"""
_NO_SUCH_TABLE = 1146
_UNSEEN = "what the database cascades to from a trigger's deletes cannot be counted; grant SELECT on the whole database"


class TriggeredTables(TriggerTexts):
    """The tables are counted only for a batch with which a trigger may delete, or has."""

    def __init__(self, database: Database, written: Sequence[Table]) -> None:
        self._database = database
        (default,) = database.one_row("SELECT database()")
        schemas = {table.schema or default for table in written}
        super().__init__(database.syntax, schemas, {table.name for table in written})

    def expected(self) -> frozenset[TableName]:
        tables: frozenset[TableName] = frozenset()
        if self._has_hidden_text:
            # Most triggers delete nothing. But a table without transactions cannot be counted after the fact.
            tables = frozenset(name for name, has_transactions in self._tables.items() if not has_transactions)
        elif self._removing:
            tables = self._reachable
        if tables and self._sees_all:
            return tables
        return frozenset()

    def reached(self, counted: Counter[TableName]) -> Reach:
        if not counted[UNKNOWN_TABLE]:
            return Reach()
        if not self._sees_all:
            return Reach(is_complete=False, if_elsewhere=_UNSEEN)
        return Reach(self._reachable, is_complete=self._is_known)

    def _definitions(self, names: set[str]) -> Iterable[tuple[bool, str, str | None]]:
        schemas = sorted(self._schemas | names)  # any word may be a schema
        sql = _DEFINITIONS.format(schemas=_markers(schemas), names=_markers(names))
        rows = self._database.all_rows(sql, [*schemas, *names] * 3)
        return [(kind == "view", schema, text) for kind, schema, text in rows]

    @cached_property
    def _tables(self) -> dict[TableName, bool]:
        """Each table of the schemas that are in question, with whether it has transactions."""
        schemas = sorted(self._schemas | names_in(self._removing))
        rows = self._database.all_rows(_TABLES.format(schemas=_markers(schemas)), schemas)
        return {(schema, name): transactions == "YES" for schema, name, transactions in rows}

    @cached_property
    def _reachable(self) -> frozenset[TableName]:
        other_rules = {tuple(row) for row in self._database.all_rows(_OTHER_RULES)}
        cascades: dict[TableName, set[TableName]] = {}
        for schema, name, constraint, parent_schema, parent in self._database.all_rows(_FOREIGN_KEYS):
            if (schema, name, constraint) not in other_rules:
                cascades.setdefault((parent_schema, parent), set()).add((schema, name))
        return frozenset(self._within_reach(self._tables, cascades))

    @cached_property
    def _sees_all(self) -> bool:
        """Whether no table is hidden from the role, in the schemas that are in question."""
        schemas = self._schemas | {schema for schema, _ in self._reachable}
        return all(self._may_read_all_of(schema) for schema in schemas)

    def _may_read_all_of(self, schema: str | None) -> bool:
        """The server admits that a table does not exist only to a role that could have read it."""
        try:
            self._database.count_rows((schema, "syncline_absent"))
        except DatabaseError:
            return any(int(code) == _NO_SUCH_TABLE for _, code, _ in self._database.all_rows("SHOW ERRORS"))
        return True


def _markers(values: Iterable[str]) -> str:
    return ", ".join("%s" for _ in values)
