"""What can be told of a user's SQL without knowing its dialect."""

import re
from collections.abc import Iterable, Iterator

from ...definitions.placeholders import INERT

_AFTER_WITH = ("SELECT", "INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE")
_HAS_BODY = re.compile(
    r"\s*((CREATE|ALTER)\b[^(;]*?\b(TRIGGER|PROCEDURE|FUNCTION|EVENT)\b|BEGIN\s+NOT\s+ATOMIC\b)", re.IGNORECASE
)
_NESTING = re.compile(
    r"[;()]|\bEND\s+(?:IF|LOOP|WHILE|REPEAT|FOR|CASE)\b|(?<![.:@])\b(?:BEGIN|CASE|END)\b", re.IGNORECASE
)
_TRANSACTION = re.compile(
    r"(BEGIN|START|COMMIT|ROLLBACK|END)(\s+(TRAN|TRANSACTION|WORK|IMMEDIATE|DEFERRED|EXCLUSIVE|ISOLATION.*))*",
    re.IGNORECASE,
)
_MARIADB_COMMENTS = r"--\s[^\n]*|/\*.*?\*/|`[^`]*`|#[^\n]*"
_ESCAPING_QUOTES = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_PLAIN_QUOTES = r"""'[^']*'|"[^"]*\""""


def from_mariadb(sql: str, backslash_escapes: bool) -> str:
    """With -- for its # comments, and a doubled quote for one after a backslash."""

    def respelled(found: re.Match[str]) -> str:
        text, mark = found[0], found[0][0]
        if mark in "'\"" and backslash_escapes:
            return re.sub(r"(?s)\\(.)", lambda escape: mark * 2 if escape[1] == mark else escape[0], text)
        return f"-- {text[1:]}" if mark == "#" else text

    quotes = _ESCAPING_QUOTES if backslash_escapes else _PLAIN_QUOTES
    return re.sub(f"{_MARIADB_COMMENTS}|{quotes}", respelled, sql, flags=re.DOTALL)


def _code(sql: str) -> str:
    """The text with comments and quoted parts blanked, so that every position stays."""
    return INERT.sub(lambda found: (" " if found["comment"] else "'") * len(found[0]), sql)


def without_terminator(sql: str) -> str:
    code = _code(sql)
    ending = code[len(code.rstrip("; \t\r\n")) :]
    return (sql[: len(code) - len(ending) + ending.index(";")] if ";" in ending else sql).strip()


def has_several_statements(sql: str) -> bool:
    return ";" in _code(without_terminator(sql)).lstrip("; \t\r\n")


def statements_in(texts: Iterable[str]) -> list[str]:
    """A lone text is cut at its semicolons. Each of several is one statement, whatever it holds."""
    texts = list(texts)
    pieces = texts if len(texts) != 1 else _cut(texts[0])
    return [piece.strip() for piece in pieces if _code(piece).strip("; \t\r\n")]


def _cut(sql: str) -> Iterator[str]:
    code, start, depth = _code(sql), 0, 0
    for found in _NESTING.finditer(code):
        words = found[0].upper().split()
        if words == [";"] and depth <= 0:
            yield sql[start : found.start()]
            start, depth = found.end(), 0
        elif words[0] in "()" or _HAS_BODY.match(code, start):
            depth += (words[0] in ("(", "BEGIN", "CASE")) - (words in ([")"], ["END"], ["END", "CASE"]))
    yield sql[start:]


def controls_transaction(sql: str) -> bool:
    return bool(_TRANSACTION.fullmatch(_code(sql).strip("; \t\r\n")))


def unquoted(name: str) -> str:
    return name[1:-1] if name[:1] + name[-1:] in ('""', "[]", "``") else name


def parts_of(name: str) -> list[str]:
    """Of a name with its schema."""
    return [unquoted(part) for part in re.findall(r'"[^"]*"|\[[^\]]*\]|`[^`]*`|[^.]+', name)]


def verb_of(sql: str) -> str:
    """The word that says what a statement does, in capitals."""
    words = outer_words(sql)
    if words[:1] == ["WITH"]:
        words = [word for word in words if word in _AFTER_WITH]
    return words[0] if words else ""


def outer_words(sql: str) -> list[str]:
    """In capitals, the words that stand outside all quotes, comments and parentheses."""
    depth = 0
    words = []
    for token in re.findall(r"\w+|[()]", _code(sql).upper()):
        depth += (token == "(") - (token == ")")
        if not depth and token != ")":
            words.append(token)
    return words
