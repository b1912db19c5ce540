"""Tells whether a column's dates have the day or the month first, and rewrites them in ISO order."""

import re
from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ....definitions.column_types import ColumnType
from ....delta.arrays import Mask, Positions, present
from ...remembered_spellings import Usage
from .buffers import Bytes, buffers, shapes_of, text_of
from .shapes import DateShape, date_shape
from .traits import ESTABLISHED, AmbiguousColumn, TraitCounts, are_rare, are_strays

_ORDERS = ("day first", "month first")
# The other traits. "plain" starts with its year. "either" is a date in both orders. "evident" leaves no doubt, by the
# name of its month, its dots, or a day that equals its month. "dotted, month first" is a date only against the custom.
_NOT_PLAIN = (*_ORDERS, "either", "evident", "dotted, month first")


class DateColumn:
    """One chunk of a column. A reading is one of the two orders, or "plain": only what starts with its year."""

    def __init__(self, text: pa.Array) -> None:
        self._text = text
        self._groups = list(_by_shape(text))
        self.traits: dict[str, Mask] = {}
        for shape, rows, cells in self._groups:
            for trait, has_trait in _traits(shape, cells).items():
                if has_trait.any():
                    self.traits.setdefault(trait, np.zeros(len(text), bool))[rows] = has_trait

    @staticmethod
    def count_if_plain(text: pa.Array, counts: TraitCounts, lines: Positions) -> bool:
        """Counts the values if they all start like 2026-12-31, and have no AM or PM.

        Returns whether they do. This is far quicker than `count`.
        """
        bounds, data = buffers(text)
        starts = bounds[:-1]
        if text.null_count:
            starts = starts[present(text)]
        if len(data) < 10 * len(starts):
            return False
        has_letters = data.max(initial=0) > ord(":")
        if has_letters and (data | 32 == ord("m")).any():  # 32 makes a letter lower case
            return False
        if len(starts) and not _have_iso_dashes(data, starts):
            return False
        counts.by_trait["plain"] += len(starts)
        return True

    def count(self, counts: TraitCounts, lines: Positions) -> None:
        """Adds the traits of its values to `counts`."""
        for trait, rows in self.traits.items():
            counts.add(trait, rows, self._text, lines)

    def early_reading(self, counts: TraitCounts) -> str | None:
        """The reading of this chunk, if the rest of the file can only confirm it or fail the step."""
        if self.traits.keys().isdisjoint(_NOT_PLAIN):
            return "plain"
        if counts.of(*_NOT_PLAIN) < ESTABLISHED:
            return None
        for order in _ORDERS:
            if counts.of(order):
                return order
        if "either" in self.traits:
            return None
        return "day first"

    @staticmethod
    def proven_style(counts: TraitCounts) -> str | None:
        """The order that the column proves by itself."""
        if _is_plain(counts):
            return None
        return next(filter(counts.of, _ORDERS), None)

    @staticmethod
    def reading(counts: TraitCounts, type: ColumnType, beside: Collection[str]) -> str:
        """The reading of a column without a past. `beside` are the styles of the other columns."""
        if _is_plain(counts):
            return "plain"
        dotted = counts.of("dotted, month first")
        if dotted and not are_strays(dotted, counts.of("evident")):
            problem = "has the month first, but dates with points are read day first."
            advice = counts.advice(_format_option(counts.example("dotted, month first")[1], "%m", "%d"))
            raise counts.error(("dotted, month first",), f"{problem} {advice}")
        if all(map(counts.of, _ORDERS)):
            line, value = counts.example("day first")
            problem = f"has the month first, but {counts.shown(value)} on line {line} has the day first."
            advice = f"Correct the file, or say which is right. {_advice(counts, value)}"
            raise counts.error(("month first",), f"{problem} {advice}")
        orders = set(filter(counts.of, _ORDERS)) or set(_ORDERS).intersection(beside)
        if len(orders) == 1:
            return orders.pop()
        if not counts.of("either"):
            return "day first"
        if are_rare(counts.of(*_NOT_PLAIN), counts.of("plain", "typed")):
            return "plain"
        problem = "can be read in two ways, day first or month first, and the column does not settle it."
        raise counts.error(("either",), f"{problem} {_advice(counts, counts.example('either')[1])}", AmbiguousColumn)

    @staticmethod
    def usage(counts: TraitCounts, type: ColumnType, reading: str, beside: Collection[str]) -> Usage | None:
        """What this reading commits the column to. None if every value would be the same in the other order."""
        if reading == "plain" or not counts.of("either", *_ORDERS):
            return None
        return Usage("day first" if reading == "day first" else "month first", counts.file)

    @staticmethod
    def depends_on_style(counts: TraitCounts) -> bool:
        """Whether a value would be another date in the other order."""
        return bool(counts.of("either")) and not _is_plain(counts)

    @staticmethod
    def remembered_reading(counts: TraitCounts, known: Usage) -> str:
        """The reading in the known order. Fails where the column speaks against that."""
        for order in _ORDERS:
            if order != known.style and counts.of(order):
                raise _contradiction(counts, order, f"has the {order}", known)
        return known.style

    @staticmethod
    def unlike_its_file(counts: TraitCounts, known: Usage) -> Exception:
        """The error for a column that shows no order, in a file whose other columns have changed theirs."""
        return _contradiction(counts, "either", "stands beside a column with the other order of day and month", known)

    def respelled(self, reading: str) -> pa.Array:
        """The values in ISO order. Those that are no dates in this reading stay as they are."""
        pieces = [self._text]
        positions = np.arange(len(self._text))  # of each row's value, once the pieces are joined
        size = len(self._text)
        for shape, rows, cells in self._groups:
            if reading == "plain" and shape.kind != "plain":
                continue
            swapped = reading == "month first" and shape.kind == "either"
            fits = shape.exists(cells, swapped)
            iso = shape.in_iso_order(cells, swapped)
            piece = text_of(np.arange(len(iso) + 1, dtype=np.int32) * iso.shape[1], iso.ravel())
            if len(rows) == len(self._text) and fits.all():
                return piece
            pieces.append(piece)
            positions[rows[fits]] = size + np.flatnonzero(fits)
            size += len(rows)
        if len(pieces) == 1:
            return self._text
        return pa.concat_arrays(pieces).take(positions)


def _have_iso_dashes(data: Bytes, starts: NDArray[np.int32]) -> bool:
    """Whether each of the values that start at these positions has a dash after its year, and one after its month."""
    width = len(data) // len(starts)
    have_one_width = len(data) == width * len(starts) and (np.diff(starts) == width).all()
    for offset in (4, 7):
        found = data[offset::width] if have_one_width else data[offset:].take(starts, mode="clip")
        if not (found == ord("-")).all():
            return False
    return True


def _by_shape(text: pa.Array) -> Iterator[tuple[DateShape, Positions, Bytes]]:
    """The rows of each shape that is a date's, and their bytes as a matrix."""
    shapes, numbers = shapes_of(text)
    order = np.argsort(numbers.astype(np.min_scalar_type(len(shapes))), kind="stable")
    sizes = np.bincount(numbers, minlength=len(shapes))
    for spelled, end, size in zip(shapes, np.cumsum(sizes).tolist(), sizes.tolist(), strict=True):
        shape = date_shape(spelled)
        if shape:
            rows = order[end - size : end]
            _, data = buffers(text if size == len(text) else text.take(rows))
            yield shape, rows, data.reshape(size, -1)


def _traits(shape: DateShape, cells: Bytes) -> dict[str, Mask]:
    """For each trait that this shape can have, the rows that have it."""
    straight = shape.exists(cells, swapped=False)
    if shape.kind in ("plain", "evident"):
        return {shape.kind: straight}
    swapped = shape.exists(cells, swapped=True)
    if shape.kind == "dotted":
        return {"evident": straight, "dotted, month first": swapped & ~straight}
    same = shape.number(cells, "day") == shape.number(cells, "month")
    return {
        "evident": straight & same,
        "either": straight & swapped & ~same,
        "day first": straight & ~swapped,
        "month first": swapped & ~straight,
    }


def _is_plain(counts: TraitCounts) -> bool:
    """Whether all dates but a few strays start with their year."""
    return are_strays(counts.of(*_NOT_PLAIN), counts.of("plain"))


def _contradiction(counts: TraitCounts, trait: str, problem: str, known: Usage) -> Exception:
    """The error for a value that speaks against the known order."""
    problem += f", but the column had the {known.style} {known.origin}."
    advice = f"Correct the file, or say which is right. {_advice(counts, counts.example(trait)[1])}"
    return counts.error((trait,), f"{problem} {advice}")


def _advice(counts: TraitCounts, value: str) -> str:
    return counts.advice(_format_option(value, "%d", "%m"), _format_option(value, "%m", "%d"))


def _format_option(value: str, first: str, second: str) -> str:
    """The `date_format` that reads this value with these two parts before its year."""
    found = re.match(r"\d+(\D+)\d+(\D+)\d+(T|,? +at |,? +)?", value)
    assert found is not None
    date = f"{first}{found[1]}{second}{found[2]}%Y"
    before_time = found[3] or ""
    return f'date_format: "{date}{before_time}{_time_format(value[found.end() :])}"'


def _time_format(time: str) -> str:
    """The part of a `date_format` that reads this time of day."""
    if not time:
        return ""
    colons = re.split(r"[^\d:]", time)[0].count(":")
    pattern = ":".join(("%H", "%M", "%S")[: colons + 1])
    fraction = re.match(r"[\d:]+([.,])\d", time)
    if fraction:
        pattern += f"{fraction[1]}%f"
    half = re.search(r"(\s?)[AP]M", time, re.IGNORECASE)
    if half:
        pattern = f"{pattern.replace('%H', '%I')}{half[1]}%p"
    offset = re.search(r"( ?)(Z|[+-][\d:]+)$", time)
    if offset:
        pattern += f"{offset[1]}%z"
    return pattern
