"""A request and a reply, as everything above the client sees them."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from email.message import Message
from functools import cached_property
from typing import Any

import httpx

from ...definitions.secrets import redact

JSON_BODY = {"Content-Type": "application/json"}
FORM_BODY = {"Content-Type": "application/x-www-form-urlencoded"}
WITHHELD = "its words are left out, since a source is `sensitive`"


@dataclass(frozen=True)
class Request:
    """What to send. It holds no credentials: the client adds those."""

    method: str
    path: str = ""  # already escaped; below the connection's URL, unless it is a whole URL
    params: Mapping[str, str] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | None = None


@dataclass(frozen=True)
class Reply:
    """What a server answered, with its whole body."""

    method: str
    url: httpx.URL  # after redirects
    status: int
    headers: httpx.Headers
    body: bytes
    repeated: bool = False  # an earlier attempt may have taken effect
    explanation: str | None = None  # what a dialect makes of the body
    sensitive: bool = False  # the body may repeat a value that no message must show

    @property
    def is_html(self) -> bool:
        """Whether it is a web page. Some services call everything text/html, so the body has to bear that out."""
        if "html" in self.headers.get("Content-Type", "").lower():
            first_tag = rb"(?!\?xml|[\w:-]*Envelope)"
        else:
            first_tag = rb"(!doctype\s+html|html|head|body)\b"
        return bool(re.match(rb"(\xef\xbb\xbf)?\s*<" + first_tag, self.body[:500], re.IGNORECASE))

    def encoding(self, stated: str | None = None) -> str:
        """The body's encoding: that of its byte order mark, else the header's charset, else the one `stated` in it."""
        evident = json.detect_encoding(self.body)
        if evident != "utf-8":
            return evident
        header = Message()
        header["Content-Type"] = self.headers.get("Content-Type", "")
        return header.get_content_charset() or stated or "utf-8"

    @cached_property
    def text(self) -> str:
        """The body as text, with U+FFFD for each byte that its encoding lacks."""
        return self._decoded("replace")

    def _decoded(self, errors: str) -> str:
        encoding = self.encoding()
        try:
            "".encode(encoding)
        except (LookupError, UnicodeError):  # such as utf8mb4 or undefined, which must not leave a record in doubt
            encoding = "utf-8"
        return self.body.decode(encoding, errors)

    def json(self) -> Any:
        """The body as JSON, with fractions as Decimal. Raises ValueError where it is none."""
        try:
            return json.loads(self._decoded("strict"), parse_float=Decimal)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None

    def resolve(self, link: str) -> str:
        """A link in this reply as a whole URL. Raises httpx.InvalidURL."""
        return str(self.url.join(link))

    @property
    def said(self) -> str:
        """The status and the start of the body, on one line."""
        status = f"{self.status} {httpx.codes.get_reason_phrase(self.status)}".strip()
        if self.is_html:
            return f"{status}: an HTML page"
        text = excerpt(self.explanation or self.text, 500)
        if not text:
            return status
        if self.sensitive:
            return f"{status} ({WITHHELD})"
        return f"{status}: {text}"

    def quoted(self, words: str, length: int) -> str:
        """Words from the body, as a message may show them."""
        if self.sensitive:
            return WITHHELD
        return excerpt(words, length)

    def __str__(self) -> str:
        return f"{shown(self.method, self.url)} answered {self.said}"


def shown(method: str, url: httpx.URL) -> str:
    """A call as a message names it: without the query, which may hold a key or a signature."""
    return redact(f"{method} {url.copy_with(query=None, fragment=None, userinfo=b'')}")


def excerpt(text: str, length: int) -> str:
    """The start of a text, on one line and without secrets."""
    # Secrets go first: half of one would no longer be recognised.
    text = redact(text[: length + 65536])
    text = " ".join(text.split())
    text = re.sub(r"[\x00-\x1f\x7f-\x9f]", "", text)
    # JSON can spell half a surrogate pair, which no log or terminal takes.
    text = re.sub(r"[\ud800-\udfff]", "?", text)
    if len(text) > length:
        return f"{text[:length]}…"
    return text
