"""Finds the table that a job names, with or without its schema and in any case."""

from ...definitions.document import Place
from ...definitions.errors import DefinitionError, suggestion
from .database import Database
from .sql_text import unquoted


class NoSuchTable(DefinitionError):
    pass


def find_table(database: Database, name: str, place: Place) -> tuple[str | None, str]:
    schema, dot, rest = name.partition(".")
    known: list[str] = []
    for wanted_schema, wanted in [(None, name), *([(unquoted(schema), rest)] if dot else [])]:
        tables = database.table_names(wanted_schema)
        for fold in (str, str.casefold):
            found = [table for table in tables if fold(table[1]) in (fold(wanted), fold(unquoted(wanted)))]
            if found:
                return min(found, key=lambda table: table[0] != wanted_schema)
        known += [f"{schema}.{table}" if wanted_schema else table for _, table in tables]
    raise NoSuchTable(
        f"{place}: the connection '{database.name}' has no table '{name}'. {suggestion(name, known, 'tables')}"
    )
