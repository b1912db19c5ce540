"""Sends Ecommerce Standards Documents: what has changed, or all that there is."""

import gzip
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import compress
from urllib.parse import quote, urlencode

import numpy as np
import pyarrow as pa

from ...definitions.column_types import TEXT, ColumnType
from ...definitions.errors import SynclineError
from ...definitions.secrets import keep_secret
from ...definitions.stopping import Stopped
from ...delta.arrays import keep_where, mask, pc, put
from ...delta.nesting import flatten, nest
from ...delta.plan import Operation
from ...delta.rows import POSITION, kept
from ...delta.shape import Column, Shape
from ..connection import Context
from ..files import json_writing
from ..files.outline import Outline, arranged
from ..http.client import Again, Client
from ..http.messages import FORM_BODY, Reply, Request
from ..http.target.calls import JSON_BODY, WebTarget, call_traits, checked_outline, pack, unpack
from ..http.target.results import value_in
from ..protocols import Answer, Refused, Unanswered
from .connection import EsdConnection, EsdOptions, Organisation

VERSION = 1.4
_DROP = {Operation.ADD: 1, Operation.CHANGE: 2, Operation.DELETE: 3}
_INTEGER = ColumnType("integer")
_SUCCESS, _INVALID_DATA, _TOO_MANY_REQUESTS = "1", ("8", "11"), "14"  # of `resultStatus`
_BUSY = ("SERVER_ERROR_DATA_IMPORT_BUSY", "SERVER_ERROR_DATA_IMPORT_MAX_IMPORTS_RUNNING")


def open_esd_target(connection: EsdConnection, options: EsdOptions, context: Context) -> WebTarget:
    organisation = connection.organisation
    place = f"{organisation.id}/{options.import_type}" if organisation else options.path or ""
    # SQUIZZ.com runs one import at a time.
    traits = call_traits(
        batch_rows=10_000, batch_limit=1_000_000, max_threads=1 if organisation else 64, replaces=True, fit=_fit
    )
    name = f"{context.connection} {options.document or options.path}"
    return WebTarget(name, connection.identity(place), traits, partial(_Importer, connection, options, context))


def _fit(column: Column) -> Column:
    """The standard's keys are text, its prices and quantities numbers, and its times in UTC."""
    if re.fullmatch(r"key\w+ID|\.", column.name):  # its lists of plain values hold keys
        return replace(column, type=TEXT)
    if re.fullmatch(r"price|quantity|qty[A-Z]\w*", column.name) and column.type.kind == "text":
        column = replace(column, type=ColumnType("decimal"))
    if column.type.kind == "datetime":
        column = replace(column, type=replace(column.type, zoned=True))
    return json_writing.fit(column)


def _spelled(values: pa.ChunkedArray, type: ColumnType) -> tuple[pa.ChunkedArray, ColumnType]:
    if type.kind == "boolean":
        return pc.if_else(values, "Y", "N"), TEXT
    if type.has_date:
        return values.cast(pa.timestamp("ms", "UTC" if type.zoned else None), safe=False).cast(pa.int64()), _INTEGER
    return values, type


def _records(rows: pa.Table, shape: Shape, names: list[str], with_lists: bool) -> tuple[pa.Table, Outline]:
    parts = []
    for name in names:
        values, type = _spelled(rows[name], shape.slots[name].column.type)
        rows = put(rows, name, values)
        parts.append(Outline(name, type))
    for child in shape.children.values() if with_lists else ():
        flat, parents = flatten(rows[child.name])
        flat, each = _records(flat, child.shape, [name for name in child.shape.slots if name != POSITION], True)
        rows = put(rows, child.name, nest(flat, parents, len(rows)))
        parts.append(Outline(child.name, each=each))
    return rows, arranged(parts, "json")


def _by_fields(rows: pa.Table, names: list[str]) -> Iterator[tuple[pa.Table, list[str]]]:
    """A field that `dataFields` names is reset in a record that lacks it, so those that keep it go separately."""
    optional = [name for name in names if kept(name) in rows.schema.names]
    if not optional:
        yield rows, names
        return
    left_out = np.column_stack([mask(rows[kept(name)]) for name in optional])
    for pattern in np.unique(left_out, axis=0):
        gone = set(compress(optional, pattern))
        yield keep_where(rows, (left_out == pattern).all(axis=1)), [name for name in names if name not in gone]


class _Importer:
    value = staticmethod(value_in)

    def __init__(self, connection: EsdConnection, options: EsdOptions, context: Context, shape: Shape) -> None:
        checked_outline(shape, "json", context.place)
        self._options, self._shape, self._organisation = options, shape, connection.organisation
        self._client = connection.client(context)
        self._session, self._is_reachable = "", False

    def prepare(self, operation: Operation | None, rows: pa.Table) -> bytes:
        if operation == Operation.DELETE and self._shape.deactivation:
            operation = Operation.CHANGE
        names = self._shape.key if operation == Operation.DELETE else self._shape.slots
        documents = [self._document(operation, some, given) for some, given in _by_fields(rows, list(names))]
        if len(documents) > 1 and not operation:
            raise Refused("one document cannot leave a field out of only some records")
        return pack(Request("POST", self._options.path or "", headers=JSON_BODY, body=b"\n".join(documents)))

    def send(self, request: bytes, may_repeat: bool) -> Answer:
        call, _ = unpack(request)
        for number, document in enumerate((call.body or b"").split(b"\n")):
            try:
                self._deliver(replace(call, body=document))
            except (Refused, Stopped):
                raise
            except SynclineError as error:
                raise Unanswered(str(error)) if number else error from None
        return Answer()

    def close(self) -> None:
        if self._session and self._is_reachable:
            log_out(self._client, self._session)
        self._client.close()

    def _document(self, operation: Operation | None, rows: pa.Table, names: list[str]) -> bytes:
        rows, outline = _records(rows, self._shape, names, with_lists=operation != Operation.DELETE)
        if operation:
            rows = put(rows, "drop", pa.repeat(_DROP[operation], len(rows)))
            outline.members["drop"] = Outline("drop", _INTEGER)
        head = {
            "version": VERSION,
            "resultStatus": 1,
            "message": "",
            "dataTransferMode": "INCREMENT" if operation else "COMPLETE",
            "totalDataRecords": len(rows),
            "configs": {"dataFields": ",".join(name for name, part in outline.members.items() if not part.each)},
        }
        records = ",".join(json_writing.json_texts(rows, outline, omit_nulls=True).to_pylist())
        return f'{json.dumps(head)[:-1]}, "dataRecords": [{records}]}}'.encode()

    def _deliver(self, call: Request) -> None:
        self._is_reachable = False
        reply = self._import(call, self._organisation) if self._organisation else self._post(call)
        self._is_reachable = True
        status, code = _result(reply)
        if status in _INVALID_DATA or code == "SERVER_ERROR_DATA_JSON_MALFORMED":
            raise Refused(_failure(reply))
        if status != _SUCCESS or (code or "").startswith("SERVER_ERROR") or _said(reply, "result") == "FAILURE":
            raise Unanswered(_failure(reply))  # an import that fails may have stored the records before that point

    def _post(self, call: Request) -> Reply:
        return self._client.send(call, accept=_unless_busy)

    def _import(self, call: Request, organisation: Organisation) -> Reply:
        headers, body = {**call.headers, "Content-Encoding": "gzip"}, gzip.compress(call.body or b"", 3)

        def post() -> Reply:
            self._session = self._session or log_in(self._client, organisation)
            params = {"import_type_id": self._options.import_type}
            return self._post(Request("POST", f"import_esd/{self._session}", params, headers, body))

        if _result(reply := post())[1] != "SERVER_ERROR_SESSION_INVALID":
            return reply
        self._session = ""
        return post()


def log_in(client: Client, organisation: Organisation) -> str:
    """A new session, as it stands in a path."""
    form = {"org_id": organisation.id, "api_org_key": organisation.key, "api_org_pw": organisation.password}
    body = urlencode(form | {"create_session": "Y"}, quote_via=quote).encode()
    reply = client.log_in(Request("POST", "create_session", headers=FORM_BODY, body=body))
    session = _said(reply, "session_id")
    keep_secret(session)
    if _said(reply, "result") != "SUCCESS" or not session:
        raise SynclineError(f"No session: {_failure(reply)}. Check the connection's 'url' and 'organisation'.")
    return quote(session, safe="")


def log_out(client: Client, session: str) -> None:
    with suppress(SynclineError):  # it also ends by itself
        client.send(Request("GET", f"destroy_session/{session}"), may_repeat=False)


def _said(reply: Reply, path: str) -> str | None:
    return value_in(reply.body.decode("utf-8-sig", "replace"), path)


def _result(reply: Reply) -> tuple[str | None, str | None]:
    """A document's status, and SQUIZZ.com's own code."""
    status = _said(reply, "resultStatus") or (_SUCCESS if _said(reply, "result") == "SUCCESS" else None)
    return status, _said(reply, "configs.result_code") or _said(reply, "result_code")


def _failure(reply: Reply) -> str:
    status, code = _result(reply)
    words = (code or (status and f"resultStatus {status}"), _said(reply, "message"))
    return str(replace(reply, explanation=", ".join(filter(None, words))))


def _unless_busy(reply: Reply) -> bool:
    status, code = _result(reply)
    if code in _BUSY or status == _TOO_MANY_REQUESTS:
        raise Again(_failure(reply))
    return False
