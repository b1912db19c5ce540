"""A bare connection to PostgreSQL. The ledger uses it too, so it does without Arrow."""

import os
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

Link = psycopg.Connection[Any]


def open_link(url: str, password: str | None, **defaults: Any) -> Link:
    options: dict[str, Any] = {"connect_timeout": 15, "application_name": "syncline", **defaults}
    options |= conninfo_to_dict(url)
    options |= {"client_encoding": "UTF8", "password": password or options.get("password")}
    return psycopg.connect(autocommit=True, prepare_threshold=None, **options)


def roll_back(link: Link) -> bool:
    """Ends the link's transaction. Returns False, without waiting, if it is in the middle of a statement or broken."""
    if link.info.transaction_status != TransactionStatus.INTRANS:
        return False
    try:
        link.rollback()
    except psycopg.Error:
        return False
    return True


def reset(link: Link | None) -> Link | None:
    """A used link with its session as new. None if there is none, or the server has ended it."""
    if link is None:
        return None
    try:
        link.execute("DISCARD ALL")
    except psycopg.Error:
        link.close()
        return None
    return link


def servers_of(url: str, connection: Link) -> list[str]:
    """The host and port of each server that the URL lets a connection go to, in sorted order."""
    given = conninfo_to_dict(url)
    used = {option.keyword.decode(): (option.val or b"").decode() for option in connection.pgconn.info}

    def listed(option: str) -> list[str]:
        # The driver tries one host at a time, so the connection has the whole list only from a service file.
        text = str(given.get(option) or "")
        if not text and not used["service"]:
            text = os.environ.get(f"PG{option.upper()}", "")
        return (text or used[option]).split(",")

    hosts = listed("host")
    if hosts == [""]:
        hosts = listed("hostaddr")
    if len(hosts) == 1:
        return [f"{connection.info.host}:{connection.info.port}"]
    ports = listed("port")
    if len(ports) == 1:
        ports *= len(hosts)
    return sorted({f"{host}:{port or 5432}" for host, port in zip(hosts, ports, strict=True)})


def message_of(error: Exception) -> str:
    """An error's message, with its detail or hint unless that quotes the whole row."""
    details = error.diag if isinstance(error, psycopg.Error) else None
    if details is None or not details.message_primary:
        return str(error).partition("\n")[0]
    detail = details.message_detail or details.message_hint or ""
    if detail and not detail.startswith("Failing row"):
        return f"{details.message_primary}. {detail}"
    return details.message_primary
