"""Reads JSON records that differ only in their values, as programs write them, a column at a time.

One record, read in the ordinary way, is the model. Its text without its values is a list of *fixed parts*. Each record
that follows must have the same parts, character for character, so anything that needs a closer look ends the batch.
"""

import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ....delta.arrays import Mask, Positions, keep_where, mask, pc, with_nulls
from ....delta.fields.typed_cells import typed_mark
from ..paths import ArraysByName, with_marks
from .records import JsonRecord
from .scanner import RepeatedKey

LEAST_RECORDS = 50
_MOST_VALUES = 500  # in one record
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"(?P<colon>[ \t]*:)?|[^\s{}\[\]:,"]+')  # a key with its colon, or a value
_HEX = "[0-9a-fA-F]"
_ESCAPE = rf'\\["\\/bfnrt]|\\u(?:[0-9a-cA-CeEfF]{_HEX}|[dD][0-7]|[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]){_HEX}{{2}}'
_VALUE = rf'(?:"(?:[^"\\\x00-\x1f]|{_ESCAPE})*"|-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?|true|false|null)'


@dataclass(frozen=True)
class UniformBatch:
    """Records that follow one another, and are all laid out alike."""

    columns: Callable[[], ArraysByName]  # cut out later, while the next batch is checked
    lines: Positions
    size: int  # in bytes
    model: JsonRecord


def uniform_batch(
    model: JsonRecord, gap: str, data: bytes, line: int, paths: Sequence[str], nulls: Sequence[str]
) -> UniformBatch | None:
    """The records at the start of `data` that are laid out as `model` is, each with `gap` after it."""
    if not isinstance(model.value, dict) or len(data) < LEAST_RECORDS * len(model.text):
        return None
    leaves = list(_leaves(model.value, ""))
    scalar_count = sum(is_scalar for _, is_scalar in leaves)
    layout = model.text + gap
    parts, key_end = _fixed_parts(layout)
    value_numbers = _value_numbers(leaves, paths)
    if value_numbers is None or scalar_count != len(parts) - 1 or not 0 < scalar_count <= _MOST_VALUES:
        return None
    starts = _value_starts(data, parts, key_end)
    if starts is None:
        return None
    record_starts = starts[:, 0] - len(parts[0])
    count = _count_matching(data, record_starts, parts)
    if not count:
        return None
    # Each value ends one fixed part before the next value starts. For the last, that is where the next record starts.
    next_starts = np.column_stack([starts[:count, 1:], record_starts[1 : count + 1]])

    def columns() -> ArraysByName:
        found: ArraysByName = {}
        for path, number in value_numbers.items():
            if number is None:
                found |= with_marks(path, pa.nulls(count, pa.string()), np.ones(count, bool), {})
            else:
                ends = next_starts[:, number] - len(parts[number + 1])
                found |= _column(path, data, starts[:count, number], ends, nulls)
        return found

    lines = line + np.arange(count) * layout.count("\n")
    return UniformBatch(columns, lines, int(record_starts[count]), model)


def _leaves(value: dict[str, Any], prefix: str) -> Iterator[tuple[str, bool]]:
    """Each path, and whether a scalar stands there."""
    for key, inner in value.items():
        if isinstance(inner, dict) and inner:
            yield from _leaves(inner, f"{prefix}{key}.")
        else:
            yield prefix + key, not isinstance(inner, dict | list | RepeatedKey)


def _value_numbers(leaves: Sequence[tuple[str, bool]], paths: Sequence[str]) -> dict[str, int | None] | None:
    """For each path, which of the model's scalars it is, or None where it is absent. None if any path is neither."""
    names = [unicodedata.normalize("NFC", name) for name, _ in leaves]
    scalars = [name for name, (_, is_scalar) in zip(names, leaves, strict=True) if is_scalar]
    for name in (*paths, *names):
        if "[" in name or "" in name.split("."):
            return None
    numbers: dict[str, int | None] = {}
    for path in paths:
        wanted = unicodedata.normalize("NFC", path)
        related = [name for name in names if f"{wanted}.".startswith(f"{name}.") or name.startswith(f"{wanted}.")]
        if not related:
            numbers[path] = None
        elif related == [wanted] and wanted in scalars:
            numbers[path] = scalars.index(wanted)
        else:
            return None
    return numbers


def _fixed_parts(layout: str) -> tuple[list[bytes], bytes]:
    """The text before, between and after the values; and the text that ends a key, such as `":`."""
    parts = []
    start = 0
    colon = ""
    for token in _TOKEN.finditer(layout):
        if token["colon"]:
            colon = colon or token["colon"]
        else:
            parts.append(layout[start : token.start()].encode())
            start = token.end()
    parts.append(layout[start:].encode())
    key_end = '"' + (colon or ":")
    return parts, key_end.encode()


def _value_starts(data: bytes, parts: Sequence[bytes], key_end: bytes) -> Positions | None:
    """Where each value starts, with a row for each record.

    It only counts colons. That is right for the records that match the model, since they have no colon to spare.
    """
    colons_by_part = [_colons(part, key_end) for part in parts]
    last_colons = []  # which of a record's colons is the last before each value
    distances = []  # from that colon to the value
    per_record = 0
    for part, colons in zip(parts[:-1], colons_by_part, strict=False):
        if not len(colons):
            return None
        per_record += len(colons)
        last_colons.append(per_record - 1)
        distances.append(len(part) - colons[-1])
    per_record += len(colons_by_part[-1])
    colons = _colons(data, key_end)
    by_record = colons[: len(colons) - len(colons) % per_record].reshape(-1, per_record)
    return by_record[:, last_colons] + distances


def _colons(data: bytes, key_end: bytes) -> Positions:
    """The positions of the colons that seem to follow a key."""
    octets = np.frombuffer(data, np.uint8)
    before_key_end = np.flatnonzero(octets[len(key_end) :] == ord(":"))
    follows_key = octets.take(before_key_end) != ord("\\")
    for offset, byte in enumerate(key_end[:-1], 1):
        follows_key &= octets.take(before_key_end + offset) == byte
    return before_key_end[follows_key] + len(key_end)


def _count_matching(data: bytes, record_starts: Positions, parts: Sequence[bytes]) -> int:
    """How many records, from the first, consist of just these parts with valid values between them."""
    if not len(record_starts) or record_starts[0] != 0:
        return 0
    count = _count_leading(np.diff(record_starts) > 0)
    if not count:
        return 0
    pattern = _VALUE.join(map(_literal, parts))
    records = _slices(data, record_starts[: count + 1])
    return _count_leading(mask(pc.match_substring_regex(records, rf"\A{pattern}\z")))


def _literal(part: bytes) -> str:
    """A regular expression for just these bytes."""
    return "".join(f"\\x{byte:02x}" for byte in part)


def _count_leading(flags: Mask) -> int:
    """How many are true before the first that is not."""
    return int(np.argmin(np.append(flags, False)))


def _slices(data: bytes, bounds: Positions) -> pa.Array:
    """The bytes from each bound to the next, without a copy."""
    offsets = pa.py_buffer(bounds.astype(np.int32))
    return pa.Array.from_buffers(pa.binary(), len(bounds) - 1, [None, offsets, pa.py_buffer(data)])


def _column(path: str, data: bytes, starts: Positions, ends: Positions, nulls: Sequence[str]) -> ArraysByName:
    """The values between these positions as text, with the mark of those that are numbers."""
    first_bytes = np.frombuffer(data, np.uint8).take(starts)
    is_quoted = first_bytes == ord('"')
    is_null = first_bytes == ord("n")
    is_number = ~is_quoted & (first_bytes <= ord("9"))
    # Every other slice is a value, and those between are the text from one value to the next.
    slices = _slices(data, np.column_stack([starts + is_quoted, ends - is_quoted]).ravel())
    wanted = pa.array(np.arange(0, 2 * len(starts), 2), mask=is_null if is_null.any() else None)
    texts = _unescaped(slices.take(wanted).view(pa.string()))
    columns = {path: with_nulls(texts, nulls)}
    if is_number.any():
        columns[typed_mark(path)] = pa.array(is_number)
    return columns


def _unescaped(texts: pa.Array) -> pa.Array:
    if b"\\" not in texts.buffers()[2].to_pybytes():
        return texts
    has_escape = mask(pc.match_substring(texts, "\\"))
    plain = json.loads('["' + '","'.join(keep_where(texts, has_escape).to_pylist()) + '"]')
    return pc.replace_with_mask(texts, pa.array(has_escape), pa.array(plain, pa.string()))
