"""Rows that were stored in one shape, as a step's present shape has them."""

import numpy as np
import pyarrow as pa

from .arrays import conform, put
from .nesting import flatten, nest
from .rows import FILE, VERDICT, Verdict, kept
from .shape import Shape
from .values import convert


def as_mapped(rows: pa.Table, shape: Shape) -> pa.Table:
    """As if a source had given them. A field that they lack is one to leave as it is."""
    size = len(rows)
    names = set(rows.schema.names)
    for name, slot in shape.slots.items():
        if name in names and rows[name].type != shape.fields.field(name).type:
            rows = put(rows, name, convert(rows[name], slot.column.type).values)
        if slot.may_be_kept and kept(name) not in names:
            rows = put(rows, kept(name), np.full(size, name not in names))
    for name, child in shape.children.items():
        flat, parents = flatten(rows[name]) if name in names else (child.shape.fields.empty_table(), np.zeros(0, int))
        rows = put(rows, name, nest(as_mapped(flat, child.shape), parents, size))
    if VERDICT not in names:
        rows = put(rows, VERDICT, np.full(size, Verdict.DELIVER, np.int8))
    return conform(put(rows, FILE, np.full(size, -1, np.int32)), shape.mapped)
