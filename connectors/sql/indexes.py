"""Tells whether a table has an index that starts with a column."""

from contextlib import suppress

from ...definitions.errors import DefinitionError
from ..connection import Context
from .options import SqlConnection
from .stored_sql import catalog_query, select_from_catalog

# Each gives one row for a table, with the first column of each of its indexes, and none for a view.
_POSTGRES = """
    SELECT a.attname::text AS name FROM pg_class c
    LEFT JOIN pg_index i ON i.indrelid = c.oid
    LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = i.indkey[0]
    WHERE lower(c.relname) = :table AND c.relkind IN ('r', 'p')
"""
_MARIADB = """
    SELECT s.column_name AS name FROM information_schema.tables t
    LEFT JOIN information_schema.statistics s
        ON s.table_schema = t.table_schema AND s.table_name = t.table_name AND s.seq_in_index = 1
    WHERE lower(t.table_name) = :table AND t.table_type <> 'VIEW' AND t.table_schema = database()
"""
_SQLITE = """
    SELECT c.name AS name FROM sqlite_master t
    LEFT JOIN pragma_index_list(t.name) i LEFT JOIN pragma_index_info(i.name) c ON c.seqno = 0
    WHERE lower(t.name) = :table AND t.type = 'table'
    UNION ALL
    SELECT c.name FROM sqlite_master t, pragma_table_info(t.name) c
    WHERE lower(t.name) = :table AND t.type = 'table' AND c.pk = 1
"""
_QUERIES = {"postgres": _POSTGRES, "sqlite": _SQLITE, "mariadb": _MARIADB, "mysql": _MARIADB}


def lacks_index(connection: SqlConnection, table: str, column: str, context: Context) -> bool:
    """Whether no index of the table starts with the column. False where that cannot be told, as for a view."""
    values = {"table": table.rpartition(".")[2].strip('"`').lower()}
    rows = []
    query = catalog_query(_QUERIES, connection.url or "")
    if query:
        rows = select_from_catalog(connection, query, ["name"], context, values)
    elif connection.odbc:
        for query in (_POSTGRES, _MARIADB, _SQLITE):  # the library does not tell the kind of database
            with suppress(DefinitionError):
                rows = select_from_catalog(connection, query, ["name"], context, values)
                break
    return bool(rows) and not any((row["name"] or "").lower() == column.lower() for row in rows)
