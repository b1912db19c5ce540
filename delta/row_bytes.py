"""Spells rows as bytes, so that two rows of one schema have the same bytes only if they have the same values."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from .arrays import Positions, Values, as_array, choose, pc, present
from .conversion.text import as_text
from .nesting import sizes
from .rows import ORIGIN

# UTF-8 has none of these bytes, so no value can pass for one of them.
_END_OF_CELL = b"\xff"
_NULL = b"\xfe"
_OPEN = b"\xfd"
_CLOSE = b"\xfc"


def row_bytes(rows: pa.Table) -> pa.Array:
    """Returns each row's bytes. Where it was read from does not count."""
    return _terminated([_cell_bytes(rows[name]) for name in _own_names(rows.schema)], len(rows))


def layout_of(rows: pa.Table) -> str:
    """Returns what must be equal, beside their bytes, for two rows to be."""
    return repr([(name, str(rows[name].type)) for name in _own_names(rows.schema)])


def _own_names(schema: pa.Schema) -> list[str]:
    return sorted(name for name in schema.names if name not in ORIGIN)


def _cell_bytes(values: Values) -> pa.Array:
    values = as_array(values)
    if pa.types.is_struct(values.type):
        content = row_bytes(pa.Table.from_struct_array(values))
    elif pa.types.is_list(values.type):
        elements = values.flatten()
        content = _concatenated(_terminated([_cell_bytes(elements)], len(elements)), sizes(values))
    else:
        return as_text(values).view(pa.binary())
    return choose(present(values), pc.binary_join_element_wise(_OPEN, content, _CLOSE, b""), None)


def _terminated(cells: Sequence[pa.Array], size: int) -> pa.Array:
    """Returns, for each of so many rows, its cells with a mark after each."""
    nothing = pa.repeat(b"", size)
    return pc.binary_join_element_wise(*cells, nothing, _END_OF_CELL, null_handling="replace", null_replacement=_NULL)


def _concatenated(values: pa.Array, counts: Positions) -> pa.Array:
    """Returns so many neighbouring values at a time as one, without a copy. None may be null."""
    _, offset_buffer, data = values.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(values) + 1, 4 * values.offset)
    chosen = offsets[np.append(0, np.cumsum(counts))]
    return pa.Array.from_buffers(pa.binary(), len(counts), [None, pa.py_buffer(chosen), data])
