"""The server named in Prefect's own settings."""

import os
import re
from contextlib import suppress
from pathlib import Path
from sys import modules
from typing import TYPE_CHECKING

from ...definitions.errors import SynclineError

if TYPE_CHECKING:
    import httpx

_SECONDS = 5
_WAY_OUT = "or remove PREFECT_API_URL from the environment or the Prefect profile to use the project's own server"


def is_likely() -> bool:
    """Whether a server seems to be configured, without importing Prefect.

    A wrong guess costs time only, since `api_url` decides.
    """
    if "prefect.settings" in modules:
        return bool(api_url())
    if os.environ.get("PREFECT_API_URL"):
        return True
    home = os.environ.get("PREFECT_HOME") or os.path.expanduser("~/.prefect")  # noqa: PTH111
    profiles = os.environ.get("PREFECT_PROFILES_PATH") or Path(home, "profiles.toml")
    for path in (".env", "prefect.toml", "pyproject.toml", profiles):
        with suppress(OSError):
            if re.search(rb"(?im)^[^#\n]*(prefect_api_url|api\.url|[.\[]api\])", Path(path).read_bytes()):
                return True
    return False


def api_url() -> str | None:
    from prefect.settings import get_current_settings

    return get_current_settings().api.url


def dashboard() -> str | None:
    from prefect.settings import get_current_settings

    url = get_current_settings().ui_url
    return _without_secrets(url) if url else None


def check() -> None:
    """Raises a plain error if the server cannot be used, where Prefect would retry and show a traceback."""
    import httpx

    url = api_url() or ""
    where = f"The Prefect server at {_without_secrets(url)}"
    try:
        response = _hello(url)
    except (httpx.InvalidURL, httpx.UnsupportedProtocol):
        raise SynclineError(
            f"PREFECT_API_URL is not an address like http://host:4200/api. Correct it, {_WAY_OUT}."
        ) from None
    except httpx.TimeoutException:
        raise SynclineError(f"{where} did not answer in {_SECONDS} seconds. Check it, {_WAY_OUT}.") from None
    except (httpx.HTTPError, OSError) as error:
        if isinstance(error, OSError) or "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise SynclineError(
                f"{where} has a certificate that cannot be verified. "
                "Set PREFECT_API_SSL_CERT_FILE to a file with the certificate of its issuer."
            ) from None
        raise SynclineError(f"{where} cannot be reached. Start it, {_WAY_OUT}.") from None

    status = response.status_code
    if status in (401, 403):
        raise SynclineError(
            f"{where} refused the credentials (HTTP {status}). Set PREFECT_API_AUTH_STRING to its "
            "user:password or, for Prefect Cloud, run `prefect cloud login`."
        )
    if status >= 500:
        raise SynclineError(f"{where} is out of order (HTTP {status}). Try again later, {_WAY_OUT}.")
    # 429 is a working server that is busy, and Prefect's client waits for it.
    if status != 429 and not (response.is_success and "json" in response.headers.get("content-type", "")):
        raise SynclineError(
            f"{where} does not answer like a Prefect API (HTTP {status}). Correct PREFECT_API_URL, "
            "which for a server of your own ends in /api."
        )


def _hello(url: str) -> "httpx.Response":
    """The cheapest request that needs credentials, sent as Prefect's client would but without its retries."""
    import ssl
    from base64 import b64encode

    import certifi
    import httpx
    from prefect.settings import get_current_settings

    settings = get_current_settings()
    headers = httpx.Headers(settings.client.custom_headers)
    if settings.api.auth_string:
        login = settings.api.auth_string.get_secret_value()
        headers["Authorization"] = f"Basic {b64encode(login.encode()).decode()}"
    elif settings.api.key:
        headers["Authorization"] = f"Bearer {settings.api.key.get_secret_value()}"

    # Loading certificates is slow, and they are needed only once an address turns out to be https.
    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    def load_certificates(request: httpx.Request) -> None:
        if request.url.scheme == "https":
            trust.load_verify_locations(settings.api.ssl_cert_file or certifi.where())

    with httpx.Client(
        verify=False if settings.api.tls_insecure_skip_verify else trust,
        event_hooks={"request": [load_certificates]},
        follow_redirects=True,
        timeout=_SECONDS,
    ) as http:
        return http.get(f"{url.rstrip('/')}/hello", headers=headers)


def _without_secrets(url: str) -> str:
    return re.sub(r"(?<=//).*@", "", url).partition("?")[0].rstrip("/")
