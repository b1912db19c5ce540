"""What can be told of a user's SQL without parsing it: where its statements end, and what they do."""

import re
from collections.abc import Iterable, Iterator

from ...definitions.sql_syntax import UNKNOWN, Syntax, code_of

_BETWEEN_STATEMENTS = "; \t\r\n"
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


def without_terminator(sql: str, syntax: Syntax = UNKNOWN) -> str:
    """A statement without its final semicolon and the comments after that."""
    code = code_of(sql, syntax)
    end_of_code = len(code.rstrip(_BETWEEN_STATEMENTS))
    terminator = code.find(";", end_of_code)
    if terminator >= 0:
        sql = sql[:terminator]
    return sql.strip()


def has_several_statements(sql: str, syntax: Syntax = UNKNOWN) -> bool:
    return ";" in code_of(sql, syntax).strip(_BETWEEN_STATEMENTS)


def statements_in(texts: Iterable[str], syntax: Syntax = UNKNOWN) -> list[str]:
    """The statements of a step. A lone text is cut at its semicolons; each of several is one, whatever it holds."""
    pieces = list(texts)
    if len(pieces) == 1:
        pieces = list(_cut(pieces[0], syntax))
    return [piece.strip() for piece in pieces if code_of(piece, syntax).strip(_BETWEEN_STATEMENTS)]


def _cut(sql: str, syntax: Syntax) -> Iterator[str]:
    """The pieces between semicolons, but for those in parentheses or in the body of a trigger or procedure."""
    code = code_of(sql, syntax)
    start = 0
    depth = 0
    for found in _NESTING.finditer(code):
        token = " ".join(found[0].upper().split())
        if token == ";" and depth <= 0:
            yield sql[start : found.start()]
            start = found.end()
            depth = 0
        elif token == "(":
            depth += 1
        elif token == ")":
            depth -= 1
        elif token in ("BEGIN", "CASE") and _HAS_BODY.match(code, start):
            depth += 1
        elif token in ("END", "END CASE") and _HAS_BODY.match(code, start):
            depth -= 1
    yield sql[start:]


def controls_transaction(sql: str) -> bool:
    """Whether a statement begins or ends a transaction."""
    return bool(_TRANSACTION.fullmatch(code_of(sql).strip(_BETWEEN_STATEMENTS)))


def unquoted(name: str) -> str:
    if name[:1] + name[-1:] in ('""', "[]", "``"):
        return name[1:-1]
    return name


def parts_of(name: str) -> list[str]:
    """The parts of a name such as sales."Order.Lines", without their quotes."""
    return [unquoted(part) for part in re.findall(r'"[^"]*"|\[[^\]]*\]|`[^`]*`|[^.]+', name)]


def verb_of(sql: str, syntax: Syntax = UNKNOWN) -> str:
    """The word that says what a statement does, in capitals."""
    words = outer_words(sql, syntax)
    if words and words[0] == "WITH":
        words = [word for word in words if word in _AFTER_WITH]
    return words[0] if words else ""


def outer_words(sql: str, syntax: Syntax = UNKNOWN) -> list[str]:
    """In capitals, the words that stand outside all quotes, comments and parentheses."""
    depth = 0
    words = []
    for token in re.findall(r"\w+|[()]", code_of(sql, syntax).upper()):
        if token == "(":
            depth += 1
        elif token == ")":
            depth -= 1
        elif depth == 0:
            words.append(token)
    return words
