"""Notices the rows that triggers and rules remove. No catalog foretells them, so the database's counters are read.

Where the counters miss a table's losses, its rows are counted before and after the batch.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from ..protocols import Outcomes, TriggerLoss
from .database import UNKNOWN_TABLE, Database, TableName
from .session import Refusal
from .table import Table
from .uncounted import Reach, UncountedTables

Removal = tuple[Table, int]  # so many rows of a table, which the step or a foreign key removes


class _Unmeasured(Refusal):
    """A batch has reached a table whose earlier size is not known."""


@dataclass(frozen=True)
class _Observation:
    """What some statements were to remove, and what the counters say that they did."""

    counted: Counter[TableName]
    planned: Sequence[Removal]
    ignored: Sequence[Table]


class TriggerWatch:
    """Adds up what one writer's deletes remove beyond their plan. What a savepoint takes back does not count."""

    def __init__(self, database: Database, table: Table, children: Sequence[Table]) -> None:
        self._database = database
        self._table = table
        self._children = children
        self._is_on: bool | None = None
        self._uncounted = UncountedTables()
        self._reach = Reach()  # of the latest batch
        self._sizes: dict[TableName, int] = {}  # before it
        self._observations: list[_Observation] = []

    def start(self) -> bool:
        """Returns whether triggers may delete, and the database can tell. Call it outside any savepoint."""
        if self._is_on is None:
            self._is_on = self._database.start_counting_deletes()
            if self._is_on:
                self._uncounted = self._database.uncounted_tables([self._table, *self._children])
        return self._is_on

    def write(self, batch: Callable[[], Outcomes]) -> tuple[Outcomes, list[TriggerLoss]]:
        """Writes a batch. Returns its outcomes, and the rows that triggers have removed with it, by table.

        If it reaches a table that was not counted before, it is taken back and written again.
        """
        self._observations = []
        self._sizes = {}
        self._measure(self._uncounted.expected())
        while True:
            self._measure(self._reach.tables)
            with suppress(_Unmeasured), self.savepoint():
                outcomes = batch()
                self._reach = self._uncounted.reached(self._counted())
                if self._table.transactional and not self._reach.tables <= self._sizes.keys():
                    raise _Unmeasured("")
                return outcomes, self._losses()

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        size = len(self._observations)
        try:
            with self._database.savepoint():
                yield
        except Refusal:
            del self._observations[size:]
            raise

    @contextmanager
    def watching(self, planned: Sequence[Removal], ignored: Sequence[Table] = ()) -> Iterator[None]:
        """Around statements that remove `planned`, and any number of rows of `ignored`."""
        if not self._is_on:
            yield
            return
        before = self._database.count_deletes()
        yield
        counted = self._database.count_deletes()
        counted.subtract(before)
        self._observations.append(_Observation(+counted, planned, ignored))

    def _measure(self, tables: frozenset[TableName]) -> None:
        for name in tables - self._sizes.keys():
            self._sizes[name] = self._database.count_rows(name)

    def _counted(self) -> Counter[TableName]:
        return sum((observation.counted for observation in self._observations), Counter())

    def _losses(self) -> list[TriggerLoss]:
        reach = self._reach
        lost = self._counted()
        in_all = lost.pop(UNKNOWN_TABLE, 0)
        left = {name: self._database.count_rows(name) for name in reach.tables & self._sizes.keys()}
        for name, rows in left.items():
            lost[name] = self._sizes[name] - rows
        planned = self._planned()
        if in_all:  # then only the measured tables have counts, and a view's rows are those of one of them
            planned = [
                (table, rows) for table, rows in planned if table.hides_triggers or _name_in(lost, table) in left
            ]
        ignored = [table for observation in self._observations for table in observation.ignored]
        lost = _beyond(+lost, planned, ignored)

        losses = []
        for name, rows in lost.items():
            reason = reach.if_emptied if left.get(name) == 0 else None
            losses.append(TriggerLoss(self._label(name), rows, partial(self._database.count_rows, name), reason))
        elsewhere = in_all - lost.total()
        if elsewhere > 0 and not reach.is_complete:
            own = (self._table.schema, self._table.name)
            losses.append(TriggerLoss(None, elsewhere, partial(self._database.count_rows, own), reach.if_elsewhere))
        for table in reach.unseen:
            reason = f"a trigger deletes from {table}, whose rows cannot be counted; grant SELECT on it"
            losses.append(TriggerLoss(table, 0, int, reason))
        return losses

    def _planned(self) -> list[Removal]:
        """What the batch was to remove, with each table once."""
        tables = {}
        totals: Counter[str] = Counter()
        for observation in self._observations:
            for table, rows in observation.planned:
                tables[table.identity] = table
                totals[table.identity] += rows
        return [(table, totals[identity]) for identity, table in tables.items()]

    def _label(self, name: TableName) -> str:
        schema, table = name
        if self._table.schema in (None, schema):
            return table
        return f"{schema}.{table}"


def _beyond(lost: Counter[TableName], planned: Sequence[Removal], ignored: Sequence[Table]) -> Counter[TableName]:
    """The losses without those that were to be expected."""
    for table in ignored:
        del lost[_name_in(lost, table)]
    elsewhere = []
    for table, rows in planned:
        name = _name_in(lost, table)
        elsewhere.append(rows - lost[name])
        lost[name] -= rows
    lost = +lost
    # The rows of a view, or of a table that others inherit from, are counted under another name.
    for rows in elsewhere:
        while rows > 0 and lost:
            name = min(lost, key=lambda name, rows=rows: abs(lost[name] - rows))
            taken = min(rows, lost[name])
            lost -= Counter({name: taken})
            rows -= taken
    return lost


def _name_in(lost: Counter[TableName], table: Table) -> TableName:
    for schema, name in lost:
        if name == table.name and table.schema in (None, schema):
            return schema, name
    return table.schema, table.name
