"""Reads the definitions of the views and functions that a source names, since one may hide a moving date."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from ...definitions.errors import DefinitionError
from ...definitions.parameters import Values
from ...definitions.step import SourceDefinition
from ..connection import Context
from ..databases import StoredSql
from ..protocols import Selection
from . import other_catalogs
from .connect import session
from .options import SqlConnection, SqlSourceOptions
from .other_catalogs import NAMES_AT_ONCE
from .source import SqlSource

_COLUMNS = ["kind", "owner", "name", "visible", "arguments", "body"]
_POSTGRES = """
    SELECT kind, nspname::text AS owner, name::text, visible::int, arguments, body FROM (
        SELECT 'view' AS kind, relnamespace AS space, relname AS name, pg_table_is_visible(oid) AS visible,
            '' AS arguments, pg_get_viewdef(oid) AS body
        FROM pg_class WHERE relkind IN ('v', 'm') AND lower(relname) IN ({names})
        UNION ALL
        SELECT 'routine', pronamespace, proname, pg_function_is_visible(p.oid),
            coalesce(array_to_string(proargnames[1:pronargs], ','), ''),
            CASE WHEN prosrc = '' THEN pg_get_functiondef(p.oid) ELSE prosrc END
        FROM pg_proc p JOIN pg_language l ON l.oid = prolang
        WHERE lanname IN ('sql', 'plpgsql') AND lower(proname) IN ({names})
    ) stored JOIN pg_namespace n ON n.oid = space WHERE nspname NOT IN ('pg_catalog', 'information_schema')
"""
_MARIADB = """
    SELECT 'view' AS kind, table_schema AS owner, table_name AS name, table_schema = database() AS visible,
        '' AS arguments, view_definition AS body
    FROM information_schema.views WHERE table_schema <> 'sys' AND lower(table_name) IN ({names})
    UNION ALL
    SELECT 'routine', routine_schema, routine_name, routine_schema = database(),
        (SELECT group_concat(parameter_name ORDER BY ordinal_position) FROM information_schema.parameters p
            WHERE p.specific_schema = r.routine_schema AND p.specific_name = r.specific_name),
        routine_definition
    FROM information_schema.routines r WHERE routine_schema <> 'sys' AND lower(routine_name) IN ({names})
"""
_SQLITE = """
    SELECT 'view' AS kind, 'main' AS owner, name, 1 AS visible, '' AS arguments, sql AS body
    FROM sqlite_master WHERE type = 'view' AND lower(name) IN ({names})
"""
# By the URL's scheme, the query for the definitions of some names.
_CATALOG_QUERIES = {"postgres": _POSTGRES, "sqlite": _SQLITE, "mariadb": _MARIADB, "mysql": _MARIADB}
_MAY_BE_CALLED = re.compile(r"""(?i)(\w+)["`\]]?\s*\(|\b(?:call|exec|execute)\s+(?:\S+\.)?["`\[]?(\w+)""")

_Finder = Callable[[set[str]], list[StoredSql]]  # returns the definitions of some names


def read_stored_sql(connection: SqlConnection, texts: Sequence[str], context: Context) -> list[StoredSql]:
    """Each view and routine whose name is in one of the texts, or in the definition of another that is found."""
    query = None if connection.odbc else catalog_query(_CATALOG_QUERIES, connection.url or "")
    if query is not None:
        return _definitions_for(texts, partial(_select_definitions, connection, query, context))
    finders: list[_Finder] = []
    if connection.odbc:  # whose library does not tell the kind of database
        for query in (_POSTGRES, _MARIADB, _SQLITE):
            finders.append(partial(_select_definitions, connection, query, context))
    finders += [partial(_select_from_other, connection, catalog, context) for catalog in other_catalogs.CATALOGS]
    for find in finders:
        with suppress(DefinitionError):
            return _definitions_for(texts, find)
    return _without_catalog(connection, texts, context)


def _without_catalog(connection: SqlConnection, texts: Sequence[str], context: Context) -> list[StoredSql]:
    """The views that SQLAlchemy tells of. Whatever else may be a view or a routine counts as hidden."""
    if connection.odbc:
        views = [StoredSql(True, None, name, True, (), "") for name in sorted(_names_in(texts))]
    else:
        from .reflected_views import ReflectedViews  # SQLAlchemy takes a while to import

        with closing(ReflectedViews(connection, context)) as reflected:
            views = _definitions_for(texts, reflected.named)
    called = set()
    for sql in (*texts, *(view.body for view in views)):
        called.update((function or procedure).lower() for function, procedure in _MAY_BE_CALLED.findall(sql))
    return views + [StoredSql(False, None, name, True, (), "") for name in sorted(called)]


def _definitions_for(texts: Sequence[str], find: _Finder) -> list[StoredSql]:
    """Follows the names in the texts from definition to definition."""
    found = []
    asked: set[str] = set()
    names = _names_in(texts)
    while names:
        definitions = find(names)
        found += definitions
        asked |= names
        names = _names_in(definition.body for definition in definitions) - asked
    return found


def _select_definitions(connection: SqlConnection, query: str, context: Context, names: set[str]) -> list[StoredSql]:
    return [_from_row(row) for row in _select_named(connection, query, _COLUMNS, context, names)]


def _select_from_other(
    connection: SqlConnection, catalog: other_catalogs.Catalog, context: Context, names: set[str]
) -> list[StoredSql]:
    return catalog.definitions(_select_named(connection, catalog.query, other_catalogs.COLUMNS, context, names))


def _select_named(
    connection: SqlConnection, query: str, columns: Sequence[str], context: Context, names: set[str]
) -> list[dict[str, Any]]:
    """The rows of a query that has `{names}` in it."""
    ordered = sorted(names)
    rows = []
    for start in range(0, len(ordered), NAMES_AT_ONCE):
        listed = ", ".join(f"'{name}'" for name in ordered[start : start + NAMES_AT_ONCE])
        rows += select_from_catalog(connection, query.format(names=listed), columns, context, {})
    return rows


def catalog_query(queries: Mapping[str, str], url: str) -> str | None:
    """The one of these queries, by scheme, that is for the URL's database."""
    for scheme, query in queries.items():
        if url.startswith(scheme):
            return query
    return None


class _CatalogSource(SqlSource):
    """Reads a query of our own. Checking it as a user's would import sqlglot, which takes a while."""

    def _statement(self) -> str:
        return self._source.query or ""


def select_from_catalog(
    connection: SqlConnection, query: str, columns: Sequence[str], context: Context, values: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """The query's rows. `values` are for its `:name`s."""
    context = replace(context, values=Values(values))
    options = SqlSourceOptions.model_construct()
    definition = SourceDefinition.model_construct(query=query)
    rows = []
    with closing(_CatalogSource(session(connection, context), options, definition, context)) as source:
        source.open(())
        for chunk in source.chunks(Selection(columns)):
            rows += chunk.rows.to_pylist()
    return rows


def _from_row(row: dict[str, Any]) -> StoredSql:
    return StoredSql(
        is_view=row["kind"] == "view",
        schema=row["owner"].lower(),
        name=row["name"].lower(),
        is_visible=str(row["visible"]) == "1",
        arguments=tuple(re.findall(r"[^,]+", (row["arguments"] or "").lower())),
        body=row["body"] or "",
    )


def _names_in(texts: Iterable[str]) -> set[str]:
    """Whatever may be a name, in lower case. None holds a character that could end a quoted text."""
    names = []
    for sql in texts:
        names += re.findall(r"\w+", sql)
        names += re.findall(r'["`\[]([\w -]+)["`\]]', sql)
    return {name.lower() for name in names}
