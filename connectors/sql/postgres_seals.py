"""Proves that nobody else wrote to a PostgreSQL table between two runs.

Every write gives a row a new xmin, so a sum over a hash of each row's xmin changes with any insert, update or
delete. A seal holds that sum. The one after a run is the one before it, less the rows that the run replaced,
plus those that it wrote.
"""

import json
from concurrent.futures import Future, ThreadPoolExecutor

import pyarrow as pa

from ..protocols import Survey
from .session import DatabaseError
from .staged import StagedDatabase
from .table import Table

_OWN = "age(t.xmin) <= 0"
_SCAN_GAIN = 25  # a row by key costs about this many rows of a scan


def survey(database: StagedDatabase, table: Table) -> Survey:
    rows, weight = _weigh(database, f"{table.sql} t")
    return Survey(rows, json.dumps([table.version, rows, weight]))


class Seal:
    """`reader` is still in the snapshot of the survey."""

    def __init__(self, reader: StagedDatabase, writer: StagedDatabase, table: Table, seal: str) -> None:
        self._reader, self._writer, self._table = reader, writer, table
        _, self._rows, self._weight = json.loads(seal)
        self._background = ThreadPoolExecutor(1)
        self._replaced: list[Future[tuple[int, int]]] = []
        self._written: list[pa.Table] = []
        self._written_rows = 0

    def replaced(self, keys: pa.Table) -> None:
        self._replaced.append(self._background.submit(self._weigh_keys, self._reader, keys, "true"))

    def wrote(self, keys: pa.Table) -> None:
        self._written_rows += len(keys)
        if self._written_rows * _SCAN_GAIN <= self._rows:
            self._written.append(keys)

    def finish(self) -> str | None:
        """To be called before the commit, while nobody else can touch the written rows."""
        if self._written_rows * _SCAN_GAIN > self._rows:
            ours = [_weigh(self._writer, f"{self._table.sql} t WHERE {_OWN}")]
        else:
            ours = [self._weigh_keys(self._writer, keys, _OWN) for keys in self._written]
        try:
            gone = [future.result() for future in self._replaced]
        except DatabaseError:  # the server may end a reader that was idle for long
            return None
        if sum(rows for rows, _ in ours) != self._written_rows:  # a trigger, or someone else, wrote rows too
            return None
        rows = self._rows - sum(rows for rows, _ in gone) + self._written_rows
        weight = self._weight - sum(weight for _, weight in gone) + sum(weight for _, weight in ours)
        return json.dumps([self._table.version, rows, weight])

    def close(self) -> None:
        self._background.shutdown(cancel_futures=True)

    def _weigh_keys(self, database: StagedDatabase, keys: pa.Table, condition: str) -> tuple[int, int]:
        if not len(keys):
            return 0, 0
        stage, parameters = database.stage(self._table, keys)
        database.run("SET LOCAL random_page_cost = 1.1")  # else each batch of keys may scan the table
        match = database.match(self._table, keys.schema.names)
        return _weigh(database, f"{stage} JOIN {self._table.sql} t ON {match} WHERE {condition}", parameters)


def _weigh(database: StagedDatabase, rows: str, parameters: list[object] | None = None) -> tuple[int, int]:
    count, weight = database.one_row(
        f"""SELECT coalesce(sum(n), 0), coalesce(sum(n::numeric * hash_array_extended(ARRAY[x], o::bigint)), 0)
        FROM (SELECT t.xmin AS x, t.tableoid AS o, count(*) AS n FROM {rows} GROUP BY 1, 2) writes""",
        parameters or (),
    )
    return int(count), int(weight)
