"""Keeps a query or a hook from hiding a code that a spreadsheet has cut, as 4006381333931 to 4.00638E+12."""

from collections.abc import Mapping

import pyarrow as pa

from ....definitions.column_types import ColumnType
from ....delta.arrays import as_array, keep_where, present
from ....delta.conversion.exponents import CUT_IN_QUERY, cut_codes
from ....delta.conversion.text import as_text, is_text
from ....delta.fields.cells import Cells, Flaws, flawed_rows
from .transform import Transform


class CutCodeCheck:
    """Finds such values in the columns that a transform works with. What it only passes on, the fields check."""

    def __init__(self, transform: Transform, types: Mapping[str, ColumnType | None]) -> None:
        """`types` has all columns that the transform gets. Only those without a type are checked."""
        self._transform = transform
        self._columns = list(types)
        self._used_by_query = transform.columns_used_by_query()
        untyped = [name for name, type in types.items() if type is None]
        self._checked = [name for name in untyped if transform.has_hook or name in self._used_by_query]

    def flaws_of(self, rows: pa.Table, flaws: Flaws) -> Flaws:
        """Returns the `flaws` of these prepared rows, and one more for each such value."""
        is_sound = ~flawed_rows(flaws, len(rows))
        flaws = dict(flaws)
        for name in self._checked:
            if not is_text(rows[name].type):
                continue
            values = as_text(as_array(rows[name]))
            faults = cut_codes(values, CUT_IN_QUERY)
            if faults is None:
                continue
            suspects = keep_where(rows.select(self._columns), present(faults) & is_sound)
            if name in self._used_by_query or self._transform.hook_uses(name, suspects):
                flaws[name] = flaws.get(name, Cells(values)).faulted(faults)
        return flaws
