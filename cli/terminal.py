"""Printing: results on standard output, everything else on standard error."""

import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

_COLOURS = {"red": 31, "green": 32, "yellow": 33, "cyan": 36, "dim": 2, "bold": 1}
_STATUS_COLOURS = {"success": "green", "warning": "yellow", "error": "red", "failed": "red", "skipped": "dim"}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_STYLE = re.compile(r"\x1b\[[0-9]+m")


def plain(value: Any) -> str:
    """A value from a source may hold line breaks, or codes that the terminal would obey."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], "" if value is None else str(value))


def paint(text: str, colour: str | None) -> str:
    return f"\x1b[{_COLOURS[colour]}m{text}\x1b[0m" if colour else text


def status_word(status: str) -> str:
    return paint(status, _STATUS_COLOURS.get(status))


def say(text: str = "") -> None:
    _write(text, sys.stdout)


def _write(text: str, stream: TextIO) -> None:
    if not stream.isatty() or os.environ.get("NO_COLOR"):
        text = _STYLE.sub("", text)
    encoding = stream.encoding or "utf-8"
    stream.write(text.encode(encoding, "backslashreplace").decode(encoding) + "\n")


def remark(text: str) -> None:
    _write(text, sys.stderr)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None))


def print_error(message: str, as_json: bool) -> None:
    for line in message.splitlines():
        remark(paint(plain(line), "red"))
    if as_json:
        print_json({"status": "failed", "error": message})


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], numbers: Sequence[str] = (), indent: str = ""
) -> None:
    """Nothing is cut or wrapped, so that a line can be copied or searched."""
    lines = [[paint(name, "dim") for name in header], *rows]
    widths = [max(len(_STYLE.sub("", cell)) for cell in column) for column in zip(*lines, strict=True)]
    for line in lines:
        gaps = (" " * (width - len(_STYLE.sub("", cell))) for cell, width in zip(line, widths, strict=True))
        cells = (
            gap + cell if name in numbers else cell + gap for name, cell, gap in zip(header, line, gaps, strict=True)
        )
        say((indent + "  ".join(cells)).rstrip())
