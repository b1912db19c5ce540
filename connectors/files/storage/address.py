"""Takes a connection's `path` apart. No message here repeats the path, which may hold a secret."""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from ....definitions.secrets import SECRET_NAME

LOCAL = "local"
_EXAMPLES = {
    "sftp": "sftp://user@host:22/folder",
    "s3": "s3://bucket/prefix",
    "https": "https://host/feed.csv?signature",
}
_HOST = re.compile(r"(?P<host>\[[0-9A-Fa-f:.]+\]|[^\s:\[\]?#]+)(?::(?P<port>[0-9]{1,5}))?")
_SIGNATURE_NAME = re.compile("sig|hmac|policy|code", re.IGNORECASE)
_UNGUESSABLE = 20  # characters; a value this long counts as a signature under any name


@dataclass(frozen=True)
class Address:
    scheme: str
    path: str
    host: str = ""
    port: int | None = None
    user: str = ""
    password: str = field(default="", repr=False)
    query: str = field(default="", repr=False)

    @property
    def shown(self) -> str:
        if self.scheme == LOCAL:
            return self.path
        user = f"{self.user}@" if self.scheme == "sftp" else ""
        return f"{self.scheme}://{user}{self.host}{f':{self.port}' if self.port else ''}{self.path}"

    def secrets(self) -> list[str]:
        pairs = [pair.rpartition("=") for pair in self.query.split("&")]
        signatures = [
            value
            for name, _, value in pairs
            if len(value) >= _UNGUESSABLE or SECRET_NAME.search(name) or _SIGNATURE_NAME.search(name)
        ]
        # SignedHeaders=host is no secret, and blanking such a word would spoil messages.
        long = [text for text in (self.query, *signatures) if len(text) >= 8]
        return [form for text in (self.password, *long) for form in (text, unquote(text))]


def scheme_of(path: str) -> str | None:
    """None while a `${…}` hides it."""
    found = re.match(r"([\w+.-]+)://", path)
    if found:
        scheme = found[1].lower()
        if scheme not in _EXAMPLES:
            raise ValueError("must be a folder on this machine, or start with sftp://, s3:// or https://")
        return scheme
    return None if path.startswith("${") else LOCAL


def parse_address(text: str) -> Address:
    scheme = scheme_of(text) or LOCAL
    if scheme == LOCAL:
        return Address(LOCAL, text)
    rest = text.partition("://")[2].strip()
    query = ""
    if scheme == "https":
        rest, _, query = rest.partition("#")[0].partition("?")
    authority, slash, path = rest.partition("/")
    login, _, server = authority.rpartition("@")
    user, _, password = login.partition(":")
    if scheme == "s3" and (":" in authority or login):
        raise ValueError(f"must look like {_EXAMPLES[scheme]}. A login goes into 'access_key' and 'secret_key'")
    found = _HOST.fullmatch(server)
    if not found or int(found["port"] or 0) > 65535 or (scheme == "sftp" and not user) or (password and "@" in path):
        raise ValueError(f"must look like {_EXAMPLES[scheme]}. In a password, write / as %2F and @ as %40")
    port = int(found["port"]) if found["port"] else None
    return Address(scheme, slash + path, found["host"], port, unquote(user), password, query)
