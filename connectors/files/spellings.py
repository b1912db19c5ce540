"""Reads a file's numbers and dates in the one spelling that their column admits."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from ...definitions.column_types import ColumnType
from ...delta.arrays import Mask, choose, put
from ...delta.rows import flaw
from ...delta.text import as_text, is_text
from ..protocols import Chunk
from .spelling_dates import Dates
from .spelling_numbers import Numbers
from .spelling_tally import Lines, Tally


@dataclass(frozen=True)
class SheetChunk(Chunk):
    """Some cells were not text. Real numbers and dates are spelled plainly, and say nothing of how the others are."""

    # Both by the column's position, since columns are renamed on the way.
    typed: Sequence[Mask] = ()
    errors: Mapping[int, pa.Array] = field(default_factory=dict)  # why a cell has no value


def respelled(
    chunks: Iterable[Chunk],
    kinds: Mapping[str, ColumnType],
    reread: Callable[[Sequence[str]], Iterator[Chunk]],
    sensitive: bool = False,
) -> Iterator[Chunk]:
    """One file's chunks, with the columns in `kinds` spelled plainly. `reread` starts at the file's first row."""
    kinds = {name: type for name, type in kinds.items() if type.is_number or type.has_date or type.kind == "time"}
    chunks, tallies = iter(chunks), dict[str, Tally]()
    count = partial(_count, kinds=kinds, sensitive=sensitive)
    for number, chunk in enumerate(chunks):
        columns = count(chunk, tallies, quickly=True)
        early = {name: reading for name, column in columns.items() if (reading := column.early_reading(tallies[name]))}
        if len(early) == len(columns):
            yield _rewritten(chunk, columns, early)
            continue
        following, names, tallies = list(islice(chunks, 1)), list(tallies), {}
        for part in reread(names) if number or following else [chunk]:
            count(part, tallies, quickly=False)
        readings = _readings(tallies, kinds)
        yield _rewritten(chunk, columns, readings)
        for later in chain(following, chunks):
            yield _rewritten(later, count(later, {}, quickly=False), readings)
        return
    _readings(tallies, kinds)  # a late value may contradict the early ones


def _count(
    chunk: Chunk, tallies: dict[str, Tally], kinds: Mapping[str, ColumnType], sensitive: bool, quickly: bool
) -> dict[str, Numbers | Dates]:
    """Adds the chunk to the tallies, and returns those of its columns that may need rewriting."""
    columns: dict[str, Numbers | Dates] = {}
    lines: Lines = np.arange(1, len(chunk.rows) + 1) if chunk.lines is None else chunk.lines
    for name, type in kinds.items():
        if not len(chunk.rows) or name not in chunk.rows.schema.names or not is_text(chunk.rows[name].type):
            continue
        tally, text = tallies.setdefault(name, Tally(chunk.file, name, sensitive)), as_text(chunk.rows[name])
        if (typed := _typed(chunk, name)) is not None:
            tally.counts.update(dict.fromkeys(("typed", "1"), int(typed.sum())))
            text = choose(typed, pa.scalar(None, pa.string()), text)
        family = _family(type)
        if not ((quickly or family is Dates) and family.counted_as_plain(text, tally, lines)):
            columns[name] = family(text)
            columns[name].count(tally, lines)
    return columns


def _readings(tallies: Mapping[str, Tally], kinds: Mapping[str, ColumnType]) -> dict[str, str]:
    return {
        name: _family(kinds[name]).reading(tally, kinds[name], [one for one in tallies.values() if one is not tally])
        for name, tally in tallies.items()
    }


def _rewritten(chunk: Chunk, columns: Mapping[str, Numbers | Dates], readings: Mapping[str, str]) -> Chunk:
    rows = chunk.rows
    for name, column in columns.items():
        text = column.respelled(readings.get(name, "plain"))
        typed = _typed(chunk, name)
        rows = put(rows, name, text if typed is None else choose(typed, rows[name], text))
    for position, reasons in chunk.errors.items() if isinstance(chunk, SheetChunk) else ():
        rows = put(rows, flaw(rows.schema.names[position]), reasons)
    return replace(chunk, rows=rows)


def _family(kind: ColumnType) -> type[Numbers] | type[Dates]:
    return Numbers if kind.is_number else Dates


def _typed(chunk: Chunk, name: str) -> Mask | None:
    return chunk.typed[chunk.rows.schema.get_field_index(name)] if isinstance(chunk, SheetChunk) else None
