"""Respells a part of a file, where it is certain what the whole file's counts would have led to.

A column's spelling is *settled* if its traits all agree with what is remembered of it. Then any number of such
values, in any order, is read in the same way, raises no error, and leaves nothing new to remember.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ....definitions.column_types import ColumnType
from ....delta.arrays import pc
from ....delta.fingerprints import CannotSkip
from ...protocols import Chunk
from ...remembered_spellings import RememberedSpellings, Usage
from .buffers import buffers
from .columns import spelled_kinds, untyped_text, with_untyped_text
from .dates import DateColumn
from .numbers import NumberColumn, has_only_digits_and_points
from .traits import TraitCounts

Traits = dict[str, set[str]]  # by column

_WHOLE = {"1", "1234"}
_WITH_POINT = {"1.5", "0.125", "1.234"}
_WITH_COMMA = {"1,5", "0,125", "1,234"}
_UNGROUPED = {"1234", "0.125", "1.234", "0,125", "1,234"}  # these may teach that thousands are not grouped
# Two more traits, of a chunk of dates. One odd value has its ISO neighbours rewritten too, which a reject would show.
_ALL_ISO = "all ISO"
_NOT_ALL_ISO = "not all ISO"


def noting_traits(chunks: Iterable[Chunk], kinds: Mapping[str, ColumnType], traits: Traits) -> Iterator[Chunk]:
    """The chunks as they are. Adds the traits of their numbers and dates to `traits`."""
    for chunk in chunks:
        for name, type in spelled_kinds(kinds).items():
            seen = traits.setdefault(name, set())
            text = untyped_text(chunk.rows, name)
            if type.is_number:
                seen.update(_number_traits(text, seen))
            else:
                seen.update(_date_traits(text))
        yield chunk


def are_settled(kinds: Mapping[str, ColumnType], traits: Traits, remembered: RememberedSpellings) -> bool:
    """Whether the spelling of every column is settled."""
    for name, type in spelled_kinds(kinds).items():
        if _settled_reading(type, traits.get(name, set()), remembered.recall(name)) is None:
            return False
    return True


def respelled_as_settled(
    chunks: Iterable[Chunk], kinds: Mapping[str, ColumnType], traits: Traits, remembered: RememberedSpellings
) -> Iterator[Chunk]:
    """Like `respelled`, for some of a file's records. `traits` has those of the others. Raises CannotSkip."""
    for chunk in noting_traits(chunks, kinds, traits):
        rows = chunk.rows
        for name, type in spelled_kinds(kinds).items():
            reading = _settled_reading(type, traits[name], remembered.recall(name))
            if reading is None:
                raise CannotSkip(f"the spelling of '{name}' depends on the whole file")
            text = untyped_text(rows, name)
            if text.null_count == len(text):
                continue
            if type.is_number:
                rows = with_untyped_text(rows, name, NumberColumn(text).respelled(reading))
            elif _NOT_ALL_ISO in traits[name]:
                rows = with_untyped_text(rows, name, DateColumn(text).respelled(reading))
        yield replace(chunk, rows=rows)


def _settled_reading(type: ColumnType, traits: set[str], usage: Usage | None) -> str | None:
    """The reading of a column with these traits. None if its spelling is not settled."""
    if usage and (usage.is_guess or usage.is_of_numbers != type.is_number):
        usage = None
    if type.is_number:
        return _settled_mark(traits, usage)
    if traits <= {_ALL_ISO}:
        return "plain"
    if traits <= {_NOT_ALL_ISO, "evident"}:
        return "day first"
    if usage and traits <= {_NOT_ALL_ISO, "evident", "either", usage.style}:
        return usage.style
    return None


def _settled_mark(traits: set[str], usage: Usage | None) -> str | None:
    if traits <= _WHOLE:
        return "plain"
    if usage is None or (usage.thousands is None and traits & _UNGROUPED):
        return None
    if usage.style == "point":
        reading = "plain"
        agreeing = _WHOLE | _WITH_POINT
        grouped = {"1,234.5"}
    else:
        reading = "comma"
        agreeing = _WHOLE | _WITH_COMMA
        grouped = {"1.234,5", "1.234"}
    if usage.thousands == "grouped":
        agreeing |= grouped
    if traits <= agreeing:
        return reading
    return None


def _number_traits(text: pa.Array, seen: set[str]) -> set[str]:
    """The traits of these values. Where telling them apart would hardly matter, all that they might have."""
    if text.null_count == len(text):
        return set()
    if has_only_digits_and_points(text):
        if "1.5" in seen and seen & _UNGROUPED and not _has_several_points(text):
            return _WHOLE | _WITH_POINT
        _, data = buffers(text)
        if seen <= _WHOLE and not (data == ord(".")).any():
            return _WHOLE
    return NumberColumn(text).traits


def _has_several_points(text: pa.Array) -> bool:
    """Whether a value has more than one point. Such a one as 1.234.567 speaks for the decimal comma."""
    return pc.max(pc.count_substring(text, ".")).as_py() > 1


def _date_traits(text: pa.Array) -> set[str]:
    if text.null_count == len(text):
        return set()
    if DateColumn.count_if_plain(text, TraitCounts(None, ""), np.arange(len(text))):
        return {_ALL_ISO}
    return {_NOT_ALL_ISO, *DateColumn(text).traits}
