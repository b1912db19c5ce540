"""Lays out YAML as a person would: short mappings on one line, SQL as a block, comments above a step."""

import re
from collections.abc import Iterator
from textwrap import wrap
from typing import Any

WIDTH = 120

_BLOCK_KEYS = ("steps", "fields", "children", "parameters")
_PLAIN_ANYWHERE = re.compile(r"-?\w[\w ./-]*(?<! )")
_PLAIN_ON_A_LINE = re.compile(r"(?!.*(: | #))[\w(].*(?<![ :])")
_NOT_TEXT = re.compile(r"null|0[0-9]+", re.IGNORECASE)


class CommentedMapping(dict[str, Any]):
    """A mapping with comments above it. One with an anchor is written once, and referred to from then on."""

    def __init__(self, entries: dict[str, Any] | None = None, anchor: str | None = None) -> None:
        super().__init__(entries or {})
        self.anchor = anchor
        self.comments: list[str] = []


def document(data: dict[str, Any]) -> str:
    return "".join(f"{line}\n" for line in _entries(data, "", set()))


def comment(text: str, indent: str = "", first: str = "# ", later: str = "# ") -> list[str]:
    """The text as the lines of a comment. The first starts with `first`, and the others with `later`."""
    return wrap(one_line(text), WIDTH, initial_indent=indent + first, subsequent_indent=indent + later)


def one_line(text: str) -> str:
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())


def inline(value: Any) -> str:
    """The value in YAML's flow style, on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{inline(key)}: {inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(inline, value))}]"
    return _scalar(value, _PLAIN_ANYWHERE)


def _scalar(value: Any, plain: re.Pattern[str]) -> str:
    """A single value. Text is quoted unless it matches `plain`, and would be read back as it is."""
    if value is None:
        return "null"
    if not isinstance(value, str):
        return str(value).lower()
    if value == "<<" or (value.isprintable() and plain.fullmatch(value) and not _NOT_TEXT.fullmatch(value)):
        return value
    letters = []
    for letter in re.sub(r'["\\]', r"\\\g<0>", value):
        if letter.isprintable():
            letters.append(letter)
        else:
            letters.append(letter.encode("unicode_escape").decode())
    return '"' + "".join(letters) + '"'


def _entries(data: dict[str, Any], indent: str, anchors: set[str]) -> Iterator[str]:
    """The lines of a mapping. `anchors` collects those that have been written."""
    inner = indent + "  "
    for key, value in data.items():
        head = f"{indent}{inline(key)}:"
        if isinstance(value, CommentedMapping) and value.anchor:
            if value.anchor in anchors:
                yield f"{head} *{value.anchor}"
            else:
                anchors.add(value.anchor)
                yield f"{head} &{value.anchor}"
                yield from _entries(value, inner, anchors)
        elif isinstance(value, str) and _suits_block(value):
            yield f"{head} |-"
            for line in value.split("\n"):
                yield inner + line if line else ""
        elif not isinstance(value, dict | list):
            yield f"{head} {_scalar(value, _PLAIN_ON_A_LINE)}"
        elif not value or (key not in _BLOCK_KEYS and _suits_line(value, head)):
            yield f"{head} {inline(value)}"
        elif isinstance(value, dict):
            yield head
            yield from _entries(value, inner, anchors)
        else:
            yield head
            yield from _items(value, inner, anchors)


def _items(items: list[Any], indent: str, anchors: set[str]) -> Iterator[str]:
    """The lines of a list, with an empty one between its mappings."""
    for number, item in enumerate(items):
        if not isinstance(item, dict):
            yield f"{indent}- {inline(item)}"
            continue
        if number > 0:
            yield ""
        if isinstance(item, CommentedMapping):
            for text in item.comments:
                yield from comment(text, indent)
        first, *rest = _entries(item, indent + "  ", anchors)
        yield f"{indent}- {first.lstrip()}"
        yield from rest


def _suits_block(text: str) -> bool:
    return "\n" in text and text == text.strip() and re.sub("[\n\t]", "", text).isprintable()


def _suits_line(value: Any, head: str) -> bool:
    is_sql = isinstance(value, dict) and not value.keys().isdisjoint(("select", "query", "where", "<<"))
    return not is_sql and len(head) + len(inline(value)) < WIDTH
