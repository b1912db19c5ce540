"""One open connection that can run a user's query, with its errors put in words."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, ClassVar, Self

import pyarrow as pa

from ...concurrency.stopping import Stop
from ...definitions.column_types import ColumnType
from ...definitions.errors import SynclineError
from ...definitions.placeholders import placeholders, substitute
from ...definitions.sql_syntax import UNKNOWN
from ...delta.shape import Fold
from .logins import answered, cannot_open
from .sql_text import has_several_statements

HIDDEN = " (its own words are left out, since the job has a `sensitive` source)"


class DatabaseError(SynclineError):
    """A driver's error, put in words."""

    @property
    def is_lock_timeout(self) -> bool:
        return re.search("(?i)lock (wait )?timeout|lock not available", str(self)) is not None


class Refusal(DatabaseError):
    """The database refuses a statement for the data in it."""

    def __init__(self, reason: str, blocked: bool = False) -> None:
        super().__init__(reason)
        self.blocked = blocked  # by another row, through a unique or a foreign key


def exactly(text: pa.Array) -> pa.Array:
    """The fold of a column in which only equal text is equal."""
    return text


class Session(ABC):
    """An open connection, with all that a source needs. `Database` adds what a target needs."""

    yields_text: ClassVar[bool] = False  # results come as text, whatever their type
    keeps_times_as_text: ClassVar[bool] = False  # and so compares them letter by letter
    # Where a bound time loses its zone: the SQL function that gives an instant as seconds since 1970.
    epoch_function: ClassVar[str | None] = None
    syntax = UNKNOWN
    driver_errors: tuple[type[Exception], ...] = ()

    def __init__(self, name: str, identity: str) -> None:
        self.name = name
        self.identity = identity
        self.former_identities: tuple[str, ...] = ()  # under which a step's state may have been stored before
        self.stop = Stop()
        self.sensitive = False
        self.debug: Callable[[str], None] | None = None

    def watched(self, stop: Stop, debug: Callable[[str], None] | None, sensitive: bool) -> Self:
        """From now on `stop` ends its statements and `debug` is told of them. If `sensitive`, errors quote no value."""
        self.stop = stop
        self.debug = debug
        self.sensitive = sensitive
        return self

    def formerly(self, identity: str) -> tuple[str, ...]:
        """The former identities of a target on this connection."""
        return tuple(former + identity.removeprefix(self.identity) for former in self.former_identities)

    def interrupt(self) -> None:
        """From another thread, makes the running statement fail."""
        return

    @abstractmethod
    def result_types(self, sql: str, values: Mapping[str, Any]) -> list[tuple[str, ColumnType]]:
        """The columns of a user's query."""

    @abstractmethod
    def query(self, sql: str, values: Mapping[str, Any], columns: Sequence[str]) -> Iterator[pa.Table]:
        """These columns of the query that `result_types` was given."""

    @abstractmethod
    def close(self) -> None: ...

    def reading(self) -> None:
        """From now on this connection only reads. Closing it undoes whatever a query did."""
        return

    def pin(self, sql: str, values: Mapping[str, Any]) -> None:
        """Keeps later rows out of the query. Most databases have taken their snapshot in `result_types` already."""
        return

    def result_fold(self, sql: str, values: Mapping[str, Any], column: str) -> Fold | None:
        """How the database compares a text column of the query that `result_types` was given. None: not known."""
        return None

    def refusal(self, error: Exception) -> Refusal | None:
        """The error as a Refusal if the data is to blame. None for any other fault, such as an outage."""
        return None

    def message(self, error: Exception) -> str:
        return " ".join(str(error).split())

    def message_without_values(self, error: Exception) -> str:
        """Only what is known to hold no value, such as the error's code and a constraint's name."""
        return type(getattr(error, "orig", None) or error).__name__ + HIDDEN

    def marker(self, number: int) -> str:
        """What stands for a parameter in the driver's SQL. They are numbered from 0."""
        return "?"

    def escape(self, sql: str) -> str:
        """Keeps the driver from taking literal text for a marker."""
        return sql

    def quote(self, name: str) -> str:
        return self.escape(self.quote_plainly(name))

    def quote_plainly(self, name: str) -> str:
        """A quoted name that is not yet escaped, for SQL that is still to go through `bind`."""
        return '"' + name.replace('"', '""') + '"'

    def bindable(self, value: Any) -> Any:
        """A parameter's or a setting's value, as the driver takes it."""
        return str(value) if isinstance(value, str) else value

    def require_clear_parameters(self, sql: str) -> None:
        """Refuses a user's SQL in which the job's checks, which do not know the dialect, have found other names."""
        unclear = set(placeholders(sql, self.syntax)) ^ set(placeholders(sql))
        if not unclear:
            return
        doubt = f"leaves it unclear whether ':{min(unclear)}' is a parameter"
        if self.syntax.hash_comments:
            raise DatabaseError(f"A # comment or a \\' {doubt}. Use -- and ''.")
        raise DatabaseError(
            f"A name in [brackets] or a /* inside a comment {doubt}. "
            "Put the name in double quotes, or remove the inner /*."
        )

    def require_one_statement(self, sql: str) -> None:
        """Refuses a query of several statements, for a driver that would run them all, a COMMIT too."""
        if has_several_statements(sql, self.syntax):
            raise DatabaseError(
                "It has several statements. Keep the one that reads, and move the rest to a `sql` step."
            )

    def bind(self, sql: str, values: Mapping[str, Any], first: int = 0) -> tuple[str, list[Any]]:
        """A user's SQL with a marker for each `:name`, numbered from `first`, and their values."""
        parameters: list[Any] = []

        def marker(name: str) -> str:
            if values[name] is None:
                return "NULL"  # as a parameter it would need a type
            parameters.append(self.bindable(values[name]))
            return self.marker(first + len(parameters) - 1)

        self.require_clear_parameters(sql)
        return substitute(sql, marker, self.escape, self.syntax), parameters

    @contextmanager
    def explained(self, sql: str | None = None, times: int = 1) -> Iterator[None]:
        """Wraps each call into the driver: logs `sql` without its values, heeds a stop, and translates errors."""
        if self.debug and sql:
            line = f"{self.name}: {' '.join(sql.split())}"
            if times != 1:
                line += f" -- {times:,} times"
            self.debug(line)
        try:
            with self.stop.interrupting(self.interrupt):
                yield
        except self.driver_errors as error:
            raise self._translated(error) from None

    def _translated(self, error: Exception) -> DatabaseError:
        """Our error for the driver's. Every error of a statement comes through here."""
        reason = self.message_without_values(error) if self.sensitive else self.message(error)
        refusal = self.refusal(error)
        if refusal is None:
            return DatabaseError(answered(self.name, reason))
        if self.sensitive:
            return Refusal(reason, refusal.blocked)
        return refusal

    def unreachable(self, error: Exception) -> DatabaseError:
        return DatabaseError(cannot_open(self.name, self.message(error)))

    def close_quietly(self) -> None:
        with suppress(*self.driver_errors):
            self.close()
