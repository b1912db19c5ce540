"""Recognises the rows of subtotals and totals that reports have among and below their records.

A firm may be called Total, so a label is not enough: the row must also hold the sum of a column. That takes a
pass of its own over the file, which is made only if a labelled row is near the file's start or end.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ....definitions.results import Note
from ....delta.arrays import keep_where, mask, numbers, pc, whole
from ...protocols import Chunk
from ..readers import TableReader
from ..spelling.columns import SheetChunk
from .account import Account, Reason, named_lines
from .total_labels import Label, labels_in

_GROUPS_IN_A_TOTAL = 500
_HALF_A_CENT = 0.005  # a total is often rounded
_REMEDY = "List the first words of totals under `skip_lines`; or set `totals: keep`, and filter with `where`"

Amounts = NDArray[np.float64]  # two for each column: read with a decimal point, and with a decimal comma


_UNMISTAKABLE = (Label.CLEAR, Label.GROUP)


@dataclass(frozen=True)
class _Sums:
    """Of the records from the start of the file to some line."""

    amounts: Amounts
    records: int


@dataclass(frozen=True)
class _Labelled:
    """A row that may hold totals."""

    line: int
    label: Label | None
    amounts: Amounts
    above: _Sums  # without any labelled row
    is_last: bool = False


def find_totals(reader: TableReader, account: Account) -> list[int]:
    """The lines that hold totals, which are entered in the account. It uses the reader up."""
    labelled = _labelled_rows(reader.all_cells())
    if Reason.RULE not in reader.account.left_out:  # outside a printed list, a star is a wildcard
        labelled = [replace(row, label=None) if row.label is Label.STARS else row for row in labelled]
    possible = _adding_up(labelled, is_report=True)
    is_report = any(row.is_last for row, _ in possible) and any(
        records > 1 or row.label in _UNMISTAKABLE for row, records in possible
    )
    totals = possible if is_report else _adding_up(labelled, is_report=False)
    totals = [(row, records) for row, records in totals if row.label is not Label.CATEGORY]
    lines = [row.line for row, _ in totals]
    account.leave_out(Reason.TOTALS, lines)
    for row, _ in totals:
        if row.label is Label.BESIDE_TEXT:
            account.guess(row.line, _REMEDY)
    doubtful = {row.line for row, records in possible if row.label in (Label.BARE, Label.CATEGORY) and records > 1}
    for row in labelled:
        is_likely = row.label in (Label.BARE, Label.GROUP) and (row.is_last or is_report)
        if is_likely or row.label is Label.CLEAR:
            doubtful.add(row.line)
    doubtful -= set(lines)
    if doubtful:
        where = f"{named_lines(doubtful)} of {account.file}"
        text = f"Read as records, though they may be totals: {where}. {_REMEDY}."
        account.remark(Note("warning", text))
    return lines


def without_lines(chunk: Chunk, lines: Sequence[int]) -> Chunk:
    assert chunk.lines is not None
    kept = ~np.isin(chunk.lines, lines)
    rest = replace(chunk, rows=keep_where(chunk.rows, kept), lines=chunk.lines[kept])
    if isinstance(rest, SheetChunk):
        errors = {position: keep_where(reasons, kept) for position, reasons in rest.errors.items()}
        return replace(rest, typed=[typed[kept] for typed in rest.typed], errors=errors)
    return rest


def _labelled_rows(chunks: Iterable[Chunk]) -> list[_Labelled]:
    found: list[_Labelled] = []
    sums = _Sums(np.zeros(1), 0)
    above: list[str] = []
    last_line = 0
    for chunk in chunks:
        if not len(chunk.rows) or chunk.lines is None:
            continue
        columns = [whole(column).fill_null("") for column in chunk.rows.columns]
        labels = dict(labels_in(columns, above))
        places = np.array(list(labels), np.int64)
        own = []
        before = []
        in_chunk = []
        for amounts in (amounts for column in columns for amounts in _amounts(column)):
            own.append(amounts[places])
            amounts[places] = 0
            running = np.nancumsum(amounts)
            before.append(running[places])
            in_chunk.append(running[-1])
        rows = zip(labels.items(), np.transpose(own), np.transpose(before), strict=True)
        for earlier, ((place, label), amounts, running) in enumerate(rows):
            so_far = _Sums(sums.amounts + running, sums.records + place - earlier)
            found.append(_Labelled(int(chunk.lines[place]), label, amounts, so_far))
        sums = _Sums(sums.amounts + np.array(in_chunk), sums.records + len(chunk.rows) - len(labels))
        above = [column[-1].as_py() for column in columns]
        last_line = int(chunk.lines[-1])
    return [replace(row, is_last=row.line == last_line) for row in found]


def _amounts(column: pa.Array) -> Iterator[Amounts]:
    """Its numbers with either decimal mark, and NaN for other cells. The right mark is the one that adds up."""
    is_amount = mask(pc.match_substring_regex(column, r"^\s*[-+(]?[€$£]? ?\d[\d.,'\x{2019}\s\x{a0}]*[€$£]?[-)]?\s*$"))
    text = keep_where(column, is_amount)
    signs = np.where(mask(pc.match_substring_regex(text, "[-(]")), -1.0, 1.0)
    for mark in ".,":
        digits = pc.replace_substring(pc.replace_substring_regex(text, f"[^0-9{mark}]", ""), mark, ".")
        digits = pc.if_else(pc.less_equal(pc.count_substring(digits, "."), 1), digits, "nan")
        amounts = np.full(len(column), np.nan)
        amounts[is_amount] = numbers(digits.cast(pa.float64())) * signs
        yield amounts


def _adding_up(labelled: list[_Labelled], is_report: bool) -> list[tuple[_Labelled, int]]:
    """The rows that hold sums, each with the number of records in them. Only in a report does any label count."""
    totals: list[tuple[_Labelled, int]] = []
    starts = [_Sums(np.zeros(1), 0)]  # where a group of records may have begun
    records = _Sums(np.zeros(1), 0)  # of the labelled rows that turned out to be records
    for row in labelled:
        here = _Sums(row.above.amounts + records.amounts, row.above.records + records.records)
        level = None
        if row.label in _UNMISTAKABLE or (is_report and row.label):
            level = _level_of(row, here, starts)
        if level is not None:
            totals.append((row, here.records - starts[level].records))
            starts[level + 1 :] = [here]
        elif row.label is Label.CLEAR:
            starts[1:] = [here]
        else:
            records = _Sums(records.amounts + np.nan_to_num(row.amounts), records.records + 1)
    return totals


def _level_of(row: _Labelled, here: _Sums, starts: list[_Sums]) -> int | None:
    """The latest of the starts since which the records add up to the row."""
    stated = ~np.isnan(row.amounts)
    for level in _levels(len(starts)):
        records = here.records - starts[level].records
        if records < (2 if row.label in (Label.AMONG_WORDS, Label.BESIDE_TEXT) else 1):
            continue
        agrees = (
            np.abs(here.amounts - starts[level].amounts - row.amounts) <= _HALF_A_CENT + np.abs(here.amounts) / 1e12
        )
        all_agree = stated.any() and (agrees.reshape(-1, 2).any(axis=1) == stated.reshape(-1, 2).any(axis=1)).all()
        one_agrees = (agrees & (row.amounts != 0)).any()
        if row.label in (Label.AMONG_WORDS, Label.GROUP):
            is_sum = one_agrees and all_agree
        elif row.label is Label.CLEAR:
            is_sum = one_agrees or all_agree  # a group's sum may be zero
        else:
            is_sum = one_agrees
        if is_sum:
            return level
    return None


def _levels(count: int) -> list[int]:
    """The latest starts, and the file's own. To try them all would take long where a label is on many records."""
    latest = range(count - 1, max(count - _GROUPS_IN_A_TOTAL, 0), -1)
    return [*latest, 0]
