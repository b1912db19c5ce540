"""An ODBC data source, read straight into Arrow."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import pyarrow as pa

from ...definitions.column_types import ColumnType
from ...definitions.errors import UsageError
from ...delta.text import python_text
from ...delta.values import type_of
from .session import Session

try:
    import arrow_odbc
except OSError as error:
    raise UsageError(f"ODBC needs a driver manager ({error}). Install unixODBC, as Debian's unixodbc.") from None

MAX_VALUE_BYTES = 1 << 16  # buffers have a fixed width, so columns without a length need one
_BATCH_BYTES = 1 << 26


class Odbc(Session):
    yields_text: ClassVar[bool] = True
    driver_errors = (arrow_odbc.Error,)

    def __init__(self, name: str, settings: str, password: str | None) -> None:
        super().__init__(name, "odbc")
        try:
            self._connection = arrow_odbc.connect(settings, password=password, login_timeout_sec=15, autocommit=False)
        except arrow_odbc.Error as error:
            raise self.unreachable(error) from None
        self._reader: Any = None

    def result_types(self, sql: str, values: Mapping[str, Any]) -> list[tuple[str, ColumnType]]:
        text, parameters = self.bind(sql, values)
        types: list[tuple[str, ColumnType]] = []

        def as_fetched(schema: pa.Schema) -> pa.Schema:
            types.extend((field.name, _column_type(field.type)) for field in schema)
            # As text, a number keeps every digit whatever the driver says of its size.
            return pa.schema([(f.name, pa.string() if pa.types.is_decimal(f.type) else f.type) for f in schema])

        with self.explained():
            self._reader = self._connection.read_arrow_batches(
                text,
                parameters=parameters or None,
                max_bytes_per_batch=_BATCH_BYTES,
                max_text_size=MAX_VALUE_BYTES,
                max_binary_size=MAX_VALUE_BYTES,
                map_schema=as_fetched,
            )
        return types

    def query(self, sql: str, values: Mapping[str, Any], columns: Sequence[str]) -> Iterator[pa.Table]:
        with self.explained():
            for batch in self._reader:
                yield pa.table(batch).select(columns)

    def bindable(self, value: Any) -> Any:
        return python_text(int(value) if isinstance(value, bool) else value)

    def message(self, error: Exception) -> str:
        text = super().message(error)
        if "too large" in text or "runcat" in text:
            return f"a value is longer than its column's size or {MAX_VALUE_BYTES:,} bytes; cut it in `select`. {text}"
        return text.partition("Message: ")[2] or text

    def close(self) -> None:
        self._reader = None
        self._connection.rollback()


def _column_type(kind: pa.DataType) -> ColumnType:
    return ColumnType("decimal") if pa.types.is_decimal(kind) else type_of(kind)
