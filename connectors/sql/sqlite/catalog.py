"""Reads a SQLite table's definition."""

import json
import re
from dataclasses import replace

from xxhash import xxh3_128_hexdigest

from ....definitions.column_types import TEXT, ColumnType
from ....delta.arrays import pc
from ....delta.shape import Column, Fold
from ...protocols import ForeignKey, OnDelete, Referrer
from ..database import Database
from ..session import exactly
from ..table import Table, named_in

_DIGITS = 15  # of a fraction, which SQLite stores as a float
_FOLDS = {"NOCASE": lambda text: pc.ascii_lower(text), "RTRIM": lambda text: pc.ascii_rtrim(text, " ")}
_EXCLUSIVE = """
    SELECT substr(sql, instr(sql, '(')) FROM pragma_index_list(?) list JOIN sqlite_master USING (name)
    WHERE "unique" AND (partial OR EXISTS (SELECT 1 FROM pragma_index_info(list.name) WHERE name IS NULL))
"""
_REFERRERS = """
    SELECT name, id, on_delete, on_update, "from", "to" FROM sqlite_master, pragma_foreign_key_list(name)
    WHERE type = 'table' AND "table" = ? COLLATE NOCASE ORDER BY name, id, seq
"""


def column_type(declared: str) -> ColumnType:
    """Our type for a declared one: by SQLite's rules of affinity, in their order, and then by the usual words."""
    name = declared.upper()
    sizes = [int(size) for size in re.findall("[0-9]+", name.partition("(")[2])]
    if "INT" in name:
        if re.search("INTERVAL|POINT", name):
            return replace(TEXT, numeric_affinity=True)
        return ColumnType("integer")
    if re.search("CHAR|CLOB|TEXT", name):
        return ColumnType("text", length=sizes[0] if sizes else None)
    if "BLOB" in name:
        return ColumnType("bytes")
    if name in ("", "ANY"):
        return TEXT
    if re.search("REAL|FLOA|DOUB", name):
        return ColumnType("float", finite=True)
    if re.match("NUM|DEC|MONEY", name):
        if not sizes:
            return ColumnType("decimal", significant=_DIGITS)
        scale = sizes[1] if len(sizes) > 1 else 0
        return ColumnType("decimal", precision=sizes[0], scale=scale, significant=_DIGITS)
    if re.match("DATETIME|TIMESTAMP", name):
        return ColumnType("datetime", zoned=bool(re.search("TZ|OFFSET|WITH TIME ZONE", name)))
    if re.match("BOOL|BIT$", name):
        return ColumnType("boolean")
    if name == "DATE":
        return ColumnType("date")
    if re.match(r"TIME\b", name):
        return ColumnType("time")
    if re.match(".*BINARY|BYTEA", name):
        return ColumnType("bytes")
    return replace(TEXT, numeric_affinity=True)


def declared_name(type: ColumnType) -> str:
    """The type that `create` gives a column."""
    if type.kind == "decimal":
        return f"DECIMAL({type.precision}, {type.scale})" if type.precision else "NUMERIC"
    if type.kind == "datetime":
        return "TIMESTAMPTZ" if type.zoned else "DATETIME"
    if type.kind == "text" and type.length:
        return f"VARCHAR({type.length})"
    return {"float": "REAL", "bytes": "BLOB", "uuid": "TEXT"}.get(type.kind, type.kind.upper())


def describe(database: Database, name: str) -> Table:
    """A table or a view, with its columns and keys."""
    sql = database.quote(name)
    described = database.all_rows(
        'SELECT name, type, "notnull", dflt_value, pk, hidden FROM pragma_table_xinfo(?)', [name]
    )
    key_parts = sorted((position, column) for column, *_, position, _ in described if position)
    primary_key = tuple(column for _, column in key_parts)
    collations = _key_collations(database, name)
    entries = database.all_rows("SELECT type, sql FROM sqlite_master WHERE tbl_name = ? COLLATE NOCASE", [name])
    is_stored = any(kind == "table" and not text.startswith("CREATE VIRTUAL") for kind, text in entries)
    columns = {}
    for column, declared, required, default, position, hidden in described:
        is_row_id = bool(position) and len(primary_key) == 1 and declared.upper() == "INTEGER"
        type = column_type(declared)
        if declared.upper() == "ANY" and is_stored and not _is_strict(database, name):
            type = replace(type, numeric_affinity=True)  # as for any word that SQLite does not know
        fold = None
        if type.kind == "text":
            fold = _FOLDS.get(collations.get(column) or _collation(database, sql, column))
        nullable = not required and not is_row_id
        has_default = default is not None or is_row_id
        columns[column] = Column(column, type, nullable, has_default, not hidden, fold)
    return Table(
        name=name,
        sql=sql,
        identity=_identity(database, name),
        columns=columns,
        primary_key=primary_key,
        unique_keys=_unique_keys(database, name),
        foreign_keys=_foreign_keys(database, name),
        native_types={column: declared for column, declared, *_ in described},
        collations=collations,
        rewrites=any(kind == "trigger" for kind, _ in entries),
        settles_conflicts=any(kind == "table" and re.search(r"(?i)\bON\s+CONFLICT\b", text) for kind, text in entries),
        hides_triggers=any(kind == "view" for kind, _ in entries),
        lockable=True,
        version=xxh3_128_hexdigest(json.dumps(entries).encode()) if is_stored else None,
        exclusive=named_in((text for (text,) in database.all_rows(_EXCLUSIVE, [name])), columns),
    )


def _is_strict(database: Database, name: str) -> bool:
    """Whether the table is STRICT. A SQLite that has no such tables answers the pragma with nothing."""
    return any(is_strict for *_, is_strict in database.all_rows(f"PRAGMA main.table_list({database.quote(name)})"))


def referrers(database: Database, table: Table) -> list[Referrer]:
    """The foreign keys that refer to a table. There are none where SQLite was built without them."""
    if database.all_rows("PRAGMA foreign_keys") != [(1,)]:
        return []
    entries = database.all_rows("SELECT type, sql FROM sqlite_master WHERE tbl_name = ? COLLATE NOCASE", [table.name])
    views = [sql for kind, sql in entries if kind == "view"]
    if views:
        triggers = [sql for kind, sql in entries if kind == "trigger" and re.search(r"(?i)\bOF\s+DELETE\b", sql)]
        return _referrers_of_view(database, table, views[0], " ".join(triggers))
    keys: dict[tuple[str, int, str, str], list[tuple[str, str | None]]] = {}
    for name, number, on_delete, on_update, column, referenced in database.all_rows(_REFERRERS, [table.name]):
        keys.setdefault((name, number, on_delete, on_update), []).append((column, referenced))
    spelled = {name.lower(): name for name in table.columns}
    found = []
    for (name, _, on_delete, on_update), pairs in keys.items():
        columns = tuple(column for column, _ in pairs)
        referenced = tuple(spelled.get(other.lower(), other) for _, other in pairs if other) or table.primary_key
        found.append(Referrer(None, name, columns, referenced, OnDelete.of(on_delete), True, OnDelete.of(on_update)))
    return found


def _referrers_of_view(database: Database, view: Table, definition: str, deletion: str) -> list[Referrer]:
    from ..view_bases import bases_of, written_out  # sqlglot takes a while to import

    names = [name for _, name in database.table_names(None) if name != view.name]
    tables = {name.lower(): describe(database, name) for name in named_in([definition], names)}
    query = written_out(definition, {name: table.columns for name, table in tables.items()}, list(view.columns))
    found = []
    for base in bases_of(query, "sqlite", deletion):
        table = tables.get(base.name)
        if table is not None:
            columns = {name: base.columns[name.lower()] for name in table.columns if name.lower() in base.columns}
            as_declared = replace(base, schema=None, name=table.name, columns=columns)
            found += as_declared.seen_through(None, view.name, referrers(database, table))
    return found


def _identity(database: Database, name: str) -> str:
    return f"{database.identity}/{name.lower()}"


def _key_collations(database: Database, name: str) -> dict[str, str]:
    """The collations of the table's keys, by column. A key may compare otherwise than its column does."""
    sql = """
        SELECT part.name, upper(coll) FROM pragma_index_list(?) list, pragma_index_xinfo(list.name) part
        WHERE "unique" AND NOT partial AND key AND upper(coll) IN ('NOCASE', 'RTRIM')
        AND (origin = 'pk' OR (SELECT count(*) FROM pragma_index_info(list.name)) = 1)
    """
    return {column: collation for column, collation in database.all_rows(sql, [name]) if column}


def fold_of(database: Database, table: str, column: str) -> Fold:
    return _FOLDS.get(_collation(database, table, column), exactly)


def _collation(database: Database, table: str, column: str) -> str:
    """A column's collation. No pragma tells it, but a UNION shows which values it takes for one."""
    none = f"SELECT {database.quote(column)} FROM {table} WHERE 0"
    for collation, twin in (("NOCASE", "A"), ("RTRIM", "a ")):
        if database.one_row(f"SELECT count(*) FROM ({none} UNION SELECT 'a' UNION SELECT ?)", [twin])[0] == 1:
            return collation
    return "BINARY"


def _unique_keys(database: Database, name: str) -> tuple[tuple[str, ...], ...]:
    keys = []
    for (index,) in database.all_rows('SELECT name FROM pragma_index_list(?) WHERE "unique" AND NOT partial', [name]):
        columns = database.all_rows("SELECT name FROM pragma_index_info(?) ORDER BY seqno", [index])
        keys.append(tuple(column for (column,) in columns))
    return tuple(keys)


def _foreign_keys(database: Database, name: str) -> tuple[ForeignKey, ...]:
    sql = 'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?) ORDER BY seq'
    pairs_by_key: dict[tuple[int, str], list[tuple[str, str | None]]] = {}
    for number, parent, column, referenced in database.all_rows(sql, [name]):
        pairs_by_key.setdefault((number, parent), []).append((column, referenced))
    keys = []
    for (_, parent), pairs in pairs_by_key.items():
        columns = tuple(column for column, _ in pairs)
        referenced = tuple(other for _, other in pairs if other)
        keys.append(ForeignKey(columns, _identity(database, parent), referenced))
    return tuple(keys)
