"""Reads a table, a structure or the values that an SAP function returns."""

from collections import defaultdict
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from ...definitions.errors import SynclineError, suggestion
from ...definitions.results import Note
from ...definitions.step import SourceDefinition
from ..connection import Context
from ..files.xml.parsing import etree
from ..files.xml.tags import RecordPath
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
    """A source that calls one function, once for each page."""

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
        options = self._options
        answer = self.answer(reply)
        if answer.tag != f"{options.bapi}.Response":
            said = reply.quoted(" ".join(answer.itertext()), 500)
            raise SynclineError(f"{options.bapi} answered with {answer.tag} in place of its results: {said}")
        self._heed_messages(answer, reply)
        for table in options.tables:
            self._result(answer, table, "tables")
        page = XmlPage(reply, answer, RecordPath(self._record_path(answer), from_root=True), [_NO_DATE])
        for table, match in options.nest.items():
            self._nest(page.records, self._result(answer, table, "nest"), match)
        return page

    def _record_path(self, answer: Any) -> tuple[str, ...]:
        """The path to the records: a table's items, a structure, or without `records` the answer itself."""
        if not self._options.records:
            return (answer.tag,)
        result = self._result(answer, self._options.records, "records")
        if not len(result) and (result.text or "").strip():
            raise (self._context.place / "records").error(f"{result.tag} is a single value. Remove 'records'.")
        is_structure = len(result) and result.find("item") is None
        if is_structure:
            return (answer.tag, result.tag)
        return (answer.tag, result.tag, "item")

    def _result(self, answer: Any, name: str, key: str) -> Any:
        """The result called `name`, which the option `key` asks for."""
        result = answer.find(name)
        if result is None:
            hint = suggestion(name, [child.tag for child in answer.iterchildren(etree.Element)], "results")
            raise (self._context.place / key).error(f"{self._options.bapi} returns no '{name}'. {hint}")
        return result

    def _heed_messages(self, answer: Any, reply: Reply) -> None:
        """Raises the function's error messages, and notes its warnings."""
        bapi = self._options.bapi
        by_type: dict[str, list[str]] = defaultdict(list)
        for message in self._messages(answer):
            codes = [message.findtext(name) for name in ("TYPE", "ID", "NUMBER", "CODE")]
            words = reply.quoted(message.findtext("MESSAGE") or "no text", 300)
            text = f"{words} ({' '.join(filter(None, codes))})"
            by_type[message.findtext("TYPE")].append(excerpt(text, 400))
        errors = [*by_type["X"], *by_type["A"], *by_type["E"]]
        if errors:
            raise SynclineError(f"{bapi} failed: {'; '.join(errors[:_SHOWN_MESSAGES])}.")
        for text in by_type["W"][:_SHOWN_MESSAGES]:
            note = Note("info", f"{bapi} warns: {text}.")
            if note not in self.reading.notes:
                self.reading.notes.append(note)

    def _messages(self, answer: Any) -> list[Any]:
        """The elements of the messages. RETURN is a table in some functions, and a structure in others."""
        if self._options.has("messages"):
            found = self._result(answer, self._options.messages, "messages")
        else:
            found = answer.find("RETURN")
        if found is None:
            return []
        return found.findall("item") or [found]

    def _nest(self, parents: list[Any], table: Any, match: Mapping[str, str]) -> None:
        """Gives each parent the rows of `table` that are its own."""
        groups = defaultdict(list)
        for item in table.iterfind("item"):
            groups[self._tie(item, list(match))].append(item)
        for parent in parents:
            own = etree.SubElement(parent, table.tag)
            for item in groups.get(self._tie(parent, list(match.values())), ()):
                own.append(deepcopy(item))

    def _tie(self, row: Any, names: list[str]) -> tuple[str, ...]:
        """A row's values of the fields that tie children to their parent."""
        values = tuple(map(row.findtext, names))
        if None in values:
            name = names[values.index(None)]
            table = row.getparent().tag if row.tag == "item" else row.tag
            hint = suggestion(name, [child.tag for child in row.iterchildren(etree.Element)], "fields")
            raise (self._context.place / "nest").error(f"{table} has no field '{name}'. {hint}")
        return values


def _spelled(value: Any) -> str:
    """A parameter's value as SAP spells it. A flag is X, or nothing."""
    if isinstance(value, bool):
        return "X" if value else ""
    return spelled(value)


def _with_items(data: Any) -> Any:
    """The parameters with each list as a table, whose rows are elements called `item`."""
    if isinstance(data, list):
        return {"item": [_with_items(row) for row in data]}
    if isinstance(data, Mapping):
        return {name: _with_items(value) for name, value in data.items()}
    return data
