"""The account of one file: which of its lines a reader left out, why, and what it is unsure of."""

from collections.abc import Iterable
from enum import Enum

from ....definitions.results import Note

_SHOWN_RANGES = 10


class Reason(Enum):
    """Why a line is no record. The value is how a note says it."""

    TITLE = "above the header"
    HEADER = "the header again"
    RULE = "a rule"
    PAGE = "a page header"
    HEADING = "a heading"
    FOOTER = "a footer"
    NOTE = "a note"
    TOTALS = "totals"
    TRAILER = "the trailer"
    SKIPPED = "by `skip_lines`"


class Account:
    """What a reader has to say about a file, besides its rows and its broken records."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.left_out: dict[Reason, list[int]] = {}
        self.guesses: list[str] = []  # each is a reason to hold deletes
        self._remarks: list[Note] = []

    def leave_out(self, reason: Reason, lines: Iterable[int]) -> None:
        for line in lines:
            self.left_out.setdefault(reason, []).append(line)

    def guess(self, line: int, remedy: str) -> None:
        """Records that a line which was left out could be a record."""
        self.guesses.append(f"line {line} of {self.file} was left out, but could be a record. {remedy}")

    def remark(self, note: Note) -> None:
        self._remarks.append(note)

    def notes(self) -> list[Note]:
        """They name lines by number only, since a source may be `sensitive`."""
        groups = sorted(self.left_out.items(), key=lambda group: min(group[1]))
        if not groups:
            return list(self._remarks)
        named = "; ".join(f"{named_lines(lines)} ({reason.value})" for reason, lines in groups)
        return [Note("info", f"Left out of {self.file}: {named}."), *self._remarks]


def named_lines(lines: Iterable[int]) -> str:
    """Such as `line 4`, or `lines 1-3, 9`."""
    ordered = sorted(lines)
    if len(ordered) == 1:
        return f"line {ordered[0]}"
    ranges: list[list[int]] = []
    for line in ordered:
        if ranges and ranges[-1][1] == line - 1:
            ranges[-1][1] = line
        else:
            ranges.append([line, line])
    text = ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in ranges[:_SHOWN_RANGES])
    more = sum(last - first + 1 for first, last in ranges[_SHOWN_RANGES:])
    if more:
        text += f" and {more:,} more"
    return f"lines {text}"
