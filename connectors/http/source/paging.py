"""Goes from page to page, and says so whenever the pages may not add up to the whole."""

import re
from array import array
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches

import httpx
import numpy as np

from ....definitions.errors import SynclineError, plural, suggestion
from ....definitions.names import loosely
from ....definitions.results import Note
from ....definitions.stopping import Stopped
from ...protocols import Reading
from .link_header import next_link
from .options import Paging
from .pages import Page, unusable

MAX_EMPTY_PAGES = 1000  # in a row
_POINTS_ON = re.compile(r"next(page)?(link|url|uri|href|cursor|token|offset|recordsurl)?|has(more|next)(page|records)?")
# In a next link: a count of records or of pages. Unlike a cursor, it points elsewhere once a record has gone.
_POSITION = re.compile(
    r"(?i)[?&](\$|%24)?(skip(token)?|offset|start_?(at|index)?|page_?(no|number)?|page(\[|%5B)(number|offset)(]|%5D))"
    r"=\d+(&|$)"
)
_NOTHING = ("", "false", "0", "-1", "null", "{}", "[]")


@dataclass(frozen=True)
class Turn:
    """What sets one page's request apart."""

    params: Mapping[str, str] = field(default_factory=dict)
    link: str | None = None
    may_be_past_end: bool = False


# None: the service has no such page.
Fetch = Callable[[Turn], Page | None]


class Pager:
    def __init__(
        self, fetch: Fetch, paging: Paging | None, reading: Reading, is_partial: bool, deletes: bool, limit: int | None
    ) -> None:
        """`deletes`: a record that the read misses would be removed. `limit`: the most that the request asks for."""
        self._deletes = deletes
        self._limit = limit
        self._links_count = False  # a next link has named a position
        self._fetch, self._reading, self._is_partial = fetch, reading, is_partial
        self._paging = paging or Paging.model_construct()
        self._number = self._read = self._first_size = self._empty = 0
        self._totals: set[int] = set()
        self._seen: set[object] = set()  # the turns taken, and the pages that they gave
        self._marks = array("q")
        self._without_flag: list[str] | None = None  # the first page's paths, if `more` is not among them
        self._overlap: int | None = None  # the mark of the record that the next page is to start with
        self._numbered: list[tuple[Turn, tuple[int, ...]]] = []  # each request, and its page's ends

    def pages(self) -> Iterator[tuple[Page, int]]:
        """Each page with records, and how many at its start are known. A fault before the first of them raises."""
        paging = self._paging
        size = {paging.size_param: str(paging.size)} if paging.size else {}
        turn = Turn({name: str(paging.start)} if (name := paging.offset or paging.page) else {})
        while turn:
            self._number += 1
            try:
                page = self._fetch(asked := Turn({**turn.params, **size}, turn.link, turn.may_be_past_end))
                if paging.check_order and not paging.offset:
                    self._numbered.append((asked, self._ends(page)))
                if page is None or self._is_repeat(page, turn):
                    break
                known = self._count(page)
                self._check_the_flag(page, known)
                turn = self._turn_after(page, known)
                self._links_count |= bool(turn and turn.link and _POSITION.search(turn.link))
            except SynclineError as error:
                if isinstance(error, Stopped):
                    raise
                if not self._read:
                    raise SynclineError(str(error)) from None  # a read is never in doubt, or refused for its rows
                self._lacks(f"page {self._number} failed", str(error))
                return
            if len(page.records) > known:
                yield page, known
        self._check_the_whole()
        # A total would have shown that a record went during the read.
        may_have_slipped = paging.page or (self._links_count and self._deletes and not self._totals)
        if may_have_slipped and self._read and self._numbered[1:] and not (self._reading.gaps or self._is_partial):
            self._confirm()

    def _is_repeat(self, page: Page, turn: Turn) -> bool:
        if not page.records:
            return False
        outline = (len(page.records), page.mark(page.records[0]), page.mark(page.records[-1]))
        if outline not in self._seen:
            self._seen.add(outline)
            return False
        if not turn.may_be_past_end:  # where some services give their last page again
            self._lacks(f"page {self._number} repeats an earlier one", "Check the names under `paging`.")
        return True

    def _count(self, page: Page) -> int:
        """Returns how many of its records the page before it had."""
        paging, records = self._paging, page.records
        total = self._total(page)
        known = int(self._overlap is not None and bool(records))
        if self._overlap is not None and not (records and page.mark(records[0]) == self._overlap):
            self._shifted()
        if paging.is_by_position and paging.check_order:
            self._marks.extend(map(page.mark, records[known:]))
        self._read += len(records) - known
        self._first_size, self._empty = self._first_size or len(records), 0 if records else self._empty + 1
        if total is not None:
            self._totals.add(total)
            self._reading.progress = min(self._read / max(total, 1), 1)
        return known

    def _check_the_flag(self, page: Page, known: int) -> None:
        """A last page may leave `more` out, so only a second one shows that the name is wrong."""
        path = self._paging.more
        if path and self._number == 1 and page.value(path) is None:
            self._without_flag = list(page.outside())
        elif path and self._number == 2 and self._without_flag is not None and len(page.records) > known:
            hint = suggestion(path, self._without_flag, "names")
            self._reading.notes.append(Note("warning", f"The first page has no '{path}', which `more` names. {hint}"))

    def _total(self, page: Page) -> int | None:
        path, header = self._paging.total, self._paging.total_header
        text = page.reply.headers.get(header) if header else page.value(path) if path else page.total
        if text is None and (header or path) and self._number == 1 and page.records:
            hint = suggestion(header or path or "", page.reply.headers if header else page.outside(), "names")
            raise unusable(page.reply, f"has no '{header or path}', which `paging` names", hint)
        if text is not None and not re.fullmatch("[0-9]{1,18}", text.strip()):
            raise unusable(page.reply, "has a total that is no number of records", "Check `paging`.")
        return None if text is None else int(text)

    def _turn_after(self, page: Page, known: int) -> Turn | None:
        paging = self._paging
        more = paging.more and page.value(paging.more)
        if more and _is_nothing(more):
            return None
        turn = self._by_position(page, known) if paging.is_by_position else self._by_pointer(page)
        if turn is None:
            if more:
                self._lacks(f"page {self._number} says that there is more, but not where", "Check `paging`.")
            elif self._number == 1 and not (paging.is_by_position or paging.last or self._is_partial):
                self._look_for_more(page)
            return None
        if (taken := (turn.link, *turn.params.values())) in self._seen:
            if page.records or more:  # a feed that has nothing new hands the same cursor back
                self._lacks(f"page {self._number} leads back to an earlier one", "Check `paging`.")
            return None
        if self._empty >= MAX_EMPTY_PAGES:
            self._lacks(f"{plural(self._empty, 'page')} in a row were empty", "Check `records`, or set `more`.")
            return None
        self._seen.add(taken)
        return turn

    def _by_position(self, page: Page, known: int) -> Turn | None:
        """A short page is not taken for the last one, since a service may give fewer than it is asked for."""
        paging, count = self._paging, len(page.records)
        if count == known:
            return None
        has_all = self._totals == {self._read}
        if paging.page:
            is_last = has_all or (count < self._first_size and not self._totals)
            return Turn({paging.page: str(paging.start + self._number)}, may_be_past_end=is_last)
        # Asking for the last record again shows whether the rows before it have moved.
        self._overlap = page.mark(page.records[-1]) if paging.check_order and count > 1 else None
        offset = paging.start + self._read - (self._overlap is not None)
        return Turn({paging.offset or "": str(offset)}, may_be_past_end=has_all)

    def _by_pointer(self, page: Page) -> Turn | None:
        paging = self._paging
        if paging.last and page.records:
            if not (last := page.last(paging.last)):
                raise unusable(page.reply, f"has no '{paging.last}' in its last record", "Check `paging`.")
            return Turn({paging.param or "": last})
        if paging.cursor and not _is_nothing(cursor := page.value(paging.cursor) or ""):
            return Turn({paging.param or "": cursor})
        link = page.value(paging.next) if paging.next else _header_link(page) if paging.link_header else page.link
        try:
            return Turn(link=page.reply.resolve(link.strip())) if link and not _is_nothing(link) else None
        except httpx.InvalidURL:
            raise unusable(page.reply, "has a next link that is no URL", "Check `paging`.") from None

    def _look_for_more(self, page: Page) -> None:
        """Without this, a `paging` that is forgotten or mistyped would pass the first page off as the whole."""
        stated = [_name(path) for path in (self._paging.next, self._paging.cursor) if path]
        signs = [
            f"'{path}'"
            for path in page.outside()
            if _POINTS_ON.fullmatch(_name(path)) or get_close_matches(_name(path), stated, cutoff=0.8)
            if not _is_nothing(page.value(path) or "")
        ]
        for sign in (signs or ["its Link header"] * bool(_header_link(page)))[:1]:
            advice = "Have `paging` follow it, or set `partial: true`."
            self._lacks(f"page {self._number} points to another with {sign}", advice)

    def _check_the_whole(self) -> None:
        if len(np.unique(self._marks)) < len(self._marks):
            self._shifted()
        if self._totals - {self._read} and not (self._reading.gaps or self._is_partial):
            totals = " and ".join(f"{total:,}" for total in sorted({min(self._totals), max(self._totals)}))
            self._lacks(f"{plural(self._read, 'record')} came, but the service counts {totals}", "")
        is_cut_off = self._read == self._limit and self._number == 1 and not self._totals
        if is_cut_off and self._deletes and not (self._reading.gaps or self._is_partial):
            advice = "Raise that limit in `params`, add `paging`, or set `partial: true`."
            self._lacks(f"{plural(self._read, 'record')} came, which is all that the request allows", advice)

    def _confirm(self) -> None:
        """Numbered pages cannot overlap. A record that slipped between two of them shows when they are read again."""
        try:
            if any(self._ends(self._fetch(turn)) != ends for turn, ends in self._numbered):
                self._shifted()
        except Stopped:
            raise
        except SynclineError as error:
            self._lacks("the pages could not be read again, to see that no record moved", str(error))

    def _ends(self, page: Page | None) -> tuple[int, ...]:
        """The marks of its first and last record. A short page may grow at its end without moving any."""
        if page is None or not page.records:
            return ()
        first, last = page.mark(page.records[0]), page.mark(page.records[-1])
        return (first,) if len(page.records) < self._first_size else (first, last)

    def _shifted(self) -> None:
        advice = "If it happens every time, have the service sort them by a key, or set `check_order: false`."
        self._lacks("records moved between the pages while they were read", advice)

    def _lacks(self, gap: str, advice: str) -> None:
        if gap not in self._reading.gaps:
            self._reading.gaps.append(gap)
            self._reading.notes.append(Note("warning", f"The source is incomplete: {gap}. {advice}".strip()))


def _header_link(page: Page) -> str | None:
    return next_link(page.reply.headers.get_list("Link"))


def _name(path: str) -> str:
    return loosely(re.split("[./]", re.sub(r"[./](href|url|link|after)$", "", path))[-1])


def _is_nothing(text: str) -> bool:
    return text.strip().lower() in _NOTHING
