"""What is added to each request for the connection's own server."""

import time
from collections.abc import Callable
from contextlib import suppress
from threading import Lock
from urllib.parse import urlencode

from ...definitions.errors import SynclineError
from ...definitions.secrets import keep_secret
from .auth import Auth, OAuth2
from .messages import FORM_BODY, Reply, Request, shown


class Credentials:
    """The headers and query parameters that `auth` stands for. Fetches and renews an OAuth token."""

    def __init__(self, auth: Auth | None, ask: Callable[[Request], Reply]) -> None:
        """`ask` calls the token server."""
        self._auth = auth or Auth.model_construct()
        self._ask = ask
        self._lock = Lock()
        self._token = ""
        self._expires = 0.0

    def params(self) -> dict[str, str]:
        key = self._auth.api_key
        if key and key.query:
            return {key.query: key.value}
        return {}

    def headers(self) -> dict[str, str]:
        auth = self._auth
        if auth.oauth2:
            with self._lock:
                if time.monotonic() >= self._expires:
                    self._fetch(auth.oauth2)
                return {"Authorization": f"Bearer {self._token}"}
        if auth.basic:
            return {"Authorization": f"Basic {auth.basic.encoded}"}
        if auth.api_key and auth.api_key.header:
            return {auth.api_key.header: auth.api_key.value}
        if auth.bearer:
            return {"Authorization": f"Bearer {auth.bearer}"}
        return {}

    def renew(self, refused: dict[str, str]) -> bool:
        """Whether there may be better headers than these. Threads that were refused together share one new token."""
        with self._lock:
            if refused.get("Authorization") == f"Bearer {self._token}":
                self._expires = 0.0
        return self._auth.oauth2 is not None

    def _fetch(self, grant: OAuth2) -> None:
        """Gets a new token, and notes when to replace it."""
        asked = time.monotonic()
        reply = self._ask(_token_request(grant))
        if reply.status != 200:
            raise SynclineError(f"No token: {reply}. Check 'token_url', 'client_id', 'client_secret' and 'send_in'.")
        content = {}
        with suppress(ValueError, TypeError):
            content = dict(reply.json())
        token = content.get("access_token")
        if not (isinstance(token, str) and token.strip() and token.isprintable()):
            raise SynclineError(f"{shown('POST', reply.url)} answered without an access_token. Check 'token_url'.")
        self._token = token.strip()
        self._expires = float("inf")
        keep_secret(self._token)
        with suppress(KeyError, ValueError, TypeError):
            self._expires = asked + 0.9 * float(content["expires_in"])


def _token_request(grant: OAuth2) -> Request:
    form = {"grant_type": "client_credentials"}
    if grant.scope:
        form["scope"] = grant.scope
    form |= grant.params
    headers = dict(FORM_BODY)
    if grant.send_in == "body":
        form |= {"client_id": grant.client_id, "client_secret": grant.client_secret}
    else:
        headers["Authorization"] = f"Basic {grant.login.encoded}"
    return Request("POST", grant.token_url, headers=headers, body=urlencode(form).encode())
