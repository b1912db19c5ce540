"""Finds every path that JSON records have, as they go by."""

from collections.abc import Collection, Sequence
from itertools import repeat
from typing import Any

from ..paths import MAX_SEEN_PATHS
from .columns import matches


class JsonLeaves:
    """The paths of the records' values, and of the values of the children in the lists at `nested`."""

    def __init__(self, nested: Collection[str] = ()) -> None:
        self._nested = nested
        self._keys: dict[str, set[str]] = {}  # by the path of each object, with its dot
        self._count = 0

    def new_in(self, values: Sequence[Any]) -> dict[str, int]:
        """Each path that no earlier record had, and the first of these records that has it."""
        found: dict[str, int] = {}
        self._look(values, range(len(values)), "", found)
        for path in self._nested:
            lists = [matches(value, path) for value in values]
            rows = [row for row, children in enumerate(lists) for _ in children]
            self._look([child for children in lists for child in children], rows, f"{path}.", found)
        return {path: row for path, row in found.items() if path and path.isprintable()}

    def _look(self, values: Sequence[Any], rows: Sequence[int], above: str, found: dict[str, int]) -> None:
        kinds = set(map(type, values))
        if dict not in kinds:
            return
        if kinds != {dict}:
            rows = [row for row, value in zip(rows, values, strict=True) if isinstance(value, dict)]
            values = [value for value in values if isinstance(value, dict)]
        known = self._keys.setdefault(above, set())
        keys: set[str] = set().union(*values)
        for key in sorted(keys - known):
            if self._count >= MAX_SEEN_PATHS:
                break
            first = next(at for at, value in enumerate(values) if key in value)
            self._count += 1
            known.add(key)
            inner = values[first][key]
            if inner is None or isinstance(inner, dict):  # in place of a null, later records may have an object
                self._keys.setdefault(f"{above}{key}.", set())
            if not isinstance(inner, dict):
                found[above + key] = rows[first]
        for key in keys & known:
            if f"{above}{key}." in self._keys and above + key not in self._nested:
                self._look(list(map(dict.get, values, repeat(key))), rows, f"{above}{key}.", found)
