"""Recognises the row of totals that people add below a table."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import pyarrow as pa

from ...definitions.results import Note
from ...delta.arrays import pc
from ...delta.text import as_text
from ..protocols import Chunk

_LABEL = re.compile(r"\s*((grand )?total[es]?|totaal|sum(me|a)?|gesamt(summe)?)\s*:?\s*", re.IGNORECASE)
_NUMBER = r"^[+-]?\d+(\.\d+)?$"
_HALF_A_CENT = 0.005  # a total is often rounded


def without_totals(chunks: Iterator[Chunk], again: Iterator[Chunk], notes: list[Note]) -> Iterator[Chunk]:
    """A firm may be called Total, so the label is not enough: the row must also hold the sum of a column.

    `again` is a second pass over the file, which is started only for such a row.
    """
    while chunk := next(chunks, None):
        if not _ends_in_label(chunk.rows):
            yield chunk
        elif following := next(chunks, None):
            chunks = chain([following], chunks)
            yield chunk
        elif _ends_in_sum(again, chunk.rows[-1:]):
            notes.append(Note("info", f"The last row of {chunk.file} holds its totals, and is left out."))
            yield replace(chunk, rows=chunk.rows[:-1], lines=None if chunk.lines is None else chunk.lines[:-1])
        else:
            text = f"The last row of {chunk.file} is labelled as totals, but no column adds up to it."
            notes.append(Note("info", f"{text} It is read as a record; `where` can leave it out."))
            yield chunk


def _ends_in_label(rows: pa.Table) -> bool:
    cells = (column[-1].as_py() for column in rows.columns if len(column))
    return any(isinstance(cell, str) and _LABEL.fullmatch(cell) for cell in cells)


def _ends_in_sum(chunks: Iterable[Chunk], last: pa.Table) -> bool:
    totals = {name: total for name in last.schema.names if (total := _sum(last[name])[0])}
    sums, counts = dict.fromkeys(totals, 0.0), dict.fromkeys(totals, 0)
    for chunk in chunks:
        for name in totals.keys() & chunk.rows.schema.names:
            part, count = _sum(chunk.rows[name])
            sums[name], counts[name] = sums[name] + part, counts[name] + count
    # The sums include the last row itself.
    return any(
        counts[name] > 2 and math.isclose(sums[name] - total, total, abs_tol=_HALF_A_CENT)
        for name, total in totals.items()
    )


def _sum(values: pa.ChunkedArray) -> tuple[float, int]:
    """Of the values that are numbers, and how many they are."""
    text = pc.utf8_trim_whitespace(as_text(values))
    numbers = text.filter(pc.match_substring_regex(text, _NUMBER)).cast(pa.float64())
    return pc.sum(numbers).as_py() or 0.0, len(numbers)
