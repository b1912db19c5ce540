"""Reads an entity set of an OData service, version 2 or 4, in its JSON format."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from functools import cached_property
from typing import Any
from urllib.parse import quote

import httpx

from ....definitions.column_types import ColumnType
from ....definitions.errors import SynclineError
from ....definitions.parameters import Numeral
from ....definitions.placeholders import substitute
from ....definitions.step import Source as SourceDefinition
from ....delta.rows import absent
from ...connection import Context
from ...files.json_columns import columns_of
from ..connection import WebConnection
from ..messages import Reply, Request
from ..params import filled, spelled
from .options import HttpSourceOptions
from .pages import JsonPage, json_in, unusable
from .reader import WebSource, filled_path, with_query

_DATE = re.compile(r"/Date\((-?[0-9]{1,15})(?:([+-][0-9]{1,4}))?\)/")
_DATAVERSE = re.compile(r"/api/data/v[0-9]")
_LINKS = ("@odata.nextLink", "@nextLink", "odata.nextLink", "__next")
_COUNTS = ("@odata.count", "@count", "odata.count", "__count")


class ODataSource(WebSource):
    has_base64 = True

    def __init__(
        self, connection: WebConnection, options: HttpSourceOptions, source: SourceDefinition, context: Context
    ) -> None:
        super().__init__(connection, options, source, context)
        self._options, self._values = options, context.values.bound
        self._service = filled_path(options.path, self._values, context.place / "path").rstrip("/")
        self._headers = {} if options.version == "2" else {"OData-MaxVersion": "4.0"}
        self._children: list[str] = []  # that are expanded without being listed

    def request(self, params: Mapping[str, str]) -> Request:
        options, conditions = self._options, self._source.conditions(self._context.values.supplied)
        expand = ",".join(filter(None, [self._bound(options.expand or ""), *self._children]))
        select = [name.strip() for name in options.select.split(",")] if options.select else []
        if select and expand and self._is_v2:  # which leaves out what is expanded but not selected
            heads = {name.partition("/")[0] for name in select}
            select += [head for name in expand.split(",") if (head := name.strip().partition("/")[0]) not in heads]
        own = {
            "$select": ",".join(dict.fromkeys(select)),
            "$filter": " and ".join(
                f"({self._bound(one)})" if conditions[1:] else self._bound(one) for one in conditions
            ),
            "$expand": re.sub(r"('[^']*')|, ", lambda found: found[1] or ",", expand),
        }
        query = {name: text for name, text in own.items() if text} | filled(options.params, self._values) | dict(params)
        return Request("GET", with_query(self._path, query), headers=self._headers)

    def page(self, reply: Reply) -> JsonPage:
        document = json_in(reply)
        holder = document.get("d", document) if isinstance(document, dict) else None
        page = JsonPage(reply, document, _entities(holder, reply))
        if isinstance(holder, dict):
            page.link, total = _link(holder, document, reply), _first(holder, _COUNTS)
            page.total = total.decode() if isinstance(total, bytes) else total
            if _is_capped(page.total, holder, reply):
                page.total = None
        page.records = [self._plain(entity, document, reply) for entity in page.records]
        return page

    def explain(self, reply: Reply) -> str | None:
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            error = (body := reply.json()).get("error") or body["odata.error"]
            parts = [error["message"], *(detail["message"] for detail in error.get("details") or ())]
            said = "; ".join(dict.fromkeys(part["value"] if isinstance(part, dict) else part for part in parts))
            return f"{said} ({error['code']})" if error.get("code") else said
        return None

    def _inside(self, path: str) -> dict[str, ColumnType | None]:
        """Children that the reply lacks are asked for. To take them for none would remove those in the target."""
        if self._lacks(path) and "." not in path:
            self._children.append(path)
            self._start()
        if self._lacks(path):
            raise (self._context.place / "odata").error(f"the entities have no '{path}'. Add it to 'expand'.")
        return super()._inside(path)

    def _lacks(self, path: str) -> bool:
        marks = columns_of(self._first[0].records, [path], ()).get(absent(path)) if self._first else None
        return marks is not None and not marks.false_count

    @cached_property
    def _path(self) -> str:
        entities = substitute(self._options.odata or "", lambda name: quote(self._literal(name), safe="'"))
        return f"{self._service}/{entities.lstrip('/')}"

    @cached_property
    def _is_v2(self) -> bool:
        """Asked only where the two versions spell the request differently. Version 3 spells it as 2 does."""
        if self._options.version:
            return self._options.version == "2"
        entities = re.match(r"/?[^(/]*", self._options.odata or "")
        request = Request(
            "GET", f"{self._service}/{entities[0].lstrip('/') if entities else ''}?$top=1", {}, self._headers
        )
        try:
            document = json_in(self._client.send(request, explain=self.explain))
        except SynclineError as error:
            self._context.stop.check()
            raise SynclineError(f"{error} This call was to tell the OData version; `version` would spare it.") from None
        return isinstance(document, dict) and not document.keys().isdisjoint(("d", "odata.metadata"))

    def _bound(self, text: str) -> str:
        on_one_line = re.sub(r"('[^']*')|\s+", lambda found: found[1] or " ", text).strip()
        return substitute(on_one_line, self._literal)

    def _literal(self, name: str) -> str:
        value = self._values[name]
        if isinstance(value, Numeral):
            value = Decimal(value) if "." in value else int(value)
        if value is None:
            return "null"
        if isinstance(value, str):
            return "'" + value.replace("'", "''") + "'"
        text, is_naive = spelled(value), isinstance(value, datetime) and value.tzinfo is None
        if isinstance(value, datetime) and not is_naive:  # not every service takes another offset
            text = value.astimezone(UTC).isoformat().replace("+00:00", "Z")
        if (isinstance(value, int) and abs(value) < 1 << 31) or not self._is_v2:
            if is_naive:
                raise self._context.place.error(f"OData 4 needs a zone with the time in ':{name}', as in {text}Z.")
            return text
        if isinstance(value, datetime):
            return f"datetime'{text}'" if is_naive else f"datetimeoffset'{text}'"
        return f"datetime'{text}T00:00:00'" if isinstance(value, date) else text + "ML"[isinstance(value, int)]

    def _plain(self, value: Any, document: Any, reply: Reply) -> Any:
        """Without annotations, with each collection whole, and with version 2's dates as version 4 writes them."""
        if isinstance(value, list):
            return [self._plain(inner, document, reply) for inner in value]
        if not isinstance(value, dict):
            return _moment(value) if isinstance(value, str) and "d" in document else value
        if (
            "d" in document
            and isinstance(value.get("results"), list)
            and value.keys() <= {"results", *_LINKS, *_COUNTS}
        ):
            return self._plain(value["results"], document, reply) + self._rest(_link(value, document, reply))
        plain, rests = {}, {}
        for key, inner in value.items():
            kind = type(inner)
            if "@" in key:
                if key.endswith("nextLink"):
                    rests[key.partition("@")[0]] = _link({"@nextLink": inner}, document, reply)
            elif kind is bytes or (kind is str and not inner.startswith("/Date(")):
                plain[key] = inner
            elif key != "__metadata" and not (kind is dict and "__deferred" in inner):
                plain[key] = self._plain(inner, document, reply)
        return plain | {key: self._completed(plain.get(key) or [], link) for key, link in rests.items()}

    def _completed(self, entities: list[Any], link: str | None) -> list[Any]:
        """An expanded collection. Its next link leads to the rest or, in Dataverse, to all of it again."""
        rest = self._rest(link)
        options = {name.strip().lower() for name in httpx.URL(link or "").params}
        if not link or options - {"$select", "$expand", "$orderby", "$filter"}:
            return entities + rest
        # No option says where to go on. But the position may be in its path or in its filter.
        if any(entity in entities for entity in rest) or (_DATAVERSE.search(link) and "$filter" not in options):
            return rest
        return entities + rest

    def _rest(self, link: str | None) -> list[Any]:
        """Of an expanded collection, which a service may page too."""
        entities, seen = [], set()
        while link:
            reply = self._client.send(Request("GET", link, headers=self._headers), explain=self.explain)
            if link in seen:
                raise unusable(reply, "leads back to an earlier page of an expanded collection")
            seen.add(link)
            page = self.page(reply)
            entities, link = entities + page.records, page.link
        return entities


def _entities(holder: Any, reply: Reply) -> list[Any]:
    found = _first(holder, ("value", "results")) if isinstance(holder, dict) else holder
    if not isinstance(found, list) or not all(isinstance(entity, dict) for entity in found):
        raise unusable(reply, "is no collection of OData entities")
    return found


def _is_capped(count: str | None, holder: Mapping[str, Any], reply: Reply) -> bool:
    """Dataverse stops counting at 5,000, or at 500 in an elastic table, and says so only if it is asked to."""
    if holder.get("@Microsoft.Dynamics.CRM.totalrecordcountlimitexceeded") is True:
        return True
    address = f"{reply.url} {holder.get('@odata.context')}"
    return count in ("500", "5000") and bool(_DATAVERSE.search(address))


def _first(holder: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    return next((holder[key] for key in keys if key in holder), None)


def _link(holder: Mapping[str, Any], document: Mapping[str, Any], reply: Reply) -> str | None:
    """A relative one starts at the context URL, if there is one."""
    if not (link := _first(holder, _LINKS)):
        return None
    try:
        return str(reply.url.join(_first(document, ("@odata.context", "@context")) or "").join(link))
    except (httpx.InvalidURL, TypeError):
        raise unusable(reply, "has a next link that is no URL") from None


def _moment(text: str) -> str:
    """The milliseconds are local time, and the offset is in minutes."""
    if found := _DATE.fullmatch(text):
        with suppress(OverflowError, ValueError):
            zone = timezone(timedelta(minutes=int(found[2]))) if found[2] else None
            return (datetime(1970, 1, 1, tzinfo=zone) + timedelta(milliseconds=int(found[1]))).isoformat()
    return text
