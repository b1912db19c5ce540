"""Keeps a total from being replaced by the part of it that `once` or `archive` lets through.

Files that were read before stand to today's in one of two ways. Some belong with them, as the other files in the folder
do. Others are earlier deliveries, and then only the rows tell whether today's is a whole new extract, or an increment.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ....connectors.spill.table import SpillingTable
from ....definitions.results import Note
from ....delta.arrays import Mask, pc
from ....delta.conversion.text import as_text
from .all_rows import AllRows
from .earlier_files import EarlierFiles
from .remembered_sources import RememberedSource
from .totals import Totals, share_unchanged

_LEAST_SHARE = 2 / 3  # of the earlier groups, that a whole new extract has again
_LEAST_UNCHANGED = 1 / 2  # of the earlier totals, that show a delivery to be a whole new extract
_LEAST_ROWS = 10  # in fewer, any column may happen to look like an id

_TO_ADD_UP = "To add up all files, keep them in the folder, without `once` and `archive`"
_REMEDIES = f"{_TO_ADD_UP}. If each delivery stands for itself, set `partial: true`"
_LACKS_FILES = f"it would be incomplete, since files that were read before have rows for it too. {_REMEDIES}"
_IS_INCREMENT = (
    "it would replace a total by a part, since archived files have rows for it too, and this delivery looks like an "
    f"increment to them. {_REMEDIES}"
)
_IS_EXTRACT = (
    "This delivery is taken for a whole new extract, whose totals replace those of the archived files. "
    f"{_TO_ADD_UP}. If each delivery stands for itself, `partial: true` or `delete` says so, and spares this check."
)
_MAY_BE_INCREMENT = (
    f"This delivery's totals replace those of the archived files, though it may only add to them: {{}}. {_REMEDIES}."
)


@dataclass(frozen=True)
class EarlierVerdict:
    """What the files that were read before mean for today's results."""

    incomplete: Mask | None = None  # the results that must not be delivered
    reason: str = ""
    notes: Sequence[Note] = ()


def check_earlier_files(
    totals: Totals, source: AllRows, pieces: SpillingTable, earlier: EarlierFiles, remembered: RememberedSource
) -> EarlierVerdict:
    """`pieces` are what `totals` has made of `source`. Whether that is an increment is then `remembered`."""
    if not earlier.exist() or not totals.combines(source, pieces):
        return EarlierVerdict()
    companions = earlier.companions()
    if not companions and not earlier.deliveries_may_count():
        return EarlierVerdict()
    rows = source.values
    result = pieces.whole()
    names = rows.schema.names
    if companions:
        return EarlierVerdict(totals.changed_by(companions.with_columns(names), rows, result), _LACKS_FILES)
    # After an increment, the latest delivery alone would not show all that the target's totals are made of.
    archived = earlier.deliveries(latest_only=not remembered.has_increments)
    if not archived:
        return _in_doubt("they are gone from the archive, or have other columns")
    archived = archived.with_columns(names)
    known_ids = _share_of_known_ids(archived.values, rows, [*totals.inputs, *result.schema.names])
    remembered.has_increments = known_ids == 0 or totals.share_repeated(archived.values, rows, result) < _LEAST_SHARE
    if remembered.has_increments:
        return EarlierVerdict(totals.changed_by(archived, rows, result), _IS_INCREMENT)
    is_extract = known_ids is not None and known_ids >= _LEAST_SHARE
    if is_extract or share_unchanged(totals.result_of(archived.values), result) >= _LEAST_UNCHANGED:
        return EarlierVerdict(notes=[Note("info", _IS_EXTRACT)])
    if not totals.changed_by(archived, rows, result).any():
        return EarlierVerdict()  # the totals are the same either way
    return _in_doubt("most totals differ, and no column of ids shows that these are the same records")


def _in_doubt(reason: str) -> EarlierVerdict:
    return EarlierVerdict(notes=[Note("warning", _MAY_BE_INCREMENT.format(reason))])


def _share_of_known_ids(earlier: pa.Table, rows: pa.Table, used: Collection[str]) -> float | None:
    """The share of the earlier records that are there again, by the columns that could be their id. None without any.

    Such a column, as an order's number, is no part of the totals, and has another value in each row.
    """
    if min(len(earlier), len(rows)) < _LEAST_ROWS:
        return None
    shares = []
    for name in rows.schema.names:
        if name in used or pa.types.is_nested(rows[name].type):
            continue
        values = as_text(rows[name])
        earlier_values = as_text(earlier[name])
        if pc.count_distinct(values).as_py() < len(rows) or _counts_lines(values):
            continue
        shares.append(pc.sum(pc.is_in(earlier_values, values)).as_py() / len(earlier))
    return max(shares, default=None)


def _counts_lines(values: pa.Array) -> bool:
    """Whether the values are 1, 2, 3 and so on, which any delivery may have."""
    return values.equals(as_text(pa.array(np.arange(1, len(values) + 1))))
