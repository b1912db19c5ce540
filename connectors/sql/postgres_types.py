"""PostgreSQL's types: how each is declared, compared and spelled."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from ...definitions.column_types import ColumnType
from ...delta.arrays import pc
from ...delta.bisect import isolate
from ...delta.shape import Column, Fold
from ...delta.spelling import where
from ...delta.values import Typed
from .database import Database
from .session import Refusal

Ask = Callable[[str, pa.Array], pa.Array]

_TEXT = ColumnType("text", allows_nul=False)
_BY_OID = {
    16: ColumnType("boolean"),
    17: ColumnType("bytes"),
    20: ColumnType("integer"),
    21: ColumnType("integer", bits=16),
    23: ColumnType("integer", bits=32),
    25: _TEXT,
    700: ColumnType("float", bits=32),
    701: ColumnType("float"),
    1042: replace(_TEXT, padded=True),
    1043: _TEXT,
    1082: ColumnType("date"),
    1083: ColumnType("time"),
    1114: ColumnType("datetime"),
    1184: ColumnType("datetime", zoned=True),
    1700: ColumnType("decimal"),
    2950: ColumnType("uuid"),
}


def result_type(oid: int, modifier: int) -> ColumnType:
    type = _BY_OID.get(oid, _TEXT)
    if modifier < 0 or oid not in _BY_OID:
        return type
    if type.kind == "decimal":
        precision, scale = divmod(modifier - 4, 1 << 16)
        scale = (scale ^ 1024) - 1024  # eleven bits with a sign
        return replace(type, precision=precision if 0 <= scale <= precision else None, scale=scale)
    return replace(type, length=modifier - 4) if type.kind == "text" else replace(type, scale=modifier)


def declared_name(type: ColumnType) -> str:
    match type.kind:
        case "decimal":
            return f"numeric({type.precision}, {type.scale})" if type.precision else "numeric"
        case "text":
            return f"varchar({type.length})" if type.length else "text"
        case "datetime":
            return "timestamptz" if type.zoned else "timestamp"
        case "integer":
            return "numeric(20)" if type.unsigned and type.bits == 64 else "bigint"
        case "float":
            return "real" if type.bits == 32 else "double precision"
        case kind:
            return "bytea" if kind == "bytes" else kind


def column_of(database: Database, described: Any, ask: Ask) -> Column:
    name, oid, modifier, required, fills, writable, type_name, bare, modified, labels, collation, _ = described
    type = replace(result_type(oid, modifier), labels=labels and tuple(labels))
    column = Column(name, type, not required, fills, writable)
    if collation:
        hashes = (f"hashtextextended(v COLLATE {database.escape(collation)}, {seed})" for seed in (1, 2))
        return replace(column, fold=partial(ask, " || ' ' || ".join(hashes)))
    if type_name == "citext":
        return replace(column, fold=_lower_case(ask))
    if oid in _BY_OID or labels is not None:
        return column
    # A cast to a length would cut text short, where a write refuses it.
    cast = bare if type_name.lstrip("_") in ("varchar", "bpchar", "bit", "varbit") else modified
    return replace(column, respell=partial(_respelled, partial(ask, f"v::{database.escape(cast)}::text")))


def _lower_case(ask: Ask) -> Fold:
    def fold(text: pa.Array) -> pa.Array:
        rest = where(pc.invert(pc.string_is_ascii(text)), text).dictionary_encode()
        lowered = ask("lower(v)", rest.dictionary) if len(rest.dictionary) else rest.dictionary
        return pc.coalesce(lowered.take(rest.indices), pc.ascii_lower(text))

    return fold


def _respelled(cast: Fold, text: pa.Array) -> Typed:
    """Only the server knows how it writes a jsonb, an interval or an array, and whether the text is one."""
    encoded = text.dictionary_encode()
    distinct, answers = encoded.dictionary, {}

    def attempt(start: int, stop: int) -> None:
        answers.update(enumerate(cast(distinct[start:stop]).to_pylist(), start))

    refused = isolate(len(distinct), attempt, Refusal)
    values, faults = ([found.get(n) for n in range(len(distinct))] for found in (answers, refused))
    reasons = pa.array([fault and str(fault) for fault in faults], pa.string()).take(encoded.indices)
    return Typed(pa.array(values, pa.string()).take(encoded.indices), reasons if refused else None)
