"""What calls for a complete read, and is known only once the step is bound."""

import numpy as np

from ....delta.arrays import numbers
from ....delta.rows import STATUS, Status
from ....delta.shape import Shape
from ..destination.opening import Destination
from ..source.cursor import CompleteReadNeeded, Cursor
from .bound_step import BoundStep

_PROBED_ROWS = 20


def need_for_complete_read(cursor: Cursor, bound: BoundStep, destination: Destination) -> CompleteReadNeeded | None:
    """Why rows that have not changed in the source may have to be written."""
    if cursor.lookups != bound.lookups_digest:
        return CompleteReadNeeded("a lookup's table has changed", counts_misses=False)
    if not set(bound.field_names) <= set(cursor.fields):
        return CompleteReadNeeded("the step loads a new column", counts_misses=False)
    # Misses are told by the snapshot's rows that are sure, so what has happened to the table does not hide them.
    if destination.state.snapshot.has_doubts():
        return CompleteReadNeeded("an earlier run has left rows in doubt", counts_misses=True)
    if _lacks_delivered_rows(bound, destination):
        return CompleteReadNeeded(f"{destination.target.name} lacks rows that were delivered", counts_misses=True)
    return None


def _lacks_delivered_rows(bound: BoundStep, destination: Destination) -> bool:
    """Whether the table lacks one of a few delivered rows, as after it was emptied or replaced."""
    table = destination.table
    if table is None or bound.write_mode.sends_once or bound.definition.compare == "snapshot":
        return False
    shape = Shape({name: bound.shape.target_fields[name] for name in bound.shape.key}, bound.shape.key)
    for rows in destination.state.snapshot.rows(shape, keys_suffice=True):
        delivered = np.flatnonzero(numbers(rows[STATUS]) == Status.DELIVERED)
        if len(delivered):
            spread = np.unique(np.linspace(0, len(delivered) - 1, _PROBED_ROWS, dtype=int))
            probed = rows.select(shape.key).take(delivered[spread])
            return table.columns is None or len(table.fetch(shape, probed)) < len(probed)
    return False
