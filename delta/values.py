"""Strict typing: a value goes into its column unchanged, or is named with the reason why not.

Each kind has two readers. The plain one takes whole arrays, and leaves null wherever it is unsure.
The full one takes each distinct value that is left, and has the last word.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from ..definitions.column_types import JSON, TEXT, ColumnType
from .arrays import Values, pc, whole
from .parse_dates import fitting_moments, read_moment, read_plain_moments
from .parse_numbers import read_number, read_plain_numbers
from .special_values import array_of, special_rows
from .spelling import PLAIN, Spelling, Unfit, arrow_type, only, where
from .text import as_text, is_bytes, is_text, plain_type

_TRUE = ("true", "t", "yes", "y", "on", "1")
_FALSE = ("false", "f", "no", "n", "off", "0")
_LOOKS_NUMERIC = r"\s*[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?\s*"


@dataclass(frozen=True)
class Typed:
    values: pa.Array
    faults: pa.Array | None = None  # for each row, why its value does not fit; the value is then null


def convert(values: Values, type: ColumnType, spelling: Spelling = PLAIN) -> Typed:
    values = whole(values)
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_boolean(values.type) and type.is_number:
        values = values.cast(pa.int8())
    if not is_text(values.type):
        direct = _without_text(values, type, spelling)
        if direct is not None:
            return Typed(direct)
        keeps_format = spelling.date_format and not pa.types.is_temporal(values.type)
        spelling = replace(spelling, decimal_mark=None, date_format=spelling.date_format if keeps_format else None)
    text = as_text(values)
    read_plain, read_one = _READERS[type.kind]
    plain = read_plain(text, type, spelling)
    if plain.null_count == text.null_count:
        return Typed(plain)
    rest = where(plain.is_null(), text).dictionary_encode()
    found, faults = zip(*(_read(one, read_one, type, spelling) for one in rest.dictionary.to_pylist()), strict=True)
    return Typed(
        pc.coalesce(plain, array_of(found, plain.type).take(rest.indices)),
        pa.array(faults, pa.string()).take(rest.indices) if any(faults) else None,
    )


def convert_one(text: str | None, type: ColumnType, spelling: Spelling = PLAIN) -> pa.Scalar:
    typed = convert(pa.array([text], pa.string()), type, spelling)
    if typed.faults is not None:
        raise Unfit(typed.faults[0].as_py())
    return typed.values[0]


def type_of(kind: pa.DataType) -> ColumnType:
    """The column type that holds any value of this Arrow type."""
    kind = plain_type(kind)
    if pa.types.is_integer(kind):
        return ColumnType("integer", unsigned=kind == pa.uint64())
    if pa.types.is_decimal(kind):
        return ColumnType("decimal", precision=kind.precision, scale=kind.scale)
    if pa.types.is_timestamp(kind):
        return ColumnType("datetime", zoned=kind.tz is not None)
    if pa.types.is_floating(kind):
        return ColumnType("float", bits=max(kind.bit_width, 32))
    for matches, type in (
        (pa.types.is_boolean, ColumnType("boolean")),
        (pa.types.is_date, ColumnType("date")),
        (pa.types.is_time, ColumnType("time")),
        (is_bytes, ColumnType("bytes")),
        (pa.types.is_nested, JSON),
    ):
        if matches(kind):
            return type
    return TEXT


def _read(text: str, read_one: Callable[..., Any], type: ColumnType, spelling: Spelling) -> tuple[Any, str | None]:
    if type.kind not in ("text", "bytes") and not (text := text.strip()):
        return None, None
    try:
        return read_one(text, type, spelling), None
    except Unfit as reason:
        return None, str(reason)


def _without_text(values: pa.Array, type: ColumnType, spelling: Spelling) -> pa.Array | None:
    """The values in the column's form, when they are of its kind already and all fit."""
    given = type_of(values.type)
    to = arrow_type(type)
    if given.kind != type.kind or given.zoned != type.zoned or spelling.round is not None:
        return None
    try:
        if type.kind == "integer":
            narrow = getattr(pa, f"{'u' if type.unsigned else ''}int{type.bits}", None)
            return narrow and values.cast(narrow()).cast(to)
        if type.has_date:
            fitting = fitting_moments(values.cast(to), type)
            return fitting if fitting.null_count == values.null_count else None
    except pa.ArrowInvalid:
        return None
    if type.kind == "bytes":
        return values.cast(to) if (pc.max(pc.binary_length(values)).as_py() or 0) <= (type.length or 2**31) else None
    if type.kind == "float" and type.finite and not pc.all(pc.is_finite(values), min_count=0).as_py():
        return None
    if special_rows(values) is not None:
        return None
    loses_digits = type.significant and (type.precision or 38) > type.significant
    return values if values.type == to and type.kind != "time" and not loses_digits else None


def _plain_text(text: pa.Array, type: ColumnType, _: Spelling) -> pa.Array:
    if type.padded:
        text = pc.ascii_rtrim(text, " ")
    if type.length is not None and (pc.max(pc.binary_length(text)).as_py() or 0) > type.length:
        text = where(pc.less_equal(pc.utf8_length(text), type.length), text)
    if type.labels is not None:
        text = where(pc.is_in(text, pa.array(type.labels, pa.string())), text)
    if not type.allows_nul and not np.frombuffer(text.buffers()[2] or b"", np.uint8).all():
        text = where(pc.invert(pc.match_substring(text, "\0")), text)
    if type.numeric_affinity:
        text = where(pc.invert(pc.match_substring_regex(text, f"^{_LOOKS_NUMERIC}$")), text)
    return text


def _text(text: str, type: ColumnType, _: Spelling) -> str:
    if type.labels is not None:
        raise Unfit(f"not one of {', '.join(type.labels)}; `map` can translate it")
    if type.length is not None and len(text) > type.length:
        raise Unfit(f"longer than {type.length} characters; `expr: left(…, {type.length})` would cut it")
    if not type.allows_nul and "\0" in text:
        raise Unfit("holds a NUL character, which this database cannot store; `expr: replace(…, chr(0), '')` drops it")
    if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text):
        return text
    raise Unfit("SQLite would store this text as a number; declare the column as TEXT")


def _plain_booleans(text: pa.Array, *_: Any) -> pa.Array:
    words = pa.array(_TRUE + _FALSE, pa.string())
    return pc.less(pc.index_in(pc.ascii_lower(text), words), len(_TRUE))


def _boolean(text: str, *_: Any) -> bool:
    word = re.sub(r"^([01])\.0*$", r"\1", text.lower())
    if word not in _TRUE + _FALSE:
        raise Unfit("neither true nor false; `map` can translate it")
    return word in _TRUE


def _plain_uuids(text: pa.Array, *_: Any) -> pa.Array:
    return only(pc.ascii_lower(text), "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def _uuid(text: str, *_: Any) -> str:
    if not re.fullmatch(r"[0-9a-fA-F]{32}", digits := re.sub(r"^\\x|[{}-]", "", text)):
        raise Unfit("not a UUID; correct it, or translate it with `map`")
    return str(UUID(digits))


def _bytes(text: str, type: ColumnType, _: Spelling) -> bytes:
    is_hex = re.fullmatch(r"(\\x|0x)([0-9a-fA-F]{2})*", text)
    value = bytes.fromhex(text[2:]) if is_hex else text.encode()
    if type.length is not None and len(value) > type.length:
        raise Unfit(f"longer than {type.length} bytes; widen the column")
    return value


_READERS: dict[str, tuple[Callable[..., pa.Array], Callable[..., Any]]] = {
    "text": (_plain_text, _text),
    "boolean": (_plain_booleans, _boolean),
    "uuid": (_plain_uuids, _uuid),
    "bytes": (lambda text, *_: pa.nulls(len(text), pa.binary()), _bytes),
    **dict.fromkeys(("integer", "decimal", "float"), (read_plain_numbers, read_number)),
    **dict.fromkeys(("date", "datetime", "time"), (read_plain_moments, read_moment)),
}
