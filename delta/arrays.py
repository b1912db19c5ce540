"""Small bridges between Arrow, which holds the values, and NumPy, which holds masks and positions."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute
from numpy.typing import NDArray

# Arrow makes its compute functions at import time, out of a type checker's sight.
pc: Any = pyarrow.compute

Mask = NDArray[np.bool_]
Positions = NDArray[np.int64]  # -1: no such row
Values: TypeAlias = pa.Array | pa.ChunkedArray

_WORTH_TWO_PASSES = 200_000  # rows
_STRETCH_BITS = 16  # a stretch of so many rows fits the processor's cache


def whole(values: Values) -> pa.Array:
    if isinstance(values, pa.ChunkedArray):
        return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    return values


def numbers(values: Values) -> NDArray[Any]:
    return whole(values).to_numpy(zero_copy_only=False)


def mask(condition: Values) -> Mask:
    """Null counts as false."""
    condition = whole(condition.fill_null(False) if condition.null_count else condition)
    bits = np.frombuffer(condition.buffers()[1] or b"", np.uint8)
    start = condition.offset
    return np.unpackbits(bits, count=start + len(condition), bitorder="little")[start:].view(bool)


def present(values: Values) -> Mask:
    return mask(values.is_valid()) if values.null_count else np.ones(len(values), bool)


def all_present(rows: pa.Table) -> Mask:
    """The rows that have a value in every column."""
    return np.all([present(column) for column in rows.columns], axis=0)


def blank(values: Values) -> Mask:
    absent = ~present(values)
    return absent | mask(pc.equal(values, "")) if pa.types.is_string(values.type) else absent


def indices(positions: Positions) -> pa.Array:
    missing = positions < 0
    valid = pa.py_buffer(np.packbits(~missing, bitorder="little")) if missing.any() else None
    data = pa.py_buffer(np.ascontiguousarray(positions, np.int64))
    return pa.Array.from_buffers(pa.int64(), len(positions), [valid, data])


def take(values: Any, positions: Positions) -> Any:
    """Rows or values by position; null at -1."""
    if len(values) > _WORTH_TWO_PASSES > len(positions) * 4 and _is_in_pieces(values):
        # Arrow would first copy all the pieces into one.
        wanted = np.unique(positions[positions >= 0])
        chosen = np.zeros(len(values), bool)
        chosen[wanted] = True
        values = values.filter(chosen)
        positions = np.where(positions < 0, -1, np.searchsorted(wanted, positions))
    return values.take(indices(positions))


def _is_in_pieces(values: Any) -> bool:
    columns = values.columns if isinstance(values, pa.Table) else [values]
    return any(getattr(column, "num_chunks", 1) > 1 for column in columns)


def gatherer(positions: Positions) -> Callable[[Any], Any]:
    """`take` for several columns, with any value at -1.

    Values from all over a large column come twice as fast in two passes. The first reads one stretch of the
    column after another; the second reads from a few places in turn.
    """
    if len(positions) < _WORTH_TWO_PASSES or positions.max() < 0:
        direct = indices(positions)
        return lambda values: values.take(direct)
    positions = np.maximum(positions, 0)
    stretches = (positions >> _STRETCH_BITS).astype(np.uint8)
    if np.count_nonzero(stretches[1:] != stretches[:-1]) * 8 < len(positions):  # as a feed's order often stays
        passes = [positions]
    else:
        order = np.argsort(stretches, kind="stable")
        passes = [positions.take(order), inverse(order, len(order))]
    steps = [pa.array(one.astype(np.int32)) for one in passes]
    return lambda values: reduce(partial(pc.take, boundscheck=False), steps, values)


def keep_where(rows: Any, wanted: Mask) -> Any:
    if wanted.all():
        return rows
    return rows.filter(pa.array(wanted)) if wanted.any() else rows.slice(0, 0)


def detached(rows: pa.Table) -> pa.Table:
    """A copy to keep. A few columns of rows that were spooled would keep all of their columns in memory."""
    return rows.take(np.arange(len(rows)))


def choose(condition: Mask, chosen: Any, otherwise: Any) -> pa.Array:
    return whole(pc.if_else(pa.array(condition), chosen, otherwise))


def at(values: NDArray[Any], positions: Positions, missing: Any) -> NDArray[Any]:
    """`values[positions]`, with `missing` at -1."""
    return np.append(values, np.array(missing, values.dtype)).take(positions)


def inverse(positions: Positions, size: int) -> Positions:
    """For each of `size` rows, a row that points at it."""
    pointing = np.full(size + 1, -1)
    pointing[positions] = np.arange(len(positions))
    return pointing[:size]


def put(rows: pa.Table, name: str, values: Any) -> pa.Table:
    """The table with this column added or replaced."""
    if isinstance(values, np.ndarray):
        values = pa.array(values)
    if name in rows.schema.names:
        return rows.set_column(rows.schema.get_field_index(name), name, values)
    return rows.append_column(name, values)


def as_structs(rows: pa.Table) -> pa.Array:
    return pa.StructArray.from_arrays([whole(column) for column in rows.columns], fields=list(rows.schema))


def conform(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table with exactly the schema's columns; those that it lacks are null."""
    held = set(rows.schema.names)
    return pa.table([rows[f.name] if f.name in held else pa.nulls(len(rows), f.type) for f in schema], schema)


def stack(tables: Sequence[pa.Table], schema: pa.Schema) -> pa.Table:
    return pa.concat_tables([conform(table, schema) for table in tables]) if tables else schema.empty_table()


def slices(rows: pa.Table, size: int, max_bytes: int = 1 << 25) -> Iterator[pa.Table]:
    size = max(1, min(size, max_bytes * len(rows) // max(rows.nbytes, 1)))
    for start in range(0, len(rows), size):
        yield rows.slice(start, size)


def without(values: pa.Array, nulls: Sequence[str]) -> pa.Array:
    return pc.if_else(pc.is_in(values, pa.array(nulls, pa.string())), None, values) if nulls else values
