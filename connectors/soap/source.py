"""Reads records from the answer to a SOAP operation."""

from collections.abc import Mapping
from typing import Any

from ...definitions.errors import SynclineError
from ...definitions.step import Source as SourceDefinition
from ..connection import Context
from ..http.messages import Reply, Request
from ..http.params import filled
from ..http.source.pages import Page
from ..http.source.reader import WebSource, filled_path
from ..http.source.xml_pages import xml_page
from .connection import SoapConnection, SoapSourceOptions, entries, undeclared
from .messages import Envelope, Fault, answer_in, explain, failure, is_final, with_values


class CallSource(WebSource):
    """What SOAP and SAP share."""

    has_base64 = True

    def explain(self, reply: Reply) -> str | None:
        return explain(reply)

    def is_final(self, reply: Reply) -> bool:
        return is_final(reply)

    def answer(self, reply: Reply) -> Any:
        if isinstance(answer := answer_in(reply), Fault):
            raise SynclineError(failure(reply, answer))
        return answer


class SoapSource(CallSource):
    def __init__(
        self, connection: SoapConnection, options: SoapSourceOptions, source: SourceDefinition, context: Context
    ) -> None:
        super().__init__(connection, options, source, context)
        names = [name for name, _ in entries(options.params)]
        names += [name for path in (options.paging.params if options.paging else ()) for name in path.split("/")]
        if problem := undeclared(names, connection.prefixes):
            raise (context.place / "params").error(problem)
        self._options, self._envelope = options, Envelope.of(connection)
        self._path = filled_path(options.path, context.values.bound, context.place / "path")
        self._params = filled(options.params, context.values.bound)

    def request(self, params: Mapping[str, str]) -> Request:
        body = self._envelope.outermost(self._options.operation, with_values(self._params, params))
        return self._envelope.request(self._path, self._options.action, body.encode())

    def page(self, reply: Reply) -> Page:
        return xml_page(reply, self.answer(reply), self._options.records)
