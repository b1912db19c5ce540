"""Reads the records of a web service, a page at a time."""

import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any
from urllib.parse import quote, urlencode

from ....definitions.column_types import ColumnType
from ....definitions.document import Place
from ....definitions.names import loosely
from ....definitions.step import Source as SourceDefinition
from ....definitions.stopping import Stop
from ....delta.threads import in_background
from ...chunks import joined
from ...connection import Context
from ...protocols import Chunk, Reading, Selection, Source
from ..binary import with_base64_decoded
from ..connection import WebConnection
from ..messages import Reply, Request
from ..params import fill, filled, spelled
from .options import HttpSourceOptions, PagedOptions
from .pages import JsonPage, Page, json_page, unusable
from .paging import Pager, Turn

_PAST_THE_END = (400, 404, 416)
_LIMITS = re.compile(r"\$?top|limit|take|rowcount|perpage|pagesize|max(rows|records|results|count)")


class WebSource:
    """A dialect says how to ask for a page, and how to read one."""

    has_base64 = False  # its standard says that binary values are spelled so

    def __init__(
        self, connection: WebConnection, options: PagedOptions, source: SourceDefinition, context: Context
    ) -> None:
        self._paging, self._source, self._context = options.paging, source, context
        self._limit = _limit_in(filled(options.params, context.values.bound))
        # A stop of its own, to end the call for the next page when the step gives up on this one.
        self._stop, self._stack = Stop(context.stop), ExitStack()
        self._stack.enter_context(context.stop.interrupting(lambda: self._stop.set(context.stop.reason or "")))
        self._client = self._stack.enter_context(closing(connection.client(replace(context, stop=self._stop))))
        self._coming: Future[tuple[Page, int] | None] | None = None
        self.reading = Reading({})
        self._pages: Iterator[tuple[Page, int]] = iter(())
        self._first: tuple[Page, int] | None = None

    def request(self, params: Mapping[str, str]) -> Request:
        """`params` are those of the paging."""
        raise NotImplementedError

    def page(self, reply: Reply) -> Page:
        raise NotImplementedError

    def explain(self, reply: Reply) -> str | None:
        """What an error's body says."""
        return None

    def is_final(self, reply: Reply) -> bool:
        """Whether an error would only come again, and is for `page` to report."""
        return False

    def open(self, wanted: Sequence[str]) -> Reading:
        self._start()
        if self._first:
            page, reading = self._first[0], self.reading
            found = page.paths()
            # An object is no leaf, unless the step asks for it whole.
            found += [name for name in wanted if any(path.startswith(f"{name}.") for path in found)]
            reading.columns, reading.has_paths, reading.inside = dict.fromkeys(found), True, self._inside
            reading.empty_is_null = not isinstance(page, JsonPage)
        return self.reading

    def chunks(self, selection: Selection) -> Iterator[Chunk]:
        return self._by_page(selection) if selection.nested else joined(self._by_page(selection))

    def _by_page(self, selection: Selection) -> Iterator[Chunk]:
        current, done = self._first, 0
        while current:
            coming = self._coming = in_background(lambda: next(self._pages, None))
            page, known = current
            first = done + 1 - known
            for path in page.all_paths(selection):
                self.reading.seen_paths.setdefault(path, f"The page from record {done + 1}")
            rows = page.rows(selection, range(first, first + len(page.records)))
            if self.has_base64:
                rows = with_base64_decoded(rows, selection)
            yield Chunk(rows.slice(known))
            current, done = coming.result(), done + len(page.records) - known

    def close(self) -> None:
        self._stop.set("The source was closed.")
        if self._coming:
            self._coming.exception()
        self._stack.close()

    def _start(self) -> None:
        pager = Pager(self._fetch, self._paging, self.reading, self._source.partial, self._context.deletes, self._limit)
        self._pages = pager.pages()
        self._first = next(self._pages, None)

    def _inside(self, path: str) -> dict[str, ColumnType | None]:
        return dict.fromkeys(self._first[0].paths(path) if self._first else ())

    def _fetch(self, turn: Turn) -> Page | None:
        def is_past_end(reply: Reply) -> bool:
            return turn.may_be_past_end and reply.status in _PAST_THE_END

        request = self.request(turn.params)
        reply = self._client.send(
            replace(request, path=turn.link) if turn.link else request,
            accept=lambda reply: is_past_end(reply) or self.is_final(reply),
            explain=self.explain,
        )
        return None if is_past_end(reply) else self.page(reply)


class PlainSource(WebSource):
    """JSON or XML, whichever comes."""

    def __init__(
        self, connection: WebConnection, options: HttpSourceOptions, source: SourceDefinition, context: Context
    ) -> None:
        super().__init__(connection, options, source, context)
        self._path = filled_path(options.path, context.values.bound, context.place / "path")
        self._params, self._records = filled(options.params, context.values.bound), options.records
        self._wanted: Sequence[str] = ()
        self._kind: str | None = None  # of the first reply: JSON, or the name of its root

    def open(self, wanted: Sequence[str]) -> Reading:
        self._wanted = wanted
        return super().open(wanted)

    def request(self, params: Mapping[str, str]) -> Request:
        accept = {"Accept": "application/json, application/xml;q=0.9, */*;q=0.1"}
        return Request("GET", with_query(self._path, {**self._params, **params}), headers=accept)

    def page(self, reply: Reply) -> Page:
        if reply.status == 204:
            return JsonPage(reply, None, [])
        if not re.match(rb"[\s\0\xef\xbb\xbf\xfe\xff]*<", reply.body):
            self._expect("JSON", reply)
            return json_page(reply, self._records)
        from .xml_pages import records_in, xml_in, xml_page

        root = xml_in(reply, as_spelled=True)
        self._expect(root.tag, reply)
        self._records = self._records or records_in(root, self._wanted, reply)
        return xml_page(reply, root, self._records)

    def _expect(self, kind: str, reply: Reply) -> None:
        """In XML, an error that comes as a 200 would else pass for an empty last page."""
        self._kind = self._kind or kind
        if kind != self._kind:
            raise unusable(reply, "is unlike the first")


def _limit_in(params: Mapping[str, Any]) -> int | None:
    """The most records that these parameters ask for, as `$top` and SAP's MAXROWS do."""
    for name, value in params.items():
        if isinstance(value, Mapping):
            limit = _limit_in(value)
            if limit:
                return limit
        elif _LIMITS.fullmatch(loosely(name)) and str(value).isdecimal():
            return int(value) or None
    return None


def open_http_source(
    connection: WebConnection, options: HttpSourceOptions, source: SourceDefinition, context: Context
) -> Source:
    if not options.odata:
        return PlainSource(connection, options, source, context)
    from .odata import ODataSource

    return ODataSource(connection, options, source, context)


def filled_path(path: str, values: Mapping[str, Any], place: Place) -> str:
    def segment(name: str) -> str:
        # Each of these would lead to another resource.
        if values[name] is None or (text := spelled(values[name])) in ("", ".", ".."):
            raise place.error(f"':{name}' is part of the path, and needs a value other than '.' and '..'.")
        return quote(text, safe="")

    return fill(path, segment)


def with_query(path: str, params: Mapping[str, Any]) -> str:
    """A list repeats its parameter."""
    return f"{path}?{urlencode(params, doseq=True, quote_via=quote, safe='$,')}" if params else path
