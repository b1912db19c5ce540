"""The parts of a review that show records: examples of a cause, and a sample of changes."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from .markup import cut, element, lines, table

if TYPE_CHECKING:
    from ...delta.differences import Difference
    from ..causes import Cause

LONGEST_VALUE = 120
LONGEST_TEXT = 600
_MOST_CHANGES = {"held": 5, "changed": 5, "added": 3, "deleted": 3}
_MOST_FIELDS = 6


def cause_blocks(cause: "Cause") -> Iterator[str]:
    yield element("h4", cause.title)
    yield element("p", cause.field and element("b", cause.field, ": "), cut(cause.reason, LONGEST_TEXT))
    rows = [
        {"file": one["file"], "line": one["line"] and str(one["line"]), "key": one["key"], "value": one["value"]}
        | {"reason": None if one["reason"] == cause.reason else one["reason"]}
        | {"": ("new" if one["new"] else "known") if 0 < cause.new < cause.count else None}
        for one in cause.examples
    ]
    if names := [name for name in rows[0] if any(row[name] for row in rows)]:
        yield table(names, ([cut(row[name], LONGEST_VALUE) for name in names] for row in rows))
    for number, one in enumerate(one for one in cause.examples if one["text"]):
        summary = element("summary", f"The text around line {one['line']} of {one['file']}")
        yield element("details", summary, element("pre", cut(one["text"], 2_000)), **({} if number else {"open": ""}))


def change_blocks(step: str, sample: "Sequence[Difference]") -> Iterator[str]:
    shown = [
        one
        for operation, most in _MOST_CHANGES.items()
        for one in [one for one in sample if one.operation == operation][:most]
    ]
    if shown:
        yield element("h3", f"A sample of the changes in {step}")
        yield table(["change", "key", "before → after"], map(_change, shown))


def _change(one: "Difference") -> list[Any]:
    if one.before and one.after:
        fields = [f"{name}: {_value(one.before[name])} → {_value(new)}" for name, new in one.after.items()]
    else:
        fields = [f"{name}: {_value(value)}" for name, value in (one.after or one.before).items() if value is not None]
    if len(fields) > _MOST_FIELDS:
        fields[_MOST_FIELDS:] = [f"and {len(fields) - _MOST_FIELDS} more"]
    kind = one.kind
    if kind == "changed" and not fields:
        kind = "sent again"
    return [kind, cut(one.key, LONGEST_VALUE), lines(*fields) if one.before and one.after else " · ".join(fields)]


def _value(text: str | None) -> str:
    return "NULL" if text is None else cut(text, LONGEST_VALUE) or '""'
