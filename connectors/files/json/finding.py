"""Finds the records inside JSON text, without holding more than one of them."""

import json
from collections.abc import Generator, Iterator, Sequence

from .columns import JsonRecord, Step, first_steps
from .cursor import Cursor, JsonError

_CANDIDATE_DEPTH = 4


def all_at(cursor: Cursor, path: str) -> list[JsonRecord]:
    records: list[JsonRecord] = []
    finding = records_at(cursor, path)
    while True:
        try:
            records.append(next(finding))
        except StopIteration as end:
            if not end.value:
                raise JsonError(cursor.line, f"has no '{path}', which `records` names") from None
            return records


def records_at(cursor: Cursor, path: str, route: tuple[Step, ...] = ()) -> Generator[JsonRecord, None, bool]:
    """Moves past a value, and tells whether it has the path. The caller may move past records of an array, too."""
    opening = cursor.peek()
    if path in ("", ".") and opening == "[":
        for _ in cursor.entries():
            line, (value, text) = cursor.line, cursor.value()
            if isinstance(value, bytes) and not cursor.rest.strip(".eE+-"):
                raise JsonError(line, "ends inside a number", is_cut=True)
            yield JsonRecord(line, value, text, route, is_listed=True)
        return True
    if path in ("", ".") or opening not in ("{", "["):
        line, (value, text) = cursor.line, cursor.value()
        if isinstance(value, dict):
            yield JsonRecord(line, value, text, route)
        return isinstance(value, dict) or (value is None and bool(route))
    steps = dict(first_steps(path))
    found = False
    for entry in cursor.entries():
        line = cursor.line
        if entry not in steps:
            cursor.skip()
        elif (yield from records_at(cursor, steps[entry], (*route, entry))):
            if found:
                raise JsonError(line, f"has '{path}' more than once")
            found = True
    return found


def array_paths(cursor: Cursor, path: str, depth: int = 0) -> Iterator[str]:
    if cursor.peek() == "{" and depth < _CANDIDATE_DEPTH:
        for key in cursor.entries():
            yield from array_paths(cursor, f"{path}.{key}" if path else str(key), depth + 1)
        return
    if cursor.peek() == "[":
        yield path or "."
    cursor.skip()


def wrapped(text: str, route: Sequence[Step]) -> str:
    for step in reversed(route):
        text = f"{{{json.dumps(step)}: {text}}}" if isinstance(step, str) else f"[{'null, ' * step}{text}]"
    return text
