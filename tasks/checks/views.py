"""Reads the definitions of the views that a SQL source names, since one may hide a moving date."""

import re
from contextlib import closing

from ...connectors.protocols import Selection
from ...definitions.step import Source
from ..context import RunContext
from ..resolving import ResolvedSource

_INFORMATION_SCHEMA = (
    "SELECT view_definition AS body FROM information_schema.views "
    "WHERE table_schema <> 'sys' AND lower(table_name) IN ({})"
)
# By the URL's scheme, the query for the views of some names.
_DEFINITIONS = {
    "postgres": (
        "SELECT pg_get_viewdef(oid) AS body FROM pg_class WHERE relkind IN ('v', 'm') AND lower(relname) IN ({}) "
        "AND relnamespace NOT IN ('pg_catalog'::regnamespace, 'information_schema'::regnamespace)"
    ),
    "sqlite": "SELECT sql AS body FROM sqlite_master WHERE type = 'view' AND lower(name) IN ({})",
    "mariadb": _INFORMATION_SCHEMA,
    "mysql": _INFORMATION_SCHEMA,
}


def view_queries(source: ResolvedSource, run: RunContext) -> list[str]:
    """The query of each view whose name is in the source's SQL, or in that of another such view."""
    name = source.connection or ""
    connection = run.connection(name, source.place)
    url = str(getattr(connection, "url", ""))
    sql = next((sql for scheme, sql in _DEFINITIONS.items() if url.startswith(scheme)), None)
    if sql is None:
        return []
    table = source.options.selection().get("table") or ""
    names = _names_in(" ".join([f'"{table}"', *(text for _, text in source.sql_texts())]))
    asked: set[str] = set()
    queries: list[str] = []
    while names - asked:
        listed = ", ".join(f"'{name}'" for name in sorted(names - asked))
        asked |= names
        catalog = Source.model_construct(query=sql.format(listed))
        options = type(source.options).model_construct()
        with closing(connection.open_source(options, catalog, run.opening(name, source.place))) as views:
            views.open(())
            bodies = [body for chunk in views.chunks(Selection(["body"])) for body in chunk.rows[0].to_pylist()]
        for body in filter(None, bodies):
            queries.append(re.sub(r"(?is)^create\s+view\s.*?\sas\s", "", body))
            names |= _names_in(body)
    return queries


def _names_in(sql: str) -> set[str]:
    """Whatever may be a name. None holds a character that could end a quoted text."""
    return {name.lower() for name in re.findall(r"\w+", sql) + re.findall(r'["`\[]([\w -]+)["`\]]', sql)}
