"""Finds where the tags of a piece of XML lie, without parsing it. Whether it is well-formed is for lxml to say."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ....delta.arrays import Mask, Positions
from .names import Names

_TAG = re.compile(rb"""<(?:[^<>"']++|"[^<"]*+"|'[^<']*+')*+>""")
_NAME = re.compile(rb"[^\s/>]*")
_NOT_MARKUP = re.compile(rb"<!--.*?(?:-->|\Z)|<!\[CDATA\[.*?(?:\]\]>|\Z)|<\?.*?(?:\?>|\Z)", re.DOTALL)
_NAME_ENDS = np.isin(np.arange(256), list(b" \t\n/>"))


class Tags:
    """The whole tags of `data`, numbered in order. An element goes by the number of its start tag."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self._bytes = np.frombuffer(data, np.uint8)
        self.starts, self.ends = self._bounds()
        self.opens: Mask = self._bytes[self.starts + 1] != ord("/")
        closes = ~self.opens | (self._bytes[self.ends - 2] == ord("/"))
        self.open_after: Positions = np.cumsum(self.opens.view(np.int8) - closes.view(np.int8), dtype=np.int64)
        self.depths: Positions = self.open_after - ~closes  # the root's is 0

    def _bounds(self) -> tuple[Positions, Positions]:
        starts = np.flatnonzero(self._bytes[:-1] == ord("<"))
        ends = np.flatnonzero(self._bytes == ord(">")) + 1
        second = self._bytes[starts + 1]
        if ((second == ord("!")) | (second == ord("?"))).any():
            edges = np.array([found.span() for found in _NOT_MARKUP.finditer(self.data)], np.int64).ravel()
            starts = starts[np.searchsorted(edges, starts, "right") % 2 == 0]
            ends = ends[np.searchsorted(edges, ends) % 2 == 0]
        # The last tag may be unfinished, even after a > that stands in quotes.
        if len(starts) and not _TAG.match(self.data, starts[-1]):
            starts, ends = starts[:-1], ends[ends <= starts[-1]]
        if len(starts) == len(ends) and (starts < ends).all() and (ends[:-1] <= starts[1:]).all():
            return starts, ends
        first = np.searchsorted(ends, starts, "right")
        own = np.append(ends, len(self.data))[first]
        for tag in np.flatnonzero(np.diff(first, append=len(ends)) > 1):
            found = _TAG.match(self.data, starts[tag])
            if found:
                own[tag] = found.end()
        return starts, own

    def name(self, element: int) -> str:
        found = _NAME.match(self.data, self.starts[element] + 1)
        return found[0].decode() if found else ""

    def text(self, first: int, last: int) -> bytes:
        return self.data[self.starts[first] : self.ends[last]]

    def are_named(self, elements: Positions, name: str, names: Names) -> Mask:
        return np.any([self._are_spelled(elements, spelling) for spelling in names.spellings(name)], axis=0)

    def _are_spelled(self, elements: Positions, name: str) -> Mask:
        rows = np.arange(len(elements))
        at = self.starts[elements] + 1
        for byte in name.encode():
            same = self._bytes.take(at, mode="clip") == byte
            rows = rows[same]
            at = at[same] + 1
        named = np.zeros(len(elements), bool)
        named[rows[_NAME_ENDS[self._bytes.take(at, mode="clip")]]] = True
        return named

    def end_tags(self, elements: Positions) -> Positions:
        """Past the last tag, for an element that is not closed."""

        def find(depth: int, own: Positions) -> Positions:
            closing = np.append(np.flatnonzero(self.open_after == depth), len(self.starts))
            return closing[np.searchsorted(closing, own)]

        return self._by_depth(elements, find)

    def parents(self, elements: Positions) -> Positions:
        """Of elements below the root."""

        def find(depth: int, own: Positions) -> Positions:
            above = np.flatnonzero(self.opens & (self.depths == depth - 1))
            return above[np.searchsorted(above, own) - 1]

        return self._by_depth(elements, find)

    def ancestors(self, elements: Positions) -> Positions:
        found = [elements[:0]]
        while len(elements := np.unique(self.parents(elements[self.depths[elements] > 0]))):
            found.append(elements)
        return np.unique(np.concatenate(found))

    def open_at(self, tag: int) -> list[int]:
        """The elements that are open after this tag, from the root down."""
        opens = self.opens[: tag + 1]
        depths = self.depths[: tag + 1]
        return [int(np.flatnonzero(opens & (depths == depth))[-1]) for depth in range(self.open_after[tag])]

    def lines_above(self, offsets: Positions) -> Positions:
        return np.searchsorted(np.flatnonzero(self._bytes == ord("\n")), offsets)

    def _by_depth(self, elements: Positions, find: Callable[[int, Positions], Positions]) -> Positions:
        found = np.empty_like(elements)
        depths = self.depths[elements]
        for depth in np.unique(depths):
            found[depths == depth] = find(depth, elements[depths == depth])
        return found


@dataclass(frozen=True)
class RecordPath:
    """Which elements are records: the outermost ones whose path ends in these names."""

    names: tuple[str, ...]
    from_root: bool = False

    def find(self, tags: Tags, names: Names) -> tuple[Positions, Positions]:
        """Their start and end tags."""
        if not self.names:
            return np.empty(0, np.int64), np.empty(0, np.int64)
        above = len(self.names) - 1
        found = reached = np.flatnonzero(
            tags.opens & (tags.depths == above if self.from_root else tags.depths >= above)
        )
        for step, name in enumerate(reversed(self.names)):
            reached = tags.parents(reached) if step else reached
            named = tags.are_named(reached, name, names)
            found = found[named]
            reached = reached[named]
        ends = tags.end_tags(found)
        outermost = found > np.maximum.accumulate(np.append(-1, ends))[:-1]
        return found[outermost], ends[outermost]

    def xpath(self, depths: list[int]) -> str:
        """The same elements, where they lie at these depths."""
        path = " | ".join("/*" * (depth + 1 - len(self.names)) + "/" + "/".join(self.names) for depth in depths)
        upward = "/parent::".join(reversed(self.names))
        return f"({path})[not(ancestor::{upward})]" if depths[1:] else path
