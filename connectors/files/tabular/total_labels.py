"""Recognises the labels that mark a row as one of totals, such as Subtotal or Summe."""

import re
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ....delta.arrays import Mask, Positions, mask, pc
from ..byte_search import CACHED_BYTES, Bytes, cached_slices
from .lines import Line, is_number

LAST_LINES = 50  # of a file, in which totals are sought; this leaves room for notes below them

_CLEAR = r"sub[- ]?totals?|grand ?totals?|sous-total|total général|subtotaal|zwischensumme|gesamt(?:summe|ergebnis)"
_BARE = r"total[es]?|totaal|sum(?:me|a)?|gesamt|ergebnis"
_LABEL = re.compile(rf"(?<!\w)(?:({_CLEAR})|{_BARE})(?!\w)", re.IGNORECASE)
_STEMS = ("tota", "sum", "gesamt", "ergebnis", "*")  # every label holds one
# How the labels end. `_possible_endings` knows how each of these starts.
_WORD_ENDINGS = (b"total", b"totale", b"totals", b"totaal", b"sum", b"summe", b"summa", b"samt", b"bnis")
_STARS = re.compile(r"\*{1,5}")  # as SAP marks each level of totals
_FILLER = " :*-()"
_BUFFER_PADDING = 320  # room for the overlap, in whole cache lines
_LOWER_CASE = 0x20  # the bit by which an ASCII letter differs from its capital


class Label(Enum):
    """How a row says that it holds totals."""

    CLEAR = auto()  # Subtotal
    GROUP = auto()  # North Total, below a record of North
    BARE = auto()  # Total
    STARS = auto()
    BESIDE_TEXT = auto()  # Total, with other text in its row
    CATEGORY = auto()  # Total, further right in a row without gaps, as in statistics by sex or region
    AMONG_WORDS = auto()  # Total EUR


# The other labels are common in records, and count only where the file ends in totals.
STRONG_LABELS = (Label.CLEAR, Label.GROUP, Label.BARE)


def label_offsets(data: Bytes) -> Positions:
    """Where in this text a word ends as a label does, in any case. The text ends in a line break or a tab.

    Every byte of every file passes through here. A regular expression would take many times as long.
    """
    offsets = _possible_endings(data)
    words = _eight_bytes_at(data, offsets) | np.uint64(int.from_bytes(bytes([_LOWER_CASE] * 8)))
    found = []
    for ending in _WORD_ENDINGS:
        bits = 8 * len(ending)
        matches = np.flatnonzero(words & np.uint64(2**bits - 1) == int.from_bytes(ending, "little"))
        following = (words[matches] >> np.uint64(bits)).astype(np.uint8)
        found.append(offsets[matches[(following < ord("a")) | (following > ord("z"))]])
    return np.concatenate(found)


def mention_label(texts: pa.Array) -> Mask:
    """Which of these lines hold a label as a word of its own."""
    return mask(pc.match_substring_regex(texts, rf"(?:^|[^a-z])(?:{_CLEAR}|{_BARE})(?:$|[^a-z])", ignore_case=True))


def ends_in_labelled_row(text: str, cells_of: Callable[[str], Sequence[str]]) -> bool:
    """Whether one of the last lines of this text has a label of any kind."""
    lines = [line for line in text.splitlines() if line.strip(" \t,;|")]
    for position in range(max(len(lines) - LAST_LINES, 0), len(lines)):
        lowered = lines[position].lower()
        if not any(stem in lowered for stem in _STEMS):
            continue
        if label_of(cells_of(lines[position]), cells_of(lines[position - 1])):
            return True
    return False


def is_line_of_totals(line: Line) -> bool:
    """Whether it holds a label such as Total, numbers, and nothing else."""
    words = " ".join(line.filled).split()
    label = " ".join(word for word in words if not is_number(word))
    return any(map(is_number, words)) and bool(_LABEL.fullmatch(label.strip(_FILLER)))


def labels_in(columns: list[pa.Array], row_before: list[str]) -> Iterator[tuple[int, Label]]:
    """Each labelled row's position and label. `row_before` is the one before the first."""
    joined = pc.binary_join_element_wise(*columns, "")
    has_stem = pc.match_substring_regex(joined, "|".join(map(re.escape, _STEMS)), ignore_case=True)
    positions = np.flatnonzero(mask(has_stem))
    rows = _rows_at(columns, positions)
    rows_above = _rows_at(columns, np.maximum(positions - 1, 0))
    last_labelled = -1
    record_above: Sequence[str] = row_before
    for position, cells, row_above in zip(positions.tolist(), rows, rows_above, strict=True):
        if position - 1 != last_labelled:
            record_above = row_above
        label = label_of(cells, record_above)
        if label:
            last_labelled = position
            yield position, label


def label_of(cells: Sequence[str], record_above: Sequence[str]) -> Label | None:
    """The label of a row, if it has one. A row of totals may name the group of the record above it again."""
    repeated = {cell.strip() for cell in record_above}
    stripped = [cell.strip() for cell in cells]
    texts = [cell for cell in stripped if cell and not is_number(cell)]
    if _LABEL.fullmatch("".join(texts).strip(_FILLER)):
        texts = ["".join(texts)]  # in a fixed-width file, the label may run across cells
    for text in texts:
        has_other_text = any(other != text and other not in repeated for other in texts)
        if _STARS.fullmatch(text) and not has_other_text:
            return Label.STARS
        found = _LABEL.search(text)
        if found is None:
            continue
        is_clear = bool(found[1])
        before = text[: found.start()].strip(_FILLER)
        after = text[found.end() :].strip(_FILLER).removeprefix("for ")
        if not before and not after:
            if not is_clear and text != texts[0] and all(stripped):
                return Label.CATEGORY
            if has_other_text:
                return Label.BESIDE_TEXT
            return Label.CLEAR if is_clear else Label.BARE
        if has_other_text or (before and after):
            continue
        if is_clear:
            return Label.CLEAR
        if (before or after) in repeated:
            return Label.GROUP
        return Label.AMONG_WORDS
    return None


def _possible_endings(data: Bytes) -> Positions:
    """The offsets at which one of the word endings may start: with s?m, with b?is, or with t?ta.

    These patterns share letters, since each letter takes a pass over the data.
    """
    found = [np.zeros(0, np.int64)]
    # Fresh arrays for each slice would leave the cache, and take half as long again.
    buffers = np.empty((4, CACHED_BYTES + _BUFFER_PADDING), np.uint8)

    def find(letter: str, text: Bytes, buffer: Bytes) -> Bytes:
        """A 1 where the text has the letter. NumPy combines bytes more quickly than booleans."""
        flags = buffer[: len(text)]
        np.equal(text, ord(letter), out=flags.view(bool))
        return flags

    for start, text in cached_slices(data, overlap=3):
        lowered = np.bitwise_or(text, _LOWER_CASE, out=buffers[0, : len(text)])
        is_s = find("s", lowered, buffers[1])
        is_match = find("m", lowered[2:-1], buffers[2])
        is_match &= is_s[:-3]
        is_start = find("b", lowered[:-3], buffers[3])
        is_start &= is_s[3:]
        is_start &= find("i", lowered[2:-1], buffers[1])
        is_match |= is_start
        is_t = find("t", lowered, buffers[1])
        is_start = find("a", lowered[3:], buffers[3])
        is_start &= is_t[:-3]
        is_start &= is_t[2:-1]
        is_match |= is_start
        found.append(np.flatnonzero(is_match.view(bool)) + start)
    return np.concatenate(found)


def _eight_bytes_at(data: Bytes, offsets: Positions) -> NDArray[np.uint64]:
    """The bytes at each of these ascending offsets as one number, with zeros beyond the end of the data."""
    inside = max(len(data) - 7, 0)
    windows = np.ndarray(inside, "<u8", data, strides=(1,))
    split = np.searchsorted(offsets, inside)
    at_end = [int.from_bytes(data[offset:].tobytes(), "little") for offset in offsets[split:]]
    return np.concatenate([windows[offsets[:split]], np.array(at_end, np.uint64)])


def _rows_at(columns: list[pa.Array], positions: Positions) -> Iterator[Sequence[str]]:
    return zip(*(column.take(positions).to_pylist() for column in columns), strict=True)
