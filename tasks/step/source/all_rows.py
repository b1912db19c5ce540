"""All rows of a source, as a query or a hook needs them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from ....connectors.spill.store import SpillingStore
from ....connectors.spill.table import SpillingTable
from ....definitions.names import find_name
from ....delta.arrays import Mask, keep_where, present
from ....delta.conversion.text import unified
from ....delta.fields.cells import Flaws
from ....delta.reporting.rejects import report
from ....delta.rows import FILE, LINE, RECORD


@dataclass(frozen=True)
class AllRows:
    """A source's sound rows, and what is known of the others."""

    sound: SpillingTable  # with FILE and LINE
    rejected: pa.Table  # by `types` or `where`
    unreadable: dict[str, Mask]  # by column, the rejected rows whose value there is at fault
    broken: int  # how many more records could not even be cut into cells

    @cached_property
    def values(self) -> pa.Table:
        """The sound rows in memory, with the source's own columns only."""
        return self.sound.whole().drop_columns([FILE, LINE])

    @property
    def lost(self) -> int:
        """How many records are not among the sound rows."""
        return len(self.rejected) + self.broken

    def with_columns(self, names: Sequence[str]) -> "AllRows":
        """These rows with the columns of another read. One that they lack is empty."""
        sound = SpillingTable.of(_with_columns(self.sound.whole(), [*names, FILE, LINE]))
        return AllRows(sound, _with_columns(self.rejected, names), self.unreadable, self.broken)


def gather(
    tables: Iterable[tuple[pa.Table, Flaws]], empty: pa.Table, rejects: list[pa.Table], store: SpillingStore
) -> AllRows:
    """Joins prepared rows into a table like `empty`, and adds an entry to `rejects` for each that has a flaw.

    While it is read, `tables` adds its broken records to the same list.
    """
    columns = empty.drop_columns([FILE, LINE]).schema.names
    sound = store.new_unified_rows()
    rejected = []
    unreadable: dict[str, list[Mask]] = {name: [] for name in columns}
    for rows, flaws in tables:
        is_flawed = _report_flaws(rows, flaws, rejects)
        sound.add(keep_where(rows, ~is_flawed).select(empty.schema.names))
        if not is_flawed.any():
            continue
        rejected.append(keep_where(rows, is_flawed).select(columns))
        for name, masks in unreadable.items():
            if name in flaws:
                masks.append(present(flaws[name].faults)[is_flawed])
            else:
                masks.append(np.zeros(is_flawed.sum(), bool))
    sound.default_to(empty)
    broken = sum(map(len, rejects)) - sum(map(len, rejected))
    if not rejected:
        return AllRows(sound, pa.table({}), {}, broken)
    joined_masks = {name: np.concatenate(masks) for name, masks in unreadable.items()}
    return AllRows(sound, unified(rejected), joined_masks, broken)


def _report_flaws(rows: pa.Table, flaws: Flaws, rejects: list[pa.Table]) -> Mask:
    """Adds an entry for the first flaw of each row. Returns the rows that have one."""
    is_flawed = np.zeros(len(rows), bool)
    for name, cells in flaws.items():
        is_first = present(cells.faults) & ~is_flawed
        if is_first.any():
            flawed = keep_where(rows, is_first).drop_columns(RECORD)
            reasons = keep_where(cells.faults, is_first)
            rejects.append(report(flawed, (), reasons, field=name, value=keep_where(cells.values, is_first)))
        is_flawed |= is_first
    return is_flawed


def _with_columns(rows: pa.Table, names: Sequence[str]) -> pa.Table:
    columns = []
    for name in names:
        own_name = find_name(name, rows.schema.names)
        if own_name is None:
            columns.append(pa.nulls(len(rows), pa.string()))
        else:
            columns.append(rows[own_name])
    return pa.table(columns, names=list(names))
