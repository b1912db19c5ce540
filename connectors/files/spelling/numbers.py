"""Tells whether a column's decimal mark is the point or the comma, and rewrites its numbers."""

import re
from collections.abc import Collection
from functools import lru_cache
from itertools import compress

import numpy as np
import pyarrow as pa

from ....definitions.column_types import ColumnType
from ....delta.arrays import Positions, choose, mask, pc
from ...remembered_spellings import Thousands, Usage
from .buffers import buffers, shapes_of
from .traits import ESTABLISHED, AmbiguousColumn, TraitCounts, are_rare, are_strays

# Each trait is named by an example:
#   1                 no mark at all
#   1.5, 1,5          a mark that can only be the decimal one
#   1,234.5, 1.234,5  both marks
#   1.234, 1,234      one mark before three digits, which may be either; 1.000 is such a one that ends in zeros
# A value may also show that thousands are not grouped, as 1234, or that there are three places, as 0.125 or 0,125.
_POINT = ("1.5", "1,234.5")
_COMMA = ("1,5", "1.234,5")
_SPACES = " \u00a0\u202f\u2009'\u2019"
_SAMPLE_ROWS = 4096
_OPTIONS = ('decimal_mark: ","', 'decimal_mark: "."')


def _pattern(mark: str, other: str) -> re.Pattern[str]:
    """For the shapes of numbers with this decimal mark, whose thousands may be grouped by the `other` or by spaces."""
    grouped = rf"9[09]{{0,2}}(?P<by>[{other}{_SPACES}])[09]{{3}}(?:(?P=by)[09]{{3}})*"
    lakhs = r"|99?(?:,[09]{2})+,[09]{3}(?=\.)" if mark == "." else ""
    number = rf"(?:{grouped}{lakhs}|[09]+|(?=[{mark}][09]))(?:[{mark}][09]+)?(?:[eE][+-]?[09]+)?"
    return re.compile(rf"\s*[+\u2212(-]?{number}[)-]?\s*")


_WITH_POINT = _pattern(".", ",")
_WITH_COMMA = _pattern(",", ".")


@lru_cache(4096)
def _traits(shape: str) -> tuple[str, ...]:
    """The traits of the values of one shape. What is no number has none."""
    fits_point = _WITH_POINT.fullmatch(shape)
    fits_comma = _WITH_COMMA.fullmatch(shape)
    traits = []
    if fits_point and fits_comma:
        if "," in shape:
            traits.append("1,234")
        elif "." in shape:
            traits.append("1.234")
        else:
            traits.append("1")
    elif fits_point:
        if "," in shape:
            return ("1,234.5",)
        traits.append("1.5")
        if re.search(r"\.[09]{3}(?![09])", shape):
            traits.append("0.125")
    elif fits_comma:
        traits.append("1.234,5" if "." in shape else "1,5")
        if re.search(r",[09]{3}(?![09])", shape):
            traits.append("0,125")
    if traits and re.match(r"[^.,09]*9[09]{3}", shape):
        traits.append("1234")
    return tuple(traits)


class NumberColumn:
    """One chunk of a column. A reading is "comma", "point", or "plain": the point, with 1,234 left alone."""

    def __init__(self, text: pa.Array) -> None:
        self._text = text
        self._shapes, self._shape_numbers = shapes_of(text, leading_zeros=True)
        self.traits: set[str] = set().union(*map(_traits, self._shapes))

    @staticmethod
    def count_if_plain(text: pa.Array, counts: TraitCounts, lines: Positions) -> bool:
        """Counts the values if they are digits, signs and points that no later one can give another meaning.

        Returns whether they are. This is far quicker than `count`.
        """
        if not has_only_digits_and_points(text):
            return False
        _, data = buffers(text)
        points = int(np.count_nonzero(data == ord(".")))
        if points and counts.of("1.5") < ESTABLISHED:
            sample = TraitCounts(counts.file, counts.column)
            NumberColumn(text[:_SAMPLE_ROWS]).count(sample, lines)
            if sample.of("1.5") < ESTABLISHED // 4 or points < ESTABLISHED:
                return False
            counts.examples = sample.examples | counts.examples
        counts.by_trait.update({"1.5": points, "1": max(len(text) - text.null_count - points, 0)})
        return True

    def count(self, counts: TraitCounts, lines: Positions) -> None:
        """Adds the traits of its values to `counts`."""
        for trait in self.traits:
            rows = np.array([trait in _traits(shape) for shape in self._shapes]).take(self._shape_numbers)
            counts.add(trait, rows, self._text, lines)
            if trait == "1.234":
                counts.add("1.000", rows & mask(pc.match_substring(self._text, ".000")), self._text, lines)

    def early_reading(self, counts: TraitCounts) -> str | None:
        """The reading of this chunk, if the rest of the file can only confirm it or fail the step."""
        if counts.of(*_COMMA) >= ESTABLISHED:
            return "comma"
        if counts.of(*_POINT) >= ESTABLISHED and counts.of("1,234.5"):
            return "point"
        doubtful = {"1,234"}
        if counts.of(*_POINT) < ESTABLISHED:
            doubtful |= {"1.234", *_COMMA}
        if self.traits & doubtful:
            return None
        return "plain"

    @staticmethod
    def proven_style(counts: TraitCounts) -> str | None:
        """The mark that the column proves by itself."""
        return _proven_mark(counts)

    @staticmethod
    def reading(counts: TraitCounts, type: ColumnType, beside: Collection[str]) -> str:
        """The reading of a column without a past. `beside` are the styles of the other columns."""
        return _reading(counts, type, {"point", "comma"}.intersection(beside))

    @staticmethod
    def usage(counts: TraitCounts, type: ColumnType, reading: str, beside: Collection[str]) -> Usage | None:
        """What this reading commits the column to. None if every value would be the same with the other mark."""
        if reading == "comma":
            return Usage("comma", counts.file, thousands=_thousands(counts, ("1.234", "1.234,5"), ("0,125", "1,234")))
        grouped = ("1,234.5",)
        if reading == "point":
            grouped += ("1,234",)
        is_proven = bool(counts.of(*_POINT, *grouped))
        is_rejected = type.kind == "integer" and not counts.of("1.000")
        if not is_proven and (is_rejected or not counts.of("1.234")):
            return None
        is_guess = not is_proven and "point" not in beside
        return Usage("point", counts.file, is_guess, _thousands(counts, grouped, ("0.125", "1.234")))

    @staticmethod
    def depends_on_style(counts: TraitCounts) -> bool:
        """Whether a value would be another with the other mark."""
        return bool(counts.of("1.234", "1,234"))

    @staticmethod
    def remembered_reading(counts: TraitCounts, known: Usage) -> str:
        """The reading with the known mark. Fails where the column speaks against that."""
        if known.style == "comma":
            if counts.of(*_POINT):
                raise _contradiction(counts, _POINT, "has a decimal point", known)
            if known.thousands == "ungrouped" and counts.of("1.234") and not counts.of("1.234,5"):
                problem = "has a decimal point, or else thousands that are now grouped"
                raise _contradiction(counts, ("1.234",), problem, known)
            return "comma"
        if counts.of(*_COMMA) and not (counts.of("1.234") and are_strays(counts.of(*_COMMA), counts.of("1.234") + 1)):
            raise _contradiction(counts, _COMMA, "has a decimal comma", known)
        if counts.of("1,234") and (known.thousands == "ungrouped" or counts.of("1.234", "1234")):
            problem = "has a decimal comma, or else thousands that are now grouped"
            raise _contradiction(counts, ("1,234",), problem, known)
        return "point" if counts.of("1,234") else "plain"

    @staticmethod
    def unlike_its_file(counts: TraitCounts, known: Usage) -> Exception:
        """The error for a column that shows no mark, in a file whose other columns have changed theirs."""
        return _contradiction(counts, ("1.234", "1,234"), "stands beside a column with the other decimal mark", known)

    def respelled(self, reading: str) -> pa.Array:
        """The values with a decimal point and no grouping. Those that the reading does not admit stay as they are."""
        admitted = {"1", "1.234"}
        admitted.update(_COMMA if reading == "comma" else _POINT)
        if reading != "plain":
            admitted.add("1,234")
        fits = [not admitted.isdisjoint(_traits(shape)) for shape in self._shapes]
        characters = set("".join(compress(self._shapes, fits)))
        thousands_mark = "." if reading == "comma" else ","
        text = self._text
        for grouping in characters & {*_SPACES, thousands_mark}:
            text = pc.replace_substring(text, grouping, "")
        if reading == "comma" and "," in characters:
            text = _with_points(text)
        if text is self._text or all(fit or not shape for shape, fit in zip(self._shapes, fits, strict=True)):
            return text
        return choose(np.array(fits).take(self._shape_numbers), text, self._text)


def has_only_digits_and_points(text: pa.Array) -> bool:
    """Whether the values hold only digits, points, minus signs and slashes, which are neighbours in ASCII."""
    _, data = buffers(text)
    return bool(data.min(initial=ord("-")) >= ord("-") and data.max(initial=0) <= ord("9"))


def _with_points(text: pa.Array) -> pa.Array:
    """The values with a point for each comma. Changing the bytes is quicker than Arrow's replace."""
    valid, offsets, data = text.buffers()
    octets = np.frombuffer(data, np.uint8)
    shifts = (octets == ord(",")).view(np.uint8) * np.uint8(ord(".") - ord(","))
    changed = pa.py_buffer(octets + shifts)
    return pa.Array.from_buffers(pa.string(), len(text), [valid, offsets, changed], offset=text.offset)


def _reading(counts: TraitCounts, type: ColumnType, marks: set[str]) -> str:
    """The reading of a column without a past. `marks` are those that the other columns prove."""
    beside = next(iter(marks)) if len(marks) == 1 else None
    if counts.of(*_POINT):
        if counts.of(*_COMMA) and not are_strays(counts.of(*_COMMA), counts.of(*_POINT, "1.234")):
            line, value = counts.example(*_POINT)
            problem = f"has a decimal comma, but {counts.shown(value)} on line {line} has a decimal point."
            advice = f"Correct the file, or say which is right. {counts.advice(*_OPTIONS)}"
            raise counts.error(_COMMA, f"{problem} {advice}")
        # Where thousands go ungrouped, or there are three places, 1,234 is as likely a slip as a thousand.
        if counts.of("1234", "0.125", "1.234", *_COMMA) and not counts.of("1,234.5"):
            return "plain"
        return "point"
    if counts.of(*_COMMA):
        return _reading_with_commas(counts, beside)
    if counts.of("1,234") and beside and not counts.of("1.234"):
        return beside
    commas = counts.of("1,234")
    can_reject_commas = are_rare(commas, counts.of("1", "1.234")) or are_strays(commas, counts.of("1.234"))
    if commas and not can_reject_commas:
        raise _ambiguous(counts, "1,234")
    if not counts.of("1.234") or beside == "point":
        return "plain"
    if type.kind == "integer" and beside == "comma" and not counts.of("1,234"):
        return "comma"
    # In an integer column 1.234 is rejected later, whereas 1.000 would pass for 1.
    is_stray = are_rare(counts.of("1.234"), counts.of("1")) and not counts.of("1.000")
    if "comma" in marks or (type.kind == "integer" and not is_stray):
        raise _ambiguous(counts, "1.234")
    if type.kind != "integer" and _may_be_thousands(counts):
        raise _ambiguous(counts, "1.234")
    return "plain"


def _may_be_thousands(counts: TraitCounts) -> bool:
    """Whether the file speaks against taking 1.234 for a fraction, in a column that has no other marks.

    Semicolons stand between cells where the comma is the decimal mark. And 980 beside 1.234 is what whole amounts look
    like there. Only commas between the cells speak for the decimal point.
    """
    if counts.separator in (None, ",") or counts.of("1234"):
        return False
    return counts.separator == ";" or bool(counts.of("1"))


def _thousands(counts: TraitCounts, grouped: tuple[str, ...], three_places: tuple[str, ...]) -> Thousands | None:
    """Whether the column groups its thousands, where these traits tell."""
    if counts.of(*grouped):
        return "grouped"
    if counts.has_example("1234", *three_places):
        return "ungrouped"
    return None


def _proven_mark(counts: TraitCounts) -> str | None:
    """The decimal mark that the column proves by itself."""
    if counts.of(*_POINT):
        return "point"
    if not counts.of(*_COMMA):
        return None
    # To make 1234 of 1.234 takes more than a stray comma, and a column that never writes 1234.
    would_regroup = counts.of("1.234") and not counts.of("1.234,5")
    if would_regroup and (counts.of("1234") or are_strays(counts.of("1,5"), counts.of("1.234"))):
        return None
    return "comma"


def _reading_with_commas(counts: TraitCounts, beside: str | None) -> str:
    """The reading of a column with decimal commas. One odd 1,5 must not turn each 1.234 into 1234."""
    if beside == "point" and counts.of("1.234") and counts.of("1,5") == 1 and not counts.of("1.234,5"):
        return "plain"
    if _proven_mark(counts) or (beside == "comma" and not counts.of("1234")):
        return "comma"
    if are_rare(counts.of("1,5"), counts.of("1.234")):
        return "plain"
    raise _ambiguous(counts, "1.234")


def _ambiguous(counts: TraitCounts, trait: str) -> Exception:
    mark = "comma" if "," in trait else "point"
    problem = f"can be read in two ways: its {mark} may mark decimals or thousands, and the column does not settle it."
    return counts.error((trait,), f"{problem} {counts.advice(*_OPTIONS)}", AmbiguousColumn)


def _contradiction(counts: TraitCounts, traits: tuple[str, ...], problem: str, known: Usage) -> Exception:
    """The error for a value that speaks against the known mark."""
    problem += f", but the column had a decimal {known.style} {known.origin}."
    return counts.error(traits, f"{problem} Correct the file, or say which is right. {counts.advice(*_OPTIONS)}")
