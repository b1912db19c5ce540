"""Reads a PostgreSQL table's definition."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
from xxhash import xxh3_128_hexdigest

from ...definitions.column_types import ColumnType
from ...delta.arrays import pc
from ...delta.bisect import isolate
from ...delta.shape import Column, Fold
from ...delta.spelling import where
from ...delta.values import Typed
from ..protocols import ForeignKey
from .database import Database
from .session import Refusal
from .table import Table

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

_TABLE = """
    SELECT c.oid, relkind, reltuples, relrowsecurity OR relhasrules, pg_postmaster_start_time()::text,
        relhasrules OR EXISTS (
            SELECT FROM pg_trigger WHERE NOT tgisinternal
            AND (tgrelid = c.oid OR tgrelid IN (SELECT relid FROM pg_partition_tree(c.oid))))
    FROM pg_class c WHERE c.oid = %s::regclass
"""
_COLUMNS = """
    WITH RECURSIVE base(attnum, type, modifier, required, fills) AS (
        SELECT attnum, atttypid, atttypmod, attnotnull, atthasdef OR attidentity <> '' FROM pg_attribute
        WHERE attrelid = %s AND attnum > 0 AND NOT attisdropped
        UNION ALL
        SELECT attnum, typbasetype, greatest(modifier, typtypmod), required OR typnotnull,
            fills OR typdefault IS NOT NULL
        FROM base JOIN pg_type ON oid = type AND typtype = 'd')
    SELECT attname, type, modifier, required, fills, attgenerated = '', typname,
        format_type(type, -1), format_type(type, modifier),
        CASE WHEN typtype = 'e' THEN
            ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = type ORDER BY enumsortorder) END,
        (SELECT oid::regcollation::text FROM pg_collation WHERE oid = attcollation AND NOT collisdeterministic), attnum
    FROM base JOIN pg_attribute USING (attnum) JOIN pg_type ON pg_type.oid = type AND typtype <> 'd'
    WHERE attrelid = %s ORDER BY attnum
"""
_UNIQUE = """
    SELECT indisprimary, (indkey::int2[])[0:indnkeyatts - 1] FROM pg_index
    WHERE indrelid = %s AND indisunique AND indpred IS NULL AND indexprs IS NULL ORDER BY indexrelid
"""
_FOREIGN = """
    SELECT conkey, nspname, relname, ARRAY(
        SELECT attname::text FROM unnest(confkey) WITH ORDINALITY k(attnum, n)
        JOIN pg_attribute USING (attnum) WHERE attrelid = confrelid ORDER BY n)
    FROM pg_constraint JOIN pg_class c ON c.oid = confrelid JOIN pg_namespace n ON n.oid = relnamespace
    WHERE conrelid = %s AND contype = 'f'
"""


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


def describe(database: Database, sql: str, name: str, ask: Ask) -> Table:
    oid, kind, estimate, guarded, started, rewrites = database.one_row(_TABLE, [sql % ()])
    described = database.all_rows(_COLUMNS, [oid, oid])
    names = {column[-1]: column[0] for column in described}
    unique = [(primary, tuple(map(names.__getitem__, key))) for primary, key in database.all_rows(_UNIQUE, [oid])]
    foreign = tuple(
        ForeignKey(
            tuple(map(names.__getitem__, key)),
            f"{database.identity}/{database.quote(schema)}.{database.quote(table)}",
            tuple(to),
        )
        for key, schema, table, to in database.all_rows(_FOREIGN, [oid])
    )
    # A restart may follow a restore, after which transaction numbers are used a second time.
    version = xxh3_128_hexdigest(json.dumps([oid, started, described]).encode())
    return Table(
        name,
        sql,
        f"{database.identity}/{sql}",
        {column[0]: _column(database, column, ask) for column in described},
        next((key for primary, key in unique if primary), ()),
        tuple(key for _, key in unique),
        foreign,
        {column[0]: column[7] for column in described},
        estimated_rows=int(estimate) if estimate > 0 else None,
        rewrites=rewrites,
        takes_copy=kind in "rp" and not guarded,
        version=version if kind in "rp" and not guarded else None,
    )


def _column(database: Database, described: Any, ask: Ask) -> Column:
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
