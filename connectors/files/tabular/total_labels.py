"""Recognises the labels that mark a row as one of totals, such as Subtotal or Summe."""

import re
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto

import numpy as np
import pyarrow as pa

from ....delta.arrays import mask, pc
from .lines import Line, is_number

_CLEAR = r"sub[- ]?totals?|grand ?totals?|sous-total|total général|subtotaal|zwischensumme|gesamt(?:summe|ergebnis)"
_BARE = r"total[es]?|totaal|sum(?:me|a)?|gesamt|ergebnis"
_LABEL = re.compile(rf"(?<!\w)(?:({_CLEAR})|{_BARE})(?!\w)", re.IGNORECASE)
_STEMS = ("tota", "sum", "gesamt", "ergebnis", "*")  # every label holds one
_STARS = re.compile(r"\*{1,5}")  # as SAP marks each level of totals
_FILLER = " :*-()"
_LAST_LINES = 50  # which leaves room for notes below the totals


class Label(Enum):
    """How a row says that it holds totals."""

    CLEAR = auto()  # Subtotal
    GROUP = auto()  # North Total, below a record of North
    BARE = auto()  # Total
    STARS = auto()
    BESIDE_TEXT = auto()  # Total, with other text in its row
    CATEGORY = auto()  # Total, further right in a row without gaps, as in statistics by sex or region
    AMONG_WORDS = auto()  # Total EUR


def has_labelled_row(text: str, cells_of: Callable[[str], Sequence[str]]) -> bool:
    """Whether one of these lines, which end as the file does, is labelled as totals."""
    lowered = text.lower()
    stems = [stem for stem in _STEMS if stem in lowered]
    if not stems:
        return False
    lines = [line for line in text.splitlines() if line.strip(" \t,;|")]
    for number, line in enumerate(lines):
        lowered = line.lower()
        if not any(stem in lowered for stem in stems):
            continue
        label = _label_of(cells_of(line), cells_of(lines[number - 1]))
        # The weaker labels are common in records, and count only where the file ends in totals.
        if label in (Label.CLEAR, Label.GROUP, Label.BARE) or (label and number >= len(lines) - _LAST_LINES):
            return True
    return False


def is_line_of_totals(line: Line) -> bool:
    """Whether it holds a label such as Total, numbers, and nothing else."""
    words = " ".join(line.filled).split()
    label = " ".join(word for word in words if not is_number(word))
    return any(map(is_number, words)) and bool(_LABEL.fullmatch(label.strip(_FILLER)))


def labels_in(columns: list[pa.Array], above: list[str]) -> Iterator[tuple[int, Label]]:
    """Each labelled row's position and label. `above` is the row before the first."""
    joined = pc.binary_join_element_wise(*columns, "")
    places = np.flatnonzero(mask(pc.match_substring_regex(joined, "|".join(map(re.escape, _STEMS)), ignore_case=True)))
    rows = zip(*(column.take(places).to_pylist() for column in columns), strict=True)
    earlier = zip(*(column.take(np.maximum(places - 1, 0)).to_pylist() for column in columns), strict=True)
    last_labelled = -1
    record: Sequence[str] = above
    for place, cells, before in zip(places.tolist(), rows, earlier, strict=True):
        if place - 1 != last_labelled:
            record = before
        label = _label_of(cells, record)
        if label:
            last_labelled = place
            yield place, label


def _label_of(cells: Sequence[str], above: Sequence[str]) -> Label | None:
    """`above` is the record before it, whose group a row of totals may name again."""
    repeated = {cell.strip() for cell in above}
    texts = [cell.strip() for cell in cells if cell.strip() and not is_number(cell.strip())]
    if _LABEL.fullmatch("".join(texts).strip(_FILLER)):
        texts = ["".join(texts)]  # in a fixed-width file, the label may run across cells
    for text in texts:
        has_other_text = any(other != text and other not in repeated for other in texts)
        if _STARS.fullmatch(text) and not has_other_text:
            return Label.STARS
        found = _LABEL.search(text)
        if found is None:
            continue
        before = text[: found.start()].strip(_FILLER)
        after = text[found.end() :].strip(_FILLER).removeprefix("for ")
        if not (before or after or found[1]) and text != texts[0] and all(cell.strip() for cell in cells):
            return Label.CATEGORY
        if not before and not after and has_other_text:
            return Label.BESIDE_TEXT
        if not before and not after:
            return Label.CLEAR if found[1] else Label.BARE
        if not has_other_text and not (before and after):
            if found[1]:
                return Label.CLEAR
            return Label.GROUP if (before or after) in repeated else Label.AMONG_WORDS
    return None
