"""Cuts an XML file, between records, into batches that can each be parsed as a document."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....definitions.errors import SynclineError
from ....delta.arrays import Positions
from ...protocols import BrokenRecord
from .. import paths
from .names import Names
from .parsing import check_beginning, parse, with_plain_namespaces
from .tags import RecordPath, Tags

_ASIDE = rb"<!--.*?-->|<\?.*?\?>"
_QUOTED = rb""""[^"]*+"|'[^']*+'"""
_SUBSET = rb"""\[(?:%b|%b|[^\]"'<]++|<(?!!--|\?))*+\]""" % (_ASIDE, _QUOTED)
_PROLOG = re.compile(rb"""(?:\s++|%b|<!DOCTYPE(?:%b|%b|[^>\["']++)*+>)*+""" % (_ASIDE, _QUOTED, _SUBSET), re.DOTALL)
_CHECKED_BYTES = 1 << 22  # of a record that is too long; its tree takes up to thirty times as much

# By the place of an element that spans batches: some of its children, each with its own place.
Surroundings = Mapping[int, Sequence[tuple[int, bytes]]]


@dataclass(frozen=True)
class Batch:
    """Its data is the start tags of the elements in `above`, and then a stretch of the file."""

    file: str
    prolog: bytes
    tags: Tags
    above: list[int]  # the places in the file of the elements that are open at its start
    start: int  # where the stretch starts in the data
    end: int
    place: int  # where the stretch starts in the file
    line_shift: int  # the line of the data's first byte, if it all were one stretch
    size: int  # in tags
    still_open: list[int]
    records: Positions
    record_ends: Positions
    cut: BrokenRecord | None

    def place_of(self, element: int) -> int:
        if element < len(self.above):
            return self.above[element]
        return self.place + int(self.tags.starts[element]) - self.start

    def lines(self, elements: Positions) -> Positions:
        return self.tags.lines_above(self.tags.starts[elements]) + self.line_shift

    def end_tags(self) -> list[bytes]:
        return [f"</{self.tags.name(element)}>".encode() for element in reversed(self.still_open)]

    def parse(self, surroundings: Surroundings | None = None) -> tuple[Any, Positions]:
        """The root, and for each element of the tree its start tag; -1 for those from the surroundings."""
        tags = self.tags
        around = surroundings or {}
        end = self.place + self.end - self.start
        opening = [
            tags.text(element, element) + b"".join(text for at, text in around.get(place, ()) if at < self.place)
            for element, place in enumerate(self.above)
        ]
        closing = [
            b"".join(text for at, text in around.get(self.place_of(element), ()) if at >= end) + end_tag
            for element, end_tag in zip(reversed(self.still_open), self.end_tags(), strict=True)
        ]
        before = Tags(b"".join(opening))
        after = Tags(b"".join(closing))
        stretch = with_plain_namespaces(tags, self.start, self.end)
        head = self.prolog + with_plain_namespaces(before)
        line = self.line_shift + tags.data.count(b"\n", 0, self.start)
        root = parse(head + stretch + with_plain_namespaces(after), self.file, line - 1 - head.count(b"\n"))
        own = np.flatnonzero(tags.opens[: self.size])[len(self.above) :]
        elements = np.concatenate([np.full(before.opens.sum(), -1), own, np.full(after.opens.sum(), -1)])
        if b"<!ENTITY" in self.prolog and root.xpath("count(//*)") != len(elements):
            raise SynclineError(f"{self.file}: an entity holds elements, and only text is read. Write them in place.")
        return root, elements


def batches(
    text: paths.Text, file: str, path: RecordPath, names: Names, whole_from: int = paths.MAX_DEPTH
) -> Iterator[Batch]:
    """No batch ends inside a record, or inside an element at the depth `whole_from`."""
    prolog, data = _split_prolog(text, file)
    above = []
    start = 0
    place = 0
    line = prolog.count(b"\n") + 1
    more = text.read().encode()
    while data:
        tags = Tags(data)
        line_shift = line - data.count(b"\n", 0, start)
        names.look_at(data)
        records, record_ends, size = _whole_part(tags, path, names, whole_from, not more)
        is_closed = size > 0 and tags.open_after[size - 1] == 0
        end = int(tags.ends[size - 1]) if size else 0
        is_long = len(data) - end > paths.MAX_RECORD_BYTES
        deep = tags.starts[tags.depths >= paths.MAX_DEPTH][:1].tolist()
        # A missing end tag looks like any of these, and is the better thing to report.
        if deep or is_long or is_closed == bool(more):
            checked = deep[0] if deep else end + _CHECKED_BYTES if is_long else None
            check_beginning(prolog + data[:checked], file, line_shift - 1 - prolog.count(b"\n"))
        if deep:
            deepest = line_shift + data.count(b"\n", 0, deep[0])
            raise SynclineError(f"{file}:{deepest}: an element {paths.too_deep()}.")
        if is_long:
            raise _too_long(file, _rest(data, end, line_shift).line, whole_from)
        if more and (is_closed or size <= len(above)):
            # What follows the root is parsed with it, so that a second root is noticed.
            if len(data) > 2 * paths.MAX_RECORD_BYTES:
                raise _too_long(file, line, whole_from)
            data += more
            more = text.read(min(len(data) - len(more), end + paths.MAX_RECORD_BYTES - len(data))).encode()
            continue
        if not size and not is_closed:
            raise paths.cut_too_early(file, line)
        cut = None if more or is_closed else _rest(data, end, line_shift)
        still_open = tags.open_at(size - 1)
        end = len(data) if is_closed else end
        batch = Batch(
            file, prolog, tags, above, start, end, place, line_shift, size, still_open, records, record_ends, cut
        )
        yield batch
        if not more:
            return
        opening = b"".join(tags.text(element, element) for element in still_open)
        above = [batch.place_of(element) for element in still_open]
        place = place + end - start
        line = line_shift + int(np.count_nonzero(np.frombuffer(data, np.uint8, end) == ord("\n")))
        data = b"".join([opening, data[end:], more])
        start = len(opening)
        more = text.read().encode()


def _split_prolog(text: paths.Text, file: str) -> tuple[bytes, bytes]:
    """What precedes the root, and the first part of the rest."""
    data = b""
    while True:
        more = text.read(len(data)).encode()
        data += more
        end = found.end() if (found := _PROLOG.match(data)) else 0
        if re.match(rb"<[^!?/]", data[end : end + 2]) or not (more or data.strip()):
            # Templates leave blank lines above the declaration, where XML allows none.
            return re.sub(rb"\A(\s+)(<\?xml\s[^>]*>)", rb"\2\1", data[:end]), data[end:]
        if not more or len(data) > paths.MAX_RECORD_BYTES or data[end : end + 1] not in b"<":
            line = data.count(b"\n", 0, end) + 1
            raise SynclineError(f"{file}:{line}: no XML element starts here. Correct the file, or set `format`.")


def _whole_part(
    tags: Tags, path: RecordPath, names: Names, whole_from: int, is_last: bool
) -> tuple[Positions, Positions, int]:
    """The start and end tags of the records that a batch can take, and how many tags it takes."""
    size = len(tags.starts)
    closed = np.flatnonzero(tags.open_after <= 0)
    if len(closed) and closed[0] < size - 1:
        # Tags follow the root's end: lxml is to say what is wrong.
        tags.open_after[closed[0] :], tags.opens[closed[0] + 1 :] = 0, False
    records, ends = path.find(tags, names)
    if len(records) and ends[-1] == size:
        size = int(records[-1])
    if is_last:
        # A start tag at the very end may be a leaf's, whose text is cut.
        size -= int(size == len(tags.starts) > 1 and tags.open_after[-1] > tags.depths[-1])
    elif whole_from < paths.MAX_DEPTH:
        size = int(np.flatnonzero(tags.open_after[:size] <= whole_from).max(initial=-1)) + 1
    elif (ends < size).any():
        size = int(ends[ends < size][-1]) + 1
    elif size:
        # Where the fewest elements are open, the fewest are torn apart.
        size -= int(np.argmin(tags.open_after[size // 2 : size][::-1]))
    return records[ends < size], ends[ends < size], size


def _rest(data: bytes, end: int, line_shift: int) -> BrokenRecord:
    """What follows the whole part of the data."""
    rest = data[end:].lstrip()
    line = line_shift + data.count(b"\n", 0, len(data) - len(rest) if rest else end)
    shown = rest[: paths.SHOWN_CHARACTERS].decode(errors="ignore")
    return BrokenRecord(line, shown, "the file ends here, inside an element that is never closed; it may be cut short")


def _too_long(file: str, line: int, whole_from: int) -> SynclineError:
    if whole_from < paths.MAX_DEPTH:
        return paths.too_long(file, line, "A path that looks into other records makes one record of them all.")
    return paths.too_long(file, line)
