"""Writes a SOAP envelope, and reads the one that comes back."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from ...definitions.errors import SynclineError
from ..files.xml_parsing import etree
from ..files.xml_writing import FORBIDDEN, IN_ATTRIBUTE, IN_TEXT
from ..http.messages import Reply, Request, excerpt, shown
from ..http.source.pages import unusable
from ..http.source.xml_pages import xml_in
from .connection import SoapConnection

ENVELOPES = {"1.1": "http://schemas.xmlsoap.org/soap/envelope/", "1.2": "http://www.w3.org/2003/05/soap-envelope"}
_XSI = "http://www.w3.org/2001/XMLSchema-instance"
_WSS = "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-"
_LOGIN_FAULTS = ("FailedAuthentication", "InvalidSecurity", "InvalidSecurityToken", "Authentication", "Authorization")
_BEFORE_ACTING = ("client", "sender", "versionmismatch", "mustunderstand", "dataencodingunknown")
_TEXT, _ATTRIBUTE = str.maketrans(IN_TEXT), str.maketrans(IN_ATTRIBUTE)


@dataclass(frozen=True)
class Envelope:
    """All of a message but its operation and what that holds."""

    namespace: str
    version: str = "1.1"
    qualified: bool = False  # the elements inside the operation are in its namespace too
    prefixes: Mapping[str, str] = field(default_factory=dict)
    header: str = ""

    @classmethod
    def of(cls, connection: SoapConnection) -> "Envelope":
        bare = cls(connection.namespace, connection.version, connection.qualified, connection.prefixes)
        blocks = [bare.outermost(name, value) for name, value in connection.soap_header.items()]
        if login := connection.username_token:
            password = {"@Type": f"{_WSS}username-token-profile-1.0#PasswordText", ".": login.password}
            token = {"UsernameToken": {"Username": login.user, "Password": password}}
            own = {"@xmlns": f"{_WSS}wssecurity-secext-1.0.xsd", "@soap:mustUnderstand": "1"}
            blocks.append(elements("Security", own | token))
        return cls(bare.namespace, bare.version, bare.qualified, bare.prefixes, "".join(blocks))

    def outermost(self, name: str, data: Any) -> str:
        """An operation, or a block of the header, with the namespaces that it needs."""
        if isinstance(data, list):
            return "".join(self.outermost(name, one) for one in data)
        declared = {f"@xmlns:{prefix}": uri for prefix, uri in self.prefixes.items()}
        if ":" not in name:
            declared["@xmlns" if self.qualified else "@xmlns:op"] = self.namespace
            name = name if self.qualified else f"op:{name}"
        return elements(name, declared | (dict(data) if isinstance(data, Mapping) else {".": data}))

    def request(self, path: str, action: str, body: bytes) -> Request:
        if self.version == "1.1":
            headers = {"Content-Type": "text/xml; charset=utf-8", "SOAPAction": f'"{action}"', "Accept": "text/xml"}
        else:
            kind = "application/soap+xml; charset=utf-8" + f'; action="{action}"' * bool(action)
            headers = {"Content-Type": kind, "Accept": "application/soap+xml, text/xml"}
        start = f'<?xml version="1.0" encoding="utf-8"?><soap:Envelope xmlns:soap="{ENVELOPES[self.version]}">'
        start += f"<soap:Header>{self.header}</soap:Header>" * bool(self.header) + "<soap:Body>"
        return Request("POST", path, headers=headers, body=start.encode() + body + b"</soap:Body></soap:Envelope>")


class Markup(str):
    """Text that is XML already."""

    __slots__ = ()


def elements(name: str, data: Any) -> str:
    """A mapping nests, with `@name` for an attribute and `.` for the element's own text. A list repeats."""
    if isinstance(data, list):
        return "".join(elements(name, one) for one in data)
    attributes, content = "", ""
    for key, value in data.items() if isinstance(data, Mapping) else [(".", data)]:
        if key[0] == "@":
            attributes += f' {key[1:]}="{_escaped(key, value, _ATTRIBUTE)}"'
        else:
            content += _escaped(name, value, _TEXT) if key == "." else elements(key, value)
    return f"<{name}{attributes}>{content}</{name}>"


def with_values(data: Any, values: Mapping[str, str]) -> dict[str, Any]:
    """A schema fixes the order of elements, so one that `data` has already keeps its place."""
    data = dict(data) if isinstance(data, Mapping) else {}
    for path, value in values.items():
        name, _, rest = path.partition("/")
        data[name] = with_values(data.get(name), {rest: value}) if rest else value
    return data


def _escaped(name: str, text: str | None, escapes: dict[int, str]) -> str:
    if isinstance(text, Markup):
        return text
    if not set(text or "").isdisjoint(FORBIDDEN):
        raise SynclineError(f"The value of '{name}' holds a control character, which XML cannot. Remove it.")
    return (text or "").translate(escapes)


@dataclass(frozen=True)
class Fault:
    codes: tuple[str, ...]  # from the general to the particular, without prefixes
    reason: str
    detail: str

    @property
    def is_servers(self) -> bool:
        """It may pass, and the call may have taken effect."""
        return self.codes[0].lower() in ("server", "receiver")

    @property
    def had_no_effect(self) -> bool:
        """A code outside the specification tells nothing."""
        return self.codes[0].lower() in _BEFORE_ACTING or not set(self.codes).isdisjoint(_LOGIN_FAULTS)

    @property
    def is_for_its_data(self) -> bool:
        """A wrong login is the sender's fault too, but no record's."""
        return self.codes[0].lower() in ("client", "sender") and set(self.codes).isdisjoint(_LOGIN_FAULTS)

    def __str__(self) -> str:
        detail = f" ({self.detail})" if self.detail and self.detail not in self.reason else ""
        return excerpt(f"{'.'.join(self.codes)} fault: {self.reason}{detail}".encode(), 500)


def explain(reply: Reply) -> str | None:
    return str(fault) if (fault := _fault_in(reply)) else None


def is_final(reply: Reply) -> bool:
    """Of all faults, only the server's own are worth another try."""
    return reply.status in (400, 500) and bool(fault := _fault_in(reply)) and not fault.is_servers


def answer_in(reply: Reply) -> Any:
    """The element in the body, or a Fault. Services choose their prefixes freely, so its names lose them."""
    body = _body(reply)
    if fault := _fault(body):
        return fault
    first, *others = list(body.iterchildren(etree.Element)) or [body]
    if others and first.xpath("boolean(.//@href[starts-with(., '#')])"):
        raise unusable(reply, "uses SOAP encoding's references, which are not read", "Ask for document/literal.")
    answer = deepcopy(body if others else first)  # a document of its own, without the header
    etree.strip_attributes(answer, f"{{{_XSI}}}*")
    for element in answer.xpath("//*[namespace-uri()]"):
        element.tag = element.tag.rpartition("}")[2]
    for value in answer.xpath("//@*[namespace-uri()]"):
        value.getparent().set(value.attrname.rpartition("}")[2], value.getparent().attrib.pop(value.attrname))
    etree.cleanup_namespaces(answer)
    return answer


def failure(reply: Reply, fault: Fault) -> str:
    return f"{shown(reply.method, reply.url)} answered with a {fault}"


def _fault_in(reply: Reply) -> Fault | None:
    try:
        return _fault(_body(reply))
    except SynclineError:
        return None


def _body(reply: Reply) -> Any:
    root = xml_in(reply)
    for namespace in ENVELOPES.values():
        if root.tag == f"{{{namespace}}}Envelope" and (body := root.find(f"{{{namespace}}}Body")) is not None:
            return body
    raise unusable(reply, "is no SOAP envelope")


def _fault(body: Any) -> Fault | None:
    if (fault := body.find(body.tag.removesuffix("Body") + "Fault")) is None:
        return None
    codes = [*fault.iterfind("{*}faultcode"), *fault.iterfind("{*}Code//{*}Value")]
    names = [part for code in codes for part in (code.text or "").strip().rpartition(":")[2].split(".") if part]
    reason = fault.findtext("{*}faultstring") or fault.findtext("{*}Reason/{*}Text") or ""
    details = [*fault.iterfind("{*}detail"), *fault.iterfind("{*}Detail")]
    detail = " ".join(word for one in details for text in one.itertext() for word in text.split())
    return Fault(tuple(names or ["nameless"]), reason.strip(), detail)
