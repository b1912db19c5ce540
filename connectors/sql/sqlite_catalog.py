"""Reads a SQLite table's definition."""

import re
from dataclasses import replace
from typing import Any

from ...definitions.column_types import TEXT, ColumnType
from ...delta.arrays import pc
from ...delta.shape import Column, Fold
from ..protocols import ForeignKey, OnDelete, Referrer
from .database import Database
from .session import exactly
from .table import Table, named_in

_DIGITS = 15  # of a fraction, which SQLite stores as a float
_FOLDS = {"NOCASE": lambda text: pc.ascii_lower(text), "RTRIM": lambda text: pc.ascii_rtrim(text, " ")}
_EXCLUSIVE = """
    SELECT substr(sql, instr(sql, '(')) FROM pragma_index_list(?) list JOIN sqlite_master USING (name)
    WHERE "unique" AND (partial OR EXISTS (SELECT 1 FROM pragma_index_info(list.name) WHERE name IS NULL))
"""
_REFERRERS = """
    SELECT name, id, on_delete, "from", "to" FROM sqlite_master, pragma_foreign_key_list(name)
    WHERE type = 'table' AND "table" = ? COLLATE NOCASE ORDER BY name, id, seq
"""


def column_type(declared: str) -> ColumnType:
    """Follows SQLite's rules of affinity, in their order, and then the words that people use."""
    name = declared.upper()
    sizes = [int(size) for size in re.findall("[0-9]+", name.partition("(")[2])]
    if "INT" in name:
        return ColumnType("integer") if not re.search("INTERVAL|POINT", name) else replace(TEXT, numeric_affinity=True)
    if re.search("CHAR|CLOB|TEXT", name):
        return ColumnType("text", length=sizes[0] if sizes else None)
    if "BLOB" in name:
        return ColumnType("bytes")
    if name in ("", "ANY"):
        return TEXT
    if re.search("REAL|FLOA|DOUB", name):
        return ColumnType("float", finite=True)
    if re.match("NUM|DEC|MONEY", name):
        precision, scale = [*sizes, 0][:2] if sizes else (None, None)
        return ColumnType("decimal", precision=precision, scale=scale, significant=_DIGITS)
    if re.match("DATETIME|TIMESTAMP", name):
        return ColumnType("datetime", zoned=bool(re.search("TZ|OFFSET|WITH TIME ZONE", name)))
    for pattern, kind in (
        ("BOOL|BIT$", "boolean"),
        ("DATE$", "date"),
        (r"TIME\b", "time"),
        (".*BINARY|BYTEA", "bytes"),
    ):
        if re.match(pattern, name):
            return ColumnType(kind)  # pyright: ignore[reportArgumentType]
    return replace(TEXT, numeric_affinity=True)


def declared_name(type: ColumnType) -> str:
    if type.kind == "decimal":
        return f"DECIMAL({type.precision}, {type.scale})" if type.precision else "NUMERIC"
    if type.kind == "datetime":
        return "TIMESTAMPTZ" if type.zoned else "DATETIME"
    if type.kind == "text" and type.length:
        return f"VARCHAR({type.length})"
    return {"float": "REAL", "bytes": "BLOB", "uuid": "TEXT"}.get(type.kind, type.kind.upper())


def describe(database: Database, name: str) -> Table:
    sql = database.quote(name)
    described = database.all_rows(
        'SELECT name, type, "notnull", dflt_value, pk, hidden FROM pragma_table_xinfo(?)', [name]
    )
    primary_key = tuple(column[0] for column in sorted(described, key=lambda column: column[4]) if column[4])
    columns, collations = {}, _key_collations(database, name)
    for column, declared, required, default, position, hidden in described:
        is_row_id = bool(position) and len(primary_key) == 1 and declared.upper() == "INTEGER"
        type = column_type(declared)
        fold = _FOLDS.get(collations.get(column) or _collation(database, sql, column)) if type.kind == "text" else None
        columns[column] = Column(
            column, type, not required and not is_row_id, default is not None or is_row_id, not hidden, fold
        )
    indexes = database.all_rows('SELECT name FROM pragma_index_list(?) WHERE "unique" AND NOT partial', [name])
    unique = (
        database.all_rows("SELECT name FROM pragma_index_info(?) ORDER BY seqno", [index]) for (index,) in indexes
    )
    entries = database.all_rows("SELECT type, sql FROM sqlite_master WHERE tbl_name = ? COLLATE NOCASE", [name])
    return Table(
        name,
        sql,
        _identity(database, name),
        columns,
        primary_key,
        tuple(tuple(column for (column,) in index) for index in unique),
        _foreign_keys(database, name),
        {column[0]: column[1] for column in described},
        collations,
        rewrites=any(kind == "trigger" for kind, _ in entries),
        settles_conflicts=any(kind == "table" and re.search(r"(?i)\bON\s+CONFLICT\b", text) for kind, text in entries),
        hides_triggers=any(kind == "view" for kind, _ in entries),
        lockable=True,
        exclusive=named_in((text for (text,) in database.all_rows(_EXCLUSIVE, [name])), columns),
    )


def referrers(database: Database, table: Table) -> list[Referrer]:
    """Every connection turns `foreign_keys` on, but SQLite can be built without them."""
    if database.all_rows("PRAGMA foreign_keys") != [(1,)]:
        return []
    keys: dict[tuple[str, int, str], list[tuple[str, str | None]]] = {}
    for name, number, rule, column, referenced in database.all_rows(_REFERRERS, [table.name]):
        keys.setdefault((name, number, rule), []).append((column, referenced))
    spelled = {name.lower(): name for name in table.columns}
    found = []
    for (name, _, rule), pairs in keys.items():
        columns = tuple(column for column, _ in pairs)
        referenced = tuple(spelled.get(other.lower(), other) for _, other in pairs if other)
        found.append(Referrer(None, name, columns, referenced or table.primary_key, OnDelete.of(rule), True))
    return found


def _identity(database: Database, name: str) -> str:
    return f"{database.identity}/{name.lower()}"


def _key_collations(database: Database, name: str) -> dict[str, str]:
    """A primary key or a unique index may compare a column otherwise than the column itself does."""
    sql = """
        SELECT part.name, upper(coll) FROM pragma_index_list(?) list, pragma_index_xinfo(list.name) part
        WHERE "unique" AND NOT partial AND key AND upper(coll) IN ('NOCASE', 'RTRIM')
        AND (origin = 'pk' OR (SELECT count(*) FROM pragma_index_info(list.name)) = 1)
    """
    return {column: collation for column, collation in database.all_rows(sql, [name]) if column}


def fold_of(database: Database, table: str, column: str) -> Fold:
    return _FOLDS.get(_collation(database, table, column), exactly)


def _collation(database: Database, table: str, column: str) -> str:
    """No pragma tells a column's collation, but a UNION under it shows which values it takes for one."""
    none = f"SELECT {database.quote(column)} FROM {table} WHERE 0"
    for collation, twin in (("NOCASE", "A"), ("RTRIM", "a ")):
        if database.one_row(f"SELECT count(*) FROM ({none} UNION SELECT 'a' UNION SELECT ?)", [twin])[0] == 1:
            return collation
    return "BINARY"


def _foreign_keys(database: Database, name: str) -> tuple[ForeignKey, ...]:
    parts: dict[int, list[Any]] = {}
    for number, *part in database.all_rows(
        'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?) ORDER BY seq', [name]
    ):
        parts.setdefault(number, []).append(part)
    return tuple(
        ForeignKey(tuple(p[1] for p in key), _identity(database, key[0][0]), tuple(p[2] for p in key if p[2]))
        for key in parts.values()
    )
