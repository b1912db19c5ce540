"""What the writers of CSV, JSON and XML share: each makes a column of texts, one for each record, and writes that."""

import codecs
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from ....definitions.column_types import ColumnType
from ....delta.arrays import Mask, Values, choose, mask, pc, whole
from ....delta.cells import reason_where
from ....delta.nesting import flatten
from ....delta.rows import kept
from ....delta.shape import Column
from ....delta.text import as_text
from ....delta.values import Typed
from .outline import Outline

Pieces = list[str | pa.Array]  # which, one after another, make a text for each row
_FEW_BYTES = 512  # as in a call that holds one record


class TextWriter:
    escaped = 0

    def __init__(self, stream: BinaryIO, encoding: str, errors: str = "strict") -> None:
        self._stream = stream
        self._encoder = None if encoding == "utf-8" else codecs.getincrementalencoder(encoding)(errors)

    def put(self, text: str | memoryview) -> None:
        data = text.encode() if isinstance(text, str) else text
        self._stream.write(self._encoder.encode(str(data, "utf-8")) if self._encoder else data)

    def finish(self) -> None:
        pass

    def close(self) -> None:
        pass


def content_of(text: pa.Array) -> memoryview:
    """All values, one after another, without a copy."""
    _, offsets, data = text.buffers()
    if not len(text) or data is None:
        return memoryview(b"")
    start, end = np.frombuffer(offsets, np.int32, len(text) + 1, 4 * text.offset)[[0, -1]]
    return memoryview(data)[start:end]


def held_in(text: pa.Array, characters: str) -> str:
    """Those that any value may have. Looking for them in the bytes is far quicker than asking each value."""
    data = bytes(content_of(text))
    if len(data) < _FEW_BYTES:
        return "".join(filter(set(data.decode(errors="ignore")).__contains__, characters))
    return "".join(one for one in characters if one.encode() in data)


def any_of(characters: str) -> str:
    """As a regular expression."""
    return "[" + "".join(rf"\x{{{ord(one):x}}}" for one in characters) + "]"


def escaped(text: pa.Array, escapes: Mapping[str, str]) -> pa.Array:
    """The character that starts an escape has to be the first of them."""
    for character in held_in(text, "".join(escapes)):
        text = pc.replace_substring(text, character, escapes[character])
    return text


def concatenated(pieces: Sequence[str | pa.Array], size: int) -> pa.Array:
    """Null where any piece is."""
    merged: Pieces = []
    for piece in pieces:
        if isinstance(piece, str) and merged and isinstance(merged[-1], str):
            merged[-1] += piece
        else:
            merged.append(piece)
    if len(merged) > 1:
        return pc.binary_join_element_wise(*merged, "")
    return merged[0] if merged and not isinstance(merged[0], str) else pa.repeat("".join(merged), size)


def iso_text(values: Values, type: ColumnType | None) -> pa.Array:
    text = as_text(values)
    return pc.replace_substring(text, " ", "T") if type and type.kind == "datetime" else text


def left_out(rows: pa.Table, part: Outline, omit_nulls: bool) -> Mask:
    """The rows that go without this part: its field is kept, or all of its members are left out."""
    gone = [left_out(rows, member, omit_nulls) for member in part.members.values()]
    if part.column:
        own = mask(rows[part.column].is_null()) if omit_nulls else np.zeros(len(rows), bool)
        gone.append(own | mask(rows[kept(part.column)]) if kept(part.column) in rows.schema.names else own)
    return np.all(gone, axis=0)


def unless(gone: Mask, pieces: Pieces) -> Pieces:
    return [choose(gone, "", concatenated(pieces, len(gone)))] if gone.any() else pieces


def for_children(lists: Values, work: Callable[[pa.Table], Values]) -> pa.Array:
    """For each parent, a list of the values that `work` makes of its children."""
    children, parents = flatten(lists)
    offsets = pa.array(np.searchsorted(parents, np.arange(len(lists) + 1)).astype(np.int32))
    return pa.ListArray.from_arrays(offsets, whole(work(children)))


def refusing(column: Column, unfit: Callable[[pa.Array], Mask | None], reason: str) -> Column:
    """The column, rejecting the values whose text is `unfit`."""

    def respell(values: pa.Array) -> Typed:
        rows = unfit(as_text(whole(values)))
        if rows is None or not rows.any():
            return Typed(values)
        return Typed(choose(rows, None, values), reason_where(rows, reason))

    return replace(column, respell=respell)


def holding(text: pa.Array, characters: str) -> Mask | None:
    """The values with any of the characters; None if there are none."""
    found = held_in(text, characters)
    return mask(pc.match_substring_regex(text, any_of(found))) if found else None


def outside(encoding: str, text: str) -> str:
    """The characters that would not come back from the encoding."""
    return "".join(one for one in set(text) if one.encode(encoding, "ignore").decode(encoding) != one)
