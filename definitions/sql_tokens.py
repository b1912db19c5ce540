"""Finds the quoted parts and the comments of SQL with sqlglot's tokenizer. Only the tokens' offsets are used."""

# ruff: noqa: RUF012

import re
from dataclasses import dataclass, replace
from functools import cache

from sqlglot import Token, TokenError, Tokenizer, TokenType

from .sql_syntax import SYNTAXES, Syntax

_QUOTED = {
    TokenType.IDENTIFIER,
    TokenType.STRING,
    TokenType.NATIONAL_STRING,
    TokenType.BYTE_STRING,
    TokenType.HEREDOC_STRING,
}
_ONE_BRACKET = re.compile(r"\[[^\[\]\n]*\]")
_SIGN_OF_NAME = re.compile(r"""['"`;]|--""")
# What an array may hold and a name hardly does: a text or a placeholder that starts a word, or a comment.
_SIGN_OF_ARRAY = re.compile(r"""(?<!\w)(?:[eE]?'|"|:[^\W\d]|\$\w*\$)|/\*""")
_COMMENT_MARK = re.compile(r"/\*|\*/")
_GAP = "\f"


@dataclass(frozen=True)
class _Reading:
    """A text as one dialect reads it."""

    code: str
    bracket_names: list[str]
    is_whole: bool  # False if a quote or a comment never ends


def masked(sql: str, syntax: Syntax) -> str:
    """Returns the text with spaces for its comments and apostrophes for its quoted parts."""
    if syntax.is_known:
        return _read(sql, syntax).code
    return _likeliest_reading(sql).code


def _likeliest_reading(sql: str) -> _Reading:
    """Reads a text of an unknown dialect by the first rules that suit it."""
    as_names = _read_with_any_comments(sql, SYNTAXES["mssql"])
    if _has_bracket_names(as_names):
        return as_names
    as_arrays = _read_with_any_comments(sql, SYNTAXES["postgresql"])
    for reading in (as_arrays, as_names, _read(sql, SYNTAXES["mariadb"])):
        if reading.is_whole:
            return reading
    return as_arrays


def _has_bracket_names(reading: _Reading) -> bool:
    """Whether the brackets are rightly read as names. To take an array such as [1, 2] for one does no harm."""
    likely = [
        name for name in reading.bracket_names if _ONE_BRACKET.fullmatch(name) and not _SIGN_OF_ARRAY.search(name)
    ]
    if not likely:
        return False
    if any(_SIGN_OF_NAME.search(name) for name in likely):
        return True
    return reading.is_whole and likely == reading.bracket_names


def _read_with_any_comments(sql: str, syntax: Syntax) -> _Reading:
    """Reads comments as nested, unless one would then never end."""
    reading = _read(sql, syntax)
    if reading.is_whole:
        return reading
    return _read(sql, replace(syntax, nested_comments=False))


def _read(sql: str, syntax: Syntax) -> _Reading:
    text = sql.replace(_GAP, " ")
    if syntax.nested_comments:
        text = _with_gaps(text)
    tokenizer = _tokenizer(syntax)()
    try:
        tokenizer.tokenize(text)
        is_whole = True
    except TokenError:
        is_whole = False
    code = _code(text, tokenizer.tokens)
    if not is_whole:
        code += text[len(code) :]  # what follows an open quote is for the database to judge
    code = code.ljust(len(text))
    without_gaps = "".join(new for new, old in zip(code, text, strict=True) if old != _GAP)
    names = [text[token.start : token.end + 1] for token in tokenizer.tokens if text[token.start] == "["]
    return _Reading(without_gaps, names, is_whole)


def _with_gaps(text: str) -> str:
    """Puts a gap after each comment mark. sqlglot miscounts nested ones that touch, as in /*/* and */*/."""
    depth = 0

    def with_gap(mark: re.Match[str]) -> str:
        nonlocal depth
        if mark[0] == "/*":
            depth += 1
        elif depth:
            depth -= 1
        else:
            return mark[0]  # as in SELECT */* all */
        return mark[0] + _GAP

    return _COMMENT_MARK.sub(with_gap, text)


def _code(text: str, tokens: list[Token]) -> str:
    """Returns the masked text up to the end of the last token."""
    pieces = []
    position = 0
    for token in tokens:
        pieces.append(" " * (token.start - position))
        position = token.end + 1
        if token.token_type in _QUOTED:
            pieces.append("'" * (position - token.start))
        else:
            pieces.append(text[token.start : position])
    return "".join(pieces)


@cache
def _tokenizer(syntax: Syntax) -> type[Tokenizer]:
    """Returns a tokenizer without keywords. Those of sqlglot's dialects take all that follows CALL for one text."""
    quotes: list[str | tuple[str, str]] = ["'"]
    names: list[str | tuple[str, str]] = ["`"]
    escapes = ["'"]
    comments: list[str | tuple[str, str]] = ["--", ("/*", "*/")]
    if syntax.backslash_escapes:
        quotes.append('"')
        escapes += ['"', "\\"]
    else:
        names.append('"')
    if syntax.bracket_names:
        names.append(("[", "]"))
    if syntax.hash_comments:
        comments.append("#")

    class DialectTokenizer(Tokenizer):
        KEYWORDS = {}
        QUOTES = quotes
        STRING_ESCAPES = escapes
        IDENTIFIERS = names
        COMMENTS = comments
        NESTED_COMMENTS = syntax.nested_comments
        COMMENTS_TERMINATE_AT_NEWLINE_ONLY = True
        # PostgreSQL's E'…' and $tag$…$tag$
        BYTE_STRINGS = [("e'", "'"), ("E'", "'")]
        BYTE_STRING_ESCAPES = ["'", "\\"]
        HEREDOC_STRINGS = ["$"]
        HEREDOC_TAG_IS_IDENTIFIER = True
        SINGLE_TOKENS = {**Tokenizer.SINGLE_TOKENS, "$": TokenType.DOLLAR}
        VAR_SINGLE_TOKENS = {"$"}

    return DialectTokenizer
