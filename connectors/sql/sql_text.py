"""What can be told of a user's SQL without knowing its dialect."""

import re

from ...definitions.placeholders import INERT

_AFTER_WITH = ("SELECT", "INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE")


def _code(sql: str) -> str:
    """The text with comments and quoted parts blanked, so that every position stays."""
    return INERT.sub(lambda found: (" " if found["comment"] else "'") * len(found[0]), sql)


def without_terminator(sql: str) -> str:
    code = _code(sql)
    ending = code[len(code.rstrip("; \t\r\n")) :]
    return (sql[: len(code) - len(ending) + ending.index(";")] if ";" in ending else sql).strip()


def has_several_statements(sql: str) -> bool:
    return ";" in _code(without_terminator(sql)).lstrip("; \t\r\n")


def unquoted(name: str) -> str:
    return name[1:-1] if name[:1] + name[-1:] in ('""', "[]", "``") else name


def parts_of(name: str) -> list[str]:
    """Of a name with its schema."""
    return [unquoted(part) for part in re.findall(r'"[^"]*"|\[[^\]]*\]|`[^`]*`|[^.]+', name)]


def verb_of(sql: str) -> str:
    """The word that says what a statement does, in capitals."""
    depth, words = 0, []
    for token in re.findall(r"\w+|[()]", _code(sql).upper()):
        depth += (token == "(") - (token == ")")
        words += [token] if not depth and token != ")" else []
    if words[:1] == ["WITH"]:
        words = [word for word in words if word in _AFTER_WITH]
    return words[0] if words else ""
