"""Optional protocols by which a database's connection takes part in checks and in steps. None of them needs Arrow."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from ..definitions.actions import Action
from ..definitions.results import Counts
from .connection import Context


@dataclass(frozen=True)
class StoredSql:
    """A view, function or procedure as its database keeps it. Its names are in lower case."""

    is_view: bool
    schema: str | None  # None: it is not known, and may be any
    name: str
    is_visible: bool  # its name needs no schema
    arguments: tuple[str, ...]
    body: str  # empty where the connection's user may not read it
    is_opaque: bool = False  # a routine or a package in a language that is searched for a clock, but not followed

    @property
    def is_hidden(self) -> bool:
        return not self.body


@runtime_checkable
class StoresSql(Protocol):
    """A connection whose sources may read through views and functions, where a moving date can hide."""

    def stored_sql(self, options: Any, texts: Sequence[str], context: Context) -> list[StoredSql]:
        """The views and routines that a source's options or SQL texts name, and those that these name in turn."""
        ...


@runtime_checkable
class KnowsIndexes(Protocol):
    """A connection that can tell whether a source's rows can be found by a column without a scan."""

    def lacks_index(self, options: Any, column: str, context: Context) -> bool:
        """Whether no index of the source's table starts with the column. False where that cannot be told."""
        ...


@runtime_checkable
class ChecksSqlSteps(Protocol):
    """A connection that `sql` and `procedure` steps may name."""

    @property
    def runs_sql_steps(self) -> bool:
        """False where this particular connection can only be read."""
        ...

    def sql_step_problems(self, step: Action) -> Iterator[tuple[str, str]]:
        """Each key of the step that cannot work on this connection, and why. It does not connect."""
        ...


class RunsSqlSteps(ChecksSqlSteps, Protocol):
    """How such a connection runs those steps. Each call opens a session of its own, and closes it."""

    def run_script(self, texts: Sequence[str], context: Context) -> tuple[Counts | None, int | None]:
        """Runs the statements. Returns the rows that they wrote and selected, or None where nothing tells."""
        ...

    def call_procedure(self, name: str, arguments: Sequence[Any], context: Context) -> None: ...

    def check_connection(self, texts: Sequence[str], context: Context) -> None:
        """Raises unless a session for these statements opens. It runs none of them."""
        ...


@runtime_checkable
class CreatedOnDemand(Protocol):
    """A connection whose database need not exist before a step first writes to it."""

    @property
    def is_created_on_demand(self) -> bool:
        """True for a database that is only a file."""
        ...
