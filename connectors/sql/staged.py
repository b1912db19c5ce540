"""Databases that take a batch as a table of its own, and apply it in one statement."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import pyarrow as pa

from ...delta.arrays import slices
from ...delta.rows import kept
from .database import Bound, Database, Update
from .table import Table


class StagedDatabase(Database):
    """A database that joins a table `t` to a staged batch `s`, in place of a statement for each row."""

    batch_rows: ClassVar[int] = 50_000
    assigns_through_alias: ClassVar[bool] = False

    @abstractmethod
    def stage(self, table: Table, rows: pa.Table) -> tuple[str, list[Any]]:
        """SQL for a table `s` that holds the rows in columns c0, c1…, and its parameters."""

    @abstractmethod
    def update_from(self, table: Table, stage: str, parameters: list[Any], match: str, assignments: str) -> int: ...

    @abstractmethod
    def delete_from(self, table: Table, stage: str, parameters: list[Any], match: str, key: Sequence[str]) -> int: ...

    def equal(self, table: Table, name: str, staged: str) -> str:
        """The condition that a column of `t` equals a staged value."""
        return f"t.{self.quote(name)} = {staged}"

    def joined_to_keys(self, table: Table, keys: pa.Table, source: str, parameters: list[Any]) -> Iterator[Bound]:
        for batch in slices(keys, self.batch_rows):
            stage, staged = self.stage(table, batch)
            yield f"{stage} JOIN {source} t ON {self.match(table, keys.schema.names)}", [*staged, *parameters]

    def update(self, table: Table, update: Update) -> int:
        rows, match, assignments = self.update_parts(table, update)
        stage, parameters = self.stage(table, rows)
        return self.update_from(table, stage, parameters, match, assignments)

    def update_parts(self, table: Table, update: Update) -> tuple[pa.Table, str, str]:
        """The rows to be staged for an update, the condition that joins them, and its SET list."""
        flags = [kept(name) for name in update.fields if kept(name) in update.rows.schema.names]
        names = [*update.key, *update.fields, *flags]
        target = "t." if self.assigns_through_alias else ""
        assignments = self.assignments(table, update, lambda name: f"s.c{names.index(name)}", "t.", target)
        match = self.match(table, update.key)
        if update.condition:
            match += f" AND {update.condition}"
        return self.with_flags_as_numbers(update).select(names), match, assignments

    def delete(self, table: Table, keys: pa.Table) -> int:
        names = keys.schema.names
        stage, parameters = self.stage(table, keys)
        return self.delete_from(table, stage, parameters, self.match(table, names), names)

    def match(self, table: Table, key: Sequence[str]) -> str:
        """The condition that joins `t` to `s`, whose first columns hold the key."""
        return " AND ".join(self.equal(table, name, f"s.c{number}") for number, name in enumerate(key))
