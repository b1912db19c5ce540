"""Reads a table's definition through SQLAlchemy."""

import warnings
from typing import Any

import sqlalchemy as sa

from ...definitions.column_types import TEXT, ColumnType, Currency
from ...delta.shape import Column
from ..protocols import ForeignKey, OnDelete, Referrer
from .database import Database
from .session import DatabaseError
from .table import Table, named_in

_INTEGER_BITS = {"TINYINT": 8, "SMALLINT": 16, "MEDIUMINT": 24}
_SQL_SERVER_TYPES = {
    "MONEY": ColumnType("decimal", precision=19, scale=4),
    "SMALLMONEY": ColumnType("decimal", precision=10, scale=4),
    **dict.fromkeys(("TIMESTAMP", "ROWVERSION"), ColumnType("bytes", length=8)),
}


def table_names(connection: sa.Connection, schema: str | None) -> list[tuple[str | None, str]]:
    inspector = sa.inspect(connection)
    schemas = [name for name in inspector.get_schema_names() if name.lower() == schema.lower()] if schema else [None]
    return [(s, name) for s in schemas for name in (*inspector.get_table_names(s), *inspector.get_view_names(s))]


def reflect(database: Database, connection: sa.Connection, schema: str | None, name: str) -> Table:
    inspector, dialect = sa.inspect(connection), connection.dialect

    def identity(schema: str | None, name: str) -> str:
        return f"{database.identity}/{schema or inspector.default_schema_name}.{name}"

    with warnings.catch_warnings(action="ignore"):  # about types that SQLAlchemy does not know
        described = inspector.get_columns(name, schema)
        primary_key = tuple(inspector.get_pk_constraint(name, schema)["constrained_columns"])
        indexes, foreign = inspector.get_indexes(name, schema), inspector.get_foreign_keys(name, schema)
    for column in described if dialect.name in ("mysql", "mariadb") else ():
        column["name"] = column["name"].replace("``", "`")  # SQLAlchemy leaves it escaped
    columns = {
        column["name"]: Column(
            column["name"],
            column_type(column["type"], dialect),
            column["nullable"],
            column["default"] is not None or column.get("autoincrement") is True or "identity" in column,
            "computed" not in column and not _is_row_version(column["type"], dialect),
        )
        for column in described
    }
    return Table(
        name,
        ".".join(database.quote(part) for part in (schema, name) if part),
        identity(schema, name),
        columns,
        primary_key,
        tuple(tuple(filter(None, index["column_names"])) for index in indexes if index["unique"]),
        tuple(
            ForeignKey(
                tuple(key["constrained_columns"]),
                identity(key["referred_schema"] or schema, key["referred_table"]),
                tuple(key["referred_columns"]),
            )
            for key in foreign
        ),
        {column["name"]: type(column["type"]).__name__ for column in described},
        schema=schema,
        exclusive=named_in(
            (text for index in indexes if index["unique"] for text in index.get("expressions", ())), columns
        ),
    )


def referrers(database: Database, connection: sa.Connection, table: Table) -> list[Referrer]:
    inspector = sa.inspect(connection)
    own_schema = table.schema or inspector.default_schema_name
    found = []
    for schema in inspector.get_schema_names():
        for (_, name), keys in inspector.get_multi_foreign_keys(schema, postgresql_ignore_search_path=True).items():
            for key in keys:
                # Some dialects leave out a schema that is the referring table's, others the default one.
                schemas = (
                    [key["referred_schema"]] if key["referred_schema"] else [schema, inspector.default_schema_name]
                )
                if key["referred_table"] == table.name and own_schema in schemas:
                    found.append(referrer_of(database, schema, name, key))
    return found


def referrer_of(database: Database, schema: str, name: str, key: Any) -> Referrer:
    """From a foreign key as SQLAlchemy reflects it."""
    try:
        with database.savepoint():
            database.all_rows(f"SELECT * FROM {database.quote(schema)}.{database.quote(name)} WHERE 1 = 0")
        readable = True
    except DatabaseError:
        readable = False
    on_delete = OnDelete.of(key.get("options", {}).get("ondelete"))
    return Referrer(
        schema, name, tuple(key["constrained_columns"]), tuple(key["referred_columns"]), on_delete, readable
    )


def _is_row_version(native: Any, dialect: sa.Dialect) -> bool:
    """SQL Server sets such a column itself."""
    return dialect.name == "mssql" and type(native).__name__ in ("TIMESTAMP", "ROWVERSION")


def column_type(native: Any, dialect: sa.Dialect) -> ColumnType:
    name, is_mysql = type(native).__name__, dialect.name in ("mysql", "mariadb")
    if name == "DOMAIN":
        return column_type(native.data_type, dialect)
    if name == "NUMBER":  # Oracle's, which SQLAlchemy counts among the integers too
        return _oracle_number(native.precision, native.scale)
    if dialect.name == "mssql" and name in _SQL_SERVER_TYPES:
        return _SQL_SERVER_TYPES[name]
    if name == "RAW":
        return ColumnType("bytes", length=native.length)
    if isinstance(native, sa.Boolean) or (name == "TINYINT" and getattr(native, "display_width", None) == 1):
        return ColumnType("boolean")
    if isinstance(native, sa.Integer):
        bits = _INTEGER_BITS.get(name, 32 if name == "INTEGER" and dialect.name != "oracle" else 64)
        return ColumnType("integer", bits=bits, unsigned=getattr(native, "unsigned", name == "TINYINT"))
    if name == "BIT" and is_mysql:
        return ColumnType("boolean") if (native.length or 1) == 1 else ColumnType("integer", unsigned=True)
    if name == "MONEY" and dialect.name == "postgresql":  # as text, a comma would be taken to group its digits
        return ColumnType("decimal", precision=19, scale=2, currency=Currency("$", "."))
    if name == "MONEY":
        return _SQL_SERVER_TYPES[name]
    if isinstance(native, sa.Float) and not (is_mysql and getattr(native, "scale", None) is not None):
        single = name == ("FLOAT" if is_mysql else "REAL")
        return ColumnType("float", bits=32 if single else 64, finite=dialect.name != "postgresql")
    if isinstance(native, sa.Numeric | sa.Float):
        return ColumnType("decimal", precision=native.precision, scale=native.precision and (native.scale or 0))
    if isinstance(native, sa.DateTime | sa.Time):
        places = getattr(native, "fsp", None) or (0 if is_mysql else getattr(native, "precision", None))
        if isinstance(native, sa.Time):
            return TEXT if native.timezone else ColumnType("time", scale=places)
        return ColumnType("datetime", zoned=native.timezone or name == "DATETIMEOFFSET", scale=places)
    if isinstance(native, sa.Enum):
        return ColumnType("text", labels=tuple(native.enums))
    if isinstance(native, sa.String) and name != "SET":
        return ColumnType("text", length=native.length, padded=isinstance(native, sa.CHAR | sa.NCHAR))
    if isinstance(native, sa.LargeBinary | sa.BINARY | sa.VARBINARY) or name.endswith("BLOB"):
        return ColumnType("bytes", length=getattr(native, "length", None))
    if isinstance(native, sa.Date | sa.Uuid):
        return ColumnType("date" if isinstance(native, sa.Date) else "uuid")
    return TEXT


def _oracle_number(precision: int | None, scale: int | None) -> ColumnType:
    if precision is None:
        return ColumnType("decimal") if scale is None else ColumnType("decimal", precision=38, scale=scale)
    scale = scale or 0
    if scale == 0 and precision <= 18:
        return ColumnType("integer")
    return ColumnType("decimal", precision=precision if 0 <= scale <= precision else None, scale=scale)


def declared_name(type: ColumnType, in_key: bool, dialect: sa.Dialect) -> str:
    # Most databases cannot index text of any length, and give a bare NUMERIC no places.
    length = type.length or (255 if in_key else None)
    native = {
        "text": sa.Unicode(length) if length else sa.UnicodeText(),
        "integer": sa.BigInteger(),
        "decimal": sa.Numeric(type.precision, type.scale) if type.precision else sa.Numeric(38, 9),
        "float": sa.Double(),
        "boolean": sa.Boolean(),
        "date": sa.Date(),
        "datetime": sa.DateTime(type.zoned),
        "time": sa.Time(),
        "uuid": sa.String(36),
        "bytes": sa.LargeBinary(),
    }
    return native[type.kind].compile(dialect)
