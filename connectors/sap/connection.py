"""A `sap` connection: BAPIs and other remote-enabled functions, through SAP's SOAP RFC endpoint."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self
from urllib.parse import urlencode, urlsplit

from pydantic import AfterValidator, field_validator, model_validator
from pydantic import Field as Option

from ...definitions.model import Names, invalid
from ...definitions.step import SourceDefinition
from ..connection import Context
from ..http.connection import WebConnection
from ..http.source.options import PagedOptions
from ..soap.connection import check_paging

if TYPE_CHECKING:
    from ..http.client import Client
    from ..protocols import Source

ENDPOINT = "/sap/bc/soap/rfc"
_NAME = r"(/\w+/|[A-Za-z_])\w*"


def _name(name: str) -> str:
    """A name as the request spells it: in capitals, since SAP passes over any other, and with _- for /."""
    if not re.fullmatch(_NAME, name, re.ASCII):
        raise ValueError(f"has '{name}', which is no name in SAP. Write one such as MATNRLIST or /ACME/ITEMS")
    return name.upper().replace("/", "_-")


def _named(data: Any) -> Any:
    """Nested parameters with each key spelled by `_name`."""
    if isinstance(data, Mapping):
        return {_name(name): _named(value) for name, value in data.items()}
    if isinstance(data, list):
        return [_named(value) for value in data]
    return data


Name = Annotated[str, AfterValidator(_name)]


class SapSourceOptions(PagedOptions):
    """The function that a source calls, and which of its results are the records."""

    bapi: Name
    params: Annotated[dict[str, Any], AfterValidator(_named)] = Option(default_factory=dict)
    records: Name | None = None
    tables: Annotated[Names, AfterValidator(lambda names: list(map(_name, names)))] = Option(default_factory=list)
    nest: dict[Name, dict[Name, Name]] = Option(default_factory=dict)
    messages: Name = "RETURN"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check_paging(self, "[A-Z_][A-Z0-9_]*", "ROWSKIPS, in capitals")
        for table, match in self.nest.items():
            if not self.records or table == self.records:
                raise invalid("nest", "'nest' puts a second table under each row of 'records'. Name two tables.")
            if not match:
                raise invalid("nest", f"say which fields tie '{table}' to its parent, as in {{VBELN: VBELN}}.")
        return self


class SapConnection(WebConnection):
    """An SAP system, with the client and the language to log on with."""

    sap_client: str | None = Option(default=None, alias="client")
    language: str | None = None

    source_options: ClassVar[Any] = SapSourceOptions

    def address(self) -> str:
        """The URL and SAP's client number, since another client holds other data."""
        return f"{super().address()} {self.sap_client or ''}".strip()

    def client(self, context: Context) -> "Client":
        """A client for the RFC endpoint, whose URL names SAP's client and language."""
        parts = urlsplit(self.url)
        logon = {}
        if self.sap_client:
            logon["sap-client"] = self.sap_client
        if self.language:
            logon["sap-language"] = self.language
        query = "&".join(filter(None, [parts.query, urlencode(logon)]))
        path = parts.path if parts.path.strip("/") else ENDPOINT
        url = parts._replace(path=path, query=query).geturl()
        settings = vars(self) | {"url": url}
        return WebConnection.model_construct(None, **settings).client(context)

    def open_source(self, options: SapSourceOptions, source: SourceDefinition, context: Context) -> "Source":
        from .source import SapSource

        return SapSource(self, options, source, context)

    @field_validator("sap_client")
    @classmethod
    def _three_digits(cls, client: str | None) -> str | None:
        if client is not None and not re.fullmatch(r"[0-9]{3}|.*\$\{.*", client):
            raise ValueError("must be three digits, such as 100")
        return client
