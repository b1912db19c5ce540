"""Walks through JSON text, a value at a time. The standard library's scanner reads each value."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import paths

_SPACE = re.compile(r"[ \t\n]*")
_NO_MARKS = bytes(set(range(256)) - set(b'"[]{}'))
_UNFINISHED = re.compile(r"[\w.+\\-]{0,12}\s*\Z")
_LONGEST_EXPONENT_START = 2  # 1e- is a shorter number until its next digit is read


class Repeated:
    """Stands for the values of a key that one object has more than once."""


class JsonError(Exception):
    def __init__(self, line: int, problem: str, is_cut: bool = False) -> None:
        self.line = line
        self.problem = problem
        self.is_cut = is_cut


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        found |= {key: Repeated() for key, count in Counter(key for key, _ in pairs).items() if count > 1}
    return found


# A number stays its own text, as bytes, which tells it from a string.
_decode = json.JSONDecoder(
    parse_int=str.encode, parse_float=str.encode, parse_constant=str.encode, object_pairs_hook=_object
).raw_decode


class Cursor:
    def __init__(self, text: str, line: int = 1, read: Callable[[int], str] | None = None) -> None:
        """`read` gives the text that follows."""
        self._text = text
        self._read = read
        self._at = 0
        self._line = line
        self._counted = 0
        self._is_fresh = True  # `ahead` has not shown this block

    @property
    def line(self) -> int:
        self._line += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    @property
    def rest(self) -> str:
        return self._text[self._at : self._at + paths.SHOWN_CHARACTERS]

    def ahead(self) -> str:
        """The rest of the block, once for each."""
        if not self._is_fresh:
            return ""
        self._is_fresh = False
        return self._text[self._at :]

    def advance(self, characters: int) -> None:
        self._at += characters

    def peek(self) -> str:
        """Moves to the next character that is not a space; nothing at the end."""
        mark = self._text[self._at : self._at + 1]
        if mark > " ":
            return mark
        while True:
            self._at = found.end() if (found := _SPACE.match(self._text, self._at)) else self._at
            if self._at < len(self._text) or not self._read_on():
                return self._text[self._at : self._at + 1]

    def value(self) -> tuple[Any, str]:
        """The value that `peek` has found, and its text."""
        while True:
            try:
                value, end = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                is_cut = error.msg.startswith("Unterminated") or bool(_UNFINISHED.match(self._text, error.pos))
                if is_cut and self._read_on():
                    continue
                line = self.line + self._text.count("\n", self._at, error.pos)
                problem = re.sub("( starting)? at$", "", error.msg[0].lower() + error.msg[1:])
                raise JsonError(line, self._invalid(problem, error.pos), is_cut) from None
            except RecursionError:
                raise JsonError(self.line, paths.too_deep()) from None
            if end + _LONGEST_EXPONENT_START < len(self._text) or not self._read_on():
                break
        text = self._text[self._at : end]
        if len(text) > 2 * paths.MAX_DEPTH and _is_too_deep(text):
            raise JsonError(self.line, paths.too_deep())
        self._at = end
        return value, text

    def entries(self) -> Iterator[str | int]:
        """The keys or indexes of the object or array that `peek` has found. The caller moves past each value."""
        closing = "}" if self.peek() == "{" else "]"
        index = 0
        self._at += 1
        if self.peek() != closing:
            while True:
                yield self._key() if closing == "}" else index
                if self.peek() == closing:
                    break
                self._pass(",")
                index += 1
        self._at += 1

    def skip(self, depth: int = 0) -> None:
        """Moves past a value of any size."""
        if depth > paths.MAX_DEPTH:
            raise JsonError(self.line, paths.too_deep())
        opening = self.peek()
        if opening not in ("{", "["):
            self.value()
            return
        for _ in self.entries():
            self.skip(depth + 1) if opening == "{" else self.value()

    def finish(self) -> None:
        if self.peek():
            raise JsonError(self.line, "has more text after its JSON value")

    def _key(self) -> str:
        if self.peek() != '"':
            raise self._expecting("a key in double quotes")
        key = self.value()[0]
        self.peek()
        self._pass(":")
        return key

    def _pass(self, mark: str) -> None:
        if not self._text.startswith(mark, self._at):
            raise self._expecting(f"'{mark}'")
        self._at += 1
        self.peek()

    def _expecting(self, what: str) -> JsonError:
        is_cut = not self._text[self._at :].strip(".eE+-")
        return JsonError(self.line, self._invalid(f"expecting {what}", self._at), is_cut)

    def _invalid(self, problem: str, position: int) -> str:
        """Names what people type by habit. The text itself is not shown, since the source may be sensitive."""
        before = self._text[:position].rstrip()[-1:]
        found = self._text[position : position + 2]
        if found in ("//", "/*") or found.startswith("#"):
            problem = "it has a comment, and JSON allows none"
        elif found.startswith(("]", "}")) and before == ",":
            problem = f"it has a trailing comma before '{found[0]}'"
        return f"is not valid JSON: {problem}"

    def _read_on(self) -> bool:
        if self._read is None:
            return False
        rest = self._text[self._at :]
        if len(rest) > paths.MAX_RECORD_BYTES:
            raise JsonError(self.line, f"has a record longer than {paths.MAX_RECORD_BYTES >> 20} MB")
        more = self._read(len(rest))
        if not more:
            self._read = None
            return False
        self._line = self.line
        self._text = rest + more
        self._at = 0
        self._counted = 0
        self._is_fresh = True
        return True


def _is_too_deep(text: str) -> bool:
    if text.count("[") + text.count("{") <= paths.MAX_DEPTH:
        return False
    unescaped = text.encode().replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NO_MARKS), np.uint8)
    is_quote = marks == ord('"')
    brackets = marks[~is_quote & ~np.logical_xor.accumulate(is_quote)]
    return bool(np.cumsum(np.where(np.isin(brackets, list(b"[{")), 1, -1)).max(initial=0) > paths.MAX_DEPTH)
