"""A request and a reply, as everything above the client sees them."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import httpx

from ...definitions.secrets import redact

FORM_BODY = {"Content-Type": "application/x-www-form-urlencoded"}


@dataclass(frozen=True)
class Request:
    """It holds no credentials: the client adds those."""

    method: str
    path: str = ""  # already escaped; below the connection's URL, unless it is a whole URL
    params: Mapping[str, str] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | None = None


@dataclass(frozen=True)
class Reply:
    method: str
    url: httpx.URL  # after redirects
    status: int
    headers: httpx.Headers
    body: bytes
    repeated: bool = False  # an earlier attempt may have taken effect
    explanation: str | None = None  # what a dialect makes of the body

    @property
    def is_html(self) -> bool:
        """Some services call everything text/html, so the body has to bear that out."""
        is_declared = "html" in self.headers.get("Content-Type", "").lower()
        start = rb"(?!\?xml|[\w:-]*Envelope)" if is_declared else rb"(!doctype\s+html|html|head|body)\b"
        return bool(re.match(rb"(\xef\xbb\xbf)?\s*<" + start, self.body[:500], re.IGNORECASE))

    def json(self) -> Any:
        """With fractions as Decimal. Raises ValueError where the body is no JSON."""
        try:
            return json.loads(self.body, parse_float=Decimal)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None

    def resolve(self, link: str) -> str:
        """A link in this reply as a whole URL. Raises httpx.InvalidURL."""
        return str(self.url.join(link))

    @property
    def said(self) -> str:
        """The status and the start of the body, on one line."""
        status = f"{self.status} {httpx.codes.get_reason_phrase(self.status)}".strip()
        text = "an HTML page" if self.is_html else excerpt((self.explanation or "").encode() or self.body, 500)
        return f"{status}: {text}" if text else status

    def __str__(self) -> str:
        return f"{shown(self.method, self.url)} answered {self.said}"


def shown(method: str, url: httpx.URL) -> str:
    """Without the query, which may hold a key or a signature."""
    return redact(f"{method} {url.copy_with(query=None, fragment=None, userinfo=b'')}")


def excerpt(body: bytes, length: int) -> str:
    # Secrets go first: half of one would no longer be recognised.
    text = " ".join(redact(body[: length + 65536].decode(errors="replace")).split())
    text = re.sub(r"[\x00-\x1f\x7f-\x9f]", "", text)
    return text if len(text) <= length else f"{text[:length]}…"
