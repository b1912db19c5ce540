"""Any Arrow value as text, spelled so that reading it back loses nothing."""

import json
from decimal import Decimal
from typing import Any

import pyarrow as pa

from .arrays import Values, choose, mask, pc, whole


def as_text(values: Values) -> pa.Array:
    values = whole(values)
    kind = values.type
    if pa.types.is_dictionary(kind):
        return as_text(values.dictionary_decode())
    if pa.types.is_timestamp(kind) and kind.tz:
        return pc.binary_join_element_wise(as_text(values.cast(pa.timestamp(kind.unit))), "Z", "")
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        text = values.cast(pa.string())
        return text if kind.unit == "s" else pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".")
    if pa.types.is_decimal(kind):
        text = values.cast(pa.string())
        if pc.any(pc.match_substring(text, "E")).as_py():
            return pa.array([t and f"{Decimal(t):f}" for t in text.to_pylist()], pa.string())
        return text
    if pa.types.is_duration(kind) or not (pa.types.is_primitive(kind) or is_text(kind)):
        return pa.array([python_text(value) for value in values.to_pylist()], pa.string())
    return values.cast(pa.string())


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.null())


def is_bytes(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind)


def python_text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bytes | bytearray | memoryview):
        return "\\x" + bytes(value).hex()
    if isinstance(value, bool | list | dict):
        return json.dumps(value, default=python_text, ensure_ascii=False)
    return f"{value:f}" if isinstance(value, Decimal) else str(value)


def without_trailing_zeros(text: pa.Array) -> pa.Array:
    """1.50 as 1.5 and 2.00 as 2, for plain decimal numbers."""
    return choose(mask(pc.match_substring(text, ".")), pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), "."), text)


def joined(columns: list[Values], separator: str = ",") -> pa.Array:
    return pc.binary_join_element_wise(*(as_text(column).fill_null("") for column in columns), separator)


def unified(tables: list[pa.Table]) -> pa.Table:
    """One table of chunks whose columns' types may differ, as SQLite's do. Such a column becomes text."""
    columns = {}
    for name in tables[0].schema.names:
        pieces = [rows[name] for rows in tables]
        kinds = {piece.type for piece in pieces} - {pa.null()}
        kind = kinds.pop() if len(kinds) == 1 else None
        columns[name] = pa.chunked_array([whole(piece).cast(kind) if kind else as_text(piece) for piece in pieces])
    return pa.table(columns)
