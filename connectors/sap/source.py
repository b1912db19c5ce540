"""Reads a table, a structure or the values that an SAP function returns."""

from collections import defaultdict
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from ...definitions.errors import SynclineError, suggestion
from ...definitions.results import Note
from ...definitions.step import Source as SourceDefinition
from ..connection import Context
from ..files.xml_parsing import etree
from ..files.xml_tags import RecordPath
from ..http.messages import Reply, Request, excerpt
from ..http.params import filled, spelled
from ..http.source.pages import Page
from ..http.source.xml_pages import XmlPage
from ..soap.messages import Envelope, with_values
from ..soap.source import CallSource
from .connection import SapConnection, SapSourceOptions

_ENVELOPE = Envelope("urn:sap-com:document:sap:rfc:functions")
_NO_DATE = "0000-00-00"
_SHOWN_MESSAGES = 10


class SapSource(CallSource):
    def __init__(
        self, connection: SapConnection, options: SapSourceOptions, source: SourceDefinition, context: Context
    ) -> None:
        super().__init__(connection, options, source, context)
        self._options = options
        # SAP fills only the tables that the request names.
        asked = filter(None, [options.records, *options.tables, *options.nest, options.messages])
        given = _with_items(filled(options.params, context.values.bound, _spelled))
        self._params = given | {name: "" for name in asked if name not in given}

    def request(self, params: Mapping[str, str]) -> Request:
        body = _ENVELOPE.outermost(self._options.bapi, with_values(self._params, params))
        return _ENVELOPE.request("", _ENVELOPE.namespace, body.encode())

    def page(self, reply: Reply) -> Page:
        answer, options = self.answer(reply), self._options
        if answer.tag != f"{options.bapi}.Response":
            said = excerpt(" ".join(answer.itertext()).encode(), 500)
            raise SynclineError(f"{options.bapi} answered with {answer.tag} in place of its results: {said}")
        self._heed_messages(answer)
        for table in options.tables:
            self._result(answer, table, "tables")
        names = (answer.tag,)
        if options.records:
            result = self._result(answer, options.records, "records")
            is_structure = len(result) and result.find("item") is None
            if not len(result) and (result.text or "").strip():
                raise (self._context.place / "records").error(f"{result.tag} is a single value. Remove 'records'.")
            names += (result.tag,) if is_structure else (result.tag, "item")
        page = XmlPage(reply, answer, RecordPath(names, from_root=True), [_NO_DATE])
        for table, match in options.nest.items():
            self._nest(page.records, self._result(answer, table, "nest"), match)
        return page

    def _result(self, answer: Any, name: str, key: str) -> Any:
        if (result := answer.find(name)) is None:
            hint = suggestion(name, [one.tag for one in answer.iterchildren(etree.Element)], "results")
            raise (self._context.place / key).error(f"{self._options.bapi} returns no '{name}'. {hint}")
        return result

    def _heed_messages(self, answer: Any) -> None:
        """RETURN is a table in some functions, and a structure in others."""
        options = self._options
        found = self._result(answer, options.messages, "messages") if options.has("messages") else answer.find("RETURN")
        by_type: dict[str, list[str]] = defaultdict(list)
        for message in () if found is None else found.findall("item") or [found]:
            kind, code = message.findtext("TYPE"), [message.findtext(name) for name in ("ID", "NUMBER", "CODE")]
            text = f"{message.findtext('MESSAGE') or 'no text'} ({' '.join(filter(None, [kind, *code]))})"
            by_type[kind].append(excerpt(text.encode(), 300))
        if errors := [*by_type["X"], *by_type["A"], *by_type["E"]]:
            raise SynclineError(f"{options.bapi} failed: {'; '.join(errors[:_SHOWN_MESSAGES])}.")
        for note in (Note("info", f"{options.bapi} warns: {text}.") for text in by_type["W"][:_SHOWN_MESSAGES]):
            if note not in self.reading.notes:
                self.reading.notes.append(note)

    def _nest(self, parents: list[Any], table: Any, match: Mapping[str, str]) -> None:
        """Gives each parent the rows of `table` that are its own."""
        groups = defaultdict(list)
        for item in table.iterfind("item"):
            groups[self._tie(item, list(match))].append(item)
        for parent in parents:
            own = etree.SubElement(parent, table.tag)
            own.extend(map(deepcopy, groups.get(self._tie(parent, list(match.values())), ())))

    def _tie(self, row: Any, names: list[str]) -> tuple[str, ...]:
        values = tuple(map(row.findtext, names))
        if None in values:
            name, table = names[values.index(None)], row.getparent().tag if row.tag == "item" else row.tag
            hint = suggestion(name, [one.tag for one in row.iterchildren(etree.Element)], "fields")
            raise (self._context.place / "nest").error(f"{table} has no field '{name}'. {hint}")
        return values


def _spelled(value: Any) -> str:
    """A flag is X, or nothing."""
    return "X" * value if isinstance(value, bool) else spelled(value)


def _with_items(data: Any) -> Any:
    if isinstance(data, list):
        return {"item": list(map(_with_items, data))}
    return {name: _with_items(value) for name, value in data.items()} if isinstance(data, Mapping) else data
