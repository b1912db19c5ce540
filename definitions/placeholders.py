"""Finds `:name` in SQL, leaving quoted text, comments and `::` casts alone."""

import re
from collections.abc import Callable, Iterator

from .sql_syntax import UNKNOWN, Syntax, code_of

# A colon right after a value belongs to a slice or a struct, as in list[1:n] and {'key':value}.
_NAME_OR_CAST = re.compile(r"""::+|(?<![\w\]'"]):(?P<name>[^\W\d]\w*)""")


def placeholders(sql: str | None, syntax: Syntax = UNKNOWN) -> list[str]:
    """The names of the placeholders, each once, in the order of their first use."""
    names = [found["name"] for found in _find(sql or "", syntax)]
    return list(dict.fromkeys(names))


def substitute(
    sql: str, marker: Callable[[str], str], escape: Callable[[str], str] = str, syntax: Syntax = UNKNOWN
) -> str:
    """Puts `marker(name)` in place of each `:name`, and passes all other text through `escape`."""
    pieces = []
    start = 0
    for found in _find(sql, syntax):
        pieces.append(escape(sql[start : found.start()]))
        pieces.append(marker(found["name"]))
        start = found.end()
    pieces.append(escape(sql[start:]))
    return "".join(pieces)


def all_of(conditions: list[str]) -> str:
    """One condition that holds where all of these do."""
    # The line breaks keep a trailing `-- comment` from swallowing the bracket.
    return " AND ".join(f"({condition}\n)" for condition in conditions)


def _find(sql: str, syntax: Syntax) -> Iterator[re.Match[str]]:
    for found in _NAME_OR_CAST.finditer(sql):
        if found["name"] and code_of(sql, syntax)[found.start()] == ":":
            yield found
