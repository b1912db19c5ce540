"""Tells whether a column's dates have the day or the month first, and rewrites them in ISO order."""

import re
from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa

from ....definitions.column_types import ColumnType
from ....delta.arrays import Mask, Positions, present
from .memory import Usage
from .shapes import DateShape, date_shape
from .tally import (
    ESTABLISHED,
    Ambiguous,
    Bytes,
    Lines,
    Tally,
    are_rare,
    are_strays,
    buffers,
    shapes_of,
    text_of,
)

_ORDERS = ("day first", "month first")
_ODD = (*_ORDERS, "either", "evident", "dotted, month first")


class Dates:
    """One chunk of a column. A reading is one of the two orders, or "plain": only what starts with its year."""

    def __init__(self, text: pa.Array) -> None:
        self._text = text
        self._groups = list(_by_shape(text))
        self._traits: dict[str, Mask] = {}
        for shape, rows, cells in self._groups:
            for trait, has in _traits(shape, cells).items():
                if has.any():
                    self._traits.setdefault(trait, np.zeros(len(text), bool))[rows] = has

    @staticmethod
    def counted_as_plain(text: pa.Array, tally: Tally, lines: Lines) -> bool:
        """The quick way, for values that all start like 2026-12-31 and have no AM or PM."""
        bounds, data = buffers(text)
        starts = bounds[:-1][present(text)] if text.null_count else bounds[:-1]
        if len(data) < 10 * len(starts) or (data.max(initial=0) > ord(":") and (data | 32 == ord("m")).any()):
            return False
        width = len(data) // max(len(starts), 1)
        is_even = len(data) == width * len(starts) and (np.diff(starts) == width).all()
        for at in (4, 7) if len(starts) else ():
            if not ((data[at::width] if is_even else data[at:].take(starts, mode="clip")) == ord("-")).all():
                return False
        tally.counts["plain"] += len(starts)
        return True

    def count(self, tally: Tally, lines: Lines) -> None:
        for trait, rows in self._traits.items():
            tally.note(trait, rows, self._text, lines)

    def early_reading(self, tally: Tally) -> str | None:
        """The reading of this chunk, if the rest of the file can only confirm it or fail the step."""
        if self._traits.keys().isdisjoint(_ODD):
            return "plain"
        if tally(*_ODD) < ESTABLISHED:
            return None
        return next(filter(tally, _ORDERS), None if "either" in self._traits else _ORDERS[0])

    @staticmethod
    def style(tally: Tally) -> str | None:
        """The order that the column proves by itself."""
        return None if _is_plain(tally) else next(filter(tally, _ORDERS), None)

    @staticmethod
    def reading(tally: Tally, type: ColumnType, beside: Collection[str]) -> str:
        """The reading of a column without a past. `beside` are the styles of the other columns."""
        if _is_plain(tally):
            return "plain"
        dotted = tally("dotted, month first")
        if dotted and not are_strays(dotted, tally("evident")):
            problem = "has the month first, but dates with points are read day first."
            advice = tally.advice(_option(tally.first("dotted, month first")[1], "%m", "%d"))
            raise tally.failure(("dotted, month first",), f"{problem} {advice}")
        if all(map(tally, _ORDERS)):
            line, value = tally.first("day first")
            problem = f"has the month first, but {tally.shown(value)} on line {line} has the day first."
            advice = f"Correct the file, or say which is right. {_advice(tally, value)}"
            raise tally.failure(("month first",), f"{problem} {advice}")
        orders = set(filter(tally, _ORDERS)) or set(_ORDERS).intersection(beside)
        if len(orders) == 1:
            return orders.pop()
        if not tally("either"):
            return _ORDERS[0]
        if are_rare(tally(*_ODD), tally("plain", "typed")):
            return "plain"
        problem = "can be read in two ways, day first or month first, and the column does not settle it."
        raise tally.failure(("either",), f"{problem} {_advice(tally, tally.first('either')[1])}", Ambiguous)

    @staticmethod
    def usage(tally: Tally, type: ColumnType, reading: str, beside: Collection[str]) -> Usage | None:
        """What this reading commits the column to. None if every value would be the same in the other order."""
        if reading == "plain" or not tally("either", *_ORDERS):
            return None
        return Usage("day first" if reading == "day first" else "month first", tally.file)

    @staticmethod
    def depends_on_style(tally: Tally) -> bool:
        return bool(tally("either")) and not _is_plain(tally)

    @staticmethod
    def as_remembered(tally: Tally, type: ColumnType, known: Usage) -> str:
        """The reading in the known order. Fails where the column speaks against that."""
        for order in _ORDERS:
            if order != known.style and tally(order):
                raise _unlike(tally, order, f"has the {order}", known)
        return known.style

    @staticmethod
    def unlike_its_file(tally: Tally, known: Usage) -> Exception:
        return _unlike(tally, "either", "stands beside a column with the other order of day and month", known)

    def respelled(self, reading: str) -> pa.Array:
        pieces = []
        places = np.arange(len(self._text))
        size = len(self._text)
        for shape, rows, cells in self._groups:
            if reading != "plain" or shape.kind == "plain":
                swapped = reading == "month first" and shape.kind == "either"
                fits = shape.exists(cells, swapped)
                iso = shape.in_iso_order(cells, swapped)
                pieces.append(text_of(np.arange(len(iso) + 1, dtype=np.int32) * iso.shape[1], iso.ravel()))
                if len(rows) == len(self._text) and fits.all():
                    return pieces[0]
                places[rows[fits]] = size + np.flatnonzero(fits)
                size += len(rows)
        return pa.concat_arrays([self._text, *pieces]).take(places) if pieces else self._text


def _by_shape(text: pa.Array) -> Iterator[tuple[DateShape, Positions, Bytes]]:
    """The rows of each shape that is a date's, and their bytes as a matrix."""
    shapes, numbers = shapes_of(text)
    order = np.argsort(numbers.astype(np.min_scalar_type(len(shapes))), kind="stable")
    sizes = np.bincount(numbers, minlength=len(shapes))
    for spelled, end, size in zip(shapes, np.cumsum(sizes).tolist(), sizes.tolist(), strict=True):
        shape = date_shape(spelled)
        if shape:
            rows = order[end - size : end]
            yield shape, rows, buffers(text if size == len(text) else text.take(rows))[1].reshape(size, -1)


def _traits(shape: DateShape, cells: Bytes) -> dict[str, Mask]:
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


def _is_plain(tally: Tally) -> bool:
    return are_strays(tally(*_ODD), tally("plain"))


def _unlike(tally: Tally, trait: str, problem: str, known: Usage) -> Exception:
    problem += f", but the column had the {known.style} {known.origin}."
    advice = f"Correct the file, or say which is right. {_advice(tally, tally.first(trait)[1])}"
    return tally.failure((trait,), f"{problem} {advice}")


def _advice(tally: Tally, value: str) -> str:
    return tally.advice(_option(value, "%d", "%m"), _option(value, "%m", "%d"))


def _option(value: str, first: str, second: str) -> str:
    """The `date_format` that reads this value with these two parts before its year."""
    found = re.match(r"\d+(\D+)\d+(\D+)\d+(T|,? +at |,? +)?", value)
    assert found is not None
    date = f"{first}{found[1]}{second}{found[2]}%Y"
    time = value[found.end() :]
    clock = ""
    if time:
        clock = ":".join(("%H", "%M", "%S")[: re.split(r"[^\d:]", time)[0].count(":") + 1])
        fraction = re.match(r"[\d:]+([.,])\d", time)
        if fraction:
            clock += f"{fraction[1]}%f"
        half = re.search(r"(\s?)[AP]M", time, re.IGNORECASE)
        if half:
            clock = f"{clock.replace('%H', '%I')}{half[1]}%p"
        offset = re.search(r"( ?)(Z|[+-][\d:]+)$", time)
        if offset:
            clock += f"{offset[1]}%z"
    return f'date_format: "{date}{found[3] or ""}{clock}"'
