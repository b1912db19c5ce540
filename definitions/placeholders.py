"""Finds `:name` in SQL, leaving quoted text, comments and `::` casts alone."""

import re
from collections.abc import Callable

INERT = re.compile(
    r"""
      (?P<comment> --[^\n]* | /\*.*?\*/ )
    | \b[eE]'(?:[^'\\]|\\.|'')*' | '[^']*' | "[^"]*" | `[^`]*` | \$(?P<tag>\w*)\$.*?\$(?P=tag)\$
    """,
    re.VERBOSE | re.DOTALL,
)
_TOKEN = re.compile(INERT.pattern + r"| ::+ | (?<![\w\]]):(?P<name>[^\W\d]\w*)", INERT.flags)


def placeholders(sql: str | None) -> list[str]:
    return list(dict.fromkeys(found["name"] for found in _TOKEN.finditer(sql or "") if found["name"]))


def substitute(sql: str, marker: Callable[[str], str], escape: Callable[[str], str] = str) -> str:
    """Puts `marker(name)` in place of each `:name`, and passes all other text through `escape`."""
    pieces, start = [], 0
    for found in _TOKEN.finditer(sql):
        if found["name"]:
            pieces += [escape(sql[start : found.start()]), marker(found["name"])]
            start = found.end()
    return "".join([*pieces, escape(sql[start:])])


def all_of(conditions: list[str]) -> str:
    # The line breaks keep a trailing `-- comment` from swallowing the bracket.
    return " AND ".join(f"({condition}\n)" for condition in conditions)
