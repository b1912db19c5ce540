"""A source's rows as mapping sees them: typed, filtered, and each with its file and line."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from ..connectors.given import GivenSource, as_table, types_of
from ..connectors.protocols import BrokenRecord, Selection, Source
from ..definitions.column_types import ColumnType
from ..definitions.document import Place
from ..definitions.errors import SynclineError, suggestion
from ..definitions.names import find_name
from ..definitions.placeholders import all_of
from ..delta.arrays import keep_where, present, put, slices
from ..delta.cells import Cells
from ..delta.rejects import report
from ..delta.rows import FILE, LINE
from ..delta.spelling import arrow_type
from ..delta.text import unified
from ..delta.tracing import with_origins
from ..delta.values import convert
from .context import RunContext
from .resolving import ResolvedSource

if TYPE_CHECKING:
    from ..delta.expressions import Expression

Flaws = dict[str | None, Cells]  # by source column, what is wrong with a row before it is mapped


class Feed:
    def __init__(self, source: ResolvedSource, run: RunContext, files: list[str], reads: bool = True) -> None:
        """`files` is the step's list of files, to which this adds. Unless it `reads`, it has no rows."""
        self._resolved, self._run, self._files, self.reads = source, run, files, reads
        self._source = self._open_source()
        self._used: dict[str, None] = {}
        self._conversions: dict[str, ColumnType] = {}
        self._where: Expression | None = None
        self._whole: pa.Table | None = None
        self.unusable: list[pa.Table] = []  # reject entries for records that never became rows

    def _open_source(self) -> Source:
        source, run = self._resolved, self._run
        if not self.reads:
            return GivenSource(pa.table({}))
        if source.connection:
            context = run.opening(source.connection, source.place)
            return run.connection(source.connection, source.place).open_source(
                source.options, source.definition, context
            )
        if run.data is None:
            raise (source.place / "given").error("this step takes its rows from Python. Call run_job(…, data=rows).")
        return GivenSource(as_table(run.data, "The data given to run_job"))

    def open(
        self, wanted: Sequence[str], assumed: Sequence[str], hook: Callable[[pa.Table], Any] | None = None
    ) -> None:
        """A source with nothing to read has no columns, and is then taken to have the `assumed` ones."""
        definition, place = self._resolved.definition, self._resolved.place
        self.reading = self._source.open([*wanted, *definition.types])
        self.types = dict(self.reading.columns)
        if not self.types:
            self.types, self._whole = dict.fromkeys(assumed), pa.table({})
            return
        if self.reading.spelled_as_text:
            self._conversions = {n: t for n, t in self.types.items() if t and (t.kind != "text" or t.padded)}
        for name, type in definition.types.items():
            column = self.column(name, place / "types" / name)
            self.types[column] = self._conversions[column] = type
        filters_here = not self._resolved.filters_rows
        if filters_here and (conditions := definition.conditions(self._run.values.supplied)):
            condition = all_of(conditions) if conditions[1:] else conditions[0]
            self._where = self.expression(condition, place / ("where" if definition.where else "narrow"))
        if hook or (filters_here and definition.query):
            self._transform(definition.query if filters_here else None, hook)

    @property
    def is_void(self) -> bool:
        return not self.reading.columns

    def column(self, name: str, place: Place) -> str:
        """The source's own name for a column, which will now be read."""
        if (column := find_name(name, self.types)) is None:
            if not self.is_void:
                raise place.error(f"the source has no column '{name}'. {suggestion(name, self.types, 'columns')}")
            self.types[column := name] = None
        self._used[column] = None
        return column

    def expression(self, text: str, place: Place) -> "Expression":
        from ..delta.expressions import Expression  # DuckDB takes a while to import

        expression = Expression(text, self.types, self._run.calculator, place)
        self._used |= dict.fromkeys(expression.inputs.values())
        return expression

    @property
    def used(self) -> list[str]:
        return list(self._used) or list(self.types)[:1]

    def tables(self, size: int | None = None) -> Iterator[pa.Table]:
        """The used columns as they are read, to be passed through `prepare`."""
        if self._whole is None:
            tables = self._read(self.used)
        else:
            tables = slices(self._whole.select([*self.used, FILE, LINE]), 1 << 16) if len(self._whole) else ()
        for rows in tables:
            yield from slices(rows, size) if size else [rows]

    def prepare(self, rows: pa.Table) -> tuple[pa.Table, Flaws]:
        flaws: Flaws = {}
        for name in (name for name in rows.schema.names if name in self._conversions):
            typed = convert(rows[name], self._conversions[name])
            if typed.faults is not None:
                flaws[name] = Cells(rows[name].combine_chunks(), typed.faults)
            rows = put(rows, name, typed.values)
        if self._where is None:
            return rows, flaws
        wanted, faults = self._where.condition(rows)
        if faults is not None:
            flaws["where"] = Cells(pa.nulls(len(rows)), faults)
        # A row is left out only where the condition could be told.
        for name in ("where", *self._where.inputs.values()):
            if name in flaws:
                wanted = wanted | present(flaws[name].faults)
        flaws = {n: Cells(keep_where(c.values, wanted), keep_where(c.faults, wanted)) for n, c in flaws.items()}
        return keep_where(rows, wanted), flaws

    def close(self) -> None:
        self._source.close()

    def _read(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        done = 0
        for chunk in self._source.chunks(Selection(columns)):
            if chunk.file is not None and chunk.file not in self._files:
                self._files.append(chunk.file)
            file, size = -1 if chunk.file is None else self._files.index(chunk.file), len(chunk.rows)
            if chunk.broken:
                self.unusable.append(_entries(chunk.broken, file))
            lines = np.arange(done + 1, done + size + 1) if chunk.lines is None else chunk.lines
            done += size
            if size:
                yield put(put(chunk.rows, FILE, np.full(size, file, np.int32)), LINE, lines)

    def _transform(self, query: str | None, hook: Callable[[pa.Table], Any] | None) -> None:
        """A query or a hook may combine rows, so it gets them all at once."""
        before = self._sound(self._read(list(self.types)), list(self.types))
        rows = before.drop_columns([FILE, LINE])
        if query:
            from ..delta.expressions import Query

            rows = Query(query, self.types, self._run.calculator, self._resolved.place / "query").run(rows)
        if hook and (result := hook(rows)) is not None:
            rows = as_table(result, "What `on_rows` returned")
        elif hook:
            raise SynclineError("The `on_rows` hook returned nothing. It must return the rows.")
        if len(set(rows.schema.names)) < rows.num_columns:
            raise self._resolved.place.error("two columns of the result have one name. Rename one.")
        self.types = {
            name: self.types.get(name) if type is None else type for name, type in types_of(rows.schema).items()
        }
        self._whole, self._used, self._conversions, self._where = with_origins(rows, before), {}, {}, None

    def _sound(self, tables: Iterable[pa.Table], columns: Sequence[str]) -> pa.Table:
        sound = []
        for rows, flaws in map(self.prepare, tables):
            flawed = np.zeros(len(rows), bool)
            for name, cells in flaws.items():
                fresh = present(cells.faults) & ~flawed
                reasons, values = keep_where(cells.faults, fresh), keep_where(cells.values, fresh)
                self.unusable.append(report(keep_where(rows, fresh), (), reasons, field=name, value=values))
                flawed |= fresh
            sound.append(keep_where(rows, ~flawed))
        return unified(sound) if sound else self.no_rows(columns)

    def no_rows(self, columns: Sequence[str]) -> pa.Table:
        kinds = [(name, arrow_type(type) if (type := self.types[name]) else pa.string()) for name in columns]
        return pa.schema([*kinds, (FILE, pa.int32()), (LINE, pa.int64())]).empty_table()


def _entries(records: Sequence[BrokenRecord], file: int) -> pa.Table:
    places = pa.table({FILE: pa.array([file] * len(records), pa.int32()), LINE: [record.line for record in records]})
    return report(
        places,
        (),
        [record.reason for record in records],
        value=pa.array([r.text for r in records], pa.string()),
    )
