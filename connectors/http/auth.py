"""The `auth` of a connection."""

import re
from base64 import b64encode
from typing import Annotated, Literal, Self
from urllib.parse import quote_plus, urlsplit

from pydantic import AfterValidator, model_validator
from pydantic import Field as Option

from ...definitions.model import Model, invalid
from ...definitions.secrets import is_filled_in


def _url(url: str) -> str:
    if not is_filled_in(url):
        return url
    try:
        parts = urlsplit(url)
        is_plain = re.fullmatch(r"https?://[^\s#]+", url) and parts.hostname and parts.port != 0
    except ValueError:
        is_plain = False
    if not is_plain:
        raise ValueError("must look like https://shop.example.com/api")
    if "@" in urlsplit(url).netloc:
        raise ValueError("cannot hold a login. Put it under auth: {basic: {user: …, password: …}}")
    return url


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", name):
        raise ValueError("must be the name of a header, such as X-Api-Key")
    return name


def _header_value(value: str) -> str:
    value = value.strip()
    if re.search(r"[\x00-\x1f\x7f]", value):
        raise ValueError("goes into a header, so it must be one line of text")
    return value


def _credential(value: str) -> str:
    if not value:
        raise ValueError("is empty. If it comes from a variable, give that a value")
    return value


Url = Annotated[str, AfterValidator(_url)]
HeaderName = Annotated[str, AfterValidator(_header_name)]
HeaderValue = Annotated[str, AfterValidator(_header_value)]
Token = Annotated[HeaderValue, AfterValidator(_credential)]


class Basic(Model):
    """A user's name and password."""

    user: str
    password: str = ""

    @property
    def encoded(self) -> str:
        """The two as an Authorization header holds them."""
        return b64encode(f"{self.user}:{self.password}".encode()).decode()


class ApiKey(Model):
    """A key, and the header or query parameter that it goes into."""

    value: Token
    header: HeaderName | None = None
    query: str | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.header) == bool(self.query):
            raise invalid(None, "an API key goes either into a 'header' or into a 'query' parameter. Name one.")
        return self


class OAuth2(Model):
    """The client credentials grant of RFC 6749."""

    token_url: Url
    client_id: Token
    client_secret: Token
    scope: str | None = None
    params: dict[str, str] = Option(default_factory=dict)
    send_in: Literal["header", "body"] = "header"

    @property
    def login(self) -> Basic:
        """The client's id and secret as a login to the token server."""
        return Basic(user=quote_plus(self.client_id), password=quote_plus(self.client_secret))


class Auth(Model):
    """The one way in which a connection proves who it is."""

    basic: Basic | None = None
    bearer: Token | None = None
    api_key: ApiKey | None = None
    oauth2: OAuth2 | None = None

    def secrets(self) -> list[str]:
        """The values that must never be shown, each in every spelling in which it is sent."""
        if self.basic:
            # Without a password, the user's name is the key.
            plain = self.basic.password or self.basic.user
            if not is_filled_in(plain):
                return []
            return [plain, self.basic.encoded]
        if self.oauth2:
            return [self.oauth2.client_secret, self.oauth2.login.password, self.oauth2.login.encoded]
        if self.api_key:
            return [self.api_key.value, quote_plus(self.api_key.value)]
        return [self.bearer or ""]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in self.known_keys()) != 1:
            raise invalid(None, f"'auth' takes exactly one of {', '.join(self.known_keys())}.")
        return self
