"""The one way in which Syncline calls a web service: signed, paced, tried again, and honest about what it knows."""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from threading import Lock
from urllib.parse import quote, urlencode

import httpx
from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from ...definitions.errors import SynclineError, plural
from ...definitions.stopping import Stopped
from ..connection import Context
from ..protocols import Refused, Unanswered
from .connection import WebConnection
from .credentials import Credentials
from .messages import Reply, Request, excerpt, shown
from .pace import asked_wait, pace_of
from .transport import Broken, Interrupted, Wire

FIRST_WAIT, LONGEST_WAIT, LONGEST_ASKED_WAIT = 1.0, 60.0, 900.0  # seconds
MAX_REDIRECTS = 10
_ALWAYS = {"User-Agent": "Syncline", "Accept": "application/json", "Accept-Encoding": "gzip"}
_FOR_ITS_DATA = (400, 409, 413, 422)
_ADVICE = {
    401: "Check the connection's 'auth'.",
    403: "Check the connection's 'auth', and what that account may do.",
    404: "Check the connection's 'url' and the step's 'path'.",
    405: "Check the step's 'method' and 'path'.",
}

Accept = Callable[[Reply], bool]


@dataclass
class _Call:
    request: Request
    may_repeat: bool
    accept: Accept
    explain: Callable[[Reply], str | None] = lambda _: None
    replays: bool = False
    for_token: bool = False
    in_doubt: bool = False  # an attempt may have taken effect

    @property
    def writes(self) -> bool:
        return self.request.method not in ("GET", "HEAD") and not self.for_token


class Again(SynclineError):
    """A failure that may pass. `accept` may raise it too, for a server that says "busy" inside a 200."""

    def __init__(self, message: str, asked: float | None = None, took_effect: bool = False) -> None:
        super().__init__(message)
        self.asked, self.took_effect = asked, took_effect


class Client:
    """One serves all threads."""

    def __init__(self, connection: WebConnection, context: Context) -> None:
        self._connection, self._context = connection, context
        self._home = httpx.URL(connection.url)
        self._credentials = Credentials(connection.auth, self.log_in)
        self._params = dict(self._home.params) | self._credentials.params()
        self._pace = pace_of(context.folder, context.connection, connection.address(), connection.rate_limit)
        self._wire: Wire | None = None
        self._lock = Lock()

    def send(
        self,
        request: Request,
        may_repeat: bool = True,
        accept: Accept = lambda _: False,
        replays: bool = False,
        explain: Callable[[Reply], str | None] = lambda _: None,
        sent_before: bool = False,
    ) -> Reply:
        """The reply, if it is a 2xx or one that `accept` wants. `replays`: the request has an idempotency key.
        `sent_before`: an earlier run may have delivered it.

        Raises Refused for the request's data; Unanswered, if a write may have taken effect; or else SynclineError.
        """
        call = _Call(request, may_repeat, accept, explain, replays, in_doubt=sent_before)
        try:
            return self._persist(call)
        except Stopped as error:
            raise Interrupted(str(error)) if call.in_doubt else error from None
        except SynclineError as error:
            # Under an idempotency key, a refusal is also the answer to every earlier attempt.
            if call.in_doubt and not (replays and isinstance(error, Refused)):
                raise Unanswered(str(error)) from None
            raise

    def close(self) -> None:
        with self._lock:
            wire, self._wire = self._wire, None
        if wire:
            wire.close()

    def log_in(self, request: Request) -> Reply:
        """A call that trades credentials for a token. It is not signed or redirected, and no log shows its bodies."""
        return self._persist(_Call(request, True, lambda reply: reply.status < 429, for_token=True))

    def _persist(self, call: _Call) -> Reply:
        attempts = self._connection.retries + 1
        backing_off = wait_random_exponential(multiplier=FIRST_WAIT, min=FIRST_WAIT / 2, max=LONGEST_WAIT)

        def wait(state: RetryCallState) -> float:
            asked = getattr(state.outcome and state.outcome.exception(), "asked", None)
            return backing_off(state) if asked is None else asked

        retrying = Retrying(
            retry=retry_if_exception_type(Again),
            stop=stop_after_attempt(attempts),
            wait=wait,
            sleep=self._context.stop.sleep,
            reraise=True,
        )
        try:
            return retrying(self._attempt, call)
        except Again as error:
            raise SynclineError(f"{str(error).rstrip('.')}. Gave up after {plural(attempts, 'attempt')}.") from None

    def _attempt(self, call: _Call) -> Reply:
        try:
            reply = self._follow(call)
        except Broken as error:
            call.in_doubt |= call.writes and error.was_sent
            if error.may_pass and (call.may_repeat or not error.was_sent):
                raise Again(str(error)) from None
            raise
        status = reply.status
        try:
            if call.accept(reply) or 200 <= status < 300:
                return replace(reply, repeated=call.in_doubt)
        except Again as error:
            call.in_doubt |= error.took_effect
            raise
        reply = replace(reply, explanation=call.explain(reply))
        asked = asked_wait(reply)
        # A proxy also says 503 when it has lost the server in mid-call; only one that names a time has declined.
        declined = status in (408, 425, 429) or (status == 503 and asked is not None)
        # Under an idempotency key, 409 says that an earlier attempt is still being worked on.
        unsure = not declined and (status >= 500 or (status == 409 and call.replays and call.in_doubt))
        call.in_doubt |= call.writes and unsure
        if declined or (unsure and call.may_repeat):
            if asked and asked > LONGEST_ASKED_WAIT:
                raise SynclineError(f"{reply}, and asks for a pause of {asked / 60:,.0f} minutes. Run again then.")
            self._pace.hold(asked or 0)
            raise Again(str(reply), asked)
        if status in _FOR_ITS_DATA and call.writes:
            raise Refused(str(reply))
        raise SynclineError(f"{str(reply).rstrip('.')}. {_ADVICE.get(status, '')}".strip())

    def _follow(self, call: _Call) -> Reply:
        url = self._url(call.request)
        for _ in range(MAX_REDIRECTS + 1):
            reply = self._signed(call, url)
            if call.for_token or reply.status not in (301, 302, 303, 307, 308) or "Location" not in reply.headers:
                return reply
            url = _parsed(reply.headers["Location"], reply.url)
            if call.writes and not (reply.status in (307, 308) and self._is_home(url)):
                call.in_doubt |= reply.status in (302, 303)  # which is also how a form says "done"
                raise SynclineError(
                    f"{shown(reply.method, reply.url)} is redirected ({reply.status}) to {shown('', url).strip()}, "
                    "and records are not sent on. Check the connection's 'url' and 'auth'."
                )
        raise SynclineError(f"{shown(call.request.method, url)} is redirected more than {MAX_REDIRECTS} times.")

    def _signed(self, call: _Call, url: httpx.URL) -> Reply:
        if call.for_token:
            return self._exchange(call, url, {})
        if url.scheme not in ("https", self._home.scheme):
            raise SynclineError(f"{shown('', url).strip()} is not followed, since it lacks https://.")
        if not self._is_home(url):
            # A redirect often repeats the query that it was asked with.
            for name in (name for name, value in self._params.items() if value in url.params.get_list(name)):
                url = url.copy_remove_param(name)
            return self._exchange(call, url, {})
        url = _with_params(url, self._params)
        signature = self._credentials.headers()
        reply = self._exchange(call, url, self._connection.headers | signature)
        if reply.status == 401 and self._credentials.renew(signature):
            return self._exchange(call, url, self._connection.headers | self._credentials.headers())
        return reply

    def _exchange(self, call: _Call, url: httpx.URL, private: Mapping[str, str]) -> Reply:
        request, debug = call.request, self._context.debug
        headers = httpx.Headers(_ALWAYS, encoding="utf-8")
        for more in (request.headers, private):
            headers.update(httpx.Headers(dict(more), encoding="utf-8"))
        with self._lock:
            wire = self._wire = self._wire or Wire(self._connection, self._context)
        if not call.for_token:
            self._pace.wait(self._context.stop)
        if debug:
            query = f"?{url.query.decode()}" if url.query and self._is_home(url) else ""
            body = "" if call.for_token else excerpt(request.body or b"", 4000)
            debug(f"{shown(request.method, url)}{query} {body}".strip())
        began = time.monotonic()
        reply = wire.exchange(httpx.Request(request.method, url, headers=headers, content=request.body))
        if debug:
            body = "" if call.for_token else excerpt(reply.body, 4000)
            debug(f"{shown(request.method, url)}: {reply.status} in {time.monotonic() - began:.3f}s {body}".strip())
        return reply

    def _url(self, request: Request) -> httpx.URL:
        path = request.path
        if not re.match(r"https?://", path, re.IGNORECASE):
            home = self._connection.url.partition("?")[0]
            path = home + path if path[:1] in ("", "?") else f"{home.rstrip('/')}/{path.lstrip('/')}"
        return _with_params(_parsed(path, self._home), request.params)

    def _is_home(self, url: httpx.URL) -> bool:
        home = self._home
        return url.host == home.host and url.port == home.port and url.scheme in (home.scheme, "https")


def _parsed(link: str, base: httpx.URL) -> httpx.URL:
    try:
        url = httpx.URL(link)
        url = url if url.is_absolute_url else base.join(url)
        return url.copy_with(userinfo=b"") if url.userinfo else url
    except (httpx.InvalidURL, ValueError):
        raise SynclineError(f"'{excerpt(link.partition('?')[0].encode(), 200)}' is no valid URL.") from None


def _with_params(url: httpx.URL, params: Mapping[str, str]) -> httpx.URL:
    """Adds those that it lacks. Its own query stays as it is spelled, since a server's link must come back intact."""
    if not (added := {name: value for name, value in params.items() if name not in url.params}):
        return url
    query = urlencode(added, quote_via=quote, safe="$,").encode()
    return url.copy_with(query=url.query + b"&" + query if url.query else query)
