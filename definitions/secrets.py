"""Resolves `${NAME}` and `${block:name}`, and keeps secrets out of every message."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

from .document import Place, Unquoted

REFERENCE = re.compile(r"\$(\$?)\{([^{}]*)\}")
SECRET_NAME = re.compile(r"pass|pwd|secret|token|key|credential|auth", re.IGNORECASE)
_BLOCK = "block:"

_secrets: set[str] = set()
_block_reader: Callable[[str], str | None] | None = None


def read_blocks_with(reader: Callable[[str], str | None]) -> None:
    """Prefect is slow to import, so whoever has it in reach supplies the way to read a Secret block."""
    global _block_reader
    _block_reader = reader


def keep_secret(value: str | None) -> None:
    if value:
        _secrets.update((value, quote(value, safe=""), repr(value)[1:-1]))


def secrets() -> list[str]:
    return sorted(_secrets.copy(), key=len, reverse=True)


def redact(text: str) -> str:
    for secret in secrets():
        if secret in text:
            # A short secret is also part of ordinary words, and blanking it there would give it away.
            pattern = re.escape(secret) if len(secret) > 8 else rf"(?<!\w){re.escape(secret)}(?!\w)"
            text = re.sub(pattern, "***", text)
    return text


def needs_block(text: str) -> bool:
    return "${" + _BLOCK in text


def expand(text: str, folder: Path, place: Place) -> str:
    """The text with its references filled in. `$${` stands for a literal `${`."""

    def value_of(found: re.Match[str]) -> str:
        if found[1]:
            return found[0][1:]
        value = _read(found[2], folder, place)
        if needs_block(found[0]) or SECRET_NAME.search(found[2]):
            keep_secret(value)
        in_login = re.search(r"://[^/@]*$", text[: found.start()]) and "@" in text[found.end() :]
        return quote(value, safe="") if in_login else value

    expanded = REFERENCE.sub(value_of, text)
    return Unquoted(expanded) if isinstance(text, Unquoted) else expanded


def _read(name: str, folder: Path, place: Place) -> str:
    if name.startswith(_BLOCK):
        name = name.removeprefix(_BLOCK)
        if _block_reader is None or (value := _block_reader(name)) is None:
            raise place.error(f"the Prefect server has no Secret block '{name}'. Create it under Blocks.")
        return value
    if name in os.environ:
        return os.environ[name]
    from dotenv import dotenv_values

    try:
        value = dotenv_values(folder / ".env", interpolate=False, encoding="utf-8-sig").get(name)
    except UnicodeDecodeError:
        raise place.error("the project's .env file is not UTF-8 text. Save it as UTF-8.") from None
    if value is None:
        raise place.error(f"{name} is not set. Export it, or add {name}=… to the project's .env file.")
    return value
