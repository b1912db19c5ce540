"""Rows that a program hands to `run_job`."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from ..definitions.column_types import ColumnType
from ..definitions.errors import UsageError
from ..delta.arrays import slices
from ..delta.text import is_text
from ..delta.values import type_of
from .protocols import Chunk, Reading


def as_table(data: Any, what: str) -> pa.Table:
    pandas = sys.modules.get("pandas")
    try:
        if pandas and isinstance(data, pandas.DataFrame):
            named_index = any(name is not None for name in data.index.names)
            return pa.Table.from_pandas(data, preserve_index=named_index).replace_schema_metadata()
        if hasattr(data, "__arrow_c_stream__"):
            return pa.table(data)
    except (pa.ArrowException, ValueError) as error:
        raise UsageError(f"{what} cannot be read: {error}. Give each column one type and one name.") from None
    raise UsageError(f"{what} must be an Arrow table or a pandas frame, not {type(data).__name__}.")


def types_of(schema: pa.Schema) -> dict[str, ColumnType | None]:
    return {field.name: None if is_text(field.type) else type_of(field.type) for field in schema}


class GivenSource:
    def __init__(self, rows: pa.Table) -> None:
        self._rows = rows

    def open(self, wanted: Sequence[str]) -> Reading:
        return Reading(types_of(self._rows.schema))

    def chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        return map(Chunk, slices(self._rows.select(columns), 1 << 16))

    def close(self) -> None:
        pass
