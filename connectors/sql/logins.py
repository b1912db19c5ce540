"""Logging in to a database, and the words for when that fails. Nothing here needs a driver or Arrow."""

from urllib.parse import unquote

from ...definitions.secrets import redact
from .options import LOGIN, SqlConnection


def split_url(connection: SqlConnection) -> tuple[str, str, str | None]:
    """Scheme, address and password. That is taken out, so that no driver can quote it in a complaint about the URL."""
    scheme, _, address = (connection.url or "").partition("://")
    password = connection.password
    login = LOGIN.match(address)
    if login and not scheme.startswith("sqlite"):
        address = f"{login['user']}@{address[login.end() :]}"
        if password is None:
            password = unquote(login["password"])
    return scheme, address, password


def cannot_open(name: str, reason: str) -> str:
    return redact(
        f"Cannot open the connection '{name}': {reason.rstrip('.')}. "
        "Check that the database is running, and the connection's address and password in syncline.yaml."
    )


def answered(name: str, reason: str) -> str:
    return redact(f"The connection '{name}' answered: {reason.rstrip('.')}.")
