"""The statements of a `sql` or a `procedure` step."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ...definitions.errors import SynclineError
from ...definitions.results import Counts
from ..connection import Context
from .connect import connector
from .database import Database
from .options import SqlConnection
from .session import DatabaseError
from .sql_text import statements_in, verb_of

_WRITES = ("INSERT", "UPDATE", "MERGE", "REPLACE", "DELETE")


def run_script(connection: SqlConnection, texts: Sequence[str], context: Context) -> tuple[Counts | None, int | None]:
    """Runs a `sql` step. Returns the rows that it wrote and those that it selected, or None where nothing tells."""
    written = None
    selected = None
    with _script(connection, context, _creates(texts)) as database:
        for text in texts:
            database.require_clear_parameters(text)
        statements = statements_in(texts, database.syntax)
        for number, sql in enumerate(statements, 1):
            verb = verb_of(sql, database.syntax)
            try:
                rows = database.perform(*database.bind(sql, context.values.bound))
            except DatabaseError as error:
                which = "the statement"
                if len(statements) > 1:
                    which = f"statement {number} of {len(statements)} ({verb})"
                raise SynclineError(f"{context.place}: {which} failed. {str(error).rstrip('.')}.") from None
            if rows < 0:
                continue
            if verb == "SELECT":
                selected = (selected or 0) + rows
            elif verb in _WRITES:
                written = (written or Counts()) + _counts_of(verb, rows)
    return written, selected


def _counts_of(verb: str, rows: int) -> Counts:
    if verb == "DELETE":
        return Counts(deleted=rows)
    if verb == "INSERT":
        return Counts(read=rows, added=rows)
    return Counts(read=rows, changed=rows)


def call_procedure(connection: SqlConnection, name: str, arguments: Sequence[Any], context: Context) -> None:
    values = {f"a{number}": value for number, value in enumerate(arguments)}
    with _script(connection, context) as database:
        database.perform(*database.bind(database.call(name, list(values)), values))


def check_connection(connection: SqlConnection, texts: Sequence[str], context: Context) -> None:
    connector(connection, context, _creates(texts))().close_quietly()


def _creates(texts: Sequence[str]) -> bool:
    """Whether a statement makes something, so that a SQLite file need not exist yet."""
    return any(verb_of(sql) == "CREATE" for sql in statements_in(texts))


@contextmanager
def _script(connection: SqlConnection, context: Context, may_create: bool = False) -> Iterator[Database]:
    """A connection for a step's statements, committed at the end unless the step has no transaction."""
    database = connector(connection, context, may_create)()
    try:
        database.begin_script(context.transaction)
        yield database
        if context.transaction:
            database.commit()
    except DatabaseError as error:
        commits = context.transaction and "transaction termination" in str(error)
        hint = " A procedure that commits by itself needs `transaction: false`." if commits else ""
        raise SynclineError(f"{context.place}: {str(error).rstrip('.')}.{hint}") from None
    finally:
        database.close_quietly()
