"""Tells a table's records from the other lines below its header: rules, page headers, notes and the trailer.

Readers find the few lines that could be such in bulk. Only those, and the lines at the end of a page or of
the file, are looked at one by one.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ....definitions.errors import SynclineError, plural
from ....definitions.names import loosely
from ....definitions.results import Note
from ....delta.arrays import Mask, Positions
from ..options import FileSourceOptions
from .account import Account, Reason
from .lines import Line
from .total_labels import is_line_of_totals
from .trailer import check_trailer

IF_IT_IS_A_NOTE = "If it is a note, list its first words under `skip_lines`"
_LONGEST_ENDING = 200  # lines, blank ones included
_SAMPLE_RECORDS = 20
_USUAL_TRAILER = re.compile(
    r"(?:TRL|TRLR|TRAILER|FOOTER|EOF)\W*(\d{1,18})|(\d{1,18}) (?:rows|records)\.?", re.IGNORECASE
)


@dataclass(frozen=True)
class Stretch:
    """Consecutive lines of a file."""

    line_at: Callable[[int], Line]
    blank: Mask
    suspects: Positions  # all that could be a rule or a header, start a page, or start as `skip_lines` says
    repeats: Positions  # of the header
    is_last: bool
    ends_in_break: bool = True


class Sieve:
    """Takes one file's lines in order, and enters those that are no records in its account."""

    def __init__(
        self, options: FileSourceOptions, account: Account, titles: Sequence[Line], names: Sequence[str] | None
    ) -> None:
        """`names` are those of a record's cells, or None where a line has no cells of its own."""
        self._options = options
        self._account = account
        self._width = None if names is None else len(names)
        self._names = [loosely(name) for name in names or () if name]
        self._titles = {title.pattern for title in titles if re.search(r"[^\W\d]{3}", title.text)}
        self._samples: list[Line] = []
        self._footers: list[Line] = []
        self._records = 0
        self.trailer: Line | None = None

    def sift(self, stretch: Stretch) -> Mask:
        """Which lines are records. It may end early: the other lines are to come again, with what follows them."""
        reasons = self._marked(stretch)
        is_record = ~stretch.blank
        is_record[list(reasons)] = False
        for repeat in stretch.repeats.tolist():
            for position in _upwards(is_record, repeat):
                if not self._is_page_header(stretch.line_at(position)):
                    break
                reasons[position] = Reason.PAGE
                is_record[position] = False
        if stretch.is_last:
            self._sift_ending(stretch, is_record, reasons)
        else:
            is_record = is_record[: self._start_of_ending(stretch, is_record)]
            self._take_samples(stretch, is_record)
        self._records += int(np.count_nonzero(is_record))
        for position, reason in reasons.items():
            if position < len(is_record):
                line = stretch.line_at(position)
                self._account.leave_out(reason, range(line.number, line.last_number + 1))
        return is_record

    def leaves_out_short(self, line: Line) -> bool:
        """Whether a line with too few cells is a part of a report, and no broken record."""
        if self._is_page_header(line):
            self._account.leave_out(Reason.FOOTER if line.is_footer else Reason.PAGE, [line.number])
            return True
        if self._options.totals == "skip" and is_line_of_totals(line):
            self._account.leave_out(Reason.TOTALS, [line.number])
            return True
        return False

    def check_count(self, records: int) -> None:
        """Called after the last record, with the number of those that were read or rejected."""
        if self._options.trailer:
            check_trailer(self._options.trailer, self.trailer, records, self._account.file)
            return
        for footer in self._footers:
            if (footer.stated_count or 0) > records:
                text = f"line {footer.number} of {self._account.file} counts more than its {plural(records, 'record')}"
                self._account.guesses.append(text)
                advice = "Have the file sent again, or list that line under `skip_lines`."
                self._account.remark(Note("warning", f"Records may be missing: {text}. {advice}"))

    def _marked(self, stretch: Stretch) -> dict[int, Reason]:
        """The lines that are no records wherever they stand."""
        reasons = dict.fromkeys(stretch.repeats.tolist(), Reason.HEADER)
        for position in np.setdiff1d(stretch.suspects, stretch.repeats).tolist():
            line = stretch.line_at(position)
            if line.is_rule:
                reasons[position] = Reason.RULE
            elif self._is_header(line):
                reasons[position] = Reason.HEADER
            elif line.extra_lines and len(line.filled) > 1:
                continue  # a stray quote may have swallowed records
            elif line.starts_with(self._options.skip_lines) and not self._could_be_trailer(line):
                reasons[position] = Reason.SKIPPED
            elif line.text.startswith("\f") and self._is_page_header(line):
                reasons[position] = Reason.PAGE
        return reasons

    def _is_header(self, line: Line) -> bool:
        """Whether it names the columns again, as where files were joined. Fails if it has them in another order."""
        names = [loosely(cell) for cell in line.filled]
        if len(names) < 2 or sorted(names) != sorted(self._names):
            return False
        if max(map(len, names)) < 3:  # below `a,b`, the line `B,A` may well be a record
            return False
        if names != self._names:
            raise SynclineError(
                f"{self._account.file}:{line.number}: a header has the columns in another order. "
                "Put each table in a file of its own, without `columns`."
            )
        return True

    def _could_be_trailer(self, line: Line) -> bool:
        trailer = self._options.trailer
        if trailer is None or not line.starts_with([trailer.starts_with]):
            return False
        # A file may be cut just after a record whose key starts alike.
        return self._width is None or len(line.filled) == 1 or len(line.filled[0]) <= len(trailer.starts_with)

    def _is_page_header(self, line: Line) -> bool:
        return line.is_footer or line.pattern in self._titles

    def _start_of_ending(self, stretch: Stretch, is_record: Mask) -> int:
        """The first of the last lines whose meaning depends on what follows them."""
        start = len(is_record)
        while start > max(len(is_record) - _LONGEST_ENDING, 0):
            if is_record[start - 1]:
                line = stretch.line_at(start - 1)
                is_trailer = self._could_be_trailer(line) or _usual_count(line) is not None
                if not (is_trailer or line.is_sentence or self._is_page_header(line)):
                    break
            start -= 1
        return start

    def _sift_ending(self, stretch: Stretch, is_record: Mask, reasons: dict[int, Reason]) -> None:
        sentences: list[int] = []
        for position in _upwards(is_record, len(is_record)):
            line = stretch.line_at(position)
            if self.trailer is None and self._is_trailer(line, is_record[:position]):
                self.trailer = line
                reasons[position] = Reason.TRAILER
                is_record[position] = False
            elif line.is_footer:
                reasons[position] = Reason.FOOTER
                is_record[position] = False
                self._footers.append(line)
            elif line.is_sentence and self._width != 1 and not line.extra_lines:
                sentences.insert(0, position)
            else:
                break
        while sentences and not _is_set_apart(is_record, stretch.blank, sentences[0]):
            position = sentences.pop(0)
            line = stretch.line_at(position)
            if line.is_remark and (stretch.ends_in_break or position < len(is_record) - 1):
                self._account.guess(line.number, IF_IT_IS_A_NOTE)
                reasons[position] = Reason.NOTE
                is_record[position] = False
        if not sentences:
            return
        self._take_samples(stretch, is_record[: sentences[0]])
        for position in sentences:
            may_be_cut = position == len(is_record) - 1 and not stretch.ends_in_break
            if self._is_note(stretch.line_at(position), may_be_cut):
                reasons[position] = Reason.NOTE
                is_record[position] = False

    def _is_trailer(self, line: Line, above: Mask) -> bool:
        if self._options.trailer:
            return self._could_be_trailer(line)
        stated = _usual_count(line)
        return stated is not None and stated == self._records + np.count_nonzero(above)

    def _is_note(self, line: Line, may_be_cut: bool) -> bool:
        """Decides on a sentence that is set apart below the last record, and says so where it is unsure."""
        if line.is_remark:
            return True
        if self._width is not None and len(line.cells) < self._width:
            if not may_be_cut and not self._stands_below_single_words(line):
                self._account.guess(line.number, IF_IT_IS_A_NOTE)
            return not may_be_cut
        if self._width is not None and self._stands_below_single_words(line):
            self._account.guess(line.number, IF_IT_IS_A_NOTE)
            return True
        text = f"Line {line.number} of {self._account.file} is read as a record, but looks like a note."
        self._account.remark(Note("warning", f"{text} {IF_IT_IS_A_NOTE}; if not, remove the blank line above it."))
        return False

    def _stands_below_single_words(self, line: Line) -> bool:
        """Whether its column holds codes, numbers or dates, among which a sentence is out of place."""
        place = next(place for place, cell in enumerate(line.cells) if cell.strip())
        above = [sample.cells[place] for sample in self._samples if place < len(sample.cells)]
        return bool(above) and all(len(cell.split()) <= 1 for cell in above)

    def _take_samples(self, stretch: Stretch, is_record: Mask) -> None:
        lacking = _SAMPLE_RECORDS - len(self._samples)
        if lacking:
            self._samples += map(stretch.line_at, np.flatnonzero(is_record)[:lacking].tolist())


def _upwards(is_record: Mask, below: int) -> Iterator[int]:
    """The records above a position, the nearest first."""
    for position in range(below - 1, -1, -1):
        if is_record[position]:
            yield position


def _is_set_apart(is_record: Mask, blank: Mask, position: int) -> bool:
    """Whether a blank line or a rule is above it. Where one lies between all records, it sets nothing apart."""
    if position == 0 or is_record[position - 1]:
        return False
    above = np.flatnonzero(is_record[:position])[-4:]
    return len(above) < 2 or not blank[above[1:] - 1].all()


def _usual_count(line: Line) -> int | None:
    """The count in a line such as `TRL,2`, which needs no option while the count is right."""
    found = _USUAL_TRAILER.fullmatch(" ".join(line.filled))
    if found is None:
        return None
    return int(found[1] or found[2])
